import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import assert_exact_derivatives

import sojourn as sj
from sojourn.results.source import Options

COUNTS = pd.DataFrame([[30, 10, 5], [6, 20, 4], [2, 8, 15]], list("abc"), list("abc"))


def test_ragged_sequences_with_a_gap_by_hand():
    panel = sj.sequence_panel([list("aabba"), ["b", None, "a", "b"], ["a"]])
    with pytest.warns(sj.SojournWarning, match="Left out 1 (row|pair)") as caught:
        fit = sj.MarkovChain(gaps="drop").fit(panel)
    assert len(caught) == 2
    assert fit.transition_counts().to_numpy().tolist() == [[1, 2], [1, 1]]
    assert_allclose(fit.params, [1 / 3, 2 / 3, 1 / 2, 1 / 2])
    assert_allclose(fit.cov.iloc[:2], np.array([[1, -1, 0, 0], [-1, 1, 0, 0]]) * 2 / 27, atol=1e-15)
    assert fit.loglik == pytest.approx(np.log(1 / 3 * 4 / 9 / 4))
    assert (fit.n_obs, fit.n_subjects, fit.n_params) == (5, 2, 2)


def test_wide_long_and_counts_agree(waves):
    fit = sj.MarkovChain(order=2).fit(sj.Panel(waves))
    wide = waves.pivot(index="id", columns="time", values="state").add_prefix("y")
    for data in (sj.Panel.from_wide(wide, "y"), fit.transition_counts()):
        other = sj.MarkovChain(order=2).fit(data)
        assert_allclose(other.params[fit.params.index], fit.params)
        assert_allclose(other.se[fit.params.index], fit.se)


def test_the_closed_form_is_what_newton_finds():
    fit = sj.MarkovChain().fit(COUNTS)
    found = fit.source.maximum[0]
    assert fit.estimate.iterations == 0
    assert_allclose(found.coefficients, fit.estimate.coefficients)
    assert_allclose(found.root @ found.root.T, fit.estimate.root @ fit.estimate.root.T, atol=1e-12)
    assert sj.MarkovChain().loglik(COUNTS, fit.params) == pytest.approx(fit.loglik)


@pytest.mark.parametrize("model", [sj.MarkovChain(order=2), sj.MixtureTransition(3)])
def test_derivatives(waves, model):
    assert_exact_derivatives(model.prepare(sj.Panel(waves), Options()).likelihood)


def test_fixed_and_equal_act_on_the_probabilities():
    fixed = sj.MarkovChain().fit(COUNTS, fixed={"a->a": 0.4, "b->a": 0.9})
    assert_allclose(fixed.params[:6], [0.4, 0.4, 0.2, 0.9, 0.1 * 20 / 24, 0.1 * 4 / 24], rtol=1e-6)
    assert np.isnan(fixed.se["a->a"])
    equal = sj.MarkovChain().fit(COUNTS, equal=["a->a", "b->b", "c->c"])
    assert_allclose(equal.params[["a->a", "b->b", "c->c"]], 0.65, rtol=1e-6)
    assert equal.se["c->c"] == pytest.approx(np.sqrt(0.65 * 0.35 / 100), rel=1e-4)
    assert sj.lr_test(equal, sj.MarkovChain().fit(COUNTS)).df == 2


def test_loglik_at_a_matrix_that_allows_an_unseen_move():
    params = {"0->0": 0.5, "0->1": 0.5, "1->0": 0.2, "1->1": 0.8}
    assert sj.MarkovChain().loglik([[3, 1], [0, 4]], params) == pytest.approx(4 * np.log(0.4))


def test_profile_limits_of_every_cell_lose_the_right_likelihood():
    fit = sj.MarkovChain().fit(COUNTS)
    for key, limits in fit.confint(method="profile", params="a->*").iterrows():
        for limit in limits:
            held = sj.MarkovChain().fit(COUNTS, fixed={key: limit})
            assert fit.loglik - held.loglik == pytest.approx(1.9207, abs=0.01)


def test_a_move_never_seen_has_a_wilson_limit():
    counts = [[6, 4], [0, 10]]
    fit = sj.MarkovChain().fit(counts)
    with pytest.warns(sj.SojournWarning, match="1->0 is estimated at 0"):
        declared = sj.MarkovChain("0<->1").fit(counts)
    for each in (fit, declared):
        assert each.params["1->0"] == 0
        assert_allclose(each.confint().iloc[2:], [[0, 0.27753], [0.72247, 1]], atol=1e-5)
        assert each.process().absorbing_states() == ("1",)
    assert declared.predict(times=[1], start=1)["upper"][0] > 0.1


def test_data_that_always_alternate():
    with pytest.warns(sj.SojournWarning, match="boundary"):
        fit = sj.MarkovChain().fit(sj.sequence_panel("ab" * 20))
    assert fit.params.tolist() == [0, 1, 1, 0]
    assert fit.process().periods().tolist() == [2, 2]


