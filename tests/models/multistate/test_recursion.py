"""The recursion against sums over every path, closed forms and numerical derivatives."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import solve_ivp
from scipy.linalg import expm
from support import assert_exact_derivatives

import sojourn as sj
from sojourn.results.source import Options

RATES = {"a->b": 0.4, "b->a": 0.3, "a->c": 0.1, "b->c": 0.5}
VISITS = pd.DataFrame(
    {
        "id": [1] * 5 + [2] * 4 + [3] * 3,
        "time": [0, 0.7, 2.0, 2.6, 4.1, 0.5, 1.5, 3.0, 3.5, 1.0, 1.2, 4.0],
        "state": ["a", "b", "alive", "a", "c", "b", "b", "a", "alive", "alive", "b", "c"],
        "how": [1, 1, 2, 2, 3, 1, 2, 3, 1, 1, 1, 1],
        "x": [0.3, -1, 0.5, 2, 0, 1, 0.1, -0.4, 0.8, -2.1, 1.1, 0.6],
        "sure": [0, 0, 1, 0, 0, 1, 0, 0, 0, 0, 1, 0],
    }
)
EVERYTHING = sj.MultiState(
    list(RATES),
    "~ x",
    observation_type="how",
    censored={"alive": ["a", "b"]},
    cuts=[1.5],
    hidden=sj.Misclassified(
        "a<->b", "~ x", initial=["a", "b"], initial_formula="~ x", known="sure"
    ),
)


def visits(times, states, **columns):
    return sj.Panel(pd.DataFrame({"id": 1, "time": times, "state": states, **columns}))


def intercepts(rates):
    return {f"{move}:Intercept": math.log(rate) for move, rate in rates.items()}


def generator(rates):
    q = np.zeros((3, 3))
    for move, rate in rates.items():
        q["abc".index(move[0]), "abc".index(move[-1])] = rate
    return q - np.diag(q.sum(axis=1))


def values_for(model, panel, seed=0):
    keys = model.prepare(panel, Options()).likelihood.layout.keys
    return dict(zip(keys, np.random.default_rng(seed).normal(-0.4, 0.5, len(keys)), strict=True))


def path_weights(rows, values):
    """The joint probability of every sequence of true states, from the definitions."""

    def odds(name, x, late=False):
        level = values[f"{name}:Intercept"] + values[f"{name}:x"] * x
        return math.exp(level + late * values.get(f"{name}:period[2]", 0))

    def reading(row):
        shown = np.array([s == row.state or (row.state == "alive" and s != "c") for s in "abc"])
        up, down = odds("error[a->b]", row.x), odds("error[b->a]", row.x)
        matrix = np.array([[1, up, 0], [down, 1, 0], [0, 0, 1]])
        return 1.0 * shown if row.sure else matrix @ shown / matrix.sum(axis=1)

    def kernel(before, row):
        edges = [before.time, *[1.5] * (before.time < 1.5 < row.time), row.time]
        matrix = np.eye(3)
        for begin, end in itertools.pairwise(edges):
            q = generator({move: odds(move, before.x, begin >= 1.5) for move in RATES})
            matrix = matrix @ expm((q * np.eye(3) if row.how == 2 else q) * (end - begin))
        jumps = q - q * np.eye(3)
        return matrix @ {1: np.eye(3), 2: np.eye(3) + jumps, 3: jumps}[row.how]

    rows = list(rows.itertuples())
    start = np.array([1, odds("initial[b]", rows[0].x), 0])
    start = np.ones(3) if rows[0].sure else start / start.sum()
    readings, kernels = map(reading, rows), [kernel(*pair) for pair in itertools.pairwise(rows)]
    weights = start * next(readings)
    for matrix, own in zip(kernels, readings, strict=True):
        weights = weights[..., None] * matrix * own
    return weights


def test_every_feature_at_once_agrees_with_a_sum_over_all_paths():
    panel = sj.Panel(VISITS)
    values = values_for(EVERYTHING, panel)
    fit = EVERYTHING.fit(panel, fixed=values)
    weights = [path_weights(rows, values) for _, rows in VISITS.groupby("id")]
    assert fit.loglik == pytest.approx(sum(np.log(w.sum()) for w in weights), abs=1e-10)
    chances = [
        np.moveaxis(w, j, 0).reshape(3, -1).sum(1) / w.sum() for w in weights for j in range(w.ndim)
    ]
    np.testing.assert_allclose(fit.posterior()["probability"], np.ravel(chances), atol=1e-10)
    best = np.concatenate([np.unravel_index(w.argmax(), w.shape) for w in weights])
    assert fit.viterbi()["state"].cat.codes.tolist() == best.tolist()


@pytest.mark.parametrize(
    "model",
    [
        EVERYTHING,
        sj.MultiState(
            list(RATES),
            "~ x",
            observation_type="how",
            censored="alive",
            phases={"a": 3},
            known_start=False,
        ),
        sj.MultiState(
            list(RATES),
            {"a->b": "~ log(time)", "b->c": "~ time + x"},
            exact_entry="c",
            censored="alive",
            advancing="time",
            phases="b",
            hidden=sj.Misclassified("a<->b", origin=0),
        ),
    ],
)
def test_derivatives_are_exact(model):

    assert_exact_derivatives(model.prepare(sj.Panel(VISITS), Options()).likelihood)


def test_derivatives_are_exact_for_exact_times_and_for_very_fast_rates():
    seen = sj.Panel(VISITS.replace({"state": {"alive": "a"}}).assign(how=lambda f: f.how % 3 + 1))
    assert_exact_derivatives(
        sj.MultiState(list(RATES), "~ x", observation_type="how")
        .prepare(seen, Options())
        .likelihood
    )
    prepared = sj.MultiState(
        list(RATES), hidden=sj.Misclassified("a<->b"), censored="alive"
    ).prepare(sj.Panel(VISITS), Options())
    prepared.likelihood.start[:2] = np.log([300.0, 200.0])
    assert_exact_derivatives(prepared.likelihood)


def test_misclassification_by_hand():
    # Well stays well over the gap with chance 1/2. Well reads as ill 1 in 5; ill as well 1 in 10.
    model = sj.MultiState("well->ill", hidden=sj.Misclassified("well<->ill", initial={"well": 1}))
    values = intercepts(
        {"well->ill": math.log(2), "error[well->ill]": 1 / 4, "error[ill->well]": 1 / 9}
    )
    fit = model.fit(visits([0, 1], ["well", "ill"]), fixed=values)
    assert math.exp(fit.loglik) == pytest.approx(4 / 5 * (1 / 2 * 1 / 5 + 1 / 2 * 9 / 10))
    np.testing.assert_allclose(fit.posterior()["probability"], [1, 0, 2 / 11, 9 / 11])
    predicted = fit.predict(times=[0, 1], history=fit.source.data)
    np.testing.assert_allclose(predicted["estimate"], [2 / 11, 9 / 11, 1 / 11, 10 / 11])


def test_a_censored_first_visit_can_give_each_of_its_states_weight_one_as_in_msm():
    model, p = (
        sj.MultiState(list(RATES), censored="alive", initial=False),
        expm(2 * generator(RATES)),
    )
    loglik = model.loglik(visits([0, 2], ["alive", "b"]), intercepts(RATES))
    assert loglik == pytest.approx(np.log(p[0, 1] + p[1, 1]))


def test_an_exact_transition_after_a_cut_allows_no_excursion_unlike_msm():
    model = sj.MultiState("a<->b", exact_times=True, cuts=[1])
    values = intercepts({"a->b": 2, "b->a": 5}) | {
        "a->b:period[2]": math.log(1.5),
        "b->a:period[2]": 0,
    }
    assert model.loglik(visits([0, 3], ["a", "b"]), values) == pytest.approx(
        -2 - 3 * 2 + math.log(3)
    )


def test_a_known_state_gives_the_others_weight_zero_unlike_msm():
    hidden = sj.Hidden({"a": "poisson", "b": "poisson"}, initial={"a": 1}, known="truth")
    values = intercepts({"a->b": math.log(2), "state[a]": 1, "state[b]": 3})
    loglik = sj.MultiState("a->b", hidden=hidden).loglik(
        visits([0, 1], [0, 2], truth=[None, "b"]), values
    )
    assert loglik == pytest.approx(-1 + math.log(1 / 2) + (2 * math.log(3) - 3 - math.log(2)))


def test_a_known_first_state_overrides_the_initial_distribution():
    hidden = sj.Misclassified("a<->b", initial={"a": 1}, first_known=True)
    values = intercepts({"a->b": 1, "error[a->b]": 1 / 4, "error[b->a]": 1 / 4})
    loglik = sj.MultiState("a->b", hidden=hidden).loglik(visits([0, 1], ["b", "b"]), values)
    assert loglik == pytest.approx(math.log(4 / 5))


def test_initial_chances_by_subject_are_a_formula_with_fixed_terms():
    hidden = sj.Misclassified("a<->b", initial=["a", "b"], initial_formula="~ odds")
    values = intercepts({"a->b": math.log(2), "error[a->b]": 1 / 4, "error[b->a]": 1 / 9})
    values |= {"initial[b]:Intercept": 0, "initial[b]:odds": 1}
    panel = visits([0, 1], ["a", "b"], odds=math.log(0.3 / 0.7))
    expected = 0.7 * 4 / 5 * (1 / 2 * 1 / 5 + 1 / 2 * 9 / 10) + 0.3 * 1 / 10 * 9 / 10
    loglik = sj.MultiState("a->b", hidden=hidden).loglik(panel, values)
    assert loglik == pytest.approx(math.log(expected))


def test_two_phases_by_hand():
    onward, first, second, time = 0.7, 0.2, 0.05, 3.0
    values = intercepts({"1a->1b": onward, "1a->2": first, "1b->2": second})
    in_first = math.exp(-(onward + first) * time)
    in_second = onward * (math.exp(-second * time) - in_first) / (onward + first - second)
    for scheme in ({"exact_entry": 2}, {"exact_times": True}):
        loglik = sj.MultiState("1->2", phases=1, **scheme).loglik(visits([0, time], [1, 2]), values)
        assert loglik == pytest.approx(math.log(in_first * first + in_second * second))


def test_late_entry_is_conditional_on_surviving_from_the_origin():
    hidden = sj.Misclassified("a->b", initial={"a": 1}, origin=50)
    values, q = intercepts(RATES | {"error[a->b]": 1 / 4}), generator(RATES)
    alive = expm(3 * q)[0] * [1, 1, 0]
    expected = (alive / alive.sum() * [1 / 5, 1, 0]) @ expm(q) @ [4 / 5, 0, 0]
    loglik = sj.MultiState(list(RATES), hidden=hidden).loglik(visits([53, 54], ["b", "a"]), values)
    assert loglik == pytest.approx(math.log(expected))


SLOPES = {"a->b": 0.3, "b->a": -0.2, "a->c": 0.5, "b->c": 0.1}


def rates_at(age):
    return generator({move: rate * math.exp(SLOPES[move] * age) for move, rate in RATES.items()})


def solved(begin, end):
    """P and its integral, by an ODE solver."""

    def slope(age, y):
        return np.concatenate([(y[:9].reshape(3, 3) @ rates_at(age)).ravel(), y[:9]])

    start = np.append(np.eye(3), np.zeros(9))
    return (
        solve_ivp(slope, (begin, end), start, "LSODA", rtol=1e-11, atol=1e-13)
        .y[:, -1]
        .reshape(2, 3, 3)
    )


def test_smooth_rates_agree_with_an_ode_solver():
    values = intercepts(RATES) | {f"{move}:age": slope for move, slope in SLOPES.items()}
    panel = visits([0, 12, 30], ["a", "b", "c"], age=[1, 2, 3.5])
    exact = np.log(solved(1, 2)[0][0, 1] * (solved(2, 3.5)[0] @ rates_at(3.5))[1, 2])

    def model(steps):
        return sj.MultiState(
            list(RATES), "~ age", exact_entry="c", advancing={"age": 1 / 12}, steps=steps
        )

    monthly = {k: v - math.log(12) * k.endswith("Intercept") for k, v in values.items()}
    errors = [abs(model(n).loglik(panel, monthly) + math.log(12) - exact) for n in (8, 16, 128)]
    assert errors[0] / errors[1] == pytest.approx(4, rel=0.15)
    assert errors[2] < 1e-5
    fit = model(None).fit(panel, fixed=monthly)
    assert abs(fit.loglik + math.log(12) - exact) < 0.01
    process, (matrix, stays) = fit.process(age=1), solved(1, 5)
    np.testing.assert_allclose(process.transition_matrix(48), matrix, atol=1e-6)
    np.testing.assert_allclose(process.time_in_state(48, start="a") / 12, stays[0], atol=1e-5)
    np.testing.assert_allclose(
        process.starting_at(12).transition_matrix(18), solved(2, 3.5)[0], atol=1e-6
    )
    lifetime = solved(1, 16)[1][0, :2]
    np.testing.assert_allclose(process.time_in_state(start="a")[:2] / 12, lifetime, rtol=2e-5)
    expectancy = fit.life_expectancy([1], start="a", per_time=1 / 12)["estimate"] / 12
    np.testing.assert_allclose(expectancy, [*lifetime, lifetime.sum()], rtol=2e-5)


@pytest.mark.parametrize("shape", [0.4, 2.5])
def test_a_weibull_rate_is_right_from_time_zero(shape):
    model = sj.MultiState("a->c", "~ log(time)", exact_entry="c", advancing="time", steps=12)
    values = {"a->c:Intercept": math.log(shape), "a->c:log(time)": shape - 1}
    fit = model.fit(visits([0, 0.5, 2], ["a", "a", "c"]), fixed=values)
    assert fit.loglik == pytest.approx(math.log(shape * 2 ** (shape - 1)) - 2**shape, abs=1e-4)
    process = fit.process(time=0)
    assert process.time_in_state(start="a")["a"] == pytest.approx(
        math.gamma(1 + 1 / shape), rel=1e-4
    )
    assert fit.process(time=1).transition_matrix(1).loc["a", "a"] == pytest.approx(
        math.exp(1 - 2**shape), rel=1e-5
    )
    deaths = process.simulate(4000, [0, 0.3, 1], start="a", exact_entry="c", seed=1).query(
        "state == 'c'"
    )
    for time in (0.1, 0.6):
        assert (deaths["time"] < time).sum() / 4000 == pytest.approx(
            -math.expm1(-(time**shape)), abs=0.025
        )


def test_a_subject_with_a_hundred_thousand_visits():
    rng, rates = np.random.default_rng(0), {"a->b": 0.05, "b->a": 0.1}
    frame = sj.ContinuousProcess(rates).simulate(1, np.arange(100_000), start="a", seed=rng)
    true = frame["state"].cat.codes.to_numpy()
    frame["state"] = np.array(["a", "b"])[true ^ (rng.random(len(true)) < 0.1)]
    model = sj.MultiState(list(rates), hidden=sj.Misclassified("a<->b", initial={"a": 1}))
    fit = model.fit(sj.Panel(frame), control=sj.Control(restarts=0))
    truth = pd.Series(intercepts(rates | {"error[a->b]": 1 / 9, "error[b->a]": 1 / 9}))
    assert fit.loglik < -30_000
    assert ((fit.params - truth).abs() < 4 * fit.se).all()
    assert (fit.viterbi()["state"].cat.codes == true).mean() > 0.93


def test_a_jump_across_many_states_keeps_its_tiny_probability():
    chain = [f"{i}->{i + 1}" for i in range(20)]
    model = sj.MultiState(chain, censored={"top": [19, 20]})
    loglik = model.loglik(visits([0, 0.01], [0, "top"]), intercepts(dict.fromkeys(chain, 1.0)))
    tail = sum(math.exp(-0.01) * 0.01**k / math.factorial(k) for k in range(19, 30))
    assert loglik == pytest.approx(math.log(tail), abs=1e-9)
