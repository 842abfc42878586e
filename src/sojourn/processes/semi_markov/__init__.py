"""Processes whose hazards run on the age of the current bout."""
