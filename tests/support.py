"""Reference data, and independent computations that several test files use."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

from sojourn.estimation.likelihood import summed

SHARED = Path(os.environ.get("SOJOURN_SHARED", Path(__file__).resolve().parents[2] / "shared"))


def shared(relative):
    """A path under ../shared. Without that folder the test is skipped, or in CI fails."""
    if not SHARED.is_dir():
        if os.environ.get("CI"):
            pytest.fail(f"CI needs the reference data in {SHARED}")
        pytest.skip("../shared is absent")
    return SHARED / relative.removeprefix("shared/")


def reference(area, case_id):
    """One case of ../shared/reference/<area>.json."""
    document = json.loads(shared(f"reference/{area}.json").read_text())
    cases = document["cases"] if isinstance(document, dict) else document
    return next(case for case in cases if case["id"] == case_id)


def numerical_jacobian(function, x, step=1e-5):
    """Central differences; the first axis of the result runs over x."""
    moves = step * np.eye(len(x))
    return np.array([(function(x + move) - function(x - move)) / (2 * step) for move in moves])


def assert_exact_derivatives(likelihood, seed=0):
    """A likelihood's gradient, Hessian and scores agree with differences of its value."""
    layout, weights = likelihood.layout, likelihood.record_weights()
    at = likelihood.origin + 0.1 * layout.scale * np.random.default_rng(seed).normal(
        size=layout.size
    )

    def evaluated(x, order):
        terms = likelihood.evaluate, likelihood.penalty
        return summed([term(x, weights, order) for term in terms if term], layout.size, order)

    _, gradient, hessian, _ = evaluated(at, 2)
    slopes = numerical_jacobian(lambda x: evaluated(x, 0).loglik, at)
    curvatures = numerical_jacobian(lambda x: evaluated(x, 1).gradient, at)
    np.testing.assert_allclose(gradient, slopes, atol=1e-6 * np.abs(slopes).max())
    np.testing.assert_allclose(hessian, curvatures, atol=1e-6 * np.abs(curvatures).max())
    loglik, gradient, *_ = likelihood.evaluate(at, weights, 1)
    values, scores = likelihood.grouped_scores(at, np.arange(likelihood.n_units))
    assert values.sum() == pytest.approx(loglik)
    np.testing.assert_allclose(scores.sum(axis=0), gradient, atol=1e-9 * np.abs(gradient).max())
