"""Untidy records against a likelihood summed one subject at a time."""

import itertools
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import sojourn as sj

MOVERS = np.array([[0.7, 0.2, 0.1], [0.15, 0.6, 0.25], [0.2, 0.2, 0.6]])
STAYERS = np.array([-0.5, 0.2, -1.0])
PARAMS = {
    f"{a}->{b}:Intercept": np.log(MOVERS[a, b] / MOVERS[a, a])
    for a, b in itertools.permutations(range(3), 2)
} | {f"stayers[{a}]:Intercept": STAYERS[a] for a in range(3)}


def untidy(seed, n, unseen):
    """Many subjects have one visit, at either end of the table too, and some states are blank."""
    rng = np.random.default_rng(seed)
    sizes = np.concatenate([[1, 1], rng.integers(1, 6, n), [1]])
    id = np.repeat(np.arange(len(sizes)), sizes)
    frame = pd.DataFrame({"id": id, "gap": rng.choice([1, 1, 1, 1, 2, 4], len(id))})
    frame["time"] = frame.groupby("id")["gap"].cumsum()
    frame["state"] = np.where(id % 4 < 2, id % 3, rng.integers(3, size=len(id)))
    frame["z"] = np.where(id % 11 == 0, np.nan, id % 2)
    return frame.assign(w=1 + id % 3, state=frame["state"].mask(rng.random(len(id)) < unseen))


def by_subject(frame, effect=0.0):
    logliks = {}
    for id, rows in frame.dropna(subset="state").groupby("id"):
        states, times = rows["state"].astype(int).tolist(), rows["time"].tolist()
        if len(states) > 1:
            steps = zip(np.diff(times), states, states[1:], strict=False)
            moving = np.prod([np.linalg.matrix_power(MOVERS, d)[a, b] for d, a, b in steps])
            share = expit(STAYERS[states[0]] + (effect and effect * rows["z"].iloc[0]))
            logliks[id] = np.log(share * (len(set(states)) == 1) + (1 - share) * moving)
    return pd.Series(logliks)


@pytest.mark.filterwarnings("ignore::sojourn.SojournWarning")
@pytest.mark.parametrize("unseen", [0, 0.15])
@pytest.mark.parametrize(("n", "step", "stray"), [(12, 1, 0), (300, 1, 0), (300, 7, 0.11)])
def test_each_subject_counts_once(n, step, stray, unseen):
    frame = untidy(n, n, unseen)
    drift = stray * frame.groupby("id").cumcount() * 2  # over three gaps, more than half a step
    panel, each = sj.Panel(frame.assign(time=step * (frame["time"] + drift))), by_subject(frame)
    model = sj.MoverStayer(step=step, transitions=sj.all_transitions([0, 1, 2]))
    fit = model.fit(panel, fixed={k: v for k, v in PARAMS.items() if n > 12 or "->" in k})
    assert (fit.n_subjects, fit.n_obs) == (
        len(each),
        frame.groupby("id")["state"].count()[each.index].sum() - len(each),
    )
    params = {key: PARAMS[key] for key in fit.params.index}
    assert model.loglik(panel, params) == pytest.approx(each.sum())
    weighted = model.loglik(panel, params, weights=sj.Frequency("w"))
    assert weighted == pytest.approx(each @ (1 + each.index % 3))


def test_subjects_without_a_covariate_of_staying_are_left_out():
    frame = untidy(1, 300, 0)
    with pytest.warns(sj.SojournWarning, match="missing value of z and no earlier one"):
        loglik = sj.MoverStayer(stayers="~ z", step=1).loglik(
            sj.Panel(frame), PARAMS | {"stayers:z": 0.8}
        )
    assert loglik == pytest.approx(by_subject(frame.dropna(), 0.8).sum())


def test_a_state_that_is_left_only_late_in_the_table_is_not_absorbing():
    frame = untidy(2, 4000, 0)
    frame.loc[:8000, "state"] = frame.loc[:8000].groupby("id")["state"].cummax()
    assert "2->0:Intercept" in sj.MoverStayer(step=1).fit(sj.Panel(frame)).params


def test_a_pickle_compares_with_a_chain_and_holds_no_rows():
    frame = untidy(3, 3000, 0).assign(time=lambda f: f.groupby("id").cumcount())
    panel = sj.Panel(frame)
    with warnings.catch_warnings(action="ignore"):
        stored = pickle.dumps(sj.MoverStayer().fit(panel))
    assert len(stored) < 15_000
    assert pickle.loads(stored).sample.responses == sj.MarkovChain().fit(panel).sample.responses
