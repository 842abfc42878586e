"""Whether individuals differ. They may, and each still follow a Markov chain."""

import numpy as np
import pandas as pd

from sojourn.checks.bouts.dependence import compare_lengths
from sojourn.checks.bouts.series import Series
from sojourn.checks.bouts.strata import Strata, count_each, permuted
from sojourn.estimation.monte_carlo import MonteCarlo, holm

_FEWEST = 5  # bouts of a state, below which chi-square does not describe an individual's ranks


def compare_individuals(states: list[Series], plan: MonteCarlo) -> pd.DataFrame:
    """For each state, Kruskal-Wallis of the lengths and X2 of the destinations, by individual."""
    rows = []
    for series in states:
        bouts = series.whole.take(Strata(series.whole.subject).peers >= _FEWEST)
        if (count := len(np.unique(bouts.subject))) > 1:
            lengths = compare_lengths(bouts, bouts.subject).values()
            rows.append((series.state, "lengths", count, *lengths))
            rows.append((series.state, "destinations", count, *_destinations(bouts, plan)))
    table = pd.DataFrame(rows, columns=["state", "of", "individuals", "statistic", "pvalue"])
    table["adjusted pvalue"] = holm(table["pvalue"])
    return table.dropna(ignore_index=True)


def _destinations(bouts: Series, plan: MonteCarlo) -> tuple[float, float]:
    individuals, exits = Strata(bouts.subject), Strata(bouts.destination)
    if len(exits) < 2:
        return np.nan, np.nan
    expected = np.outer(individuals.sizes, exits.sizes).ravel() / len(bouts)

    def pearson(orders: np.ndarray) -> np.ndarray:
        cells = individuals.codes * len(exits) + exits.codes[orders]
        counts = count_each(cells, len(expected))
        return np.asarray(counts**2 @ (1 / expected) - len(bouts))

    return permuted(plan, Strata(np.zeros(len(bouts))), pearson)
