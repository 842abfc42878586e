"""Whether groups differ in a rate, in a state's transition probabilities, or in the whole chain."""

from typing import Any

import numpy as np
import pandas as pd

from sojourn.arguments import Label, Seed, check_choice, check_probability
from sojourn.checks.bouts.rates import estimates
from sojourn.checks.bouts.replicates import ExchangeableUnits
from sojourn.checks.bouts.strata import Strata
from sojourn.checks.bouts.tallies import ExitRate, individuals, ratio, tally
from sojourn.checks.result import TestResult, chi_square_tail
from sojourn.data.bouts import Bouts, grouped
from sojourn.errors import DataError
from sojourn.estimation.monte_carlo import MonteCarlo, holm


def compare_rates(
    bouts: Bouts,
    by: str,
    of: Label | None = None,
    *,
    probabilities: bool = False,
    cluster: str | None = None,
    method: str = "permutation",
    level: float = 0.95,
    replicates: int | None = None,
    seed: Seed = 0,
) -> TestResult:
    """Test whether groups have the same rates.

    The statistic is the likelihood ratio of a Markov chain.

    Parameters
    ----------
    bouts
        The records.
    by
        The column that defines groups.
    of
        A state for its termination rate, `"from->to"` for a transition rate, or None for all the
        rates.
    probabilities
        Compare the transition probabilities out of that state instead, that one probability, or
        all.
    cluster
        The column that says which records are one individual.
    method
        "chi-square" takes each bout as an independent exponential replicate, and is far too small
        when individuals differ. So the default shuffles whole individuals between groups or, if
        individuals are seen in several groups, the groups within each. Only where each group is one
        individual are bouts shuffled.
    level
        The confidence level of the intervals.
    replicates
        How many data sets to simulate under the null hypothesis.
    seed
        For the random numbers.

    Returns
    -------
    TestResult
        `details` has the textbook's p-values. `table` has the estimates of a single quantity by
        group, or else a test for each transition.

    References
    ----------
    Haccou and Meelis (1994). Statistical Analysis of Behavioural Data. Oxford University Press.

    Examples
    --------
    >>> import sojourn as sj
    >>> rates, arms = {"rest->walk": 0.5, "walk->rest": 2.0}, {"arm": ["a", "b"]}
    >>> bouts = sj.simulate_bouts(rates, 12, duration=60, covariates=arms, seed=1)
    >>> sj.compare_rates(bouts, "arm", replicates=99).pvalue > 0.05
    True
    """
    check_choice("method", method, ("permutation", "chi-square"))
    check_probability("level", level)
    bouts, group, names = grouped(bouts, by)
    if len(names) < 2:
        raise DataError(f"A comparison needs 2 or more groups, and {by!r} has only one value.")
    quantities, subject = _quantities(bouts, of, probabilities)
    name = f"Comparison of {subject} by {by}"
    who = individuals(bouts, cluster)
    cells = Strata(group, who)
    groups = Strata(group[cells.firsts])
    exposures = bouts.complete if probabilities else bouts.exposure
    events, exposure = tally(bouts, cells, quantities, exposures)
    n, total = groups.sums(events), groups.sums(exposure)
    single = len(quantities) == 1 and of is not None
    parts, part_df = _likelihood_ratios(n, total, binomial=probabilities)
    statistic, df = float(parts.sum()), int(part_df.sum())
    if probabilities and not single:  # those out of one state add up to 1
        statistic = float(_likelihood_ratios(n, total, binomial=False)[0].sum())
        df -= int(sum({q.source: d for q, d in zip(quantities, part_df, strict=True)}.values()))
    if not df:
        note = "Untested: that needs exits that could differ, and two groups that visit the state."
        return TestResult(name, np.nan, 0, np.nan, "none", notes=(note,))

    details: dict[str, Any] = {"pooled pvalue": chi_square_tail(statistic, df)}
    if method == "permutation":
        units = ExchangeableUnits.of(bouts, who, group, quantities, exposures)
        plan = MonteCarlo.for_size(units.size, replicates, seed)
        pvalue, *own = units.pvalues(plan)
        how, notes = plan.describe(f"permutation of {units.shuffled}"), units.notes
    else:
        pvalue, how = details["pooled pvalue"], method
        own = [chi_square_tail(*test) for test in zip(parts, part_df, strict=True)]
        notes = ("This assumes exponential lengths, and individuals that are alike in a group.",)

    if single:
        interval = "robust" if method == "permutation" else "gamma"
        columns = estimates(events, exposure, groups, level, interval, probabilities)
        table = pd.DataFrame({"group": names} | {k: v[:, 0] for k, v in columns.items()})
        details |= {} if probabilities else _textbook(n[total > 0], total[total > 0], statistic)
    else:
        table = pd.DataFrame(
            {"transition": [q.name(bouts) for q in quantities], "events": n.sum(axis=0).astype(int)}
        )
        table = table.assign(statistic=parts, df=part_df, pvalue=np.where(part_df, own, np.nan))
        table["adjusted pvalue"] = holm(table["pvalue"])
    return TestResult(name, statistic, df, float(pvalue), how, details, table, notes)


