"""Event histories from files, through the commands."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

import sojourn as sj
from sojourn.cli import main

EVENTS = {"ill": ("onset", "was_ill"), "dead": ("days", "died")}
WIDE = ["--events", "ill=onset,was_ill", "--events", "dead=days,died"]
WIDE += ["--transitions", "well->ill,well->dead,ill->dead"]


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    rng, n = np.random.default_rng(1), 300
    ill, dead, after, end = np.ceil(rng.exponential([400, 900, 300, 1500], (n, 4))).T
    death = np.where(ill < dead, ill + after, dead)
    days = np.minimum(death, end)
    columns = {"id": range(n), "arm": rng.choice(["a", "b"], n), "sex": rng.choice(["F", "M"], n)}
    frame = pd.DataFrame(columns).assign(onset=np.minimum(ill, days), was_ill=1 * (ill < days))
    path = tmp_path_factory.mktemp("events") / "trial.csv"
    frame.assign(days=days, died=1 * (death <= end)).to_csv(path, index=False)
    return path


def history(path):
    return sj.read_events(path, EVENTS, sj.illness_death())


def run(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout) if "--json" in arguments else result.stdout


def test_cox_fits_saves_and_predicts_from_a_landmark(trial, tmp_path):
    flags = ["--stratify", "sex", "--varying", "arm=200", "--shared-baseline", "*->dead"]
    text = run("cox", trial, *WIDE, "--formula", "~ arm", *flags, "--save", tmp_path / "fit.json")
    assert "bout" not in text
    model = sj.Cox("~ arm", strata="sex", varying={"arm": 200}, shared_baseline="*->dead")
    asked = ["--set", "arm=b", "--set", "sex=F", "--start", "ill", "--start-time", "100"]
    found = run("predict", tmp_path / "fit.json", *asked, "--times", "365", "--json")
    expected = model.fit(history(trial)).predict(
        times=365, start="ill", start_time=100, newdata={"arm": "b", "sex": "F"}
    )
    assert_allclose(pd.DataFrame(found)[["estimate", "se"]], expected[["estimate", "se"]])


def test_the_other_layouts_give_the_same_fit(trial, tmp_path):
    stays, expected = history(trial), run("cox", trial, *WIDE, "--formula", "~ arm", "--json")
    rows = pd.DataFrame(
        {"id": stays.record, "from": stays.codes + 1, "arm": stays.table.column("arm")}
    )
    rows = rows.assign(Tstart=stays.start, Tstop=stays.stop, next=stays.destination + 1)
    long = pd.concat([rows[rows["from"] == 1].assign(to=2), rows.assign(to=3)])
    long.assign(status=1 * (long["to"] == long.pop("next"))).to_csv(
        tmp_path / "long.csv", index=False
    )
    rows.to_csv(tmp_path / "rows.csv", index=False)
    names = ["--state-names", "1=well,2=ill,3=dead", "--formula", "~ arm", "--json"]
    moves = ["--events", "next", "--state", "from", "--start", "0", "--stop", "Tstop"]
    for found in (
        run("cox", tmp_path / "long.csv", "--long", *names),
        run("cox", tmp_path / "rows.csv", *moves, *names),
    ):
        assert found["params"] == pytest.approx(expected["params"])


def test_fine_gray_and_splines_predict_their_own_quantities(trial, tmp_path):
    saved = tmp_path / "fit.json"
    run("fine-gray", trial, *WIDE, "--cause", "well->ill", "--formula", "~ arm", "--save", saved)
    assert "Cumulative incidence" in run("predict", saved, "--set", "arm=a", "--times", "365")
    families = ["--family", "well=royston-parmar:2", "--family", "ill->dead=gompertz"]
    run("semi-markov", trial, *WIDE, *families, "--clock", "forward", "--save", saved)
    assert len(sj.load(saved).knots["well->ill"]) == 3
    plot = ["--times", "30,365", "--plot", tmp_path / "hazards.png"]
    assert "ill->dead" in run("predict", saved, "--quantity", "hazard", *plot)


def test_curves_contrast_restricted_means(trial, tmp_path):
    asked = ["--quantity", "time-in-state", "--times", "730", "--by", "arm", "--reference", "a"]
    plot = ["--plot", tmp_path / "curves.png"]
    found = run("curves", trial, *WIDE, *asked, *plot, "--gray", "well->ill", "--json")
    expected = sj.aalen_johansen(
        history(trial), 730, quantity="time_in_state", by="arm", reference="a"
    )
    assert_allclose(pd.DataFrame(found["curves"])["pvalue"], expected["pvalue"])
    assert found["gray_test"]["df"] == 1
    assert "entry->dead" in run("describe", trial, "--events", "dead=days,died")
