"""A time is never misread, and a code for a missing value never passes for a value."""

import json

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from click.testing import CliRunner

import sojourn as sj
from sojourn.cli import main

MOVES = sj.illness_death(recovery=True)
DAYS = np.random.default_rng(1).integers(200, 500, (20, 5)).cumsum(axis=1).ravel()
WHEN = pd.Series(pd.Timestamp("2003-01-01 09:30") + pd.to_timedelta(DAYS, "D"))


def visits(times, **how):
    return sj.Panel({"id": np.arange(len(times)) // 5, "time": times, "state": "a"}, **how)


@pytest.mark.parametrize("kind", [str, int])
@pytest.mark.parametrize(
    ("form", "order"),
    [
        ("%y%m%d", "ymd"),
        ("%d%m%y", "dmy"),
        ("%m%d%Y", None),
        ("%Y%m%d%H", None),
        ("%Y%m%d%H%M", "ymd"),
        ("%Y%m%d%H%M%S", None),
        ("%y%m%d%H%M%S", "ymd"),
        ("%Y%m%d%H%M%S123", None),
    ],
)
def test_packed_dates(form, order, kind):
    panel = visits(list(map(kind, WHEN.dt.strftime(form))), dates=order, time_unit="days")
    np.testing.assert_allclose(panel.times, DAYS - DAYS.min(), atol=1e-6)


def test_packed_dates_in_doubt_are_refused():
    with pytest.raises(sj.DataError, match=r"years of two digits.*dates='ymd'"):
        visits(WHEN.dt.strftime("%y%m%d").astype(int))
    unknown = WHEN.dt.strftime("%Y%m%d").where(DAYS % 2 == 0, WHEN.dt.strftime("%Y%m99"))
    for order in (None, "ymd"):
        with pytest.raises(sj.DataError, match=r"has '\d{6}99' at row"):
            visits(unknown.astype(int), dates=order)
    with pytest.raises(sj.DataError, match="holds no dates"):
        visits(DAYS, dates="ymd")


@pytest.mark.parametrize("unit", [1, 60, 86400, 86_400_000])
def test_large_numbers_are_not_dates(unit):
    times = (1_600_000_000 if unit > 60 else 0) + DAYS * unit
    assert visits(times).times.tolist() == times.tolist()


@pytest.mark.parametrize("form", ["%Y%m%d%H%M%S", "%H%M%S"])
def test_a_loggers_stamps(saved, form):
    lengths = np.random.default_rng(0).integers(1, 90, 60)
    stamps = pd.Timestamp("2021-05-01 09:00") + pd.to_timedelta(np.append(0, lengths.cumsum()), "s")
    text = stamps.strftime(form)
    rows = pd.DataFrame({"id": 1, "state": list("ab") * 30, "start": text[:-1], "stop": text[1:]})
    np.testing.assert_allclose(sj.read_bouts(saved(rows.to_csv(index=False))).length, lengths)


@pytest.mark.parametrize(
    ("ending", "form"), [("sav", "TIME8"), ("sav", "DTIME11"), ("xpt", "TIME8.")]
)
def test_durations_do_not_wrap(tmp_path, ending, form):
    frame = pd.DataFrame({"id": 1.0, "time": [-60.0, 3600, 72000, 108000], "state": list("abcd")})
    write = pyreadstat.write_sav if ending == "sav" else pyreadstat.write_xport
    write(frame, str(tmp_path / f"a.{ending}"), variable_format={"time": form})
    assert sj.read_panel(tmp_path / f"a.{ending}").times.tolist() == frame["time"].tolist()


def test_durations_as_pandas_and_r_write_them():
    for times in (
        ["0 days 06:00:00", "1 days 06:00:00"],
        ["0.25 days", "1.25 days"],
        ["360 mins", "30 h"],
    ):
        assert visits(times, time_unit="hours").times.tolist() == [6, 30]


@pytest.mark.parametrize("name", ["days", "Time (d)", "followup_days"])
def test_a_column_that_states_its_unit_is_converted(name):
    frame = {"id": 1, name: [0, 14], "state": ["a", "b"]}
    assert sj.Panel(frame, time=name, time_unit="weeks").times.tolist() == [0, 2]
    assert sj.Panel(frame, time=name).times.tolist() == [0, 14]


def test_a_spreadsheets_day_numbers_in_a_column_of_dates():
    panel = sj.Panel({"id": 1, "Visit date": [43861, 43892], "state": "a"}, time="visit date")
    assert (panel.origin, panel.times[1]) == (pd.Timestamp("2020-01-31"), 31 / 365.25)


def test_missing_codes_by_column_and_in_any_spelling(saved):
    path = saved(
        "id,time,state,age,balance,seen\n1,0,1.0,60,-99,2020-01-01\n1,1,-99.0,-99.00,40,31/12/9999\n"
    )
    frame = sj.read_table(path, missing={"AGE": [-99], "seen": "9999-12-31"})
    assert frame.isna().sum().tolist() == [0, 0, 0, 1, 0, 1]
    assert frame["balance"].tolist() == [-99, 40]
    assert sj.read_panel(path, missing=[-99]).states == ("1",)
    with pytest.raises(sj.DataError, match="no such column"):
        sj.read_table(path, missing={"bmi": -99})
    flags = ["--missing", "age=-99,999,state=-99", "--json"]
    result = json.loads(CliRunner().invoke(main, ["describe", str(path), *flags]).stdout)
    assert [row["missing"] for row in result["tables"]["Covariates"]] == [1, 0, 0]
    stored = {"id": 1, "time": [0, 1], "state": pd.Categorical([1, -9]), "x": np.float32([2, 99.9])}
    panel = sj.Panel(stored, missing=[-9, 99.9])
    assert (panel.states, panel.table.column("x").isna().tolist()) == (("1",), [False, True])


@pytest.fixture(scope="module")
def rows():
    return sj.demo_panel(300).table.frame.reset_index(drop=True)


@pytest.mark.filterwarnings("ignore:Left out")
@pytest.mark.parametrize("code", [-99, -9, 999, 9999])
@pytest.mark.parametrize("formula", ["~ age", "~ I(age / 10)"])
def test_an_undeclared_code(rows, saved, code, formula):
    coded = rows["id"] % 50 == 0
    path = saved(rows.assign(age=rows["age"].mask(coded, code)).to_csv(index=False))
    model = sj.MultiState(MOVES, formula, exact_entry="dead")
    with pytest.raises(sj.DataError, match=rf"'age' has {code} at lines {coded.argmax() + 2},"):
        model.fit(sj.read_panel(path))
    assert f"'age' has {code}" in sj.read_panel(path).describe().problems[0]
    right = model.fit(sj.Panel(rows[~coded]))
    assert model.fit(sj.read_panel(path, missing=code)).loglik == pytest.approx(right.loglik)


def test_values_that_only_look_like_codes():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"y": rng.integers(0, 2, 400), "age": rng.integers(20, 80, 400)})
    frame["visits"], frame["effect"] = (
        np.minimum(rng.poisson(0.4, 400), 2),
        rng.integers(-1, 2, 400),
    )
    frame["lab"] = rng.normal(10, 1, 400)
    frame.loc[:3, ["age", "lab"]] = 99, 999
    frame.loc[:2, "visits"] = 9, 3, 3
    for terms in ("age + visits + effect", "I(lab)", "lab + I(lab == 999)"):
        assert np.isfinite(sj.Logistic(f"y ~ {terms}").loglik(frame, {"*": 0.0}))
    with pytest.raises(sj.DataError, match="'lab' has 999"):
        sj.Logistic("y ~ lab").fit(frame)