def test_a_state_with_no_exits_is_absorbing_only_if_records_end_there():
    ended = sj.MarkovChain().fit(
        sj.sequence_panel([list(s) for s in ("aad", "ad", "aad", "aaaaa")])
    )
    assert ended.problems == []
    assert "Records end at 'd'" in ended.summary()
    with pytest.warns(sj.SojournWarning, match="No usable transition starts in 'z'"):
        late = sj.MarkovChain().fit(sj.sequence_panel("aababbz"))
    assert late.problems[0].kind == "not_identified"
    with pytest.warns(sj.SojournWarning, match="treat it as absorbing"):
        late.process()


@pytest.mark.parametrize(
    ("transitions", "sequence", "message"),
    [
        ("a->b->c", "aac", r"from 'a' to 'c' at rows 1 and 2 \(subject 1\)"),
        ("a->b", ["a", "b", None, "a"], "from 'b' to 'a' at rows 1 and 3"),
        ("a->a,a<->b", "aabb", "Staying is listed for some states"),
        ("a->b", "abx", "'x', which the model does not"),
    ],
)
def test_an_undeclared_move_names_its_rows(transitions, sequence, message):
    for model in (sj.MarkovChain(transitions), sj.TransitionLogit(transitions=transitions)):
        with pytest.raises(sj.DataError, match=message):
            model.fit(sj.sequence_panel(sequence))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sj.MarkovChain(order=0), "order should be"),
        (lambda: sj.MarkovChain(order=2, condition_on=1), "condition_on should be"),
        (lambda: sj.MarkovChain().fit([[0.5, 0.5], [0.1, 0.9]]), "whole numbers"),
        (lambda: sj.MarkovChain().fit([[1, 2], [3]]), "sequence_panel"),
        (lambda: sj.MarkovChain().fit(pd.DataFrame({"id": [1], "time": [2]})), "sj.Panel"),
        (lambda: sj.MarkovChain(order=2).fit(COUNTS), "No subject has 3 waves"),
        (lambda: sj.MarkovChain().fit(COUNTS, fixed={"a->*": 0.2}), "leave one out"),
        (lambda: sj.MarkovChain().fit(COUNTS, fixed={"a->b": 0.6, "a->c": 0.6}), "less than 1"),
        (lambda: sj.MarkovChain().fit(sj.sequence_panel("aaa")), "nothing to estimate"),
        (
            lambda: sj.MixtureTransition().fit(sj.sequence_panel("ababddd")),
            "No transition leaves 'd'",
        ),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(sj.SojournError, match=message):
        call()


def test_clustered_errors_are_the_ratio_estimator(waves):
    fit = sj.MarkovChain().fit(sj.Panel(waves), cluster="id")
    following = waves.groupby("id")["state"].shift(-1)
    at_risk = (waves["state"] == "a") & following.notna()
    residuals = (((following == "a") - fit.params["a->a"]) * at_risk).groupby(waves["id"]).sum()
    assert fit.se["a->a"] == pytest.approx(np.linalg.norm(residuals) / at_risk.sum(), rel=1e-6)


def test_a_second_order_forecast_by_hand(waves):
    fit = sj.MarkovChain(order=2).fit(sj.Panel(waves))
    p, process = fit.params, fit.process(previous_states="b")
    expected = sum(p[f"b,a->{s}"] * p[f"a,{s}->c"] for s in "abc")
    assert process.transition_matrix(2).loc["a", "c"] == pytest.approx(expected)
    counts = fit.transition_counts().loc[["a,a", "b,a", "c,a"]].sum()
    assert_allclose(fit.process().transition_matrix(1).loc["a"], counts / counts.sum())
    assert_allclose(*process.occupancy([200, np.inf], "a").to_numpy())
    assert_allclose(*(process.time_in_state(t, start="a", discount=0.2) for t in (200, np.inf)))


def test_the_mixture_predicts_from_all_its_lags(waves):
    fit = sj.MixtureTransition(2).fit(sj.Panel(waves), fixed={"lag[2]": 0.3})
    expected = 0.7 * fit.matrix + 0.3 * fit.matrix.loc["c"]
    assert_allclose(fit.process(previous_states="c").transition_matrix(1), expected)


def test_orders_are_compared_on_the_same_transitions(waves):
    panel = sj.Panel(waves)
    table = sj.compare_orders(panel, 2, mixtures=True)
    first, second = (sj.MarkovChain(order=r, condition_on=2).fit(panel) for r in (1, 2))
    assert_allclose(table["aic"][1:3], [first.aic, second.aic])
    assert table["loglik"][1] <= table["loglik"][3] + 1e-6 <= table["loglik"][2]
    assert sj.lr_test(first, second).statistic == pytest.approx(sj.order_test(panel).statistic)
    with pytest.raises(sj.ModelError, match="different"):
        sj.lr_test(sj.MarkovChain().fit(panel), second)
