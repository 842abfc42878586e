"""The usual mess of a study biases no estimate."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import sojourn as sj
from validation import whole_studies
from validation.simulators import ONE_WAY, alternating_bouts, constant, lives, named, visited

pytestmark = pytest.mark.filterwarnings("ignore::sojourn.SojournWarning")
TRUTH = np.log([0.2, 0.05, 0.3])


def entries(n=3000, end=6, ill=0.0):
    rng = np.random.default_rng(0)
    return lives(rng, constant(), 1 * (rng.random(n) < ill), end)


def assert_near(fit, truth=TRUTH):
    assert (abs(fit.params[: len(truth)] - truth) < 3 * fit.se[: len(truth)]).all()


@pytest.mark.parametrize("study", whole_studies.STUDIES, ids=lambda study: study.design)
def test_whole_studies_are_unbiased(study):
    runs = pd.DataFrame([study.replicate(np.random.default_rng(seed)) for seed in range(9)])
    for (_, measure), mean in runs.astype(float).mean().items():
        assert abs(mean) < 1 if measure == "bias" else mean > 0.7


def test_the_last_known_value_holds_and_only_rows_before_the_first_go():
    frame = visited(entries(400), range(7)).assign(x=lambda f: np.sin(f["id"] + f["time"]))
    blank = (frame["time"] == 3) | (frame["state"] == "dead") | frame.eval("id < 20 and time == 0")
    model, gapped = sj.MultiState(ONE_WAY, "~ x"), frame.assign(x=frame["x"].mask(blank))
    filled = gapped.assign(x=gapped.groupby("id")["x"].ffill()).dropna()
    fit = model.fit(sj.Panel(gapped))
    assert fit.loglik == pytest.approx(model.fit(sj.Panel(filled)).loglik)
    assert f"In {frame.eval('time == 3').sum()} rows with no x" in " ".join(fit.notes)
    forecasts = [fit.predict(times=1, history=sj.Panel(f))["estimate"] for f in (gapped, filled)]
    assert_allclose(*forecasts)


def test_a_missing_covariate_costs_no_timed_move():
    moves = entries()
    ends = moves.groupby("id").tail(1).query("code < 2").assign(time=6.0)
    frame, rng = named(pd.concat([moves, ends])), np.random.default_rng(1)
    frame["x"] = (frame["id"] % 2).mask((rng.random(len(frame)) < 0.3) & (frame["time"] > 0))
    fit = sj.MultiState(ONE_WAY, "~ x", exact_times=True).fit(sj.Panel(frame))
    assert_near(fit, np.ravel([TRUTH, np.zeros(3)], order="F"))


def test_dated_deaths_are_taken_as_exact_and_deaths_found_at_visits_are_not():
    frame = visited(entries(), range(7))
    dated = sj.MultiState(ONE_WAY).fit(sj.Panel(frame))
    found = sj.MultiState(ONE_WAY).fit(sj.Panel(frame.assign(time=np.ceil(frame["time"]))))
    assert (dated.model.exact_entry, found.model.exact_entry) == (("dead",), None)
    assert_near(dated)
    assert_near(found)


def test_the_share_of_a_censored_first_state_is_estimated():
    frame = visited(entries(ill=0.05), range(7))
    frame.loc[frame.eval("time == 0 and id % 2 == 0"), "state"] = "alive"
    assert_near(sj.MultiState(ONE_WAY, censored="alive").fit(sj.Panel(frame)))


def test_one_first_visit_does_not_switch_the_model():
    frame, rng = visited(entries(2000), range(7)), np.random.default_rng(1)
    wrong = (rng.random(len(frame)) < 0.1) & (frame["time"] > 0)
    frame.loc[wrong, "state"] = frame["state"].replace({"well": "ill", "ill": "well"})
    model = sj.MultiState(ONE_WAY, hidden=sj.Misclassified("well<->ill"))
    fit = model.fit(sj.Panel(frame))
    frame.loc[0, "state"] = "ill"
    assert (abs(model.fit(sj.Panel(frame)).params[fit.params.index] - fit.params) < fit.se).all()


@pytest.fixture(scope="module")
def late():
    """Entry at 1 and at 3, to lives that end at 2, 4, 5 and 6."""
    rows = [
        (i, "alive", start, stop)
        for i, (start, stop) in enumerate([(1, 2), (1, 4), (3, 5), (3, 6)])
    ]
    rows += [(i, "dead", stop, stop) for i, _, _, stop in rows]
    return pd.DataFrame(rows, columns=["id", "state", "start", "stop"]).eval("x = id % 2")


def test_late_entry_by_hand(late):
    curve = sj.kaplan_meier(sj.Bouts(late), "alive")
    assert curve[["age", "at_risk"]].to_numpy().tolist() == [[2, 2], [4, 3], [5, 2], [6, 1]]
    restarted = sj.kaplan_meier(sj.Bouts(late, origin="start"), "alive")
    assert restarted["age"].tolist() == [1, 2, 3]
    in_years = late.eval("start = start + 2000").eval("stop = stop + 2000")
    assert sj.kaplan_meier(sj.Bouts(in_years), "alive")["age"].tolist() == [1, 2, 3]
    again = sj.SemiMarkov("weibull").fit(sj.Bouts(late)).simulate(seed=1).by_age()
    assert again.age.tolist() == again.start.tolist() == sj.Bouts(late).start.tolist()
    for clock in ("reset", "forward"):
        loglik = sj.Cox("~ x", clock=clock).loglik(sj.Bouts(late), {"alive->dead:x": np.log(2)})
        assert loglik == pytest.approx(np.log(1 / 3 * 2 / 5 * 1 / 3))


def records(rng, count, length, scale, **options):
    rows = [
        (i, *b) for i in range(count) for b in alternating_bouts(rng, length, scale(i), **options)
    ]
    return pd.DataFrame(rows, columns=["id", "state", "start", "stop"])


def test_a_first_bout_of_unknown_age_is_left_out():
    frame = records(np.random.default_rng(0), 300, 30, lambda i: 10.0, shape=3, lead=100)
    shifted = frame.eval("start = start + 1 + id").eval("stop = stop + 1 + id")
    with pytest.warns(sj.SojournWarning, match="300 first stays of unknown age.*origin="):
        fit = sj.SemiMarkov("weibull").fit(sj.Bouts(shifted))
    assert fit.params["rest->walk:shape"] == pytest.approx(3, rel=0.1)


@pytest.mark.parametrize("model", [sj.SemiMarkov, sj.Cox])
def test_a_level_in_one_cluster_has_no_error_and_other_effects_keep_theirs(model, tmp_path):
    rng = np.random.default_rng(0)
    frame = records(rng, 16, 400, lambda i: 10.0).assign(x=lambda f: rng.normal(size=len(f)))
    frame["breed"] = np.where(frame["id"] == 0, "B", "A")
    fit, without = (model(formula={"rest": f}).fit(sj.Bouts(frame)) for f in ("~ x + breed", "~ x"))
    fit.save(tmp_path / "fit")
    for own in (fit, sj.load(tmp_path / "fit")):
        table = own.table()[["se", "lower", "upper", "pvalue"]]
        assert table.loc["rest->walk:breed[B]"].isna().all()
        assert table.loc["rest->walk:x"].notna().all()
        assert np.isnan(sj.lr_test(without, own).pvalue)
    with pytest.raises(sj.ModelError, match="Only one cluster informs"):
        fit.bootstrap(5)
    (problem,) = fit.problems
    assert (problem.kind, problem.message.where) == ("one_cluster", "cluster 0")


def test_a_test_of_one_term_has_the_degrees_of_freedom_of_its_limits():
    rng = np.random.default_rng(1)
    frame = records(rng, 9, 2000, lambda i: rng.uniform(8, 12)).eval("arm = id % 3 == 0")
    small, large = (
        sj.SemiMarkov(formula={"rest": f}).fit(sj.Bouts(frame)) for f in ("~ 1", "~ arm")
    )
    assert sj.lr_test(small, large).pvalue == pytest.approx(
        large.ratios()["pvalue"].item(), rel=0.05
    )


def test_limits_of_a_mean_allow_for_unlike_animals_without_covariates():
    rng = np.random.default_rng(2)
    bouts = sj.Bouts(records(rng, 20, 2000, lambda i: 10 * rng.lognormal(0, 0.5)))
    default, pooled = (sj.SemiMarkov().fit(bouts, cluster=c).mean_sojourn() for c in (None, False))
    assert default["se"][0] > 3 * pooled["se"][0]


def test_rare_levels_go_to_their_boundaries():
    frame = visited(entries(500), range(7)).assign(age=lambda f: np.cos(f["id"]))
    frame["diagnosis"] = np.select([frame["id"] < k for k in (2, 4, 7)], list("xyz"), "usual")
    fit = sj.MultiState(ONE_WAY, "~ diagnosis + age").fit(sj.Panel(frame))
    assert fit.converged
    assert "boundary" in {problem.kind for problem in fit.problems}


def test_a_spline_of_time_cannot_climb_between_its_steps():
    panel = sj.Panel(visited(entries(300), [0, 3, 6]))
    model = sj.MultiState(ONE_WAY, {"well->dead": "~ bs(time, df=4)"}, advancing="time")
    fit = model.fit(panel)
    finer = sj.MultiState(ONE_WAY, model.formula, advancing="time", steps=64)
    assert finer.loglik(panel, fit.params) == pytest.approx(fit.loglik, abs=0.05)
