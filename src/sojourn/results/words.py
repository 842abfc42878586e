"""Pieces of the sentences in which a fit describes its model."""

import unicodedata
from collections.abc import Iterable, Sequence

from sojourn.data.clock import Clock
from sojourn.formulas.equations import Equation
from sojourn.summary import cell
from sojourn.wording import listed

_MOST = 30  # names in one sentence


def named(items: Iterable[object]) -> str:
    """States or transitions in a sentence, where a bare label could pass for a word or number."""
    return listed((f"“{one_line(item)}”" for item in items), _MOST)


def regressions(equations: Sequence[Equation], what: str) -> str:
    """Which terms the equations have. `what` is the singular for one, as in "log rate"."""
    groups: dict[tuple[str, ...], list[str]] = {}
    for equation in equations:
        if equation.encoder.columns:
            terms = tuple(term for term in equation.encoder.terms if term not in ("1", "Intercept"))
            groups.setdefault(terms, []).append(equation.name)
    sentences = []
    for terms, names in groups.items():
        if len(names) == len(equations):
            subject = f"{'Each' if len(names) > 1 else 'The'} {what}"
        else:
            subject = f"The {what} of {'each of ' if len(names) > 1 else ''}{named(names)}"
        sentences.append(f"{subject} was modelled with terms for {listed(terms, _MOST)}.")
    return " ".join(sentences)


def joined(*sentences: object) -> str:
    """Those that are not empty or false."""
    return " ".join(str(sentence) for sentence in sentences if sentence)


def followed(until: float | str | None) -> str:
    if until is None:
        return ""
    when = f"the time in “{until}”" if isinstance(until, str) else f"time {until:g}"
    return f"Survivors were taken to be alive, in an unknown state, until {when}."


def one_line(value: object) -> str:
    """On one line, and with arrows that point from the origin in right-to-left scripts too."""
    text = "".join(" " if unicodedata.category(c) == "Cc" else c for c in cell(value))
    is_reversed = any(unicodedata.bidirectional(c) in ("R", "AL") for c in text)
    mark = "\N{LEFT-TO-RIGHT MARK}" if is_reversed else ""
    return text.replace("->", f"{mark} → {mark}")


CENSORING = "Bouts cut short by a gap or by the end of a record were right-censored."


def waves_apart(clock: Clock) -> str:
    unit = f" {clock.unit}" if clock.unit else ""
    return f"waves {clock.step:g}{unit} apart"
