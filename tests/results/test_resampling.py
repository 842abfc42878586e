"""The bootstrap, folds, and simulation under the data's own visits."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import sojourn as sj
from sojourn.estimation import resampling
from sojourn.estimation.resampling import Groups
from sojourn.results.schedules import Donors

MODEL = sj.MultiState(sj.illness_death(recovery=True), exact_entry="dead")


def repeated(frame, counts):
    copies = [
        frame[frame["id"].map(counts) > k].assign(id=lambda f, k=k: f["id"] + k / 100)
        for k in range(counts.max())
    ]
    return sj.Panel(pd.concat(copies, ignore_index=True))


def test_a_replicate_is_the_fit_to_the_resampled_subjects(cohort):
    rng = np.random.default_rng(resampling.seeds(2, 5)[0])
    counts = pd.Series(rng.multinomial(400, np.full(400, 1 / 400)), range(1, 401))
    direct = MODEL.fit(repeated(cohort.table.frame, counts))
    assert_allclose(MODEL.fit(cohort).bootstrap(2, seed=5).params.iloc[0], direct.params, atol=1e-4)


def test_errors_agree_and_threads_do_not_matter(cohort, monkeypatch):
    fit = MODEL.fit(cohort)
    alone = fit.bootstrap(150, seed=1)
    assert_allclose(alone.se, fit.se, rtol=0.2)
    assert_allclose(alone.confint(), fit.confint(), atol=0.15)
    monkeypatch.setenv("SOJOURN_THREADS", "2")
    assert (fit.bootstrap(20, seed=1).coefficients == alone.coefficients[:20]).all()


def test_clusters_and_copies_are_resampled_as_such(cohort):
    frame = cohort.table.frame
    plain = MODEL.fit(cohort).se
    fourfold = repeated(frame.assign(family=frame["id"]), pd.Series(4, range(1, 401)))
    assert_allclose(MODEL.fit(fourfold, cluster="family").bootstrap(80).se, plain, rtol=0.25)
    counted = MODEL.fit(sj.Panel(frame.assign(n=4)), weights=sj.Frequency("n"))
    assert_allclose(counted.bootstrap(80).se, plain / 2, rtol=0.25)
    assert counted.simulate(seed=0).n_subjects == 1600


def test_failed_refits_are_counted(cohort, monkeypatch):
    real = resampling.reweighted_maximum
    monkeypatch.setattr(
        resampling, "reweighted_maximum", lambda s, w: real(s, w)._replace(converged=w[0] <= 1)
    )
    with pytest.warns(sj.SojournWarning, match=r"\d of 20 refits failed"):
        replicates = MODEL.fit(cohort).bootstrap(20)
    assert replicates.failed == 20 - len(replicates) > 0


def test_replicates_of_another_fit_are_refused(cohort, cohort_fit):
    with pytest.raises(sj.ModelError, match="another fit"):
        MODEL.fit(cohort).predict(times=1, start="well", interval=cohort_fit.draws(10))
    with pytest.raises(sj.ModelError, match="whole number"):
        cohort_fit.bootstrap(0)


def test_folds_are_even_and_hold_everyone_once():
    copies = np.array([1] * 23 + [500])
    held = Groups(np.arange(24), copies, np.ones(24)).folds(5, 0)
    assert (held.sum(axis=0) == copies).all()
    assert np.ptp(held[:, :23].sum(axis=1)) <= 1


def test_the_dead_go_on_with_the_visits_that_they_would_have_had():
    """Everyone is due at 0, 1, ... until a drop-out time that is independent of death."""
    rng, n = np.random.default_rng(0), 20_000
    ends, deaths = rng.integers(1, 9, n), rng.exponential(4, n)
    records = [
        [*np.arange(min(end + 1, np.ceil(death))), *[death] * bool(death < end)]
        for end, death in zip(ends, deaths, strict=True)
    ]
    subject, times = np.repeat(np.arange(n), list(map(len, records))), np.concatenate(records)
    rows, drawn, _ = Donors(subject, times, times % 1 > 0, times % 1 > 0).continued(rng)
    assert set(np.diff(drawn)[np.diff(subject[rows]) == 0]) == {1.0}
    imputed = pd.Series(drawn).groupby(subject[rows]).max()
    assert (imputed[deaths < ends] > deaths[deaths < ends]).all()
    assert_allclose(imputed.value_counts(normalize=True).sort_index(), 1 / 8, atol=0.02)


def test_simulated_panels_have_as_many_deaths_as_the_data(cohort, cohort_fit):
    def dead(panel):
        return (panel.codes_in(cohort_fit.states)[0] == 2).sum()

    panels = [cohort_fit.simulate(seed=seed) for seed in range(30)]
    assert np.mean([dead(p) for p in panels]) == pytest.approx(dead(cohort), rel=0.05)
    assert np.mean([len(p) for p in panels]) == pytest.approx(len(cohort), rel=0.02)


def test_age_runs_on_in_simulated_visits(cohort):
    frame = cohort.table.frame
    panel = sj.Panel(frame.assign(age=frame["age"] + frame["time"]))
    model = sj.MultiState(MODEL.transitions, {"well->ill": "~ bs(age, df=3)"}, exact_entry="dead")
    drawn = model.fit(panel).simulate(seed=0).table.frame
    assert (drawn["age"] - drawn["time"]).groupby(drawn["id"]).std().max() < 1e-9


def test_new_subjects(cohort_fit):
    person = {"age": 70, "sex": "M", "treated": 0}
    panel = cohort_fit.simulate(4000, times=[0, 3], start="well", newdata=person, seed=0)
    shares = panel.transition_counts().loc["well", list(cohort_fit.states)] / 4000
    assert_allclose(shares, cohort_fit.process(**person).transition_matrix(3).iloc[0], atol=0.025)
    with pytest.raises(sj.ModelError, match="At most"):
        cohort_fit.simulate(10**9, times=[0, 3], start="well", newdata=person)
