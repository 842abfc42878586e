"""Predictions follow the clock of the fitted data."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

import sojourn as sj
from sojourn.cli import main
from validation.simulators import MOVES, ageing_study, constant, lives, true_occupancy, visited
from validation.whole_studies import BY_AGE

LIMITS = ["estimate", "lower", "upper"]


@pytest.fixture(scope="module")
def frame():
    return ageing_study(np.random.default_rng(0), 6000)


@pytest.fixture(scope="module")
def fit(frame):
    return sj.MultiState(MOVES, BY_AGE).fit(sj.Panel(frame))


def risk(fit, years=20, **options):
    options.setdefault("newdata", {"age": 65})
    return fit.predict(times=years, start="well", **options).query("state == 'dead'")["estimate"]


def test_age_advances_unless_it_is_held(fit):
    assert risk(fit).item() == pytest.approx(true_occupancy(65, 20)[0][2], abs=0.025)
    assert risk(fit, ageing=False).item() < 0.4
    assert "advances age by 1" in " ".join(fit.notes)


@pytest.mark.parametrize("model", [sj.MultiState(MOVES, BY_AGE), sj.TransitionLogit(BY_AGE)])
def test_rounded_ages_scattered_dates_and_miscoded_cells_advance_too(frame, model):
    rng = np.random.default_rng(1)
    ages = np.floor(frame["age"] + rng.uniform(-0.3, 0.3, len(frame))) + 0.5
    ages[::997] += 30
    fit = model.fit(sj.Panel(frame.assign(age=ages, time=np.ceil(frame["time"]))))
    assert risk(fit).item() == pytest.approx(true_occupancy(65, 20)[0][2], abs=0.035)


def test_one_odd_cell_does_not_make_age_at_entry_advance(frame):
    at_entry = frame.groupby("id")["age"].transform("first") + (frame.index == 5)
    fit = sj.MultiState(MOVES, BY_AGE).fit(sj.Panel(frame.assign(age=at_entry)))
    with pytest.raises(sj.ModelError, match="age"):
        fit.life_expectancy([65], start="well")


def test_the_time_column_advances():
    def rates(who, time):
        return constant(0.0, 0.02)(who, time) * np.exp(0.1 * time)[:, None, None]

    frame = visited(lives(np.random.default_rng(2), rates, np.zeros(4000, int), 20), range(21))
    fit = sj.MultiState("well->dead", "~ time").fit(sj.Panel(frame))
    expected = 1 - np.exp(-0.2 * np.expm1(2))
    assert risk(fit, newdata={"time": 0}).item() == pytest.approx(expected, abs=0.02)


def test_with_cuts_each_row_starts_at_its_own_time(frame):
    panel = sj.Panel(frame.drop(columns="time"), time="age")
    fit = sj.MultiState(MOVES, cuts=[65, 72, 79, 86], exact_entry="dead").fit(panel)
    expected = [true_occupancy(age, 7)[0][2] for age in (58, 79)]
    assert_allclose(risk(fit, 7, newdata={"age": [58, 79]}), expected, atol=0.035)
    with pytest.raises(sj.ModelError, match="period follows from the time"):
        risk(fit, newdata={"period": [1, 2]})


def test_a_loaded_fit_knows_the_unit_of_age(frame, tmp_path):
    sj.MultiState(MOVES, BY_AGE).fit(sj.Panel(frame.eval("time = 12 * time"))).save(tmp_path / "f")
    months = sj.load(tmp_path / "f").life_expectancy([65], start="well")["estimate"].iloc[-1]
    assert months == pytest.approx(12 * true_occupancy(65, 70)[1], rel=0.03)


def test_a_loaded_fit_averages_with_its_weights(frame, tmp_path):
    some = frame.query("id < 600").assign(w=lambda f: 1 + 9 * (f["age"] - f["time"] > 75))
    sj.MultiState(MOVES, BY_AGE).fit(sj.Panel(some), weights=sj.Sampling("w")).save(tmp_path / "f")
    loaded, firsts = sj.load(tmp_path / "f"), some.query("time == 0")
    expected = np.average(risk(loaded, 5, newdata=firsts), weights=firsts["w"])
    assert risk(loaded, 5, newdata=sj.Panel(some), average=True).item() == pytest.approx(expected)


@pytest.mark.parametrize(("correction", "years"), [(None, 10.03), (0, 11.03)])
def test_life_expectancy_from_waves_counts_half_the_step_of_death(correction, years):
    counts = sj.sequence_panel([["alive", "dead"]] * 1813 + [["alive", "alive"]] * 8187)
    panel = sj.Panel(counts.table.frame.eval("time = 2 * time"))
    fit = sj.MarkovChain("alive->dead").fit(panel)
    table = fit.life_expectancy([0], age=None, start="alive", correction=correction)
    assert table["estimate"].iloc[-1] == pytest.approx(years, abs=0.01)


def test_life_expectancy_averages_over_a_panel(frame):
    some = frame.query("id < 800").assign(sex=lambda f: f["id"] % 2)
    fit = sj.MultiState(MOVES, {"well->dead": "~ age + sex"}).fit(sj.Panel(some))
    of_panel, of_rows = (
        fit.life_expectancy([70], start="well", newdata=rows, average=True)
        for rows in (sj.Panel(some), pd.DataFrame({"sex": [0, 1]}))
    )
    assert_allclose(of_panel[LIMITS], of_rows[LIMITS], rtol=1e-4)


def test_the_command_says_what_advances_and_takes_age_in_any_case(frame, tmp_path):
    some = frame.query("id < 800").rename(columns={"age": "Age"}).assign(sex=lambda f: f["id"] % 2)
    sj.MultiState(MOVES, {"well->dead": "~ Age + sex"}).fit(sj.Panel(some)).save(tmp_path / "f")
    (tmp_path / "groups.csv").write_text("sex\n0\n1\n")
    asked = ["predict", str(tmp_path / "f"), "--start", "well"]
    assert (
        not CliRunner()
        .invoke(main, [*asked, str(tmp_path / "groups.csv"), "--ages", "70"])
        .exit_code
    )
    asked += ["--set", "age=70", "--set", "sex=1", "--times", "5"]
    assert "advances Age by 1" in CliRunner().invoke(main, asked).output
    assert "advances" not in CliRunner().invoke(main, [*asked, "--ageing", "none"]).output


def test_new_subjects_age_between_their_visits(fit):
    drawn = fit.simulate(4000, times=[0, 20], start="well", newdata={"age": 65}, seed=0).table.frame
    assert (drawn["state"] == "dead").sum() / 4000 == pytest.approx(risk(fit).item(), abs=0.025)


def test_time_in_a_formula_starts_at_0_only_where_the_data_do():
    rows = sj.DiscreteProcess({"a->b": 0.2, "b->a": 0.3}).simulate(200, range(6), start="a", seed=1)
    fit = sj.TransitionLogit("~ time").fit(sj.Panel(rows))
    first = fit.predict(times=1, start="a")["estimate"][1]
    assert first == pytest.approx(1 / (1 + np.exp(-fit.params["a->b:Intercept"])))
    later = sj.TransitionLogit("~ time").fit(sj.Panel(rows.assign(time=rows["time"] + 2000)))
    with pytest.raises(sj.DataError, match="start_time="):
        later.predict(times=1, start="a")
