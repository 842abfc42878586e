"""Models at stated values, and the power of studies planned with them."""

import numpy as np
import pytest
from examples import EXAMPLES
from scipy import stats
from scipy.linalg import expm
from scipy.special import expit
from support import reference

import sojourn as sj

pytestmark = pytest.mark.filterwarnings("ignore::sojourn.errors.SojournWarning")
PERSON = {"x": 0.5, "time": 1}


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_fits_values_stated_again_give_its_predictions(name, tmp_path):
    fit = EXAMPLES[name].fit()
    if isinstance(fit.model, sj.Cox | sj.FineGray):
        with pytest.raises(sj.ModelError, match="baseline"):
            fit.model.given(fit.params)
        return
    like = fit.fitted_from("").data if name == "marginal_logit" else None  # no key names a state
    fit.model.given(fit.params, like=like).save(tmp_path / "stated.json")
    stated = sj.load(tmp_path / "stated.json")
    assert stated.params[fit.params.index].to_numpy() == pytest.approx(fit.params.to_numpy())
    assert stated.se.isna().all()
    assert "as stated" in str(stated.summary())
    if hasattr(fit, "states") and hasattr(fit, "predict"):
        person = PERSON | {"previous_states": fit.states[0]}
        asked = {"times": [1, 3], "start": fit.states[0], "newdata": person, "start_time": 1}
        found = stated.predict(**asked).set_index(["time", "state"]).sort_index()
        expected = fit.predict(**asked).set_index(["time", "state"]).sort_index()
        assert np.allclose(found["estimate"], expected["estimate"], atol=1e-9)
        assert found["lower"].isna().all()


def test_factors_cuts_and_a_reference_that_no_key_names():
    model = sj.MultiState("a->b,b->c", {"a->b": "~ arm * dose"}, cuts=[40, 50])
    params = {"a->b:Intercept": -2, "a->b:arm[B]": 0.5, "a->b:dose": 0.1, "a->b:arm[B]:dose": 0.2}
    params |= {"b->c:Intercept": -1, "*:period[2]": 0.3, "*:period[3]": 0.6}
    truth = model.given(params)
    people = {"arm": ["A", "B"], "dose": [2, 2]}
    found = truth.predict(times=2, start="a", newdata=people, start_time=49)
    for row, onset in enumerate(np.exp([-1.8, -0.9])):
        rates = np.array([[-onset, onset, 0], [0, -np.exp(-1), np.exp(-1)], [0, 0, 0]])
        expected = expm(rates * (np.exp(0.3) + np.exp(0.6)))[0]
        assert np.allclose(found.query(f"row == {row}")["estimate"], expected)
    with pytest.raises(sj.DataError, match="never saw the level 'C'"):
        truth.predict(
            times=2, start="a", newdata={"arm": ["A", "B", "C"], "dose": [1] * 3}, start_time=0
        )


def test_a_factor_with_a_coefficient_for_every_level():
    truth = sj.Logistic("y ~ 0 + g").given({"g[p]": -1, "g[q]": 1})
    assert np.allclose(truth.risk({"g": ["p", "q"]})["estimate"], expit([-1, 1]))


def test_keys_must_be_the_models():
    model = sj.MultiState("a->b", "~ x")
    with pytest.raises(sj.ModelError, match="needed for a->b:x"):
        model.given({"a->b:Intercept": 0})
    with pytest.raises(sj.ModelError, match="no parameter 'a->b:z'"):
        model.given({"a->b:Intercept": 0, "a->b:x": 0, "a->b:z": 0})


def test_a_spline_takes_its_knots_from_data():
    example = EXAMPLES["logistic"]
    fit = sj.Logistic("y ~ bs(x, df=4)").fit(example.frame())
    with pytest.raises(sj.ModelError, match="like="):
        fit.model.given(fit.params)
    stated = fit.model.given(fit.params, like=example.frame())
    assert np.allclose(stated.risk(PERSON)["estimate"], fit.risk(PERSON)["estimate"])


def normal_power(effect, variance):
    return stats.norm.sf(1.959964 - abs(effect) / np.sqrt(variance))


def test_the_power_of_a_logistic_trial_is_the_normal_approximations():
    truth = sj.Logistic("ill ~ arm").given({"Intercept": 0.0, "arm[drug]": -0.5})
    table = sj.power(
        truth, 400, newdata={"arm": ["drug", "placebo"]}, test="arm[drug]", replicates=500
    )
    variance = sum(1 / (200 * p * (1 - p)) for p in expit([0, -0.5]))
    assert table["lower"][0] < normal_power(0.5, variance) < table["upper"][0]
    assert table["failed"][0] == 0


def test_the_power_of_a_trial_of_exact_times_follows_its_events():
    truth = sj.SemiMarkov("exponential", "~ x").given({"a->b:Intercept": 0.0, "a->b:x": -0.5})
    plan = {"newdata": {"x": [0, 1]}, "start": "a", "times": [0, 1]}
    table = sj.power(truth, 200, test=lambda fit: sj.term_test(fit, "x"), replicates=300, **plan)
    variance = sum(1 / (100 * -np.expm1(-rate)) for rate in np.exp([0, -0.5]))
    assert table["lower"][0] < normal_power(0.5, variance) < table["upper"][0]


def test_a_faulty_plan_is_an_error_and_not_a_power_of_0():
    truth = sj.MultiState("a->b", "~ x").given({"a->b:Intercept": -1, "a->b:x": 0})
    with pytest.raises(sj.ModelError, match="no parameter 'z'"):
        sj.power(truth, 50, newdata={"x": [0, 1]}, start="a", times=range(3), test="z")


@pytest.mark.parametrize("which", ["effect", "null"])
def test_the_power_of_an_ordinal_trial(which):
    case = reference("latent", "ordinal-power")
    spec = case["model"]
    truth = sj.OrdinalTransition(**spec["arguments"]).given(spec["truths"][which])
    found = sj.power(truth, **spec["power"], replicates=1000)["power"][0]
    assert found == pytest.approx(case["values"]["power"][which], abs=case["tolerance"][which])
