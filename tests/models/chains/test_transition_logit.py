import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, log_expit
from support import assert_exact_derivatives, numerical_jacobian

import sojourn as sj
from sojourn.kernels.logit import LogitRows
from sojourn.results.source import Options

pytestmark = pytest.mark.filterwarnings("ignore:Left out .* unknown duration")


@pytest.fixture(scope="module")
def binary(waves):
    return waves.assign(state=(waves["state"] == "b").astype(int))


def test_two_by_two_tables_by_hand():
    cells = {(0, 0, 0): 30, (0, 0, 1): 10, (1, 0, 0): 20, (1, 0, 1): 20}
    cells |= {(0, 1, 0): 5, (0, 1, 1): 15, (1, 1, 0): 4, (1, 1, 1): 24}
    rows = [(i, t, c[1 + t], c[0], n) for i, (c, n) in enumerate(cells.items()) for t in (1, 0)]
    panel = sj.Panel(pd.DataFrame(rows, columns=["id", "time", "state", "x", "n"]))
    fit = sj.TransitionLogit("~ x").fit(panel, weights=sj.Frequency("n"))
    assert_allclose(np.exp(fit.params), [1 / 3, 3, 1 / 3, 1 / 2], rtol=1e-6)
    assert fit.se["0->1:x"] == pytest.approx(np.sqrt(1 / 30 + 1 / 10 + 1 / 20 + 1 / 20), rel=1e-4)
    assert_allclose(fit.probabilities(x=1)["estimate"], [1 / 2, 1 / 2, 1 / 7, 6 / 7], rtol=1e-6)
    original = fit.muenz_rubinstein()
    assert list(original.index) == ["0->0:Intercept", "0->0:x", "1->0:Intercept", "1->0:x"]
    assert_allclose(np.exp(original["estimate"]), [3, 1 / 3, 1 / 3, 1 / 2], rtol=1e-6)
    assert (original["lower"] < original["estimate"]).all()


def test_the_kernel_takes_groups_and_extreme_predictors():
    grouped = LogitRows(np.array([[2.0], [1.0]]), np.array([4.0]))(np.array([[0.3], [-1.0]]), 2)
    single = LogitRows.of_outcomes(np.array([0, 1, 1, 2]), 2)(np.tile([[0.3], [-1.0]], 4), 2)
    for ours, theirs in zip(grouped, single, strict=True):
        assert_allclose(ours[..., 0], theirs.sum(axis=-1))
    extreme = LogitRows.of_outcomes(np.array([0, 1, 0, 1]))(np.array([[900.0, 900, -900, -900]]), 2)
    assert_allclose(extreme[0], [-900, 0, 0, -900])


@pytest.mark.parametrize(
    "model",
    [
        sj.TransitionLogit({"a->b": "~ x", "a->c": "~ sex", "b->a": "~ x"}, order=2),
        sj.TransitionLogit("~ x", shared="~ sex + age"),
    ],
)
def test_derivatives(waves, model):
    assert_exact_derivatives(model.prepare(sj.Panel(waves), Options()).likelihood)


def test_without_covariates_it_is_the_chain(waves):
    logit, chain = (m.fit(sj.Panel(waves)) for m in (sj.TransitionLogit(), sj.MarkovChain()))
    assert logit.aic == pytest.approx(chain.aic)
    assert_allclose(logit.probabilities()["se"], chain.se, rtol=1e-4)
    ours, theirs = (f.predict(times=[3], start="a").iloc[:, -3:] for f in (logit, chain))
    assert_allclose(ours, theirs, rtol=1e-4)


