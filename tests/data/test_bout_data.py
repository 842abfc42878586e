"""Bouts in every layout, their time grid, and what can be made from them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import sojourn as sj

ROWS = pd.DataFrame(
    {
        "id": [1, 1, 1, 1, 2, 2, 2],
        "state": ["a", "b", "b", "a", "b", "a", "dead"],
        "start": [0.0, 2, 3, 5, 0, 1, 4],
        "stop": [2.0, 3, 5, 6, 1, 4, 4],
        "x": [0, 1, 2, 3, 4, 5, 6],
    }
)
EXPECTED = [
    ("a", 0, 2, "b"),
    ("b", 2, 5, "a"),
    ("a", 5, 6, None),
    ("b", 0, 1, "a"),
    ("a", 1, 4, "dead"),
]


def listing(bouts):
    names = [*bouts.states, None]
    rows = zip(bouts.codes, bouts.start, bouts.stop, bouts.destination, strict=True)
    return [(names[code], start, stop, names[to]) for code, start, stop, to in rows]


def one_record(states, start, stop, **options):
    return sj.Bouts({"state": list(states), "start": start, "stop": stop}, id=None, **options)


def test_neighbours_merge_and_the_last_bout_is_censored_or_marked():
    bouts = sj.Bouts(ROWS.sample(frac=1, random_state=1))
    assert listing(bouts) == EXPECTED
    assert bouts.follows.tolist() == [False, True, True, False, True]
    assert bouts.transitions == ("a->b", "a->dead", "b->a")
    assert listing(sj.Bouts(bouts.to_frame())) == EXPECTED
    assert "Merged 1 row" in bouts.describe()


def test_every_layout_gives_the_same_bouts():
    lengths = ROWS.assign(length=ROWS["stop"] - ROWS["start"], end=[6] * 4 + [4] * 3)
    assert listing(sj.Bouts(lengths, duration="length")) == EXPECTED
    assert listing(sj.Bouts(lengths[::-1], start="start", duration="length")) == EXPECTED
    assert listing(sj.Bouts(lengths[::-1], time="start", end="end")) == EXPECTED
    epochs = sj.Bouts({"id": 1, "state": list("aaaabbbbbbaa")}, epoch=0.5)
    assert (listing(epochs), epochs.resolution) == (EXPECTED[:3], 0.5)


def test_timestamps_share_one_origin():
    noon = pd.Timestamp("2024-05-01 12:00")
    times = {name: noon + pd.to_timedelta(ROWS[name], "s") for name in ("start", "stop")}
    bouts = sj.Bouts(ROWS.assign(**times))
    assert bouts.time_unit == "seconds"
    assert_allclose(bouts.length, [2, 3, 1, 1, 3])
    assert bouts.complete.sum() == 4


def test_gaps_censor_unless_closed_or_named():
    times = "ab?a", [0, 2.01, 3, 4], [2, 3, 4, 5]
    assert [row[3] for row in listing(one_record(*times, unobserved="?"))] == [None] * 3
    assert listing(one_record(*times, unobserved="?", tolerance=0.02, gap_state="other")) == [
        ("a", 0, 2.01, "b"),
        ("b", 2.01, 3, None),
        ("a", 4, 5, None),
    ]
    assert listing(one_record("a?a", [0, 2, 4], [1, 3, 5], unobserved="?", gap_state="z")) == [
        ("a", 0, 1, "z"),
        ("z", 1, 2, None),
        ("z", 3, 4, "a"),
        ("a", 4, 5, None),
    ]


def test_a_state_may_not_look_like_a_transition():
    for make in (
        lambda: sj.Bouts(ROWS, gap_state="5->10"),
        lambda: sj.Bouts(ROWS).lump({"x<": "a"}),
    ):
        with pytest.raises(sj.DataError, match="Rename it"):
            make()


def test_inclusive_frame_numbers_give_a_warning():
    with pytest.warns(sj.SojournWarning, match="tolerance"):
        one_record("ab" * 5, np.arange(10) * 10 + 1, np.arange(10) * 10 + 10)


@pytest.mark.parametrize(
    ("start", "stop", "message"),
    [
        ([0, 1, 3], [2, 3, 4], "overlap from 1 to 2: rows 0 and 1"),
        ([0, 1, 5], [9, 3, 6], "overlap from 1 to 3: rows 0 and 1"),
        ([0, 2, 3], [2, 1, 4], "stops before it starts at row 1"),
        ([0, 2, 2], [2, 2, 4], "no length at row 1"),
        ([0, 2, 3], [2, None, 4], "'stop' is missing at row 1"),
        ([0, 2, 3], [1, 3, 1e20], "huge time at row 2"),
    ],
)
def test_impossible_rows_are_named(start, stop, message):
    with pytest.raises(sj.DataError, match=message):
        one_record("aba", start, stop)


@pytest.mark.parametrize(
    "options", [{"stop": "stop", "duration": "x"}, {"epoch": 0}, {"resolution": -1}, {"end": 5}]
)
def test_malformed_arguments_are_refused(options):
    with pytest.raises(sj.ModelError):
        sj.Bouts(ROWS, **options)


@pytest.mark.parametrize("count", [60, 5000])
@pytest.mark.parametrize(
    ("step", "decimals"),
    [(0.1, 15), (30, 0), (1 / 30, 3), (1 / 29.97, 3), (1 / 365.25, 6), (1 / 7, 15)],
)
def test_the_time_step_is_found(step, decimals, count):
    frames = np.random.default_rng(count).geometric(0.05, count)
    times = np.append(0, np.cumsum(frames) * step).round(decimals)
    bouts = one_record("ab" * (count // 2), times[:-1], times[1:])
    assert bouts.resolution == pytest.approx(step, rel=1e-3)
    assert (bouts.length[:-1] == frames[:-1] * bouts.resolution).all()


def test_continuous_lengths_have_no_step_but_rounding_error_makes_no_difference():
    times = np.append(0, np.random.default_rng(0).exponential(size=200).cumsum())
    assert one_record("ab" * 100, times[:-1], times[1:]).resolution == 0
    assert len(set(one_record("ab", [0.0, 0.1], [0.1, 0.3 - 0.1]).length)) == 1


def test_lumping_and_bridging_merge_neighbours():
    bouts = one_record("abacba", [0, 2, 3, 5, 6, 9], [2, 3, 5, 6, 9, 10])
    lumped = [("a", 0, 2, "z"), ("z", 2, 3, "a"), ("a", 3, 5, "z"), ("z", 5, 9, "a")]
    assert listing(bouts.lump({"z": ["b", "c"]}))[:4] == lumped
    assert listing(bouts.bridge("b", 4))[:3] == [
        ("a", 0, 5, "c"),
        ("c", 5, 6, "b"),
        ("b", 6, 9, "a"),
    ]
    assert bouts.split(7).lump({"z": ["b", "c"]}).age.tolist() == [0, 0, 0, 0, 2, 0]


def test_a_split_bout_keeps_its_age_and_takes_the_covariates_in_force():
    bouts = sj.Bouts(ROWS).split([3.5])
    assert listing(bouts)[1:3] == [("b", 2, 3.5, None), ("b", 3.5, 5, "a")]
    assert bouts.age.tolist() == [0, 0, 1.5, 0, 0, 0, 2.5]
    assert bouts.to_frame()[["x", "period"]].values.tolist()[:3] == [[0, "1"], [1, "1"], [2, "2"]]
    assert listing(sj.Bouts(ROWS).between(4, 5.5)) == [("b", 4, 5, "a"), ("a", 5, 5.5, None)]
    assert len(sj.Bouts(ROWS).split(0.5).without_first()) == 3


def test_sampling_into_a_panel():
    panel = sj.Bouts(ROWS).to_panel(1.5)
    assert panel.times.tolist() == [0, 1.5, 3, 4.5, 6, 0, 1.5, 3, 4]
    assert [panel.states[code] for code in panel.codes] == [*"aabbabaa", "dead"]
    assert panel.table.column("x").tolist()[:4] == [0, 0, 2, 2]
    epochs = list("aabbba")
    again = sj.Bouts({"id": 1, "state": epochs}, epoch=0.1).to_panel(0.1)
    assert [again.states[code] for code in again.codes] == epochs


def test_a_night_of_clock_times_passes_midnight():
    clock = ["23:59:00", "23:59:30", "00:00:00", "00:00:30"]
    night = {"id": 1, "state": list("abba"), "t": clock, "until": [*clock[1:], "00:01:00"]}
    night["end"] = "00:01:00"
    for layout in (
        {"time": "t", "epoch": 30},
        {"time": "t", "end": "end"},
        {"start": "t", "stop": "until"},
    ):
        bouts = sj.Bouts(night, **layout)
        assert (bouts.length.tolist(), bouts.transitions) == ([30, 60, 30], ("a->b", "b->a"))
        assert "passes midnight in 1 record" in bouts.notes[0]
    unsorted = {"id": 1, "state": list("cba"), "t": ["23:00:00", "02:00:00", "01:00:00"]}
    assert sj.Bouts(unsorted, time="t").length.tolist() == [3600, 21 * 3600]


@pytest.mark.parametrize("layout", [{"duration": "one"}, {"epoch": 1}, {"time": "t", "end": 4}])
def test_states_that_are_not_kept_still_take_their_time(layout, tmp_path):
    path = tmp_path / "b.csv"
    pd.DataFrame({"id": 1, "state": list("acba"), "one": 1, "t": range(4)}).to_csv(path)
    kept = [("a", 0, 1, None), ("b", 2, 3, "a"), ("a", 3, 4, None)]
    assert listing(sj.read_bouts(path, keep=["a", "b"], **layout)) == kept
    assert listing(sj.read_bouts(path, keep="a", gap_state="z", **layout))[1] == ("z", 1, 3, "a")


def test_a_record_that_begins_between_steps_keeps_its_grid():
    times = np.append(-7.3, 30.0 * np.random.default_rng(0).geometric(0.3, 40).cumsum())
    bouts = one_record("ab" * 20, times[:-1], times[1:])
    assert (bouts.resolution, bouts.notes[-1]) == (30, "Rounded 1 length to steps of 30.")
