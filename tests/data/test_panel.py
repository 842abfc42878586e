"""`Panel` from frames of every kind, and from files with faults."""

import datetime
import json
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from click.testing import CliRunner
from support import shared

import sojourn as sj
from sojourn.cli import main

VISITS = {"id": [1, 1, 1, 2, 2, 10], "time": [0, 1, 2.5, 0, 3, 1], "state": [1, 2, 2, 1, 10, 2]}
RATES = {"well->ill": 0.3, "well->dead": 0.1, "ill->dead": 0.25}
CLEAN = -8.1020776536


@pytest.mark.parametrize("make", [dict, pd.DataFrame, pl.DataFrame, pl.LazyFrame])
@pytest.mark.parametrize("kind", [int, float, str])
def test_any_frame_type_and_row_order(make, kind):
    order = np.random.default_rng(0).permutation(6)
    cast = {"id": kind, "time": float, "state": kind}
    panel = sj.Panel(make({k: [cast[k](v[i]) for i in order] for k, v in VISITS.items()}))
    assert panel.states == ("1", "2", "10")
    assert panel.subject.tolist() == [0, 0, 0, 1, 1, 2]
    assert panel.times.tolist() == VISITS["time"]
    assert panel.transition_counts().to_numpy().tolist() == [[0, 1, 1], [0, 1, 0], [0, 0, 0]]


@pytest.mark.parametrize("by", [["time"], ["noise"], ["id", "noise"]])
def test_rows_are_sorted_from_any_order(by):
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(
        {"id": rng.integers(9000, size=70_000), "time": rng.normal(size=70_000), "state": "a"}
    ).assign(noise=rng.random(70_000))
    panel = sj.Panel(frame.sort_values(by))
    np.testing.assert_array_equal(
        panel.table.column("noise"), frame.sort_values(["id", "time"]).noise
    )


def test_the_frame_is_left_alone():
    frame = pd.DataFrame(VISITS)[::-1]
    before = frame.copy()
    sj.Panel(frame, decimal=",", missing=10, state_names={1: "a"})
    pd.testing.assert_frame_equal(frame, before)
    assert not frame.attrs


def test_a_categorical_state_keeps_its_order():
    state = pd.Categorical(list("zazaza"), categories=["z", "unused", "a"])
    assert sj.Panel(VISITS | {"state": state}).states == ("z", "a")


def two_visits(times, **options):
    return sj.Panel({"id": [1, 1], "time": times, "state": ["a", "b"]}, **options)


@pytest.mark.parametrize(
    "times",
    [
        ["2020-01-31", "2020-03-02"],
        ["2020-01-31T01:00:00+01:00", "2020-03-02 00:00:00Z"],
        ["31/01/2020", "2/3/2020"],
        ["1/31/2020", "3/2/2020"],
        ["1/31/20 12:00 AM", "3/2/20 0:00"],
        ["31.01.2020", "02.03.2020"],
        ["2020/01/31", "2020/3/2"],
        ["31 Jan 2020", "March 2nd, 2020"],
        ["31-Jan-20", "02MAR2020"],
        ["2020年1月31日", "2020年3月2日"],
        ["2020-01-31", "2 March 2020"],
        [20200131, 20200302],
        [31012020, 2032020],
        [datetime.date(2020, 1, 31), datetime.date(2020, 3, 2)],
        pd.to_datetime(["2020-01-31", "2020-03-02"]),
        pd.to_datetime(["2020-01-31", "2020-03-02"], utc=True),
        pd.PeriodIndex(["2020-01-31", "2020-03-02"], freq="D"),
    ],
    ids=str,
)
def test_dates_in_the_usual_spellings(times):
    panel = two_visits(times)
    assert panel.times.tolist() == [0, 31 / 365.25]
    assert panel.notes == ["Time is in years of 365.25 days since 2020-01-31."]


def test_dates_that_read_two_ways():
    times = ["03/04/2020", "04/04/2020"]
    with pytest.raises(sj.DataError, match=r"'03/04/2020' at row 0.*dates="):
        two_visits(times)
    assert two_visits(times, dates="dmy", time_unit="days").times[1] == 1
    assert two_visits(times, dates="mdy", time_unit="days").times[1] == 31


@pytest.mark.parametrize(
    "times",
    [
        ["31/01/2020", "01/31/2020"],
        ["2020-01-31", "2020-02-30"],
        ["2020-01-31", "2021"],
        ["a", "b"],
    ],
)
def test_dates_that_read_no_way(times):
    with pytest.raises(sj.DataError, match="should hold numbers"):
        two_visits(times)


@pytest.mark.parametrize(
    ("times", "days"),
    [([202012, 202101], 31), (["Dec 2020", "2021-01"], 31), (["2020Q4", "2021 Q1"], 92)],
)
def test_months_and_quarters(times, days):
    assert two_visits(times, time_unit="days").times.tolist() == [0, days]


def test_large_numbers_stay_numbers():
    for times in ([20200131, 20209999], [200000.5, 202001], [3e7, 4e7]):
        assert two_visits(times).times.tolist() == times


def test_text_in_a_frame_has_a_decimal_point_unless_it_has_commas():
    assert two_visits(["1.250", "2"]).times.tolist() == [1.25, 2]
    with pytest.raises(sj.DataError, match="reads two ways"):
        two_visits(["1,250", "2"])
    assert two_visits(["1,250", "2"], decimal=",").times.tolist() == [1.25, 2]


