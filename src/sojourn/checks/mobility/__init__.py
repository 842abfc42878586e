"""Tests and diagnostics for movers, stayers and counts of moves."""
