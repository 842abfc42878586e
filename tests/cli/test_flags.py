"""Flags give the numbers that the library, or arithmetic, gives."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from examples import bouts, waves
from scipy.linalg import expm
from scipy.special import expit

import sojourn as sj
from sojourn.cli import main
from sojourn.cli.fitting import fit_options


def run(line):
    return CliRunner().invoke(main, line.split(), catch_exceptions=False)


def record(line):
    result = run(f"{line} --json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout, parse_constant=pytest.fail)


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    waves().to_csv("waves.csv", index=False)
    frame = bouts()
    frame.assign(pen=frame["id"] // 2, arm=frame["id"] // 2 % 2).to_csv("bouts.csv", index=False)


@pytest.mark.parametrize(
    ("command", "model", "default"),
    [("fit", sj.MultiState(), "adjusted"), ("chain", sj.MarkovChain(), "wilson")],
)
@pytest.mark.parametrize("method", [None, "wald", "profile"])
@pytest.mark.filterwarnings("ignore::sojourn.errors.SojournWarning")
def test_limits(command, model, default, method):
    shown = record(f"{command} waves.csv" + f" --limits {method}" * bool(method))
    expected = model.fit(sj.Panel(waves())).confint(method=method)
    assert shown["limits"] == (method or default)
    assert shown["lower"] == pytest.approx(expected["lower"].to_dict())


def test_a_path_is_a_product_of_matrix_exponentials():
    b = record("fit waves.csv --formula ~x --save fit.json")["params"]

    def matrix(x, time):
        up, down = (np.exp(b[f"{m}:Intercept"] + b[f"{m}:x"] * x) for m in ("a->b", "b->a"))
        return expm(time * np.array([[-up, up], [down, -down]]))

    rows = record("predict fit.json --start a --times 3 --path time=0,2 --path x=0,1.5")
    assert [row["estimate"] for row in rows] == pytest.approx((matrix(0, 2) @ matrix(1.5, 1))[0])


@pytest.mark.parametrize(
    ("fitting", "asking"),
    [("logistic --formula state~x", ""), ("marginal --formula ~x", "--quantity risk")],
)
def test_a_risk_is_the_inverse_logit(fitting, asking):
    b = record(f"{fitting} waves.csv --save fit.json")["params"]
    (one,) = record(f"predict fit.json --set x=2 {asking}")
    (mean,) = record(f"predict fit.json waves.csv --average {asking}")
    assert one["estimate"] == pytest.approx(expit(b["Intercept"] + 2 * b["x"]))
    assert mean["estimate"] == pytest.approx(expit(b["Intercept"] + waves()["x"] * b["x"]).mean())
    assert "--times does not apply" in run(f"predict fit.json --times 1 {asking}").stderr


def test_a_fit_that_predicts_nothing_says_so():
    run("bout-criterion bouts.csv --of a --components 1 --save gaps.json")
    assert "cannot predict" in run("predict gaps.json --times 1").stderr


def test_fits_of_bouts_are_compared_on_their_own_data():
    aic = {
        f"{name}.json": record(f"semi-markov bouts.csv --family {name} --save {name}.json")["aic"]
        for name in ("weibull", "exponential")
    }
    check = "check weibull.json bouts.csv --against exponential.json --replicates 3"
    shown = record(check)
    assert {row["model"]: row["aic"] for row in shown["comparison"]} == pytest.approx(aic)
    assert shown["prevalence"]
    assert "Give the file that it was fitted to" in run(f"{check} --drop-first").stderr
    assert "--wide does not apply to bouts" in run(f"{check} --wide y").stderr


def test_describe_reads_bouts_when_a_flag_implies_them():
    expected = sj.read_bouts("bouts.csv").describe()
    for flags in ("--bouts", "--start start"):
        assert run(f"describe bouts.csv {flags}").stdout == f"{expected}\n"


def test_clusters_reach_every_part_of_bout_rates():
    data, line = sj.read_bouts("bouts.csv"), "bout-rates bouts.csv --by arm --of a --formula ~arm"
    shown, apart = record(f"{line} --cluster pen"), record(line)
    rates = sj.bout_rates(data, "arm", cluster="pen").termination
    assert pd.DataFrame(shown["termination"])["upper"].tolist() == rates["upper"].tolist()
    for name, test in {
        "comparison": sj.compare_rates(data, "arm", "a", cluster="pen"),
        "ancova": sj.rate_ancova(data, "a", "~ arm", cluster="pen"),
    }.items():
        assert shown[name]["pvalue"] == test.pvalue != apart[name]["pvalue"]
    assert run(f"{line} --cluster pen --pooled").exit_code == 2


def test_a_state_that_looks_like_an_argument_keeps_its_name():
    frame = pd.DataFrame({"id": np.arange(8) // 2, "time": [0, 1] * 4, "state": "order=1"})
    frame.loc[[1, 3], "state"] = "order=2"
    frame.to_csv("odd.csv", index=False)
    shown = run("chain odd.csv")
    assert "order=2" in shown.stdout
    assert "--order 2" not in shown.output


def test_predictions_from_part_way_through_a_bout():
    record("semi-markov bouts.csv --family weibull --save fit.json")
    fit = sj.load("fit.json")
    shown = record(f"predict fit.json --start {fit.states[0]} --times 1 --bout-age 2")
    expected = fit.predict(times=1, start=fit.states[0], bout_age=2)
    assert pd.DataFrame(shown)["estimate"].tolist() == pytest.approx(expected["estimate"].tolist())


def test_ageing_in_another_unit():
    frame = sj.demo_panel(200).table.frame.eval("age = age + time").eval("time = 12 * time")
    model = sj.MultiState(sj.illness_death(recovery=True), "~ age", exact_entry="dead")
    (fit := model.fit(sj.Panel(frame))).save("fit.json")
    line = "predict fit.json --start well --per-time 0.0833"
    expected = fit.life_expectancy([70], start="well", per_time=0.0833)["estimate"].tolist()
    assert pd.DataFrame(record(f"{line} --ages 70"))["estimate"].tolist() == pytest.approx(expected)
    rows = pd.DataFrame(
        record(f"{line} --set age=70 --ageing age --times inf --quantity time-in-state")
    )
    assert rows["estimate"][:2].tolist() == pytest.approx(expected[:2], rel=1e-3)


def test_a_column_that_is_not_there():
    waves().rename(columns={"id": "who"}).to_csv("other.csv", index=False)
    assert "Name the right one with --id." in run("describe other.csv").stderr
    assert "may be bouts" in run("describe bouts.csv").stderr


def test_equal_keys_are_parted_by_spaces_or_commas():
    groups = ["a->b:x b->c:x", "a->b:x,b->c:x", "a->b:x, b->c:x", "a,a->b:x b,a->b:x"]
    assert fit_options({"equal": groups})["equal"] == [
        *[["a->b:x", "b->c:x"]] * 3,
        ["a,a->b:x", "b,a->b:x"],
    ]
