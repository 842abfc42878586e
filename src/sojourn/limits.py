"""Sizes past which input is refused at once. Each is well above real use."""

STATES = 200
RATES = 400  # transitions of a continuous-time model; the kernel's cost grows as their square
PARAMETERS = 5_000
DESIGN_CELLS = 800_000_000  # rows times columns; a fit holds two or three copies, of 8 bytes each
FACTOR_LEVELS = 1_000
FORMULA_CHARACTERS = 20_000
FORMULA_TERMS = 2_000
PREAMBLE_LINES = 1_000  # how far down a file its header is looked for


RANDOM_LEVELS = 1_000  # of one random effect; the errors cost their cube
