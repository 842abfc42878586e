import itertools
import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.integrate import quad
from scipy.special import expit
from support import assert_exact_derivatives

import sojourn as sj
from sojourn.cli import main
from sojourn.results.source import Options

TRUTH = {"Intercept": -0.4, "x": 0.7, "g": 0.5, "log_psi": 1.3, "log_psi:g": -1.9, "log_psi2": 0.8}
MODELS = [(order, random) for order in range(3) for random in (False, True)]


def waves(n=150, length=5, missing=0.25, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {"id": np.repeat(np.arange(n), length), "time": np.tile(np.arange(length), n)}
    )
    frame["g"], frame["x"] = frame["id"] % 2, rng.normal(size=len(frame))
    lasting = np.repeat(rng.normal(0, 1.5, n), length)
    state = rng.random(len(frame)) < expit(0.7 * frame["x"] + lasting)
    return frame.assign(state=np.where(rng.random(len(frame)) < missing, np.nan, state))


def model_of(order, random):
    return sj.MarginalLogit(
        "~ x + g", order=order, random_intercept=random, dependence="~ g" if order else "~ 1"
    )


def cells(a, b, psi):
    """The textbook root of the quadratic."""
    s = 1 + (psi - 1) * (a + b)
    both = (s - np.sqrt(s**2 - 4 * psi * (psi - 1) * a * b)) / (2 * (psi - 1))
    return np.array([[1 - a - b + both, b - both], [a - both, both]])


def chance_of(ys, theta, psi, psi2, order):
    chance = theta[0] if ys[0] else 1 - theta[0]
    for t in range(1, len(ys)):
        row = np.array([1 - theta[t], theta[t]])
        if order:
            row = cells(theta[t - 1], theta[t], psi)[ys[t - 1]]
        if order == 2 and t > 1:
            column = cells(theta[t - 2], theta[t - 1], psi)[:, ys[t - 1]]
            row = cells(column[1] / column.sum(), row[1] / row.sum(), psi2)[ys[t - 2]]
        chance *= row[ys[t]] / row.sum()
    return chance


@pytest.mark.parametrize(("order", "random"), MODELS)
def test_likelihood_equals_enumeration(order, random):
    frame, total = waves(6, missing=0.4, seed=3), 0.0
    for _, own in frame.groupby("id"):
        eta, g = (-0.4 + 0.7 * own["x"] + 0.5 * own["g"]).to_numpy(), own["g"].iloc[0]
        paths = list(
            itertools.product(*((0, 1) if np.isnan(y) else (int(y),) for y in own["state"]))
        )

        def given(v, eta=eta, g=g, paths=paths):
            psi = np.exp(1.3 - 1.9 * g)
            return sum(chance_of(ys, expit(eta + v), psi, np.exp(0.8), order) for ys in paths)

        mixed = quad(lambda v: given(v) * np.exp(-(v**2) / 2), -7, 7)[0] if random else None
        total += np.log(mixed / np.sqrt(2 * np.pi) if random else given(0.0))
    model, panel = model_of(order, random), sj.Panel(frame)
    values = {
        key: TRUTH.get(key, 0.0) for key in model.prepare(panel, Options()).likelihood.layout.keys
    }
    assert model.loglik(panel, values) == pytest.approx(total, abs=1e-7)


@pytest.mark.parametrize(("order", "random"), MODELS)
def test_derivatives(order, random):
    assert_exact_derivatives(
        model_of(order, random).prepare(sj.Panel(waves(40, 7, 0.4)), Options()).likelihood
    )


def pairs(counts):
    states = np.repeat([[0, 0], [0, 1], [1, 0], [1, 1]], counts, axis=0)
    person, time = np.indices(states.shape).reshape(2, -1)
    return sj.Panel({"id": person, "time": time, "state": states.ravel()})


