"""Estimates and comparisons of rates."""

import numpy as np
import pandas as pd
import pytest

import sojourn as sj
from validation.bout_records import record_frame, records


@pytest.fixture(scope="module")
def frame():
    made = record_frame(np.random.default_rng(1), 12, 90, unlike=0.4)
    return made.assign(weight=made["id"] % 5)


def test_rates_by_hand():
    rows = {"state": list("abacad"), "length": [2, 1, 3, 4, 5, 2]}
    rates = sj.bout_rates(sj.Bouts(rows, id=None, duration="length", resolution=0))
    table = rates.termination.set_index("state")
    assert table["estimate"].tolist() == [3 / 10, 1, 1 / 4, 0]
    # One event in unit time has exponential limits; no event in time 2 has only an upper one.
    assert table.loc["b", ["lower", "upper"]].tolist() == pytest.approx(-np.log([0.975, 0.025]))
    assert table.loc["d", ["lower", "upper"]].tolist() == pytest.approx([0, np.log(40) / 2])
    assert rates.probabilities["estimate"].tolist() == pytest.approx([1 / 3] * 3 + [1, 1])
    assert rates.loglik == pytest.approx(3 * np.log(0.1) + np.log(0.25) - 5)


def test_robust_intervals_contain_the_textbook_ones(frame):
    robust, plain = (sj.bout_rates(sj.Bouts(frame), interval=name) for name in ("robust", "gamma"))
    assert (robust.transitions["lower"] <= plain.transitions["lower"]).all()
    assert (robust.transitions["upper"] >= plain.transitions["upper"]).all()
    assert (robust.transitions["se"] / plain.transitions["se"]).mean() > 1.3


def test_the_whole_chain_splits_into_terminations_and_destinations(frame):
    bouts = sj.Bouts(frame)

    def test(of=None, **options):
        result = sj.compare_rates(bouts, "weight", of, method="chi-square", **options)
        return np.array([result.statistic, result.df])

    exits = sum(test(state, probabilities=True) for state in bouts.states)
    assert test(probabilities=True) == pytest.approx(exits)
    assert test() == pytest.approx(sum(map(test, bouts.states)) + exits)
    assert test("rest->feed", probabilities=True) == pytest.approx(test("rest", probabilities=True))
    gain = sj.bout_rates(bouts, "weight").loglik - sj.bout_rates(bouts).loglik
    assert test() == pytest.approx([2 * gain, 4 * 6])


def test_copying_bouts_within_individuals_adds_no_evidence(frame):
    later = [frame.assign(start=frame.start + 1e4 * k, stop=frame.stop + 1e4 * k) for k in range(9)]
    once, often = (
        sj.compare_rates(sj.Bouts(rows), "treated", "rest") for rows in (frame, pd.concat(later))
    )
    assert often.statistic == pytest.approx(9 * once.statistic)
    assert often.pvalue == pytest.approx(once.pvalue, abs=0.05)


def test_the_unit_of_replication_follows_the_design():
    def slower(now):
        return np.where((now["state"] == 0) & (now["share"] > 0.5), 2.5, 1.0)

    bouts = records(np.random.default_rng(0), 8, 150, unlike=0.8, stretch=slower).split(530)
    paired = sj.compare_rates(bouts, "period", "rest")
    assert "within individuals" in paired.method
    assert paired.pvalue == pytest.approx(2 / 2**8, abs=0.003)  # all eight slow down
    assert "of individuals" in sj.compare_rates(bouts, "treated", replicates=9).method
    assert "of bouts" in sj.compare_rates(bouts, "id", replicates=9).method
    few = sj.compare_rates(bouts.take(bouts.record < 6), "treated", "rest")
    assert "cannot fall below 0.1" in few.notes[-1]


def test_ancova_ignores_units(frame):
    first = sj.rate_ancova(sj.Bouts(frame), "rest->walk", "~ treated + weight")
    scaled = frame.assign(start=frame.start * 60, stop=frame.stop * 60, weight=frame.weight * 1e6)
    second = sj.rate_ancova(sj.Bouts(scaled), "rest->walk", "~ treated + weight")
    assert (second.df, second.pvalue) == (2, pytest.approx(first.pvalue))
    assert second.details["treated pvalue"] == pytest.approx(first.table["pvalue"][1])
    assert second.table["estimate"][0] == pytest.approx(first.table["estimate"][0] - np.log(60))


def test_ancova_within_individuals_needs_their_effects(frame):
    bouts = sj.Bouts(frame).split(320)
    with pytest.raises(sj.ModelError, match=r"Add factor\(id\)"):
        sj.rate_ancova(bouts, "rest", "~ period")
    test = sj.rate_ancova(bouts, "rest", "~ factor(id) + period")
    assert test.details["residual df"] == 11


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda b: sj.compare_rates(b, "colour"), "no column 'colour'"),
        (lambda b: sj.compare_rates(b, "treated", "rest->fly"), "no state 'fly'"),
        (lambda b: sj.compare_rates(b.take(b.record == 0), "treated"), "needs 2 or more"),
        (lambda b: sj.bout_rates(b, level=95), "between 0 and 1"),
        (lambda b: sj.bout_rates(b, interval="exact"), "choices are"),
        (lambda b: sj.bout_rates(b.to_frame()), "Expected Bouts"),
        (lambda b: sj.rate_ancova(b, "rest", "~ weight + I(2 * weight)"), "adds nothing"),
        (lambda b: sj.rate_ancova(b, "rest", "~ factor(id)"), "cannot support"),
        (lambda b: sj.rate_ancova(b.between(0, 12), "rest->feed", "~ treated"), "needs an event"),
    ],
)
def test_bad_input_is_explained(frame, call, message):
    with pytest.raises(sj.SojournError, match=message):
        call(sj.Bouts(frame))


def test_a_missing_group_is_refused_with_its_rows(frame):
    bouts = sj.Bouts(frame.assign(treated=frame.treated.where(frame.id != 3)))
    with pytest.raises(sj.DataError, match=r"missing at rows .* \(subject 3\)"):
        sj.compare_rates(bouts, "treated")


def test_one_event_is_no_evidence():
    rows = [
        (i, state, length, int(i >= 10))
        for i in range(30)
        for state, length in (("a", (1 if i < 10 else 3) + i / 100), ("b" if i else "rare", 1))
    ]
    bouts = sj.Bouts(pd.DataFrame(rows, columns=["id", "state", "t", "arm"]), duration="t")
    test = sj.compare_rates(bouts, "arm", "a->rare", replicates=4000)
    exposure = test.table["exposure"]
    assert test.pvalue == pytest.approx(exposure[0] / exposure.sum(), abs=0.02)


def test_the_log_rank_test_counts_individuals_when_one_changes_group(frame):
    later = [frame.assign(start=frame.start + 1e4 * k, stop=frame.stop + 1e4 * k) for k in range(9)]
    often = pd.concat(later, ignore_index=True)
    often.loc[0, "treated"] = 1
    test = sj.log_rank_test(sj.Bouts(often), "rest", by="treated")
    assert test.details["pooled pvalue"] < 0.001 < 0.1 < test.pvalue
    assert "leaves out 1 individual" in test.notes[0]
