"""The three commands, and the plots that they write."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import sojourn as sj
from sojourn.cli import main

LAW = sj.CountLaw("polya_aeppli", {"lambda": 0.5, "rho": 0.4})
PER_MOVE = pd.DataFrame([[0.4, 0.6], [0.3, 0.7]], ["$a", "b"], ["$a", "b"])


def run(line, code=0):
    result = CliRunner().invoke(main, line.split())
    assert result.exit_code == code, result.output
    return json.loads(result.stdout) if "--json" in line else result.output


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    visits = LAW.process(PER_MOVE).simulate(300, range(6), start={"$a": 0.5, "b": 0.5}, seed=0)
    visits.to_csv("waves.csv", index=False)
    table = pd.Series(LAW.sample(500, seed=0), name="k").value_counts().rename("people")
    table.to_csv("counts.csv")
    LAW.population_matrix(PER_MOVE).to_csv("observed.csv")


def test_mover_stayer(tmp_path):
    fit = sj.MoverStayer().fit(sj.read_panel("waves.csv"))
    record = run("mover-stayer waves.csv --test --diagonal --posterior-file who.csv --json")
    assert record["stayers"] == pytest.approx(dict(fit.stayers))
    assert record["test"]["statistic"] == pytest.approx(sj.stayers_test(fit).statistic)
    assert len(record["diagonal"]["tables"]["Since entry"]) == 10
    np.testing.assert_allclose(pd.read_csv("who.csv")["stayer"], fit.posterior()["stayer"])
    text = run("mover-stayer waves.csv --transitions $a<->b --frailty gamma --test --plot d.svg")
    assert "Test of no frailty" in text
    assert "From $a" in (tmp_path / "d.svg").read_text().replace("\\$", "$")
    assert "does not apply" in run("mover-stayer waves.csv --frailty gamma --generalised", 2)
    assert "is an input" in run("mover-stayer waves.csv --posterior-file waves.csv", 2)


def test_counts_then_projection(tmp_path):
    counts = "move-counts counts.csv --frequency people"
    assert "Neyman type A" in run(f"{counts} --plot counts.png")
    assert (tmp_path / "counts.png").read_bytes().startswith(b"\x89PNG")
    assert run(f"{counts} --family polya-aeppli --save law.json --json")["n_subjects"] == 500
    assert set(run(f"{counts} --family poisson --moments --json")["params"]) == {"mean"}
    assert "Which of" in run("move-counts counts.csv", 1)
    assert "P(5)" in run("population-matrix observed.csv --observed 1 --fit law.json --times 5")
    recover = "population-matrix observed.csv --observed 1 --family"
    record = run(f"{recover} polya_aeppli --param lambda=0.5 --param rho=0.4 --json")
    np.testing.assert_allclose(pd.DataFrame(record["M"]).T, PER_MOVE)
    assert "too few moves" in run(f"{recover} poisson --param mean=0.01", 1)
