"""Rubin's rules for multiple imputations, with Barnard and Rubin's degrees of freedom."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sojourn.estimation.estimate import FIXED, FREE, Estimate
from sojourn.estimation.problems import Problem
from sojourn.notes import Note


class Pooled(NamedTuple):
    estimate: np.ndarray
    error: np.ndarray
    df: np.ndarray
    missing_information: np.ndarray


def pooled(values: np.ndarray, errors: np.ndarray, complete_df: np.ndarray | float) -> Pooled:
    """The first axis runs over the imputations."""
    m = len(values)
    with np.errstate(all="ignore"):
        between = (1 + 1 / m) * values.var(axis=0, ddof=1)
        total = (errors**2).mean(axis=0) + between
        share = np.clip(np.where(total > 0, between / total, 0 * total), 1e-4, 1 - 1e-12)
        df = np.maximum(1 / (share**2 / (m - 1) + 1 / (_observed(complete_df) * (1 - share))), 1.0)
    return Pooled(values.mean(axis=0), np.sqrt(total), df, share + 2 * (1 - share) / (df + 3))


def _observed(df: np.ndarray | float) -> np.ndarray:
    return np.asarray(df * (1 - 2 / (np.asarray(df) + 3)))


def joint_test(estimates: Sequence[Estimate], blends: np.ndarray) -> tuple[float, float]:
    """D1's F, and its denominator df, for the test that `blends @ coefficients` is 0."""
    m, q = len(estimates), len(blends)
    values = np.array([blends @ own.coefficients for own in estimates])
    covariances, dfs = zip(*(own.joint((blends @ own.root).T) for own in estimates), strict=True)
    if np.isnan(n := float(_observed(float(np.mean(dfs))))):
        return np.nan, np.nan
    precision, mean = np.linalg.pinv(np.mean(covariances, axis=0), hermitian=True), values.mean(0)
    increase = (1 + 1 / m) * np.trace(precision @ np.atleast_2d(np.cov(values.T))) / q
    r, t = max(float(increase), 1e-8), q * (m - 1)
    return float(mean @ precision @ mean) / (q * (1 + r)), _denominator_df(r, t, q, n)


def _denominator_df(r: float, t: int, q: int, n: float) -> float:
    """Li, Raghunathan and Rubin's for large samples, and Reiter's where it is defined."""
    if t <= 4:
        return 1 / (2 / (t * (1 + 1 / q) * (1 + 1 / r) ** 2) + (1 + r) / n)
    a = r * t / (t - 2)
    c1, c2 = n - 2 * (1 + a), n - 4 * (1 + a)
    if np.isinf(n) or c2 <= 0:
        return 1 / (1 / (4 + (t - 4) * (1 + 1 / a) ** 2) + (1 + r) / n)
    terms = c1 / ((1 + a) ** 2 * c2) + 8 * c1 / ((1 + a) * c2**2) + 4 / ((1 + a) * c2)
    terms += 4 / (c1 * c2) + 16 * c1 / c2**3 + 8 / c2**2
    return 4 + 1 / (1 / c2 + a**2 / (t - 4) * terms)


def pooled_estimate(estimates: Sequence[Estimate]) -> Estimate:
    """The mean of the coefficients, with a root of the total covariance."""
    m, first = len(estimates), estimates[0]
    values = np.array([own.coefficients for own in estimates])
    between = (values - values.mean(axis=0)).T * np.sqrt((1 + 1 / m) / (m - 1))
    root = np.hstack([*(own.plain_root / np.sqrt(m) for own in estimates), between])
    by_key = zip(*(own.status for own in estimates), strict=True)
    status = tuple(next((s for s in own if s != FREE), FREE) for own in by_key)
    nowhere = values[:0]
    return Estimate(
        keys=first.keys,
        links=first.links,
        coefficients=np.where(np.array(status) == FIXED, values[0], values.mean(axis=0)),
        status=status,
        root=np.asarray(np.linalg.qr(root.T, mode="r")).T,
        limits=np.full(len(status), np.nan),
        limit_points=nowhere,
        asymptotes=nowhere,
        ridges=nowhere,
        loglik=np.nan,
        n_params=max(own.n_params for own in estimates),
        aic=np.nan,
        converged=True,
        iterations=sum(own.iterations for own in estimates),
        problems=_counted_problems(estimates),
        notes=first.notes,
    )


def _counted_problems(estimates: Sequence[Estimate]) -> tuple[Problem, ...]:
    alike: dict[tuple[str, tuple[str, ...]], list[Problem]] = {}
    for estimate in estimates:
        for problem in estimate.problems:
            alike.setdefault((problem.kind, problem.params), []).append(problem)
    problems = []
    for first, *others in alike.values():
        note = first.message
        text = f"In {1 + len(others)} of {len(estimates)} imputations: {note.text}"
        if first.kind in ("boundary", "not_identified", "one_cluster"):
            text += " So there is no pooled error."
        message = Note(text, note.kind, note.count, note.unit, note.where, note.remedy)
        problems.append(replace(first, message=message))
    return tuple(problems)
