"""Checks count what the fit counts, and pass a true model however it was observed."""

import warnings

import numpy as np
import pandas as pd
import pytest

import sojourn as sj
from validation.simulators import MOVES, ONE_WAY, constant, lives, visited

pytestmark = pytest.mark.filterwarnings("ignore::sojourn.SojournWarning")
MODEL = sj.MultiState(ONE_WAY, exact_entry="dead")


def study(seed=0, n=400, end=6, times=range(7)):
    return visited(lives(np.random.default_rng(seed), constant(), np.zeros(n, int), end), times)


def test_the_deaths_of_subjects_left_out_do_not_count():
    frame = study().assign(x=lambda f: (f["id"] % 2).mask(f["id"] % 5 < 2))
    model = sj.MultiState(ONE_WAY, "~ x", exact_entry="dead")
    tables = (
        sj.prevalence_check(model.fit(sj.Panel(f)), replicates=9) for f in (frame, frame.dropna())
    )
    pd.testing.assert_frame_equal(*tables)


def test_repeated_rows_of_death_change_no_test():
    frame = study()
    dead = frame.query("state == 'dead'")
    repeated = pd.concat([frame, dead.assign(time=7), dead.assign(time=8)], ignore_index=True)
    first, second = (
        sj.pearson_test(MODEL.fit(sj.Panel(f)), replicates=9) for f in (frame, repeated)
    )
    assert (first.statistic, first.pvalue) == pytest.approx((second.statistic, second.pvalue))


@pytest.mark.parametrize("by_rows", [True, False])
def test_survivors_known_only_to_be_alive(by_rows):
    pvalues = []
    for seed in range(8):
        frame = study(seed, end=8, times=range(6))
        alive = frame.groupby("id").tail(1).query("state != 'dead'").assign(time=8, state="alive")
        how = {"censored": "alive"} if by_rows else {"followed_until": 8}
        panel = sj.Panel(pd.concat([frame, *[alive] * by_rows], ignore_index=True))
        fit = sj.MultiState(ONE_WAY, exact_entry="dead", **how).fit(panel)
        pvalues.append([sj.pearson_test(fit, replicates=19).pvalue, sj.markov_test(fit).pvalue])
    assert np.median(pvalues, axis=0).min() > 0.2


def test_the_ill_are_called_back_sooner():
    rng = np.random.default_rng(0)
    entries = lives(rng, constant(0.3, 0.0, 0.5, 0.0), np.zeros(1000, int), 8)
    grid = visited(entries, np.arange(33) / 4)
    ill, due, rows = (grid["state"] == "ill").to_numpy(), np.arange(1000) * 33, []
    while len(due):
        rows.append(due)
        gaps = np.where(ill[due], 1, 8)
        due = (due + gaps)[due % 33 + gaps < 33]
    fit = sj.MultiState("well<->ill").fit(sj.Panel(grid.iloc[np.sort(np.concatenate(rows))]))
    table = sj.prevalence_check(fit, replicates=59)
    assert table.eval("lower - 1e-9 <= observed <= upper + 1e-9").mean() > 0.75


def test_models_that_are_not_nested_are_refused():
    panel = sj.Panel(study().eval("x = id % 2").eval("z = id % 7"))

    def fit(formula, **options):
        return sj.MultiState(ONE_WAY, formula, exact_entry="dead").fit(panel, **options)

    small = fit({"well->ill": "~ x"})
    assert sj.lr_test(small, fit({"well->ill": "~ x + z"})).df == 1
    with pytest.raises(sj.ModelError, match="only the smaller has well->ill:x"):
        sj.lr_test(small, fit({"ill->dead": "~ x + z"}))
    with pytest.raises(sj.ModelError, match="only the larger makes"):
        sj.lr_test(fit("~ x"), fit("~ x + z", equal=["*:x"]))


def test_likelihoods_with_and_without_first_visits_are_not_compared():
    entries = lives(np.random.default_rng(0), constant(recovery=0.1), np.zeros(300, int), 8)
    panel = sj.Panel(visited(entries, range(2, 9)).query("time >= 2"))
    from_origin = sj.Misclassified([], initial={"well": 1}, origin=0)
    fits = [
        sj.MultiState(MOVES, exact_entry="dead", hidden=h).fit(panel) for h in (None, from_origin)
    ]
    with pytest.raises(sj.ModelError, match="cannot be compared"):
        sj.compare(fits, folds=None)


@pytest.mark.parametrize(("pace", "agree"), [(1.0, True), (0.7, False)])
def test_agreement_is_a_test_of_the_difference(pace, agree):
    rng, x = np.random.default_rng(0), np.arange(3000) % 2
    ill = [rng.random(3000) < 0.4]
    for _ in range(3):
        ill.append(ill[-1] ^ (rng.random(3000) < np.where(ill[-1], 0.15, 0.1) * pace**x))
    rows = {"id": np.tile(range(3000), 4), "time": np.repeat(range(4), 3000), "x": np.tile(x, 4)}
    table = sj.compare_marginal(
        sj.Panel(rows | {"state": 1 * np.concatenate(ill)}), "~ x"
    ).efficiency
    assert table.query("estimand == '0->1' and contrast != 'overall'")["agree"].item() == agree


def test_waves_with_deaths_from_a_register():
    frame = study(n=4000, end=9, times=range(6)).assign(time=lambda f: np.ceil(f["time"]))
    missed = (frame["state"] != "dead") & frame["time"].between(1, 4) & (frame.index % 4 == 0)
    panel = sj.Panel(frame[~missed])
    with pytest.raises(sj.DataError, match="exact_entry"):
        sj.MarkovChain(followed_until=9).fit(panel)
    fit = sj.MarkovChain(exact_entry="dead", followed_until=9).fit(panel)
    real, drawn = (
        rows.query("state == 'dead'")["time"].value_counts().sort_index()
        for rows in (frame, fit.simulate(seed=0).table.frame)
    )
    np.testing.assert_allclose(drawn, real, rtol=0.25)
    assert sj.pearson_test(fit, replicates=19).pvalue > 0.05
    assert sj.stationarity_test(sj.Panel(frame)).pvalue > 0.05


@pytest.mark.parametrize("seed", [78, 204, 226, 274, 360])
def test_quick_deaths_are_not_taken_for_a_register(seed):
    """Few survive a long gap in a lethal state, so the dead's gaps look long beside theirs."""
    from validation.random_problems import random_problem

    model, frame = random_problem(seed)
    with warnings.catch_warnings(action="ignore", category=sj.SojournWarning):
        fit = model.fit(sj.Panel(frame), control=sj.Control(restarts=0, diagnose=False))
    assert fit.n_obs == len(frame) - frame["id"].nunique()
