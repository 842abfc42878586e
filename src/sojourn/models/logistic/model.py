"""The description of a logistic regression."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from sojourn.arguments import Label, Normalised, Values, default
from sojourn.data.binary import as_event
from sojourn.data.columns import row_weights
from sojourn.data.panel import Panel
from sojourn.data.table import Table, as_frame, origin_of
from sojourn.data.terms import subpopulation_of
from sojourn.data.weights import Frequency, Sampled, Sampling, Weights
from sojourn.errors import ModelError
from sojourn.estimation.layout import Layout
from sojourn.formulas.parsing import parse
from sojourn.likelihoods.designs import Designs
from sojourn.models.logistic.firth import FirthFit, penalised
from sojourn.models.logistic.fit import LogisticFit
from sojourn.models.logistic.likelihood import binomial_likelihood
from sojourn.models.logistic.outcomes import Outcomes, log_binomials, saturated_logliks
from sojourn.models.model import Model
from sojourn.notes import option
from sojourn.results.sample import Sample, checksum
from sojourn.results.source import Data, Options, Prepared, Source

_SIZE = "(weighted trials)"
_FIRTH_COLUMNS = 200  # the penalty's Hessian takes the cube of this in memory


@dataclass(frozen=True)
class Logistic(Model[LogisticFit]):
    """Logistic regression, fitted to a frame.

    Parameters
    ----------
    formula
        The outcome and its terms, as in `"disease ~ smoker + age"`.
    trials
        A column of group sizes. The outcome then counts the events in each group.
    event
        Which of the outcome's two values is modelled; by default 1, true, yes or case.
    firth
        Maximise Firth's penalised likelihood, which is finite under separation.
    case_control
        Whether rows were sampled on the outcome, so that risks are refused.

    References
    ----------
    Firth (1993). Bias reduction of maximum likelihood estimates. Biometrika 80, 27-38.

    Examples
    --------
    >>> import sojourn as sj
    >>> table = {"exposed": [0, 1], "cases": [10, 20], "n": [100, 100]}
    >>> fit = sj.Logistic("cases ~ exposed", trials="n").fit(table)
    >>> round(float(fit.ratios().loc["exposed", "estimate"]), 3)
    2.25
    """

    formula: str
    _: KW_ONLY
    trials: str | None = None
    event: Normalised[Label | None, str | None] = default(None)
    firth: bool = False
    case_control: bool = False

    _internal = "outcomes"

    def __post_init__(self) -> None:
        parsed = parse(self.formula, response=True)
        if parsed.response in parsed.columns:
            raise ModelError(f"The outcome {parsed.response!r} cannot also be a term.")
        if not isinstance(self.trials, str | None):
            raise ModelError("trials should be the name of a column.")
        if self.trials is not None and self.event is not None:
            raise ModelError(
                f"With {option('trials')}, the outcome counts the events. Remove {option('event')}."
            )
        object.__setattr__(self, "event", as_event(self.event))

    def outcomes(self, table: Table) -> Outcomes:
        parsed = parse(self.formula, response=True)
        return Outcomes.read(table, str(parsed.response), self.trials, self.event, parsed.columns)

    @property
    def result(self) -> type[LogisticFit]:
        return FirthFit if self.firth else LogisticFit

    @property
    def response(self) -> str:
        """The column of outcomes."""
        return str(parse(self.formula, response=True).response)

    def stand_in(self, visits: pd.DataFrame) -> pd.DataFrame:
        return visits.assign(
            **{self.response: visits["state"].cat.codes if self.trials else visits["state"]}
        )

    def prepare(self, data: Any, options: Options) -> Prepared[LogisticFit]:
        if isinstance(data, Panel):
            raise ModelError(
                "Logistic takes a data frame of independent rows. For repeated outcomes use "
                f"MarginalLogit, or pass the frame with {option('cluster')} naming the subject."
            )
        outcomes = self.outcomes(subpopulation_of(Table(as_frame(data)), options.weights))
        events, trials = outcomes.events, outcomes.trials
        table = outcomes.table.weighted(options.weights)
        if self.trials is not None:  # a group counts once for each of its trials
            kind = Sampling if isinstance(table.weights, Sampled) else Frequency
            table = table.with_columns({_SIZE: trials * row_weights(table)}).weighted(kind(_SIZE))
        made = Designs.of if self.firth else Designs.by_level
        designs = made({"": "~" + self.formula.partition("~")[2]}, table, "odds")
        design = designs.matrices[0]
        constants = None if self.trials is None else log_binomials(events, trials)
        layout = Layout(designs.predictors)
        likelihood = binomial_likelihood(layout, design, events, trials, constants)
        if self.firth:
            if len(design) > _FIRTH_COLUMNS:
                raise ModelError(
                    f"Firth's fit takes {_FIRTH_COLUMNS} columns at most, not {len(design):,}."
                )
            likelihood = penalised(likelihood, np.asarray(design), trials)
        unit = "rows" if self.trials is None else "groups"
        notes = ("Case-control data: the intercept reflects the sampling, not a risk.",)
        sample = Sample(
            int(trials.sum()),
            len(events),
            unit,
            checksum(events, trials),
            (*origin_of(outcomes.table.frame).notes, *notes * self.case_control, *outcomes.dropped),
        )
        result = partial(self._result, outcomes, constants)
        return Prepared(
            likelihood,
            designs.equations,
            sample,
            outcomes.table.weighted(options.weights),
            likelihood.units,
            result,
            skewed=False,
        )

    def _result(
        self, outcomes: Outcomes, constants: np.ndarray | None, *, source: Source, **fields: Any
    ) -> LogisticFit:
        weighting, events, trials = source.solution.weighting, outcomes.events, outcomes.trials
        if self.firth and weighting.robust:
            raise ModelError(
                "Firth's fit takes frequency weights, but no sampling weights or clusters."
            )
        is_unit = weighting.clusters is None or weighting.by_subject
        if self.trials and weighting.sampling and is_unit and not weighting.has_replicates:
            raise ModelError(
                "With sampling weights each row is one sampled unit, which a group of trials is "
                "not. Give one row for each person, or name the sampled units with "
                f"{option('cluster')}."
            )
        weights = np.ones(len(events)) if weighting.given is None else weighting.given
        if not weighting.sampling:
            fields["sample"] = replace(fields["sample"], n_subjects=int(weights @ trials))
        best = 0.0 if constants is None else float(weights @ saturated_logliks(events, trials))
        return self.result.of(
            source=source,
            event=outcomes.event,
            binomial_constant=0.0 if constants is None else float(weights @ constants),
            saturated_kernel=best,
            null_deviance=2 * (best - float(saturated_logliks(weights @ events, weights @ trials))),
            **fields,
        )

    def loglik(self, data: Data, params: Values, *, weights: Weights = None) -> float:
        """The log-likelihood at `params`, with no penalty.

        Parameters
        ----------
        data, weights
            As for `fit`.
        params
            A value for every key of the model.
        """
        return Model.loglik(replace(self, firth=False), data, params, weights=weights)