@pytest.mark.filterwarnings("ignore:On the boundary")
def test_a_code_among_states_or_times():
    frame = pd.DataFrame(
        {"id": np.arange(60) // 6, "time": np.arange(60) % 6, "state": [1, 2, 2] * 20}
    )
    coded = frame.assign(state=frame["state"].mask(frame.index == 11, -99))
    for read in (
        lambda: sj.MarkovChain().fit(sj.Panel(coded)),
        lambda: sj.MultiState().fit(sj.Panel(coded)),
        lambda: sj.Bouts(coded, time="time"),
        lambda: sj.Panel(frame.assign(time=frame["time"].mask(frame.index == 11, -99))),
    ):
        with pytest.raises(sj.DataError, match="has -99 at row 11"):
            read()
    assert sj.MarkovChain(censored=-99).fit(sj.Panel(coded)).states == ("1", "2")
    assert sj.Bouts(coded, time="time", unobserved=-99).states == ("1", "2")


@pytest.mark.parametrize("year", ["0201", "1903", "2103"])
def test_a_stray_date(saved, year):
    days = WHEN.dt.strftime("%Y-%m-%d").tolist()
    days[7] = year + days[7][4:]
    path = saved(
        pd.DataFrame({"id": np.arange(100) // 5, "time": days, "state": "a"}).to_csv(index=False)
    )
    with pytest.raises(sj.DataError, match=rf"'{days[7]}' at line 9"):
        sj.read_panel(path)
    if year < "1677" and pd.__version__ < "3":
        pytest.skip("pandas 2 reads no date before 1677")
    assert len(sj.read_panel(path, not_missing=days[7])) == 100


def test_a_subject_from_another_time_is_no_slip():
    days = pd.concat([WHEN, WHEN, WHEN, WHEN[:5] - pd.Timedelta(days=20_000)], ignore_index=True)
    assert visits(days).n_subjects == 61


def test_an_id_is_not_a_factor(rows):
    panel = sj.Panel(rows.assign(patient="P" + rows["id"].astype(str)))
    for term in ("patient", "factor(id)"):
        with pytest.raises(sj.DataError, match="is an id and not a factor"):
            sj.MultiState(MOVES, f"~ {term}").fit(panel)
