import numpy as np
import pandas as pd
import pytest
from examples import waves
from scipy.special import chdtrc, expit

import sojourn as sj


@pytest.fixture(scope="module")
def frame():
    """Outcomes that share a strong subject effect, mostly through `u`."""
    rng = np.random.default_rng(1)
    u, v = np.repeat(rng.normal(size=(2, 300)), 5, axis=1)
    frame = pd.DataFrame({"id": np.arange(1500) // 5, "time": np.arange(1500) % 5, "u": u})
    frame["x"], frame["w"] = rng.normal(size=1500), 1 + frame["id"] % 3
    return frame.assign(state=1 * (rng.random(1500) < expit(2 * u + 0.7 * v)))


def test_an_interior_null_is_chi_square(frame):
    test = sj.lr_test(*(sj.MarginalLogit("~ u", order=o).fit(sj.Panel(frame)) for o in (0, 2)))
    assert (test.df, test.pvalue) == (2, pytest.approx(chdtrc(2, test.statistic)))


def test_a_variance_is_on_the_boundary(frame):
    panel = sj.Panel(frame)
    small = sj.MarginalLogit("~ u", order=0).fit(panel)
    random, both = (
        sj.MarginalLogit("~ u", order=o, random_intercept=True).fit(panel) for o in (0, 1)
    )
    one, two = sj.lr_test(small, random), sj.lr_test(small, both)
    assert one.pvalue == pytest.approx(chdtrc(1, one.statistic) / 2)
    assert two.pvalue == pytest.approx(chdtrc([1, 2], two.statistic).mean())
    assert sj.lr_test(random, both).method == "chi-square"
    with pytest.raises(sj.ModelError, match="only the smaller has log_var"):
        sj.lr_test(random, sj.MarginalLogit("~ u", order=2).fit(panel))


def test_an_added_transition_is_on_the_boundary():
    panel, moves = sj.demo_panel(200), ["well->ill", "ill->well", "ill->dead"]
    fits = [
        sj.MultiState(m, exact_entry="dead").fit(panel) for m in (moves, [*moves, "well->dead"])
    ]
    test = sj.lr_test(*fits)
    assert test.method == "chi-square mixture"
    assert test.pvalue == pytest.approx(chdtrc(1, test.statistic) / 2)


def test_the_design_effect_is_that_of_the_tested_term(frame, tmp_path):
    small, large = (sj.Logistic(f"state ~ {t}").fit(frame, cluster="id") for t in ("x", "x + u"))
    ratio = (large.estimate.errors[-1] / sj.Logistic("state ~ x + u").fit(frame).se["u"]) ** 2
    assert sj.lr_test(small, large).details["design effect"] == pytest.approx(ratio)
    for name, fit in (("small", small), ("large", large)):
        fit.save(tmp_path / name)
    loaded = sj.lr_test(sj.load(tmp_path / "small"), sj.load(tmp_path / "large"))
    assert loaded.details["design effect"] == pytest.approx(ratio)


def test_the_scale_of_sampling_weights_is_immaterial(frame):
    fits = [
        sj.Logistic("state ~ x + u").fit(frame.assign(w=frame["w"] * c), weights="w")
        for c in (1, 500)
    ]
    first, second = (sj.term_test(fit, "x").pvalue for fit in fits)
    assert first == pytest.approx(second)
    assert first == pytest.approx(fits[0].table().loc["x", "pvalue"], rel=0.02)


def test_refusals(frame):
    def fit(terms, data=frame, **options):
        return sj.Logistic(f"state ~ {terms}").fit(data, **options)

    for small, large, message in [
        (fit("x + u"), fit("x"), "smaller first"),
        (fit("x", frame[1:]), fit("x + u"), "different rows"),
        (fit("time"), fit("x + u"), "only the smaller has time"),
        (fit("x"), fit("x + u", cluster="id"), "same cluster"),
        (fit("I(u ** 3)"), fit("x + u"), r"only the smaller has I\(u \*\* 3\)"),
        (fit("cr(u, df=3)"), fit("poly(u, 4)"), "only the smaller has cr"),
        (fit("u"), fit("u + x + time", fixed={"u": 0}), "the larger holds u"),
    ]:
        with pytest.raises(sj.ModelError, match=message):
            sj.lr_test(small, large)


def test_a_frailty_is_not_nested_in_a_model_with_more_covariates():
    panel = sj.Panel(waves())
    frailty, markov = sj.RateFrailty("a<->b").fit(panel), sj.MultiState("a<->b", "~ x").fit(panel)
    with pytest.raises(sj.ModelError, match="not nested"):
        sj.lr_test(frailty, markov)


@pytest.mark.parametrize("deaths", [False, True])
def test_models_of_one_panel_can_be_compared_across_families(deaths):
    frame = waves()
    dead = deaths & (frame["time"] > 3 + frame["id"] % 9)
    panel = sj.Panel(frame.assign(state=frame["state"].mask(dead, "dead")))
    chain, stayers = sj.MarkovChain().fit(panel), sj.MoverStayer().fit(panel)
    rates = sj.MultiState("a<->b" + ",a->dead,b->dead" * deaths, "~ x").fit(panel)
    table = sj.compare([chain, sj.TransitionLogit().fit(panel), stayers, rates], folds=3)
    by_model = table.set_index("model")["cv_loglik"]
    assert by_model["model 1"] == pytest.approx(by_model["model 2"], abs=1e-3)
    test, exact = sj.lr_test(chain, stayers), sj.stayers_test(stayers)
    assert test.statistic == pytest.approx(exact.statistic)
    assert test.pvalue >= exact.pvalue
    with pytest.raises(sj.ModelError, match="no special case"):
        sj.lr_test(chain, rates)


@pytest.mark.parametrize(
    ("small", "large", "df"),
    [
        ("time", "C(time)", 3),
        ("I(time >= 2)", "C(time)", 3),
        ("u", "cr(u, df=4)", 3),
        ("poly(u, 2)", "bs(u, df=5)", 3),
        ("I(x + u)", "x + u", 1),
    ],
)
def test_nested_under_other_names(frame, small, large, df):
    fits = [sj.Logistic(f"state ~ {terms}").fit(frame) for terms in (small, large)]
    assert sj.lr_test(*fits).df == df