def _quantities(bouts: Bouts, of: Any, probabilities: bool) -> tuple[list[ExitRate], str]:
    """What is compared, and its description."""
    seen = ExitRate.transitions(bouts)
    if of is None:
        return seen, "all transition probabilities" if probabilities else "all transition rates"
    quantity = ExitRate.named(of, bouts)
    name = repr(quantity.name(bouts))
    if quantity.target is not None:
        return [quantity], f"the {'probability' if probabilities else 'rate'} of {name}"
    if probabilities:
        return [q for q in seen if q.source == quantity.source], f"the destinations of {name}"
    return [quantity], f"the termination rate of {name}"


def _likelihood_ratios(
    n: np.ndarray, total: np.ndarray, binomial: bool
) -> tuple[np.ndarray, np.ndarray]:
    """G and its degrees of freedom for each column of (groups, quantities)."""
    from scipy.special import xlogy

    outcomes = np.array([n, total - n] if binomial else [n])
    expected = total * ratio(outcomes.sum(axis=1, keepdims=True), total.sum(axis=0))
    parts = 2 * xlogy(outcomes, ratio(outcomes, expected)).sum(axis=(0, 1))
    varies = outcomes.any(axis=1).all(axis=0)
    return np.maximum(parts, 0.0), ((total > 0).sum(axis=0) - 1) * varies


def _textbook(n: np.ndarray, time: np.ndarray, statistic: float) -> dict[str, float]:
    """Bartlett's correction, and for two samples the ratio with its F and binomial tests."""
    from scipy.special import fdtr, fdtrc, gammaln

    found, df = {}, len(n) - 1
    if n.all():
        factor = 1 + ((1 / n).sum() - 1 / n.sum()) / (6 * df)
        found["pooled Bartlett pvalue"] = chi_square_tail(statistic / factor, df)
    if df > 1:
        return found
    if n.all():
        rate_ratio = n[1] / time[1] / (n[0] / time[0])
        tails = [tail(2 * n[0], 2 * n[1], rate_ratio) for tail in (fdtr, fdtrc)]
        found["rate ratio"] = rate_ratio
        found["pooled se of its log"] = np.sqrt((1 / n).sum())
        found["pooled F pvalue"] = 2 * min(tails)
    splits = np.array([np.arange(n.sum() + 1), np.arange(n.sum(), -1, -1)])
    logs = np.log(time / time.sum()) @ splits - gammaln(splits + 1).sum(axis=0)
    no_likelier = logs[logs <= logs[int(n[0])] + 1e-7]
    found["pooled binomial pvalue"] = min(np.exp(no_likelier + gammaln(n.sum() + 1)).sum(), 1.0)
    return {name: float(value) for name, value in found.items()}
