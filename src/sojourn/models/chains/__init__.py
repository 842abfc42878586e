"""Models that move a wave at a time, given the states before."""
