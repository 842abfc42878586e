"""The decision procedure, its commands and its plots."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import sojourn as sj
from sojourn.cli import main
from validation.bout_checks import slower_halfway
from validation.bout_records import record_frame, records


def rest(now, factor):
    return np.where(now["state"] == 0, factor, 1.0)


@pytest.mark.parametrize(
    ("design", "model", "law", "words"),
    [
        ({"law": "lumped"}, "lumped", "mixture", "bout criterion"),
        ({"law": "falling"}, "semi-Markov", "weibull", "vary too much"),
        ({"law": "rising", "step": 1.0}, "semi-Markov", "weibull", "vary too little"),
        ({"law": "minimum"}, "semi-Markov", "minimum", "minimum duration of 2"),
        ({"stretch": slower_halfway}, "time-varying", "", "Lengths change within records"),
        (
            {"stretch": lambda now: rest(now, 1 + 0.7 * (now["next"] == 1))},
            "semi-Markov",
            "exponential",
            "each destination has its own hazard",
        ),
        (
            {"steer": lambda now: rest(now, 1 + 3.0 * (now["before"] == 2))},
            "higher-order",
            "exponential",
            "next state depends on the state before",
        ),
    ],
)
def test_each_departure_is_named(design, model, law, words):
    check = sj.check_bouts(records(np.random.default_rng(0), **design))
    verdicts = check.verdicts.set_index("state")
    assert verdicts["model"].to_dict() == {"feed": "Markov", "rest": model, "walk": "Markov"}
    assert (check.flagged, check.model, verdicts.loc["rest", "law"]) == (True, model, law)
    assert words in " ".join(check.summary(details=True).split())


def test_unlike_individuals_on_a_grid_are_still_markov():
    check = sj.check_bouts(records(np.random.default_rng(0), unlike=0.6, step=2.0))
    assert (check.flagged, check.model) == (False, "Markov")
    assert check.notes[0].startswith("Individuals differ in")


def test_a_change_is_located_and_explains_the_lengths():
    bouts = records(np.random.default_rng(0), 1, 900, stretch=slower_halfway)
    check = sj.check_bouts(bouts)
    assert check.changes["time"].tolist() == pytest.approx([bouts.stop.max() / 2], rel=0.1)
    assert set(check.tests.query("rejected")["stage"]) == {"homogeneity"}


def test_row_order_labels_and_time_unit_do_not_matter():
    frame = record_frame(np.random.default_rng(0), 4, 80, step=0.5)
    other = frame.assign(start=frame.start / 60, stop=frame.stop / 60, state="$" + frame.state)
    first, second = (
        sj.check_bouts(sj.Bouts(rows)).tests.drop(columns="state")
        for rows in (frame, other.sample(frac=1, random_state=0))
    )
    pd.testing.assert_frame_equal(first, second)


def illness_then_death(lengths):
    n = len(lengths)
    stop = np.repeat(lengths, 2)
    rows = {"id": np.arange(2 * n) // 2, "state": ["ill", "dead"] * n, "stop": stop}
    return sj.Bouts(rows | {"start": stop * np.tile([0, 1], n)})


def test_one_bout_each_is_judged_by_the_weibull_likelihood_ratio():
    rng = np.random.default_rng(0)
    constant = sj.check_bouts(illness_then_death(rng.exponential(size=300)))
    assert constant.verdicts["model"].tolist() == ["Markov", "untested"]
    assert "allow no test of homogeneity and sequence" in constant.verdicts["why"][0]
    falling = sj.check_bouts(illness_then_death(rng.weibull(0.5, 300)))
    assert "unlike individuals would look the same" in falling.verdicts["why"][0]


def test_an_absorbing_last_exit_is_not_a_change():
    rng = np.random.default_rng(0)
    paths = [[*"ab" * n, "a", "dead"] for n in 3 + rng.geometric(0.15, 100)]
    rows = pd.DataFrame(
        [(i, s) for i, path in enumerate(paths) for s in path], columns=["id", "state"]
    )
    bouts = sj.Bouts(
        rows.assign(t=rng.exponential(size=len(rows)) * (rows.state != "dead")), duration="t"
    )
    assert sj.change_point(bouts, "a", of="destinations", replicates=99).pvalue == 1


@pytest.mark.parametrize("states", ["a", "ab", "abca", "ab" * 30])
def test_too_little_is_reported_as_untested(states):
    bouts = sj.Bouts({"state": list(states)}, id=None, epoch=1)
    check = sj.check_bouts(bouts)
    assert (check.model, check.flagged) == ("untested", False)
    assert "nothing" in repr(check) or "need" in repr(check) or "vary" in repr(check)
    tests = [sj.exponentiality_test(bouts, "a"), sj.change_point(bouts, "a", of="destinations")]
    kinds = ["second_order", "autocorrelation", "cross_correlation", "preceding", "following"]
    for test in tests + [sj.sequence_test(bouts, against=kind) for kind in kinds]:
        assert np.isnan(test.pvalue)
        assert "untested" in repr(test).lower()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda b: sj.change_point(b, "fly"), "no state 'fly'"),
        (lambda b: sj.change_point(b, "rest", id=9), "no individual '9'"),
        (lambda b: sj.change_point(b, "rest", min_segment=0), "min_segment"),
        (lambda b: sj.change_point(b, "rest", of="both", method="rank"), "'lengths' only"),
        (
            lambda b: sj.exponentiality_test(b, "rest", replicates=10**9),
            "replicates is a whole number",
        ),
        (lambda b: sj.sequence_test(b, "rest", against="first_order"), "whole chain"),
        (lambda b: sj.sequence_test(b, lag=2), "'autocorrelation' only"),
        (lambda b: sj.check_bouts(b, alpha=5), "between 0 and 1"),
        (lambda b: sj.check_bouts(b.to_frame()), "Expected Bouts"),
    ],
)
def test_bad_arguments_are_explained(call, message):
    with pytest.raises(sj.SojournError, match=message):
        call(records(np.random.default_rng(0), 2, 30))


def test_commands(tmp_path):
    path = tmp_path / "records.csv"
    record_frame(np.random.default_rng(0), 8, 60).to_csv(path, index=False)
    bouts = sj.read_bouts(path)

    def run(command, *flags, code=0):
        result = CliRunner().invoke(main, [command, str(path), *flags])
        assert result.exit_code == code, result.output
        return result.output

    assert "No departure from a Markov chain" in run("check-bouts", "--details")
    assert json.loads(run("check-bouts", "--json"))["verdicts"][0]["model"] == "Markov"
    assert "Comparison of all transition rates by treated" in run("bout-rates", "--by", "treated")
    flags = ["--by", "treated", "--of", "rest", "--formula", "~ treated", "--json"]
    record = json.loads(run("bout-rates", *flags))
    assert record["loglik"] == sj.bout_rates(bouts, "treated").loglik
    assert record["comparison"]["pvalue"] == sj.compare_rates(bouts, "treated", "rest").pvalue
    assert record["ancova"]["pvalue"] == sj.rate_ancova(bouts, "rest", "~ treated").pvalue
    assert "needs --of" in run("bout-rates", "--formula", "~ treated", code=2)
    assert "no state 'fly'" in run("bout-rates", "--by", "treated", "--of", "fly", code=1)


def test_plots_show_the_data(tmp_path):
    frame = record_frame(np.random.default_rng(0), 1, 300, stretch=slower_halfway)
    bouts = sj.Bouts(frame.replace("walk", r"$\walk$"))
    timeline = sj.plot_timeline(bouts)
    assert len(timeline.collections[0].get_paths()) == len(bouts)
    timeline.figure.savefig(tmp_path / "timeline.png", dpi=30)
    resting = bouts.length[bouts.codes == bouts.states.index("rest")]
    steps = sj.plot_log_survivor(bouts, "rest").lines[0]
    assert steps.get_xydata()[1] == pytest.approx([resting.min(), 1 - 1 / len(resting)])
    k = sj.change_point(bouts, "rest").details["k"]
    dots = sj.plot_cumulative_length(bouts, "rest").lines[1]
    assert dots.get_xydata()[0] == pytest.approx([k, resting[:k].sum()])
    assert "Transition rates" in sj.plot_rates(bouts).get_title("left")
