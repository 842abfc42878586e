"""Rates, tests and the decision procedure for continuously observed bouts."""
