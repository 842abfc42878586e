import json
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.optimize import linprog
from scipy.special import expit
from support import numerical_jacobian

import sojourn as sj
from sojourn.checks.risk.strata import CELLS
from sojourn.cli import main
from sojourn.results.source import Options

TABLE = pd.DataFrame({"x": [0, 1], "y": [10, 20], "n": [100, 80]})


def people(n=400, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {"x": rng.integers(0, 2, n), "dose": rng.integers(1, 5, n), "z": rng.normal(size=n)}
    )
    return frame.assign(
        y=1 * (rng.random(n) < expit(-1.2 + 0.6 * frame["x"] + 0.3 * frame["dose"]))
    )


def test_two_by_two_by_hand():
    fit = sj.Logistic("y ~ x", trials="n").fit(TABLE)
    assert np.exp(fit.params).tolist() == pytest.approx([1 / 9, 3])
    assert fit.se["x"] ** 2 == pytest.approx(1 / 10 + 1 / 90 + 1 / 20 + 1 / 60, rel=1e-4)
    assert fit.risk(average=True)["estimate"][0] == pytest.approx(30 / 180)
    assert (fit.n_subjects, fit.n_obs, fit.deviance) == (180, 2, pytest.approx(0, abs=1e-9))
    assert np.isnan(sj.deviance_test(fit).pvalue)


def test_firth_adds_a_half_to_each_cell_of_a_saturated_table():
    fit = sj.Logistic("y ~ x", trials="n", firth=True).fit(TABLE.assign(y=[0, 20]))
    assert np.exp(fit.params).tolist() == pytest.approx([0.5 / 100.5, 20.5 / 60.5 * 201], rel=1e-6)
    assert fit.model.loglik(TABLE.assign(y=[0, 20]), fit.params) == pytest.approx(fit.loglik)


def test_firth_derivatives():
    likelihood = sj.Logistic("y ~ x + z", firth=True).prepare(people(30), Options()).likelihood
    at, weights = np.array([0.3, -0.8, 0.5]), likelihood.record_weights(1.0 + np.arange(30) % 3)
    _, gradient, hessian, _ = likelihood.evaluate(at, weights, 2)
    slopes = numerical_jacobian(lambda x: likelihood.evaluate(x, weights, 0).loglik, at)
    curves = numerical_jacobian(lambda x: likelihood.evaluate(x, weights, 1).gradient, at)
    np.testing.assert_allclose([gradient, *hessian], [slopes, *curves], atol=1e-7)


@pytest.mark.parametrize("firth", [False, True])
def test_individual_grouped_and_weighted_agree(firth):
    frame, formula = people(), "y ~ x + dose"
    single = sj.Logistic(formula, firth=firth).fit(frame)
    groups = frame.groupby(["x", "dose"], as_index=False).agg(y=("y", "sum"), n=("y", "size"))
    grouped = sj.Logistic(formula, trials="n", firth=firth).fit(groups)
    counts = frame[["x", "dose", "y"]].value_counts().reset_index()
    weighted = sj.Logistic(formula, firth=firth).fit(counts, weights=sj.Frequency("count"))
    for fit in (grouped, weighted):
        pd.testing.assert_frame_equal(fit.table(), single.table(), rtol=1e-4)
        pd.testing.assert_frame_equal(
            sj.standardised_risks(fit, "x"), sj.standardised_risks(single, "x"), rtol=1e-4
        )
        assert (fit.loglik_kernel, fit.n_subjects) == (pytest.approx(single.loglik), 400)
    for fit in () if firth else (single, weighted):
        assert sj.deviance_test(fit, merge=True).statistic == pytest.approx(grouped.deviance)


@pytest.mark.parametrize("labels", [(False, True), ("No", "Yes"), ("control", "case"), (1, 2)])
def test_outcome_labels(labels):
    frame = people()
    fit = sj.Logistic("y ~ x").fit(frame.assign(y=np.array(labels)[frame["y"]]))
    pd.testing.assert_series_equal(fit.params, sj.Logistic("y ~ x").fit(frame).params)
    assert f"y = {labels[1]}" in fit.summary()


