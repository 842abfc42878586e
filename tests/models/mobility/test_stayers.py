"""Stayers and frailties: by hand, by direct sums and integrals, and under changes of form."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.linalg import expm
from scipy.optimize import brentq
from support import assert_exact_derivatives

import sojourn as sj
from sojourn.estimation.jets import exp
from sojourn.formulas.path import Predictors
from sojourn.models.mobility.frailties import FRAILTIES, nodes
from sojourn.results.source import Options

MOVERS = np.array([[0.7, 0.2, 0.1], [0.15, 0.6, 0.25], [0.2, 0.2, 0.6]])
ALL, ILLNESS = sj.all_transitions(["a", "b", "c"]), "a<->b,a->c,b->c"
MODELS = {
    "discrete": sj.MoverStayer("~ x", stayers="~ z"),
    "continuous": sj.ContinuousMoverStayer(ALL, {"a->b": "~ x"}, stayers="~ z"),
    "generalised": sj.ContinuousMoverStayer(ALL, stayers="~ z", generalised=True),
    **{name: sj.RateFrailty(ALL, {"b->c": "~ x"}, family=name) for name in FRAILTIES},
}


def waves(n=400, n_waves=6, missing=0.2, seed=0, stayers=0.35):
    rng = np.random.default_rng(seed)
    states, stays = [rng.integers(3, size=n)], rng.random(n) < stayers
    for _ in range(n_waves - 1):
        drawn = (MOVERS.cumsum(axis=1)[states[-1], :-1] < rng.random((n, 1))).sum(axis=1)
        states.append(np.where(stays, states[-1], drawn))
    frame = pd.DataFrame(itertools.product(range(n), range(n_waves)), columns=["id", "time"])
    frame["state"] = np.array(list("abc"))[np.transpose(states).ravel()]
    frame = frame.assign(x=rng.integers(2, size=len(frame)), z=frame["id"] % 3)
    return frame[(rng.random(len(frame)) >= missing) | (frame["time"] == 0)]


def records(*paths, times=None):
    rows = [
        (id, time, state)
        for id, path in enumerate(paths)
        for time, state in zip(times or range(len(path)), path, strict=False)
        if state != "."
    ]
    return sj.Panel(pd.DataFrame(rows, columns=["id", "time", "state"]))


def at(model, panel, params):
    return model.fit(panel, fixed=params)


def test_gaps_posterior_and_forecast_by_hand():
    # M = [[3/4, 1/4], [1/2, 1/2]], so M^2 has 11/16 from a to a; stayers are 1/5 and 1/2.
    odds = {"a->b": 1 / 3, "b->a": 1, "stayers[a]": 1 / 4, "stayers[b]": 1}
    panel = records("aa.a", "bba", "bb")
    fit = at(
        sj.MoverStayer(transitions="a<->b"),
        panel,
        {f"{k}:Intercept": math.log(v) for k, v in odds.items()},
    )
    first = 1 / 5 + 4 / 5 * 3 / 4 * 11 / 16
    assert fit.loglik == pytest.approx(math.log(first * (1 / 2) ** 3 * (1 / 2 + 1 / 4)))
    stayer = np.array([1 / 5 / first, 0, 2 / 3])
    np.testing.assert_allclose(fit.posterior()["stayer"], stayer)
    assert fit.posterior(records("b"))["stayer"].tolist() == [0.5]
    leaving = fit.predict(times=[1], history=panel)["estimate"].to_numpy()[[1, 3, 4]]
    np.testing.assert_allclose(leaving, (1 - stayer) * [1 / 4, 1 / 4, 1 / 2])
    process = fit.process()
    assert process.transition_matrix(2).loc["a", "a"] == pytest.approx(1 / 5 + 4 / 5 * 11 / 16)
    assert process.transition_matrix(np.inf).loc["a", "a"] == pytest.approx(1 / 5 + 4 / 5 * 2 / 3)


def test_frydmans_closed_form():
    frame, T = waves(missing=0), 5
    fit, paths = sj.MoverStayer().fit(sj.Panel(frame)), frame.groupby("id")["state"]
    counts = sj.Panel(frame).transition_counts()
    for state in fit.states:
        starts = paths.first() == state
        constant = (starts & (paths.nunique() == 1)).sum()
        a, g = counts.loc[state, state] - T * constant, starts.sum() - constant
        b = counts.loc[state].sum() - counts.loc[state, state]

        def score(m, a=a, b=b, g=g):
            return a / m - b / (1 - m) + g * T * m ** (T - 1) / (1 - m**T)

        m = brentq(score, 0.01, 0.9)
        assert fit.movers.loc[state, state] == pytest.approx(m, abs=1e-7)
        assert fit.stayers[state] == pytest.approx(1 - g / starts.sum() / (1 - m**T), abs=1e-7)


PATHS, TIMES = ("aaaa", "abba", "babc", "ac", "bb"), (0, 0.7, 2.0, 2.4)
RATES = {"a->b": 0.6, "b->a": 0.4, "a->c": 0.1, "b->c": 0.3}
LOG_RATES = {f"{move}:Intercept": math.log(rate) for move, rate in RATES.items()}


def chances(factors):
    """Of each path, with each state's rates multiplied by its factor, and exact entry to c."""
    Q = np.array([[-0.7, 0.6, 0.1], [0.4, -0.7, 0.3], [0, 0, 0]]) * np.append(factors, 0)[:, None]
    result = np.ones(len(PATHS))
    for i, path in enumerate(PATHS):
        for gap, (r, s) in zip(np.diff(TIMES), itertools.pairwise(path), strict=False):
            result[i] *= (expm(gap * Q) @ (Q if s == "c" else np.eye(3)))[
                "ab".index(r), "abc".index(s)
            ]
    return result


