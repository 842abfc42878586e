"""A ratio for ten units is the ratio of a fit to the covariate in tens."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from examples import EXAMPLES

import sojourn as sj
from sojourn.cli import main

LIMITS = ["estimate", "lower", "upper"]


@pytest.fixture(scope="module")
def rows():
    rng, n = np.random.default_rng(0), 600
    columns = {"age": rng.normal(60, 11, n), "dose": rng.choice([0, 20], n)}
    columns |= {"kids": rng.binomial(2, 0.1, n), "share": rng.uniform(0, 0.5, n)}
    return pd.DataFrame(columns | {"g": rng.choice(list("abc"), n), "y": rng.binomial(1, 0.4, n)})


def test_steps_match_a_fit_in_other_units_even_in_interactions(rows):
    model = sj.Logistic("y ~ age * g + age:share + kids")
    stepped = model.fit(rows).odds_ratios(0.9, per={"AGE": 10, "share": 0.1})
    other = model.fit(rows.assign(age=rows["age"] / 10, share=rows["share"] * 10)).ratios(0.9)
    pd.testing.assert_frame_equal(stepped.drop(columns="per"), other, rtol=1e-5)
    assert stepped["per"][["age", "age:g[c]", "g[b]", "kids"]].tolist() == [10, 10, 1, 1]


def test_readable_steps_outlast_saving(rows, tmp_path):
    fit = sj.Logistic("y ~ age + dose + kids + share + g").fit(rows)
    assert fit.ratios(per="auto")["per"].tolist() == [10, 20, 1, 0.1, 1, 1]
    fit.save(tmp_path / "fit.json")
    pd.testing.assert_frame_equal(
        sj.load(tmp_path / "fit.json").ratios(per="auto"), fit.ratios(per="auto")
    )


def test_imputations_share_their_steps(rows):
    copies = sj.Imputations([rows.assign(age=rows["age"] * k) for k in (0.55, 0.7)])
    fit = sj.Logistic("y ~ age").fit(copies)
    table = fit.odds_ratios(per="auto")
    assert table["per"].tolist() == [5]
    assert table[LIMITS].to_numpy() == pytest.approx(fit.ratios()[LIMITS].to_numpy() ** 5)


@pytest.mark.parametrize(
    "name", ["multistate", "transition_logit", "mover_stayer", "rate_frailty", "semi_markov", "cox"]
)
def test_every_table_of_ratios_takes_a_step(name):
    fit = EXAMPLES[name].fit()
    ratios = fit.odds_ratios if fit.clock.step else fit.hazard_ratios
    assert ratios(per={"x": 2})[LIMITS].to_numpy() == pytest.approx(
        ratios()[LIMITS].to_numpy() ** 2
    )


@pytest.mark.parametrize(
    ("per", "message"),
    [({"g": 2}, "straight"), ({"share": 2}, "straight"), ({"age": 0}, "above 0"), (10, "step")],
)
def test_a_step_that_means_nothing_is_refused(rows, per, message):
    with pytest.raises(sj.ModelError, match=message):
        sj.Logistic("y ~ age + g + ns(share, df=3)").fit(rows).ratios(per=per)


def test_the_fitting_commands_take_a_step(rows, tmp_path):
    rows.to_csv(path := tmp_path / "rows.csv", index=False)
    words = ["logistic", str(path), "--formula", "y ~ age", "--per", "age=10", "--json"]
    found = json.loads(CliRunner().invoke(main, words).stdout)
    ((row,),) = found["ratios"]["tables"].values()
    assert row["estimate"] == pytest.approx(np.exp(10 * found["params"]["age"]))


def test_a_second_answer_comes_from_the_same_relaxed_fits():
    fit, asked = EXAMPLES["multistate"].fit(), {"times": 2, "start": "a", "newdata": {"x": 1}}
    found = sj.sensitivity(fit, per={"x": 2}, only="prior")
    assert found.table["quantity"][0] == "a->b:x, per 2"
    assert found.table["estimate"].to_numpy() == pytest.approx(found.of().table["estimate"] ** 2)
    again = found.of("occupancy", **asked)
    assert again.fits["A weak prior"] is found.fits["A weak prior"]
    direct = sj.sensitivity(fit, "occupancy", only="prior", **asked)
    pd.testing.assert_frame_equal(again.table, direct.table)