def test_shared_effects_are_one_logistic_regression_on_the_last_state(binary):
    fit = sj.TransitionLogit(shared="~ x + sex").fit(sj.Panel(binary))
    pairs = binary.assign(next=binary.groupby("id")["state"].shift(-1)).dropna()
    design = np.column_stack(
        [pairs["state"] == 0, -1 * pairs["state"], pairs["x"], pairs["sex"] == "M"]
    )
    chances = 1 / (1 + np.exp(-design @ fit.params))
    assert list(fit.params.index[2:]) == ["to 1:x", "to 1:sex[M]"]
    assert_allclose((pairs["next"] - chances) @ design, 0, atol=1e-5)
    assert_allclose(
        fit.cov, np.linalg.inv(design.T * (chances * (1 - chances)) @ design), rtol=1e-3
    )
    stays = 1 / (1 + np.exp(fit.params["1->0:Intercept"] - 2 * fit.params["to 1:x"]))
    assert fit.process(x=2, sex="F").transition_matrix(1).iloc[1, 1] == pytest.approx(stays)


def test_destination_covariates_are_the_origin_ones_shifted(waves):
    shifted = waves.assign(x=waves.groupby("id")["x"].shift(-1), age=waves["age"] + 1)
    ahead = sj.TransitionLogit("~ x + age", covariates_at="destination").fit(sj.Panel(waves))
    behind = sj.TransitionLogit("~ x + age").fit(sj.Panel(shifted))
    assert_allclose(ahead.params, behind.params)
    assert_allclose(
        *(f.process(x=1, age=a).transition_matrix(3) for f, a in ((ahead, 60), (behind, 61)))
    )


def test_duration_is_unknown_in_a_first_run_and_after_a_gap():
    panel = sj.sequence_panel([*"aabbbab", None, *"bbaaab"])
    for known_start, origins in (
        (False, [2, 3, 4, 5, 10, 11, 12]),
        (True, [0, 1, 2, 3, 4, 5, 10, 11, 12]),
    ):
        prepared = sj.TransitionLogit("~ duration", known_start=known_start).prepare(
            panel, Options()
        )
        assert prepared.table.positions().tolist() == origins
    only_b = sj.TransitionLogit({"b->a": "~ duration"}).prepare(panel, Options())
    assert only_b.table.positions().tolist() == [0, 1, 2, 3, 4, 5, 10, 11, 12]
    assert only_b.equations[1].encoder.means == (1.0, 2.0)


@pytest.fixture(scope="module")
def evolving(binary):
    return sj.TransitionLogit("~ time + log(duration) + age + x", order=2).fit(sj.Panel(binary))


def enumerated(params, n_steps, x=lambda step: 0.5):
    """Occupancy of state 1 and entries to it over all paths from 1, 0 at time 1 and age 60."""
    occupancy = entries = 0.0
    for future in itertools.product([0, 1], repeat=n_steps):
        path, chance, lasted = [1, 0], 1.0, 1
        for step, state in enumerate(future):
            name = f"{path[-2]},{path[-1]}->{1 - path[-1]}"
            terms = {"Intercept": 1, "time": 1 + step, "log(duration)": np.log(lasted)}
            terms |= {"age": 60 + step, "x": x(step)}
            moves = 1 / (1 + np.exp(-sum(params[f"{name}:{t}"] * v for t, v in terms.items())))
            chance *= moves if state != path[-1] else 1 - moves
            lasted = lasted + 1 if state == path[-1] else 1
            path.append(state)
        occupancy += chance * path[-1]
        entries += chance * (np.diff(path) == 1).sum()
    return occupancy, entries


START = {"time": 1, "age": 60, "x": 0.5, "previous_states": 1}


@pytest.mark.filterwarnings("ignore:.*does not vary")
def test_time_age_duration_and_history_all_advance(evolving):
    process, (occupancy, entries) = evolving.process(**START), enumerated(evolving.params, 5)
    assert process.occupancy([5], 0).iloc[0, 1] == pytest.approx(occupancy)
    assert process.expected_visits(5, start=0)["1"] == pytest.approx(entries)
    frame = process.simulate(8000, [1, 3, 6], start=0, seed=0)
    assert (frame["state"][2::3] == "1").mean() == pytest.approx(occupancy, abs=0.02)
    changing = evolving.predict(
        times=[4], start=0, newdata=START, path={"time": [0, 2], "x": [-1, 2]}
    )
    expected = enumerated(evolving.params, 4, lambda step: 2 if step >= 2 else -1)[0]
    assert changing["estimate"][1] == pytest.approx(expected)


