"""A fitted model for counts of moves."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sojourn.arguments import Seed, SquareMatrix, Start
from sojourn.errors import ModelError
from sojourn.notes import option
from sojourn.processes.counts.families import MIXTURE
from sojourn.processes.counts.law import CountLaw
from sojourn.processes.counts.population import PopulationProcess
from sojourn.processes.process import as_times
from sojourn.results.fit import Fit
from sojourn.results.words import joined

_CELLS = 2**19  # probabilities computed at a time
_SETTING_THE_MEAN = ("mean", "mover_mean", "lambda", "theta", "rate[1]")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MoveCountsFit(Fit):
    """`params` describe the counts in one unit of exposure."""

    _internal = "in_order"

    @property
    def title(self) -> str:  # type: ignore[override]
        return f"Counts of moves: {self.model.entry.title}"

    @property
    def optional_parts(self) -> tuple[str, ...]:
        return tuple(key for key in self.estimate.keys if key not in _SETTING_THE_MEAN)

    def lacks(self, smaller: Fit) -> str | None:
        return None

    @property
    def law(self) -> CountLaw:
        """The fitted law: its probabilities, moments and population matrices."""
        return self._law(self.estimate.coefficients)

    def _law(self, coefficients: np.ndarray) -> CountLaw:
        values = self.estimate.reported(coefficients)
        return CountLaw(self.model.family, dict(zip(self.estimate.keys, values, strict=True)))

    def process(self, per_move: SquareMatrix) -> PopulationProcess:
        """The population whose every move follows the matrix `per_move` (rows = from).

        Parameters
        ----------
        per_move
            The transition matrix of a single move.
        """
        return self.law.process(per_move)

    def predict(
        self,
        quantity: str = "counts",
        *,
        times: ArrayLike = 1.0,
        counts: ArrayLike = range(10),
        per_move: SquareMatrix | None = None,
        start: Start = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """The probability of each of `counts` by each time, or the `"occupancy"` of each state.

        Occupancy needs `per_move`, which is taken as known, and `start`.

        Parameters
        ----------
        quantity
            "counts", or given `per_move`, a quantity of the states.
        times
            Times at risk.
        counts
            Numbers of moves.
        per_move
            The transition matrix of a single move.
        start
            A state, or probabilities by state.
        level
            The confidence level of the intervals.
        """
        asked = as_times(times)
        if quantity == "counts":
            name, outcomes = "moves", np.atleast_1d(counts)
        elif quantity == "occupancy" and per_move is not None and start is not None:
            name, outcomes = "state", np.array(self.process(per_move).states)
        else:
            raise ModelError(
                f"Predict 'counts', or 'occupancy' with {option('per_move')} and {option('start')}."
            )

        def probabilities(coefficients: np.ndarray) -> np.ndarray:
            law = self._law(coefficients)
            if quantity == "counts":
                return law.pmf(outcomes, asked[:, None])
            return np.asarray(law.process(per_move).occupancy(asked, start))

        labels = {"time": np.repeat(asked, len(outcomes)), name: np.tile(outcomes, len(asked))}
        return self.derived(probabilities, labels, "logit", level).drop(columns="se")

    def simulate(
        self, n_subjects: int | None = None, *, time: ArrayLike = 1.0, seed: Seed = None
    ) -> np.ndarray:
        """Counts of `n_subjects` watched for `time`; by default, of those that were fitted.

        Parameters
        ----------
        n_subjects
            How many subjects.
        time
            The time from the start.
        seed
            For the random numbers.
        """
        if n_subjects is None:
            if not np.array_equal(time, 1.0):
                raise ModelError(f"With {option('time')}, give the number of subjects too.")
            counts = self.fitted_from("Simulating the fitted subjects").data
            time = np.repeat(counts.times, counts.copies.astype(np.int64))
            n_subjects = len(time)
        return self.law.sample(n_subjects, time, seed=seed)

    def frequencies(self) -> pd.DataFrame:
        """`observed` and `expected` subjects for each number of `moves`; the last is that or more.

        The last is the largest count, or the lowest open class. Each exposure is allowed for.
        """
        source = self.fitted_from("Comparing with the observed counts")
        counts, law, weights = source.data, self.law, source.solution.weighting.given
        weights = np.ones(len(counts.moves)) if weights is None else weights
        top = int(counts.moves[counts.is_open].min(initial=counts.moves.max()))
        observed = np.bincount(np.minimum(counts.moves, top).astype(np.int64), weights)
        times, kinds = np.unique(counts.times, return_inverse=True)
        subjects, expected = np.bincount(kinds, weights), np.zeros(top)
        step = max(_CELLS // top, 1)
        for begin in range(0, len(times), step):
            run = slice(begin, begin + step)
            expected += law.pmf(np.arange(top)[:, None], times[run]) @ subjects[run]
        rest = max(weights.sum() - expected.sum(), 0.0)
        return pd.DataFrame(
            {"moves": np.arange(top + 1), "observed": observed, "expected": [*expected, rest]}
        )

    def _components(self, coefficients: np.ndarray) -> np.ndarray:
        """A mixture's rates and shares of the movers, as (2, components)."""
        form: Any = self._law(coefficients).form
        form = form.movers if self.model.stayers else form
        return np.array([form.rates.value, np.exp(form.log_weights.value)])

    def in_order(self) -> pd.Series:
        """A mixture's `params`, with its components numbered from the slowest."""
        components = self._components(self.estimate.coefficients)
        rates, weights = components[:, components[0].argsort()]
        weights = np.maximum(weights, 1e-14)
        stayers = dict(self.params.filter(["stayers"]).clip(1e-14, 1 - 1e-14))
        return CountLaw(MIXTURE, stayers, rates=np.maximum(rates, 1e-100), weights=weights).params

    def in_words(self) -> str:
        counts = self.source and self.source.data
        return joined(
            "We modelled the number of moves that each subject made with this distribution: "
            f"{self.model.entry.title}.",
            counts and np.ptp(counts.times) > 0 and "Each subject's time at risk was allowed for.",
            counts and counts.is_open.any() and "Open classes were right-censored.",
        )

    def summary_tables(self) -> dict[str, pd.DataFrame]:
        def moments(coefficients: np.ndarray) -> np.ndarray:
            law = self._law(coefficients)
            return np.array([law.mean(), law.variance()])

        tables = {
            "Parameters, with 95% CI": self.table().drop(columns="pvalue"),
            "Moves in one unit of exposure": self.derived(
                moments, {"moment": ["mean", "variance"]}, "log"
            ),
        }
        if (self.model.components or 0) > 2:
            rates, weights = self._components(self.estimate.coefficients)
            tables["Components"] = pd.DataFrame({"rate": rates, "share of movers": weights})
        return tables
