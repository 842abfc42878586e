"""Workbooks, Parquet, and the files of Stata, SPSS and SAS."""

import datetime
import sys

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest

import sojourn as sj
from sojourn.data.table import Table
from sojourn.formulas.design import learn
from sojourn.formulas.parsing import parse
from sojourn.io.files import read_table

DAYS = [datetime.date(2020, 4, 3), datetime.date(2020, 4, 13)]
CODED = pd.DataFrame(
    {
        "id": ["01", "01", "1", "1"],
        "time": DAYS * 2,
        "state": [1, 2, 1, 3],
        "age": [50, 51, 999, 61],
    }
)
LABELS = {"state": {1: "well", 2: "ill", 3: "dead"}, "age": {999: "refused"}}


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_the_sheet_that_holds_the_columns(tmp_path):
    rows = [
        ["Visits"],
        [],
        [None, "ID", "Time ", "State", "x"],
        [None, "01", DAYS[0], "None", 1.234],
        [None, "01", "13/04/2020", True, "2,5"],
        [],
        [None, 1, datetime.datetime(2020, 4, 3, 12), 2, "NA"],
    ]
    path = workbook(tmp_path / "a.XLSX", about=[["Read me", "first"]], visits=rows)
    panel = sj.read_panel(path, time_unit="days")
    assert panel.subjects.tolist() == ["1", "01"]
    assert panel.times.tolist() == [0.5, 0, 10]
    assert panel.states == ("2", "None", "TRUE")
    np.testing.assert_array_equal(panel.table.column("x"), [np.nan, 1.234, 2.5])
    assert panel.table.frame.index.tolist() == [4, 5, 7]


def test_choosing_a_sheet(tmp_path):
    path = workbook(tmp_path / "a.xlsx", a=[["x"], [1]], b=[["x"], [2]])
    assert read_table(path, sheet="B")["x"].tolist() == [2]
    assert read_table(path, sheet=3)["x"].tolist() == [2]
    with pytest.raises(sj.DataError, match=r"no sheet 'c'.*'b'"):
        read_table(path, sheet="c")
    rows = [["id", "time", "state"], [1, 0, "a"]]
    with pytest.warns(sj.SojournWarning, match="sheet 'a', not 'b'"):
        assert "not 'b'" in sj.read_panel(workbook(path, a=rows, b=rows)).notes[0]


@pytest.mark.parametrize("error", ["#DIV/0!", "#REF!", "#NAME?", "#N/A", "#NULL!"])
def test_error_cells_are_missing_aloud(tmp_path, error):
    rows = [["state", "x"], ["a", 1.5], [error, 2], ["b", error]]
    path = workbook(tmp_path / "a.xlsx", a=rows)
    assert openpyxl.load_workbook(path)["a"]["A3"].data_type == "e"
    with pytest.warns(sj.SojournWarning, match="in 'state' and 'x': lines 3 and 4"):
        frame = read_table(path)
    assert frame.fillna({"state": "", "x": 0}).to_numpy().tolist() == [
        ["a", 1.5],
        ["", 2],
        ["b", 0],
    ]
    pd.testing.assert_frame_equal(read_table(path, missing=error), frame)


def test_a_stray_cell_far_from_the_table(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["A2"], book.active["XFD1048576"] = "x", 1, "stray"
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(sj.DataError, match="stray cell"):
        read_table(tmp_path / "a.xlsx")


def test_an_id_merged_down_its_rows(tmp_path):
    book = openpyxl.Workbook()
    for row in [["id", "time", "state"], [7, 0, "a"], [None, 1, "b"]]:
        book.active.append(row)
    book.active.merge_cells("A2:A3")
    book.save(tmp_path / "a.xlsx")
    assert read_table(tmp_path / "a.xlsx")["id"].tolist() == [7, 7]


def test_clock_cells(tmp_path):
    times = [datetime.time(0, 1, 30), datetime.timedelta(hours=25, seconds=1.5)]
    rows = [["id", "time", "state"], *([1, time, "a"] for time in times)]
    assert sj.read_panel(workbook(tmp_path / "a.xlsx", a=rows)).times.tolist() == [90, 90001.5]


@pytest.mark.parametrize(("ending", "writer"), [("dta", "write_dta"), ("sav", "write_sav")])
def test_value_labels(tmp_path, ending, writer):
    path = tmp_path / f"a.{ending}"
    getattr(pyreadstat, writer)(CODED, str(path), variable_value_labels=LABELS)
    panel = sj.read_panel(path, time_unit="days")
    assert panel.states == ("well", "ill", "dead")
    assert (panel.n_subjects, panel.times.tolist()) == (2, [0, 10, 0, 10])
    with pytest.raises(sj.DataError, match="'refused' at row 3"):
        learn(parse("~ age"), panel.table)
    np.testing.assert_array_equal(read_table(path, missing=999)["age"], [50, 51, np.nan, 61])
    assert sj.read_panel(path, codes=True).states == ("1", "2", "3")


def test_codes_that_share_a_label_stay_apart(tmp_path):
    labels = {"state": {1: "other", 2: "other", 3: "dead"}}
    pyreadstat.write_sav(CODED, str(tmp_path / "a.sav"), variable_value_labels=labels)
    assert sj.read_panel(tmp_path / "a.sav").states == ("other (1)", "other (2)", "dead")


def test_sas_transport(tmp_path):
    pyreadstat.write_xport(CODED, str(tmp_path / "a.xpt"))
    panel = sj.read_panel(tmp_path / "a.xpt", time_unit="days")
    assert (panel.states, panel.times.tolist()) == (("1", "2", "3"), [0, 10, 0, 10])


def test_parquet_keeps_its_types(tmp_path):
    frame = CODED.assign(
        id=pd.array([2**60, 2**60, 2**60 + 1, None], dtype="Int64"),
        arm=pd.Categorical(list("abab"), categories=["b", "a"]),
        code=["1", "2", "1", "2"],
    )
    frame.set_index("id").to_parquet(tmp_path / "a.parquet")
    panel = sj.read_panel(tmp_path / "a.parquet", time_unit="days")
    assert (panel.n_subjects, panel.times.tolist()) == (2, [0, 10, 0])
    table = Table(read_table(tmp_path / "a.parquet"))
    assert learn(parse("~ arm + code"), table)[0].names == ("Intercept", "arm[a]", "code[2]")


@pytest.mark.parametrize("ending", ["xlsx", "xls", "parquet", "dta", "sav", "sas7bdat", "csv.gz"])
def test_a_file_that_is_not_what_it_says(tmp_path, ending):
    path = tmp_path / f"a.{ending}"
    path.write_text("id,time,state\n1,0,a\n")
    with pytest.raises(sj.DataError, match="Cannot read"):
        read_table(path)


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    (tmp_path / "a.sav").touch()
    with pytest.raises(sj.DataError, match="pip install pyreadstat"):
        read_table(tmp_path / "a.sav")