def test_the_interval_of_an_advancing_prediction(binary):
    fit = sj.TransitionLogit("~ time + duration").fit(sj.Panel(binary))

    def logit(values):
        """After two steps from state 0, held for 3 waves at time 2."""
        b, c = values.reshape(2, 3)
        first, again, back = (
            1 / (1 + np.exp(-z)) for z in (b @ [1, 2, 3], b @ [1, 3, 4], c @ [1, 3, 1])
        )
        chance = first * (1 - back) + (1 - first) * again
        return np.log(chance / (1 - chance))

    slopes = numerical_jacobian(logit, fit.params.to_numpy())
    half = 1.959964 * np.sqrt(slopes @ fit.cov @ slopes) * np.array([0, -1, 1])
    found = fit.predict(times=[2], start=0, newdata={"time": 2, "duration": 3}).iloc[1, -3:]
    assert_allclose(
        found.astype(float), 1 / (1 + np.exp(-logit(fit.params.to_numpy()) - half)), rtol=1e-4
    )
    with pytest.raises(sj.DataError, match="needs a value for 'time'"):
        fit.process()
    with pytest.raises(sj.ModelError, match="Give a finite time"):
        fit.process(time=0).time_in_state(start=0)


def test_a_history_gives_the_time_and_duration(binary):
    fit = sj.TransitionLogit("~ time + duration").fit(sj.Panel(binary))
    found = fit.predict(times=[2], history=sj.sequence_panel([0, 0, 1, 1, 1]))
    expected = fit.process(time=4, duration=3).occupancy([2], 1).iloc[0]
    assert_allclose(found["estimate"], expected)


def test_simulated_panels_recover_a_fit_that_advances(binary):
    model = sj.TransitionLogit("~ age + duration", known_start=True)
    fit = model.fit(sj.Panel(binary))
    new = fit.simulate(3000, times=range(8), start=0, newdata={"age": [50, 60, 70]}, seed=2)
    assert new.table.column("age")[:3].tolist() == [50, 51, 52]
    for panel in (new, fit.simulate(seed=3)):
        refit = model.fit(panel)
        assert ((refit.params - fit.params).abs() < 3.5 * refit.se).all()


def test_a_lifetime_with_ageing_is_the_life_table():
    truth = sj.DiscreteProcess({"alive->dead": 0.2})
    frame = truth.simulate(400, range(8), start="alive", seed=0).assign(
        age=lambda f: f["time"] + f["id"] % 5
    )
    fit = sj.TransitionLogit("~ age").fit(sj.Panel(frame), fixed={"alive->dead:age": 0.1})
    surviving = 1 / (1 + np.exp(fit.params.iloc[0] + 0.1 * np.arange(3, 200)))
    found = fit.life_expectancy([3], start="alive")
    assert found["estimate"][0] == pytest.approx(0.5 + surviving.cumprod().sum())


def test_where_nobody_stays_the_odds_are_against_another_move():
    fit = sj.TransitionLogit().fit(sj.sequence_panel("abacabbaccabbc"))
    assert np.exp(fit.params["a->c:Intercept"]) == pytest.approx(2 / 3)
    assert "against another move: a->b" in " ".join(fit.notes)
    assert_allclose(fit.process().transition_matrix(1).loc["a"], [0, 0.6, 0.4], atol=1e-6)


def test_missing_covariates_cost_only_the_transitions_that_read_them(waves):
    frame = waves.assign(x=waves["x"].mask(waves["id"] == 0))
    reading = (
        (frame["id"] == 0) & (frame["state"] == frame["state"][0]) & (frame["time"] < 5)
    ).sum()
    origin = frame["state"][0]
    model = sj.TransitionLogit({f"{origin}->{'b' if origin == 'a' else 'a'}": "~ x"})
    with pytest.warns(
        sj.SojournWarning, match=r"missing value of x and no earlier one: those from row.*subject 0"
    ):
        assert model.fit(sj.Panel(frame)).n_obs == 1250 - reading


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"covariates_at": "end"}, "'origin' and 'destination'"),
        ({"formula": {"a->z": "~ x"}}, "formula for 'a->z'"),
        ({"formula": "~ state", "covariates_at": "destination"}, "outcome itself"),
        ({"formula": "~ height"}, "no column 'height'"),
        ({"shared": "~ 0 + sex"}, "intercept"),
        ({}, "needs two states"),
    ],
)
def test_bad_input(waves, options, message):
    with pytest.raises(sj.SojournError, match=message):
        sj.TransitionLogit(**options).fit(sj.Panel(waves)).muenz_rubinstein()