def test_two_waves_by_hand():
    # Saturated: the margins are 30/100 and 40/100, and psi is 50 * 20 / (20 * 10).
    fit = sj.MarginalLogit("~ time").fit(pairs([50, 20, 10, 20]))
    assert np.exp(fit.params).tolist() == pytest.approx([3 / 7, (4 / 6) / (3 / 7), 5])
    assert fit.se["log_psi"] ** 2 == pytest.approx(1 / 50 + 1 / 20 + 1 / 10 + 1 / 20, rel=1e-4)
    assert fit.loglik == pytest.approx(50 * np.log(0.5) + 40 * np.log(0.2) + 10 * np.log(0.1))
    assert fit.risk({"time": [0, 1]})["estimate"].tolist() == pytest.approx([0.3, 0.4])


@pytest.mark.parametrize(
    ("formula", "counts"),
    [("~ 1", [60, 0, 0, 40]), ("~ time", [60, 0, 0, 40]), ("~ time", [50, 10, 0, 40])],
)
def test_psi_is_infinite_when_nobody_moves_back(formula, counts):
    with pytest.warns(sj.SojournWarning, match="infinity"):
        fit = sj.MarginalLogit(formula).fit(pairs(counts))
    assert [(p.kind, p.params) for p in fit.problems] == [("boundary", ("log_psi",))]
    assert fit.params["Intercept"] == pytest.approx(np.log(40 / 60), abs=1e-4)
    assert fit.se["Intercept"] == pytest.approx(np.sqrt(1 / 60 + 1 / 40), rel=0.01)


def test_variance_at_zero():
    panel = pairs([20, 30, 30, 20])
    with pytest.warns(sj.SojournWarning, match=r"exp\(log_var\) is estimated at 0"):
        fit = sj.MarginalLogit(order=0, random_intercept=True).fit(panel)
    assert sj.lr_test(sj.MarginalLogit(order=0).fit(panel), fit).pvalue == 1


def test_row_order_labels_units_and_weights():
    frame, model = waves(), sj.MarginalLogit("~ x + g", order=2)
    fit = model.fit(sj.Panel(frame))
    other = frame.sample(frac=1, random_state=0).assign(
        time=lambda f: 2001 + 2 * f["time"],
        state=lambda f: f["state"].map({0: "control", 1: "case"}),
    )
    pd.testing.assert_series_equal(model.fit(sj.Panel(other)).params, fit.params)
    flipped = sj.MarginalLogit("~ x + g", order=2, event=0).fit(sj.Panel(frame))
    np.testing.assert_allclose(flipped.params * [-1, -1, -1, 1, 1], fit.params, atol=1e-7)
    weighted = model.fit(sj.Panel(frame.assign(n=1 + frame["g"])), weights=sj.Frequency("n"))
    twice = model.fit(
        sj.Panel(pd.concat([frame, frame[frame["g"] == 1].assign(id=lambda f: -f["id"])]))
    )
    np.testing.assert_allclose([weighted.params, weighted.se], [twice.params, twice.se], rtol=1e-5)
    assert weighted.n_obs == twice.n_obs


def test_covariates_of_absent_waves():
    frame = waves().assign(
        age=lambda f: 50 + f["id"] / 7 + 2 * f["time"], year=lambda f: f["time"] ** 2
    )
    frame["group"] = pd.Categorical(frame["g"].map({0: "z", 1: "a"}), ["z", "a"])
    whole, absent = sj.Panel(frame), sj.Panel(frame.dropna())
    model = sj.MarginalLogit("~ group + age + year + time")
    pd.testing.assert_series_equal(model.fit(absent).params, model.fit(whole).params)
    with pytest.raises(
        sj.DataError, match=r"needs 'x' at a missing wave.*rows \d+.*fill='previous'"
    ):
        sj.MarginalLogit("~ x").fit(absent)
    carried = frame.assign(x=frame["x"].where(frame["state"].notna()).ffill())
    fit = sj.MarginalLogit("~ x", fill="previous").fit(absent)
    assert fit.loglik == pytest.approx(sj.MarginalLogit("~ x").fit(sj.Panel(carried)).loglik)
    assert any("'x' takes its last value" in note for note in fit.notes)


