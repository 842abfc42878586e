"""Risk factors: tests of terms, trends, interactions and confounding, for any regression."""