def test_separation_agrees_with_a_linear_programme():
    found = []
    for seed in range(60):
        frame = people(12, seed)
        if frame["y"].nunique() == 1:
            continue
        signed = np.column_stack([np.ones(12), frame[["x", "dose", "z"]]]) * (
            2 * frame[["y"]].to_numpy() - 1
        )
        separated = linprog(-signed.sum(axis=0), -signed, np.zeros(12), bounds=(-1, 1)).fun < -1e-7
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", sj.SojournWarning)
            fit = sj.Logistic("y ~ x + dose + z").fit(frame)
        assert ("boundary" in [problem.kind for problem in fit.problems]) == separated, seed
        found.append(separated)
    assert 10 < sum(found) < 50


@pytest.mark.parametrize("firth", [False, True])
def test_save_then_load(tmp_path, firth):
    fit = sj.Logistic("y ~ x * z", firth=firth).fit(people())
    fit.save(tmp_path / "fit.json")
    for loaded in (sj.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit))):
        assert loaded.summary() == fit.summary()
        pd.testing.assert_frame_equal(*(sj.effect(f, "x", at={"z": [0, 1]}) for f in (loaded, fit)))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": [10, 90]}, "exceeds 'n' at row 1"),
        ({"y": [0.1, 0.25]}, "counts, but has 0.1 at rows 0 and 1"),
        ({"n": [100, -1]}, "counts, but has -1 at row 1"),
        ({"y": [0, 0]}, "No trial has the event"),
    ],
)
def test_bad_counts(changes, message):
    with pytest.raises(sj.DataError, match=message):
        sj.Logistic("y ~ x", trials="n").fit(TABLE.assign(**changes))


def test_bad_outcomes_and_missing_values():
    frame = people()
    with pytest.raises(sj.DataError, match=r"'9' at row 5.*trials="):
        sj.Logistic("y ~ x").fit(frame.assign(y=frame["y"].mask(frame.index == 5, 9)))
    with pytest.raises(sj.DataError, match="two values"):
        sj.Logistic("z ~ x").fit(frame)
    with pytest.warns(sj.SojournWarning, match="1 row with a missing value of z: row 3"):
        fit = sj.Logistic("y ~ x + z").fit(frame.assign(z=frame["z"].mask(frame.index == 3)))
    smaller = sj.Logistic("y ~ x").fit(frame.drop(index=3))
    assert sj.term_test(fit, "z").statistic == pytest.approx(smaller.deviance - fit.deviance)


def test_refusals():
    frame = people()
    retrospective = sj.Logistic("y ~ x + z", case_control=True).fit(frame)
    for question in (retrospective.risk, lambda: sj.standardised_risks(retrospective, "x")):
        with pytest.raises(sj.ModelError, match="odds ratios only"):
            question()
    assert sj.confounding(retrospective, "x").table["measure"].tolist() == ["odds ratio"]
    assert "risk" not in sj.mantel_haenszel(frame, "y", "x", "dose", case_control=True).summary()
    with pytest.raises(sj.ModelError, match="frequency weights"):
        sj.Logistic("y ~ x", firth=True).fit(frame, cluster="dose")
    with pytest.raises(sj.ModelError, match="one row for each person"):
        sj.Logistic("y ~ x", trials="n").fit(TABLE, weights="n")
    with pytest.raises(sj.ModelError, match="penalty depends on the design"):
        sj.lr_test(*(sj.Logistic(f, firth=True).fit(frame) for f in ("y ~ x", "y ~ x + z")))


def test_non_collapsibility_is_not_confounding():
    table = {"s": [0, 0, 1, 1], "x": [1, 0, 1, 0], "y": [50, 20, 80, 50], "n": [100] * 4}
    row = sj.confounding(sj.Logistic("y ~ x + s", trials="n").fit(table), "x").table.iloc[0]
    assert row[["confounding", "non_collapsibility"]].tolist() == pytest.approx(
        [1, 4 / (13 / 7) ** 2]
    )


