"""Whether individuals differ. They may, and each still follow a Markov chain."""

import numpy as np
import pandas as pd

from sojourn.checks.bouts.dependence import compare_lengths
from sojourn.checks.bouts.monte_carlo import holm
from sojourn.checks.bouts.series import Series
from sojourn.checks.bouts.strata import Strata
from sojourn.checks.contingency import independence

_FEWEST = 5  # bouts of a state, below which chi-square does not describe an individual's ranks


def compare_individuals(states: list[Series], rng: np.random.Generator) -> pd.DataFrame:
    """For each state, Kruskal-Wallis of the lengths and G2 of the destinations, by individual."""
    rows = []
    for series in states:
        bouts = series.whole.take(Strata(series.whole.subject).peers >= _FEWEST)
        individuals = Strata(bouts.subject)
        if len(individuals) < 2:
            continue
        lengths = compare_lengths(bouts, bouts.subject)
        counts = individuals.sums(bouts.destination[:, None] == np.unique(bouts.destination))
        exits = independence(counts, seed=rng)
        rows.append((series.state, "lengths", len(individuals), *lengths.values()))
        rows.append((series.state, "destinations", len(individuals), exits.statistic, exits.pvalue))
    table = pd.DataFrame(rows, columns=["state", "of", "individuals", "statistic", "pvalue"])
    table["adjusted pvalue"] = holm(table["pvalue"])
    return table.dropna(ignore_index=True)
