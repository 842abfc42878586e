"""Every family of outcomes against SciPy, and several outcomes at once."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.integrate import fixed_quad
from support import assert_exact_derivatives

import sojourn as sj
from sojourn.data.table import Table
from sojourn.models.latent.families import FAMILIES
from sojourn.results.source import Options

MEAN, CHANCE = math.exp(0.4), 1 / (1 + math.exp(-0.4))
TRUNCATED = stats.truncnorm(-0.4 / 2, 2.6 / 2, 0.4, 2)


class WithError:
    def __init__(self, true, sd):
        self.true, self.error = true, stats.norm(0, sd)

    def logpdf(self, ys):
        def joint(x):
            return self.true.pdf(x) * self.error.pdf(ys[:, None] - x)

        return np.log(fixed_quad(joint, *self.true.support(), n=30)[0])

    def stats(self):
        return self.true.mean(), self.true.var() + self.error.var()


# Each with a first parameter of 0.4, and shapes of 2 and then 5.
LAWS = {
    "normal": (stats.norm(0.4, 2), {}),
    "lognormal": (stats.lognorm(2, scale=MEAN), {}),
    "t": (stats.t(5, 0.4, 2), {}),
    "gamma": (stats.gamma(2, scale=MEAN / 2), {}),
    "weibull": (stats.weibull_min(2, scale=MEAN), {}),
    "exponential": (stats.expon(scale=MEAN), {}),
    "beta": (stats.beta(2 * CHANCE, 2 - 2 * CHANCE), {}),
    "poisson": (stats.poisson(MEAN), {}),
    "negative_binomial": (stats.nbinom(2, 2 / (2 + MEAN)), {}),
    "binomial": (stats.binom(6, CHANCE), {"trials": 6}),
    "beta_binomial": (stats.betabinom(6, 2 * CHANCE, 2 - 2 * CHANCE), {"trials": "n"}),
    "truncated_normal": (TRUNCATED, {"bounds": (0, 3)}),
    "truncated_normal_with_error": (WithError(TRUNCATED, 5), {"bounds": (0, 3)}),
    "uniform_with_error": (WithError(stats.uniform(0.4, 3), 2), {"bounds": (0, 3)}),
}


def test_every_family_has_a_law_here():
    assert set(LAWS) == set(FAMILIES)


@pytest.mark.parametrize("name", LAWS)
def test_density_derivatives_and_draws(name):
    (law, settings), family, rng = LAWS[name], FAMILIES[name], np.random.default_rng(0)
    free = np.log([MEAN, 2, 5])[: 1 + len(family.shapes)]
    table = Table(pd.DataFrame({"n": np.full(40_000, 6)}))
    draws = sj.Outcome(name, **settings).draw(table, np.tile(free[:, None], len(table)), rng)
    if name == "lognormal":
        assert (np.log(draws).mean(), np.log(draws).std()) == pytest.approx((0.4, 2), rel=0.06)
    else:
        assert (draws.mean(), draws.var()) == pytest.approx(law.stats(), rel=0.06)

    y, x = draws[:8], rng.normal(size=8)
    panel = sj.Panel(
        pd.DataFrame({"id": [1, 2] * 4, "time": range(8), "y": y, "x": x, "n": 6}), state="y"
    )
    outcomes = dict.fromkeys("ab", sj.Outcome(name, "~ x", **settings))
    model = sj.MultiState("a<->b", hidden=sj.Hidden(outcomes))
    likelihood = model.prepare(panel, Options()).likelihood
    likelihood.start[:] = np.clip(likelihood.start, -2, 2)  # eight values can put it on a boundary
    assert_exact_derivatives(likelihood)
    values = {"*:Intercept": 0.4, "*:x": 0} | {
        f"*]:{s}": v for s, v in zip(family.shapes, (2, 5), strict=False)
    }
    expected = (law.logpmf(y) if family.discrete else law.logpdf(y)).sum()
    assert model.loglik(panel, values) == pytest.approx(expected, abs=1e-7)


def test_a_negative_binomial_tends_to_the_poisson_without_rounding_noise():
    y, ones = np.arange(6.0), np.ones(6)
    value, slopes, _ = FAMILIES["negative_binomial"].rows(y, {}, np.outer([0.4, 30], ones), 2)
    np.testing.assert_allclose(value, stats.poisson(MEAN).logpmf(y), atol=1e-11)
    assert np.abs(slopes[1]).max() < 1e-11


def test_several_outcomes_with_gaps_and_a_marked_death_by_hand():
    def living():
        return [sj.Outcome("poisson"), sj.Outcome("categorical", column="grade")]

    hidden = sj.Hidden(
        {"a": living(), "b": living(), "c": sj.Outcome("constant", value="died")}, initial="a"
    )
    frame = {"id": 1, "time": [0, 1, 2], "n": [None, "2", "died"], "grade": ["low", None, "low"]}
    frame = {
        k: [*np.broadcast_to(v, 3), w]
        for (k, v), w in zip(frame.items(), (2, 0, "0", "high"), strict=True)
    }
    rates = {"a->b": 1, "b->c": 1, "n[a]": 1, "n[b]": 2, "grade[a->low]": 3, "grade[b->low]": 1}
    values = {f"{name}:Intercept": math.log(value) for name, value in rates.items()}
    model = sj.MultiState("a->b->c", exact_entry="c", hidden=hidden)
    # Over one unit of time, a stays, a reaches b, and b stays, each with chance 1/e.
    first = 3 / 4 * math.exp(-2) * (stats.poisson.pmf(2, 1) + stats.poisson.pmf(2, 2))
    second = 1 / 4 * math.exp(-1)
    loglik = model.loglik(sj.Panel(pd.DataFrame(frame), state="n"), values)
    assert loglik == pytest.approx(math.log(first * second))


def test_a_constant_competes_with_a_count_but_outweighs_a_density():
    panel = sj.Panel(pd.DataFrame({"id": 1, "time": [0, 1], "y": [1, 0]}), state="y")
    values = {"a->b:Intercept": math.log(math.log(2)), "y[a]:Intercept": 0}

    def chance(family):
        hidden = sj.Hidden({"a": family, "b": sj.Outcome("constant", value=0)})
        return math.exp(sj.MultiState("a->b", hidden=hidden).loglik(panel, values) + 1)

    assert chance("poisson") == pytest.approx(math.exp(-1) / 2 + 1 / 2)
    assert chance("exponential") == pytest.approx(1 / 2)
