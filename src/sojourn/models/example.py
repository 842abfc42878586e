"""Simulated data for the demo and the docs."""

import numpy as np
import pandas as pd

from sojourn.data.event_history import EventHistory
from sojourn.data.graph import endpoints
from sojourn.data.panel import Panel
from sojourn.processes.continuous import ContinuousProcess

# Rates per year for an untreated woman aged 60, then hazard ratios for a year of age, for men and
# for treatment.
DEMO_TRUTH = {
    "well->ill": (0.20, 1.03, 1.3, 0.6),
    "well->dead": (0.03, 1.07, 1.4, 1.0),
    "ill->well": (0.15, 0.98, 1.0, 1.5),
    "ill->dead": (0.15, 1.05, 1.4, 0.8),
}


def demo_panel(n_subjects: int = 1500, *, seed: int = 1) -> Panel:
    """A simulated cohort with about yearly visits and exact dates of death. Nobody in it is real.

    Parameters
    ----------
    n_subjects
        How many subjects.
    seed
        For the random numbers.

    Returns
    -------
    Panel
        With id, time (years), state (well, ill, dead), age at entry, sex (F, M) and treated (0, 1).

    Examples
    --------
    >>> import sojourn as sj
    >>> sj.demo_panel(100).n_subjects
    100
    """
    rng = np.random.default_rng(seed)
    age = rng.normal(60, 8, n_subjects).round()
    male, treated = rng.integers(0, 2, (2, n_subjects))
    process = ContinuousProcess(
        {
            transition: rate * per_year ** (age - 60) * for_men**male * for_treated**treated
            for transition, (rate, per_year, for_men, for_treated) in DEMO_TRUTH.items()
        }
    )
    gaps = rng.uniform(0.5, 1.5, (n_subjects, 8))
    times = (gaps.cumsum(axis=1) - gaps[:, :1]).round(2)
    start = {"well": 0.8, "ill": 0.2}
    visits = process.simulate(n_subjects, times, start=start, exact_entry="dead", seed=rng)
    people = pd.DataFrame({"age": age, "sex": np.where(male, "M", "F"), "treated": treated})
    return Panel(visits.join(people.set_axis(people.index + 1), on="id"))


# For a patient of 50 in the standard arm: the Weibull shape and the cumulative hazard at one year
# since treatment. Then hazard ratios for ten years of age, and for the new arm.
HISTORY_TRUTH = {
    "treated->response": (0.7, 0.90, 0.9, 1.4),
    "treated->relapse": (1.0, 0.25, 1.1, 0.7),
    "treated->dead": (0.8, 0.15, 1.5, 1.0),
    "response->relapse": (1.0, 0.15, 1.1, 0.7),
    "response->dead": (1.2, 0.04, 1.5, 1.0),
    "relapse->dead": (0.9, 0.60, 1.3, 1.0),
}


def demo_history(n_subjects: int = 800, *, seed: int = 1) -> EventHistory:
    """A simulated trial with exact times of response, relapse and death. Nobody in it is real.

    Parameters
    ----------
    n_subjects
        How many subjects.
    seed
        For the random numbers.

    Returns
    -------
    EventHistory
        In years, with age at entry and arm (standard, new).

    Examples
    --------
    >>> import sojourn as sj
    >>> sj.demo_history(100).states
    ('treated', 'response', 'relapse', 'dead')
    """
    rng = np.random.default_rng(seed)
    age, is_new = rng.normal(50, 12, n_subjects).round(), rng.integers(0, 2, n_subjects)
    end, now = rng.uniform(3, 8, n_subjects), np.zeros(n_subjects)
    state = np.full(n_subjects, "treated", dtype=object)
    times = {name: np.full(n_subjects, np.nan) for name in ("response", "relapse", "dead")}
    for source in ("treated", "response", "relapse"):
        here, soonest = state == source, end.copy()
        for transition, (shape, level, per_decade, for_new) in HISTORY_TRUTH.items():
            if transition.startswith(source):
                rate = level * per_decade ** (age / 10 - 5) * for_new**is_new
                when = (now**shape + rng.exponential(size=n_subjects) / rate) ** (1 / shape)
                wins = here & (when < soonest)
                soonest[wins], state[wins] = when[wins], endpoints(transition)[1]
        now = np.where(here, soonest, now)
        for name, own in times.items():
            moved = here & (state == name) & (name != source)
            own[moved] = now[moved]
    arm = pd.Categorical.from_codes(is_new, pd.Index(["standard", "new"]))
    frame = pd.DataFrame({"id": np.arange(n_subjects) + 1, "age": age, "arm": arm, "end": end})
    events = {name: name for name in times}
    return EventHistory.from_wide(
        frame.assign(**times), list(HISTORY_TRUTH), events, end="end", time_unit="years"
    )