def test_a_missing_covariate_costs_only_the_outcomes_before_its_first_value():
    frame, model = waves(missing=0), sj.MarginalLogit("~ g")
    lacking = frame.assign(g=frame["g"].mask(frame.index.isin([0, 2])))
    with pytest.warns(sj.SojournWarning, match="missing value of g and no earlier one: row 0"):
        fit = model.fit(sj.Panel(lacking))
    assert fit.loglik == pytest.approx(model.fit(sj.Panel(frame.drop(index=0))).loglik)


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("state", 2, "two values.*'2' at row 7"),
        ("time", 2.4, "Unequal time steps.*rows 6 and 7"),
        ("time", 1e9, "missing waves"),
    ],
)
def test_bad_rows_are_named(column, value, message):
    frame = waves(missing=0).astype({"time": float})
    frame.loc[7, column] = value
    with pytest.raises(sj.DataError, match=message):
        sj.MarginalLogit().fit(sj.Panel(frame))


def test_models_that_cannot_be_fitted():
    with pytest.raises(sj.DataError, match="3 or more outcomes"):
        sj.MarginalLogit(order=2).fit(pairs([5, 5, 5, 5]))
    with pytest.raises(sj.DataError, match="variance is infinite"):
        sj.MarginalLogit(random_intercept=True).fit(pairs([5, 0, 0, 5]))
    for options in ({"order": 3}, {"order": 0, "dependence": "~ x"}, {"fill": "mean"}):
        with pytest.raises(sj.ModelError):
            sj.MarginalLogit(**options)


def fixed_at(order, random, panel):
    model = model_of(order, random)
    keys = model.prepare(panel, Options()).likelihood.layout.keys
    return model.fit(panel, fixed={key: TRUTH.get(key, 0.0) for key in keys})


@pytest.mark.parametrize(("order", "random"), MODELS)
def test_predictions_equal_enumeration(order, random):
    fit = fixed_at(order, random, sj.Panel(waves(20)))
    nodes, weights = np.polynomial.hermite_e.hermegauss(30 if random else 1)
    paths = np.array([(1, *rest) for rest in itertools.product((0, 1), repeat=3)])
    chances = np.array(
        [
            sum(
                w * chance_of(ys, expit([0.3 + v] * 4), np.exp(1.3), np.exp(0.8), order)
                for v, w in zip(nodes, weights / weights.sum(), strict=True)
            )
            for ys in paths
        ]
    )
    assert fit.risk({"x": 1, "g": 0})["estimate"][0] == pytest.approx(chances.sum())
    chances /= chances.sum()
    table = fit.predict("occupancy", times=[0, 1, 2, 3], start=1, newdata={"x": 1, "g": 0})
    np.testing.assert_allclose(table.query("state == '1'")["estimate"], chances @ paths, atol=1e-7)
    process = fit.process(x=1, g=0)
    assert process.time_in_state(3, start=1)["1"] == pytest.approx(
        chances @ paths[:, :3].sum(axis=1)
    )
    assert process.expected_visits(3, start=1)["0"] == pytest.approx(
        chances @ (np.diff(paths) < 0).sum(axis=1)
    )
    assert process.passage_probabilities(3).loc["1", "0"] == pytest.approx(1 - chances[-1])
    drawn = (
        process.simulate(20_000, range(4), start=1, seed=1)["state"]
        .cat.codes.to_numpy()
        .reshape(-1, 4)
    )
    np.testing.assert_allclose(np.bincount(drawn[:, 1:] @ [4, 2, 1]) / 20_000, chances, atol=0.012)


