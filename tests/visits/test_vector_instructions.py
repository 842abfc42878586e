"""The hot loops compile to vector arithmetic."""

import re

import numba
import numpy as np
import pytest

from sojourn.kernels import exponential, linear, panel


def packed_operations(kernel, *arguments):
    """Compiled afresh, since cached code cannot be inspected."""
    fresh = numba.jit(**kernel.targetoptions)(kernel.py_func)
    fresh(*arguments)
    code = "".join(fresh.inspect_llvm().values())
    return len(re.findall(r"= (?:fmul|fadd)[a-z ]* <\d+ x double>", code))


def test_the_panel_kernel():
    n, at = panel.WIDTH, np.zeros(panel.WIDTH, np.int32)
    graph = panel.Graph.of(np.array([0]), np.array([1]), 2)
    ends = panel.Ends(np.eye(2), at, at, np.zeros(n))
    outputs = np.empty(n), np.empty(n), np.empty((1, n)), np.empty((1, n)), None
    arguments = graph, np.ones((1, n)), np.ones(n), ends, 2, *outputs
    assert packed_operations(panel._by_series, *arguments) > 20


ROWS = np.ones((1, 8))


@pytest.mark.parametrize(
    ("kernel", "arguments"),
    [
        (exponential._exponentiate, (np.ones(8),)),
        (linear.weighted_products, (ROWS, np.array([0]), ROWS[0], ROWS, ROWS, True)),
    ],
)
def test_the_loops_around_it(kernel, arguments):
    assert packed_operations(kernel, *arguments) > 2
