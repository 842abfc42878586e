"""From a file as it was saved to a page."""

import html
import json
import re
import shlex
from pathlib import Path

import pandas as pd
import pytest
from examples import bouts, outcomes, waves
from support import shared

QUICK = ("--no-checks", "--json")


def page(name="report.html"):
    return html.unescape(Path(name).read_text("utf8"))


def test_messy_cav_gives_msms_optimum_and_a_command_that_reproduces_the_page(run):
    frame = pd.read_csv(shared("data/cav.csv"))
    frame["state"] = frame["state"].map({1: "No CAV", 2: "Mild", 3: "Severe", 4: "Dead"})
    frame.loc[frame["state"].eq("Mild").idxmax(), "state"] = " mild"
    text = pd.concat([frame, frame[3:4]]).to_csv(sep=";", decimal=",", index=False)
    Path("my cav.csv").write_text("Heart transplants\n\n" + text, "utf-8-sig")
    moves = "No CAV<->Mild,Mild<->Severe,No CAV->Dead,Mild->Dead,Severe->Dead"
    flags = ["--id", "ptnum", "--time", "years", "--transitions", moves, "--exact-entry", "dead"]
    result = run("report", "my cav.csv", *flags, *QUICK)
    assert -2 * json.loads(result.stdout)["loglik"] == pytest.approx(3968.79788, abs=1e-4)
    assert json.loads(result.stdout)["omitted"] == []
    first = page()
    assert "Left out 1 row as a duplicate of another: line 2850" in first
    assert '<td class="number">1,367</td>' in first  # msm's statetable

    Path("report.html").unlink()
    run(*shlex.split(re.search("<pre>sojourn (.*)</pre>", first)[1]))
    assert page() == first


@pytest.mark.parametrize(
    ("frame", "flags", "fitter", "its_flags"),
    [
        (waves, "--study waves", "chain", ""),
        (waves, "--study waves --formula ~x", "transition-logit", "--formula ~x"),
        (waves, "--using marginal", "marginal", ""),
        (waves, "--study mobility", "mover-stayer", ""),
        (bouts, "--start start --family exponential", "semi-markov", "--family exponential"),
        (bouts, "--formula ~x --ties=breslow", "cox", "--formula ~x --ties=breslow"),
        (outcomes, "--count count", "move-counts", "--count count --family negative_binomial"),
    ],
)
def test_the_fit_is_that_of_the_fitting_command(run, frame, flags, fitter, its_flags):
    frame().to_csv("data.txt", sep="\t", encoding="utf-16", index=False)
    result = run("report", "data.txt", *flags.split(), *QUICK)
    direct = run(fitter, "data.txt", *its_flags.split(), "--json")
    assert json.loads(result.stdout)["params"] == json.loads(direct.stdout)["params"]
    assert f"sojourn {fitter}" in result.stderr
    assert "data.txt has the SHA-256" in page()


def test_bad_requests_are_refused_and_write_nothing(run):
    bouts().to_csv("data.html", index=False)
    before = Path("data.html").read_bytes()
    for flags, code, message in [
        ("-o data.html", 2, "is an input"),
        ("-o report.pdf", 1, "print the page"),
        ("-o nowhere/report.html", 1, "no folder"),
        ("", 1, "--study"),
        ("--study bouts --exact-entry a", 2, "--exact-entry"),
        ("--study bouts --using chain", 2, "semi-markov"),
        ("--using marginal --compare", 2, "--compare"),
        ("--times 0", 2, "above 0"),
    ]:
        result = run("report", "data.html", *flags.split())
        assert (result.exit_code, result.stdout) == (code, "")
        assert message in result.stderr
    assert [path.read_bytes() for path in Path().iterdir()] == [before]


def test_help_shows_the_flags_of_the_study(run):
    assert "--exact-entry STATES" in run("report", "--help").stdout
    assert "--epoch" in run("report", "--study", "bouts", "--help").stdout


def test_the_demo_ends_with_a_report(run):
    result = json.loads(run("demo", "--json").stdout)
    assert result["omitted"] == []
    assert "simulated cohort" in page(result["report"])
