"""Cox models and their tests, against R's survival and by hand."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import assert_exact_derivatives, reference, shared

import sojourn as sj
from sojourn.results.source import Options


@pytest.mark.parametrize("name", ["asthma-cox", "sleep-cox"])
def test_reference(name):
    case = reference("bouts", name)
    bouts = sj.read_bouts(shared(case["data"]))
    for transition, by_ties in case["values"].items():
        if "logrank" in by_ties:
            state, to = transition.split("->")
            test = sj.log_rank_test(bouts, state, to=to, by="osa", replicates=9)
            assert test.statistic == pytest.approx(by_ties.pop("logrank"), rel=1e-5)
        for ties, expected in by_ties.items():
            model = sj.Cox(case["model"]["formula"], transitions=transition, ties=ties)
            fit = model.fit(bouts, cluster=False)
            row, terms = fit.by_transition().iloc[0], list(expected["coef"])
            found = {
                "coef": dict(zip(terms, fit.params, strict=True)),
                "se": dict(zip(terms, fit.se, strict=True)),
                "se_cluster": dict(zip(terms, model.fit(bouts).se, strict=True)),
                "partial_loglik_null": row["null_loglik"],
                "partial_loglik": fit.loglik,
                "score": row["score"],
            }
            for transform in ("km", "log"):
                table = sj.proportional_hazards_test(fit, transform).table
                found[f"zph_{transform}"] = table.set_index("term")["statistic"].to_dict()
            for key, value in expected.items():
                assert found[key] == pytest.approx(value, rel=1e-5), (transition, ties, key)


def six_bouts():
    """Ages 1, 1+, 6, 6, 8+ and 9, with x = 1 in the first three."""
    ages, ended = [1.0, 1, 6, 6, 8, 9], [0, 2, 3, 5]
    frame = {"id": [*range(6), *ended], "state": ["a"] * 6 + ["b"] * 4, "t": ages + [0.0] * 4}
    return sj.Bouts(frame | {"x": [1, 1, 1, 0, 0, 0, 1, 1, 0, 0]}, duration="t")


def test_by_hand():
    r = np.exp(0.5)
    breslow = np.log(r / (3 * r + 3) * r / (r + 3) ** 2)
    efron = np.log(r / (3 * r + 3) * r / (r + 3) / (r / 2 + 5 / 2))
    assert sj.Cox("~ x", ties="breslow").loglik(six_bouts(), {"a->b:x": 0.5}) == pytest.approx(
        breslow
    )
    assert sj.Cox("~ x").loglik(six_bouts(), {"a->b:x": 0.5}) == pytest.approx(efron)
    fit = sj.Cox("~ x", ties="breslow").fit(six_bouts())
    r = (3 + np.sqrt(33)) / 2  # the root of the score
    assert fit.params["a->b:x"] == pytest.approx(np.log(r))
    baseline = np.cumsum([1 / (3 * r + 3), 2 / (r + 3), 1])
    assert_allclose(fit.cumulative_hazard(x=1)["estimate"], r * baseline, rtol=1e-6)


def tied(seed=0):
    rng = np.random.default_rng(seed)
    covariates = {"x": rng.normal(size=12), "pen": list("pqr") * 4}
    rates = {"a->b": np.exp(0.5 * covariates["x"]), "a->c": 1.0, "b->a": 1.0, "c->a": 2.0}
    return sj.simulate_bouts(rates, duration=40, covariates=covariates, resolution=0.1, seed=rng)


@pytest.mark.parametrize("ties", ["efron", "breslow"])
def test_derivatives_and_late_entry(ties):
    model, pieces = sj.Cox("~ x + pen", ties=ties), tied().split([5, 11.03])
    assert_exact_derivatives(model.prepare(pieces, Options()).likelihood)
    whole, split = model.fit(tied()), model.fit(pieces)
    assert split.loglik == pytest.approx(whole.loglik)
    assert_allclose(split.se, whole.se, rtol=1e-6)


def test_shared_effects_and_saving(tmp_path):
    fit = sj.Cox({"a": "~ x"}).fit(tied(), equal="*:x")
    assert (fit.transitions, fit.n_params) == (("a->b", "a->c"), 1)
    assert sj.proportional_hazards_test(fit).df == 2
    fit.save(tmp_path / "fit.json")
    assert sj.load(tmp_path / "fit.json").summary() == fit.summary()


def test_crossing_hazards_are_found():
    slow = sj.Duration("weibull", shape=3, scale=1)
    bouts = sj.simulate_bouts(
        {"a->b": 1.0, "b->a": 1.0},
        duration=600,
        from_time={300: {"a->b": slow, "b->a": 1.0}},
        seed=1,
    ).split(300)
    table = sj.proportional_hazards_test(sj.Cox("~ period").fit(bouts)).table
    assert table["pvalue"][0] < 1e-6 < 0.01 < table["pvalue"][2]


def test_separation_is_a_problem():
    frame = six_bouts().to_frame()
    with pytest.warns(sj.SojournWarning, match="boundary"):
        fit = sj.Cox("~ x").fit(sj.Bouts(frame.assign(x=1 * (frame["id"] < 2))))
    assert fit.problems[0].params == ("a->b:x",)


def test_mistakes_are_refused():
    with pytest.raises(sj.ModelError, match="needs a covariate"):
        sj.Cox("~ 1")
    with pytest.raises(sj.DataError, match="never seen"):
        sj.Cox("~ x", transitions="b->a").fit(six_bouts())
