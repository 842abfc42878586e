"""BORIS exports of every layout."""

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
