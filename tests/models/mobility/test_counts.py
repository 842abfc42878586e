"""Counts of moves: by hand, by other routes, and with bad input."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.integrate import quad_vec
from support import assert_exact_derivatives

import sojourn as sj
from sojourn.results.source import Options

PARAMS = {
    "poisson": {"mean": 1.5},
    "negative_binomial": {"mean": 1.5, "shape": 1.25},
    "polya_aeppli": {"lambda": 1.2, "rho": 0.45},
    "polya_aeppli_compound": {"lambda": 1.2, "rho": 0.45},
    "poisson_inverse_gaussian": {"mean": 1.5, "d": 1.2},
    "compound_poisson_gamma": {"theta": 1.0, "nu": 2.5, "b": 0.8},
    "neyman_a": {"theta": 1.25, "phi": 1.2},
    "poisson_mixture": {"rate[1]": 0.4, "rate[2]": 4.0, "weight[1]": 0.7},
}
PER_MOVE = np.array([[0.5, 0.5, 0.0], [0.0, 0.5, 0.5], [0.0, 0.0, 1.0]])  # defective
COUNTS = [0] * 30 + [1] * 12 + [2] * 8 + [3] * 5 + [5] * 3 + [9] * 2


def test_stayers_and_a_poisson_by_hand():
    # Those who moved average 2, so m / (1 - exp(-m)) = 2, and the zeros are fitted exactly.
    fit = sj.MoveCounts("poisson", stayers=True).fit([0, 3, 0, 1, 0, 2, 0, 0])
    stayers, mean = fit.params
    assert mean / -math.expm1(-mean) == pytest.approx(2)
    assert stayers + (1 - stayers) * math.exp(-mean) == pytest.approx(5 / 8)
    moved = 6 * math.log(mean) - math.log(12) - 3 * math.log(math.expm1(mean))
    assert fit.loglik == pytest.approx(5 * math.log(5 / 8) + 3 * math.log(3 / 8) + moved)


def test_a_poisson_with_exposures_by_hand():
    fit = sj.MoveCounts("poisson").fit({"moves": [0, 6, 3], "exposure": [2.0, 1.0, 1.5]})
    assert (fit.params["mean"], fit.se["mean"]) == pytest.approx((2, 3 / 4.5), rel=1e-4)


def test_compound_poisson_gamma_is_a_poisson_mixture_of_negative_binomials():
    counts, jumps = np.arange(1, 60), np.arange(1, 80)[:, None]
    terms = stats.poisson.pmf(jumps, 1.0) * stats.nbinom.pmf(counts, 2.5 * jumps, 1 / (1 + 0.8 * 3))
    law = sj.CountLaw("compound_poisson_gamma", PARAMS["compound_poisson_gamma"])
    np.testing.assert_allclose(law.pmf(counts, 3), terms.sum(axis=0), rtol=1e-11)
    assert law.never_moving == pytest.approx(math.exp(-1))


@pytest.mark.parametrize("stayers", [False, True])
@pytest.mark.parametrize("family", PARAMS)
def test_a_law_agrees_with_itself(family, stayers):
    params = PARAMS[family]
    if stayers:
        params = {"stayers": 0.3} | {k.replace("mean", "mover_mean"): v for k, v in params.items()}
    law, counts, time = sj.CountLaw(family, params), np.arange(400), 1.7
    chances = law.pmf(counts, time)
    assert chances.sum() == pytest.approx(1)
    assert chances @ counts == pytest.approx(law.mean(time))
    assert chances @ (counts - law.mean(time)) ** 2 == pytest.approx(law.variance(time))
    tails = chances[::-1].cumsum()[::-1]
    np.testing.assert_allclose(law.tail([0, 1, 5, 70], time), tails[[0, 1, 5, 70]], rtol=1e-9)
    series = sum(chances[v] * np.linalg.matrix_power(PER_MOVE, v) for v in counts)
    np.testing.assert_allclose(law.population_matrix(PER_MOVE, time), series, atol=1e-12)
    np.testing.assert_allclose(law.per_move_matrix(series, time), PER_MOVE, atol=1e-7)
    drawn = np.bincount(law.sample(40_000, time, seed=1))
    np.testing.assert_allclose(drawn[:6] / 40_000, chances[:6], atol=0.008)

    rng = np.random.default_rng(2)
    times = rng.uniform(0.5, 2, 40)
    moves = law.sample(40, times, seed=rng)
    frame = {"moves": [*moves, 3, 45], "exposure": [*times, 1, 1], "or_more": [0] * 40 + [1, 1]}
    assert_exact_derivatives(
        sj.MoveCounts(family, stayers=stayers).prepare(frame, Options()).likelihood
    )


@pytest.mark.parametrize("family", PARAMS)
def test_likelihood_and_moments_recover_the_law(family):
    rng, law = np.random.default_rng(3), sj.CountLaw(family, PARAMS[family])
    times = rng.choice([0.5, 1.0, 2.0], 20_000)
    frame = {"moves": law.sample(len(times), times, seed=rng), "exposure": times}
    fit = sj.MoveCounts(family).fit(frame)
    assert (abs(fit.params - law.params) < 3.5 * fit.se).all()
    assert sj.count_fit_test(fit).pvalue > 0.001
    assert (abs(sj.MoveCounts(family).moments(frame).params - law.params) < 8 * fit.se).all()


def test_the_process_of_a_population():
    law = sj.CountLaw("polya_aeppli", PARAMS["polya_aeppli"])
    process = law.process({"a->b": 0.6, "b->a": 0.3})
    end = process.transition_matrix(np.inf).loc["a", "a"]
    assert end == pytest.approx(law.never_moving + (1 - law.never_moving) / 3)
    integral = quad_vec(lambda t: process.occupancy([t], "a").to_numpy()[0], 0, 2, epsrel=1e-6)[0]
    np.testing.assert_allclose(process.time_in_state(2, start="a"), integral, rtol=1e-6)
    entries = process.expected_visits(2, start="a")
    assert entries["b"] - entries["a"] == pytest.approx(process.transition_matrix(2).loc["a", "b"])
    visits = process.simulate(20_000, [0, 1, 3], start="a", seed=4).query("time == 3")
    expected = process.transition_matrix(3).loc["a", "a"]
    assert (visits["state"] == "a").mean() == pytest.approx(expected, abs=0.012)


@pytest.mark.parametrize("time", [0.3, 1, 3])
def test_a_mixture_recovers_a_progressive_matrix(time):
    per_move = 0.6 * np.eye(8) + 0.4 * np.eye(8, k=1)  # which has too few eigenvectors
    per_move[-1, -1] = 1
    law = sj.CountLaw("poisson_mixture", rates=[0.1, 1, 5], weights=[0.3, 0.5, 0.2])
    found = law.per_move_matrix(law.population_matrix(per_move, time), time)
    np.testing.assert_allclose(found, per_move, atol=1e-9)


def test_a_progressive_matrix_whose_diagonal_differs_by_rounding():
    per_move = [[0.3, 0.7, 0], [0, 0.3 + 2e-16, 0.7 - 2e-16], [0, 0, 1]]
    found = sj.CountLaw("poisson", mean=4).population_matrix(per_move, 2).iloc[0, :2]
    np.testing.assert_allclose(found, stats.poisson.pmf([0, 1], 4 * 2 * 0.7), rtol=1e-10)


def test_underdispersed_counts_with_an_open_class():
    with pytest.warns(sj.SojournWarning):
        narrow, wide = (
            sj.MoveCounts("polya_aeppli").fit(table)
            for table in ({0: 2, 1: 30, 2: 40, "3+": 5}, {0: 30, "2+": 70})
        )
    assert "under-dispersed" in narrow.problems[0].message
    assert "under-dispersed" not in wide.summary()


def test_a_matrix_with_totals_or_empty_cells(tmp_path):
    def read(text):
        (tmp_path / "matrix.csv").write_text(text)
        return sj.read_matrix(tmp_path / "matrix.csv")

    plain = pd.DataFrame([[80.0, 20.0], [10.0, 90.0]], ["a", "b"], ["a", "b"])
    assert read("from,A,B,Total\na,80,20,100\nb,10,90,100\n").equals(plain)
    margins, law = plain.assign(All=100.0), sj.CountLaw("poisson", mean=2)
    margins.loc["All"] = margins.sum()
    assert law.per_move_matrix(margins).equals(law.per_move_matrix(plain))
    assert sj.MarkovChain().fit(margins).params.equals(sj.MarkovChain().fit(plain).params)
    with pytest.warns(sj.SojournWarning, match="1 empty cell as 0: 'a', line 3"):
        assert read("from,a,b\na,80,20\nb,,90\n").loc["b", "a"] == 0
    with pytest.raises(sj.DataError, match="no value for 'a', line 2"):
        read("from,a,b\na,n/a,20\nb,0,90\n")


def test_every_form_of_input_gives_one_answer(tmp_path):
    model, table = sj.MoveCounts("polya_aeppli"), pd.Series(COUNTS).value_counts()
    frame = pd.DataFrame({"k": table.index, "people": table.to_numpy()})
    usual = frame.set_axis(["count", "frequency"], axis=1)
    plain = model.fit(COUNTS)
    plain.save(tmp_path / "fit.json")
    assert sj.load(tmp_path / "fit.json").summary() == plain.summary()
    for fit in (
        model.fit(np.array(COUNTS[::-1], dtype=float)),
        model.fit(pd.Series(COUNTS)),
        model.fit(dict(table)),
        model.fit(sj.Counts(frame, frequency="people")),
        model.fit(frame, weights=sj.Frequency("people")),
        model.fit(usual),
        model.fit(usual, weights="frequency"),
    ):
        assert (fit.n_subjects, fit.loglik) == (60, pytest.approx(plain.loglik))
        np.testing.assert_allclose(fit.cov, plain.cov, rtol=1e-4)
        np.testing.assert_allclose(fit.frequencies(), plain.frequencies(), rtol=1e-5)
    assert model.loglik(usual, plain.params) == pytest.approx(plain.loglik)
    with pytest.warns(sj.SojournWarning, match="Left out 1 row with a missing value: row 60"):
        assert model.fit([*COUNTS, None]).loglik == pytest.approx(plain.loglik)


def test_a_frequency_table_is_never_read_as_subjects():
    table = pd.Series(COUNTS, name="jobs").value_counts()
    for series in (table, table.sort_index(), table.rename_axis(None)):
        with pytest.raises(sj.DataError, match="value_counts"):
            sj.Counts(series)
    frame = table.reset_index()
    for count in (None, "jobs"):
        with pytest.raises(sj.DataError, match="count='jobs' and frequency='count'"):
            sj.Counts(frame, count=count)
    with pytest.raises(sj.DataError, match="count='moves' and frequency='n'"):
        sj.Counts(pd.DataFrame({"moves": ["0", "1", "2", "3+"], "n": [90, 30, 12, 7]}))
    assert sj.Counts(frame, frequency="count").copies.sum() == len(COUNTS)
    people = pd.DataFrame({"id": range(5), "age": [31, 45, 28, 60, 52], "count": [2, 1, 1, 4, 3]})
    for data in (people, people["count"]):
        assert sj.Counts(data).moves.tolist() == [2, 1, 1, 4, 3]


def test_an_open_class_and_the_unit_of_exposure():
    model = sj.MoveCounts("negative_binomial")
    fit = model.fit({0: 30, 1: 12, 2: 8, "3+": 10})
    law = stats.nbinom(fit.params["shape"], 1 / (1 + fit.params["mean"] / fit.params["shape"]))
    assert fit.loglik == pytest.approx([30, 12, 8] @ law.logpmf([0, 1, 2]) + 10 * law.logsf(2))
    yearly, daily = (model.fit({"moves": COUNTS, "exposure": [t] * 60}) for t in (1, 365))
    np.testing.assert_allclose(daily.params * [365, 1], yearly.params, rtol=1e-5)
    chances = yearly.predict(times=2, counts=[0, 1])
    np.testing.assert_allclose(chances["estimate"], yearly.law.pmf([0, 1], 2))
    assert chances.eval("lower < estimate < upper").all()
    assert yearly.simulate(seed=0).shape == (60,)


def test_components_are_in_order_and_families_ranked():
    law = sj.CountLaw("poisson_mixture", rates=[12, 0.2, 3], weights=[0.2, 0.5, 0.3])
    counts, model = law.sample(2000, seed=5), sj.MoveCounts("poisson_mixture", components=3)
    fit = model.fit(counts, start=law.params)
    np.testing.assert_allclose(fit.params, [0.2, 3, 12, 0.5, 0.6], rtol=0.2)
    ranking = sj.rank_count_families(counts, ["poisson", model, "negative_binomial"])
    assert ranking["parameters"].tolist() == [5, 2, 1]


@pytest.mark.parametrize("family", [name for name in PARAMS if name != "poisson"])
def test_underdispersed_counts_end_at_the_poisson(family):
    counts = [1, 2, 2, 3] * 10
    with pytest.warns(sj.SojournWarning):
        fit = sj.MoveCounts(family).fit(counts)
    assert "under-dispersed" in fit.problems[0].message
    assert fit.loglik == pytest.approx(stats.poisson.logpmf(counts, 2).sum(), abs=1e-5)
    with pytest.raises(sj.DataError, match="identify the mean rate"):
        sj.MoveCounts(family).moments(counts)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([1, -1, 2], r"-1 at row 1.*cannot be negative"),
        ([1, 0.5, 2], r"0.5 at row 1.*identify the mean rate"),
        ([0, 0, 0], "Every count is 0"),
        ([], "no counts"),
        ([1, 10**9], "the limit for 'neyman_a' is 10,000"),
        ([1, "many"], "many"),
        (3, "Expected counts"),
        ([[1, 2], [3, 4]], "Expected counts"),
        ({"a": [1], "b": [2]}, "Which of 'a' and 'b'"),
        ({"moves": [1], "exposure": [0]}, "time watched"),
        ({1: 2.5}, "number of subjects"),
    ],
)
def test_bad_counts(data, message):
    with pytest.raises(sj.DataError, match=message):
        sj.MoveCounts("neyman_a").fit(data)


@pytest.mark.parametrize(
    ("params", "observed", "message"),
    [
        ({"mean": 0.1}, [[0.7, 0.3], [0.2, 0.8]], "too few moves"),
        ({"mean": 1}, [[0.2, 0.8], [0.9, 0.1]], "eigenvalue of -0.7"),
        ({"stayers": 0.6, "mover_mean": 1}, [[70, 30], [20, 80]], r"never move \(0.6\)"),
        ({"mean": 1}, [[0.7, 0.2], [0.3, 0.8]], "Row . of the observed matrix sums to"),
    ],
)
def test_matrices_with_no_per_move_matrix(params, observed, message):
    with pytest.raises(sj.DataError, match=message):
        sj.CountLaw("poisson", params).per_move_matrix(observed)
