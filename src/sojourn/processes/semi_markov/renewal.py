"""The renewal equation of a semi-Markov process, solved on a lattice of times.

Each bout length is shared between its two neighbouring lattice points so that its mean is kept.
The long run is then right however coarse the step, and the error in between is of second order,
which extrapolation from two steps removes. The step is halved until the result settles.

Bouts that are recorded in steps have a lattice of their own, which is exact. It serves for short
times; for long ones, each recorded length is first spread evenly over a step.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from sojourn.notes import warn
from sojourn.processes.semi_markov.exits import Exits

_SETTLED, _ROUGH = 3e-5, 2e-3  # changes on halving the step: enough to stop, and to warn of
_STEPS = [32 << k for k in range(10)]
_CELLS = 1 << 21  # numbers in the largest array, which sets how many rows go together
_ALIASING = 1e-9  # the weight with which the far future wraps round in the transform
_COUNTED = 256  # steps of a recording, up to which they are the lattice
_FAR = 60.0  # a cumulative hazard past which no bout lasts

OCCUPANCY, STAYS, ENTRIES = range(3)
# For a bout of a state: the time lived in each cell of the lattice (rows, steps), and the
# probability that each law ends it at each point (laws, rows, steps).
Cells = Callable[[Exits, int], tuple[np.ndarray, np.ndarray]]


class Bout(NamedTuple):
    """One bout of one state, by each of some ages."""

    ended: np.ndarray  # (laws, rows, ages): the probability that each law has ended it
    lived: np.ndarray  # (rows, ages): the expected time spent in it
    cumulative: np.ndarray  # (rows, ages): the total cumulative hazard


def _bout(exits: Exits, own: np.ndarray, ages: np.ndarray, discount: float) -> Bout:
    """Takes hazards as constant between `ages`, which start at 0; they may be infinite at 0."""
    each = _spread(exits, own, ages) if exits.step else exits.cumulative(own, ages)
    total = each.sum(axis=0) + discount * ages
    rise = np.maximum(np.diff(total), 1e-300)
    alive = np.exp(-total[:, :-1]) * (-np.expm1(-rise) / rise)
    return Bout(running(alive * np.diff(each)), running(alive * np.diff(ages)), total)


def _spread(exits: Exits, own: np.ndarray, ages: np.ndarray) -> np.ndarray:
    """Cumulative hazards when a bout of k steps ends anywhere within half a step of that."""
    part, whole = np.modf(np.maximum(ages / exits.step - 0.5, 0.0))
    before, after = (exits.cumulative(own, exits.step * k) for k in (whole, whole + 1))
    rise = np.maximum((after - before).sum(axis=0), 1e-300)
    return np.asarray(before - (after - before) / rise * np.log1p(part * np.expm1(-rise)))


def running(steps: np.ndarray) -> np.ndarray:
    sums = np.zeros((*steps.shape[:-1], steps.shape[-1] + 1))
    np.cumsum(steps, axis=-1, out=sums[..., 1:])
    return sums


def _fine_ages(exits: Exits, own: np.ndarray, end: float, count: int) -> np.ndarray:
    """Ages up to `end` that crowd in after each minimum, where a hazard changes fastest."""
    ages = [np.zeros(1)]
    if exits.step:  # the density jumps between steps, and no bout ends in the first half step
        edges = exits.step * (np.arange(_COUNTED // 8) + 0.5)
        ages += [edges[edges < end], np.geomspace(min(edges[0], end / 2), end, count)]
        return np.concatenate(ages)
    for minimum in {exits.laws[j].minimum for j in own if exits.laws[j].minimum < end}:
        early = min(exits.laws[j].excess_at(1e-5).min() for j in own)
        first = max(min(early, (end - minimum) / 100), 1e-13 * minimum, 1e-100 * end)
        ages += [np.array([minimum]), minimum + np.geomspace(first, end - minimum, count)]
    return np.concatenate(ages)


def settled(
    solve: Callable[[int], np.ndarray], scale: Callable[..., np.ndarray], refinements: int = 9
) -> np.ndarray:
    coarse = solve(_STEPS[0])
    best = np.full_like(coarse, np.inf)
    for steps in _STEPS[1 : 1 + refinements]:
        fine, previous = solve(steps), best
        best, coarse = fine + (fine - coarse) / 3, fine
        if (change := (np.abs(best - previous) / scale(best)).max()) < _SETTLED:
            break
    if change > _ROUGH:
        message = (
            "Lengths are so regular that some results are only approximate: they may be wrong by "
            f"{change:.1g} or more. Simulate the process instead."
        )
        warn(message)
    return np.maximum(best, 0.0)


def in_batches(solve: Callable[[slice], np.ndarray], n_rows: int, cells: int) -> np.ndarray:
    size = max(1, _CELLS // cells)
    return np.concatenate([solve(slice(at, at + size)) for at in range(0, n_rows, size)])


def jumps_and_means(exits: Exits, discount: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
    """The embedded chain (rows, K, K) and mean lengths (rows, K), both discounted."""
    jumps = np.zeros(exits.probabilities.shape)
    means = np.full(jumps.shape[:2], 1 / discount if discount else np.inf)
    for state in np.unique(exits.source):
        own = exits.of_state(state)
        laws, unseen = [exits.laws[j] for j in own], np.full(exits.n_rows, exits.unseen)
        ends = np.min([w.minimum + w.excess_at(_FAR + w.cumulative(unseen)) for w in laws], axis=0)
        if np.isinf(ends).any():  # some never leave, so go on until all the others have
            totals = (law.cumulative(np.array(1e300)) for law in laws)
            last = [
                w.minimum + w.excess_at(h * (1 - 1e-10)) for w, h in zip(laws, totals, strict=True)
            ]
            ends = np.where(np.isinf(ends), np.max(last, axis=0), ends)
        ends += 2 * exits.step
        ends = np.minimum(ends, _FAR / discount) if discount else ends
        if not (rows := np.flatnonzero((ends > 0) & (ends < 1e250))).size:
            continue
        leaving, end = exits.take(rows), ends[rows].max() * (1 + 1e-9)
        solve = partial(_whole_bouts, leaving, own, end, discount)
        *won, means[rows, state], heavy = settled(solve, lambda v: np.abs(v) + 1e-9).T
        means[rows[heavy > 0], state] = np.inf
        jumps[rows, state] = sum(
            w[:, None] * leaving.leads_to(j) for w, j in zip(won, own, strict=True)
        )
    return jumps, means


def _whole_bouts(
    exits: Exits, own: np.ndarray, end: float, discount: float, steps: int
) -> np.ndarray:
    """By row: each law's probability of winning, the mean length, and 1 if that is infinite."""
    ages = np.unique(_fine_ages(exits, own, end, 8 * steps))

    def solve(rows: slice) -> np.ndarray:
        bout = _bout(exits.take(rows), own, ages, discount)
        # Beyond the last age the survival is taken to fall as a power of the age.
        power = np.diff(bout.cumulative[:, [-8, -1]])[:, 0] / np.log(ages[-1] / ages[-8])
        beyond = ages[-1] * np.exp(-bout.cumulative[:, -1])
        heavy = (power <= 1 + 1e-6) & (beyond > 1e-9 * bout.lived[:, -1])
        mean = bout.lived[:, -1] + beyond / np.maximum(power - 1, 1e-6)
        return np.column_stack([*bout.ended[..., -1], np.where(heavy, 1.0, mean), heavy])

    return in_batches(solve, exits.n_rows, len(ages) * len(own))


