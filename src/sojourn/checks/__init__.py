"""Hypothesis tests, diagnostics and comparisons of models."""
