"""Survey designs, and weights and clusters by term, against algebra and equivalent fits."""

import numpy as np
import pandas as pd
import pytest
from examples import EXAMPLES, bouts, outcomes, visits, waves
from numpy.testing import assert_allclose
from sampled import SURVEY, by_wave, sampled
from scipy.stats import t

import sojourn as sj

pytestmark = pytest.mark.filterwarnings("ignore::sojourn.errors.SojournWarning")


def as_pairs(frame, at):
    """Each pair of rows as a subject of its own, with one weight."""
    first = frame[frame["id"] == frame["id"].shift(-1)]
    second = frame.loc[first.index + 1].set_axis(first.index)
    both = {"id": first.index, "ww": (first if at == "origin" else second)["ww"]}
    return pd.concat([first.assign(**both), second.assign(**both)])


def test_a_proportion_by_hand():
    frame = sampled(outcomes())
    p = np.average(frame["y"], weights=frame["w"])
    totals = (frame["w"] * (frame["y"] - p)).groupby([frame["stratum"], frame["psu"]]).sum()
    se = np.sqrt(5 * totals.groupby("stratum").var().sum()) / frame["w"].sum()
    fit = sj.Logistic("y ~ 1").fit(frame, weights=SURVEY)
    assert fit.se.item() == pytest.approx(se / (p * (1 - p)))
    assert np.ptp(fit.confint().to_numpy()) == pytest.approx(2 * t.ppf(0.975, 16) * fit.se.item())
    # The mean of a logistic fit's risks is that proportion, whatever its covariates.
    average = sj.Logistic("y ~ x").fit(frame, weights=SURVEY).risk(average="design")
    assert average["se"].item() == pytest.approx(se, rel=1e-4)


@pytest.mark.parametrize("name", EXAMPLES)
def test_every_model_follows_a_design(name):
    """Linearisation is the one-step jackknife, and both keep the weighted estimates."""
    example = EXAMPLES[name]
    frame = sampled(example.frame())
    fit = example.fit(frame, weights=SURVEY)
    jackknife = sj.ReplicateWeights("w", "rep*", method="jkn", scale=0.8, refit=False)
    other = example.fit(frame, weights=jackknife)
    assert_allclose(fit.params, example.fit(frame, weights="w").params, atol=1e-3)
    assert_allclose(fit.se, other.se, rtol=1e-3)
    assert set(fit.df.dropna()) == set(other.df.dropna()) == {16}
    assert "20 PSUs" in " ".join(fit.summary().split())


@pytest.mark.parametrize("at", ["origin", "destination"])
@pytest.mark.parametrize(
    ("model", "frame"),
    [
        (sj.MultiState("a<->b", "~ x"), waves),
        (sj.MultiState("a->b", "~ x + time", advancing=["time"], steps=3), visits),
        (sj.MultiState("a->b", cuts=[3]), visits),
        (sj.TransitionLogit("~ x"), waves),
        (sj.TransitionLogit("~ x"), lambda: waves().drop(index=range(3, 1900, 7))),
        (sj.MarkovChain(), lambda: waves().drop(index=range(3, 1900, 7))),
    ],
)
def test_weights_by_wave_are_those_of_pairs(model, frame, at):
    frame = by_wave(frame().reset_index(drop=True))
    design = sj.Survey("ww", strata="stratum", psu="psu", at=at)
    fit, pairs = (model.fit(sj.Panel(own), weights=design) for own in (frame, as_pairs(frame, at)))
    assert_allclose(fit.params, pairs.params, atol=1e-4)
    assert_allclose(fit.se, pairs.se, rtol=1e-3)
    assert model.loglik(sj.Panel(frame), fit.params, weights=design) == pytest.approx(fit.loglik)
    assert any("changes between visits" in note for note in fit.notes)


def test_a_cluster_may_cut_across_subjects():
    frame = by_wave(waves()).assign(wave=lambda own: own["time"])
    for model in (sj.MultiState("a<->b", "~ x"), sj.MarkovChain(), sj.TransitionLogit("~ x")):
        fit = model.fit(sj.Panel(frame), cluster="wave")
        pairs = as_pairs(frame, "origin")
        pairs["wave"] = pairs.groupby("id")["time"].transform("min")
        assert_allclose(fit.confint(), model.fit(sj.Panel(pairs), cluster="wave").confint(), 1e-3)


@pytest.mark.parametrize("model", [sj.SemiMarkov("weibull", "~ x"), sj.Cox("~ x")])
def test_weights_by_bout(model):
    frame = by_wave(bouts()).assign(ww=lambda own: 1.0 + (own["state"] == "a") * own["id"] % 3)
    fit = model.fit(sj.Bouts(frame), weights=sj.Sampling("ww"))
    constant = model.fit(sj.Bouts(frame.assign(ww=1.0 + frame["id"] % 3)), weights="ww")
    keys = [key for key in fit.params.index if key.startswith("a")]
    assert_allclose(fit.params[keys], constant.params[keys], atol=1e-4)
    assert_allclose(fit.se[keys], constant.se[keys], rtol=1e-3)


def test_a_subpopulation_keeps_every_psu():
    frame = sampled(waves()).assign(inside=lambda own: (own["psu"] > 0) | (own["stratum"] > 1))
    model, zeroed = sj.MultiState("a<->b", "~ x"), frame.assign(w=frame["w"] * frame["inside"])
    design = sj.Survey("w", strata="stratum", psu="psu", subpopulation="inside")
    fit = model.fit(sj.Panel(frame), weights=design)
    assert_allclose(fit.se, model.fit(sj.Panel(zeroed), weights=SURVEY).se, rtol=1e-5)
    filtered = model.fit(sj.Panel(frame[frame["inside"]]), weights=SURVEY)
    assert not np.allclose(fit.se, filtered.se, rtol=1e-3)
    assert (fit.df == 14).all()
    assert fit.n_subjects == filtered.n_subjects


