"""The one type that every test returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from sojourn.checks.summarised import Summarised
from sojourn.summary import Summary, cell


@dataclass(frozen=True, eq=False, repr=False)
class TestResult(Summarised):
    """`df` is NaN where none applies, and `pvalue` is NaN where the data allow no test.

    `method` says how the p-value was found, `details` holds further named numbers, and `table`
    any breakdown.
    """

    __test__ = False  # not for pytest to collect

    name: str
    statistic: float
    df: float
    pvalue: float
    method: str = "chi-square"
    details: Mapping[str, Any] = field(default_factory=dict)
    table: pd.DataFrame | None = None
    notes: tuple[str, ...] = ()

    def summary(self) -> Summary:
        """The test as text, or as HTML in a notebook."""
        facts = {
            "statistic": self.statistic,
            "df": int(self.df) if float(self.df).is_integer() else self.df,
            "pvalue": "not testable" if np.isnan(self.pvalue) else self.pvalue,
            "method": self.method,
            **{name: value for name, value in self.details.items() if np.ndim(value) == 0},
        }
        tables = {} if self.table is None else {"Details": self.table}
        return Summary(
            self.name, {k: v for k, v in facts.items() if cell(v)}, tables, notes=self.notes
        )


def chi_square_tail(statistic: float, df: float) -> float:
    """The p-value; NaN, not 1, where there are no degrees of freedom."""
    from scipy.special import chdtrc

    return float(chdtrc(df, max(statistic, 0.0))) if df > 0 else np.nan
