"""Models for states that are watched continuously."""
