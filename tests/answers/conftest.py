import pytest

import sojourn as sj


@pytest.fixture(scope="session")
def cohort():
    return sj.demo_panel(400)


@pytest.fixture(scope="session")
def cohort_fit(cohort):
    model = sj.MultiState(
        sj.illness_death(recovery=True), "~ age + sex + treated", exact_entry="dead"
    )
    return model.fit(cohort)
