"""Before they are compiled, kernels run in NumPy and give the same answers."""

import os
import subprocess
import sys

import numpy as np
import pytest

from sojourn.kernels import linear, panel
from sojourn.kernels.interpreted import WhenWorthwhile

GRAPH = panel.Graph.of(np.array([0, 0, 1, 1, 2]), np.array([1, 3, 0, 2, 3]), 4)


def both_ways(monkeypatch, function):
    compiled = function()
    monkeypatch.setattr(WhenWorthwhile, "__call__", lambda self, *given: self.plain(*given))
    with np.errstate(all="ignore"):
        for ours, theirs in zip(function(), compiled, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize("speed", [1, 20, 300])
def test_the_panel_kernel(monkeypatch, speed):
    rng, n = np.random.default_rng(speed), 37
    rates, gaps = rng.uniform(0.05, 0.5, (5, n)), rng.uniform(0.2, 2, n)
    rates[[0, 2]] *= speed
    last = rng.integers(4, size=n, dtype=np.int32)
    ends = panel.Ends(np.eye(4), rng.integers(2, size=n, dtype=np.int32), last, 1.0 * (last == 3))
    both_ways(
        monkeypatch,
        lambda: [
            *panel.interval_logliks(GRAPH, rates, gaps, ends, 2),
            *panel.interval_tangents(GRAPH, rates, gaps, ends._replace(entered=np.zeros(n))),
            *panel.transition_matrices(GRAPH, rates, gaps, 0.03),
        ],
    )


@pytest.mark.parametrize("width", [0, 3])  # a lone random effect leaves no dense column
def test_the_products(monkeypatch, width):
    rng, which = np.random.default_rng(0), np.array([4, 0, 1, 2, 5])
    values, left, right = (rng.normal(size=(rows, 50)) for rows in (6, width, 2))

    def results():
        out = np.zeros((6, 50))
        linear.fill_predictors(values[0], np.arange(5 * width).reshape(5, width), left, which, out)
        return out, linear.weighted_products(values, which, right[0], left, right, False)

    both_ways(monkeypatch, results)


def test_a_small_fit_compiles_nothing(tmp_path):
    code = """import pandas as pd, sojourn as sj
rows = pd.DataFrame({"id": [1, 1, 2, 2], "time": [0, 1, 0, 1], "state": list("aaab")})
print(sj.MultiState("a->b").fit(sj.Panel(rows)).rates()["estimate"][0])"""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "SOJOURN_COMPILE": ""}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True)
    assert float(done.stdout) == pytest.approx(np.log(2))
    assert not list(tmp_path.rglob("*.nbc"))
