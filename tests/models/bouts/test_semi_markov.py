"""Semi-Markov regression, against R's survival and by hand."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import assert_exact_derivatives, reference, shared

import sojourn as sj
from sojourn.processes.semi_markov.families import FAMILIES
from sojourn.results.source import Options


def case(name):
    found = reference("bouts", name)
    return sj.read_bouts(shared(found["data"])), found["model"], found["values"]


def assert_matches(fit, values, errors="se"):
    assert fit.loglik == pytest.approx(values["loglik"], abs=1e-5)
    assert_allclose(fit.params[list(values["params"])], list(values["params"].values()), atol=1e-4)
    assert_allclose(fit.se[list(values[errors])], list(values[errors].values()), rtol=1e-3)


def simulated(seed=0, n_records=12, n_bouts=40, **options):
    group = np.arange(n_records) % 2
    laws = {
        "a->b": sj.Duration("weibull", shape=1.5, scale=np.exp(0.3 * group)),
        "a->c": sj.Duration("weibull", shape=0.8, scale=2),
        "b->a": 1.0,
        "b->c": 0.5,
        "c->b": 0.5,
        "c->a": sj.Duration("gamma", shape=2, scale=0.5),
    }
    covariates = {"group": group, "copies": 1 + np.arange(n_records) % 3}
    return sj.simulate_bouts(laws, n_bouts=n_bouts, covariates=covariates, seed=seed, **options)


@pytest.mark.parametrize("family", ["exponential", "weibull", "lognormal"])
def test_asthma(family):
    bouts, model, values = case(f"asthma-{family}")
    model = sj.SemiMarkov(family, model["formula"])
    fit = model.fit(bouts, cluster=False)
    assert_matches(fit, values)
    assert fit.n_params == values["n_params"]
    if "se_cluster" in values:
        assert_matches(model.fit(bouts), values, "se_cluster")


def test_asthma_shared_effect():
    bouts, _, values = case("asthma-shared-effect")
    bouts = bouts.take(bouts.codes == bouts.states.index("optimal"))
    model = sj.SemiMarkov("exponential", "~ severity")
    one, free = (model.fit(bouts, equal=e, cluster=False) for e in ("*:severity", None))
    assert one.loglik == pytest.approx(values["loglik"], abs=1e-5)
    for term in ("Intercept", "severity"):
        key, theirs = f"optimal->suboptimal:{term}", f"optimal:{term}"
        assert one.params[key] == pytest.approx(values["params"][theirs], abs=1e-4)
        assert one.se[key] == pytest.approx(values["se"][theirs], rel=1e-3)
    effects = free.params[["optimal->suboptimal:severity", "optimal->unacceptable:severity"]]
    known = values["interaction"]
    assert free.loglik == pytest.approx(known["loglik"], abs=1e-5)
    assert np.diff(effects)[0] == pytest.approx(known["params"]["optimal:severity:dest"], abs=1e-4)
    test = sj.lr_test(one, free)
    assert (test.statistic, test.df) == pytest.approx((values["lr"], values["df"]), abs=1e-5)


def test_therapy_proportional():
    bouts, _, values = case("therapy-proportional-weibull")
    fit = sj.SemiMarkov("weibull", kind="proportional", grid="exact").fit(bouts, cluster=False)
    assert_matches(fit, values)
    chances = fit.jump_probabilities().set_index("transition")["estimate"]
    assert chances.to_dict() == pytest.approx(values["probabilities"], abs=1e-6)
    test = sj.lr_test(fit, sj.SemiMarkov("weibull", grid="exact").fit(bouts, cluster=False))
    assert (test.statistic, test.df) == pytest.approx((values["lr"], 3), abs=1e-5)
    assert test.pvalue == pytest.approx(0.003583, rel=1e-3)


def test_sleep_on_its_grid():
    everything, _, values = case("sleep-grid-weibull")
    whole = sj.SemiMarkov("weibull", kind="proportional").fit(everything)
    for state, expected in values.items():
        bouts = everything.take(everything.codes == everything.states.index(state))
        moves = np.unique(bouts.destination[bouts.complete], return_counts=True)[1]
        sequence = moves @ np.log(moves / moves.sum())
        weibull, exponential, exact = (
            sj.SemiMarkov(family, kind="proportional", grid=grid).fit(bouts)
            for family, grid in (("weibull", "up"), ("exponential", "auto"), ("weibull", "exact"))
        )
        found = {
            "loglik": weibull.loglik - sequence,
            "Intercept": whole.params[f"{state}:Intercept"],
            "shape": whole.params[f"{state}:shape"],
            "exponential_loglik": exponential.loglik - sequence,
            "exponential_rate": np.exp(exponential.params[f"{state}:Intercept"]),
            "shape_if_times_taken_as_exact": exact.params[f"{state}:shape"],
        }
        assert found == pytest.approx(expected, abs=1e-5)


def test_by_hand():
    frame = {"state": list("abacab"), "length": [1.0, 2, 3, 4, 2, 5]}
    bouts = sj.Bouts(frame, id=None, duration="length")
    fit = sj.SemiMarkov().fit(bouts)
    assert_allclose(np.exp(fit.params), [2 / 6, 1 / 6, 1 / 7, 1 / 4])
    assert_allclose(fit.se, [0.5**0.5, 1, 1, 1], rtol=1e-4)
    shifted = sj.SemiMarkov(minimum={"a": 1}).fit(bouts)
    assert_allclose(np.exp(shifted.params[:2]), [2 / 3, 1 / 3])
    # Three ends in six steps: the chance of ending in a step is 1/2, shared 2 to 1.
    steps = sj.SemiMarkov().fit(sj.Bouts(frame, id=None, duration="length", resolution=1))
    assert_allclose(np.exp(steps.params[:2]), np.log(2) * np.array([2 / 3, 1 / 3]))


@pytest.mark.parametrize("family", [*FAMILIES, sj.RoystonParmar(2)])
@pytest.mark.parametrize("kind", ["cause_specific", "proportional"])
@pytest.mark.parametrize("resolution", [0.0, 0.1])
def test_derivatives_are_exact(family, kind, resolution):
    bouts = simulated(n_records=4, n_bouts=20, resolution=resolution).split(3.33)
    model = sj.SemiMarkov(family, "~ group", kind=kind)
    assert_exact_derivatives(model.prepare(bouts, Options()).likelihood)


@pytest.mark.parametrize(
    ("family", "name"), [("lognormal", "lognorm"), ("loglogistic", "fisk"), ("gamma", "gamma")]
)
def test_likelihoods_agree_with_scipy(family, name):
    from scipy import stats

    bouts = sj.Bouts({"state": list("aba"), "t": [1.5, 9.0, 4.0]}, id=None, duration="t")
    law = getattr(stats, name)(1 / 0.7 if name == "fisk" else 0.7, scale=2.0)
    params = {"*:Intercept": np.log(2), f"*:{FAMILIES[family].extra_name}": 0.7}
    expected = law.logpdf([1.5, 9.0]).sum() + law.logsf(4.0)
    assert sj.SemiMarkov(family).loglik(bouts, params) == pytest.approx(expected)


@pytest.mark.parametrize("shape", [0.6, 2.0])
def test_frames_do_not_bias_the_shape(shape):
    laws = {
        "a->b": sj.Duration("weibull", shape=shape, scale=1),
        "b->a": sj.Duration("fixed", length=5.01),
    }
    seen = sj.simulate_bouts(laws, n_bouts=20_000, resolution=0.1, seed=1)
    bouts = sj.Bouts(
        seen.take(seen.codes == 0).to_frame().assign(id=lambda f: f.index // 2), origin="start"
    )
    assert sj.SemiMarkov("weibull").fit(bouts).params["a->b:shape"] == pytest.approx(
        shape, rel=0.03
    )


# A Gompertz shape has a unit, and these few records leave a generalised gamma no errors.
@pytest.mark.parametrize("family", [f for f in FAMILIES if f not in ("gompertz", "gengamma")])
@pytest.mark.parametrize("factor", [1e-5, 86_400])
def test_the_time_unit_changes_only_intercepts(family, factor):
    frame = simulated().to_frame()
    other = frame.assign(start=frame["start"] * factor, stop=frame["stop"] * factor)[::-1]
    fit, again = (sj.SemiMarkov(family, "~ group").fit(sj.Bouts(f)) for f in (frame, other))
    same = ~fit.params.index.str.endswith("Intercept")
    assert_allclose(again.params[same], fit.params[same], atol=1e-5)
    assert_allclose(again.se[same], fit.se[same], rtol=1e-3)
    assert_allclose(again.confint()[same], fit.confint()[same], atol=1e-3)
    assert again.problems == fit.problems == []


@pytest.mark.parametrize("resolution", [0.0, 0.1])
def test_splitting_leaves_the_likelihood_unchanged(resolution):
    bouts, model = simulated(resolution=resolution), sj.SemiMarkov("weibull")
    whole, pieces = model.fit(bouts), model.fit(bouts.split([3.0, 7.77, 7.78]))
    assert pieces.loglik == pytest.approx(whole.loglik, abs=1e-7)
    periods = sj.SemiMarkov("weibull", "~ period").fit(bouts.split(10))
    assert sj.lr_test(whole, periods).df == 6


def test_a_covariate_may_change_within_a_bout():
    frame = {"state": list("aabaab"), "t": [1.0, 2, 1, 3, 4, 1], "x": [0, 1, 0, 1, 0, 0]}
    fit = sj.SemiMarkov(formula={"a": "~ x"}).fit(sj.Bouts(frame, id=None, duration="t"))
    assert_allclose(fit.params[:2], [np.log(1 / 5), 0], atol=1e-7)


@pytest.mark.parametrize("model", [sj.SemiMarkov("weibull", "~ group"), sj.Cox("~ group")])
def test_frequency_weights_equal_repeated_records(model):
    frame = simulated().to_frame()
    copies = pd.concat(
        frame[frame["copies"] > k].assign(id=frame["id"] + 100 * k) for k in range(3)
    )
    weighted = model.fit(sj.Bouts(frame), weights=sj.Frequency("copies"))
    repeated = model.fit(sj.Bouts(copies))
    assert weighted.loglik == pytest.approx(repeated.loglik)
    assert_allclose(weighted.se, repeated.se, rtol=1e-4)
    if isinstance(model, sj.Cox):
        tables = (sj.proportional_hazards_test(fit).table for fit in (weighted, repeated))
        pd.testing.assert_frame_equal(*tables, rtol=1e-4)


@pytest.mark.parametrize("formula", ["~ 1", "~ group", "~ period"])
def test_errors_are_clustered_whatever_the_formula(formula):
    model, bouts = sj.SemiMarkov("weibull", formula), simulated().split(15)
    assert model.fit(bouts).estimate.n_clusters == 12
    assert model.fit(bouts, cluster=False).estimate.n_clusters is None


def test_a_missing_covariate_keeps_its_last_value_and_costs_only_the_bouts_before_its_first():
    frame, model = simulated().to_frame().astype({"group": float}), sj.SemiMarkov(formula="~ group")
    whole = model.fit(sj.Bouts(frame))
    frame.loc[3, "group"] = np.nan
    assert model.fit(sj.Bouts(frame)).loglik == pytest.approx(whole.loglik)
    frame.loc[0, "group"] = np.nan
    with pytest.warns(sj.SojournWarning, match="1 bout that lack 'group': row 0"):
        assert model.fit(sj.Bouts(frame)).n_obs == 479


def test_families_that_are_not_nested_are_refused():
    small, large = (sj.SemiMarkov(f).fit(simulated()) for f in ("exponential", "lognormal"))
    with pytest.raises(sj.ModelError, match="not nested"):
        sj.lr_test(small, large)


def test_predictions_agree_with_the_markov_model_and_survive_saving(tmp_path):
    fit = sj.SemiMarkov(formula="~ group", kind="proportional", destinations="~ group").fit(
        simulated(), cluster=False
    )
    fit.save(tmp_path / "fit.json")
    asked = {"times": [0.5, 3, np.inf], "start": "a", "newdata": {"group": [0, 1]}}
    ours = sj.load(tmp_path / "fit.json").predict("occupancy", **asked)
    other = sj.SemiMarkov(formula="~ group").fit(simulated(), cluster=False)
    pd.testing.assert_frame_equal(ours, other.predict("occupancy", **asked), atol=1e-4)
    rates = {name: np.exp(other.params[f"{name}:Intercept"]) for name in other.transitions}
    exact = sj.ContinuousProcess(rates).occupancy(asked["times"], "a")
    assert_allclose(ours["estimate"][:9], exact.to_numpy().ravel(), atol=1e-5)


def test_intervals_of_predictions_allow_for_the_shapes():
    fit = sj.SemiMarkov("weibull").fit(simulated())
    delta = fit.predict("occupancy", times=[0.3], start="a")
    drawn = fit.predict("occupancy", times=[0.3], start="a", interval=fit.draws(400))
    assert_allclose(delta["upper"] - delta["lower"], drawn["upper"] - drawn["lower"], rtol=0.3)


@pytest.mark.parametrize("grid", ["nearest", "up"])
def test_simulating_and_refitting_recovers_the_fit(grid):
    bouts = simulated(n_records=40, n_bouts=100, resolution=0.05)
    model = sj.SemiMarkov("weibull", "~ group", grid=grid)
    fit = model.fit(bouts)
    again = model.fit(fit.simulate(seed=1))
    assert (np.abs(again.params - fit.params) < 4 * fit.se).all()
    assert fit.simulate(3, newdata={"group": 1}, duration=10, seed=1).n_records == 3


@pytest.mark.parametrize(
    "options",
    [{"family": "weibul"}, {"kind": "x"}, {"grid": 1}, {"minimum": -1}, {"destinations": "~ x"}],
)
def test_malformed_models_are_refused(options):
    with pytest.raises(sj.ModelError):
        sj.SemiMarkov(**options)


def test_a_shape_hidden_by_the_grid_is_held():
    frame = {"state": list("ababacababa"), "t": [2.0, 1, 5, 3, 1, 2, 3, 2, 4, 4, 2]}
    bouts = sj.Bouts(frame, id=None, duration="t", resolution=1)
    bouts, model = bouts.take(bouts.codes == 0), sj.SemiMarkov("lognormal")
    with pytest.warns(sj.SojournWarning, match="held at 1"):
        fit = model.fit(bouts)
    assert fit.converged
    assert [problem.params for problem in fit.problems] == [("a->c:sdlog",)]
    assert not model.fit(bouts, equal="*:sdlog").problems


def test_a_coarse_grid_does_not_bias_predictions():
    rates, times = {"a->b": 0.5, "b->a": 0.05}, [1, 3, 100, 1000, np.inf]
    bouts = sj.simulate_bouts(rates, 20, duration=20_000, resolution=1, seed=1)
    fit = sj.SemiMarkov().fit(bouts)
    truth = sj.ContinuousProcess(rates).occupancy(times, "b")
    # Unrounded lengths would make the share of a 17% too small.
    assert_allclose(fit.process().occupancy(times, "b"), truth, rtol=0.03)
    recorded = np.bincount(bouts.codes, bouts.length) / np.bincount(bouts.codes, bouts.complete)
    assert_allclose(fit.mean_sojourn()["estimate"], recorded, rtol=2e-3)


@pytest.mark.parametrize("model", [sj.SemiMarkov("weibull", "~ group"), sj.Cox("~ group")])
def test_a_rare_exit_has_robust_errors_that_do_not_collapse(model):
    frame = simulated().to_frame().astype({"state": str}).replace("c", "b")
    frame.loc[frame.query("state == 'b'").groupby("id").head(1).index[:2], "state"] = "rare"
    bouts = sj.Bouts(frame)
    bouts = bouts.take(bouts.codes == 0)
    robust, plain = model.fit(bouts), model.fit(bouts, cluster=False)
    rare = robust.se.index.str.startswith("a->rare")
    assert (robust.se[rare] >= plain.se[rare] / 2).all()
