"""Every layout of an event history gives the same stays, and faulty ones are refused."""

import numpy as np
import pandas as pd
import pytest

import sojourn as sj

EVENTS = {"ill": ("onset", "was_ill"), "dead": ("time", "died")}
WIDE = pd.DataFrame(
    {
        "id": ["p1", "p2", "p3", "p4"],
        "onset": [2, 3, 1, 7],
        "was_ill": [1, 0, 1, 0],
        "time": [5, 3, 6, 7],
        "died": [1, 1, 0, 0],
        "x": [0.5, 1, 2, 3],
    }
)
ROWS = pd.DataFrame(
    {
        "id": ["p1", "p1", "p2", "p3", "p3", "p4"],
        "start": [0, 2, 0, 0, 1, 0],
        "stop": [2, 5, 3, 1, 6, 7],
        "state": ["well", "ill", "well", "well", "ill", "well"],
        "event": ["ill", "dead", "dead", "ill", "censored", None],
    }
)


def wide(frame=WIDE, graph=None, **options):
    return sj.EventHistory.from_wide(frame, graph or sj.illness_death(), EVENTS, **options)


def stays(history):
    names = np.array([*history.states, ""])
    columns = history.start, history.stop, names[history.codes], names[history.destination]
    return list(zip(history.records[history.record], *columns, strict=True))


def long_layout(columns):
    exits, number = {"well": ["ill", "dead"], "ill": ["dead"]}, {"well": 1, "ill": 2, "dead": 3}
    rows = [
        (row.id, number[row.state], number[to], row.start, row.stop, int(row.event == to))
        for row in ROWS.itertuples()
        for to in exits[row.state]
    ]
    return pd.DataFrame(rows, columns=["id", *columns])


def test_the_layouts_agree():
    expected = [tuple(row) for row in ROWS.fillna("").replace("censored", "").to_numpy()]
    born = pd.Timestamp("2020-02-27") + pd.to_timedelta([0, 9, 400, 31], "D")
    dated = WIDE.assign(**{c: born + pd.to_timedelta(WIDE[c], "D") for c in ("onset", "time")})
    blank = WIDE.assign(onset=WIDE["onset"].where(WIDE["was_ill"] == 1))
    names = ["well", "ill", "dead"]
    for history in (
        wide(),
        wide(dated.assign(treated=born), origin="treated"),
        sj.EventHistory.from_wide(blank, sj.illness_death(), EVENTS | {"ill": "onset"}),
        sj.EventHistory(ROWS, state="state"),
        sj.EventHistory(ROWS.drop(columns="state")[::-1], initial="well"),
        sj.EventHistory(ROWS.drop(columns="start"), start=0, state="state"),
        sj.EventHistory.from_long(
            long_layout(["from", "to", "Tstart", "Tstop", "status"]), state_names=names
        ),
        sj.EventHistory.from_long(
            long_layout(["_from", "_to", "_start", "_stop", "_status"]), state_names=names
        ),
    ):
        assert stays(history) == expected
        assert history.states == ("well", "ill", "dead")
        assert history.events().to_numpy().tolist() == [
            ["well->ill", 2, 13],
            ["well->dead", 1, 13],
            ["ill->dead", 1, 8],
        ]


def test_days_and_a_status_with_causes():
    rows = {"days": [4, 9, 6], "status": [1, 0, 2]}
    history = sj.EventHistory(
        rows, id=None, start=0, stop="days", event="status", state_names={1: "relapse", 2: "dead"}
    )
    assert history.transitions == ("entry->relapse", "entry->dead")


def test_moves_at_one_time_are_all_kept():
    history = wide(WIDE.assign(onset=[5, 3, 6, 0], was_ill=[1, 0, 1, 1]))
    assert stays(history) == [
        ("p1", 0, 4.9, "well", "ill"),
        ("p1", 4.9, 5, "ill", "dead"),
        ("p2", 0, 3, "well", "dead"),
        ("p3", 0, 6, "well", "ill"),
        ("p4", 0, 0.1, "well", "ill"),
        ("p4", 0.1, 7, "ill", ""),
    ]
    with pytest.raises(sj.DataError, match=r"no length.*p1"):
        wide(WIDE.assign(onset=[5, 3, 1, 7]), same_time="error")


def test_an_event_after_death_is_counted_in_a_note():
    (note,) = wide(WIDE.assign(time=[1, 3, 6, 7])).notes
    assert (note.count, "p1" in note.where) == (1, True)


def test_late_entry_only_sets_the_first_state():
    history = wide(WIDE.assign(seen=[3, 3, 0, 2]), entry="seen")
    assert stays(history)[0] == ("p1", 3, 5, "ill", "dead")
    assert "p2" not in {row[0] for row in stays(history)}
    assert any("no time at risk" in note and "p2" in note for note in history.notes)
    assert history.by_age().age.tolist() == [1, 0, 0, 2]


def test_a_stay_of_unknown_age_is_left_out_on_the_reset_clock():
    history = sj.EventHistory(ROWS.drop(index=0), state="state")
    with pytest.warns(sj.SojournWarning, match="unknown time.*p1.*clock='forward'"):
        assert sj.kaplan_meier(history, "ill").empty


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: wide(WIDE.assign(died=WIDE["died"] + 1)), "not 0 or 1.*p1.*subtract 1"),
        (lambda: wide(graph="well->ill, well->dead, ill->well"), "Give the columns"),
        (lambda: wide(WIDE.assign(time=[np.nan, 3, 6, 7])), "no time.*p1"),
        (lambda: wide(WIDE.assign(onset=[2, 3, -1, 7])), "negative.*p3"),
        (lambda: wide(WIDE.assign(id="p1")), "id is repeated"),
        (
            lambda: sj.EventHistory.from_wide(
                WIDE.assign(well=np.nan),
                "well->ill, well->dead, ill->well",
                EVENTS | {"well": "well"},
                end="time",
            ),
            "p1.*Add the transition 'ill->dead'",
        ),
        (lambda: sj.EventHistory(ROWS.assign(start=[0, 1, 0, 0, 1, 0])), "overlap.*p1"),
        (lambda: sj.EventHistory(ROWS.assign(stop=[2, 1, 3, 1, 6, 7])), "before it starts.*p1"),
        (lambda: sj.EventHistory(ROWS.assign(state="well"), state="state"), "row before.*p1"),
        (lambda: sj.EventHistory(ROWS.assign(event="ill")), "p1.*Number the recurrences"),
        (lambda: sj.EventHistory(ROWS.assign(event=[1, 2, 2, 1, 1, 1])), "coded 1 and 2"),
    ],
)
def test_faulty_histories_name_the_subject_and_the_remedy(make, message):
    with pytest.raises(sj.SojournError, match=message):
        make()
