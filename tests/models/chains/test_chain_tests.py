import itertools
import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.stats import random_table

import sojourn as sj
from sojourn.checks import contingency
from sojourn.cli import main


def test_degrees_of_freedom_follow_empty_rows_and_columns():
    tables = [
        [[10, 20, 0], [30, 15, 0], [0, 0, 0]],
        np.zeros((3, 3)),
        [[4, 5, 6], [0] * 3, [0] * 3],
    ]
    result = contingency.independence(tables, strata=["p", "q", "r"])
    assert result.df == 1
    assert result.details["X2"] == pytest.approx(
        75 * (10 * 15 - 20 * 30) ** 2 / (30 * 45 * 40 * 35)
    )
    assert result.table["stratum"].tolist() == ["p"]
    assert np.isnan(contingency.independence([[4, 5], [0, 0]]).pvalue)


def test_the_simulated_pvalue_is_the_exact_conditional_one():
    tables = np.array([[[3, 1, 0], [1, 2, 2]], [[0, 2, 1], [0, 1, 3]]])

    def distribution(table):
        rows, columns = table.sum(axis=1), table.sum(axis=0)
        for first in itertools.product(*(range(total + 1) for total in columns)):
            if sum(first) == rows[0]:
                other = np.array([first, columns - first])
                statistic = contingency.independence(other, method="chi-square").statistic
                yield statistic, random_table(rows, columns).pmf(other)

    result = contingency.independence(tables)
    pairs = itertools.product(*(list(distribution(table)) for table in tables))
    exact = sum(p * q for (a, p), (b, q) in pairs if a + b >= result.statistic - 1e-9)
    assert result.pvalue == pytest.approx(exact, abs=0.025)  # 4 errors of 4,999 replicates
    assert result.details["chi-square pvalue"] < exact - 0.1


def test_cells_that_the_margins_force_empty_have_no_freedom():
    allowed = np.array([[1, 1, 1, 0], [1, 1, 0, 0], [0, 0, 1, 1], [0, 0, 1, 1]], dtype=bool)
    counts = np.array([[9, 3, 0, 0], [2, 8, 0, 0], [0, 0, 7, 1], [0, 0, 4, 6]])
    result = contingency.quasi_independence(counts, allowed, method="chi-square")
    blocks = contingency.independence([counts[:2, :2], counts[2:, 2:]], method="chi-square")
    assert (result.statistic, result.df) == pytest.approx((blocks.statistic, 2))


def test_a_move_that_the_given_matrix_rules_out():
    result = sj.matrix_test(sj.sequence_panel("aabba"), {"a->b": 0.5})
    assert result.pvalue == 0
    assert "b->a" in result.notes[0]


def test_tests_are_the_likelihood_ratios_of_regressions(waves):
    panel = sj.Panel(waves)
    null = sj.TransitionLogit().fit(panel)
    for test, formula in (
        (sj.homogeneity_test(panel, by="sex"), "~ sex"),
        (sj.stationarity_test(panel), "~ factor(time)"),
        (sj.stationarity_test(panel, [2]), "~ I(time >= 2)"),
    ):
        ratio = sj.lr_test(null, sj.TransitionLogit(formula).fit(panel))
        assert (test.statistic, test.df) == pytest.approx((ratio.statistic, ratio.df))


def test_one_long_sequence_is_split_into_periods():
    halves = [sj.DiscreteProcess({"a->b": p, "b->a": p}) for p in (0.2, 0.6)]
    states = [half.simulate(1, range(300), start="a", seed=0)["state"] for half in halves]
    result = sj.stationarity_test(sj.sequence_panel(pd.concat(states)))
    assert result.pvalue < 1e-6
    assert "5 equal runs" in result.notes[0]


def test_many_short_records_are_compared_by_simulated_paths():
    def records(leaving, first):
        chain = sj.DiscreteProcess({"a->b": leaving, "b->a": leaving})
        return chain.simulate(1500, range(6), start="a", seed=first).eval(f"id = id + {first}")

    alike, unlike = (pd.concat([records(0.3, 0), records(p, 2000)]) for p in (0.3, 0.5))
    same, different = (sj.homogeneity_test(sj.Panel(f), by="id") for f in (alike, unlike))
    assert "paths" in same.notes[0]
    assert 0.01 < same.pvalue < 0.99
    assert different.pvalue < 0.01


def test_repeating_each_visit_adds_no_evidence_of_association(waves):
    once = waves[waves["time"] == 0]
    five = pd.concat([once.assign(time=time) for time in range(5)], ignore_index=True)
    single, corrected = (sj.association_test(sj.Panel(frame), "sex") for frame in (once, five))
    assert corrected.details["X2"] == pytest.approx(5 * single.details["X2"])
    assert corrected.details["design effect"] == pytest.approx(5, rel=0.02)
    assert corrected.pvalue == pytest.approx(single.pvalue, abs=0.01)
    assert "not valid" in sj.association_test(sj.Panel(five), "sex", repeated=False).notes[0]
    assert np.isnan(sj.association_test(sj.Panel(waves[waves["id"] < 6]), "sex").pvalue)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda panel: sj.order_test(panel, 2, against=2), "against should be"),
        (lambda panel: sj.order_test(panel, 5), "No subject has 7 waves"),
        (lambda panel: sj.order_test(panel, method="exact"), "method cannot be"),
        (lambda panel: sj.order_test(panel, weights="copies"), "sj.Frequency"),
        (lambda panel: sj.stationarity_test(panel, 1), "periods should be"),
        (lambda panel: sj.homogeneity_test(panel, by="town"), "no column 'town'"),
        (lambda panel: sj.matrix_test(panel, np.eye(2)), "3 states"),
        (lambda panel: sj.association_test(panel), "Name the column"),
    ],
)
def test_bad_input(waves, call, message):
    with pytest.raises(sj.SojournError, match=message):
        call(sj.Panel(waves))


def run(*arguments):
    result = CliRunner().invoke(main, [str(argument) for argument in arguments])
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout) if "--json" in arguments else result.stdout


def test_commands(waves, tmp_path):
    long, table, panel = tmp_path / "waves.csv", tmp_path / "table.csv", sj.Panel(waves)
    waves.assign(ill=waves["state"] == "b").to_csv(long, index=False)
    fit = sj.MarkovChain().fit(panel)
    fit.transition_counts().to_csv(table)
    assert run("chain", long, "--json")["params"] == pytest.approx(dict(fit.params))
    assert run("chain", table, "--counts", "--json")["se"] == pytest.approx(dict(fit.se))
    assert "long-run share" in run("chain", long, "--order", 2, "--long-run")
    assert "lag[2]" in run("chain", long, "--mixture")
    checks = run("check-chain", long, "--by", "sex", "--periods", 2, "--json")
    assert checks["stationarity"]["pvalue"] == pytest.approx(sj.stationarity_test(panel, 2).pvalue)
    assert "There is no test of order" in run("check-chain", table, "--counts")
    logit = run("transition-logit", long, "--formula", "~ x", "--shared", "~ sex", "--json")
    assert logit["loglik"] == pytest.approx(
        sj.TransitionLogit("~ x", shared="~ sex").fit(panel).loglik
    )
    assert "False->False" in run("transition-logit", long, "--state", "ill", "--original")
