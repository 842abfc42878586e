"""The sampling error of an average over a survey's own subjects."""

from dataclasses import dataclass

import numpy as np

from sojourn.data.table import Table
from sojourn.data.weights import Design, ReplicateWeights
from sojourn.errors import DataError, ModelError
from sojourn.estimation.intervals import SampledAverage
from sojourn.estimation.surveys import deviations
from sojourn.estimation.weights import Replication, Strata
from sojourn.notes import option
from sojourn.results import surveys
from sojourn.results.fit import Fit

BY_DESIGN = option("average", "design")._replace(name="design_average", typed="")


def follows_design(average: object) -> bool:
    if isinstance(average, str) and average != "design":
        raise ModelError(f"average is True, False or 'design', not {average!r}.")
    return isinstance(average, str)


@dataclass(frozen=True, eq=False)
class SurveySample:
    """The rows of an average, with their `shares` of it, in the design that they were drawn by."""

    coefficients: np.ndarray  # as `SampledAverage.deviations`
    design: Strata | Replication
    psu: np.ndarray  # of each row, if there are strata
    shares: np.ndarray

    @classmethod
    def of(cls, fit: Fit, table: Table, shares: np.ndarray) -> "SurveySample":
        kind = fit.sample.weights
        if not isinstance(kind, Design):
            survey = option("psu", python="weights=sj.Survey(...)")
            raise ModelError(f"{BY_DESIGN} needs a fit with a survey design. Fit with {survey}.")
        moves = _coefficient_deviations(fit)
        if not _is_fitted(fit, table, kind):
            raise DataError(
                f"{BY_DESIGN} is over the fitted sample, and these are other rows. Give all the "
                f"data that were fitted, or take these as given with {option('average', True)}."
            )
        if isinstance(kind, ReplicateWeights):
            return cls(moves, surveys.replication_of(table, kind, shares > 0), shares[:0], shares)
        stages = surveys.Stages.of(table, kind)
        return cls(moves, stages.design(table, kind), stages.of_row[table.positions()], shares)

    def deviations(self, values: np.ndarray) -> np.ndarray:
        """From each row's results (rows, ...), how each PSU or replicate moves their average."""
        from scipy.sparse import csr_array

        flat = np.where(self.shares[:, None] > 0, values.reshape(len(values), -1), 0.0)
        flat = np.where(np.isfinite(flat), flat, np.nan)  # an endless time has no error
        flat = flat - self.shares @ flat
        if isinstance(self.design, Replication):
            weights = self.design.weights
            scaled = np.sqrt(self.design.factors) / np.maximum(weights.sum(axis=1), 1e-300)
            found = scaled[:, None] * (weights @ flat)
        else:
            members = csr_array((self.shares, (self.psu, np.arange(len(flat)))))
            found = self.design.deviations(members @ flat)
        return np.asarray(found.reshape(-1, *values.shape[1:]))

    def average_of(self, values: np.ndarray) -> SampledAverage:
        return SampledAverage(self.coefficients, self.deviations(values))


def _coefficient_deviations(fit: Fit) -> np.ndarray:
    variance = fit.estimate.variance
    if variance is None or variance.rule is None:
        raise ModelError(f"{BY_DESIGN} needs a fit with a free parameter.")
    if variance.deviations is not None:
        return variance.deviations
    solution = fit.fitted_from(f"Where each subject is a PSU, {BY_DESIGN}").solution
    return np.asarray(deviations(solution).rows @ variance.rule.axes)


def _is_fitted(fit: Fit, table: Table, design: Design) -> bool:
    try:
        is_same = surveys.fingerprint(table, design) == fit.sample.design
    except DataError:  # a column of the design is absent
        return False
    if is_same and fit.source is not None and table.id is None:  # only order tells rows apart
        own = fit.source.prepared.table.frame
        return own is table.frame or own.equals(table.frame)
    return is_same
