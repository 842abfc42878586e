"""Mixtures over subjects, against hand algebra, numerical derivatives and the truth."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import sojourn as sj
from sojourn.results.source import Options
from validation.latent import classes, hidden_paths, long, switching

pytestmark = pytest.mark.filterwarnings("ignore::sojourn.errors.SojournWarning")
FRAME = classes(np.random.default_rng(0), 300)
GAPPED = sj.Panel(FRAME[np.random.default_rng(1).random(len(FRAME)) > 0.15])
INNERS = [
    sj.MarkovChain(),
    sj.MarkovChain(order=2),
    sj.TransitionLogit("~ time", covariates_at="destination"),
    sj.TransitionLogit("~ duration", gaps="drop"),
    sj.OrdinalTransition("~ noise", states=[0, 1]),
    sj.MultiState("0<->1", "~ noise"),
]


def test_likelihood_and_forecasts_by_hand():
    frame = pd.DataFrame({"id": [1, 1, 1, 2, 2, 2, 3], "time": [0, 1, 2] * 2 + [0]})
    panel = sj.Panel(frame.assign(state=list("aabbbab")))
    model = sj.Mixture(sj.MarkovChain(), 2)
    params = {"class[1]/a->b": 0.1, "class[1]/b->a": 0.2, "class[2]/a->b": 0.6}
    params |= {"class[2]/b->a": 0.7, "class[2]:Intercept": -1}
    params |= {"class[1]/initial[b]:Intercept": 0, "class[2]/initial[b]:Intercept": 1}
    w, b = expit([1, -1]), expit([0, 1])
    onset, back = np.array([0.1, 0.6]), np.array([0.2, 0.7])
    terms = w * np.array([(1 - b) * (1 - onset) * onset, b * (1 - back) * back, b])
    assert model.loglik(panel, params) == pytest.approx(np.log(terms.sum(axis=1)).sum())
    truth, posterior = model.given(params), terms / terms.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(truth.posterior(panel)["probability"], posterior.ravel())
    assert truth.predict(times=1, start="b")["estimate"][0] == pytest.approx(posterior[2] @ back)
    assert truth.predict(times=1, history=panel)["estimate"][0] == pytest.approx(
        posterior[0] @ back
    )


@pytest.mark.parametrize("inner", INNERS)
def test_derivatives_and_new_panels_for_every_kind_of_model(inner):
    model = sj.Mixture(inner, 2, membership="~ z")
    likelihood = model.prepare(GAPPED, Options()).likelihood
    weights, rng = likelihood.record_weights(), np.random.default_rng(2)
    at, way = likelihood.start + rng.normal(0, 0.1, (2, len(likelihood.start)))
    here, up, down = (likelihood.evaluate(at + h * way, weights, 2) for h in (0, 1e-6, -1e-6))
    assert (up.loglik - down.loglik) / 2e-6 == pytest.approx(here.gradient @ way, rel=1e-5)
    np.testing.assert_allclose((up.gradient - down.gradient) / 2e-6, here.hessian @ way, atol=1e-3)
    fit = model.fit(GAPPED)
    assert fit.shares.is_monotonic_decreasing
    pd.testing.assert_frame_equal(fit.posterior(GAPPED), fit.posterior(), atol=1e-5)
    assert "Class 2" in fit.summary()


def test_one_class_is_the_plain_model():
    plain = sj.MarkovChain().fit(GAPPED)
    fit = sj.Mixture(sj.MarkovChain(), 1, initial=False).fit(GAPPED)
    assert (fit.loglik, fit.n_params) == (pytest.approx(plain.loglik), 2)
    np.testing.assert_allclose(fit.component(1).se, plain.se, rtol=1e-4)
    with pytest.raises(sj.ModelError, match="numbers of classes"):
        sj.lr_test(fit, sj.Mixture(sj.MarkovChain(), 2, initial=False).fit(GAPPED))


def test_classes_that_differ_only_in_an_effect():
    rng = np.random.default_rng(3)
    x, sign = rng.normal(size=400), np.where(rng.random(400) < 0.35, -1, 1)
    paths = hidden_paths(rng, 400, 12, switching(expit(-1 + 1.5 * sign * x), 0.4))
    model = sj.Mixture(sj.TransitionLogit({"0->1": "~ x"}), 2)
    fit = model.fit(sj.Panel(long(paths, x=x)), equal="*/1->0:Intercept")
    effects = fit.params[["class[1]/0->1:x", "class[2]/0->1:x"]]
    np.testing.assert_allclose(effects, [1.5, -1.5], atol=0.4)
    assert fit.n_params == 8


def test_a_class_that_never_makes_the_commonest_move():
    rng = np.random.default_rng(4)
    still, restless = 0.85 * np.eye(3) + 0.05, (1 - np.eye(3)) / 2
    matrices = np.where((np.arange(200) < 60)[:, None, None], restless, still)
    fit = sj.Mixture(sj.MarkovChain(), 2).fit(sj.Panel(long(hidden_paths(rng, 200, 20, matrices))))
    assert fit.converged
    np.testing.assert_allclose(fit.component(2).params, restless.ravel(), atol=0.08)
    assert fit.shares["2"] == pytest.approx(0.3, abs=0.01)


def test_hidden_states_within_classes():
    rng = np.random.default_rng(5)
    panel = sj.Panel(FRAME.assign(state=rng.normal(4.0 * FRAME["state"])))
    fit = sj.Mixture(sj.TransitionLogit(hidden=sj.Hidden("normal", states=2)), 2).fit(panel)
    onsets = expit(fit.params[["class[1]/1->2:Intercept", "class[2]/1->2:Intercept"]])
    np.testing.assert_allclose(onsets, [0.05, 0.5], atol=0.1)
    assert len(fit.simulate(seed=0)) == len(panel)
    assert fit.predict(times=1, history=panel)["estimate"].sum() == pytest.approx(300)


def test_small_and_coinciding_classes_are_named():
    paths = np.array([[0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 0]] * 40 + [[1, 0] * 6] * 2)
    model = sj.Mixture(sj.TransitionLogit(), 2)
    assert "small_class" in [p.kind for p in model.fit(sj.Panel(long(paths))).problems]
    problems = model.fit(sj.Panel(long(paths[:40]))).problems
    assert any(p.kind == "not_identified" and "coincide" in p.message for p in problems)


def test_plots_show_each_class_and_its_shares():
    fit = sj.Mixture(sj.MarkovChain(), 2).fit(sj.Panel(FRAME))
    assert [ax.get_title("left")[:7] for ax in sj.plot_sequences(fit)] == ["Class 1", "Class 2"]
    (ax,) = sj.plot_state_distribution(sj.Panel(FRAME))
    well = 1 - FRAME.groupby("time")["state"].mean()
    np.testing.assert_allclose(ax.patches[-1].get_data().values, well)


def test_a_bootstrap_keeps_equal_classes_apart():
    matrices = switching(np.repeat([0.1, 0.6], 100), 0.3)
    paths = hidden_paths(np.random.default_rng(6), 200, 20, matrices)
    fit = sj.Mixture(sj.TransitionLogit(), 2).fit(sj.Panel(long(paths)))
    np.testing.assert_allclose(fit.bootstrap(60).se, fit.se, rtol=0.4)
    likelihood, working = fit.source.prepared.likelihood, fit.source.solution.working
    swapped = np.concatenate([working[3:6], working[:3], -working[6:]])
    matched = likelihood.labels.matched(swapped, working, *likelihood.record_weights())
    np.testing.assert_allclose(matched, working)


def test_many_cells_at_zero_are_one_problem():
    rng, cycle = np.random.default_rng(7), 0.6 * np.eye(3) + 0.4 * np.roll(np.eye(3), 1, axis=1)
    paths = np.vstack([hidden_paths(rng, n, 15, way) for n, way in ((80, cycle), (40, cycle.T))])
    (problem,) = sj.Mixture(sj.MarkovChain(), 2).fit(sj.Panel(long(paths))).problems
    assert (problem.kind, len(problem.params)) == ("boundary", 6)