def at_times(
    exits: Exits, initial: np.ndarray, times: np.ndarray, what: int, discount: float = 0.0
) -> np.ndarray:
    """`OCCUPANCY`, `STAYS` or `ENTRIES` at increasing finite times, as (rows, times, K)."""
    values = np.zeros((exits.n_rows, len(times), exits.n_states))
    values[:, times == 0] = initial[:, None] * (what == OCCUPANCY)
    times = np.minimum(times, _FAR / discount) if discount else times
    stop = len(times)
    while stop and times[stop - 1] > 0:  # one lattice serves times within a factor of 4
        band = slice(int(np.searchsorted(times, times[stop - 1] / 4)), stop)
        floor = (1.0, times[band, None], 1.0)[what]
        if times[stop - 1] <= _COUNTED * exits.step:
            values[:, :stop] = _step_by_step(exits, initial, times[:stop], what, discount)
            break
        # A state at a step allows for all the bouts that end at that step.
        asked = times[band] + exits.step / 2 * (what != STAYS)
        solve = partial(_on_lattice, exits, initial, asked, what, discount)
        values[:, band] = settled(solve, partial(np.maximum, floor))
        stop = band.start
    return values


def _step_by_step(
    exits: Exits, initial: np.ndarray, times: np.ndarray, what: int, discount: float
) -> np.ndarray:
    """Exact at the steps of the recording, and linear between them."""
    step, (part, whole) = exits.step, np.modf(times / exits.step)
    ages, at = step * np.arange(whole[-1] + 3), whole.astype(int)
    worth, width = np.exp(-discount * ages), -np.expm1(-discount * step) / (discount or 1) or step

    def cells(some: Exits, state: int) -> tuple[np.ndarray, np.ndarray]:
        each = some.cumulative(some.of_state(state), ages)
        alive, rise = np.exp(-each.sum(axis=0)), np.diff(each, prepend=0.0)
        ending = -np.diff(alive, prepend=1.0) * rise / np.maximum(rise.sum(axis=0), 1e-300)
        return width * worth * alive, worth * ending

    def solve(rows: slice) -> np.ndarray:
        totals = _totals(exits.take(rows), initial[rows], cells, step, what)
        series = totals if what == STAYS else np.diff(totals) / step
        return np.swapaxes(series[..., at] * (1 - part) + series[..., at + 1] * part, 1, 2)

    return np.maximum(in_batches(solve, exits.n_rows, 4 * len(ages) * exits.n_states**2), 0.0)