@pytest.mark.parametrize("generalised", [False, True])
def test_continuous_time_against_a_sum_over_classes(generalised):
    model = sj.ContinuousMoverStayer(ILLNESS, generalised=generalised, exact_entry="c")
    logits = {"stayers[a]:Intercept": math.log(1 / 4), "stayers[b]:Intercept": 0}
    share = np.array([0.2 if path[0] == "a" else 0.5 for path in PATHS])
    expected = share * chances([0, 0]) + (1 - share) * chances([1, 1])
    if generalised:
        expected = sum((0.8 if a else 0.2) / 2 * chances([a, b]) for a in (0, 1) for b in (0, 1))
    loglik = model.loglik(records(*PATHS, times=TIMES), LOG_RATES | logits)
    assert loglik == pytest.approx(np.log(expected).sum(), abs=1e-10)


def test_one_frailty_covers_a_whole_history():
    # With shape 2, the integral over z is a generalised Gauss-Laguerre sum.
    x, weights = np.polynomial.laguerre.laggauss(60)
    terms = np.array([w * u * chances([u / 2] * 2) for u, w in zip(x, weights, strict=True)])
    panel = records(*PATHS, times=TIMES)
    fit = at(sj.RateFrailty(ILLNESS, exact_entry="c"), panel, LOG_RATES | {"variance": 0.5})
    assert fit.loglik == pytest.approx(np.log(terms.sum(axis=0)).sum(), abs=1e-9)
    np.testing.assert_allclose(fit.posterior()["frailty"], x / 2 @ terms / terms.sum(axis=0))


@pytest.mark.parametrize("variance", [1e-9, 1e-3, 0.4, 3.0, 200.0])
@pytest.mark.parametrize("family", FRAILTIES)
def test_nodes_reproduce_the_mixed_poisson_probabilities(family, variance):
    counted = {"gamma": "negative_binomial", "compound_poisson": "polya_aeppli"}
    law = sj.CountLaw.from_moments(counted.get(family, f"poisson_{family}"), 1, 1 + variance)
    for load, moves in ((0.01, 0), (0.01, 4), (3, 1), (5, 40), (300, 0), (300, 200)):
        log_z, log_weights = nodes(FRAILTIES[family], math.log(variance), load, moves)
        total = exp(log_weights).value @ stats.poisson.pmf(moves, load * np.exp(log_z))
        assert total == pytest.approx(law.pmf(moves, load), rel=1e-9, abs=0)


@pytest.mark.parametrize("name", MODELS)
def test_derivatives(name):
    assert_exact_derivatives(MODELS[name].prepare(sj.Panel(waves(40)), Options()).likelihood)


def test_derivatives_where_steps_are_split_by_origin():
    frame = waves(300).pipe(lambda f: f.assign(x=np.sin(np.arange(len(f)))))
    model = sj.MoverStayer({"a->b": "~ x", "c->a": "~ x + z"})
    assert_exact_derivatives(model.prepare(sj.Panel(frame), Options()).likelihood)


@pytest.mark.parametrize("name", MODELS)
def test_the_form_of_the_data_changes_nothing(name, tmp_path):
    model, frame = MODELS[name], waves(250).assign(copies=lambda f: 1 + f["id"] % 2)
    twice = pd.concat([frame, frame.query("copies == 2").assign(id=lambda f: f["id"] + 1000)])
    twice = twice.assign(time=12 * twice["time"], z=2000 + twice["z"], id=-twice["id"])
    fit = model.fit(sj.Panel(frame), weights=sj.Frequency("copies"))
    other = model.fit(sj.Panel(twice.sample(frac=1, random_state=0)))
    assert other.loglik == pytest.approx(fit.loglik, abs=1e-7)
    effects = [key for key in fit.params.index if "Intercept" not in key]
    np.testing.assert_allclose(other.se[effects], fit.se[effects], rtol=1e-3)
    fit.save(tmp_path / "fit.json")
    loaded, question = (
        sj.load(tmp_path / "fit.json"),
        {"times": [2], "history": sj.Panel(frame[:20])},
    )
    assert loaded.summary() == fit.summary()
    pd.testing.assert_frame_equal(loaded.predict(**question), fit.predict(**question))


