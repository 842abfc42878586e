"""Numbers, times and the nouns of a field, as they are written in a sentence."""

import math
from typing import NamedTuple

import pandas as pd

from sojourn.data.clock import Clock
from sojourn.data.columns import DAYS_IN

MINUS = "\N{MINUS SIGN}"


class Words(NamedTuple):
    """What a field calls things, in the singular."""

    subject: str = "subject"
    event: str = "transition"
    state: str = "state"
    visit: str = "visit"


def number(value: float, signed: bool = False) -> str:
    """Three significant digits, but every digit before the point."""
    size = abs(value)
    if math.isnan(value):
        return "?"
    if size in (0, math.inf):
        text = "∞" if size else "0"
    elif 1e-5 <= size < 1e9:
        text = f"{size:,.{max(2 - math.floor(math.log10(float(f'{size:.3g}'))), 0)}f}"
    else:
        text = f"{size:.2g}"
    return (MINUS if value < 0 else "+" if signed and value else "") + text


class Scale(NamedTuple):
    """How an estimate is written. Its `unit` follows the estimate, and its `sign` every number."""

    unit: str = ""
    factor: float = 1.0
    sign: str = ""
    signed: bool = False

    def bare(self, value: float) -> str:
        return number(self.factor * value, self.signed) + self.sign

    def of(self, row: pd.Series, is_first: bool = True, more: str = "") -> str:
        """`1.30 (95% CI 1.10 to 1.53)`. Only the first in a sentence says what the range is."""
        estimate = self.bare(row["estimate"]) + (f" {self.unit}" if self.unit and is_first else "")
        limits = f"{'95% CI ' * is_first}{self.bare(row['lower'])} to {self.bare(row['upper'])}"
        has_limits = row["lower"] < row["upper"]
        inside = "; ".join(filter(None, [limits * bool(has_limits), more]))
        return f"{estimate} ({inside})" if inside else estimate


PLAIN, PERCENT = Scale(), Scale(factor=100.0, sign="%")
POINTS = Scale("percentage points", 100.0, signed=True)


def unit_of(clock: Clock) -> str:
    """In the plural. A column of times that is called "years" holds years."""
    named = clock.time.lower().removesuffix("s") + "s"
    if clock.unit or named in DAYS_IN:
        return clock.unit or named
    return "steps" if clock.step == 1 else "units of time"


def span(time: float, unit: str) -> str:
    """`10 years`, `1 year`."""
    if time == 1:
        noun, _, rest = unit.partition(" ")
        return f"1 {noun.removesuffix('s')} {rest}".strip()
    return f"{float(f'{time:.4g}'):,g} {unit}"


def p_is(pvalue: float) -> str:
    return "p < 0.0001" if pvalue < 1e-4 else f"p = {pvalue:.2g}"


def singular(ratios: str) -> str:
    """`Hazard ratios` as `hazard ratio`."""
    return ratios.lower().replace("ratios", "ratio")


def a(noun: str) -> str:
    return f"{'an' if noun[0] in 'aeiou' else 'a'} {noun}"