def _on_lattice(
    exits: Exits, initial: np.ndarray, times: np.ndarray, what: int, discount: float, steps: int
) -> np.ndarray:
    lattice = lattice_for(times, steps)
    cells = lattice_cells(exits, lattice, discount)

    def solve(rows: slice) -> np.ndarray:
        totals = _totals(exits.take(rows), initial[rows], cells, lattice[1], what)
        return read_off(totals, lattice, times, what)

    return in_batches(solve, exits.n_rows, 4 * steps * exits.n_states**2)


def lattice_for(times: np.ndarray, steps: int) -> np.ndarray:
    """With room past the last time for interpolation."""
    return np.linspace(0.0, times[-1] * 8 / 7, steps + 1)


def read_off(totals: np.ndarray, lattice: np.ndarray, times: np.ndarray, what: int) -> np.ndarray:
    """The totals are integrals over time: of occupancy, or of the number of entries so far."""
    near, weights = _interpolation(times / lattice[1], slope=what != STAYS)
    weights = weights if what == STAYS else weights / lattice[1]
    return np.asarray(np.einsum("nktm,tm->ntk", totals[..., near], weights))


def lattice_cells(exits: Exits, lattice: np.ndarray, discount: float) -> Cells:
    steps, ages = len(lattice) - 1, []
    for state in range(exits.n_states):
        fine = _fine_ages(exits, exits.of_state(state), lattice[-1], 2 * steps)
        ages.append(np.union1d(lattice, fine[fine < lattice[-1]]))

    def cells(some: Exits, state: int) -> tuple[np.ndarray, np.ndarray]:
        own, nodes = some.of_state(state), ages[state]
        bout, points = _bout(some, own, nodes, discount), np.searchsorted(nodes, lattice)
        lived = np.diff(bout.lived[:, points])
        # The mean over each cell of the probability of having ended, by the trapezoid rule. It is
        # scaled to agree with the time lived, which keeps the total probability at 1.
        ways = np.concatenate([bout.ended, discount * bout.lived[None]]) if discount else bout.ended
        areas = (ways[..., 1:] + ways[..., :-1]) * (np.diff(nodes) / 2)
        ended = np.add.reduceat(areas, points[:-1], axis=-1) / lattice[1]
        gone = np.maximum(1 - lived / lattice[1], 0.0)
        ended = ended[: len(own)] * (gone / np.maximum(ended.sum(axis=0), 1e-300))
        return lived, np.diff(ended, prepend=0.0)

    return cells


def _totals(
    exits: Exits,
    initial: np.ndarray,
    cells: Cells,
    step: float,
    what: int,
) -> np.ndarray:
    """Time in each state, or the integral of entries to it, up to each lattice point."""
    size = exits.n_states
    lived, endings = zip(*(cells(exits, state) for state in range(size)), strict=True)
    steps = lived[0].shape[1]
    damping = _ALIASING ** (np.arange(steps) / (2 * steps))

    def transform(series: np.ndarray) -> np.ndarray:
        return np.fft.rfft(series * damping, 2 * steps)

    system = np.zeros((exits.n_rows, steps + 1, size, size), dtype=complex)
    system[..., range(size), range(size)] = 1.0
    staying = transform(np.stack(lived, axis=1))
    for state, ending in enumerate(endings):
        for j, masses in zip(exits.of_state(state), transform(ending), strict=True):
            system[..., state] -= masses[..., None] * exits.leads_to(j)[:, None]
    entries = np.linalg.solve(system, initial[:, None, :, None])[..., 0].swapaxes(1, 2)
    spectrum = entries - initial[..., None] if what == ENTRIES else entries * staying
    series = np.fft.irfft(spectrum)[..., :steps] / damping
    return running(step * series.cumsum(axis=-1) if what == ENTRIES else series)


def _interpolation(positions: np.ndarray, *, slope: bool) -> tuple[np.ndarray, np.ndarray]:
    """Six lattice points round each position, and their weights in a value or a slope there."""
    offsets, powers = np.arange(-2, 4), np.arange(6)
    whole = np.floor(positions)
    part = (positions - whole)[:, None]
    basis = powers * part ** np.maximum(powers - 1, 0) if slope else part**powers
    inverse = np.linalg.inv(offsets[:, None].astype(float) ** powers)
    return whole.astype(int)[:, None] + offsets, basis @ inverse
