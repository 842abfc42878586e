"""Latent Markov models, registers and ordinal transitions, against enumeration and the truth."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import sojourn as sj
from validation.latent import MORTAL, SCALE, TRIAL, hidden_paths, items, long, registered, trial

pytestmark = pytest.mark.filterwarnings("ignore::sojourn.errors.SojournWarning")
ITEMS = [sj.Outcome("categorical", column=name) for name in "abc"]


def test_likelihood_posterior_and_path_by_enumeration_across_a_gap():
    frame = pd.DataFrame({"id": 1, "time": [0, 1, 3, 4], "a": [0, 1, 1, 0], "b": [0, None, 1, 1]})
    hidden = sj.Hidden(ITEMS[:2], states=2)
    model, panel = sj.TransitionLogit(hidden=hidden, step=1), sj.Panel(frame, state="a")
    names = ["1->2", "2->1", "a[1->1]", "a[2->1]", "b[1->1]", "b[2->1]", "initial[2]"]
    logits = np.array([-1.0, -0.5, -1.2, 0.9, -0.4, 1.5, 0.3])
    params, p = dict(zip([f"{n}:Intercept" for n in names], logits, strict=True)), expit(logits)
    matrix, joint = np.array([[1 - p[0], p[0]], [p[1], 1 - p[1]]]), np.zeros((2,) * 5)
    for path in itertools.product((0, 1), repeat=5):
        joint[path] = [1 - p[6], p[6]][path[0]] * matrix[path[:-1], path[1:]].prod()
        for row, (item, at) in itertools.product(frame.itertuples(), [("a", 2), ("b", 4)]):
            if not np.isnan(seen := getattr(row, item)):
                joint[path] *= abs(1 - seen - p[at + path[row.time]])
    assert model.loglik(panel, params) == pytest.approx(np.log(joint.sum()))
    fit, visits = model.given(params, like=panel), joint.sum(axis=2)
    assert fit.posterior(panel)["probability"][5] == pytest.approx(
        visits[:, :, 1].sum() / joint.sum()
    )
    best = np.unravel_index(visits.argmax(), visits.shape)
    assert tuple(fit.viterbi(panel)["state"].cat.codes) == best


def test_items_are_recovered_in_order_and_sizes_are_not_nested():
    panel = sj.Panel(items(np.random.default_rng(0), 1500), state="a")
    one, two = (
        sj.TransitionLogit("~ x", hidden=sj.Hidden(ITEMS, states=size)).fit(panel)
        for size in (1, 2)
    )
    table = two.response_probabilities().query("category == '1'")
    np.testing.assert_allclose(table["estimate"], [0.15, 0.8] * 3, atol=0.03)
    assert one.response_probabilities()["estimate"][1] == pytest.approx(
        panel.table.frame["a"].mean()
    )
    assert one.predict(times=2, start="1")["estimate"].tolist() == [1.0]
    assert "Response probabilities" in one.summary()
    with pytest.raises(sj.ModelError, match="numbers of hidden states"):
        sj.lr_test(one, two)


def test_shared_effects_survive_relabelling():
    panel = sj.Panel(items(np.random.default_rng(1), 400), state="a")
    hidden = sj.Hidden(ITEMS, states=2)
    fits = [
        sj.TransitionLogit(shared="~ x", hidden=hidden).fit(panel, control=sj.Control(seed=seed))
        for seed in range(3)
    ]
    assert fits[0].params["to 2:x"] > 0
    np.testing.assert_allclose([fit.params for fit in fits[1:]], [fits[0].params] * 2, atol=1e-3)


def test_numbered_states_in_continuous_time():
    rng = np.random.default_rng(2)
    frame = long(rng.normal(3.0 * hidden_paths(rng, 200, 6, 0.8 * np.eye(2) + 0.1)))
    hidden, panel = sj.Hidden("normal", states=2), sj.Panel(frame)
    waves, rates = sj.TransitionLogit(hidden=hidden), sj.MultiState(hidden=hidden)
    tables = [sj.compare_sizes(model, panel, [1, 2]) for model in (waves, rates)]
    pd.testing.assert_frame_equal(*tables, atol=1e-4)
    assert rates.fit(panel).params["state[2]:Intercept"] == pytest.approx(3, abs=0.15)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"order": 2}, "order above 1"),
        ({"gaps": "drop"}, "drop"),
        ({"formula": "~ duration"}, "dur"),
    ],
)
def test_what_hidden_states_refuse(options, message):
    panel = sj.Panel(items(np.random.default_rng(0), 20), state="a")
    with pytest.raises(sj.ModelError, match=message):
        sj.TransitionLogit(hidden=sj.Hidden(ITEMS, states=2), **options).fit(panel)


@pytest.mark.parametrize("coding", ["flag", "zero", "blank"])
@pytest.mark.parametrize("kind", [sj.TransitionLogit, sj.MultiState])
def test_known_means_one_thing(kind, coding):
    rng = np.random.default_rng(3)
    frame = long(1 + hidden_paths(rng, 300, 5, 0.8 * np.eye(2) + 0.1))
    true, sure = frame["state"].copy(), rng.random(len(frame)) < 0.2
    misread = (rng.random(len(frame)) < 0.1) & ~(sure & (coding == "flag"))
    known = {"flag": 1 * sure, "zero": true * sure, "blank": true.where(sure)}[coding]
    panel = sj.Panel(frame.assign(state=true.mask(misread, 3 - true), sure=known))
    first, second = (
        kind(transitions="1<->2", hidden=hidden).fit(panel)
        for hidden in (
            sj.Misclassified("1<->2", known="sure"),
            sj.Hidden("categorical", states=2, known="sure"),
        )
    )
    assert first.loglik == pytest.approx(second.loglik, abs=1e-5)
    assert expit(first.params["error[1->2]:Intercept"]) == pytest.approx(0.1, abs=0.04)
    for fit in (first, second):
        assert fit.model.fit(fit.simulate(seed=0)).converged


def test_a_register_is_found_and_interviews_are_not_taken_for_one():
    rng = np.random.default_rng(4)
    fit = sj.MarkovChain().fit(sj.Panel(registered(rng, 30_000)))
    assert (fit.model.exact_entry, fit.model.followed_until) == (("2",), 5)
    np.testing.assert_allclose(fit.params[["0->2", "1->2"]], [0.05, 0.2], rtol=0.03)
    frame = long(hidden_paths(rng, 10_000, 6, MORTAL, rng.integers(2, size=10_000)))
    fit = sj.MarkovChain().fit(sj.Panel(frame[rng.random(len(frame)) > 0.3]))
    assert fit.model.exact_entry is None


@pytest.mark.parametrize("last", [2, 3, 5])
def test_survivors_who_missed_the_last_waves_are_told_from_dropouts(last):
    frame = registered(np.random.default_rng(last), 20_000).query("time <= @last")
    fit = sj.MarkovChain().fit(sj.Panel(frame))
    assert fit.model.followed_until == last
    np.testing.assert_allclose(fit.params[["0->2", "1->2"]], [0.05, 0.2], rtol=0.06)
    stays = frame["time"] <= np.random.default_rng(0).geometric(0.3, 20_000)[frame["id"]]
    assert sj.MarkovChain().fit(sj.Panel(frame[stays])).model.followed_until is None


def test_dates_of_death_between_waves_need_no_option():
    rng = np.random.default_rng(5)
    frame = registered(rng, 500)
    dated = frame.assign(
        time=frame["time"] - (frame["state"] == 2) * rng.uniform(0, 0.9, len(frame))
    )
    stated = sj.MarkovChain(exact_entry=2, followed_until=5).fit(sj.Panel(frame))
    assert sj.MarkovChain().fit(sj.Panel(dated)).loglik == pytest.approx(stated.loglik)


@pytest.mark.parametrize("missed", [0.0, 0.2])
def test_many_centres_by_level_match_their_indicators(missed):
    rng = np.random.default_rng(6)
    frame = long(hidden_paths(rng, 1200, 5, 0.4 * np.eye(2) + 0.3), g=np.arange(1200) % 40)
    frame = frame[rng.random(len(frame)) >= missed]
    columns = {f"g{level}": 1 * (frame["g"] == level) for level in range(1, 40)}
    panel = sj.Panel(frame.assign(**columns))
    formulas = "~ factor(g)", "~ " + " + ".join(columns)
    first, second = (sj.TransitionLogit(formula).fit(panel) for formula in formulas)
    np.testing.assert_allclose([first.params, first.se], [second.params, second.se], atol=1e-4)


def test_ordinal_likelihood_by_hand_and_its_refusals():
    frame = trial(np.random.default_rng(7), 60)
    model = sj.OrdinalTransition("~ time + trt", states=SCALE, absorbing="dead")
    now = frame["state"].map(SCALE.index).to_numpy(int)
    rest = np.take([0, 6, 10, 0], np.roll(now, 1)) - 0.03 * frame["time"] - 0.3 * frame["trt"]
    cuts = np.array([np.inf, -3.1, -8.5, -12.5, -np.inf])
    cells = (expit(cuts[now] + rest) - expit(cuts[now + 1] + rest))[frame["time"] > 0]
    assert model.loglik(sj.Panel(frame), TRIAL) == pytest.approx(np.log(cells).sum())
    with pytest.raises(sj.DataError, match="Rename or remove"):
        model.fit(sj.Panel(frame.assign(previous=1)))
    with pytest.raises(sj.DataError, match="No transition ends in 'icu'"):
        sj.OrdinalTransition(states=[*SCALE, "icu"], absorbing="dead").fit(sj.Panel(frame))


def test_a_prediction_past_crossing_thresholds_is_refused():
    params = {">=b:Intercept": 0, ">=b:time": -0.1, ">=c:Intercept": -1.05, ">=c:time": 0}
    model = sj.OrdinalTransition(states=list("abc"), partial="~ time")
    truth = model.given(params | {"previous[b]": 0.5, "previous[c]": 1})
    assert truth.predict(times=10, start="a", start_time=0)["estimate"].min() > 0
    with pytest.raises(sj.ModelError, match="'b' and 'c' cross at time 11"):
        truth.predict(times=20, start="a", start_time=0)


def test_proportional_odds_are_nested_in_partial_ones():
    panel = sj.Panel(trial(np.random.default_rng(8), 200))
    small, large = (
        sj.OrdinalTransition("~ time + trt", states=SCALE, absorbing="dead", partial=own).fit(panel)
        for own in (None, "~ trt")
    )
    test = sj.lr_test(small, large)
    assert (test.df, test.statistic) == (2, pytest.approx(2 * (large.loglik - small.loglik)))
