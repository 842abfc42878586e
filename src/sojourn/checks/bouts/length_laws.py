"""Laws for a state's lengths, compared on one likelihood with censoring and the time grid.

Each individual has a time scale of its own, log-normal among individuals, which is integrated out.
Pooling them instead would give every law a longer tail and blur a minimum duration.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sojourn.checks.bouts.series import Series
from sojourn.checks.bouts.strata import Strata
from sojourn.processes.semi_markov.families import FAMILIES
from sojourn.summary import cell

_MOST, _RUN = 3000, 50  # one to two times so many bouts are used, in runs through the data
_NODES = np.linspace(-3.6, 3.6, 13)  # of an individual's log scale, in standard errors
_EXACT = 1e-6  # the relative width that stands for an exact length


class _Law(NamedTuple):
    """Times are in mean lengths. Every parameter is above 0, and the first is a time scale."""

    name: str
    hazard: Callable[..., np.ndarray]  # cumulative: from times, individuals' factors, parameters
    start: Callable[[float], tuple[float, ...]]  # from the shortest length
    words: Callable[..., str]  # from the mean length and the parameters


def _family(name: str, called: str) -> _Law:
    family = FAMILIES[name]
    extras = [family.extra_name] if family.extra_name else []

    def hazard(t: np.ndarray, own: np.ndarray, scale: float, extra: float = 1.0) -> np.ndarray:
        return np.asarray(family.cumulative(np.log(t) - np.log(own * scale), 0.0, np.log(extra)))

    def words(unit: float, scale: float, *values: float) -> str:
        return called + "".join(f" with {e} {v:.3g}" for e, v in zip(extras, values, strict=True))

    return _Law(name, hazard, lambda _: (1.0,) * (1 + len(extras)), words)


def _mixture(t: np.ndarray, own: np.ndarray, slow: float, faster: float, odds: float) -> Any:
    """The fast component has 1 + `faster` times the rate of the slow, and `odds` its weight."""
    x = t / (own * slow)
    return x - np.log((1 + odds * np.exp(-faster * x)) / (1 + odds))


def _mixture_words(unit: float, slow: float, faster: float, odds: float) -> str:
    return (
        f"a mixture of exponentials, {odds / (1 + odds):.0%} with mean "
        f"{cell(unit * slow / (1 + faster))} and {1 / (1 + odds):.0%} with mean {cell(unit * slow)}"
    )


_MINIMUM = _Law(
    "minimum",
    lambda t, own, scale, least: np.maximum(t - least, 0) / (own * scale),
    lambda shortest: (1.001 - shortest, shortest),
    lambda unit, scale, least: f"an exponential after a minimum duration of {unit * least:.4g}",
)
_OWN_MINIMUM = _MINIMUM._replace(
    hazard=lambda t, own, scale, least: np.maximum(t / own - least, 0) / scale,
    words=lambda unit, scale, least: (
        f"an exponential after a minimum duration of about {unit * least:.3g}, which differs "
        "between individuals"
    ),
)
_LAWS = (
    _family("exponential", "an exponential"),
    _family("weibull", "a Weibull"),
    _family("lognormal", "a log-normal"),
    _Law("mixture", _mixture, lambda _: (1.7, 6, 1), _mixture_words),
    _MINIMUM,
)


def rank_laws(series: Series) -> pd.DataFrame:
    """Exponential, Weibull, log-normal, minimum duration and a mixture, best BIC first."""
    # Bouts whose beginning was not seen would hide a minimum, but short records have few others.
    enough = 2 * len(series.whole) >= len(series.completed)
    series = series.take(series.preceding >= 0 if enough else series.age == 0)
    if (every := len(series.completed) // _MOST) > 1:
        series = series.take(np.arange(len(series)) // _RUN % every == 0)
    ends = series.completed.length
    if np.ptp(ends):
        sample = _Sample(series)
        unlike = sample.own.size > 1
        laws = [sample.fitted(law) for law in (*_LAWS, *[_OWN_MINIMUM] * unlike)]
    else:
        laws = [("fixed", 1, np.nan, f"a fixed length of {ends[0]:.4g}")]
    table = pd.DataFrame(laws, columns=["law", "parameters", "loglik", "description"])
    table.insert(3, "bic", table["parameters"] * np.log(len(ends)) - 2 * table["loglik"])
    table.insert(0, "state", series.state)
    return table.sort_values("bic").drop_duplicates("law", ignore_index=True)


class _Sample:
    """Distinct bouts (rows) at each node of their individual's scale (columns)."""

    def __init__(self, series: Series) -> None:
        complete, step = series.destination >= 0, series.resolution
        self.unit = series.length.sum() / complete.sum()
        self.shortest = series.completed.length.min() / self.unit
        who, scales, self.log_weights = _scales(series)
        alike = Strata(who, series.length, 1 * complete)
        who, complete, length = (a[alike.firsts] for a in (who, complete, series.length))
        self.counts, self.opens = alike.sizes[:, None], np.flatnonzero(np.diff(who, prepend=-1))
        self.own, self.complete = scales[who] if scales.size > 1 else scales, complete[:, None]
        reached = np.maximum(length, step) - step / 2
        width = np.full(len(length), step) if step else _EXACT * length
        self.ages = [t[:, None] / self.unit for t in (reached, reached + width)]
        self.entry = np.full((1, 1), step / 2 / self.unit)
        self.to_density = 0.0 if step else float(alike.sizes @ (complete * np.log(width)))

    def loglik(self, law: _Law, values: Any) -> float:
        reached, later = (law.hazard(t, self.own, *values) for t in self.ages)
        terms = law.hazard(self.entry, self.own, *values) - reached
        terms += self.complete * np.log(np.fmax(-np.expm1(reached - later), 1e-300))
        each = np.add.reduceat(self.counts * terms, self.opens) + self.log_weights
        return float(np.nan_to_num(np.logaddexp.reduce(each, axis=1).sum(), nan=-np.inf))

    def fitted(self, law: _Law) -> tuple[str, int, float, str]:
        """The name, the number of parameters, the log-likelihood and a description."""
        from scipy.optimize import minimize

        start = np.log(law.start(self.shortest))
        simplex = start - 0.3 * np.eye(len(start) + 1, len(start), -1)
        with np.errstate(all="ignore"):
            best = minimize(
                lambda logs: -self.loglik(law, np.exp(logs)),
                start,
                method="Nelder-Mead",
                options={"initial_simplex": simplex, "xatol": 5e-3, "fatol": 0.01},
            )
        return (
            law.name,
            len(start),
            -best.fun - self.to_density,
            law.words(self.unit, *np.exp(best.x)),
        )


