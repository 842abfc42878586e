"""BORIS exports of every layout."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from support import shared

import sojourn as sj

SAMPLES = {
    **dict.fromkeys(["aggregated_v6.csv", "aggregated_v7.tsv", "aggregated_v9.csv"], "pen"),
    **dict.fromkeys(["tabular_v7_pen1.csv", "tabular_v9_pen1.tsv"], "pen 1"),
    **dict.fromkeys(["tabular_v7_pen2.tsv", "tabular_v9_pen2.csv"], "pen 2"),
}


@pytest.mark.parametrize(("name", "observation"), SAMPLES.items())
def test_samples_give_the_expected_bouts(name, observation):
    expected = pd.read_csv(shared("inputs/boris/expected_bouts.csv")).fillna("")
    expected = expected[expected["observation"].str.startswith(observation)]
    bouts = sj.read_bouts(shared(f"inputs/boris/{name}"))
    found = bouts.to_frame().rename(
        columns={"Observation id": "observation", "Subject": "subject", "Behavior": "state"}
    )
    found["next_state"] = np.array([*bouts.states, ""])[bouts.destination]
    found["censored"] = 1 - bouts.complete
    assert found[expected.columns].values.tolist() == expected.values.tolist()
    assert bouts.resolution == 0.04


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("bad_overlap_v9.csv", "overlap from 14 to 20: lines 2 and 3"),
        ("bad_unpaired_v7.csv", "'rest' starts at 47.6 s and never stops: unpaired at line 22"),
    ],
)
def test_bad_samples_are_refused(name, message):
    with pytest.raises(sj.DataError, match=message):
        sj.read_bouts(shared(f"inputs/boris/{name}"))


def test_an_exclusive_set_of_states_can_be_chosen():
    bouts = sj.read_bouts(shared("inputs/boris/bad_overlap_v9.csv"), keep=["feed", "rest"])
    assert bouts.transitions == ("feed->rest",)


def tabular(tmp_path, *events):
    path = tmp_path / "pen.csv"
    path.write_text("\n".join(["Time,Subject,Behavior,Modifier 1,Status", *events]))
    return sj.read_bouts(path)


def test_a_state_may_restart_as_it_stops(tmp_path):
    events = "0,01,feed,,START", "2,01,feed,,START", "2,01,feed,,STOP", "5,01,feed,,STOP"
    bouts = tabular(tmp_path, *events)
    assert (bouts.length.tolist(), bouts.records.tolist()) == ([5], ["pen / 01"])


def test_modifiers_must_match_to_pair(tmp_path):
    with pytest.raises(sj.DataError, match="lines 2 and 3"):
        tabular(tmp_path, "0,A,feed,hay,START", "2,A,feed,grain,STOP")


def test_damaged_exports_are_read_or_refused_but_never_crash(tmp_path):
    rng, path, read = np.random.default_rng(0), tmp_path / "pen.csv", 0
    tabular = (
        "Time,FPS,Subject,Behavior,Modifier 1,Status",
        "0,25,A,rest,,START",
        "1,25,A,peck,,POINT",
    )
    tabular += "2,25,A,rest,,STOP", "2.001,25,A,feed,hay,START", "5,25,A,feed,hay,STOP"
    preamble = "Observation id,pen", "variable,value", "age,3", ""
    aggregated = "Observation id,FPS,Subject,Behavior,Behavior type,Start (s),Stop (s)"
    aggregated = aggregated, "1,25,A,rest,STATE,0,2", "1,25,A,feed,STATE,2.001,5"
    junk = ["", "NA", "-1", "1e308", "inf", "0", "START", "STOP", "POINT", "id", "a->b", '"', "1:2"]
    for lines in [tabular, preamble + tabular, aggregated] * 40:
        rows = [line.split(",") for line in lines]
        for _ in range(rng.integers(1, 3)):
            row = rows[rng.integers(len(rows))]
            row[rng.integers(len(row))] = rng.choice(junk)
        rows = [row for row in rows if rng.random() > 0.05]
        path.write_text("\n".join(map(",".join, rows)))
        with suppress(sj.SojournError):
            bouts = sj.read_bouts(path)
            assert (bouts.length > 0).all()
            assert np.isfinite(bouts.length).all()
            read += 1
    assert 10 < read < 110
