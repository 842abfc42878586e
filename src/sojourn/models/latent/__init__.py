"""What models with hidden states or classes share, in continuous or discrete time."""