@pytest.mark.parametrize("name", MODELS)
def test_simulation_recovers_the_parameters_and_matches_the_process(name):
    fit, rows = MODELS[name].fit(sj.Panel(waves())), {"x": [0, 1, 0, 1], "z": [0, 0, 2, 2]}
    start = {"a": 0.4, "b": 0.3, "c": 0.3}
    panel = fit.simulate(2400, times=range(5), start=start, newdata=rows, seed=1)
    assert len(panel) == 2400 * 5
    again = MODELS[name].fit(panel)
    assert (abs(again.params - fit.params) < 3.5 * again.se).all()
    for _, state in sj.diagonal_table(panel, {"truth": fit}, level=0.9999).groupby("state"):
        assert state.eval("lower < truth < upper").all()


def test_intervals_under_a_frailty_allow_for_its_variance():
    fit = sj.RateFrailty("a<->b<->c").fit(sj.Panel(waves(150)))
    row = fit.predict(times=[4], start="a").iloc[0]

    def staying(coefficients):
        process = fit.process_from(Predictors(fit.held_still(), coefficients[None]))
        return process.occupancies(np.eye(3)[0], np.array([4.0]))[0, :, 0]

    direct = fit.derived(staying, {}, "logit").iloc[0]
    assert (row["lower"], row["upper"]) == pytest.approx((direct["lower"], direct["upper"]), 1e-4)
    with pytest.raises(sj.ModelError, match="finite time"):
        fit.process().time_in_state(start="a")


def test_with_everyone_alike_the_model_is_multistate():
    panel = sj.Panel(waves(150))
    frailty, markov = (
        kind("a<->b<->c", "~ x").fit(panel) for kind in (sj.RateFrailty, sj.MultiState)
    )
    test, general = sj.stayers_test(frailty), sj.lr_test(markov, frailty)
    assert (test.statistic, test.pvalue) == pytest.approx((general.statistic, general.pvalue), 1e-5)
    assert test.pvalue == pytest.approx(stats.chi2.sf(test.statistic, 1) / 2)
    with pytest.raises(sj.ModelError, match="no special case"):
        sj.lr_test(frailty, sj.ContinuousMoverStayer("a<->b<->c", "~ x").fit(panel))


def test_the_bootstrap_and_subjects_who_lack_a_covariate():
    frame = waves(120).assign(z=lambda f: f["z"].where((f["id"] > 4) & (f["time"] == 0)))
    with pytest.warns(sj.SojournWarning, match="missing value of z and no earlier one"):
        fit = sj.MoverStayer(stayers="~ z").fit(sj.Panel(frame))
    kept = sj.Panel(frame.query("id > 4"))
    plain, booted = sj.stayers_test(sj.MoverStayer().fit(kept)), sj.stayers_test(fit, replicates=9)
    assert sj.stayers_test(fit).statistic == pytest.approx(plain.statistic)
    assert (booted.df, booted.pvalue) == (4, 0.1)
    assert booted.statistic > plain.statistic


def test_states_with_no_share_of_stayers():
    paths = ["aaaa"] * 6 + ["aabb", "abba", "abab", "aabc", "aac", "abbb", "aaab"] * 3
    fit = sj.MoverStayer().fit(records(*paths))
    assert fit.stayers.isna().tolist() == [False, True, True]
    assert fit.movers.loc["c"].tolist() == [0, 0, 1]
    assert [note.split(",")[0] for note in fit.notes] == [
        "Nobody leaves 'c'",
        "Nobody starts in 'b'",
    ]


@pytest.mark.parametrize(
    ("model", "paths", "message"),
    [
        (sj.MoverStayer(), ("ab", "aa", "ba"), "Two waves identify the matrix"),
        (sj.RateFrailty("a<->b"), ("ab", "aa", "ba"), "Two waves identify the matrix"),
        (sj.ContinuousMoverStayer("a<->b"), ("aaa", "bbb"), "Nobody changes state"),
        (sj.MoverStayer(transitions="a->b"), ("aba",), "absorbing state 'b'"),
        (sj.MoverStayer(stayers="~ educ"), ("aba",), "no column 'educ'"),
    ],
)
def test_what_the_data_cannot_give(model, paths, message):
    with pytest.raises(sj.DataError, match=message):
        model.fit(records(*paths))


def test_bad_descriptions():
    with pytest.raises(sj.ModelError, match="Keep the intercept"):
        sj.MoverStayer(stayers="~ 0 + z")
    with pytest.raises(sj.ModelError, match="no frailty 'normal'"):
        sj.RateFrailty(family="normal")
