"""The null draws and change scans, against enumeration and direct computation."""

from collections import Counter
from itertools import combinations, pairwise, permutations

import numpy as np
import pytest
from scipy.stats import chi2_contingency, chisquare, rankdata

import sojourn as sj
from sojourn.checks.bouts.strata import Strata
from sojourn.estimation.monte_carlo import MonteCarlo
from sojourn.kernels.shuffles import split_totals


def record(states, lengths):
    frame = {"state": list(states), "length": lengths}
    return sj.Bouts(frame, id=None, duration="length", resolution=0)


def excursions(lengths, destinations):
    """Bouts of `a` with these lengths and destinations, between bouts of length 1."""
    states = ["b", *(state for after in destinations for state in ("a", after)), "a"]
    return record(states, [1, *(time for length in lengths for time in (length, 1)), 1])


def test_shuffles_are_uniform_within_strata():
    strata = Strata(np.array([0, 1, 0, 1, 0, 0]), held=np.arange(6) == 5)
    seen = Counter(map(tuple, strata.shuffles(6000, np.random.default_rng(0))))
    allowed = {
        (a, d, b, e, c, 5) for a, b, c in permutations([0, 2, 4]) for d, e in [(1, 3), (3, 1)]
    }
    assert set(seen) == allowed
    assert chisquare(list(seen.values())).pvalue > 0.01


@pytest.mark.parametrize(("total", "n", "ways"), [(7, 3, 15), (5, 5, 1), (6, 5, 5), (30, 3, 406)])
def test_every_split_of_a_total_is_equally_likely(total, n, ways):
    parts = np.empty((40_000, n))
    split_totals(np.array([total]), np.array([0, n]), 1, parts)
    assert (parts.sum(axis=1) == total).all()
    seen = Counter(map(tuple, parts))
    assert len(seen) == ways
    assert ways == 1 or chisquare(list(seen.values())).pvalue > 0.01


def test_splits_of_a_huge_total_are_exponential():
    parts = np.empty((200, 500))
    split_totals(np.array([10**12]), np.array([0, 500]), 1, parts)
    assert (parts > parts.mean()).mean() == pytest.approx(np.exp(-1), abs=0.005)


def test_stopping_early_keeps_the_level():
    rng = np.random.default_rng(0)
    observed = rng.normal(size=4000)
    for two_sided in (False, True):
        pvalues = MonteCarlo(399, 10, rng).pvalues(
            observed, lambda count: rng.normal(size=(count, 4000)), 1, two_sided
        )
        for level in (0.01, 0.1, 0.5):
            assert (pvalues <= level).mean() == pytest.approx(level, abs=3 * np.sqrt(level / 4000))


def length_ratio(x, k):
    return 2 * (len(x) * np.log(x.mean()) - sum(len(p) * np.log(p.mean()) for p in (x[:k], x[k:])))


def test_change_statistics_match_a_direct_search():
    rng = np.random.default_rng(3)
    x, y = rng.exponential(size=40).round(1) + 0.1, rng.choice(list("bcd"), 40)

    def destination_ratio(k):
        table = [[(part == state).sum() for state in "bcd"] for part in (y[:k], y[k:])]
        return chi2_contingency(table, correction=False, lambda_=0)[0]

    direct = {
        ("lengths", "likelihood_ratio"): lambda k: length_ratio(x, k),
        ("lengths", "rank"): lambda k: abs((2 * rankdata(x)[:k] - 41).sum()),
        ("destinations", "likelihood_ratio"): destination_ratio,
        ("both", "likelihood_ratio"): lambda k: length_ratio(x, k) + destination_ratio(k),
    }
    for (of, method), evidence in direct.items():
        test = sj.change_point(
            excursions(x, y), "a", of=of, method=method, min_segment=3, replicates=1
        )
        best = max(range(3, 38), key=evidence)
        assert (test.details["k"], test.statistic) == (best, pytest.approx(evidence(best)))


def test_change_point_by_hand():
    # Means 1 and 4 against 2.5; of the 20 orders, only this one and its mirror do as well.
    test = sj.change_point(excursions([1, 1, 1, 4, 4, 4], "bbbbbb"), "a")
    assert test.statistic == pytest.approx(2 * (6 * np.log(2.5) - 3 * np.log(4)))
    assert test.pvalue == pytest.approx(2 / 20, abs=0.01)
    found = [test.details[name] for name in ("k", "time", "rate_before", "rate_after")]
    assert found == [3, 7, 1, 0.25]


@pytest.mark.parametrize("seed", range(6))
def test_pelt_finds_the_best_of_all_partitions(seed):
    x = np.random.default_rng(seed).lognormal(0, 2.5, 12)

    def cost(cuts):
        parts = [x[a:b] for a, b in pairwise([0, *cuts, 12])]
        fit = sum(2 * len(p) * np.log(p.mean()) if len(p) > 1 else np.inf for p in parts)
        return fit + 2 * np.log(12) * len(cuts)

    best = min((cuts for n in range(6) for cuts in combinations(range(2, 11), n)), key=cost)
    test = sj.change_point(excursions(x, "b" * 12), "a", search="pelt", replicates=1)
    assert tuple(test.table["k"]) == best


def test_binary_segmentation_finds_two_changes():
    x = np.random.default_rng(0).gamma(10, np.repeat([1, 4, 16], 60))
    test = sj.change_point(excursions(x, "b" * 180), "a", search="binary", alpha=0.01)
    assert test.table["k"].tolist() == [60, 120]
    assert test.table["rate_after"].iloc[0] == test.table["rate_before"].iloc[1]


def test_second_order_test_against_every_order_of_the_excursions():
    loops = ["b", "c", "bc", "b", "cb", "c"]

    def triples(order):
        path = "ba" + "a".join(order) + "ac"
        table = np.zeros((2, 2))
        for i in range(1, len(path) - 1):
            table["bac".index(path[i - 1]) // 2, "bac".index(path[i + 1]) // 2] += path[i] == "a"
        return table

    tables = np.array([triples(order) for order in permutations(loops)])
    g2 = 2 * (tables * np.log(np.maximum(tables, 1) / tables.mean(axis=0))).sum(axis=(1, 2))
    path = "ba" + "a".join(loops) + "ac"
    test = sj.sequence_test(record(path, [1] * len(path)), "a")
    assert test.statistic == pytest.approx(g2[0])
    assert test.pvalue == pytest.approx((g2 >= g2[0] - 1e-9).mean(), abs=0.02)
