"""A simulated cohort that enters between 40 and 70, with age as the time."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import sojourn as sj
from sojourn.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::sojourn.errors.SojournWarning")
LEVEL, SLOPE = 1e-4, 0.08
FLAGS = "--events status --start age --stop exit --initial alive --state-names 1=dead"


def survival(age, years):
    return np.exp(-LEVEL / SLOPE * np.exp(SLOPE * age) * np.expm1(SLOPE * years))


@pytest.fixture(scope="module")
def rows():
    rng, n = np.random.default_rng(0), 4000
    age = rng.uniform(40, 70, n)
    death = np.log(np.exp(SLOPE * age) + SLOPE / LEVEL * rng.exponential(size=n)) / SLOPE
    columns = {"id": range(n), "age": age, "exit": np.minimum(death, age + 15)}
    groups = rng.choice(["<=20", ">20"], n)
    return pd.DataFrame(columns).assign(status=1 * (death < age + 15), dose=groups)


@pytest.fixture(scope="module")
def history(rows):
    names = {"start": "age", "stop": "exit", "event": "status", "state_names": {1: "dead"}}
    return sj.EventHistory(rows, initial="alive", **names)


def test_the_reset_clock_does_not_restart_at_a_later_age(history):
    fit = sj.SemiMarkov("gompertz").fit(history)
    with pytest.raises(sj.ModelError, match=r"bout_age=.*clock='forward'"):
        fit.life_expectancy([50, 70], start="alive", age=None)
    with pytest.raises(sj.ModelError, match="nobody enters later"):
        fit.predict("hazard", times=5, start_time=50)
    alive = fit.predict(times=20, start="alive", bout_age=50).iloc[0]
    assert alive["lower"] < survival(50, 20) < alive["upper"]


def test_constant_hazards_start_at_any_age(history):
    fit = sj.SemiMarkov().fit(history)
    years = fit.life_expectancy([50, 70], start="alive", age=None)["estimate"]
    np.testing.assert_allclose(years, np.exp(-fit.params.iloc[0]), rtol=1e-3)


@pytest.mark.parametrize(
    "model",
    [sj.Cox("~ dose"), sj.SemiMarkov("gompertz"), sj.SemiMarkov("gompertz", clock="forward")],
)
def test_the_report_starts_where_people_are_at_risk(history, model):
    report = sj.build_report(model.fit(history), times=[20], sensitivity=False)
    (text,) = (b.text for b in report.sections["Summary"] if "can expect" in getattr(b, "text", ""))
    assert "at time 55 " in text
    assert not report.omitted
    dead = float(text.split("probability is ")[1].split("%")[0]) / 100
    assert dead == pytest.approx(1 - survival(55, 20), abs=0.025)


def test_curves_say_whom_they_start_from_and_where_they_end(history, rows):
    first = rows.query("status == 1")["exit"].min()
    count = (rows["age"] < first).sum()
    with pytest.warns(sj.SojournWarning, match=f"Only {count} of 4,000 .* the time {first:g},"):
        sj.aalen_johansen(history, [60])
    with pytest.warns(sj.SojournWarning, match="later estimates are NaN. With markov=True"):
        sj.aalen_johansen(history, [75], start="alive", since=50)
    alive = sj.aalen_johansen(history, [75], start="alive", since=50, markov=True).iloc[0]
    assert alive["lower"] < survival(50, 25) < alive["upper"]


def test_the_command_predicts_by_age_and_for_the_fitted_subjects(rows, history, tmp_path):
    data, saved, found = (tmp_path / name for name in ("cohort.csv", "fit.json", "found.csv"))
    rows.to_csv(data, index=False)

    def run(*words):
        result = CliRunner().invoke(main, [*map(str, words)])
        assert result.exit_code == 0, result.output

    def predicted(flags, *files):
        run("predict", saved, *files, "--start", "alive", "-o", found, *flags.split())
        return pd.read_csv(found)["estimate"][0]

    model = "--family gompertz --clock forward --formula ~dose"
    run("semi-markov", data, *FLAGS.split(), *model.split(), "--save", saved)
    years = np.linspace(0, 80, 801)
    expected = np.trapezoid(survival(50, years), years)
    by_age = predicted("--ages 50 --ageing none --set dose=<=20")
    assert by_age == pytest.approx(expected, rel=0.03)
    reading = FLAGS.replace("--start", "--start-column")
    average = predicted(f"--baseline --average --start-time 50 --times 20 {reading}", data)
    asked = {"times": 20, "start": "alive", "start_time": 50, "average": True}
    for people in history, rows:
        own = sj.load(saved).predict(newdata=people, **asked)
        assert average == pytest.approx(own["estimate"][0])


def test_an_average_over_repeated_subjects_is_pointed_out(history, rows):
    fit = sj.SemiMarkov(formula="~ dose").fit(history)
    with pytest.warns(sj.SojournWarning, match="over 4,010 rows, .* of 4,000 subjects"):
        fit.predict(times=5, start="alive", newdata=pd.concat([rows, rows[:10]]), average=True)


def test_a_file_takes_its_column_of_events_by_one_name(rows, tmp_path):
    rows.to_csv(tmp_path / "cohort.csv", index=False)
    with pytest.raises(sj.ModelError, match="events='status'"):
        sj.read_events(tmp_path / "cohort.csv", event="status", start="age", stop="exit")


@pytest.mark.parametrize("model", [sj.SemiMarkov("gompertz", clock="forward"), sj.Cox("~ dose")])
def test_a_history_starts_each_subject_at_entry(history, rows, model):
    fit, some = model.fit(history), np.arange(len(rows)) < 200
    asked = {"times": 10, "start": "alive", "newdata": history.take(some), "average": True}
    alive = fit.predict(**asked).iloc[0]
    assert alive["lower"] < survival(rows["age"][some], 10).mean() < alive["upper"]
    found = sj.sensitivity(fit, "occupancy", only="prior", **asked)
    assert found.table["estimate"][0] == pytest.approx(alive["estimate"])
    with pytest.raises(sj.ModelError, match=r"times begin at 40.*start_time="):
        fit.predict(times=10, start="alive", newdata={"dose": ">20"})


@pytest.mark.parametrize("model", [sj.SemiMarkov("weibull"), sj.Cox("~ dose", clock="reset")])
def test_stays_under_way_at_entry_do_not_begin_again(history, model):
    with pytest.raises(sj.ModelError, match="bout_age="):
        model.fit(history).predict(times=10, start="alive", newdata=history, average=True)


def test_new_subjects_keep_their_age_where_it_is_the_clock():
    rates = {"alive->dead:Intercept": np.log(LEVEL), "alive->dead:time": SLOPE}
    truth = sj.MultiState("alive->dead", "~ time").given(rates)
    with pytest.raises(sj.ModelError, match="'time' is the clock, and is 70"):
        truth.simulate(10, times=[0, 10], start="alive", newdata={"time": 70})


def test_a_stated_model_ages_from_the_age_given():
    rates = {"alive->dead:Intercept": np.log(LEVEL), "alive->dead:age": SLOPE}
    truth = sj.MultiState("alive->dead", "~ age").given(rates)
    found = truth.predict(times=10, start="alive", newdata={"age": 70}, ageing="age")
    assert found["estimate"][0] == pytest.approx(survival(70, 10), rel=1e-5)
