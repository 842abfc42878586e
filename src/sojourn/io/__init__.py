"""From files to frames, panels and bouts."""
