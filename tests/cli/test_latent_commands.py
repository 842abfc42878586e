"""The commands for ordinal, latent and mixture models give the library's fits."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

import sojourn as sj
from sojourn.cli import main
from validation.latent import SCALE, classes, items, trial

pytestmark = pytest.mark.filterwarnings("ignore::sojourn.errors.SojournWarning")
ITEMS = [sj.Outcome("categorical", column=name) for name in "abc"]
CASES = {
    "ordinal": (
        trial,
        ["--scale", ",".join(SCALE), "--absorbing", "dead", "--formula", "~ trt"],
        sj.OrdinalTransition("~ trt", states=SCALE, absorbing="dead"),
    ),
    "latent": (
        items,
        ["--items", "a,b,c", "--hidden-states", "2", "--sizes", "1,2"],
        sj.TransitionLogit(hidden=sj.Hidden(ITEMS, states=2)),
    ),
    "mixture": (
        classes,
        ["--classes", "2", "--membership", "~ z", "--restarts", "10"],
        sj.Mixture(sj.MarkovChain(), 2, membership="~ z"),
    ),
}


def run(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.mark.parametrize("name", CASES)
def test_fit_save_decode_and_report(name, tmp_path):
    (simulate, flags, model), data, saved = CASES[name], tmp_path / "a.csv", tmp_path / "a.json"
    (frame := simulate(np.random.default_rng(0), 150)).to_csv(data, index=False)
    expected = model.fit(sj.Panel(frame, state="a" if name == "latent" else "state"))
    found = json.loads(run(name, data, *flags, "--save", saved, "--json"))
    assert found["loglik"] == pytest.approx(expected.loglik, abs=1e-5)
    if name != "ordinal":
        rows = run("decode", saved, data).count("\n") - 1
        assert rows == (expected.n_subjects if name == "mixture" else expected.n_obs)
    run("report", data, *flags, "--replicates", 19, "-o", tmp_path / "report.html")
    assert expected.title in (tmp_path / "report.html").read_text()