@pytest.mark.parametrize("order", [0, 1, 2])
def test_predictions_follow_the_waves(order):
    model = sj.MarginalLogit(
        "~ time + x", order=order, dependence="~ factor(time)" if order else "~ 1"
    )
    values = {
        "Intercept": -1,
        "time": 0.6,
        "x": 0.5,
        "log_psi": 1.3,
        "log_psi:*": 0,
        "log_psi2": 0.8,
    }
    fit = model.fit(sj.Panel(waves(20)), fixed=dict(list(values.items())[: (3, 5, 6)[order]]))
    paths = np.array([(0, *rest) for rest in itertools.product((0, 1), repeat=3)])
    theta = expit(-1 + 0.6 * np.arange(4) + 0.5 * np.array([0, 0, 2, 2]))
    chances = np.array([chance_of(ys, theta, np.exp(1.3), np.exp(0.8), order) for ys in paths])
    path = {"time": [0, 2], "x": [0, 2]}
    table = fit.predict("occupancy", times=range(4), start=0, newdata={"time": 0}, path=path)
    np.testing.assert_allclose(
        table.query("state == '1'")["estimate"], chances @ paths / chances.sum()
    )


def test_nobody_changes_state():
    frame = waves(60, missing=0).assign(state=lambda f: f["id"] % 3 == 0)
    with pytest.warns(sj.SojournWarning) as caught:
        fit = sj.MarginalLogit("~ x").fit(sj.Panel(frame))
    assert (fit.problems[0].kind, fit.problems[0].params) == ("boundary", ("log_psi",))
    assert "infinit" in str(caught[0].message)


@pytest.mark.parametrize(("order", "random"), [(1, True), (2, False)])
def test_simulate_then_recover(order, random):
    panel = sj.Panel(waves(1500, missing=0.1))
    truth = fixed_at(order, random, panel)
    simulated = truth.simulate(seed=2)
    assert ((simulated.codes < 0) == (panel.codes < 0)).all()
    fit = truth.model.fit(simulated)
    assert ((fit.params - truth.params).abs() < 3.5 * fit.se).all()


def test_save_then_load(tmp_path):
    fit = model_of(2, True).fit(sj.Panel(waves(200, seed=4)))
    fit.save(tmp_path / "fit.json")
    loaded = sj.load(tmp_path / "fit.json")
    assert loaded.summary() == fit.without_data().summary()
    pd.testing.assert_frame_equal(loaded.risk({"x": 0, "g": 1}), fit.risk({"x": 0, "g": 1}))


def test_the_cohort_is_tuned_to_the_published_counts():
    counts = sj.ageing_cohort(409_680).transition_counts().to_numpy() / 40
    np.testing.assert_allclose(counts, [[7111, 1553], [202, 15627]], rtol=0.03)


def test_comparison_uses_the_same_outcomes():
    frame = waves(300, missing=0.1)
    with pytest.warns(sj.SojournWarning, match="both models explain the same"):
        result = sj.compare_marginal(sj.Panel(frame), "~ g + x + time")
    assert result.marginal.n_obs == result.transition.n_obs + result.marginal.n_subjects
    first = sj.Logistic("state ~ g + x + time").fit(frame.dropna().groupby("id").head(1))
    assert result.fit["loglik"][1] == pytest.approx(first.loglik + result.transition.loglik)
    assert result.fit["aic"][1] == pytest.approx(first.aic + result.transition.aic)
    assert result.efficiency["contrast"].unique().tolist() == ["overall", "g 1 vs 0"]


def test_comparison_shows_a_wrong_model():
    table = sj.compare_marginal(sj.ageing_cohort(3000), "~ sex").efficiency
    # Prevalence rises in this cohort, which a marginal model with no term in time cannot follow.
    assert not table.query("contrast == 'overall'")["agree"].iloc[1:].any()


def test_command(tmp_path):
    frame, path = waves(missing=0), str(tmp_path / "waves.csv")
    frame.to_csv(path, index=False)
    base = ["marginal", path, "--formula", "~ x + g"]
    record = json.loads(
        CliRunner().invoke(main, [*base, "--order", "2", "--test-terms", "--json"]).stdout
    )
    assert record["loglik"] == pytest.approx(
        sj.MarginalLogit("~ x + g", order=2).fit(sj.Panel(frame)).loglik
    )
    assert [row["term"] for row in record["terms"]["tables"]["Terms"]] == ["x", "g"]
    assert "Common estimands" in CliRunner().invoke(main, [*base, "--compare"]).stdout
    assert CliRunner().invoke(main, [*base, "--compare", "--order", "2"]).exit_code == 2
