"""Stratified 2x2 tables: Mantel-Haenszel estimates, and tests of association and homogeneity."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sojourn.arguments import Label, check_probability
from sojourn.checks.result import TestResult, chi_square_tail
from sojourn.checks.risk.confounding import DESCRIPTIVE, NOT_COLLAPSIBLE
from sojourn.checks.risk.deviance import rows_of
from sojourn.checks.summarised import Summarised
from sojourn.data.binary import as_event, as_groups
from sojourn.data.table import Rows, Table, as_frame, origin_of
from sojourn.data.weights import Frequency
from sojourn.errors import DataError, ModelError
from sojourn.kernels.marginal import odds_ratio_tables
from sojourn.models.logistic.outcomes import Outcomes, binary_column, cross_classified, whole_counts
from sojourn.notes import option, warn
from sojourn.summary import Summary
from sojourn.wording import counted

CELLS = ("exposed_cases", "exposed_others", "unexposed_cases", "unexposed_others")
_SPARSE = 2.0  # the median, over strata, of the smallest expected count that Breslow-Day needs
_MOST_SHOWN = 40


@dataclass(frozen=True, eq=False, repr=False)
class Stratified(Summarised):
    """`estimates` is indexed by measure and method. Its `ratio` is each estimate over the crude.

    `association` is the Cochran-Mantel-Haenszel test, and `homogeneity` is Breslow and Day's test
    of one odds ratio for all strata, with Tarone's correction.
    """

    facts: dict[str, Any]
    strata: pd.DataFrame
    estimates: pd.DataFrame
    association: TestResult
    homogeneity: TestResult
    notes: tuple[str, ...]

    def summary(self) -> Summary:
        tests = [self.association, self.homogeneity]
        tables = {
            "Strata": self.strata if len(self.strata) <= _MOST_SHOWN else self.strata[:0],
            "Estimates, with confidence intervals": self.estimates.reset_index(),
            "Tests": rows_of([{"test": test.name} for test in tests], tests),
        }
        notes = (*self.homogeneity.notes, *self.notes)
        return Summary("Stratified analysis", self.facts, tables, notes=notes)


def mantel_haenszel(
    data: Rows | ArrayLike,
    outcome: str | None = None,
    exposure: str | None = None,
    strata: str | Sequence[str] = (),
    *,
    trials: str | None = None,
    weights: Frequency | None = None,
    event: Label | None = None,
    exposed: Label | None = None,
    case_control: bool = False,
    level: float = 0.95,
) -> Stratified:
    """Crude, Mantel-Haenszel and standardised ratios for a two-valued exposure.

    Nothing is added to zero cells.

    Parameters
    ----------
    data
        A frame, read as by `Logistic`. Without column names, counts with a row for each stratum:
        exposed cases, exposed non-cases, unexposed cases, unexposed non-cases.
    outcome, exposure, strata
        The names of these columns.
    trials
        A column of group sizes. The outcome then counts the events in each group.
    weights
        `Frequency(column)`, for rows that stand for several subjects.
    event, exposed
        Which values of the outcome and the exposure count as such.
    case_control
        Whether rows were sampled on the outcome, so that risks are refused.
    level
        The confidence level of the intervals.

    Returns
    -------
    Stratified
        With the `estimates`, and tests of them.

    References
    ----------
    Mantel and Haenszel (1959). Statistical aspects of the analysis of data from retrospective
    studies of disease. Journal of the National Cancer Institute 22, 719-748.

    Examples
    --------
    >>> import sojourn as sj
    >>> result = sj.mantel_haenszel([[50, 50, 20, 80], [80, 20, 50, 50]])
    >>> float(result.estimates.loc[("odds ratio", "Mantel-Haenszel"), "estimate"])
    4.0
    """
    check_probability("level", level)
    z, notes = NormalDist().inv_cdf(0.5 + level / 2), [DESCRIPTIVE, NOT_COLLAPSIBLE]
    if outcome is None and exposure is None:
        if weights is not None:
            raise ModelError("A table of counts takes no weights.")
        counts, facts = _as_counts(data), {}
        labels = pd.DataFrame({"stratum": np.arange(1, len(counts) + 1)})
    elif outcome is None or exposure is None:
        raise ModelError("Name both the outcome and the exposure.")
    else:
        names = [strata] if isinstance(strata, str) else list(strata)
        if not isinstance(weights, Frequency | None):
            raise ModelError(
                f"weights should be {option('frequency', 'COLUMN', 'sj.Frequency(column)')}. For "
                "others, use Logistic."
            )
        needed = [exposure, *names, *([weights.column] if weights else [])]
        rows = Outcomes.read(Table(as_frame(data)), outcome, trials, as_event(event), needed)
        if weights:
            copies = whole_counts(rows.table, weights.column)
            rows = replace(rows, events=rows.events * copies, trials=rows.trials * copies)
        warn(*rows.dropped)
        codes, values = binary_column(rows.table, exposure, as_event(exposed))
        counts, labels = _tabulated(rows, codes, names)
        facts, notes = (
            {"event": rows.event, "exposed": f"{exposure} = {values[1]}"},
            [*origin_of(rows.table.frame).notes, *rows.dropped, *notes],
        )
    a, b, c, d = counts.T
    if not (paired := (a + b) * (c + d) > 0).any():
        raise DataError("No stratum has both exposed and unexposed subjects. Use broader strata.")
    with np.errstate(divide="ignore", invalid="ignore"):
        by_stratum = {"odds_ratio": a * d / (b * c), "risk_ratio": a * (c + d) / (c * (a + b))}
        estimates = _estimates(counts, case_control, z)
    if case_control:
        del by_stratum["risk_ratio"]
    else:
        notes[-1] += " The standardised odds ratio changes through confounding alone."
    if not paired.all():
        lone = counted((~paired).sum(), "stratum has", "strata have")
        notes.append(
            f"{lone} only exposed or only unexposed subjects, who count in the crude ratios alone."
        )
    common = float(estimates.loc[("odds ratio", "Mantel-Haenszel"), "estimate"])
    counts_shown = pd.DataFrame(counts.astype(np.int64), columns=CELLS).assign(**by_stratum)
    return Stratified(
        facts | {"strata": len(counts), "subjects": int(counts.sum())},
        pd.concat([labels, counts_shown], axis=1),
        estimates,
        *_tests(counts[paired & ((a + c) * (b + d) > 0)], common),
        tuple(notes),
    )


def _as_counts(data: Any) -> np.ndarray:
    if isinstance(data, pd.DataFrame) and set(CELLS) <= set(data.columns):
        data = data[list(CELLS)]
    elif isinstance(data, pd.DataFrame) and data.columns.name is not None:
        raise DataError(
            "A cross-tabulation does not say which row is exposed, nor which column has the "
            "cases. Pass the rows themselves, and name the outcome and the exposure."
        )
    try:
        counts = np.array(data, dtype=float, ndmin=2)
    except (TypeError, ValueError):
        counts = np.empty(0)
    if counts.shape[-2:] == (2, 2):
        counts = counts.reshape(-1, 4)
    if (
        counts.shape[1:] != (4,)
        or not np.isfinite(counts).all()
        or (counts != abs(counts.round())).any()
    ):
        raise DataError(
            "Name the outcome and exposure columns, or give four counts for each stratum."
        )
    return counts


def _tabulated(
    rows: Outcomes, exposed: np.ndarray, names: list[str]
) -> tuple[np.ndarray, pd.DataFrame]:
    for name in names:
        as_groups(rows.table, name)
    stratum, examples = cross_classified(rows.table, names)
    cell = 2 * stratum + 1 - exposed
    sums = [
        np.bincount(cell, n, 2 * len(examples)) for n in (rows.events, rows.trials - rows.events)
    ]
    shown = {name: rows.table.take(examples).column(name).to_numpy() for name in names}
    return np.column_stack(sums).reshape(-1, 4), pd.DataFrame(shown, index=range(len(examples)))


def _estimates(counts: np.ndarray, case_control: bool, z: float) -> pd.DataFrame:
    """Each ratio and the variance of its log. The crude ones are those of the summed table."""
    counts, summed = counts[counts.any(axis=1)], counts.sum(axis=0, keepdims=True)
    found = {
        ("odds ratio", "crude"): _odds_ratio(summed),
        ("odds ratio", "Mantel-Haenszel"): _odds_ratio(counts),
    }
    if not case_control:
        everyone, exposed = counts.sum(axis=1), counts[:, :2].sum(axis=1)
        found |= {
            ("odds ratio", "standardised to everyone"): _standardised(counts, everyone, True),
            ("risk ratio", "crude"): _risk_ratio(summed),
            ("risk ratio", "Mantel-Haenszel"): _risk_ratio(counts),
            ("risk ratio", "standardised to everyone"): _standardised(counts, everyone, False),
            ("risk ratio", "standardised to the exposed"): _standardised(counts, exposed, False),
        }
    estimate, variance = np.array(list(found.values())).T
    se = np.where((estimate > 0) & np.isfinite(estimate), np.sqrt(variance), np.nan)
    columns = {
        "estimate": estimate,
        "se_log": se,
        "lower": estimate * np.exp(-z * se),
        "upper": estimate * np.exp(z * se),
        "ratio": estimate / [found[measure, "crude"][0] for measure, _ in found],
    }
    return pd.DataFrame(
        columns, pd.MultiIndex.from_tuples(list(found), names=["measure", "method"])
    )


def _odds_ratio(counts: np.ndarray) -> tuple[float, float]:
    """With the variance of Robins, Breslow and Greenland, which is Woolf's for one stratum."""
    a, b, c, d = counts.T
    n = counts.sum(axis=1)
    r, s, p, q = a * d / n, b * c / n, (a + d) / n, (b + c) / n
    return r.sum() / s.sum(), (p / r.sum() + q / s.sum()) @ (r / r.sum() + s / s.sum()) / 2


