"""The sensitivity table and the test of visits, on simulated studies with one known fault."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from examples import EXAMPLES

import sojourn as sj
from sojourn.estimation.monte_carlo import MonteCarlo
from validation.sensitivity import EFFECT, MODEL, called_back, cohort

pytestmark = pytest.mark.filterwarnings("ignore::sojourn.errors.SojournWarning")


@cache
def fitted(broken=None):
    return MODEL.fit(sj.Panel(cohort(np.random.default_rng(1), broken)))


@pytest.mark.parametrize("broken", ["time", "sojourns", "subjects", "centres", "misreading"])
def test_the_broken_assumption_fits_best_and_covers_the_truth(broken):
    rival = "subjects" if broken == "time" else "time"
    found = sj.sensitivity(fitted(broken), centre="centre", only=[broken, rival])
    best = found.table.loc[found.table["delta_aic"].idxmin()]
    assert best["assumption"] == broken
    assert best["lower"] < np.exp(EFFECT) < best["upper"]
    assert f"point to “{best['model']}”" in " ".join(found.findings)


def test_a_true_model_survives():
    found = sj.sensitivity(fitted(), centre="centre")
    assert found.findings == ["The answer survives all 8 relaxed models."]
    assert not found.failed
    # With no misreading or frailty, each extra parameter costs 2.
    by_assumption = found.table.groupby("assumption")["delta_aic"].min()
    assert by_assumption[["misreading", "subjects"]].tolist() == pytest.approx([4, 2], abs=1e-3)


def test_centres_that_do_not_differ_seldom_seem_to():
    def delta_aic(seed):
        fit = MODEL.fit(sj.Panel(cohort(np.random.default_rng(seed))))
        return sj.sensitivity(fit, centre="centre", only="centres").table["delta_aic"].iloc[-1]

    # An AIC that is given the levels cannot rise, and falls by 6 in about one study of five.
    changes = np.array([delta_aic(seed) for seed in range(10)])
    assert changes.min() > -6
    assert np.median(changes) > 0


def test_rows_are_what_a_user_would_get_by_hand():
    fit, asked = fitted("centres"), {"times": 3, "start": "well"}
    arms = {"treated": 1}, {"treated": 0}
    found = sj.sensitivity(
        fit, "occupancy", *arms, centre="centre", only=["centres", "prior"], **asked
    )
    weak = MODEL.fit(fit.fitted_from("").data, prior="weak").contrast("occupancy", *arms, **asked)
    rows, first = (
        found.table.query("assumption == 'prior'"),
        fit.contrast("occupancy", *arms, **asked),
    )
    assert np.allclose(rows[["estimate", "lower", "upper"]], weak[["estimate", "lower", "upper"]])
    errors = (first["upper"] - first["lower"]) / 3.92
    assert np.allclose(rows["shift"], (weak["estimate"] - first["estimate"]) / errors, atol=1e-4)
    assert found.table.query("assumption == 'centres' and quantity == 'ill'")["changed"].all()
    assert len(sj.plot_sensitivity(found)) == 3


def test_a_few_miscoded_subjects_are_found():
    frame = cohort(np.random.default_rng(2))
    frame["dose"] = frame["treated"].mask(frame["id"] < 3, -40)
    fit = sj.MultiState(MODEL.transitions, {"well->ill": "~ dose"}).fit(sj.Panel(frame))
    row = sj.sensitivity(fit, only="influence").table.iloc[-1]
    assert row["changed"]
    assert row["lower"] < np.exp(EFFECT) < row["upper"]


def test_misreading_is_found_where_last_rows_say_alive():
    frame = cohort(np.random.default_rng(1), "misreading")
    frame.loc[(frame["time"] == 6) & (frame["state"] != "dead"), "state"] = "alive"
    fit = replace(MODEL, censored="alive").fit(sj.Panel(frame))
    assert sj.sensitivity(fit, only="misreading").table["delta_aic"].min() < -6


def test_what_cannot_be_fitted_is_said():
    found = sj.sensitivity(EXAMPLES["advancing"].fit(), only="subjects")
    assert "does not take advancing" in str(found)


@pytest.mark.parametrize("name", EXAMPLES)
def test_every_model_is_relaxed_or_refused(name):
    fit = EXAMPLES[name].fit()
    if fit.ratios().empty:
        with pytest.raises(sj.ModelError, match="Name a quantity"):
            sj.sensitivity(fit)
    else:
        assert sj.sensitivity(fit, only="influence").table["model"].nunique() == 2


def test_prompted_visits_are_found_and_planned_ones_are_not():
    rng = np.random.default_rng(0)
    prompted = sj.visit_timing_test(called_back(rng, prompted=0.5))
    assert prompted.pvalue < 1e-6
    assert prompted.table.set_index("change").loc["well->ill", "z"] > 0
    pvalues = [sj.visit_timing_test(called_back(rng, 300)).pvalue for _ in range(40)]
    assert 0.35 < np.mean(pvalues) < 0.7
    assert np.isnan(sj.visit_timing_test(fitted()).pvalue)


@pytest.mark.parametrize(
    ("observed", "fewest", "most"), [(2, 32, 32), (9.49, 500, 999), (200, 32, 32)]
)
def test_simulation_goes_on_only_while_the_verdict_is_open(observed, fewest, most):
    plan = MonteCarlo.for_refits(None, 0)
    found = plan.by_refits(observed, lambda seed: np.random.default_rng(seed).chisquare(4), "")
    assert fewest <= len(found.values) <= most
    assert found.pvalue == pytest.approx(
        np.exp(-observed / 2) * (1 + observed / 2), rel=0.4, abs=1e-6
    )


def test_deaths_from_a_register_are_found_where_entry_is_staggered():
    from validation.simulators import ONE_WAY, constant, lives, visited

    rng = np.random.default_rng(0)
    entries = lives(rng, constant(), np.zeros(1500, int), 10.0)
    times = np.where(np.arange(11) <= rng.integers(2, 11, (1500, 1)), np.arange(11.0), np.nan)
    with pytest.raises(sj.DataError, match="longer after a subject's last visit"):
        sj.MultiState(ONE_WAY, exact_entry="dead").fit(sj.Panel(visited(entries, times)))
