"""Continuous-time multi-state models for visit data."""
