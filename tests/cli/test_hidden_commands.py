"""`sojourn fit` with flags or a model file, and `sojourn decode`."""

import io
import json
import random
import tomllib

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import sojourn as sj
from sojourn.cli import main, model_file

MEASURED = """
transitions = ["well->ill", "ill->dead"]
exact_entry = "dead"
equal = ["y[well]:sd", "y[ill]:sd"]
fixed = { "ill->dead:Intercept" = -1.2 }

[hidden]
initial = { well = 1 }
outcomes.well = "normal"
outcomes.ill = [{ family = "normal", formula = "~ 1" }]
outcomes.dead = { family = "constant", value = 999 }
"""
MISREAD = """
transitions = "well->ill->dead"
formula = { "well->ill" = "~ time" }
cuts = [2]
advancing = { time = 1 }
steps = 4
phases = { ill = 2 }
censored = { alive = ["well", "ill"] }
observation_type = "how"
exact_times = false

[misclassified]
errors = [["well", "ill"]]
formula = "~ 1"
initial = ["well", "ill"]
initial_formula = "~ 1"
known = "sure"
first_known = true
origin = 0
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    rng, process = (
        np.random.default_rng(0),
        sj.ContinuousProcess({"well->ill": 0.3, "ill->dead": 0.3}),
    )
    frame = process.simulate(200, range(6), start="well", exact_entry="dead", seed=rng)
    true = frame["state"].cat.codes.to_numpy()
    seen = true ^ ((true < 2) & (frame["time"].to_numpy() > 0) & (rng.random(len(true)) < 0.1))
    seen = np.where((true < 2) & (frame["time"] == 3), 3, seen)
    frame.assign(
        state=np.array(["well", "ill", "dead", "alive"])[seen],
        y=np.where(true < 2, rng.normal(90 - 30 * true, 10), 999),
    ).to_csv(tmp_path / "visits.csv", index=False)
    (tmp_path / "model.toml").write_text(MEASURED)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def run(line):
    return CliRunner().invoke(main, line.split())


def test_flags_fit_and_decode_as_the_library_does(folder):
    done = run(
        "fit visits.csv --transitions well->ill->dead --exact-entry dead --errors well<->ill "
        "--first-known --censored alive=well,ill --cuts 2.5 --json --save fit.json"
    )
    hidden = sj.Misclassified("well<->ill", first_known=True)
    model = sj.MultiState(
        "well->ill->dead", exact_entry="dead", censored="alive", cuts=2.5, hidden=hidden
    )
    fit = model.fit(sj.read_panel("visits.csv"))
    assert json.loads(done.stdout)["params"] == pytest.approx(dict(fit.params))
    paths = pd.read_csv(io.StringIO(run("decode fit.json visits.csv").stdout))
    assert paths["state"].tolist() == fit.viterbi()["state"].tolist()
    chances = json.loads(run("decode fit.json visits.csv --subject 7 --posterior --json").stdout)
    assert {str(row["id"]) for row in chances} == {"7"}
    assert run("decode fit.json visits.csv --subject 7 --plot 7.svg --output 7.csv").exit_code == 0
    assert (folder / "7.svg").stat().st_size
    assert run("decode fit.json visits.csv --plot all.svg").exit_code == 2


def test_a_model_file_gives_outcomes_and_constraints(folder):
    done = run("fit visits.csv --state y --model model.toml --json --save fit.json")
    params = json.loads(done.stdout)["params"]
    paths = pd.read_csv(io.StringIO(run("decode fit.json visits.csv").stdout))
    assert paths["observed"].tolist() == pytest.approx(pd.read_csv("visits.csv")["y"].tolist())
    assert params["y[well]:sd"] == params["y[ill]:sd"] == pytest.approx(10, rel=0.1)
    assert params["ill->dead:Intercept"] == pytest.approx(-1.2)
    twice = run("fit visits.csv --state y --model model.toml --exact-entry dead")
    assert twice.exit_code != 0
    assert "both in the model file and by a flag" in twice.output


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("transitons = 'a->b'", "no setting 'transitons'"),
        ("transitions = [", "as TOML"),
        ("cuts = [2020-01-01]", "is a date"),
        ("cuts = " + "[" * 3000 + "]" * 3000, "TOML|deeply"),
        ("#" * 200_000, "larger than"),
        ("[misclassified]", "needs 'errors'"),
    ],
    ids=range(6),
)
def test_a_faulty_model_file_is_explained(tmp_path, text, message):
    (tmp_path / "model.toml").write_text(text)
    with pytest.raises(sj.ModelError, match=message):
        model_file.model_from(model_file.read_settings(tmp_path / "model.toml"))


def test_a_damaged_model_file_gives_a_model_or_an_explanation(tmp_path):
    rng, path, refused = random.Random(0), tmp_path / "model.toml", 0
    for _ in range(400):
        content = bytearray(rng.choice([MEASURED, MISREAD]).encode())
        at = rng.randrange(len(content))
        content[at : at + rng.randrange(4)] = rng.choices(
            b"\0\xff\n\\[]{}\"'=.,#-0e ", k=rng.randrange(3)
        )
        path.write_bytes(content)
        try:
            assert isinstance(model_file.model_from(model_file.read_settings(path)), sj.MultiState)
        except sj.ModelError:
            refused += 1
    assert 200 < refused < 400


def test_any_value_in_any_setting_gives_a_model_or_an_explanation():
    rng = random.Random(0)
    atoms = [
        0,
        1,
        -1,
        2.5,
        10**400,
        float("nan"),
        float("inf"),
        True,
        "",
        "well",
        "a->b",
        "~ x",
        "*",
    ]

    def value(depth=0):
        kind = rng.random() * (depth < 2)
        if kind < 0.5:
            return rng.choice(atoms)
        items = [value(depth + 1) for _ in range(rng.randrange(3))]
        keys = ["well", "ill", "family", "", "well->ill", "bounds", "trials", "categories"]
        return items if kind < 0.75 else {rng.choice(keys): item for item in items}

    def places(node):
        if not isinstance(node, dict | list):
            return []
        keys = list(node) if isinstance(node, dict) else range(len(node))
        return [place for key in keys for place in [(node, key), *places(node[key])]]

    refused = 0
    for _ in range(1500):
        settings = tomllib.loads(rng.choice([MEASURED, MISREAD]))
        node, key = rng.choice(places(settings))
        node[key] = value()
        try:
            model_file.constraints_in(settings)
            assert isinstance(model_file.model_from(settings), sj.MultiState)
        except sj.ModelError:
            refused += 1
    assert 750 < refused < 1500
