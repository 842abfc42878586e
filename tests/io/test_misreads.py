"""Files that could be read wrongly without anyone's noticing."""

import datetime

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
import xlwt

import sojourn as sj

HEADER = "id,time,state,age,bmi\n"
FIRST, LAST = "1,0,a,50,20.5\n1,1,b,51,21.5\n", "2,0,a,60,30.5\n2,1,b,61,31.5\n"
CLEAN = HEADER + FIRST + LAST
TWO_DAYS = pd.DataFrame(
    {"id": "01", "time": [datetime.date(2020, 4, day) for day in (1, 3)], "state": ["a", "None"]}
)


@pytest.fixture
def read(tmp_path):
    def read_text(text, **how):
        (tmp_path / "a.csv").write_bytes(text.encode())
        return sj.read_panel(tmp_path / "a.csv", **how)

    return read_text


def at_times(*times):
    return "id,time,state\n" + "".join(f"1,{time},a\n" for time in times)


REFUSED = {
    "a cell lost in the middle": (CLEAN.replace("b,51,", "b,"), "fewer cells.* line 3,"),
    "a cut last line": (CLEAN[:-7], "fewer cells.* line 5,"),
    "a gap between spaces": (CLEAN.replace("51", "").replace(",", " "), "fewer cells.* line 3,"),
    "a lost cell and a quoted comma": (
        CLEAN.replace("b,51,", "b,").replace("2,0,a", '2,0,"a,c"'),
        "fewer cells.* line 3,",
    ),
    "a lost cell far down": (CLEAN + LAST * 9000 + "3,0,a,1\n", "fewer cells.* line 18006,"),
    "ditto marks": (CLEAN.replace("51", '"').replace("61", '"'), "line 3 is closed on line 5"),
    "rounded ids": (CLEAN.replace("\n2,", "\n1.23457E+15,"), "lines 4 and 5.* last digits"),
    "ids written once": (CLEAN.replace("\n1,1", "\n,1").replace("\n2,1", "\n,1"), "lines 3 and 5"),
    "seasons": (at_times("2001-02", "2002-03"), "spans of years"),
    "day zero": (at_times("2020-01-01", "1899-12-30"), "line 3.* no date"),
    "the end of time": (at_times("2020-01-01", "9999-12-31"), "'9999-12-31' at line 3"),
    "half converted": (at_times("2020-01-02", "13/02/2020", "2020-01-03"), "exchanged day"),
    "a vague date": (at_times("31 Jan 2020", "<3 Feb 2020"), "'<3 Feb 2020' at line 3"),
    "some percentages": (at_times(1, "2%", 3), "'2%' at line 3"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_refused_with_the_line(read, case):
    text, message = REFUSED[case]
    with pytest.raises(sj.DataError, match=message):
        read(text)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_short_rows_on_request_and_empty_cells_always(read, end):
    empty = CLEAN.replace("21.5", "").replace("2,0,a", '\n2,0,"a,\nc"').replace("\n", end)
    for panel in read(empty), read(empty.replace("51,", "51"), short_rows=True):
        np.testing.assert_array_equal(panel.table.column("bmi"), [20.5, np.nan, 30.5, 31.5])


@pytest.mark.parametrize(
    "text",
    [
        HEADER + FIRST + "\ufeff" + HEADER.upper() + LAST,
        HEADER + FIRST + "Second site\n" + LAST,
        CLEAN + "Source: the clinic, 2020\n",
        CLEAN + "Mean,0.5,,55.5,26\n",
        CLEAN + "Total,2,,222,104\n\n* rounded,,,,\nEnd,,,,\n",
    ],
    ids=range(5),
)
def test_lines_that_are_not_data_are_left_out_aloud(read, text):
    with pytest.warns(sj.SojournWarning, match="Left out line"):
        panel = read(text)
    assert (panel.n_subjects, panel.table.column("age").tolist()) == (2, [50, 51, 60, 61])
    assert "Left out line" in panel.notes[0]


def test_last_rows_that_are_data_stay(tmp_path):
    for last in ("average,3,4", "lost to view,,"):
        (tmp_path / "a.csv").write_text(f"diet,cases,n\npoor,1,2\n{last}\n")
        assert len(sj.read_table(tmp_path / "a.csv")) == 2


def test_ids_in_two_letter_cases(read):
    with pytest.warns(sj.SojournWarning, match="'P1' and 'p1'"):
        assert read("id,time,state\np1,0,a\nP1,1,b\n").n_subjects == 2


def test_times_and_percentages(read):
    assert read(at_times("5%", "12.5 %")).times.tolist() == [0.05, 0.125]
    assert read(at_times(43861, 43875), time_unit="weeks").times.tolist() == [0, 2]
    assert read(at_times("20-Jan-05", "20-Jan-07"), dates="ymd", time_unit="days").times[1] == 2
    assert len(read(at_times("1900-01-01", "1901-01-01"))) == 2


@pytest.mark.parametrize(
    ("first", "second", "days"),
    [
        ("Friday, January 31, 2020", "Mon 3 Feb 2020", 3),
        ("2020-01-31 06:00:00 UTC", "2020-02-01 18:00:00 UTC", 1.5),
        ("2/2020", "03-2020", 29),
    ],
)
def test_more_spellings_of_dates(read, first, second, days):
    assert read(at_times(f'"{first}"', second), time_unit="days").times.tolist() == [0, days]


@pytest.mark.parametrize("error", ["#VALUE!", "#¡REF!", "#NV", "#N/D", "Err:502", "#####"])
def test_a_spreadsheets_error_is_not_a_state(read, error):
    text = CLEAN.replace("1,1,b", f"1,1,{error}")
    with pytest.warns(sj.SojournWarning, match="errors as missing.* in 'state': line 3"):
        assert read(text).codes.tolist() == [0, -1, 0, 1]
    assert error in read(text, not_missing=error).states


def test_labels_that_start_like_errors(read):
    assert read("id,time,state\n#12,0,#1\n#12,1,#1/2\n").states == ("#1", "#1/2")


def test_waves(read):
    assert read("y1,y2\n1.1,1.10\n", wide="y").states == ("1.1", "1.10")
    with pytest.raises(sj.DataError, match="same number"):
        read("y1.1,y1.2,y1.10\na,b,c\n", wide="y")
    years = "y98,y99,y00\na,b,c\n"
    for how in {"wide": "y98..y00"}, {"wide": "y", "wave_times": [1, 2, 3]}:
        with pytest.raises(sj.DataError, match="two centuries"):
            read(years, **how)
    assert read(years, wide="y98..y00", wave_times=[1, 2, 3]).codes.tolist() == [0, 1, 2]


def write_xls(frame, path):
    book, date = xlwt.Workbook(), xlwt.easyxf(num_format_str="DD/MM/YYYY")
    sheet = book.add_sheet("visits")
    for i, row in enumerate([frame.columns, *frame.to_numpy()]):
        for j, cell in enumerate(row):
            sheet.write(i, j, cell, *[date] * isinstance(cell, datetime.date))
    book.save(path)


@pytest.mark.parametrize(
    ("ending", "write"),
    [
        ("xls", write_xls),
        ("ods", lambda frame, path: frame.to_excel(path, index=False)),
        ("por", pyreadstat.write_por),
        ("sas7bdat", getattr(pyreadstat, "write_sas7bdat", None)),
    ],
)
def test_older_formats(tmp_path, ending, write):
    if write is None:
        pytest.skip("this pyreadstat cannot write the format")
    write(TWO_DAYS, str(tmp_path / f"a.{ending}"))
    panel = sj.read_panel(tmp_path / f"a.{ending}", time_unit="days")
    assert (panel.subjects.tolist(), panel.times.tolist()) == (["01"], [0, 2])
    assert panel.states == ("None", "a")


@pytest.mark.parametrize(
    ("ending", "form", "number"),
    [
        ("dta", "%tdDD/NN/CCYY", 21915),
        ("dta", "%tm", 720),
        ("dta", "%tq", 240),
        ("sav", "MOYR8", 13797216000),
        ("xpt", "MONYY7.", 21915),
    ],
)
def test_date_formats_of_statistical_packages(tmp_path, ending, form, number):
    write = getattr(pyreadstat, "write_" + ending.replace("xpt", "xport"))
    frame = pd.DataFrame({"time": [number, np.nan], "x": 1})
    write(frame, str(tmp_path / f"a.{ending}"), variable_format={"time": form})
    assert sj.read_table(tmp_path / f"a.{ending}")["time"].tolist() == [
        pd.Timestamp("2020"),
        pd.NaT,
    ]


def test_hidden_sheets_and_long_numbers_in_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    for sheet, id in (book.active, 1234567890123456), (book.create_sheet("new"), 7):
        sheet.append(["id", "time", "state"])
        sheet.append([id, 0, "a"])
    book.active.sheet_state = "hidden"
    book.active = 1
    book.save(tmp_path / "a.xlsx")
    with pytest.warns(sj.SojournWarning, match="sheet 'new', not 'Sheet'"):
        assert sj.read_panel(tmp_path / "a.xlsx").subjects.tolist() == ["7"]
    with pytest.raises(sj.DataError, match="last digits"):
        sj.read_panel(tmp_path / "a.xlsx", sheet=1)
