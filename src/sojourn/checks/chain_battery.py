"""All the tests of a chain that its data allow, in one call."""

from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd

from sojourn.arguments import Transitions
from sojourn.checks import chains
from sojourn.checks.association import association_test
from sojourn.checks.result import TestResult
from sojourn.checks.summarised import Summarised
from sojourn.data.panel import Panel
from sojourn.errors import ModelError
from sojourn.models.chains.moves import ShortRecords
from sojourn.notes import quietly, warn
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


def check_chain(
    data: Any,
    *,
    order: int = 1,
    by: str | None = None,
    periods: Any = None,
    matrix: Any = None,
    transitions: Transitions | None = None,
    **options: Any,
) -> ChainChecks:
    """The tests of `independence`, `order` and `stationarity`; given `by`, of `homogeneity` and
    `association`; and given one, of a `matrix`. The options are those of the single tests.
    """
    is_panel, own = isinstance(data, Panel), {"transitions": transitions, **options}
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
        how = {name: value for name, value in options.items() if name != "step"}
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
