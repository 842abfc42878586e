"""Running many replicates, on threads, processes or a cluster, and a refit under other weights."""

import math
import multiprocessing
import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

from sojourn.estimation.newton import Optimum, newton
from sojourn.estimation.smoothing import smoothed
from sojourn.estimation.solution import Solution
from sojourn.notes import quietly
from sojourn.progress import progress
from sojourn.threads import ALONE, parallel_map, single_threaded_blas, thread_count

Item = TypeVar("Item")
Result = TypeVar("Result")

_TOLERANCE = 1e-5  # on a refit's last Newton step, which is still taken
_PATIENCE, _LARGE = 3.0, 0.5  # seconds: of all simulations so far, and of one
_MOST_WORKERS = 8  # processes, each with its own copy of the libraries

# Takes a function, its items and a call for each one done. `on_cluster` sets it.
Mapper = Callable[[Callable[[Any], Any], Sequence[Any], Callable[[], None]], list[Any]]
ELSEWHERE: ContextVar[Mapper | None] = ContextVar("elsewhere", default=None)


def map_replicates(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    label: str,
    *,
    travels: bool = True,
    simulates: bool = False,
) -> list[Result]:
    """`function` of each item, in order, with a progress bar. Every replicate runs through here.

    Within `on_cluster`, a function that `travels` is pickled and run there. A replicate's warnings
    are not the user's, and are hidden. One that `simulates` data may run in another process.
    """
    with progress(label, "replicates", len(items)) as advance, quietly():
        if travels and (elsewhere := ELSEWHERE.get()) is not None:
            return elsewhere(function, items, advance)

        def counted(item: Item) -> Result:
            result = function(item)
            advance()
            return result

        with single_threaded_blas():
            done = _simulations(function, items, advance) if simulates else []
            return done + parallel_map(counted, items[len(done) :])


@single_threaded_blas()
def run_batch(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """A worker's share of the replicates."""
    token = ALONE.set(True)
    try:
        with quietly():
            return [function(item) for item in items]
    finally:
        ALONE.reset(token)


class _Simulations:
    """Small simulated studies are mostly Python, so threads only queue for the interpreter.

    They run one by one until that has cost as much as starting processes, and then in processes.
    """

    waited = 0.0

    def __call__(
        self, function: Callable[[Item], Result], items: Sequence[Item], advance: Callable[[], None]
    ) -> list[Result]:
        """The first results. Those of large studies are left for threads, which share the data."""
        results: list[Result] = []
        # A worker of the user's own pool could not end until its idle workers had.
        workers = 1 if multiprocessing.parent_process() else min(thread_count(), _MOST_WORKERS)
        took = 0.0
        while len(results) < len(items) and not (results and self.waited > _PATIENCE):
            began = time.perf_counter()
            results += run_batch(function, [items[len(results)]])
            took = time.perf_counter() - began
            self.waited += took
            advance()
        if took > _LARGE or workers == 1 or not (rest := items[len(results) :]):
            return results
        from joblib import Parallel, delayed

        rounds = math.ceil(len(rest) * took / (workers * _LARGE))
        step = math.ceil(len(rest) / (workers * max(rounds, 1)))
        batches = (rest[begin : begin + step] for begin in range(0, len(rest), step))
        # With no limit on bytes, no data are written to a temporary file.
        pool = Parallel(workers, prefer="processes", return_as="generator", max_nbytes=None)
        for batch in pool(delayed(run_batch)(function, own) for own in batches):
            for result in batch:
                results.append(result)
                advance()
        return results


_simulations = _Simulations()


def reweighted_maximum(
    solution: Solution, unit_weights: np.ndarray, move: np.ndarray | float = 0.0
) -> Optimum:
    """The maximum under other weights. `move` is a guess at where it lies from the estimate."""
    objective = solution.objective.reweighted(unit_weights)
    return smoothed(objective, newton(objective, solution.base + move, tolerance=_TOLERANCE))[1]
