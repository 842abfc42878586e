"""What must not change the answer of any chain model or test."""

import pickle

import pytest
from numpy.testing import assert_allclose

import sojourn as sj

pytestmark = pytest.mark.filterwarnings("ignore:(Left out .* unknown duration|On the boundary)")

MODELS = {
    "chain": (sj.MarkovChain(), None),
    "second order": (sj.MarkovChain(order=2), None),
    "mixture": (sj.MixtureTransition(2), None),
    "logit": (sj.TransitionLogit("~ x + sex"), {"x": 1, "sex": "F"}),
    "advancing": (sj.TransitionLogit("~ duration + x", shared="~ age"), {"x": 1, "age": 60}),
}
each_model = pytest.mark.parametrize(("model", "row"), MODELS.values(), ids=MODELS)


def forecast(fit, row, time=3, start="a"):
    table = fit.predict(times=[time], start=start, newdata=row)
    return table[["estimate", "lower", "upper"]].to_numpy()


@each_model
def test_row_order_labels_and_time_unit(waves, model, row):
    fit = model.fit(sj.Panel(waves))
    changed = waves.sample(frac=1, random_state=0).assign(
        time=lambda f: 1990 + 2.5 * f["time"],
        state=lambda f: f["state"].map({"a": 9, "b": 5, "c": 1}),
    )
    other = model.fit(sj.Panel(changed))
    assert other.loglik == pytest.approx(fit.loglik)
    assert_allclose(forecast(other, row, 7.5, 9)[::-1], forecast(fit, row), rtol=1e-3)


@each_model
def test_frequency_weights_are_repeated_subjects(waves, repeated, model, row):
    fit, other = (
        model.fit(sj.Panel(waves), weights=sj.Frequency("copies")),
        model.fit(sj.Panel(repeated)),
    )
    assert (fit.loglik, fit.n_obs) == pytest.approx((other.loglik, other.n_obs))
    assert_allclose(fit.params, other.params, atol=1e-5)
    assert_allclose(fit.confint(), other.confint(), atol=1e-4)


@each_model
def test_save_then_load(waves, model, row, tmp_path):
    fit = model.fit(sj.Panel(waves), weights="copies")
    fit.save(tmp_path / "fit.json")
    for other in (sj.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit))):
        assert other.summary().partition("Notes")[0] == fit.summary().partition("Notes")[0]
        assert_allclose(forecast(other, row), forecast(fit, row))


@each_model
def test_simulation_keeps_the_visits(waves, model, row):
    simulated = model.fit(sj.Panel(waves)).simulate(seed=0)
    assert_allclose(simulated.times, waves["time"])
    assert simulated.table.column("state")[::6].tolist() == waves["state"][::6].tolist()


def test_tests_take_frequency_weights(waves, repeated):
    weighted = sj.check_chain(sj.Panel(waves), by="sex", weights=sj.Frequency("copies")).table()
    written_out = sj.check_chain(sj.Panel(repeated), by="sex").table()
    assert len(weighted) == 5
    assert_allclose(weighted.iloc[:, 1:4], written_out.iloc[:, 1:4])
