"""Models that no family has, put together from the shared parts alone."""

import itertools
from dataclasses import dataclass, replace

import numpy as np
import pytest
from examples import waves
from scipy.optimize import brentq
from scipy.special import expit
from support import assert_exact_derivatives

import sojourn as sj
from sojourn.data.intervals import Intervals, Scheme
from sojourn.data.spans import spread
from sojourn.estimation.layout import Layout, Predictor
from sojourn.estimation.likelihood import Derivatives, Likelihood
from sojourn.kernels.logit import LogitRows
from sojourn.likelihoods.designs import Designs
from sojourn.likelihoods.hidden import ChainPart, OutcomeTerm, coefficient_slots
from sojourn.likelihoods.rows import RowPart, Wiring
from sojourn.likelihoods.steps import DiscreteStep
from sojourn.models.model import Model
from sojourn.results.sample import Sample, responses
from sojourn.results.source import Options, Prepared


class PlainFit(sj.Fit):
    optional_parts = ()

    def in_words(self):
        return "We fitted a hidden chain."

    def summary_tables(self):
        return self.coefficient_tables()

    def lacks(self, smaller):
        return None


@dataclass(frozen=True)
class HiddenChain(Model):
    """Two states in discrete time, each misread with its own odds, and equally likely at first."""

    formula: str
    result = PlainFit

    def prepare(self, data, options):
        scheme = Scheme(
            ("a", "b"), ~np.eye(2, dtype=bool), np.zeros(2, bool), ("x",), in_waves=True
        )
        kept = Intervals.of(data, scheme).to_fit(options.weights)
        # A node for every wave, seen or missed, with the covariates of the visit before it.
        waves_ahead = np.ones(len(kept.panel), dtype=int)
        waves_ahead[kept.begin] = kept.gaps
        visit, later = spread(waves_ahead)
        seen, opens = np.flatnonzero(later == 0), kept.opens[visit] & (later == 0)
        rows = kept.panel.table.take(np.roll(visit, 1)[~opens])
        moves = Designs.of(dict.fromkeys(["a->b", "b->a"], self.formula), rows, "odds")
        errors = [Predictor(f"error[{s}]", (f"error[{s}]",), link="log") for s in "ab"]
        layout = Layout([*moves.predictors, *errors])
        terms = []
        for state, error in enumerate(errors):
            misread = LogitRows(1.0 * (kept.codes != state)[None])
            part = RowPart(
                Wiring(layout, slice(2 + state, 3 + state)), [np.ones((1, len(seen)))], misread
            )
            terms.append(
                OutcomeTerm(part, seen, slice(state, state + 1), coefficient_slots([error]))
            )
        step = DiscreteStep(np.arange(2), np.arange(2)[::-1], np.arange(2), np.eye(2))
        chains = ChainPart(
            wiring=Wiring(layout, slice(2)),
            slots=coefficient_slots(moves.predictors),
            designs=moves.matrices,
            kinds=[(slice(None), step)],
            step=np.where(opens, -1, np.cumsum(~opens) - 1).astype(np.int32),
            fixed_logs=np.tile(np.log(0.5) * opens, (2, 1)),
            terms=terms,
            signs=np.ones(opens.sum()),
            visit=np.where(later == 0, visit, -1),
        )
        start = layout.flat_start([-1.5, -1.5, -3, -3])
        likelihood = Likelihood(layout, [chains], np.arange(chains.size), start)
        sample = Sample(chains.size, len(seen), "visits", responses(kept), kept.notes)
        table, units = kept.panel.table, kept.panel.subject
        return Prepared(likelihood, moves.equations, sample, table, units, PlainFit, kept.clock)


def test_a_hidden_chain_in_discrete_time_against_every_path():
    frame = waves().query("id < 40 and time < 5 and (time != 2 or id % 2 == 0)")
    values = {"a->b:Intercept": -1, "a->b:x": 0.3, "b->a:Intercept": -2, "b->a:x": -0.2}
    model, expected = HiddenChain("~ x"), 0.0
    for _, rows in frame.groupby("id"):
        x, shown = rows["x"].iloc[0], 1 * (rows["state"] == "b").to_numpy()
        paths = np.array(list(itertools.product([0, 1], repeat=5)))
        leaves, wrong = expit([-1 + 0.3 * x, -2 - 0.2 * x])[paths[:, :-1]], np.array([0.2, 0.1])
        moving = np.where(np.diff(paths), leaves, 1 - leaves).prod(axis=1)
        true = paths[:, rows["time"]]
        expected += np.log(
            0.5 * moving @ np.where(true != shown, wrong[true], 1 - wrong[true]).prod(1)
        )
    values |= {"error[a]": 1 / 4, "error[b]": 1 / 9}
    assert model.loglik(sj.Panel(frame), values) == pytest.approx(expected)
    assert_exact_derivatives(model.prepare(sj.Panel(frame), Options()).likelihood)


@dataclass(frozen=True)
class WithPrior(Model):
    """Any model, with a normal prior about 0 on one coefficient."""

    inner: Model
    key: str
    sd: float

    @property
    def result(self):
        return self.inner.result

    def prepare(self, data, options):
        prepared = self.inner.prepare(data, options)
        layout = prepared.likelihood.layout
        row = np.linalg.pinv(layout.to_working)[layout.keys.index(self.key)] / self.sd

        def penalty(working, weights, order):
            z = row @ working
            return Derivatives(-(z**2) / 2, -z * row, -np.outer(row, row))

        return replace(prepared, likelihood=replace(prepared.likelihood, penalty=penalty))


def test_a_normal_prior_on_a_rate_by_hand():
    rows = {"id": np.repeat(range(3), 2), "time": [0, 1, 0, 2, 0, 7], "state": ["a", "b"] * 3}
    model = WithPrior(sj.MultiState("a->b", exact_entry="b"), "a->b:Intercept", 0.5)
    fit = model.fit(sj.Panel(rows))
    mode = brentq(lambda b: 3 - 10 * np.exp(b) - 4 * b, -5, 5)
    assert (fit.params.item(), fit.loglik) == pytest.approx((mode, 3 * mode - 10 * np.exp(mode)))
    assert fit.se.item() == pytest.approx((10 * np.exp(mode) + 4) ** -0.5)
