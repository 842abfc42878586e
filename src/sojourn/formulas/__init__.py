"""Formulas: parsing, the allow-list, equations, and how covariates move with time."""