def test_the_binomial_kernel_is_exact_to_rounding():
    logits = np.append(np.geomspace(1e-9, 700, 500), 0.0) * np.resize([1, -1], 501)
    events, trials = np.resize([0.0, 0.0, 3.0, 3.0, 1.0], 501), np.full(501, 3.0)
    loglik, slopes, curvatures = LogitRows(events[None], trials)(logits[None].copy(), 2)
    yes, no, others = expit(logits), expit(-logits), trials - events
    assert_allclose(loglik, events * log_expit(logits) + others * log_expit(-logits), rtol=1e-14)
    assert_allclose(slopes[0], events * no - others * yes, rtol=1e-13)
    assert_allclose(curvatures[0], -trials * yes * no, rtol=1e-14)


@pytest.mark.parametrize(
    ("model", "n_subjects"), [(sj.TransitionLogit, 12_000), (sj.MarginalLogit, 1200)]
)
def test_what_advances_is_judged_from_every_wave(model, n_subjects):
    """With two moves each, every second move is a first one, over which `bent` looks steady."""
    subject, time = np.divmod(np.arange(3 * n_subjects), 3)
    state = np.random.default_rng(0).integers(2, size=len(time))
    frame = pd.DataFrame({"id": subject, "time": time, "state": state, "bent": (time - 1) ** 2})
    assert not model("~ bent").fit(sj.Panel(frame)).clock.advancing


@pytest.mark.filterwarnings("ignore:.*does not vary")  # just after a move, at order 2
@pytest.mark.parametrize(("order", "discount"), [(1, 0.0), (1, 0.05), (2, 0.0)])
def test_a_lifetime_with_durations_is_the_limit_of_long_times(waves, order, discount):
    dead = waves["state"].eq("c").groupby(waves["id"]).cummax()
    frame = waves.assign(state=waves["state"].mask(dead, "c"), time=2 * waves["time"])
    model = sj.TransitionLogit("~ x + log(duration)", order=order, known_start=True)
    process = model.fit(sj.Panel(frame)).process(x=0.5, duration=3)
    start, times = np.array([0.6, 0.3, 0.1]), np.array([600.0, np.inf])
    stays = process.stays(start, times, discount)[0, :, : 3 if discount else 2]
    for long, endless in (
        stays,
        process.occupancies(start, times)[0],
        process.entries(start, times)[0],
    ):
        assert_allclose(endless, long, rtol=1e-7, atol=1e-9)


def test_a_move_with_terms_of_its_own_is_never_the_reference():
    cells = {("b", 0): 30, ("c", 0): 10, ("b", 1): 20, ("c", 1): 20}
    pairs = [cell for cell, n in cells.items() for _ in range(n)]
    rows = [(i, t, s, x, -x) for i, (to, x) in enumerate(pairs) for t, s in enumerate("a" + to)]
    panel = sj.Panel(pd.DataFrame(rows, columns=["id", "time", "state", "x", "z"]))
    moves = ["a->b", "a->c"]
    fit = sj.TransitionLogit({"a->b": "~ x"}, transitions=moves).fit(panel)
    assert_allclose(np.exp(fit.params[["a->b:Intercept", "a->b:x"]]), [3, 1 / 3], rtol=1e-6)
    with pytest.raises(sj.ModelError, match="Nobody stays in 'a'"):
        sj.TransitionLogit({"a->b": "~ x", "a->c": "~ z"}, transitions=moves).fit(panel)
