"""Weights that say what they are, and the designs of surveys."""

from collections.abc import Sequence
from typing import Any, ClassVar

import msgspec
import numpy as np

from sojourn.arguments import check_choice, is_flag, is_real
from sojourn.errors import ModelError
from sojourn.notes import option

ENDS = ("origin", "destination")
LONELY = ("refuse", "adjust", "certainty", "average")
METHODS = {
    "brr": "balanced repeated replication",
    "bootstrap": "bootstrap",
    "fay": "Fay's method",
    "jk1": "jackknife",
    "jkn": "stratified jackknife",
    "sdr": "successive differences",
}


class Sampling(msgspec.Struct, frozen=True, tag="sampling"):
    """A column of sampling weights. Their scale is immaterial, and errors are sandwich errors.

    Parameters
    ----------
    column
        The weights. They may change from wave to wave if every state is known.
    at
        The row whose weight a pair of rows then takes: "origin" for cross-sectional weights, or
        "destination" for longitudinal ones, which correct for drop-out.

    Examples
    --------
    >>> import sojourn as sj
    >>> rows = {"ill": [1, 0] * 20, "w": [1, 3] * 20}
    >>> sj.Logistic("ill ~ 1").fit(rows, weights=sj.Sampling("w")).params.round(3).tolist()
    [-1.099]
    """

    column: str
    at: str = "origin"

    subpopulation: ClassVar[None] = None

    def __post_init__(self) -> None:
        _check_columns(column=self.column)
        check_choice("at", self.at, ENDS)


class Frequency(msgspec.Struct, frozen=True, tag="frequency"):
    """A column of counts: each subject stands for that many identical, independent subjects.

    Parameters
    ----------
    column
        Whole numbers, constant within a subject.

    Examples
    --------
    >>> import sojourn as sj
    >>> rows = {"ill": [1, 0], "n": [20, 80]}
    >>> sj.Logistic("ill ~ 1").fit(rows, weights=sj.Frequency("n")).n_subjects
    100
    """

    column: str

    at: ClassVar[str] = "origin"
    subpopulation: ClassVar[None] = None


class Survey(msgspec.Struct, frozen=True, tag="survey"):
    """A stratified, clustered sample. Errors come from linearisation, on the design's df.

    Parameters
    ----------
    weights
        The column of sampling weights, if there are any.
    strata, psu
        Columns that are constant within a subject. PSU codes are nested in strata. Without `psu`,
        each subject is one.
    fpc
        A column with each stratum's sampling fraction, or its population's number of PSUs. Leave
        it out to learn about the process, and not only that finite population.
    lonely
        For a stratum with one PSU: "refuse", "adjust" (measure it from 0, which errs on the wide
        side), "certainty" (it adds no variance) or "average" (it adds the others' mean).
    subpopulation
        A column with 1 in the rows to analyse, and 0 in the rest. Filtering the file instead
        loses PSUs, and gives wrong errors.
    at
        As for `Sampling`.
    df
        The degrees of freedom; by default PSUs less strata, among those that the fit uses.

    Examples
    --------
    >>> import sojourn as sj
    >>> rows = {"ill": [1] * 30 + [0] * 50, "region": [1, 2] * 40, "town": [*range(8)] * 10}
    >>> design = sj.Survey(strata="region", psu="town")
    >>> sj.Logistic("ill ~ 1").fit(rows, weights=design).estimate.variance.df
    6.0
    """

    weights: str | None = None
    strata: str | None = None
    psu: str | None = None
    fpc: str | None = None
    lonely: str = "refuse"
    subpopulation: str | None = None
    at: str = "origin"
    df: float | None = None

    def __post_init__(self) -> None:
        _check_columns(strata=self.strata, psu=self.psu, fpc=self.fpc)
        check_choice("lonely", self.lonely, LONELY)
        _check_design(self)

    @property
    def column(self) -> str:
        """That of the weights; blank if there are none."""
        return self.weights or ""


