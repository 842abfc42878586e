"""Moves that never happen directly, fitted with covariates, can rest on a few extreme rows."""

import numpy as np
import pandas as pd
import pytest
from support import shared

import sojourn as sj
from sojourn.estimation.newton import eigen, unlinked


def test_a_spike_does_not_shut_out_a_ratio_of_one():
    rates = {"1->2": 0.2, "2->1": 0.15, "2->3": 0.15, "3->2": 0.1, "3->4": 0.15, "4->3": 0.1}
    rates |= {"1->5": 0.01, "2->5": 0.02, "3->5": 0.04, "4->5": 0.1}
    start = {"1": 0.5, "2": 0.25, "3": 0.15, "4": 0.1}
    frame = sj.ContinuousProcess(rates).simulate(1500, [0, 2, 4], start=start, seed=1)
    rng = np.random.default_rng(3)
    noise = [rng.normal(60, 9, 1500), rng.integers(2, size=1500), rng.normal(25, 4, 1500)]
    people = pd.DataFrame(np.transpose(noise), frame["id"].unique(), ["age", "sex", "bmi"])
    with pytest.warns(sj.SojournWarning):
        fit = sj.MultiState(formula="~ age + sex + bmi").fit(sj.Panel(frame.join(people, on="id")))
    limits = fit.confint().filter(regex=":(age|bmi)", axis=0)
    absurd = limits[fit.params[limits.index].abs() > 5]
    assert fit.converged
    assert len(absurd)
    assert (absurd["lower"] < 0).all()
    assert (absurd["upper"] > 0).all()


def test_unlinked_blocks_have_the_eigenvalues_of_the_whole():
    rng = np.random.default_rng(0)
    group, root = rng.integers(3, size=300), rng.normal(size=(300, 300))
    information = root @ root.T * (group == group[:, None])
    assert len(unlinked(information)) == 3
    curvature, axes = eigen(information)
    np.testing.assert_allclose(curvature, np.linalg.eigvalsh(information))
    np.testing.assert_allclose(axes * curvature @ axes.T, information, atol=1e-9)


@pytest.mark.filterwarnings("ignore::sojourn.errors.SojournWarning")
def test_a_probability_covers_its_peak_on_a_profile_that_never_falls():
    panel = sj.read_panel(shared("data/bos.csv"), id="ptnum")
    hidden = sj.Misclassified("1<->2,2<->3,3<->4", first_known=True)
    model = sj.MultiState("1->2->3->4,1->5,2->5,3->5,4->5", exact_entry=5, hidden=hidden)
    fit = model.fit(panel)
    held = model.fit(panel, fixed={"error[2->1]:Intercept": -1.0})
    assert held.loglik > fit.loglik - 1.92
    ours, inside = (
        own.summary().tables["Probability of each reading"].set_index(["true", "observed"])
        for own in (fit, held)
    )
    assert 0.1 < inside["estimate"]["2", "1"] < 1.05 * ours["upper"]["2", "1"]


@pytest.mark.filterwarnings("ignore::sojourn.errors.SojournWarning")
def test_a_boundary_is_exact_after_a_preliminary_fit():
    rng, (who, time) = np.random.default_rng(0), np.indices((200, 5)).reshape(2, -1)
    marks = rng.normal(10.0 * (time > rng.exponential(3, 200)[who]))
    hidden = sj.Hidden("normal", states=2)
    fit = sj.MultiState(hidden=hidden).fit(sj.Panel({"id": who, "time": time, "state": marks}))
    assert fit.rates()["estimate"][1] == 0
    assert fit.mean_sojourn().loc[1, ["estimate", "upper"]].tolist() == [np.inf, np.inf]
