"""Checks of a fitted model against the visits that it was fitted to."""