class ReplicateWeights(msgspec.Struct, frozen=True, tag="replicates"):
    """A survey's replicate weights. Errors are the spread of refits about the full-sample fit.

    Parameters
    ----------
    weights
        The column of full-sample weights.
    columns
        The replicates: a pattern such as `"rep*"`, or a list. They are weights, not multipliers.
    method
        As the survey's guide says: "brr", "fay", "jk1", "jkn", "sdr" or "bootstrap".
    fay
        Fay's coefficient, for that method.
    scale
        What each replicate's squared deviation is multiplied by, in place of the method's factor:
        one number, or one for each column. "jkn" needs it: (n - 1) / n for a stratum of n PSUs,
        or 1 for a paired jackknife.
    refit
        False takes one Newton step for each replicate, which is faster and nearly the same.
    subpopulation, at
        As for `Survey`.
    df
        The degrees of freedom; by default the rank of the replicates, less 1.

    Examples
    --------
    >>> import sojourn as sj
    >>> rows = {"ill": [1] * 15 + [0] * 25, "w": [3] * 40}
    >>> rows |= {f"rep{r}": [4 * (i % 4 != r) for i in range(40)] for r in range(4)}
    >>> design = sj.ReplicateWeights("w", "rep*", method="jk1")
    >>> sj.Logistic("ill ~ 1").fit(rows, weights=design).estimate.variance.df
    3.0
    """

    weights: str
    columns: str | Sequence[str]
    method: str = ""
    fay: float = 0.5
    scale: float | Sequence[float] | None = None
    refit: bool = True
    subpopulation: str | None = None
    at: str = "origin"
    df: float | None = None

    def __post_init__(self) -> None:
        if self.weights is None:
            raise ModelError("Replicate weights need the full-sample weights too.")
        if not isinstance(self.columns, str):
            names = tuple(map(str, self.columns)) if np.iterable(self.columns) else ()
            if len(set(names)) < max(len(names), 2):
                raise ModelError("columns is a pattern such as 'rep*', or two or more names.")
            msgspec.structs.force_setattr(self, "columns", names)
        if not self.method:
            method = option("replicate_method", python="method=")
            raise ModelError(
                f"Say how the replicates were made, as the survey's guide does: {method} takes "
                f"{', '.join(METHODS)}. The errors depend on it."
            )
        check_choice("method", self.method, METHODS)
        if not (is_real(self.fay) and 0 <= self.fay < 1):
            raise ModelError(f"fay should be at least 0 and below 1, not {self.fay!r}.")
        if self.fay != 0.5 and self.method != "fay":
            raise ModelError(f"fay goes with the method 'fay', not {self.method!r}.")
        if not is_flag(self.refit):
            raise ModelError("refit is True or False.")
        msgspec.structs.force_setattr(self, "scale", _as_scale(self.scale, self.method))
        _check_design(self)

    @property
    def column(self) -> str:
        """That of the full-sample weights."""
        return self.weights


Design = Survey | ReplicateWeights
Sampled = Sampling | Survey | ReplicateWeights
Weighted = Sampled | Frequency
Weights = str | Weighted | None


def as_weights(weights: object) -> Any:
    """A bare column name means sampling weights."""
    if isinstance(weights, str):
        return Sampling(weights)
    if not isinstance(weights, Weighted | None):
        raise ModelError(
            "weights should be sj.Sampling(column), sj.Frequency(column), sj.Survey(...) or "
            "sj.ReplicateWeights(...)."
        )
    return weights


def _check_columns(**columns: object) -> None:
    for name, value in columns.items():
        if not isinstance(value, str | None):
            raise ModelError(f"{name} should be the name of a column, not {type(value).__name__}.")


def _check_design(design: Design) -> None:
    _check_columns(weights=design.weights, subpopulation=design.subpopulation)
    check_choice("at", design.at, ENDS)
    if design.df is not None and not (is_real(design.df) and design.df >= 1):
        raise ModelError(f"df should be a number, 1 or more, not {design.df!r}.")
    if design.df is not None:
        msgspec.structs.force_setattr(design, "df", float(design.df))


def _as_scale(scale: object, method: str) -> float | tuple[float, ...] | None:
    if scale is None and method == "jkn":
        raise ModelError(
            f"A stratified jackknife needs {option('replicate_scale', python='scale=')}: for each "
            "column, (n - 1) / n if its stratum has n PSUs; or 1 for a paired jackknife."
        )
    if scale is None:
        return None
    values = np.ravel(np.array(scale, dtype=object)).tolist()
    if not (all(is_real(value) and value >= 0 for value in values) and any(values)):
        raise ModelError("scale should be a positive number, or one for each column.")
    return float(values[0]) if len(values) == 1 else tuple(map(float, values))
