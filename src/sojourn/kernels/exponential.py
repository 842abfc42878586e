"""`exp` in vector instructions. NumPy has them only on processors with AVX-512."""

import math
from typing import Any

import numpy as np

from sojourn.kernels.compile import kernel

_LOG2_E = 1 / math.log(2)
_LN2_HIGH = 0.693359375  # has so few bits that its multiples are exact
_LN2_LOW = -2.1219444005469057e-4
_ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest whole number in the lowest bits
_TAYLOR = tuple(1 / math.factorial(k) for k in range(13, -1, -1))
_LOWEST, _HIGHEST = -708.0, 709.0


def exponentiate(values: np.ndarray) -> np.ndarray:
    """`exp` of doubles, which it may overwrite. Past 3e-308 and 8e307 it gives 0 and infinity."""
    values = np.ascontiguousarray(values)
    _exponentiate(values.reshape(-1))
    return values


@kernel
def _exponentiate(values: Any) -> None:
    for i in range(len(values)):
        x = values[i]
        shifted = np.float64(x * _LOG2_E + _ROUNDER)
        power = shifted - _ROUNDER
        rest, total = x - power * _LN2_HIGH - power * _LN2_LOW, 0.0
        for coefficient in _TAYLOR:
            total = total * rest + coefficient
        total *= np.int64((shifted.view(np.int64) + 1023) << 52).view(np.float64)
        values[i] = 0.0 if x < _LOWEST else np.inf if x > _HIGHEST else total
