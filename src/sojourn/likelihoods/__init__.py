"""Likelihoods from parts: steps, and the ways in which they combine."""
