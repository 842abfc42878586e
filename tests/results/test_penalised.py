"""Smooths, random effects and priors: tests, refusals and answers, on simulated data."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import optimize, stats
from scipy.special import expit

import sojourn as sj
from sojourn.cli import main
from validation.penalised import centre_study
from validation.simulators import ONE_WAY

pytestmark = pytest.mark.filterwarnings("ignore::sojourn.errors.SojournWarning")


@cache
def rows():
    rng, n = np.random.default_rng(0), 3000
    frame = pd.DataFrame({name: rng.uniform(-1, 1, n) for name in "xzu"})
    frame = frame.assign(g=rng.integers(20, size=n), h=rng.integers(12, size=n))
    frame = frame.assign(arm=rng.choice(["p", "q"], n), w=rng.integers(1, 4, n))
    log_odds = np.sin(3 * frame["x"]) + 0.5 * frame["z"] + rng.normal(0, 0.5, 20)[frame["g"]]
    return frame.assign(y=1 * (rng.random(n) < expit(log_odds)))


@cache
def logistic(formula="y ~ s(x) + z + (1 | g)"):
    return sj.Logistic(formula).fit(rows())


@cache
def centres():
    panel = sj.Panel(centre_study(np.random.default_rng(1), 24, 30)[0])
    return sj.MultiState(ONE_WAY, {"well->ill": "~ treated + (1 | centre)"}).fit(panel)


def test_a_normal_prior_gives_the_posterior_mode_and_its_curvature():
    data = {"y": [1] * 7 + [0] * 3}
    fit = sj.Logistic("y ~ 1").fit(data, prior={"Intercept": sj.Normal(-1, 0.5)})
    mode = optimize.brentq(lambda b: 7 - 10 * expit(b) - (b + 1) / 0.25, -5, 5)
    information = 10 * expit(mode) * expit(-mode)
    assert fit.params.iloc[0] == pytest.approx(mode, abs=1e-6)
    assert fit.se.iloc[0] == pytest.approx((information + 4) ** -0.5, rel=1e-4)
    assert fit.edf == pytest.approx(information / (information + 4), rel=1e-4)


def test_the_weak_prior_does_not_depend_on_units_or_the_reference_level():
    few = rows()[:60]
    first = sj.Logistic("y ~ z * arm").fit(few, prior="weak")
    moved = few.assign(z=1000 + 50 * few["z"], arm=few["arm"].map({"p": "b", "q": "a"}))
    second = sj.Logistic("y ~ z * arm").fit(moved, prior="weak")
    assert np.allclose(first.risk()["estimate"], second.risk()["estimate"], atol=1e-6)


def test_tied_keys_under_the_weak_prior_count_once():
    panel, key = sj.demo_panel(200), "well->ill:treated"
    model = sj.MultiState(sj.illness_death(recovery=True), "~ treated")
    plain = model.fit(panel, equal="*:treated")
    spread = plain.fitted_from("").prepared.table.frame["treated"].var()
    for prior, precision in (("weak", spread / 0.75**2), (sj.Normal(0, 0.5), 4.0)):
        fit = model.fit(panel, equal="*:treated", prior={"*:treated": prior})
        # The estimate shrinks as a normal mean does.
        kept = 1 / (1 + precision * plain.se[key] ** 2)
        assert 1 - fit.params[key] / plain.params[key] == pytest.approx(1 - kept, rel=0.05)


def test_frequency_weights_are_repeats_under_a_smooth_and_a_prior():
    few, model = rows()[:400], sj.Logistic("y ~ s(x) + z")
    weighted = model.fit(few, weights=sj.Frequency("w"), prior="weak")
    repeated = model.fit(few.loc[few.index.repeat(few["w"])], prior="weak")
    assert np.allclose(weighted.smooth("s(x)"), repeated.smooth("s(x)"), atol=1e-4)


def test_sampling_weights_of_any_scale_give_one_curve():
    model, few = sj.Logistic("y ~ s(x)"), rows()[:600]
    small, large = (model.fit(few.assign(w=few["w"] * k), weights="w") for k in (1, 5000))
    assert np.allclose(small.smooth("s(x)"), large.smooth("s(x)"), atol=1e-5)
    assert np.isnan(small.variances["pvalue"]).all()


def test_clustered_errors_under_a_prior_are_the_sandwich_with_the_penalty():
    frame = rows()
    fit = sj.Logistic("y ~ z").fit(frame, cluster="g", prior={"z": sj.Normal(0, 0.1)})
    x = np.column_stack([np.ones(len(frame)), frame["z"]])
    risk, penalty = expit(x @ fit.params), np.diag([0, 100.0])
    bread = np.linalg.inv(x.T * (risk * (1 - risk)) @ x + penalty)
    scores = pd.DataFrame(x * (frame["y"] - risk).to_numpy()[:, None]).groupby(frame["g"]).sum()
    scores = (scores - scores.mean()).to_numpy()
    assert np.allclose(fit.cov, bread @ (scores.T @ scores + penalty) @ bread, rtol=1e-3)


def test_terms_are_tested_as_the_variances_and_a_straight_refit_say():
    fit = logistic()
    table = sj.term_tests(fit).set_index("term")
    line = logistic("y ~ x + z + (1 | g)")
    statistic = fit.variances.loc["s(x)", "statistic"] + (line.params["x"] / line.se["x"]) ** 2
    assert table.loc["s(x)", "statistic"] == pytest.approx(statistic, rel=1e-3)
    assert table.loc["s(x)", "aic"] == pytest.approx(logistic("y ~ z + (1 | g)").aic, abs=0.01)
    assert table.loc["(1|g)", "pvalue"] == pytest.approx(fit.variances.loc["(1|g)", "pvalue"])
    assert table.loc["z", "pvalue"] == pytest.approx(fit.table().loc["z", "pvalue"], rel=1e-6)


def test_a_smooth_with_no_effect_is_referred_to_the_mixture():
    test = sj.term_test(logistic("y ~ s(u) + z"), "u")
    assert test.pvalue == pytest.approx(stats.chi2.sf(test.statistic, [1, 2]).mean())
    assert test.pvalue > 0.05


def test_wald_test_by_hand():
    fit = logistic("y ~ z + u + arm")
    b, cov = fit.params[["u", "arm[q]"]], fit.cov.loc[["u", "arm[q]"], ["u", "arm[q]"]]
    test = sj.wald_test(fit, ["u", "arm"])
    assert 2 * test.statistic == pytest.approx(b @ np.linalg.solve(cov, b))
    assert test.pvalue == pytest.approx(stats.chi2.sf(2 * test.statistic, 2))


def test_checks_that_add_a_term_work_on_a_penalised_fit():
    assert sj.constant_rates_test(centres()).pvalue > 0.01
    assert sj.interaction_test(logistic("y ~ s(x) + z + u"), "z", "u").df == 1


def test_the_likelihood_ratio_is_refused():
    with pytest.raises(sj.ModelError, match="term_test"):
        sj.lr_test(logistic("y ~ x"), logistic("y ~ s(x)"))


def test_a_bootstrap_estimates_the_sds_again():
    from sojourn.estimation.replicating import reweighted_maximum

    few = rows()[:500]
    model = sj.Logistic("y ~ s(x, knots=[-1, -0.5, 0, 0.5, 1])")
    solution = model.fit(few).fitted_from("").solution
    best = reweighted_maximum(solution, 1.0 * few["w"].to_numpy())
    loglik = solution.objective.reweighted(1.0 * few["w"].to_numpy()).unpenalised().value(best.u)
    assert loglik == pytest.approx(model.fit(few, weights=sj.Frequency("w")).loglik, abs=0.01)


@pytest.mark.parametrize("groups", ["(1 | g)", "(1 | g) + (1 | h) + (1 | a) + (1 | b)"])
def test_a_marginal_risk_is_the_mean_over_normal_effects(groups):
    frame = rows().assign(a=np.arange(3000) % 9, b=rows()["g"] // 2)
    fit = sj.Logistic(f"y ~ z + {groups}").fit(frame)
    centre = stats.logistic.ppf(fit.risk({"z": 1}, random="new")["estimate"][0])
    sd = np.linalg.norm(fit.variances["sd"])
    expected = stats.norm.expect(lambda u: expit(centre + sd * u))
    assert fit.risk({"z": 1}, random="marginal")["estimate"][0] == pytest.approx(expected, abs=5e-4)


def test_new_subjects_without_the_column_draw_their_own_effects():
    panel = sj.Panel(centre_study(np.random.default_rng(1), 24, 30, spread=0.8)[0])
    fit, asked = centres().model.fit(panel), {"start": "well", "newdata": {"treated": 0}}
    frame = fit.simulate(200_000, times=[0, 8], seed=0, **asked).table.frame
    assert set(frame) == {"id", "time", "state", "treated"}
    well = (frame.query("time == 8")["state"] == "well").sum() / 200_000
    marginal, new = (
        fit.predict(times=8, random=r, **asked)["estimate"][0] for r in ("marginal", "new")
    )
    assert well == pytest.approx(marginal, abs=0.003)
    assert abs(new - marginal) > 0.006


def test_few_events_for_each_level_are_a_problem():
    rng = np.random.default_rng(2)
    g = np.repeat(range(300), 3)
    data = {"g": g, "y": 1 * (rng.random(900) < expit(rng.normal(0, 2, 300)[g]))}
    assert [p.kind for p in sj.Logistic("y ~ (1 | g)").fit(data).problems] == ["inaccurate"]


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ s(w)", {}, r"s\(w\) needs 4"),
        ("y ~ s(x, knots=[0, -1, 1])", {}, "increasing"),
        ("y ~ x + s(x)", {}, r"s\(x\)"),
        ("y ~ z + s(x, by=z)", {}, "should be a factor"),
        ("y ~ s(x, by=arm)", {}, "arm"),
        ("y ~ s(x):arm", {}, r"s\(x\)"),
        ("y ~ (x | g)", {}, r"x \| g|x\|g"),
        ("y ~ (1 | arm)", {}, "2 levels"),
        ("y ~ factor(g) + (1 | g)", {}, r"1 ?\| ?g"),
        ("y ~ (1 | x)", {}, "3 to 1,000"),
        ("y ~ (1 | g)", {"fixed": {"(1|g)[3]": 0}}, r"\(1\|g\)"),
        ("y ~ (1 | g)", {"cluster": "h"}, r"\(1\|g\)"),
        ("y ~ (1 | g)", {"weights": "w"}, r"\(1\|g\)"),
        ("y ~ (1 | g) + (1 | h)", {"equal": [["(1|g)[1]", "(1|h)[1]"]]}, r"\(1\|g\)"),
        ("y ~ z", {"prior": {"age": "weak"}}, "'age'"),
        ("y ~ z", {"prior": {"z": sj.Pooled()}}, "two or more"),
        ("y ~ z", {"prior": "strong"}, "'strong'"),
    ],
)
def test_refusals_name_the_term(formula, options, message):
    with pytest.raises(sj.SojournError, match=message):
        sj.Logistic(formula).fit(rows(), **options)


def test_an_unseen_level_and_a_bootstrap_of_levels_are_refused():
    with pytest.raises(sj.DataError, match="random='new'"):
        logistic().risk({"x": 0, "z": 0, "g": 99})
    with pytest.raises(sj.ModelError, match=r"\(1\|g\)"):
        logistic().bootstrap(10)


def test_plots_show_the_tables():
    fit = logistic()
    curve = sj.plot_smooth(fit, reference=0).lines[-1].get_ydata()
    assert np.allclose(np.log(curve), fit.smooth("s(x)", reference=0)["estimate"])
    names = [label.get_text() for label in sj.plot_random_effects(fit).get_yticklabels()]
    assert names == fit.random_effects("(1|g)").index.tolist()


def test_the_report_draws_and_describes_each_block(tmp_path):
    report = sj.build_report(logistic(), tmp_path / "page.html", checks=True)
    page = (tmp_path / "page.html").read_text()
    assert not [omitted for omitted in report.omitted if omitted.is_fault]
    for words in (
        "The smooth s(x)",
        "The levels of (1|g)",
        "Satterthwaite",
        "penalised likelihood",
    ):
        assert words in page


def test_flags(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fit = centres()
    fit.fitted_from("").data.table.frame.to_csv("visits.csv", index=False)

    def run(*words):
        result = CliRunner().invoke(main, words, catch_exceptions=False)
        return json.loads(result.stdout) if result.exit_code == 0 else result.stderr

    model = "--transitions", ",".join(ONE_WAY), "--formula", "well->ill ~ treated + (1 | centre)"
    priors = "--prior", "weak", "--prior", "*:treated=Normal(0, 0.5)"
    found = run("fit", "visits.csv", *model, *priors, "--save", "fit.json", "--json")
    prior = {"*": "weak", "*:treated": sj.Normal(0, 0.5)}
    expected = fit.model.fit(fit.fitted_from("").data, prior=prior)
    assert found["loglik"] == pytest.approx(expected.loglik)
    asked = "predict", "fit.json", "--start", "well", "--times", "3", "--set", "treated=1", "--json"
    table = expected.predict(times=3, start="well", newdata={"treated": 1}, random="marginal")
    found = pd.DataFrame(run(*asked, "--random", "marginal"))
    assert np.allclose(found["upper"], table["upper"])
    assert len(run(*asked, "--set", "centre=3", "--draws", "10", "--by-replicate")) == 30
    assert "normal(MEAN,SD)" in run("fit", "visits.csv", "--prior", "normal(1)")


@pytest.mark.parametrize("column", ["x", "u"])
def test_a_smooths_band_allows_for_every_sd_that_the_data_do(column):
    """Against refits at stated sds, each weighted by its Laplace marginal likelihood."""
    model, data, block = sj.Logistic(f"y ~ s({column})"), rows().head(400), f"s({column})"
    found = model.fit(data).smooth(block, [-0.5, 0.4], 0)
    sds, heights, errors = np.geomspace(0.01, 10, 25), [], []
    for sd in sds:
        own = model.fit(data, prior={block: sj.Normal(0, sd)})
        members = own.params.to_numpy()[2:]
        size = np.linalg.slogdet(own.cov)[1] / 2 - len(members) * np.log(sd)
        heights.append(own.loglik - members @ members / sd**2 / 2 + size + np.log(sd))
        curve = own.smooth(block, [-0.5, 0.4], 0)
        errors.append(curve["se"] ** 2 + (curve["estimate"] - found["estimate"]) ** 2)
    half = 1.96 * np.sqrt(np.average(errors, 0, np.exp(heights - np.max(heights))))
    # The fit holds the information still as the sd moves, and refits do not.
    assert (found["upper"] - found["estimate"]).to_numpy() == pytest.approx(half, rel=0.06)
