"""The hot loops compile to vector arithmetic."""

import re

import numba
import numpy as np

from sojourn.kernels import lanes, linear, panel


def packed_operations(kernel, *arguments):
    """Compiled afresh, since cached code cannot be inspected."""
    fresh = numba.jit(**kernel.compiled.targetoptions)(kernel.compiled.py_func)
    fresh(*arguments)
    code = "".join(fresh.inspect_llvm().values())
    return len(re.findall(r"= (?:fmul|fadd)[a-z ]* <\d+ x double>", code))


def test_the_panel_kernel():
    n, at = lanes.WIDTH, np.zeros(lanes.WIDTH, np.int32)
    graph = panel.Graph.of(np.array([0]), np.array([1]), 2)
    ends = panel.Ends(np.eye(2), at, at, np.zeros(n))
    outputs = np.empty(n), np.empty(n), np.empty((1, n)), np.empty((1, n)), np.empty((0, 1, 2, n))
    arguments = graph, np.ones((1, n)), np.ones(n), ends, 2, *outputs
    assert packed_operations(panel._by_series, *arguments) > 20


ROWS = np.ones((1, 8))


def test_the_products_around_it():
    arguments = ROWS, np.array([0]), ROWS[0], ROWS, ROWS, True
    assert packed_operations(linear.weighted_products, *arguments) > 2
