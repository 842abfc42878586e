"""Populations in which some move far more than others: stayers and rate frailties."""
