"""Weights that say what they are."""

import msgspec

from sojourn.errors import ModelError


class Sampling(msgspec.Struct, frozen=True, tag="sampling"):
    """A column of sampling weights. Their scale is immaterial, and errors are sandwich errors."""

    column: str


class Frequency(msgspec.Struct, frozen=True, tag="frequency"):
    """A column of counts: each subject stands for that many identical, independent subjects."""

    column: str


Weights = str | Sampling | Frequency | None


def as_weights(weights: object) -> Sampling | Frequency | None:
    """A bare column name means sampling weights."""
    if isinstance(weights, str):
        return Sampling(weights)
    if not isinstance(weights, Sampling | Frequency | None):
        raise ModelError("weights should be sj.Sampling(column) or sj.Frequency(column).")
    return weights
