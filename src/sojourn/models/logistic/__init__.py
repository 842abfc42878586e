"""Logistic regression for individual or grouped outcomes."""