def _scales(series: Series) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each bout's individual; and by individual, nodes for its scale and their log weights.

    The variance of the scales is that of the mean log lengths, less what chance gives them.
    """
    who, complete = Strata(series.subject), series.destination >= 0
    logs = np.log(series.length) - np.log(series.completed.length).mean()
    counts = who.sums(complete)
    means = who.sums(logs * complete) / np.maximum(counts, 1)
    n, groups = complete.sum(), np.count_nonzero(counts)
    within = ((logs - means[who.codes]) ** 2 @ complete) / max(n - groups, 1)
    excess = counts @ means**2 - (groups - 1) * within
    # Individuals count as alike unless the excess is two standard errors.
    if min(n - groups, groups - 1) < 1 or not 0 < 2 * within * np.sqrt(2 * groups) < excess:
        return 0 * who.codes, np.ones((1, 1)), np.zeros((1, 1))
    between = excess / (n - counts @ counts / n)
    variance = 1 / (counts / within + 1 / between)
    nodes = (means * counts / within * variance)[:, None] + np.sqrt(variance)[:, None] * _NODES
    widths = np.sqrt(variance / (2 * np.pi * between))[:, None] * (_NODES[1] - _NODES[0])
    return who.codes, np.exp(nodes), np.log(widths) - nodes**2 / (2 * between)
