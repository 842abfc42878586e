"""What counts as a parameter of a chain, and as a transition in a table of counts."""

import numpy as np
import pandas as pd
import pytest

import sojourn as sj

# Seven moves are made: three from a, and two each from b and c. The pairs aa, ab, ac, bb, bc, ca
# and cc all begin a transition, so order 1 has 2 + 1 + 1 parameters and order 2 has
# 2 + 1 + 1 + 1 + 1 + 2 + 1, though neither a,a->a nor b,b->b is seen.
SONG = sj.sequence_panel("abcabcaabbcaccabcacabbccaabcabcaacabc" * 3)


@pytest.mark.parametrize("model", [sj.MarkovChain, sj.TransitionLogit])
def test_a_move_that_only_some_histories_lack_is_a_parameter(model):
    first, second = (model(order=order, condition_on=2).fit(SONG) for order in (1, 2))
    assert (first.n_params, second.n_params) == (4, 9)
    assert second.aic == pytest.approx(18 - 2 * second.loglik)
    by_fits, by_tables = sj.lr_test(first, second), sj.order_test(SONG, method="chi-square")
    assert (by_fits.df, by_fits.pvalue) == (by_tables.df, pytest.approx(by_tables.pvalue))


def test_compare_orders_counts_as_the_fits_do():
    table = sj.compare_orders(SONG, 2, mixtures=True)
    assert table["parameters"].tolist() == [2, 4, 9, 5]
    assert table["aic"][2] == pytest.approx(sj.MarkovChain(order=2).fit(SONG).aic)


def test_a_history_in_a_table_is_not_counted_as_a_move():
    table = pd.DataFrame([[30, 10], [4, 6], [7, 3], [1, 9]], ["a,a", "a,b", "b,a", "b,b"], [*"ab"])
    summed = [[37, 13], [5, 15]]
    assert sj.MarkovChain().fit(table).transition_counts().to_numpy().tolist() == summed
    assert sj.independence_test(table).statistic == pytest.approx(
        sj.independence_test(summed).statistic
    )


def test_frequency_weights_mix_the_earlier_states(waves, repeated):
    model = sj.TransitionLogit(order=2)
    weighted = model.fit(sj.Panel(waves), weights=sj.Frequency("copies"))
    written_out = model.fit(sj.Panel(repeated))
    np.testing.assert_allclose(
        *(fit.predict(times=[1], start="a")["estimate"] for fit in (weighted, written_out)),
        rtol=1e-6,
    )


@pytest.mark.parametrize("test", [sj.homogeneity_test, sj.association_test])
def test_two_spellings_are_not_two_groups(waves, test):
    frame = waves.assign(sex=waves["sex"].mask(waves["id"] == 3, waves["sex"].str.lower()))
    with pytest.raises(sj.DataError, match=r"only in letter case.*subject 3"):
        test(sj.Panel(frame), by="sex")
