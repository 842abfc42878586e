"""When the bouts of a record are not replicates, so that errors are clustered by default."""

from typing import Any, NamedTuple

import numpy as np

from sojourn.data.bouts import Bouts
from sojourn.data.weights import Frequency
from sojourn.likelihoods.partial import RiskSets
from sojourn.notes import CAUTION, REMARK, Note
from sojourn.results.weighting import read_weights
from sojourn.wording import quoted

_LEVEL = 0.002  # of the test that records differ, over all transitions
_EXCESS = 3.0  # times the variance that chance gives to records' means of a covariate


class Clustering(NamedTuple):
    column: str | None = None
    notes: tuple[str, ...] = ()


def default_clustering(
    bouts: Bouts, covariates: dict[str, np.ndarray], n_terms: int, weights: Any
) -> Clustering:
    """By the id, if a covariate compares records, or if records plainly differ in their rates.

    A model with no covariates describes the records at hand, and is never clustered by default.
    The test ignores the formula, so a larger model clusters whenever a smaller one does.
    """
    if not covariates:
        return Clustering()
    opens = np.flatnonzero(np.diff(bouts.record, prepend=-1))
    several, copies = np.add.reduceat(~bouts.resumes, opens, dtype=int) > 1, np.ones(len(bouts))
    if isinstance(weights, Frequency):
        copies = read_weights(bouts.table, bouts.record, weights)[1][bouts.record]
    if (count := copies[opens].sum()) < 2 or not several.any():
        return Clustering()
    between = []
    for name, values in covariates.items():
        changes = np.fmax.reduceat(values, opens) > np.fmin.reduceat(values, opens)
        if 2 * changes[several].sum() < several.sum() or _goes_by_record(values, opens, copies):
            between.append(name)
    if between:
        why = f"The effects of {quoted(between)} compare records"
    elif _records_differ(bouts, copies):
        why = "Records differ more than chance allows"
    else:
        return Clustering()
    if count > 1 + n_terms:
        note = f"{why}, so errors are clustered by default. cluster=False turns that off."
        return Clustering(bouts.id, (note,))
    note = (
        f"{why}. With {count:.0f} records, that cannot be allowed for, so errors and p-values "
        "apply to these records only."
    )
    return Clustering(None, (Note(note, CAUTION if between else REMARK),))


def _goes_by_record(values: np.ndarray, opens: np.ndarray, copies: np.ndarray) -> bool:
    """Whether the records' means of a covariate vary several times as much as chance allows."""
    weights = copies * ~np.isnan(values)
    centred = np.nan_to_num(values - np.nan_to_num(values) @ weights / weights.sum())
    sums, sizes = (np.add.reduceat(x, opens) for x in (centred * weights, weights))
    share = (sums**2 / np.maximum(sizes, 1)).sum() / (centred**2 @ weights)
    by_chance = copies[opens] @ (sizes > 0) / weights.sum()
    return bool(share > min(_EXCESS * by_chance, (1 + by_chance) / 2))


def _records_differ(bouts: Bouts, copies: np.ndarray) -> bool:
    """Whether some transition's events, less those that one common hazard gives, go by record."""
    # A bout that began unseen is older than it looks, which would pass for a difference.
    used, pvalues = (copies > 0) & bouts.began_seen, []
    for state in np.unique(bouts.codes[bouts.complete & used]):
        own = np.flatnonzero(used & (bouts.codes == state))
        opens = np.flatnonzero(np.diff(bouts.record[own], prepend=-1))
        order = np.argsort(bouts.watched_age[own])
        rows, scores = own[order], np.empty(len(own))
        to, weight = bouts.destination[rows], copies[rows]
        for event in to == np.unique(to[to >= 0])[:, None]:
            sets = RiskSets.of(bouts.age[rows], bouts.watched_age[rows], event)
            ended = np.bincount(sets.last[event] - 1, weight[event])
            at_risk = np.maximum(sets.totals(weight[None])[0], ended)
            scores[order] = event - sets.while_at_risk(ended / at_risk)
            pvalues.append(_design_effect_pvalue(scores, opens, copies[own[opens]]))
    return min(pvalues, default=1.0) * len(pvalues) < _LEVEL


def _design_effect_pvalue(scores: np.ndarray, opens: np.ndarray, copies: np.ndarray) -> float:
    """Tests the scatter of the records' totals against the bouts' own, whatever their law.

    The ratio is about chi-square over its degrees of freedom, which follow from its variance if
    the scores had random signs. Each record begins at one of `opens`, and has `copies`.
    """
    from scipy.special import chdtrc

    squares = scores**2
    total, spread, fourth = (np.add.reduceat(s, opens) for s in (scores, squares, squares**2))
    whole, uneven = copies @ spread, copies @ spread**2
    pairs = uneven - copies @ fourth
    if pairs <= 1e-9 * uneven or (df := whole**2 / pairs - 1) <= 0.5:
        return 1.0
    excess = total - spread * (copies @ total) / whole
    effect = copies @ excess**2 / max(whole - uneven / whole, 1e-9 * whole)
    return float(chdtrc(df, df * effect))
