"""The flags for designs, imputations and tables give the library's numbers."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from examples import bouts, outcomes, waves
from numpy.testing import assert_allclose
from sampled import COUNTS, MOVES, STATES, SURVEY, Q, by_wave, copies
from scipy.linalg import expm

import sojourn as sj
from sojourn.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::sojourn.errors.SojournWarning")

DESIGN = "--weights w --strata stratum --psu psu"
JACKKNIFE = "--weights w --replicates rep* --replicate-method jkn --replicate-scale 0.8"


def run(line, code=0):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == code, result.stderr
    return json.loads(result.stdout) if "--json" in line else " ".join(result.output.split())


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    by_wave(waves()).to_csv("waves.csv", index=False)


def long_file(frame):
    frames = copies(by_wave(frame))
    pd.concat(own.assign(imp=j) for j, own in enumerate(frames, 1)).to_csv("long.csv", index=False)
    return frames


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        (DESIGN, {"weights": SURVEY}),
        ("--weights ww --weights-at destination", {"weights": sj.Sampling("ww", "destination")}),
        (JACKKNIFE, {"weights": sj.ReplicateWeights("w", "rep*", "jkn", scale=0.8)}),
        ("--cluster id,time", {"cluster": ["id", "time"]}),
    ],
)
def test_designs(flags, options):
    wanted = sj.MultiState().fit(sj.Panel(by_wave(waves())), **options).confint()["lower"]
    assert run(f"fit waves.csv {flags} --json")["lower"] == pytest.approx(wanted.to_dict())


def test_an_average_by_design():
    run(f"fit waves.csv --formula ~x {DESIGN} --save fit.json")
    shown = run("predict fit.json waves.csv --baseline --design-average --times 1 --json")
    fit = sj.MultiState(formula="~ x").fit(sj.Panel(by_wave(waves())), weights=SURVEY)
    assert_allclose(pd.DataFrame(shown)["lower"], fit.predict(times=1, average="design")["lower"])


@pytest.mark.parametrize(
    ("command", "model", "frame", "kind"),
    [
        ("fit --formula ~x", sj.MultiState(formula="~ x"), waves, sj.Panel),
        ("transition-logit --formula ~x", sj.TransitionLogit("~ x"), waves, sj.Panel),
        ("cox --formula ~x", sj.Cox("~ x"), bouts, sj.Bouts),
        ("logistic --formula y~x --test-terms", sj.Logistic("y ~ x"), outcomes, pd.DataFrame),
    ],
)
def test_imputations(command, model, frame, kind):
    fit = model.fit(sj.Imputations(map(kind, long_file(frame()))), weights=SURVEY)
    shown = run(f"{command} long.csv --imputation imp {DESIGN} --json")
    assert shown["upper"] == pytest.approx(fit.confint()["upper"].to_dict())


def test_a_pooled_fit_predicts_and_is_reported():
    panels = sj.Imputations(map(sj.Panel, long_file(waves())))
    fit = sj.MultiState(formula="~ x").fit(panels)
    run("report long.csv --imputation imp --formula ~x --save fit.json")
    assert "Rubin" in Path("report.html").read_text()
    shown = run("predict fit.json long.csv --imputation imp --baseline --average --times 1 --json")
    wanted = fit.predict(times=1, newdata=panels, average=True)
    assert_allclose(pd.DataFrame(shown)["upper"], wanted["upper"])


@pytest.mark.parametrize(("flags", "words"), [(DESIGN, "20 PSUs"), (JACKKNIFE, "20 replicate")])
def test_the_report_names_the_design(flags, words):
    assert "left out" not in run(f"report waves.csv --formula ~x {flags}")
    assert words in Path("report.html").read_text().rpartition('id="methods"')[2]


def test_flags_that_do_not_go_together():
    assert "goes with --replicate-weights" in run("fit waves.csv --weights w --fay 0.3", 2)
    assert "--strata is in the replicate" in run(f"fit waves.csv {JACKKNIFE} --strata stratum", 2)
    assert "--replicate-method" in run("fit waves.csv --weights w --replicates rep*", 1)


def test_tables():
    COUNTS.to_csv("counts.csv", index_label="from")
    wanted = sj.MultiState(MOVES).fit(sj.TransitionTable(COUNTS, 2)).params
    shown = run("fit counts.csv --counts --horizon 2 --json")["params"]
    assert shown == pytest.approx(wanted.to_dict())
    assert "left out" not in run("report counts.csv --counts --horizon 2")
    pd.DataFrame(100 * expm(2 * Q), STATES, STATES).to_csv("shares.csv", index_label="from")
    assert "Probability of 1 within" in run(
        "rates shares.csv --horizon 2 --cycle 1/12 -o month.csv"
    )
    assert np.allclose(pd.read_csv("month.csv", index_col=0), expm(Q / 12))
