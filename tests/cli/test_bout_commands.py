"""The commands and plots for models of bouts."""

import json

import pytest
from click.testing import CliRunner

import sojourn as sj
from sojourn.cli import main


@pytest.fixture(scope="module")
def bouts():
    rates = {"on->fast": 0.6, "on->slow": 0.4, "fast->on": 2.0, "slow->on": 0.1}
    return sj.simulate_bouts(rates, 8, duration=200, covariates={"arm": ["$x$", "y"]}, seed=2)


@pytest.fixture
def run(bouts, tmp_path):
    bouts.to_frame().rename(columns={"id": "hen"}).to_csv(tmp_path / "b.csv", index=False)
    return lambda name, *flags: CliRunner().invoke(main, [name, str(tmp_path / "b.csv"), *flags])


def test_semi_markov(run, bouts):
    flags = "--family", "on=exponential", "--family", "off=gamma", "--lump", "off=fast,slow"
    result = run("semi-markov", "--id", "hen", *flags, "--formula", "off ~ arm", "--json")
    model = sj.SemiMarkov({"on": "exponential", "off": "gamma"}, {"off": "~ arm"})
    expected = model.fit(bouts.lump({"off": ["fast", "slow"]})).se.to_dict()
    assert json.loads(result.stdout)["se"] == pytest.approx(expected)
    assert "Mean length of a bout" in run("semi-markov", "--id", "hen", "--drop-first").stdout


def test_cox(run):
    assert "Test of proportional hazards" in run("cox", "--id", "hen", "--formula", "~ arm").stdout
    result = run("cox", "--id", "hen", "--formula", "~ arm", "--transitions", "on->fast", "--json")
    rows = json.loads(result.stdout)["proportional_hazards"]["tables"]["Details"]
    assert [row["term"] for row in rows] == ["arm", "GLOBAL"]


def test_bout_criterion(run):
    flags = "--id", "hen", "--keep", "on", "--gap-state", "off", "--of", "off", "--json"
    result = run("bout-criterion", *flags)
    assert json.loads(result.stdout)["criterion"][0]["estimate"] == pytest.approx(1.79, rel=0.25)
    assert run("bout-criterion").exit_code == 2


def test_the_advice_of_a_check_can_be_followed_with_flags(run, bouts):
    flags = "--bridge", "fast=0.5", "--between", "20", "150", "--split", "60,100"
    result = run("bout-rates", "--id", "hen", *flags, "--by", "period", "--json")
    expected = sj.bout_rates(bouts.bridge("fast", 0.5).between(20, 150).split([60, 100]), "period")
    assert json.loads(result.stdout)["loglik"] == pytest.approx(expected.loglik)


def test_a_missing_column_is_named(run):
    result = run("semi-markov")
    assert result.exit_code == 1
    assert "'id'" in result.stderr
    assert "Subject" not in result.stderr


def test_plots(bouts):
    mixture = sj.ExponentialMixture(state="off").fit(bouts.lump({"off": ["fast", "slow"]}))
    for ax, lines in [
        (sj.plot_proportional_hazards(bouts, "on", to="fast", by="arm"), 2),
        (sj.plot_curves(sj.kaplan_meier(bouts, by="arm")), 6),
        (sj.plot_curves(sj.cumulative_incidence(bouts, "on")), 2),
        (sj.plot_curves(sj.aalen_johansen(bouts)), 3),
        (sj.plot_mixture(mixture), 4),
    ]:
        assert len(ax.lines) == lines
