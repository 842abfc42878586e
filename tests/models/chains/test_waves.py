import numpy as np
import pandas as pd
import pytest

import sojourn as sj
from sojourn.data.waves import Waves


def waves_at(*records, step=None):
    frames = [pd.DataFrame({"id": i, "time": t, "state": "a"}) for i, t in enumerate(records)]
    return Waves.of(sj.Panel(pd.concat(frames, ignore_index=True)), step)


def test_step_gaps_and_depth():
    waves = waves_at([1992, 1994, 1996, 2000, 2002], [1996, 1998])
    assert waves.step == 2
    assert waves.number.tolist() == [0, 1, 2, 4, 5, 2, 3]
    assert waves.depth(np.ones(7, dtype=bool)).tolist() == [0, 1, 2, 0, 1, 0, 1]
    assert waves.depth(np.arange(7) != 1).tolist() == [0, 0, 0, 0, 1, 0, 1]


def test_subjects_need_not_share_a_calendar():
    assert waves_at([50.3, 51.3, 52.3], [61.75, 62.75]).follows.tolist() == [0, 1, 1, 0, 1]


@pytest.mark.parametrize(
    ("frequency", "days"),
    [
        ("MS", 365.25 / 12),
        ("ME", 365.25 / 12),
        ("QS", 365.25 / 4),
        ("YS", 365.25),
        ("W", 7),
        ("28D", 28),
        ("D", 1),
        ("h", 1 / 24),
    ],
)
def test_calendar_waves(frequency, days):
    waves = waves_at(pd.date_range("2019-11-01", periods=9, freq=frequency).delete(4))
    assert waves.step * 365.25 == pytest.approx(days)
    assert waves.number.tolist() == [0, 1, 2, 3, 5, 6, 7, 8]


@pytest.mark.parametrize("decimals", [3, 4])
def test_months_written_as_rounded_years(decimals):
    waves = waves_at(np.delete(np.round(np.arange(30) / 12, decimals), 7))
    assert waves.number.tolist() == [*range(7), *range(8, 30)]
    assert waves.step == pytest.approx(1 / 12, rel=0.002)


def test_a_stated_step_rounds_visits_and_says_so():
    waves = waves_at([0, 1.1, 1.95, 4.1], step=1)
    assert waves.number.tolist() == [0, 1, 2, 4]
    assert "Rounded 3 gaps" in waves.notes[0]


@pytest.mark.parametrize(
    ("times", "step", "message"),
    [
        ([0, 2, 4, 6, 7], None, r"Unequal time steps.*rows 3 and 4 \(subject 0\) are 1 apart"),
        ([0, 1, 3, 6, 12], None, r"Unequal time steps.*rows 1 and 2.*step=1"),
        ([0, 1, 2, 2.1, 3.1], None, r"Two visits in one wave.*rows 2 and 3"),
        ([0, 1, 2.5], 1, r"Unequal time steps.*rows 1 and 2"),
        ([3], None, "No subject has two visits"),
        ([0, 1], -1, "step should be"),
    ],
)
def test_refusals_name_the_rows(times, step, message):
    with pytest.raises(sj.SojournError, match=message):
        waves_at(times, step=step)
