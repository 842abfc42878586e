"""Models for counts of moves."""
