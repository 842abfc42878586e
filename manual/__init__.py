"""Builds the manual's site from `docs`, the docstrings and the commands."""
