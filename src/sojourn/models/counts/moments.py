"""Estimates by the method of moments."""

from collections.abc import Sequence

import numpy as np

from sojourn.data.counts import Counts
from sojourn.errors import DataError
from sojourn.estimation.jets import Jet
from sojourn.estimation.links import LINKS
from sojourn.notes import Note
from sojourn.processes.counts.families import CountFamily


def freed(family: CountFamily, values: Sequence[float]) -> np.ndarray:
    """Parameters on the scales that they are fitted on."""
    pairs = zip(family.links.values(), values, strict=True)
    return np.array([LINKS[link].free(value) for link, value in pairs])


def rate_and_excess(
    moves: np.ndarray, times: np.ndarray, copies: np.ndarray
) -> tuple[float, float]:
    """The mean rate, and d for which the variance is `rate t (1 + d t)`, with divisor n - 1."""
    n, rate = copies.sum(), (copies @ moves) / (copies @ times)
    squares = copies @ (moves - rate * times) ** 2 * n / max(n - 1, 1)
    return float(rate), float((squares - copies @ moves) / (rate * (copies @ times**2)))


def moment_estimates(family: CountFamily, counts: Counts) -> dict[str, float]:
    """Parameters that give the counts' mean, variance and as many more moments as are needed."""
    from scipy.optimize import least_squares

    moves, times, copies = counts.moves, counts.times, counts.copies
    if counts.is_open.any():
        raise DataError("With an open top class the moments are unknown. Use fit() instead.")
    size, (rate, excess) = len(family.links), rate_and_excess(moves, times, copies)
    if size > 1 and excess <= 0:
        raise DataError(underdispersed(rate, excess, times, copies))
    falling = np.cumprod(moves - np.arange(size)[:, None], axis=0) @ copies
    falling[1:2] = rate * (rate + excess) * (copies @ times**2)  # which carries the divisor n - 1
    exposures, kinds = np.unique(times, return_inverse=True)
    subjects = np.bincount(kinds, copies)

    def errors(free: np.ndarray) -> np.ndarray:
        moments = family.form(*Jet.variables(free, 0)).factorial_moments(exposures, size)
        return np.asarray(np.log(moments @ subjects / falling))

    free = freed(family, family.matching(rate, excess))
    with np.errstate(all="ignore"):
        if falling.all() and np.abs(errors(free)).max() > 1e-13:
            free = least_squares(errors, free, method="lm", xtol=1e-14, ftol=1e-14).x
        if not np.abs(errors(free)).max() < 1e-9:
            raise DataError(
                f"No {family.title} law has the first {size} moments of these counts. Use fit(), "
                "or a family with fewer parameters."
            )
    pairs = zip(family.links.items(), free, strict=True)
    return {key: float(LINKS[link].natural(value)) for (key, link), value in pairs}


def underdispersed(
    rate: float, excess: float | None, times: np.ndarray, copies: np.ndarray
) -> Note:
    spread = "no more than"
    if excess is not None:
        spread = f"{max(1 + excess * (copies @ times**2) / (copies @ times), 0.0):.3g} times"
    return Note(
        f"The counts are under-dispersed: their variance is {spread} their mean, and any "
        "difference between people's rates makes it larger than the mean. The data identify the "
        f"mean rate ({rate:.4g}) and an upper limit on such differences, but no stayers or spread "
        "of rates.",
        remedy=("Use the 'poisson' family, the nearest that there is.",),
    )
