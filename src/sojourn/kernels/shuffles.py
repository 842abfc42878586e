"""Draws under the null hypotheses of the bout tests, and the scan for a change point.

Groups are runs of an array: group `g` is `bounds[g]:bounds[g + 1]`.
"""

import math

import numpy as np

from sojourn.kernels.compile import inlined, kernel

_STRIDE = np.uint64(0x9E3779B97F4A7C15)
_MIXERS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)


@inlined
def _uniform(counter: np.uint64) -> float:
    """SplitMix64's output for a counter, in [0, 1). It is several times cheaper than NumPy's."""
    z = (counter ^ (counter >> np.uint64(30))) * _MIXERS[0]
    z = (z ^ (z >> np.uint64(27))) * _MIXERS[1]
    return np.int64((z ^ (z >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53  # type: ignore[return-value]


@kernel
def shuffle_within(members: np.ndarray, bounds: np.ndarray, seed: int, orders: np.ndarray) -> None:
    """Fill each row of `orders` with a permutation that moves `members` only within groups."""
    counter = np.uint64(seed)
    for draw in range(len(orders)):
        order = orders[draw]
        for group in range(len(bounds) - 1):
            first = bounds[group]
            for i in range(first, bounds[group + 1]):
                counter += _STRIDE
                here, there = members[i], members[first + int(_uniform(counter) * (i - first + 1))]
                order[here] = order[there]
                order[there] = here


@kernel
def split_totals(totals: np.ndarray, bounds: np.ndarray, seed: int, parts: np.ndarray) -> None:
    """Fill each row of `parts` with positive whole numbers that add up to each group's total.

    All such splits are equally likely. Each of the `slots` left is a cut with probability
    `cuts / slots`; the next is found by thinning geometric skips, so the cost does not grow with
    the total.
    """
    counter = np.uint64(seed)
    chance = spacing = stretch = 0.0
    for draw in range(len(parts)):
        for group in range(len(totals)):
            slots, last = totals[group] - 1, bounds[group + 1] - 1
            for i in range(bounds[group], last):
                cuts, before, found = last - i, slots, False
                while not found:
                    if not 1.05 * cuts < chance * slots < 1.4 * cuts:
                        chance = min(1.2 * cuts / slots, 1.0)
                        spacing, stretch = 1 / chance, 1 / math.log(1 - chance)
                    reach = int(slots - cuts * spacing)  # how far `chance` stays a bound
                    counter += _STRIDE
                    skip = int(stretch * math.log(1 - _uniform(counter)))
                    counter += _STRIDE
                    found = skip <= reach and _uniform(counter) * chance * (slots - skip) < cuts
                    slots -= min(skip, reach) + 1
                parts[draw, i] = before - slots
            parts[draw, last] = slots + 1


@inlined
def _length_gain(early: float, share: float, n: int, needed: float) -> float:
    """The exponential likelihood ratio when a proportion `early` of bouts takes `share` of the
    time.

    It is 0 where a quadratic bound shows that it is below `needed`, which spares most logarithms.
    """
    share = min(share, 1 - 1e-16)
    if n * (early - share) ** 2 < needed * min(early * (1 - early), share * (1 - share)):
        return 0.0
    late = 1 - early
    return 2 * n * (early * math.log(early / share) + late * math.log(late / (1 - share)))


@kernel
def scan_for_change(
    lengths: np.ndarray,
    scores: np.ndarray,
    codes: np.ndarray,
    counts: np.ndarray,
    bounds: np.ndarray,
    orders: np.ndarray,
    shortest: int,
    statistics: np.ndarray,
    places: np.ndarray,
) -> None:
    """For each order and group, the largest evidence for a change and the bouts before it.

    The evidence adds the exponential likelihood ratio of `lengths` (as shares of their group's
    time), the absolute running sum of `scores`, and G2 of `codes`, whose totals by group are
    `counts`. An empty array leaves its term out.
    """
    entropy = np.empty(orders.shape[1] + 1)
    for k in range(len(entropy)):
        entropy[k] = 2 * k * math.log(max(k, 1))
    seen = np.empty(counts.shape[1], np.int64)
    for draw in range(len(orders)):
        for group in range(len(bounds) - 1):
            first, n = bounds[group], bounds[group + 1] - bounds[group]
            for code in range(len(seen)):
                seen[code] = 0
            best, place, share, running, cells, step = -1.0, 0, 0.0, 0.0, 0.0, 1 / n
            for k in range(1, n - shortest + 1):
                bout, evidence = orders[draw, first + k - 1], 0.0
                if len(scores):
                    running += scores[bout]
                    evidence += abs(running)
                if len(codes):
                    early = seen[codes[bout]]
                    late = counts[group, codes[bout]] - early
                    seen[codes[bout]] += 1
                    cells += entropy[early + 1] - entropy[early] + entropy[late - 1] - entropy[late]
                    evidence += cells - entropy[k] - entropy[n - k] + entropy[n]
                if len(lengths):
                    share += lengths[bout]
                    evidence += _length_gain(k * step, share, n, best - evidence)
                if k >= shortest and evidence > best + 1e-9:
                    best, place = evidence, k
            statistics[draw, group], places[draw, group] = max(best, 0.0), place
