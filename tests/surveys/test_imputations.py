"""Pooled fits against Rubin's rules worked by hand."""

import pickle

import numpy as np
import pandas as pd
import pytest
from examples import EXAMPLES, outcomes, waves
from numpy.testing import assert_allclose
from sampled import copies
from scipy.special import expit, logit
from scipy.stats import norm, t

import sojourn as sj

pytestmark = pytest.mark.filterwarnings("ignore::sojourn.errors.SojournWarning")


def rubin(values, errors):
    """The estimate and its 95% limits."""
    m, values = len(values), np.array(values)
    between = (1 + 1 / m) * values.var(axis=0, ddof=1)
    total = np.mean(np.square(errors), axis=0) + between
    half = t.ppf(0.975, (m - 1) / np.maximum(between / total, 1e-4) ** 2) * np.sqrt(total)
    return np.transpose(values.mean(axis=0) + np.multiply.outer([0, -1, 1], half))


@pytest.mark.parametrize("name", EXAMPLES)
def test_every_model_pools_and_saves(name, tmp_path):
    example = EXAMPLES[name]
    fit = example.model(str).fit(sj.Imputations(map(example.data, copies(example.frame(), 2))))
    each = pd.DataFrame([own.params for own in fit.imputations])
    assert ((fit.params >= each.min() - 1e-9) & (fit.params <= each.max() + 1e-9)).all()
    least = pd.DataFrame([own.se for own in fit.imputations]).min(skipna=False)
    assert not (fit.se < 0.99 * least).any()
    assert np.isnan([fit.loglik, fit.aic]).all()
    fit.save(tmp_path / "fit.json")
    for other in (sj.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit))):
        assert_allclose(other.confint(), fit.confint())
        assert other.summary().tables.keys() == fit.summary().tables.keys()
    assert "(df)" not in fit.summary()


@pytest.fixture(scope="module")
def panels():
    return sj.Imputations(map(sj.Panel, copies(waves())))


@pytest.fixture(scope="module")
def fit(panels):
    return sj.MultiState("a<->b", "~ x").fit(panels).with_limits("wald")


def test_coefficients_and_ratios(fit):
    wanted = rubin(*zip(*((own.params, own.se) for own in fit.imputations), strict=True))
    ends = ["estimate", "lower", "upper"]
    assert_allclose(fit.table()[ends], wanted)
    assert_allclose(fit.hazard_ratios()[ends], np.exp(wanted[[1, 3]]))
    assert_allclose(np.sqrt(np.diag(fit.cov)), fit.se)
    assert_allclose(fit.ratios()["pvalue"], fit.table()["pvalue"].dropna())
    assert sj.term_test(fit, "x").pvalue == sj.wald_test(fit, "*:x").pvalue


def test_predictions_pair_each_fit_with_its_data(fit, panels):
    question = {"times": [1, 4], "average": True, "level": 0.8}
    pairs = zip(fit.imputations, panels, strict=True)
    each = [logit(own.predict(newdata=data, **question).iloc[:, -3:]) for own, data in pairs]
    errors = [(own["upper"] - own["estimate"]) / norm.ppf(0.9) for own in each]
    wanted = expit(rubin([own["estimate"] for own in each], errors))
    found = fit.predict(newdata=panels, **question | {"level": 0.95})
    assert list(found.columns) == ["time", "state", "estimate", "lower", "upper"]
    assert_allclose(found.iloc[:, -3:], wanted, rtol=1e-6)


def test_rates_are_pooled_as_logs(fit):
    rates = fit.rates(x=0, level=0.9)[["estimate", "lower", "upper"]]
    assert_allclose(rates, np.exp(fit.table(0.9)[rates.columns].iloc[[0, 2]]), rtol=1e-4)


@pytest.mark.parametrize("term", ["scale(x)", "cr(x, df=3)", "s(x)"])
def test_knots_and_scales_are_those_of_the_stack(term):
    frames, model = copies(outcomes()), sj.Logistic(f"y ~ {term}")
    stacked = model.fit(pd.concat(frames, ignore_index=True)).equations[0].encoder.variables
    for own in model.fit(sj.Imputations(frames)).imputations:
        assert repr(own.equations[0].encoder.variables) == repr(stacked)


def test_a_level_or_move_in_only_one_imputation():
    first = outcomes().assign(g=np.where(outcomes()["id"] % 2, "u", "v"))
    second = first.assign(g=first["g"].mask(first["id"] < 30, "z"))
    fit = sj.Logistic("y ~ g").fit(sj.Imputations([first, second]))
    assert fit.se.isna().tolist() == [False, False, True]
    assert "In 1 of 2 imputations" in fit.problems[0].message
    onward = waves().assign(state=waves().groupby("id")["state"].transform(np.maximum.accumulate))
    fit = sj.MultiState().fit(sj.Imputations([sj.Panel(onward), sj.Panel(waves())]))
    assert fit.se.isna().tolist() == [False, True]


def test_faulty_imputations_are_refused():
    first, second, _ = copies(outcomes())
    blank = {"x": lambda own: own["x"].mask(own["id"] == 7)}
    for frames, message in (
        ([first], "two or more"),
        ([first, first], "identical"),
        ([first, second[1:]], "differ in their subjects"),
        ([first.assign(**blank), first, second], "incomplete original"),
        ([first.assign(**blank), second.assign(**blank)], "still lacks 'x'"),
    ):
        with pytest.raises(sj.DataError, match=message):
            sj.Logistic("y ~ x").fit(sj.Imputations(frames))
    first, second, _ = copies(waves())
    with pytest.raises(sj.DataError, match="only one has 0"):
        sj.Imputations([sj.Panel(first), sj.Panel(second[second["id"] > 0])])
    late = [own.assign(x=own["x"].mask(own.index == 3)) for own in (first, second)]
    with pytest.raises(sj.DataError, match="still lacks 'x'"):
        sj.TransitionLogit("~ x").fit(sj.Imputations(map(sj.Panel, late)))


def test_what_cannot_be_pooled_is_refused(fit):
    for asked in (
        lambda: sj.lr_test(fit, fit),
        lambda: sj.compare([fit]),
        lambda: sj.check_fit(fit),
        lambda: fit.confint(method="profile"),
        lambda: fit.process(x=0),
        fit.bootstrap,
        fit.draws,
    ):
        with pytest.raises(sj.ModelError, match=r"fit\.imputations"):
            asked()


def test_a_pooled_smooth_is_about_as_wide_as_its_parts():
    fit = sj.Logistic("y ~ s(x)").fit(sj.Imputations(copies(outcomes(), 5)))
    for ask in (lambda own: own.smooth("s(x)", [-1, 1]), lambda own: own.risk({"x": [-1, 1]})):
        pooled, *each = (ask(own).eval("upper - lower") for own in (fit, *fit.imputations))
        assert (pooled / np.mean(each, axis=0)).between(1, 1.5).all()
    with pytest.raises(sj.ModelError, match="cannot be pooled"):
        sj.term_test(fit, "x")
