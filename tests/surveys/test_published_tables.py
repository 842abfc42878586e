"""Tables of counts and matrices of shares or rates, against algebra and the same data as visits."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sampled import COUNTS, MOVES, STATES, Q
from scipy.linalg import expm
from scipy.optimize import minimize

import sojourn as sj


def test_a_table_that_has_a_generator_is_fitted_exactly():
    fit = sj.MultiState(MOVES).fit(sj.TransitionTable(COUNTS, horizon=2))
    shares = COUNTS.to_numpy()[:2] / 100
    assert fit.states == tuple(STATES)
    assert fit.n_obs == 200
    assert_allclose(fit.process().transition_matrix(2)[:2], shares, atol=1e-6)
    assert fit.loglik == pytest.approx(100 * (shares * np.log(shares)).sum())
    assert_allclose(
        fit.summary().tables["Transition probabilities over 2"][STATES][:2], shares, 1e-5
    )
    bare = sj.MultiState(MOVES).fit(COUNTS[:2])
    assert_allclose(bare.params, fit.params + np.log(2), atol=1e-5)
    with_defaults = sj.MultiState(MOVES).fit(COUNTS + np.diag([0, 0, 40]))
    assert_allclose(with_defaults.params, bare.params)
    long = COUNTS.rename_axis(index="from", columns="to").stack().reset_index(name="n")
    assert sj.TransitionTable(long).counts.loc[STATES, STATES].equals(1.0 * COUNTS)
    assert any("one unit of time" in note for note in bare.notes)


def test_tables_are_their_subjects():
    later = pd.DataFrame([[50, 25, 25], [12, 30, 58]], STATES[:2], STATES)
    tables = [sj.TransitionTable(COUNTS, 1, {"x": 0}), sj.TransitionTable(later, 3, {"x": 1})]
    cells = [
        (table.horizon, table.covariates["x"], ends)
        for table in tables
        for ends, count in table.counts.stack().items()
        for _ in range(int(count))
    ]
    rows = [(i, h * k, x, ends[k]) for i, (h, x, ends) in enumerate(cells) for k in (0, 1)]
    panel, model = sj.Panel(pd.DataFrame(rows, columns=["id", "time", "x", "state"])), "~ x"
    fit, visits = (sj.MultiState(MOVES, model).fit(own, equal="*:x") for own in (tables, panel))
    assert_allclose(fit.confint(), visits.confint().loc[fit.params.index], atol=1e-4)
    assert sj.term_test(fit, "x").pvalue == pytest.approx(sj.term_test(visits, "x").pvalue, 1e-3)


@pytest.mark.parametrize(
    ("model", "table", "message"),
    [
        (sj.MultiState(MOVES), COUNTS / 100, "from_matrix"),
        (sj.MultiState("9->3->1"), COUNTS, "Add '3->9'"),
        (sj.MultiState(sj.all_transitions(STATES)), COUNTS, "absorbing="),
        (sj.MultiState(MOVES, exact_times=True), COUNTS, "exact_times"),
        (sj.MultiState(MOVES, hidden=sj.Misclassified("9->3")), COUNTS, "hidden"),
        (sj.MultiState("9<->3"), COUNTS, "which the model lacks"),
    ],
)
def test_faulty_tables(model, table, message):
    with pytest.raises(sj.SojournError, match=message):
        model.fit(table)


def test_a_matrix_of_rates():
    process = sj.ContinuousProcess(Q, STATES)
    assert_allclose(process.transition_matrix(2), expm(2 * Q), atol=1e-12)
    for same in (process.rate_matrix(), np.maximum(Q, 0)):
        assert_allclose(sj.ContinuousProcess(same).rate_matrix(), Q)
    for wrong in (expm(Q), Q.T, -Q):
        with pytest.raises(sj.ModelError, match="from_matrix"):
            sj.ContinuousProcess(wrong)


def test_a_generator_is_recovered():
    for shares in (expm(2 * Q), 100 * expm(2 * Q), expm(2 * Q) * [[1], [1], [0]]):
        assert_allclose(sj.ContinuousProcess.from_matrix(shares, 2).rate_matrix(), Q, atol=1e-9)


def test_the_nearest_generator_is_a_maximum():
    shares = np.array([[0.7, 0.2, 0.1], [0, 0.6, 0.4], [0, 0, 1]])

    def loss(logs):
        a, b = np.exp(logs)
        return -shares[shares > 0] @ np.log(expm([[-a, a, 0], [0, -b, b], [0, 0, 0]])[shares > 0])

    with pytest.warns(sj.SojournWarning, match="No constant rates"):
        process = sj.ContinuousProcess.from_matrix(shares, transitions="0->1->2")
    assert_allclose(process.rates[:, 0], np.exp(minimize(loss, [0, 0], tol=1e-10).x), rtol=1e-5)


@pytest.mark.parametrize(
    ("shares", "message"),
    [([[0.3, 0.7], [0.6, 0.4]], "No finite rates"), ([[0.8, 0.1], [0.2, 0.8]], "sums to 0.9")],
)
def test_faulty_shares(shares, message):
    with pytest.raises(sj.DataError, match=message):
        sj.ContinuousProcess.from_matrix(shares)
