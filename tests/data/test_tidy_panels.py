"""A fault or a change in a long, tidy table is noticed however late it comes."""

import numpy as np
import pandas as pd
import pytest

import sojourn as sj
from sojourn.data.waves import Waves

ROWS = 70_000
LATE = [2**15 - 1, 2**15, ROWS - 1]


def tidy():
    rows = np.arange(ROWS)
    return pd.DataFrame({"id": 3 * (rows // 7) - 9, "time": rows % 7 / 2, "state": rows % 3 + 1})


def assert_as_shuffled(frame):
    panel, other = sj.Panel(frame), sj.Panel(frame.sample(frac=1, random_state=0))
    for name in ("subject", "subjects", "times", "continues", "codes", "labels"):
        np.testing.assert_array_equal(getattr(panel, name), getattr(other, name))
    return panel


def test_a_tidy_table():
    panel = assert_as_shuffled(tidy())
    assert (panel.n_subjects, panel.subjects[0], panel.labels) == (10_000, -9, ("1", "2", "3"))


@pytest.mark.parametrize("row", LATE)
@pytest.mark.parametrize(
    ("column", "value"), [("time", -1), ("time", np.nan), ("id", -20), ("state", 0), ("state", 9)]
)
def test_one_odd_cell(row, column, value):
    frame = tidy()
    frame.loc[row, column] = value
    panel = assert_as_shuffled(frame)
    assert len(panel) == ROWS - np.isnan(value)
    assert [int(name) for name in panel.labels] == sorted(set(frame["state"]))


@pytest.mark.parametrize("row", [2**15 - 1, 2**15 + 1, ROWS - 1])
def test_two_states_at_times_that_differ_only_by_rounding(row):
    frame = tidy().assign(time=lambda f: f["time"] + 1)
    frame.loc[row, ["id", "time"]] = frame["id"][row - 1], np.nextafter(frame["time"][row - 1], 9)
    with pytest.raises(sj.DataError, match="Two states at one time"):
        sj.MultiState("1->2->3->1").fit(sj.Panel(frame))


def test_the_step_is_that_of_the_whole_panel():
    frame = tidy()
    frame.loc[: 7 * 100 - 1, "time"] *= 2
    waves = Waves.of(sj.Panel(frame))
    assert waves.step == 0.5
    np.testing.assert_array_equal(waves.number, 2 * frame["time"])
    frame.loc[ROWS - 1, "time"] += 0.2
    with pytest.raises(sj.DataError, match="Unequal time steps"):
        Waves.of(sj.Panel(frame))
