"""Statistics for dependence between neighbouring bouts, each with an exact permutation test.

Every shuffle stays inside one unbroken stretch of one individual, so differences between
individuals cannot pass for dependence. Each function also reports the textbook statistic, which
pools all bouts.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from sojourn.checks.bouts.series import Series
from sojourn.checks.bouts.strata import Strata, count_each, permuted
from sojourn.checks.contingency import independence
from sojourn.checks.result import chi_square_tail
from sojourn.estimation.monte_carlo import MonteCarlo


@dataclass(frozen=True)
class Dependence:
    """One test of one state. `effect` is on the scale of a correlation, with 0 for none."""

    statistic: float = np.nan
    df: float = np.nan
    pvalue: float = np.nan
    effect: float = np.nan
    textbook: dict[str, float] = field(default_factory=dict)


def second_order(series: Series, plan: MonteCarlo) -> Dependence:
    """Whether the next state depends on the one before: G2 of the triples X-A-Y.

    Under a first-order model the excursions from one bout of the state to its next are
    exchangeable, so they are shuffled whole. Shuffling Y alone would ignore that one excursion
    gives both a Y and the following X, which matters when records are short.
    """
    from scipy.special import xlogy

    # Code 0 is an unseen state, at the edge of a stretch.
    before, after = (
        np.unique(np.append(codes, -1), return_inverse=True)[1][:-1]
        for codes in (series.preceding, series.destination)
    )
    shape = (before.max() + 1, after.max() + 1)
    opens = np.append(True, ~series.returns[:-1])

    def tables(orders: np.ndarray) -> np.ndarray:
        arrivals = np.where(opens, before, np.roll(np.roll(before, -1)[orders], 1, axis=1))
        counts = count_each(arrivals * shape[1] + after[orders], shape[0] * shape[1])
        return counts.reshape(-1, *shape)[:, 1:, 1:]

    excursions = Strata(series.stretch, held=~series.returns)
    (observed,) = tables(excursions.unshuffled())
    pooled = independence(observed, method="chi-square")
    textbook = {"G2": pooled.statistic, "X2": pooled.details["X2"], "pvalue": pooled.pvalue}
    if not pooled.df or not excursions.freedom:
        return Dependence(textbook=textbook)
    expected = np.maximum(_expected_triples(series, before, after)[1:, 1:], 1e-300)

    def g2(orders: np.ndarray) -> np.ndarray:
        counts = tables(orders)
        return np.asarray(2 * xlogy(counts, counts / expected).sum(axis=(1, 2)))

    statistic, pvalue = permuted(plan, excursions, g2)
    effect = np.sqrt(max(statistic, 0.0) / observed.sum())
    return Dependence(statistic, pooled.df, pvalue, effect, textbook)


def _expected_triples(series: Series, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """The exact mean table over all shuffles.

    With c excursions in a stretch, each X meets each Y with probability 1/c, except those of one
    excursion, and the first X and last Y, which never meet unless c is 0.
    """
    stretches = Strata(series.stretch)
    first, last = stretches.bounds[:-1], stretches.bounds[1:] - 1
    chance = (stretches.sizes > 1) / np.maximum(stretches.sizes - 1, 1)
    rows, columns = (stretches.sums(np.eye(c.max() + 1, dtype=bool)[c]) for c in (before, after))
    expected = (rows.T * chance) @ columns
    partner = np.arange(1, len(series) + 1)
    partner[last] = first
    np.add.at(expected, (before[partner], after), -chance[stretches.codes])
    np.add.at(expected, (before[first], after[last]), stretches.sizes == 1)
    return np.asarray(expected)


def autocorrelation(
    series: Series, plan: MonteCarlo, ranks: bool = True, lag: int = 1
) -> Dependence:
    """Whether a bout's length is related to that of the state's bout `lag` later."""

    def pairs(bouts: Series) -> np.ndarray:
        return np.flatnonzero(bouts.stretch[lag:] == bouts.stretch[:-lag])

    everything = series.completed
    centred = _scores(everything.length, _one_stratum(everything), ranks)
    early = pairs(everything)
    textbook = {"correlation": _ratio(centred[early] @ centred[early + lag], centred @ centred)}

    bouts = series.whole
    strata = Strata(bouts.stretch, bouts.destination)
    scores, early = _scores(bouts.length, strata, ranks), pairs(bouts)
    if not len(early) or not scores.any():
        return Dependence(textbook=textbook)
    # Two centred values of one stratum have a negative product on average.
    alike = early[strata.codes[early] == strata.codes[early + lag]]
    chance = -(strata.means(scores**2)[alike] / (strata.peers[alike] - 1)).sum()
    paired = 1.0 * (bouts.stretch[lag:] == bouts.stretch[:-lag])

    def correlations(orders: np.ndarray) -> np.ndarray:
        drawn = scores[orders]
        return np.asarray(
            ((drawn[:, lag:] * drawn[:, :-lag]) @ paired - chance) / (scores @ scores)
        )

    statistic, pvalue = permuted(
        plan, strata, lambda orders: len(early) * correlations(orders) ** 2
    )
    return Dependence(statistic, 1, pvalue, correlations(strata.unshuffled())[0], textbook)


def cross_correlation(series: Series, plan: MonteCarlo, ranks: bool = True) -> Dependence:
    """Whether a bout's length is related to that of the bout after it, for each destination."""
    everything = series.take(~np.isnan(series.next_length))
    textbook = {}
    for code in np.unique(everything.destination):
        pairs = everything.take(everything.destination == code)
        x, y = (_scores(v, _one_stratum(pairs), ranks) for v in (pairs.length, pairs.next_length))
        textbook[f"correlation with {series.states[code]}"] = _ratio(
            x @ y, np.sqrt(x @ x * (y @ y))
        )

    bouts = everything.whole
    strata = Strata(bouts.stretch, bouts.destination)
    scores, later = (_scores(v, strata, ranks) for v in (bouts.length, bouts.next_length))
    form, df = _quadratic_form(scores, _indicators(bouts.destination) * later[:, None], strata)
    return _tested(form, df, strata, plan, textbook)