def test_two_digit_years_are_not_far_in_the_future():
    assert two_visits(["1 Jan 68", "1 Jan 20"]).origin.year == 1968


def test_clock_times_and_durations():
    assert two_visits(["0:00:01.5", "1:00:00"]).times.tolist() == [1.5, 3600]
    assert two_visits(pd.to_timedelta([0, 14], "D"), time_unit="weeks").times.tolist() == [0, 2]
    with pytest.raises(sj.DataError, match="hours or minutes"):
        two_visits(["00:30", "12:15"])
    for unit in ("hours", "minutes"):
        assert two_visits(["00:30", "12:15"], time_unit=unit).times.tolist() == [0.5, 12.25]


def test_a_spreadsheets_day_numbers_are_pointed_out():
    assert "time is in days" in two_visits([43861, 43892]).notes[0]


@pytest.mark.parametrize("slip", ["Well", "well.", "\uff57ell"])
def test_a_slip_makes_no_extra_state(slip):
    panel = sj.Panel({"id": [1] * 3, "time": [0, 1, 2], "state": ["well", slip, "well"]})
    with pytest.raises(sj.DataError, match="row 1"):
        panel.describe()


def test_repeats_that_disagree_matter_only_in_a_column_that_is_used():
    panel = sj.Panel({"id": [1, 1], "time": [0, 0], "state": ["a", "a"], "sex": ["F", "M"]})
    assert len(panel) == 1
    for read in (panel.table.column, panel.table.coded):
        with pytest.raises(sj.DataError, match="disagree on 'sex': rows 0 and 1"):
            read("sex")


@pytest.mark.parametrize(
    "frame", [[1, 2], "a.csv", {"id": [], "time": [], "state": []}, {"id": [1]}]
)
def test_not_a_panel(frame):
    with pytest.raises(sj.DataError):
        sj.Panel(frame)


def bad_file(name):
    return shared(f"inputs/hard/bad/{name}.csv")


def run_fit(name, formula, params):
    fixed = [part for key, value in params.items() for part in ("--fixed", f"{key}={value}")]
    model = ["--transitions", ",".join(RATES), "--exact-entry", "dead", "--formula", formula]
    return CliRunner().invoke(main, ["fit", str(bad_file(name)), *model, *fixed, "--json"])


@pytest.mark.parametrize(
    ("name", "formula", "loglik", "said"),
    [
        ("unsorted", "~ 1", CLEAN, []),
        ("duplicate_same", "~ 1", CLEAN, ["duplicate", "line 4"]),
        ("missing_state_time", "~ 1", -7.5125079918, ["line 3", "line 8"]),
        ("missing_covariate", "~ 1", CLEAN, []),
        ("missing_covariate", "~ age", -8.1682281573, ["1 row", "last known value"]),
        ("single_row_subject", "~ 1", CLEAN, ["1 subject", "add nothing"]),
        ("dates", "~ 1", -8.1009562166, ["years of 365.25 days"]),
        ("label_variants", "~ 1", CLEAN, ["'ILL' as 'ill'", "'Well' as 'well'"]),
    ],
)
def test_faults_that_can_be_mended(name, formula, loglik, said):
    params = {f"{move}:Intercept": np.log(rate) for move, rate in RATES.items()}
    params |= {f"{move}:age": 0.01 for move in RATES if "age" in formula}
    model = sj.MultiState(list(RATES), formula, exact_entry="dead")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", sj.SojournWarning)
        fit = model.fit(sj.read_panel(bad_file(name)), fixed=params)
    printed = json.loads(run_fit(name, formula, params).stdout)
    for value, notes in ((fit.loglik, fit.notes), (printed["loglik"], printed["notes"])):
        assert value == pytest.approx(loglik, abs=1e-9)
        assert all(words in " ".join(notes) for words in said)
        assert said or "Left out" not in " ".join(notes)


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("duplicate_conflict", ["'well' and 'ill'", "lines 3 and 4", "subject 1"]),
        ("after_death", ["absorbing", "lines 5 and 6", "subject 1"]),
        ("impossible_transition", ["'ill->well'", "lines 8 and 9", "subject 2"]),
    ],
)
def test_faults_that_are_refused(name, said):
    with pytest.raises(sj.DataError) as error:
        sj.MultiState(list(RATES), exact_entry="dead").fit(sj.read_panel(bad_file(name)))
    assert all(words in str(error.value) for words in said)
    result = run_fit(name, "~ 1", {})
    assert (result.exit_code, result.stdout) == (1, "")
    assert all(words in result.stderr for words in said)


def test_spellings_with_no_model_to_settle_them():
    with pytest.raises(sj.DataError, match=r"'ILL'.*'Well'"):
        sj.read_panel(bad_file("label_variants")).describe()


def test_a_no_break_space_does_not_split_a_subject():
    panel = sj.Panel({"id": ["hen 1", "hen\u00a01"], "time": [0, 1], "state": ["a", "b"]})
    assert panel.n_subjects == 1


def test_ids_and_times_may_be_the_index():
    frame = pd.DataFrame({"id": [2, 1, 1], "time": [0, 5, 3], "state": list("aab")})
    panel = sj.Panel(frame.set_index(["id", "time"]))
    assert (panel.times.tolist(), panel.codes.tolist()) == ([3, 5, 0], [1, 0, 0])


def test_a_state_with_an_arrow_is_refused():
    panel = sj.Panel({"id": [1, 1], "time": [0, 1], "state": ["<5", "5->10"]})
    with pytest.raises(sj.DataError, match="'5->10'"):
        sj.MultiState().fit(panel)
