"""A row for each subject and a column for each wave."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import sojourn as sj
from sojourn.cli import main

WIDE = pd.DataFrame(
    {
        "y1": ["a", "b"],
        "bmi1": [20, 30],
        "y2": ["b", None],
        "bmi2": [21, 31],
        "y10": ["a", "a"],
        "sex": ["F", "M"],
    }
)


@pytest.mark.parametrize("waves", ["y", "Y", "y1..y10", ["y1", "y10", "y2"]])
def test_ways_to_name_the_waves(waves):
    panel = sj.Panel.from_wide(WIDE, waves)
    assert panel.times.tolist() == [1, 2, 10] * 2
    assert panel.codes.tolist() == [0, 1, 0, 1, -1, 0]
    np.testing.assert_array_equal(panel.table.column("bmi"), [20, 21, np.nan, 30, 31, np.nan])
    assert panel.table.column("bmi1").tolist() == [20] * 3 + [30] * 3
    assert panel.table.column("sex").tolist() == list("FFFMMM")
    assert panel.table.where(panel.codes < 0) == "row 1 (subject 2)"


def test_names_without_numbers_and_given_covariates():
    frame = {"who": ["p"], "may": [1], "june": [2.0], "before": [5], "after": [6]}
    panel = sj.Panel.from_wide(frame, "may..june", id="who", varying={"x": ["before", "after"]})
    assert (panel.times.tolist(), panel.states) == ([1, 2], ("1", "2"))
    assert panel.table.column("x").tolist() == [5, 6]


def test_times_given_or_in_columns():
    assert sj.Panel.from_wide(WIDE, "y", times=[0, 0.5, 4]).times.tolist() == [0, 0.5, 4] * 2
    frame = {"y1": ["a"], "y2": ["b"], "date1": ["2020-01-01"], "date2": ["2020-01-08"]}
    for option in ({"times": "date"}, {"times": ["date1", "date2"]}, {"time": "date"}):
        assert sj.Panel.from_wide(frame, "y", time_unit="days", **option).times.tolist() == [0, 7]


def test_numbered_columns_can_stay_constant():
    assert sj.Panel.from_wide(WIDE, "y", varying=[]).table.column("bmi2").tolist()[:3] == [21] * 3


def test_a_subject_on_two_rows():
    with pytest.raises(sj.DataError, match="Two states at one time"):
        sj.Panel.from_wide(WIDE.assign(id=7), "y")


@pytest.mark.parametrize(
    ("waves", "options"),
    [
        ("z", {}),
        (3, {}),
        (["y1"], {}),
        ("y10..y1", {}),
        ("y", {"times": [0, 1]}),
        ("y", {"times": [0, 1, 1]}),
        ("y", {"varying": "age"}),
        ("y", {"varying": {"x": ["bmi1"]}}),
        ("y", {"state": "sex"}),
    ],
)
def test_refusals(waves, options):
    with pytest.raises(sj.SojournError):
        sj.Panel.from_wide(WIDE, waves, **options)


@pytest.mark.parametrize("waves", ["y", "y1..y10", "y1,y2,y10"])
def test_from_a_file_by_flags(tmp_path, waves):
    path = tmp_path / "waves.csv"
    path.write_text("Survey\n\n" + WIDE.to_csv(sep=";", index=False))
    flags = ["--wide", waves, "--wave-times", "0,2,7", "--json"]
    result = json.loads(CliRunner().invoke(main, ["describe", str(path), *flags]).stdout)
    assert (result["visits"], result["tables"]["Spacing"][1]["max"]) == (5, 7)
    assert "No state at line 5 (subject 2)." in result["notes"]
