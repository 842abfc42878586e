"""Product-limit curves and exponential mixtures."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import assert_exact_derivatives, reference, shared

import sojourn as sj
from sojourn.results.source import Options


def test_prothr_aalen_johansen():
    case = reference("bouts", "prothr-aalen-johansen")
    bouts, values = sj.read_bouts(shared(case["data"])), case["values"]
    initial = sj.aalen_johansen(bouts, [0]).set_index("state")["estimate"]
    assert_allclose(initial[case["model"]["states"]], values["initial"], atol=1e-8)
    markov = {"markov": True, "variance": "greenwood"}
    for name, errors, options in [
        ("occupancy", "occupancy_se_jackknife", {"variance": "jackknife"}),
        ("from_normal", "from_normal_se_greenwood", {"start": "normal", **markov}),
        ("from_low", "from_low_se_greenwood", {"start": "low", **markov}),
        ("from_low_at_300", None, {"start": "low", "since": 300, **markov}),
    ]:
        table = sj.aalen_johansen(bouts, case["model"]["times"], **options)
        wide = table.pivot(index="time", columns="state")
        assert_allclose(wide["estimate"][case["model"]["states"]], values[name], atol=1e-8)
        if errors:
            assert_allclose(wide["se"][case["model"]["states"]], values[errors], atol=1e-6)


def five_records():
    frame = {
        "id": [1, 2, 3, 4, 5, 1, 3, 4],
        "state": list("aaaaabcb"),
        "t": [1.0, 2, 3, 3, 5, 0, 0, 0],
    }
    return sj.Bouts(frame, duration="t")


def test_curves_by_hand():
    curve = sj.kaplan_meier(five_records(), "a")
    assert curve[["age", "at_risk", "events"]].values.tolist() == [[1, 5, 1], [3, 3, 2]]
    assert_allclose(curve["estimate"], [4 / 5, 4 / 15])
    assert_allclose(curve["se"], curve["estimate"] * np.sqrt([1 / 20, 1 / 20 + 2 / 3]))
    incidence = sj.cumulative_incidence(five_records(), "a", [3, 6]).sort_values(["age", "to"])
    assert_allclose(incidence["estimate"], [1 / 5 + 4 / 15, 4 / 15, np.nan, np.nan])
    pd.testing.assert_frame_equal(sj.kaplan_meier(five_records().split(2.5), "a"), curve)


def test_without_censoring_occupancy_is_the_share_seen():
    laws = {"a->b": sj.Duration("weibull", shape=3, scale=1), "b->a": 1.0}
    bouts = sj.simulate_bouts(laws, 200, duration=5, covariates={"arm": ["x", "y"]}, seed=1)
    codes = bouts.to_panel(1.0).codes.reshape(200, -1)
    table = sj.aalen_johansen(bouts, [2, 4], by="arm", variance="jackknife").query("state == 'b'")
    shares = np.concatenate([codes[k::2][:, [2, 4]].mean(axis=0) for k in range(2)])
    assert_allclose(table["estimate"], shares)
    assert_allclose(table["se"], np.sqrt(shares * (1 - shares) / 100))
    landmark = sj.aalen_johansen(bouts, [4], start="b", since=2)["estimate"][1]
    assert landmark == pytest.approx(codes[codes[:, 2] == 1, 4].mean())


def test_cow_gaps():
    case = reference("bouts", "cowgaps-mixture")
    gaps, values = pd.read_csv(shared(case["data"])), case["values"]
    assert sj.ExponentialMixture(1).fit(gaps["gap"]).loglik == pytest.approx(
        values["loglik_1"], abs=1e-4
    )
    for size, expected in ((2, values["two"]), (3, values["three"])):
        fit = sj.ExponentialMixture(size, column="gap").fit(gaps)
        assert fit.loglik == pytest.approx(expected["loglik"], abs=1e-4)
        assert_allclose(fit.weights, expected["weights"], rtol=1e-4)
        assert_allclose(fit.rates, expected["rates"], rtol=1e-4)
        assert_allclose(fit.criterion()["estimate"], expected["criterion"], rtol=1e-4)


def test_mixture_likelihood_by_hand():
    bouts = sj.Bouts({"state": list("ababababa"), "t": [1.0] * 8 + [3]}, id=None, duration="t")
    params = {"rate[1]": 2.0, "rate[2]": 0.5, "odds[1]": 3.0}
    density = 0.75 * 2 * np.exp(-2) + 0.25 * 0.5 * np.exp(-0.5)
    expected = 4 * np.log(density) + np.log(0.75 * np.exp(-6) + 0.25 * np.exp(-1.5))
    assert sj.ExponentialMixture(state="a").loglik(bouts, params) == pytest.approx(expected)


@pytest.mark.parametrize("resolution", [0.0, 0.1])
def test_a_lumped_state_is_found_to_be_a_mixture(resolution, tmp_path):
    rates = {"on->fast": 0.6, "on->slow": 0.4, "fast->on": 2.0, "slow->on": 0.1}
    bouts = sj.simulate_bouts(rates, 10, duration=300, resolution=resolution, seed=2)
    bouts = bouts.lump({"off": ["fast", "slow"]})
    assert_exact_derivatives(
        sj.ExponentialMixture(3, state="off").prepare(bouts, Options()).likelihood
    )
    fit = sj.ExponentialMixture(state="off").fit(bouts)
    assert_allclose(fit.rates, [2.0, 0.1], rtol=0.25)
    assert sj.mixture_test(fit, replicates=19).pvalue == 0.05
    fit.save(tmp_path / "fit.json")
    assert sj.load(tmp_path / "fit.json").summary() == fit.summary()


def test_a_length_of_zero_is_refused():
    with pytest.raises(sj.DataError, match="not above 0 at row 2"):
        sj.ExponentialMixture().fit([1.0, 2, 0, 3, 9])


def test_a_start_from_few_records_is_warned_of():
    frame = five_records().to_frame()
    later = {name: frame[name] + 2 * (frame["id"] > 1) for name in ("start", "stop")}
    with pytest.warns(sj.SojournWarning, match="Only 1 of 5 records"):
        sj.aalen_johansen(sj.Bouts(frame.assign(**later)))
