"""The public names, by area: each module maps names to where they are defined."""
