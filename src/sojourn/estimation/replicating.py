"""Running many replicates, here or on a cluster, and a refit under other weights."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

from sojourn.estimation.newton import Optimum, newton
from sojourn.estimation.smoothing import smoothed
from sojourn.estimation.solution import Solution
from sojourn.notes import quietly
from sojourn.progress import progress
from sojourn.threads import parallel_map, single_threaded_blas

Item = TypeVar("Item")
Result = TypeVar("Result")

_TOLERANCE = 1e-5  # on a refit's last Newton step, which is still taken

# Takes a function, its items and a call for each one done. `on_cluster` sets it.
Mapper = Callable[[Callable[[Any], Any], Sequence[Any], Callable[[], None]], list[Any]]
ELSEWHERE: ContextVar[Mapper | None] = ContextVar("elsewhere", default=None)


def map_replicates(
    function: Callable[[Item], Result], items: Sequence[Item], label: str, *, travels: bool = True
) -> list[Result]:
    """`function` of each item, in order, with a progress bar. Every replicate runs through here.

    Within `on_cluster`, a function that `travels` is pickled and run there. A replicate's warnings
    are not the user's, and are hidden.
    """
    with progress(label, "replicates", len(items)) as advance, quietly():
        if travels and (elsewhere := ELSEWHERE.get()) is not None:
            return elsewhere(function, items, advance)

        def counted(item: Item) -> Result:
            result = function(item)
            advance()
            return result

        with single_threaded_blas():
            return parallel_map(counted, items)


def reweighted_maximum(
    solution: Solution, unit_weights: np.ndarray, move: np.ndarray | float = 0.0
) -> Optimum:
    """The maximum under other weights. `move` is a guess at where it lies from the estimate."""
    objective = solution.objective.reweighted(unit_weights)
    return smoothed(objective, newton(objective, solution.base + move, tolerance=_TOLERANCE))[1]
