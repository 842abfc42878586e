"""Weights that say what they are."""

import msgspec

from sojourn.errors import ModelError


class Sampling(msgspec.Struct, frozen=True, tag="sampling"):
    """A column of sampling weights. Their scale is immaterial, and errors are sandwich errors.

    Parameters
    ----------
    column
        Weights that are constant within a subject.

    Examples
    --------
    >>> import sojourn as sj
    >>> rows = {"ill": [1, 0] * 20, "w": [1, 3] * 20}
    >>> sj.Logistic("ill ~ 1").fit(rows, weights=sj.Sampling("w")).params.round(3).tolist()
    [-1.099]
    """

    column: str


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


Weights = str | Sampling | Frequency | None


def as_weights(weights: object) -> Sampling | Frequency | None:
    """A bare column name means sampling weights."""
    if isinstance(weights, str):
        return Sampling(weights)
    if not isinstance(weights, Sampling | Frequency | None):
        raise ModelError("weights should be sj.Sampling(column) or sj.Frequency(column).")
    return weights
