"""Azzalini's marginal model for a binary outcome at repeated waves."""
