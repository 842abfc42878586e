import io
import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

import sojourn as sj
from sojourn.cli import main
from sojourn.report.plots import style

WOMAN = {"age": 60, "sex": "F", "treated": 1}


def test_plots_draw_the_numbers_that_they_are_given(cohort_fit):
    table = cohort_fit.predict(times=[0, 2, 4], start="well", newdata=WOMAN)
    ax = style.axes()
    assert sj.plot_prediction(table, ax) is ax
    assert_allclose(ax.lines[1].get_ydata(), table.query("state == 'ill'")["estimate"])
    assert ax.get_ylabel() == "occupancy"
    assert sj.plot_stacked(table).get_ylim() == pytest.approx((0, 1))
    forest = sj.plot_forest(cohort_fit)
    assert_allclose(forest.lines[1].get_xdata(), cohort_fit.hazard_ratios()["estimate"])
    process = cohort_fit.process(**WOMAN)
    written = [text.get_text() for text in sj.plot_diagram(process).texts]
    assert f"{process.rate_matrix().loc['ill', 'dead']:.3g}" in written
    with pytest.raises(sj.ModelError, match="Pick one"):
        sj.plot_prediction(
            cohort_fit.predict(times=1, start="well", newdata=WOMAN | {"age": [1, 2]})
        )
    with pytest.raises(sj.ModelError, match="prevalence_check"):
        sj.plot_prevalence(table)


def test_labels_stay_text():
    labels = [r"$\frac$", "_under", "long " * 30 + "end"]
    table = pd.DataFrame(
        {"time": 1.0, "state": labels, "estimate": 0.3, "lower": 0.2, "upper": 0.4}
    )
    ax = sj.plot_prediction(table)
    ax.figure.savefig(io.BytesIO(), dpi=20)  # would fail if the first were read as mathematics
    shown = [text.get_text() for text in ax.get_legend().get_texts()]
    assert shown[:2] == [r"\$\frac\$", "_under"]
    assert shown[2].count("\n") == 2
    assert shown[2].endswith("end")
    assert len(set(style.colours(20))) == 20


@pytest.fixture
def run(cohort, cohort_fit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cohort_fit.save("fit.json")
    cohort.table.frame.to_csv("visits.csv", index=False)
    pd.DataFrame(WOMAN | {"age": [60, 70]}).to_csv("people.csv", index=False)

    def invoke(line, code=0):
        result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
        assert result.exit_code == code, result.output
        return json.loads(result.stdout) if "--json" in line else result.output

    return invoke


def test_predict_command(run, cohort_fit, aged_fit, cohort):
    def same(line, table):
        printed = pd.DataFrame(run(f"predict fit.json {line} --json"))
        pd.testing.assert_frame_equal(printed, table, check_dtype=False, rtol=1e-6)

    people = pd.read_csv("people.csv")
    same(
        "people.csv --start well --times 1,5",
        cohort_fit.predict(times=[1, 5], start="well", newdata=people),
    )
    same(
        "visits.csv --history --average --times 2",
        cohort_fit.predict(times=2, history=cohort, average=True),
    )
    same(
        "people.csv --start well --times 9 --quantity time-in-state --value well=1 --value ill=0.5 "
        "--scenario treated=0 --ratio",
        cohort_fit.contrast(
            "time_in_state",
            {"treated": 0},
            {},
            ratio=True,
            times=9,
            start="well",
            newdata=people,
            totals={"well": 1, "ill": 0.5},
        ),
    )
    assert "Occupancy, with 95% CI" in run("predict fit.json people.csv --start well --times 1")
    run("predict fit.json people.csv --start well --times 1 --draws 50 --output out.csv")
    assert np.shape(pd.read_csv("out.csv")) == (6, 6)
    aged_fit.save("fit.json")
    same(
        "--set sex=F --set treated=1 --start ill --ages 70 --max-age 90",
        aged_fit.life_expectancy(70, start="ill", newdata=WOMAN, max_age=90),
    )


def test_predict_command_refuses_to_guess(run):
    assert "'treated'" in run("predict fit.json --set age=60 --set sex=F --start well --times 1", 1)
    assert "Give --times" in run("predict fit.json people.csv --start well", 2)
    assert "--average-by" in run("predict fit.json people.csv --average --weights age", 2)
    assert "needs --data" in run("predict fit.json people.csv --bootstrap 9", 2)
    assert "is an input" in run("predict fit.json people.csv --times 1 --output people.csv", 2)


def test_check_command(run, cohort, cohort_fit, tmp_path):
    sj.MultiState(cohort_fit.transitions, exact_entry="dead").fit(cohort).save("null.json")
    found = run(
        "check null.json visits.csv --against fit.json --replicates 4 --plots figures --json"
    )
    assert found["comparison"][0]["model"] == "fit.json"
    assert found["markov"]["df"] == 4
    assert len(list((tmp_path / "figures").iterdir())) == 7
    assert "influential" in run("check fit.json visits.csv --only influence")
    cohort.table.frame.query("id > 5").to_csv("other.csv", index=False)
    assert "fitted to" in run("check fit.json other.csv", 1)
