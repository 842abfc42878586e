"""Every reference case for chains, their tests, the mixture model and transition regression."""

import warnings

import numpy as np
import pandas as pd
import pytest
from support import reference, shared

import sojourn as sj

CHAINS = ["chain-holson", "chain-rain", "chain-respdis-groups", "chain-structural-zeros"]
REGRESSIONS = [
    "wheeze",
    "wheeze-order2",
    "muscatine-gaps",
    "locust",
    "locust-order2",
    "locust-duration",
    "holson-multinomial",
    "structural-zeros",
    "respdis-separated",
]


def load(case_id):
    case = reference("discrete", case_id)
    panel = case["data"] and sj.Panel(pd.read_csv(shared(case["data"])))
    tolerance = case["tolerance"]

    def check(ours, theirs):
        if isinstance(theirs, dict):
            ours, theirs = [ours[key] for key in theirs], list(theirs.values())
        np.testing.assert_allclose(
            np.array(ours, dtype=float), theirs, rtol=tolerance["rel"], atol=tolerance["abs"]
        )

    return case["model"], panel, case["values"], check if "rel" in tolerance else tolerance


@pytest.mark.parametrize("case_id", CHAINS)
def test_chain_estimates(case_id):
    model, panel, values, check = load(case_id)
    fit = sj.MarkovChain(model.get("allowed")).fit(panel)
    states, process, limits = values["states"], fit.process(), fit.confint()
    assert set(fit.params.index) == set(values["params"])
    assert fit.problems == []
    check(fit.transition_counts().reindex(states, fill_value=0)[states], values["counts"])
    check(fit.loglik, values["loglik"])
    check(fit.params, values["params"])
    check(fit.se, values["se"])
    check(limits["lower"], values["wilson_lower"])
    check(limits["upper"], values["wilson_upper"])
    check(process.transition_matrix(5).loc[states, states], values["P5"])
    if "stationary" in values:
        check(process.stationary_distributions().iloc[0], values["stationary"])
        check(process.mean_recurrence(), values["mean_recurrence"])
        passages = [process.mean_first_passage(state) for state in states]
        check(np.transpose(passages), values["mean_first_passage"])
    else:
        check(process.time_to_absorption()["mean"], values["mean_time_to_absorption"])


@pytest.mark.parametrize("case_id", CHAINS)
def test_anderson_goodman(case_id):
    model, panel, values, check = load(case_id)
    states, how = values["states"], {"method": "chi-square"}
    tests = {
        "independence": lambda: sj.independence_test(panel, **how),
        "quasi_independence": lambda: sj.independence_test(
            panel, transitions=model["allowed"], **how
        ),
        "order_1_vs_2": lambda: sj.order_test(panel, **how),
        "order_2_vs_3": lambda: sj.order_test(panel, 2, **how),
        "stationarity": lambda: sj.stationarity_test(
            panel, 3 if "rain" in case_id else None, **how
        ),
        "homogeneity": lambda: sj.homogeneity_test(panel, by=model["group"], **how),
        "given_matrix": lambda: sj.matrix_test(
            panel, pd.DataFrame(model["given_matrix"], states, states), **how
        ),
    }
    for name, expected in values["tests"].items():
        result = tests[name]()
        check(
            {"G2": result.statistic, "df": result.df, "p": result.pvalue, **result.details},
            expected,
        )


def test_only_a_sparse_table_is_simulated():
    holson, rain = load("chain-holson")[1], load("chain-rain")[1]
    assert sj.order_test(rain).method == "chi-square"
    sparse = sj.order_test(holson, 2)
    assert sparse.method.startswith("simulated")
    assert "sparse" in sparse.notes[0]
    assert sparse.pvalue < 1e-8


def test_reducible_chain():
    model, _, values, check = load("chain-reducible")
    chain = sj.DiscreteProcess(model["P"], model["states"])
    assert chain.communicating_classes() == list(map(tuple, values["classes"]))
    assert chain.recurrent_classes() == list(map(tuple, values["closed_classes"]))
    assert [chain.periods()[c[0]] for c in values["closed_classes"]] == values["periods"]
    check(chain.stationary_distributions(), values["stationary"])
    check(chain.fundamental_matrix(), values["fundamental"])
    check(chain.time_to_absorption()["mean"], values["mean_steps_to_closed_class"])
    check(chain.hitting_probabilities(), values["hitting"])
    check(
        chain.first_passage("g", range(1, 7), start="a"),
        values["first_passage_a_to_g_steps_1_to_6"],
    )


def test_published_table_of_counts():
    model, _, values, check = load("suzauddin-table1")
    fit = sj.MarkovChain().fit(model["counts"])
    check(fit.loglik, values["loglik"])
    check(fit.params, values["params"])
    check(fit.se, values["se"])
    check(fit.process().stationary_distributions().iloc[0], values["stationary"])
    p = fit.params
    check({f"{k}:Intercept": np.log(p[k] / (1 - p[k])) for k in p.index}, values["logit"])
    check(p["0->0"] * p["1->1"] / (p["0->1"] * p["1->0"]), values["pooled_odds_ratio"])
    test = sj.independence_test(model["counts"])
    check({"G2": test.statistic, "df": test.df, **test.details}, values["independence"])


def test_published_chi_square():
    model, _, values, check = load("suzauddin-chi-square")
    test = sj.association_test(model["counts"])
    check(
        [test.details["X2"], test.df, test.details["X2 pvalue"]],
        [values[k] for k in ("X2", "df", "p")],
    )


@pytest.mark.parametrize("name", REGRESSIONS)
def test_transition_regression(name):
    model, panel, values, tolerance = load("transition-" + name)
    logit = sj.TransitionLogit(
        model["formula"], order=model["order"], transitions=model.get("allowed"), gaps="drop"
    )
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit = logit.fit(panel)
    assert bool(caught) == (name in ("muscatine-gaps", "locust-duration", "respdis-separated"))
    assert (fit.n_obs, fit.n_params) == (values["n_transitions"], values["n_params"])
    assert fit.loglik == pytest.approx(values["loglik"], abs=tolerance["loglik_abs"])
    keys = list(values["params"])
    assert dict(fit.params[keys]) == pytest.approx(values["params"], abs=tolerance["params_abs"])
    assert dict(fit.se[keys]) == pytest.approx(values["se"], rel=tolerance["se_rel"])
    assert [key for p in fit.problems for key in p.params] == values.get("separated", [])


@pytest.mark.parametrize("name", ["rain-order2", "rain-order3", "pewee-order2", "pewee-order3"])
def test_mixture(name):
    model, panel, values, tolerance = load("mtd-" + name)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", sj.SojournWarning)
        fit = sj.MixtureTransition(model["order"]).fit(panel)
    assert fit.converged
    assert fit.n_obs == values["n"]
    assert {problem.kind for problem in fit.problems} == (
        {"boundary"} if "pewee" in name else set()
    )
    assert fit.loglik == pytest.approx(values["loglik"], abs=tolerance["loglik_abs"])
    np.testing.assert_allclose(fit.lag_weights, values["weights"], atol=tolerance["params_abs"])
    np.testing.assert_allclose(fit.matrix, values["Q"], atol=tolerance["params_abs"])
