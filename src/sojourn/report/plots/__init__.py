"""Plots. Each takes `ax=None` and returns the matplotlib axes that it drew on."""
