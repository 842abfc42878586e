"""Predictions with intervals, written once for every model of states."""
