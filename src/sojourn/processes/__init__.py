"""Processes with known parameters: transition matrices, occupancy, passage, simulation."""
