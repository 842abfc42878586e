"""The description of Azzalini's marginal model."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, Unpack

import numpy as np

from sojourn.arguments import Label, Normalised, check_choice, default
from sojourn.data.binary import as_binary, as_event
from sojourn.data.intervals import Reading
from sojourn.data.panel import as_panel
from sojourn.data.waves import as_step
from sojourn.errors import DataError, ModelError
from sojourn.estimation.estimate import Estimate
from sojourn.estimation.layout import Layout, Predictor
from sojourn.estimation.problems import Problem
from sojourn.estimation.search import Control
from sojourn.formulas.equations import Equation
from sojourn.formulas.parsing import parse
from sojourn.likelihoods.designs import Designs
from sojourn.models.marginal.fit import MarginalFit
from sojourn.models.marginal.likelihood import marginal_likelihood
from sojourn.models.marginal.predictors import LOG_PSI, LOG_PSI2, LOG_VAR
from sojourn.models.marginal.records import (
    FILLS,
    WaveRecords,
    marginal_intervals,
    missing_at_random,
    records_of,
)
from sojourn.models.model import Model
from sojourn.notes import Note, option
from sojourn.results.sample import Sample, canonical, checksum
from sojourn.results.source import Data, FitOptions, Options, Prepared

_FEW_SUBJECTS = 200


@dataclass(frozen=True)
class MarginalLogit(Model[MarginalFit]):
    """Logistic regression for prevalence, with Markov dependence between waves.

    Missing waves are summed out exactly.

    Parameters
    ----------
    formula
        The log odds of the state `event` at each wave, from that wave's covariates.
    order
        With 1, `log_psi` is the log odds ratio of adjacent waves. 2 adds `log_psi2`, for waves two
        apart given the one between, and 0 has neither.
    random_intercept
        Add a normal intercept for each subject, of variance `exp(log_var)`. The other parameters
        are then conditional on it.
    dependence
        Lets `log_psi` depend on the later wave's covariates.
    event
        Which of the two states is modelled.
    fill
        A missing wave between two that were seen needs its covariates. By default they must be
        given or follow from the data; "previous" carries any others forward.
    step
        The time between waves; by default, the commonest gap.

    References
    ----------
    Azzalini (1994). Logistic regression for autocorrelated data with application to repeated
    measures. Biometrika 81, 767-775.

    Examples
    --------
    >>> import sojourn as sj
    >>> waves = sj.ageing_cohort(500)
    >>> sj.MarginalLogit("~ sex + time").fit(waves).params.index.tolist()
    ['Intercept', 'sex[M]', 'time', 'log_psi']
    """

    formula: str = "~ 1"
    _: KW_ONLY
    order: int = 1
    random_intercept: bool = False
    dependence: str = "~ 1"
    event: Normalised[Label | None, str | None] = default(None)
    fill: str = "determined"
    step: float | None = None

    def __post_init__(self) -> None:
        parse(self.formula)
        if self.order not in (0, 1, 2):
            raise ModelError(f"order should be 0, 1 or 2, not {self.order!r}.")
        if parse(self.dependence).columns and not self.order:
            raise ModelError(
                f"Order 0 has no odds ratio for {option('dependence')} to describe. Use "
                f"{option('order', 1)}."
            )
        check_choice("fill", self.fill, FILLS)
        object.__setattr__(self, "order", int(self.order))
        object.__setattr__(self, "random_intercept", bool(self.random_intercept))
        object.__setattr__(self, "event", as_event(self.event))
        object.__setattr__(self, "step", as_step(self.step))

    def fit(self, data: Data, **options: Unpack[FitOptions]) -> MarginalFit:
        """Fit by maximum likelihood, with the options of every model.

        Parameters
        ----------
        data
            A `Panel` of two states.
        **options
            As for `Model.fit`.
        """
        # A variance near 0 is flat, which would set off restarts. They are dear here, and only
        # find the same slope again.
        if self.random_intercept and as_panel(data).n_subjects > _FEW_SUBJECTS:
            options["control"] = options.get("control") or Control(restarts=0)
        return super().fit(data, **options)

    @property
    def result(self) -> type[MarginalFit]:
        return MarginalFit

    def prepare(self, data: Any, options: Options) -> Prepared[MarginalFit]:
        panel = as_panel(data)
        outcomes, states = as_binary(
            panel.table, panel.state, panel.codes, panel.states, self.event
        )
        kept = marginal_intervals(self, panel, Reading(outcomes, missing_at_random(panel)), states)
        kept = kept.to_fit(options.weights, lone=True)
        records = records_of(kept, bool(self.order), self.fill)
        self._check(records)
        blocks = [Designs.of({"": self.formula}, records.table, "odds")]
        size = len(records.outcomes)
        if self.order:
            blocks.append(self._dependence(records))
        if self.order == 2:
            blocks.append(_constant(LOG_PSI2, "odds ratio", np.ones((1, size))))
        if self.random_intercept:
            blocks.append(_constant(LOG_VAR, "variance", np.zeros((1, size))))
        layout = Layout([block.predictors[0] for block in blocks])
        designs = [block.matrices[0] for block in blocks]
        subject = panel.subject[records.visits]
        responses = checksum(subject, canonical(outcomes[records.visits], states))
        n_subjects = len(records.starts) - 1
        return Prepared(
            marginal_likelihood(records, layout, designs, self.order, self.random_intercept),
            tuple(block.equations[0] for block in blocks),
            Sample(n_subjects, len(subject), "outcomes", responses, records.notes),
            kept.panel.table,
            subject,
            partial(_result, records, states=states),
            kept.clock,
        )

    def _check(self, records: WaveRecords) -> None:
        seen = records.outcomes >= 0
        most = int(np.add.reduceat(seen, records.starts[:-1], dtype=int).max())
        if most <= (needed := max(self.order, int(self.random_intercept))):
            raise DataError(
                f"This model needs subjects with {needed + 1} or more outcomes, and none has more "
                f"than {most}. Use a lower order, and no random intercept for single outcomes."
            )
        if self.random_intercept and not records.changes.any():
            raise DataError(
                "Nobody ever changes state, so the random intercept's variance is infinite. The "
                "data hold one outcome for each subject: fit Logistic to their first rows."
            )

    def _dependence(self, records: WaveRecords) -> Designs:
        """Learned from the waves that end a pair, so that a term in time is not collinear."""
        later = records.position > 0
        designs = Designs.of({LOG_PSI: self.dependence}, records.table.take(later), "odds ratio")
        keys = tuple(key.removesuffix(":Intercept") for key in designs.equations[0].keys)
        matrix = np.zeros((len(designs.matrices[0]), len(later)))
        matrix[:, later] = designs.matrices[0]
        return Designs(
            (replace(designs.equations[0], keys=keys),),
            (replace(designs.predictors[0], keys=keys),),
            (matrix,),
        )


def _result(records: WaveRecords, *, estimate: Estimate, **fields: Any) -> MarginalFit:
    """Explains a fit that ran along the crease that the likelihood has at an infinite psi."""
    if not estimate.converged and LOG_PSI in estimate.keys:
        changes = records.changes
        if changes.all() or not changes.any():
            finding = (
                "Everybody changes state at every wave"
                if changes.all()
                else "Nobody ever changes state"
            )
            message = Note(
                f"{finding}, so psi is {'0' if changes.all() else 'infinite'} and later waves add "
                "nothing to the first. Fit Logistic to each subject's first row."
            )
            problem = Problem("boundary", (LOG_PSI,), message)
            estimate = replace(estimate, problems=(problem, *estimate.problems))
    return MarginalFit(estimate=estimate, **fields)


def _constant(key: str, quantity: str, matrix: np.ndarray) -> Designs:
    return Designs(
        (Equation(key, (key,)),), (Predictor(key, (key,), quantity=quantity),), (matrix,)
    )