def test_awkward_strata():
    usual = [[10, 20, 5, 25], [8, 12, 6, 14]]
    plain, padded = (
        sj.mantel_haenszel(usual),
        sj.mantel_haenszel([*usual, [1, 0, 0, 0], [0, 4, 0, 3], [0] * 4]),
    )
    for name in ("association", "homogeneity"):
        assert getattr(padded, name).pvalue == pytest.approx(getattr(plain, name).pvalue)
    assert padded.estimates.iloc[1, 0] == pytest.approx(plain.estimates.iloc[1, 0])
    assert np.isnan(padded.estimates.loc[("risk ratio", "standardised to everyone"), "estimate"])
    assert sj.mantel_haenszel(
        [[10, 20, 5, 10], [8, 8, 6, 6]]
    ).homogeneity.statistic == pytest.approx(0)
    # Matched pairs: the ratio of discordant pairs, and McNemar's test.
    pairs = sj.mantel_haenszel([[1, 0, 0, 1]] * 15 + [[0, 1, 1, 0]] * 5 + [[1, 0, 1, 0]] * 9)
    assert [pairs.estimates.iloc[1, 0], pairs.association.statistic] == pytest.approx([3, 5])
    assert np.isnan(pairs.homogeneity.pvalue)
    with pytest.raises(sj.DataError, match="four counts"):
        sj.mantel_haenszel([[1, 2, 3, -4]])


def test_commands(tmp_path):
    frame, path = people(), str(tmp_path / "study.csv")
    frame.to_csv(path, index=False)
    base = ["logistic", path, "--formula", "y ~ x + factor(dose)", "--profile", "--goodness"]
    base += ["--trend", "dose", "--scores", "1=0,2=1,3=2,4=5", "--interaction", "x,dose"]
    base += ["--confounding", "x", "--standardise", "x", "--effect", "x", "--values", "1,0"]
    record = json.loads(CliRunner().invoke(main, [*base, "--json"]).stdout)
    fit = sj.Logistic("y ~ x + factor(dose)").fit(frame)
    assert record["params"] == pytest.approx(fit.params.to_dict())
    assert record["goodness"]["statistic"] == pytest.approx(record["interaction"]["statistic"])
    assert record["effect"]["tables"]["Odds ratios"][0]["estimate"] == pytest.approx(
        np.exp(-fit.params["x"])
    )
    assert "Scores: 1 = 0, 2 = 1, 3 = 2 and 4 = 5" in CliRunner().invoke(main, base).stdout
    arguments = [
        "stratify",
        path,
        "--outcome",
        "y",
        "--exposure",
        "x",
        "--strata",
        "dose",
        "--json",
    ]
    tests = json.loads(CliRunner().invoke(main, arguments).stdout)["tables"]["Tests"]
    assert tests[0]["pvalue"] == pytest.approx(
        sj.mantel_haenszel(frame, "y", "x", "dose").association.pvalue
    )


def test_inputs_that_mantel_haenszel_could_misread():
    cells = dict(zip(CELLS, [[20, 4], [10, 6], [5, 3], [15, 9]], strict=True))
    shuffled = pd.DataFrame(cells)[sorted(CELLS)[::-1]].assign(town=["x", "y"])
    ratio = sj.mantel_haenszel(shuffled).estimates.loc[
        ("odds ratio", "Mantel-Haenszel"), "estimate"
    ]
    assert ratio == pytest.approx((20 * 15 / 50 + 4 * 9 / 22) / (10 * 5 / 50 + 6 * 3 / 22))
    rows = pd.DataFrame(
        {"y": [0, 1, 1, 0], "x": [0, 0, 1, 1], "town": ["Ayr", "Ayr", "ayr", "Ayr"]}
    )
    with pytest.raises(sj.DataError, match="cross-tabulation"):
        sj.mantel_haenszel(pd.crosstab(rows["x"], rows["y"]))
    with pytest.raises(sj.DataError, match="letter case"):
        sj.mantel_haenszel(rows, "y", "x", "town")


def test_results_keep_the_readers_notes(tmp_path):
    (tmp_path / "a.csv").write_text("Survey\nx,y,n\n0,3,10\n1,6,10\n")
    frame, note = sj.read_table(tmp_path / "a.csv"), "Skipped 1 line of text above the header."
    assert note in sj.Logistic("y ~ x", trials="n").fit(frame).sample.notes
    assert note in sj.mantel_haenszel(frame, "y", "x", trials="n").notes
