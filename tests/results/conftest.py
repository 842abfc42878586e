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


@pytest.fixture(scope="session")
def aged_fit(cohort, cohort_fit):
    """With age at each visit, not at entry."""
    return cohort_fit.model.fit(sj.Panel(cohort.table.frame.eval("age = age + time")))
