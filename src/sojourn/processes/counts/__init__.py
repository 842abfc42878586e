"""Laws of the number of moves, and the population matrices that they imply."""