def test_the_average_at_the_start_is_a_survey_proportion():
    frame = sampled(waves())
    first = frame[frame["time"] == 0].assign(y=lambda own: 1 * (own["state"] == "b"))
    for design in (SURVEY, sj.Survey("w", strata="stratum")):
        fit = sj.MultiState("a<->b", "~ x").fit(sj.Panel(frame), weights=design)
        found = fit.predict(times=0, average="design", totals={"ill": ["b"]})
        wanted = sj.Logistic("y ~ 1").fit(first, weights=design).risk({})
        ends = ["estimate", "lower", "upper"]
        assert_allclose(found[ends], wanted[ends], rtol=1e-5)
    with pytest.raises(sj.DataError, match="other rows"):
        fit.predict(times=1, newdata=sj.Panel(frame[80:]), average="design")


def test_a_smooth_keeps_its_errors_under_a_design():
    frame, model = outcomes().assign(batch=lambda own: own["id"] % 80), sj.Logistic("y ~ s(x)")
    plain = model.fit(frame).smooth("s(x)", [-1, 0.5, 1.5])
    for options in ({"weights": sj.Survey(psu="id")}, {"cluster": ["id", "batch"]}):
        fit = model.fit(frame, **options)
        assert fit.problems == []
        assert_allclose(fit.smooth("s(x)", [-1, 0.5, 1.5])["se"], plain["se"], rtol=0.25)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (sj.MoverStayer(), {"weights": "ww"}, "first wave's"),
        (sj.MultiState("a<->b", phases={"a": 2}), {"weights": "ww"}, "one term"),
        (sj.MarginalLogit(), {"cluster": "time"}, "constant within a subject"),
        (sj.MarkovChain(), {"weights": SURVEY, "cluster": "psu"}, "cannot go with"),
        (sj.MarkovChain(), {"cluster": ["id", "psu", "time"]}, "sj.Survey"),
        (sj.MarkovChain(), {"weights": sj.Survey(strata="region", psu="psu")}, "stratum 9"),
        (sj.MarkovChain(), {"weights": sj.Survey(psu="time")}, "first sampled"),
        (sj.MarkovChain(), {"weights": sj.ReplicateWeights("big", "rep*", "brr")}, "multipliers"),
        (sj.MarkovChain(), {"weights": sj.Survey(strata="stratum", psu="stratum")}, "degrees"),
    ],
)
def test_refusals(model, options, message):
    frame = by_wave(waves())
    frame = frame.assign(big=100 * frame["w"], region=np.where(frame["id"], frame["stratum"], 9))
    with pytest.raises(sj.SojournError, match=message):
        model.fit(sj.Panel(frame), **options)


def test_the_dead_need_a_weight():
    frame = by_wave(visits())
    frame = frame[~((frame["state"] == "b") & frame.duplicated(["id", "state"]))]
    panel, model = sj.Panel(frame.assign(ww=frame["ww"].where(frame["state"] == "a"))), "a->b"
    assert sj.MultiState(model).fit(panel, weights="ww").converged
    with pytest.raises(sj.DataError, match="last weight forward"):
        sj.MultiState(model).fit(panel, weights=sj.Sampling("ww", at="destination"))


def test_what_has_no_survey_version_is_refused():
    fit = sj.MultiState("a<->b").fit(sj.Panel(sampled(waves())), weights=SURVEY)
    for asked in (fit.bootstrap, lambda: sj.check_fit(fit, only="prevalence")):
        with pytest.raises(sj.ModelError, match=r"survey\s+design"):
            asked()


def test_the_design_effect_ignores_the_scale_of_the_weights():
    frames = (sampled(outcomes()).eval(f"w = {scale} * w") for scale in (1, 1000))
    one, other = (sj.term_test(sj.Logistic("y ~ x").fit(f, weights=SURVEY), "x") for f in frames)
    assert one.details == pytest.approx(other.details)


@pytest.mark.parametrize("model", [sj.SemiMarkov("weibull", "~ x"), sj.Cox("~ x")])
def test_an_average_over_records_by_either_design(model):
    data, question = sj.Bouts(sampled(bouts())), {"times": 1, "start": "a", "average": "design"}
    jackknife = sj.ReplicateWeights("w", "rep*", method="jkn", scale=0.8)
    one, other = (model.fit(data, weights=w).predict(**question) for w in (SURVEY, jackknife))
    assert_allclose(one["estimate"], other["estimate"])
    assert_allclose(one.eval("upper - lower"), other.eval("upper - lower"), rtol=0.1)


def test_a_replicate_that_meets_a_boundary_makes_all_take_one_step():
    frame = sampled(outcomes())
    is_alone = (frame["stratum"] == 0) & (frame["psu"] == 0)
    frame["rare"] = 1 * (is_alone | (frame["y"] == 0) & (frame["psu"] == 1))
    refitted, stepped = (
        sj.Logistic("y ~ rare").fit(
            frame, weights=sj.ReplicateWeights("w", "rep*", "jkn", scale=0.8, refit=refit)
        )
        for refit in (True, False)
    )
    assert_allclose(refitted.se, stepped.se)
    assert any("Under 1 of 20" in note for note in refitted.notes)
