"""Counts of moves and population matrices against the stored reference values."""

import contextlib

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import expm
from support import reference, shared

import sojourn as sj
from sojourn.processes.counts.recovery import principal_solution

OUR_KEYS = {"weight_low": "weight[1]", "rate_low": "rate[1]", "rate_high": "rate[2]"}


def assert_close(ours, theirs, atol):
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=atol)


@pytest.mark.parametrize("name", ["migration", "machinists", "borers-control", "mvad"])
def test_fits_moments_and_chi_square(name):
    case = reference("mobility", f"counts-{name}")
    frame, tolerance = pd.read_csv(shared(case["data"])), case["tolerance"]
    if "subset" in case["model"]:
        frame = frame[frame["treatment"] == "T1"]
    for label, expected in case["values"].items():
        family = label.removeprefix("stayers_").removesuffix("_2")
        model = sj.MoveCounts(family, stayers=label.startswith("stayers"))
        on_boundary = expected.get("on_boundary", False)
        with pytest.warns(sj.SojournWarning) if on_boundary else contextlib.nullcontext():
            fit = model.fit(frame)
        assert fit.converged
        assert [(p.kind, p.params) for p in fit.problems] == [
            ("boundary", ("stayers",))
        ] * on_boundary
        assert fit.loglik == pytest.approx(expected["loglik"], abs=tolerance["loglik_abs"])
        values = {OUR_KEYS.get(key, key): value for key, value in expected.items()}
        for key, value in fit.params.items():
            assert value == pytest.approx(values[key], rel=tolerance["parameter_rel"], abs=1e-8)
        for key, value in expected.get("se", {}).items():
            assert fit.se[OUR_KEYS.get(key, key)] == pytest.approx(value, rel=tolerance["se_rel"])
        if "moment" in expected:
            assert dict(model.moments(frame).params) == pytest.approx(expected["moment"], rel=1e-9)
        if gof := expected.get("gof"):
            test = sj.count_fit_test(fit)
            starts = test.table["moves"].str.extract(r"(\d+)")[0].astype(int)
            assert starts.tolist() == gof["cell_starts"]
            assert test.table["observed"].tolist() == gof["observed"]
            np.testing.assert_allclose(test.table["expected"], gof["expected"], rtol=1e-4)
            assert test.statistic == pytest.approx(gof["chi2"], rel=tolerance["chi2_rel"])
            assert (test.df, test.pvalue) == (gof["df"], pytest.approx(gof["p"], rel=1e-3))


def test_probabilities_and_tails():
    case = reference("mobility", "pmf-values")
    for family, entries in case["values"].items():
        for entry in entries if isinstance(entries, list) else [entries]:
            law = sj.CountLaw(family, dict(list(entry.items())[:2]))
            if "at" in entry:
                ours, theirs = law.log_pmf(entry["at"]), entry["log_pmf"]
            elif "pmf_0_to_12" in entry:
                ours, theirs = law.pmf(range(13)), entry["pmf_0_to_12"]
            else:
                ours, theirs = law.log_tail(101), entry["log_prob_greater_than_100"]
            np.testing.assert_allclose(ours, theirs, rtol=case["tolerance"]["rel"])


def test_population_matrices_and_their_inverses():
    case = reference("mobility", "population-matrices")
    per_move, atol = case["model"]["M"], case["tolerance"]["abs"]
    for label, expected in case["values"].items():
        law = sj.CountLaw(label.removeprefix("stayers_"), expected["parameters"])
        for time in (1, 3):
            assert_close(law.population_matrix(per_move, time), expected[f"P{time}"], atol)
            assert_close(law.per_move_matrix(expected[f"P{time}"], time), per_move, atol)


def test_six_rates():
    case = reference("mobility", "six-rate-stand-in")
    model, values, atol = case["model"], case["values"], case["tolerance"]["abs"]
    truth = sj.CountLaw("poisson_mixture", rates=model["rates"], weights=model["weights"])

    def cells(law):
        return 1000 * np.append(law.pmf(range(9)), law.tail(9))

    def matched(family):
        return sj.CountLaw.from_moments(family, truth.mean(), truth.variance())

    def projected(law):
        return law.population_matrix(law.per_move_matrix(values["P1"]), 6)

    assert_close([truth.mean(), truth.variance()], [values["mean"], values["variance"]], atol)
    assert_close(cells(truth), values["observed"], atol)
    assert_close(truth.population_matrix(model["M"], 1), values["P1"], atol)
    assert_close(truth.population_matrix(model["M"], 6), values["P6"], atol)
    assert_close(projected(matched("poisson")), values["markov_P6"], atol)
    for family, horizon in (("negative_binomial", "P6"), ("polya_aeppli", "P6_mixed")):
        law, expected = matched(family), values[family]
        assert_close(law.params, [expected[key] for key in law.params.index], atol)
        assert_close(cells(law), expected["expected"], atol)
        assert_close(((cells(truth) - cells(law)) ** 2 / cells(law)).sum(), expected["chi2"], atol)
        assert_close(law.per_move_matrix(values["P1"]), expected["M"], atol)
        assert_close(projected(law), expected[horizon], atol)
    compound = projected(matched("polya_aeppli_compound"))
    assert_close(compound, values["polya_aeppli"]["P6_compound"], atol)


def test_a_matrix_that_no_markov_process_gives():
    case = reference("mobility", "not-embeddable-blanden")
    printed, atol = np.array(case["model"]["P"]), case["tolerance"]["abs"]
    observed, law = printed / printed.sum(axis=1, keepdims=True), sj.CountLaw("poisson", mean=5)
    logarithm = 5 * (principal_solution(law.form, observed, 1.0) - np.eye(4))
    assert_close(logarithm, case["values"]["log"], atol)
    assert_close(np.sort(np.linalg.eigvals(observed)), case["values"]["eigenvalues"], atol)
    with (
        pytest.warns(sj.SojournWarning, match="divided by its sum"),
        pytest.raises(sj.DataError, match=r"No per-move matrix gives .* negative probabilities"),
    ):
        law.per_move_matrix(printed)
    nearest = law.per_move_matrix(observed, nearest=True)
    assert nearest.min(axis=None) == 0

    def loglik(per_move):
        return (observed * np.log(expm(5 * (np.asarray(per_move) - np.eye(4))))).sum()

    for corner in np.eye(4)[np.random.default_rng(0).integers(4, size=(50, 4))]:
        assert loglik(0.999 * nearest + 0.001 * corner) < loglik(nearest) + 1e-9


def test_dates_of_death_give_the_chains_likelihood():
    process = sj.DiscreteProcess({"a->b": 0.2, "b->a": 0.3, "a->dead": 0.05, "b->dead": 0.15})
    frame = process.simulate(800, range(8), start="a", seed=1)
    missed = (np.random.default_rng(1).random(len(frame)) < 0.3) & (frame["time"] > 0)
    panel = sj.Panel(frame[~missed | (frame["state"] == "dead")])
    options = {"transitions": "a<->b,a->dead,b->dead", "exact_entry": "dead", "followed_until": 7}
    movers = sj.MoverStayer(stayers=None, **options).fit(panel)
    chain = sj.TransitionLogit(**options).fit(panel)
    assert movers.loglik == pytest.approx(chain.loglik, abs=1e-7)
    assert np.allclose(movers.se, chain.se[movers.se.index], rtol=1e-4)