def _risk_ratio(counts: np.ndarray) -> tuple[float, float]:
    """With the variance of Greenland and Robins."""
    a, b, c, d = counts.T
    n = counts.sum(axis=1)
    u, v = (a * (c + d) / n).sum(), (c * (a + b) / n).sum()
    return u / v, (((a + b) * (c + d) * (a + c) - a * c * n) / n**2).sum() / (u * v)


def _standardised(counts: np.ndarray, weights: np.ndarray, of_odds: bool) -> tuple[float, float]:
    """Undefined where a stratum with weight lacks one of the exposure groups."""
    shares, groups = weights[weights > 0] / weights.sum(), counts[weights > 0].reshape(-1, 2, 2)
    sizes = groups.sum(axis=2)
    own = groups[..., 0] / sizes
    risks, variances = shares @ own, shares**2 @ (own * (1 - own) / sizes)
    rest = 1 - risks * of_odds
    return risks[0] / rest[0] / (risks[1] / rest[1]), (variances / (risks * rest) ** 2).sum()


def _tests(counts: np.ndarray, common: float) -> tuple[TestResult, TestResult]:
    """From the strata with no empty margin, as the others carry no information."""
    a, b, c, d = counts.T
    n, names = counts.sum(axis=1), ("Cochran-Mantel-Haenszel", "Breslow-Day-Tarone")
    untestable = [TestResult(name, np.nan, 0, np.nan) for name in names]
    if not len(counts):
        return untestable[0], untestable[1]
    excess = abs((a - (a + b) * (a + c) / n).sum())
    variance = ((a + b) * (c + d) * (a + c) * (b + d) / (n**2 * (n - 1))).sum()
    statistic = float(excess**2 / variance)
    details = {"with continuity correction": max(excess - 0.5, 0.0) ** 2 / variance}
    association = TestResult(names[0], statistic, 1, chi_square_tail(statistic, 1), details=details)
    if len(counts) < 2 or not 0 < common < np.inf:
        return association, untestable[1]
    tables = odds_ratio_tables((a + b) / (c + d), (a + c) / (b + d), common)
    expected = n[:, None] * tables.reshape(-1, 4)
    residuals, variances = a - expected[:, 3], 1 / (1 / expected).sum(axis=1)
    plain, df = float((residuals**2 / variances).sum()), len(counts) - 1
    statistic = max(plain - float(residuals.sum() ** 2 / variances.sum()), 0.0)
    pvalue, notes = chi_square_tail(statistic, df), []
    if np.median(expected.min(axis=1)) < _SPARSE:
        pvalue, notes = np.nan, ["The strata are too small to test that they share an odds ratio."]
    elif pvalue < 0.05:
        notes = ["The odds ratio differs between strata, so one adjusted figure hides differences."]
    details = {"without Tarone's correction": plain}
    return association, TestResult(
        names[1], statistic, df, pvalue, details=details, notes=tuple(notes)
    )
