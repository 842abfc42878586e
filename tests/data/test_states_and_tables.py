"""The names and order of states, what `describe` shows, and tables as matrices."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import sojourn as sj
from sojourn.cli import main

VISITS = {"id": [1, 1, 1, 2, 2, 2], "time": [0, 1, 3, 0, 2, 6]}


@pytest.mark.parametrize(
    ("cells", "order"),
    [
        (["G10", "G2", "G10", "G2", "G10", "G2"], ("G2", "G10")),
        (["well", "ill", "dead", "ill", "well", "well"], ("ill", "well", "dead")),
        (["B", "C", "Arrears", "C", "B", "Arrears"], ("B", "C", "Arrears")),
        ([2, 10, 0, 10, 2, 0], ("0", "2", "10")),
        (pd.Categorical(list("zazaza"), ["z", "a"], ordered=True), ("z", "a")),
    ],
)
def test_the_order_of_states(cells, order):
    frame = VISITS | {"state": cells}
    assert sj.Panel(frame).states == sj.Bouts(frame, time="time").states == order


def test_codes_are_named_once(saved):
    frame = pd.DataFrame(VISITS | {"state": [1.0, 2, 3, 1, 1, 2]})
    names, path = {1: "well", 2: "ill", 3: "dead"}, saved(frame.to_csv(index=False))
    for data in (
        sj.read_panel(path, state_names=names),
        sj.read_bouts(path, time="time", state_names=names),
    ):
        assert data.states == ("well", "ill", "dead")
        assert data.transition_counts().loc["well", "ill"] == 2
    assert sj.Panel(frame, state_names=[3, 1]).states == ("3", "1", "2")
    with pytest.raises(sj.DataError, match="No row of 'state' has '7'"):
        sj.Panel(frame, state_names={7: "well"})
    words = [
        "chain",
        str(path),
        "--time",
        "none",
        "--state-names",
        "1=well,2=ill,3=dead",
        "--matrices",
    ]
    lines = [line.split() for line in CliRunner().invoke(main, words).stdout.splitlines()]
    assert ["from", "\\", "to", "well", "ill", "dead"] in lines


def test_describe_shows_covariates_and_follow_up():
    frame = VISITS | {
        "state": list("abaaba"),
        "age": [50, 51, 53, 60, None, 66],
        "sex": list("FFFMMM"),
        "seen": ["13/01/2020"] * 3 + ["01/02/2021"] * 3,
        "bmi": ["20", "21", "about 22", "30", "30", "31"],
    }
    for data in sj.Panel(frame), sj.Bouts(frame, time="time", end=7):
        summary = data.describe()
        assert summary.tables["Covariates"].to_numpy().tolist() == [
            ["age", "number", "50 to 66, median 53", 1, "in 2"],
            ["sex", "factor", "F (3), M (3)", 0, "no"],
            ["seen", "date", "2020-01-13 to 2021-02-01", 0, "no"],
            ["bmi", "text of numbers", "5 values", 0, "in 2"],
        ]
        assert "'about 22' at row 2" in summary.problems[0]
    summary = sj.Panel(frame).describe(["sex"])
    assert summary.tables["Spacing"].iloc[-1].tolist() == [
        "follow-up per subject",
        3,
        3.75,
        4.5,
        5.25,
        6,
    ]
    assert (summary.facts["total follow-up"], len(summary.tables["Covariates"])) == (9, 1)


def test_a_table_as_a_matrix():
    table = pd.DataFrame({"transition": ["a->z", "a->b", "b->a"], "estimate": [0.1, 0.2, 0.3]})
    np.testing.assert_array_equal(sj.as_matrix(table), [[np.nan, 0.2, 0.1], [0.3, np.nan, np.nan]])
    shown = sj.as_matrix(table.assign(lower=0.05, upper=0.5), intervals=True)
    assert shown.loc["b"].tolist() == ["0.3000 (0.05000, 0.5000)", "", ""]
    with pytest.raises(sj.ModelError, match="one row for each transition"):
        sj.as_matrix(pd.concat([table, table]))


@pytest.mark.parametrize("header", ["from,to,n", "wave1,wave2,Freq"])
def test_counts_in_long_form(saved, header):
    path = saved(f"{header}\n1,1,70\n1,2,30\n2,2,50\n")
    frame = pd.read_csv(path)
    for table in (sj.read_matrix(path), frame, frame.set_index(list(frame)[:2]).iloc[:, 0]):
        assert sj.MarkovChain().fit(table).params["1->2"] == pytest.approx(0.3)
    with pytest.raises(sj.DataError, match="listed twice, at lines 2 and 3"):
        sj.read_matrix(saved(f"{header}\n1,1,70\n1,1,30\n"))
    with pytest.raises(sj.DataError, match="look alike"):
        sj.read_matrix(saved("from,to,n\nwell,ill,7\nWell,well,3\n"))


def test_a_cross_table_lacks_a_state_that_nobody_enters():
    before = pd.Series(["new"] * 3 + ["active", "active", "idle", "idle"])
    after = pd.Series(["active", "active", "idle", "active", "idle", "active", "idle"])
    assert sj.MarkovChain().fit(pd.crosstab(before, after)).params["new->active"] == pytest.approx(
        2 / 3
    )


def test_a_rounded_matrix():
    rounded = np.array([[0.9012, 0.0874, 0.0113], [0.0651, 0.8427, 0.0923], [0, 0, 1]])
    right = np.linalg.matrix_power(rounded / rounded.sum(axis=1, keepdims=True), 5)
    for matrix in (rounded, 100 * rounded):
        np.testing.assert_allclose(sj.DiscreteProcess(matrix).transition_matrix(5), right)
    for wrong in ([[0.5, 0.4], [0, 1]], [[0.9012, 0.0978], [0, 1]]):
        with pytest.raises(sj.ModelError, match="should sum to 1"):
            sj.DiscreteProcess(wrong)
