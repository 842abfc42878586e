"""Scales on which a bounded quantity is unbounded."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Link(NamedTuple):
    free: Callable[[Any], Any]  # natural value -> the whole line
    natural: Callable[[Any], Any]
    slope: Callable[[Any], Any]  # d natural / d free, at a natural value


def _expit(x: Any) -> Any:
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-x))


LINKS = {
    "identity": Link(lambda v: v, lambda x: x, np.ones_like),
    "log": Link(np.log, np.exp, lambda v: v),
    "logit": Link(lambda v: np.log(v) - np.log1p(-v), _expit, lambda v: v * (1 - v)),
}
