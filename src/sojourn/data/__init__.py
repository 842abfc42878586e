"""Tables, panels, bouts, readers and formulas."""
