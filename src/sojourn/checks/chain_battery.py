"""All the tests of a chain that its data allow, in one call."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypedDict, Unpack

import pandas as pd

from sojourn.arguments import Seed, SquareMatrix, Transitions
from sojourn.checks import chains
from sojourn.checks.association import association_test
from sojourn.checks.result import TestResult
from sojourn.checks.summarised import Summarised
from sojourn.data.panel import Panel
from sojourn.data.weights import Frequency
from sojourn.errors import ModelError
from sojourn.models.chains.moves import ShortRecords
from sojourn.notes import quietly, warn
from sojourn.processes.discrete import DiscreteProcess
from sojourn.summary import Summary


class ChainChecks(Summarised, dict[str, TestResult]):
    """Test results by name. `skipped` says why any test could not be made."""

    skipped: tuple[str, ...] = ()

    def table(self) -> pd.DataFrame:
        """A row for each test: test, statistic, df, pvalue, method."""
        rows = [(t.name, t.statistic, t.df, t.pvalue, t.method) for t in self.values()]
        return pd.DataFrame(rows, list(self), ["test", "statistic", "df", "pvalue", "method"])

    def summary(self) -> Summary:
        notes = dict.fromkeys([*self.skipped, *(n for test in self.values() for n in test.notes)])
        tables = {"A small p-value is evidence against what is tested": self.table()}
        return Summary("Tests of a Markov chain", tables=tables, notes=list(notes))


class ChainTestOptions(TypedDict, total=False):
    step: float | None
    weights: Frequency | None
    method: str
    seed: Seed


def check_chain(
    data: Panel | SquareMatrix,
    *,
    order: int = 1,
    by: str | None = None,
    periods: int | str | Sequence[float] | None = None,
    matrix: SquareMatrix | DiscreteProcess | None = None,
    transitions: Transitions | None = None,
    **options: Unpack[ChainTestOptions],
) -> ChainChecks:
    """All the tests of a Markov chain that apply.

    Parameters
    ----------
    data
        A `Panel`, or a square table of transition counts.
    order
        How many earlier states the next depends on.
    by
        A column of groups, for the tests of homogeneity and association.
    periods
        As for `stationarity_test`.
    matrix
        A one-step matrix to test against.
    transitions
        The transitions allowed in one step; by default, all.
    **options
        Those of the single tests.

    Returns
    -------
    ChainChecks
        Each `TestResult`, by name.

    Examples
    --------
    >>> import sojourn as sj
    >>> waves = sj.ageing_cohort(500)
    >>> list(sj.check_chain(waves))
    ['independence', 'order', 'stationarity']
    """
    is_panel = isinstance(data, Panel)
    own: dict[str, Any] = {"transitions": transitions, **options}
    if not is_panel and (by or periods):
        raise ModelError("A table of counts has no groups or periods.")
    tests: dict[str, Callable[[], TestResult]] = {
        "independence": partial(chains.independence_test, data, **own),
        "order": partial(chains.order_test, data, order, **own),
    }
    if is_panel:
        tests["stationarity"] = partial(chains.stationarity_test, data, periods, order=order, **own)
    if by:
        tests["homogeneity"] = partial(chains.homogeneity_test, data, by, order=order, **own)
        how: dict[str, Any] = {name: value for name, value in options.items() if name != "step"}
        tests["association"] = partial(association_test, data, by, **how)
    if matrix is not None:
        tests["matrix"] = partial(chains.matrix_test, data, matrix, **options)
    checks = ChainChecks()
    with quietly() as held:
        for name, test in tests.items():
            try:
                checks[name] = test()
            except ShortRecords as reason:
                if not checks:
                    raise
                checks.skipped += (f"There is no test of {name}. {reason}",)
    warn(*dict.fromkeys(held))  # each test drops the same rows
    return checks
