"""Models that transition a wave at a time, given the states before."""
