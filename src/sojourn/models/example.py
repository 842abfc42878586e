"""Simulated data for the demo and the docs."""

import numpy as np
import pandas as pd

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