def by_preceding(series: Series, plan: MonteCarlo, ranks: bool = True) -> Dependence:
    """Whether lengths depend on the state before, given the state after."""
    bouts = series.whole
    textbook = compare_lengths(bouts, bouts.preceding, ranks)
    strata = Strata(bouts.stretch, bouts.destination)
    return _by_group(bouts, bouts.preceding, strata, plan, ranks, textbook)


def by_following(series: Series, plan: MonteCarlo, ranks: bool = True) -> Dependence:
    """Whether lengths depend on the state after."""
    textbook = compare_lengths(series.completed, series.completed.destination, ranks)
    bouts = series.whole
    return _by_group(bouts, bouts.destination, Strata(bouts.stretch), plan, ranks, textbook)


def trend(series: Series, plan: MonteCarlo) -> Dependence:
    """Whether lengths rise or fall through the record, in the same direction for all."""
    bouts = series.whole
    strata = Strata(bouts.subject)
    position = strata.scores(bouts.start)[:, None]
    return _tested(
        *_quadratic_form(strata.scores(bouts.length), position, strata), strata, plan, {}
    )


def compare_lengths(bouts: Series, groups: np.ndarray, ranks: bool = True) -> dict[str, float]:
    """Kruskal and Wallis's H, or else the exponential likelihood ratio, with its chi-square p."""
    samples = Strata(groups)
    if ranks:
        centred = _one_stratum(bouts).ranks(bouts.length)
        statistic = (len(bouts) - 1) * _ratio(samples.means(centred) @ centred, centred @ centred)
    else:
        mean = _one_stratum(bouts).means(bouts.length)
        statistic = 2 * float(np.log(mean / samples.means(bouts.length)).sum())
    return {"statistic": statistic, "pvalue": chi_square_tail(statistic, len(samples) - 1)}


def _by_group(
    bouts: Series,
    groups: np.ndarray,
    strata: Strata,
    plan: MonteCarlo,
    ranks: bool,
    textbook: dict[str, float],
) -> Dependence:
    form, df = _quadratic_form(_scores(bouts.length, strata, ranks), _indicators(groups), strata)
    return _tested(form, df, strata, plan, textbook)


Statistic = Callable[[np.ndarray], np.ndarray]


def _quadratic_form(
    scores: np.ndarray, design: np.ndarray, strata: Strata
) -> tuple[Statistic, int]:
    """The sums `scores @ design`, measured against their exact covariance under shuffling."""
    centred = design - strata.means(design)
    variance = strata.means(scores**2) * strata.peers / np.maximum(strata.peers - 1, 1)
    sizes, directions = np.linalg.eigh((centred.T * variance) @ centred)
    kept = sizes > 1e-10 * max(sizes.max(initial=0.0), 1.0)
    whitened = centred @ (directions[:, kept] / np.sqrt(sizes[kept]))
    return lambda orders: ((scores[orders] @ whitened) ** 2).sum(axis=1), int(kept.sum())


def _tested(
    form: Statistic, df: int, strata: Strata, plan: MonteCarlo, textbook: dict[str, float]
) -> Dependence:
    if not df:
        return Dependence(textbook=textbook)
    statistic, pvalue = permuted(plan, strata, form)
    return Dependence(statistic, df, pvalue, np.sqrt(statistic / strata.freedom), textbook)


def _scores(lengths: np.ndarray, strata: Strata, ranks: bool) -> np.ndarray:
    """Centred ranks, or the scores that are best for exponential lengths."""
    return strata.scores(lengths) if ranks else (lengths / strata.means(lengths) - 1).round(12)


def _indicators(codes: np.ndarray) -> np.ndarray:
    return np.asarray(1.0 * (codes[:, None] == np.unique(codes)))


def _one_stratum(bouts: Series) -> Strata:
    return Strata(np.zeros(len(bouts)))


def _ratio(top: float, bottom: float) -> float:
    return float(top / bottom) if bottom > 0 else np.nan
