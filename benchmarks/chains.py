"""Transition regression on a million transitions, from data frame to standard errors."""

import numpy as np
import pandas as pd

import sojourn as sj
from benchmarks.harness import Result, peak_megabytes, same_optimum, timed

COVARIATES = ["x1", "x2", "x3", "x4", "x5"]


def waves(n_states, n_subjects=200_000, n_waves=6, seed=0):
    """Five continuous covariates that change at every wave, so that no rows can be pooled."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n_subjects, n_waves, len(COVARIATES)))
    effects = rng.normal(0, 0.3, (n_states, n_states, len(COVARIATES)))
    states = np.empty((n_subjects, n_waves), dtype=int)
    states[:, 0] = rng.integers(n_states, size=n_subjects)
    for wave in range(1, n_waves):
        now = states[:, wave - 1]
        logits = np.einsum("nkp,np->nk", effects[now], x[:, wave - 1]) + 1.5 * np.eye(n_states)[now]
        states[:, wave] = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    return pd.DataFrame(x.reshape(-1, len(COVARIATES)), columns=COVARIATES).assign(
        id=np.repeat(np.arange(n_subjects), n_waves),
        time=np.tile(np.arange(n_waves), n_subjects),
        state=states.ravel(),
    )


def ours(frame):
    fit = sj.TransitionLogit("~ " + " + ".join(COVARIATES)).fit(sj.Panel(frame))
    return fit.loglik, fit.se


def by_origin(frame):
    """The peers get plain NumPy pairing of rows that are already sorted, with no checks."""
    subject, time, state = (frame[name].to_numpy() for name in ("id", "time", "state"))
    paired = (subject[1:] == subject[:-1]) & (np.diff(time) == 1)
    x = frame[COVARIATES].to_numpy()
    for origin in range(state.max() + 1):
        rows = np.flatnonzero(paired & (state[:-1] == origin))
        yield np.column_stack([np.ones(len(rows)), x[rows]]), state[rows + 1]


def with_statsmodels(frame):
    from statsmodels.discrete.discrete_model import Logit, MNLogit

    fits = [(Logit if y.max() == 1 else MNLogit)(y, x).fit(disp=0) for x, y in by_origin(frame)]
    return sum(fit.llf for fit in fits), [fit.bse for fit in fits]


def with_scikit_learn(frame):
    """scikit-learn gives no standard errors, so one information matrix is added in NumPy."""
    from sklearn.linear_model import LogisticRegression

    loglik, errors = 0.0, []
    for x, y in by_origin(frame):
        model = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-6)
        p = model.fit(x[:, 1:], y).predict_proba(x[:, 1:])
        loglik += np.log(p[np.arange(len(y)), y]).sum()
        moves = range(1, p.shape[1])
        lower = {
            (j, k): x.T * (p[:, j] * ((j == k) - p[:, k])) @ x
            for j in moves
            for k in moves
            if k <= j
        }
        information = np.block([[lower[max(j, k), min(j, k)] for k in moves] for j in moves])
        errors.append(np.sqrt(np.linalg.inv(information).diagonal()))
    return loglik, errors


def regression(n_states, goal):
    frame = waves(n_states)
    seconds, (loglik, _) = timed(lambda: ours(frame))
    peers = {}
    for name, peer in {"scikit-learn": with_scikit_learn, "statsmodels": with_statsmodels}.items():
        peers[name], (theirs, _) = timed(lambda peer=peer: peer(frame), repeats=3, budget=3)
        same_optimum(loglik, theirs)
    faster = min(peers, key=peers.get)
    work = f"TransitionLogit, a million transitions, {n_states} states"
    return Result(work, f"{faster}, the faster of two", seconds, peers[faster], goal)


def two_states():
    return [regression(2, goal=2)]


def four_states():
    return [regression(4, goal=5)]


def _make_and_fit():
    ours(waves(4))


def memory():
    work = "TransitionLogit, a million transitions, 4 states: peak memory"
    return [Result(work, "the limit", peak_megabytes(_make_and_fit), 1024, 1, "MB")]


CASES = [two_states, four_states, memory]
