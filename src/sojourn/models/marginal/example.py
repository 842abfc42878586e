"""A simulated ageing cohort, for the comparison of marginal and transition models."""

import numpy as np
import pandas as pd

from sojourn.data.panel import Panel
from sojourn.estimation.links import LINKS

# Log odds for a woman aged 51-55 of normal weight, then effects of being male, aged 56-61,
# overweight and obese. The effects are invented. The intercepts and the retention make the expected
# pooled counts 7111, 1553, 202 and 15627, those that Suzauddin gives for a real cohort.
COHORT_TRUTH = {
    "first wave": (-0.2265, 0.12, 0.45, 0.30, 0.85),
    "0->1": (-1.8017, 0.05, 0.20, 0.20, 0.50),
    "1->0": (-4.161, 0.10, -0.20, -0.10, -0.40),
}
_RETENTION = 0.8908
_BMI = {"normal": 0.37, "overweight": 0.40, "obese": 0.23}


def ageing_cohort(n_subjects: int = 10_242, *, seed: int = 1) -> Panel:
    """A simulated cohort seen at four waves, with drop-out. Nobody in it is real.

    Parameters
    ----------
    n_subjects
        How many subjects.
    seed
        For the random numbers.

    Returns
    -------
    Panel
        With id, time (the wave), state (1 for any disease), and at entry sex, age group and bmi.

    Examples
    --------
    >>> import sojourn as sj
    >>> sj.ageing_cohort(100).n_subjects
    100
    """
    rng = np.random.default_rng(seed)
    male, older = rng.integers(0, 2, (2, n_subjects))
    bmi = rng.choice(len(_BMI), n_subjects, p=list(_BMI.values()))
    design = np.array([np.ones(n_subjects), male, older, bmi == 1, bmi == 2])
    first, onset, recovery = LINKS["logit"].natural(np.array(list(COHORT_TRUTH.values())) @ design)
    ill = [rng.random(n_subjects) < first]
    for _ in range(3):
        ill.append(rng.random(n_subjects) < np.where(ill[-1], 1 - recovery, onset))
    person, wave = np.nonzero(np.arange(4) < rng.geometric(1 - _RETENTION, (n_subjects, 1)))
    columns = {
        "id": person + 1,
        "time": wave + 1,
        "state": np.array(ill, dtype=int)[wave, person],
        "sex": pd.Categorical.from_codes(male[person], pd.Index(["F", "M"])),
        "age": pd.Categorical.from_codes(older[person], pd.Index(["51-55", "56-61"])),
        "bmi": pd.Categorical.from_codes(bmi[person], pd.Index(list(_BMI)), ordered=True),
    }
    return Panel(pd.DataFrame(columns))
