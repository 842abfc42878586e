"""One small example of every model, on data simulated here without sojourn.

Run this file to save a fit of each model that has none for the current format version. Saved
fits are never rewritten: later versions must go on opening them.
"""

import json
import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import sojourn as sj
from sojourn.results.saving import VERSION

SAVED = Path(__file__).parent / "saved"
N = 240


@cache
def people():
    rng = np.random.default_rng(1)
    return pd.DataFrame({"id": range(N), "x": rng.normal(size=N), "w": rng.integers(1, 4, N)})


@cache
def waves():
    """Two states at eight waves; some never move, and the rest move at their own pace."""
    rng, x = np.random.default_rng(2), people()["x"].to_numpy()
    pace = (rng.random(N) > 0.25) * rng.uniform(0.1, 0.45, N) * np.exp(0.2 * x)
    ill = [rng.random(N) < 0.4]
    for _ in range(7):
        ill.append(ill[-1] ^ (rng.random(N) < pace * np.where(ill[-1], 0.8, 1.0)))
    frame = pd.DataFrame({"id": np.tile(range(N), 8), "time": np.repeat(range(8), N)})
    frame = frame.assign(state=np.where(np.concatenate(ill), "b", "a"))
    return frame.merge(people()).sort_values(["id", "time"], ignore_index=True)


@cache
def measured_waves():
    frame = waves()
    return frame.assign(level=np.random.default_rng(6).normal(3.0 * (frame["state"] == "b")))


@cache
def classes():
    """Two states at eight waves, between which a third of the subjects move far more often."""
    rng, x = np.random.default_rng(7), people()["x"].to_numpy()
    pace = np.where(rng.random(N) < 0.33, 0.65, 0.12 * np.exp(0.2 * x))
    ill = (rng.random((8, N)) < np.vstack([np.full(N, 0.4), *[pace] * 7])).cumsum(axis=0) % 2
    return waves().assign(state=np.where(ill.T.ravel(), "b", "a"))


@cache
def visits():
    """A one-way process at irregular visits, with a noisy reading and a noisy measurement."""
    rng = np.random.default_rng(3)
    times = rng.uniform(0.5, 1.5, (N, 6)).cumsum(axis=1)
    onset = times[:, 0] + rng.exponential(rng.choice([1, 12], N) * np.exp(-0.4 * people()["x"]))
    ill = (times > onset[:, None]).ravel()
    frame = pd.DataFrame({"id": np.repeat(range(N), 6), "time": times.ravel()})
    return frame.assign(
        state=np.where(ill, "b", "a"),
        reading=np.where(ill ^ (rng.random(len(ill)) < 0.08), "b", "a"),
        level=rng.normal(3.0 * ill, 1.0),
    ).merge(people())


@cache
def bouts():
    rng = np.random.default_rng(4)
    states = rng.integers(1, 3, (60, 14)).cumsum(axis=1) % 3
    lengths = rng.weibull(0.7, states.shape) * np.exp(-0.3 * people()["x"].to_numpy()[:60, None])
    stops = lengths.cumsum(axis=1)
    return pd.DataFrame(
        {
            "id": np.repeat(range(60), 14),
            "state": np.array(list("abc"))[states.ravel()],
            "start": np.column_stack([np.zeros(60), stops[:, :-1]]).ravel(),
            "stop": stops.ravel(),
        }
    ).merge(people())


@cache
def first_bouts():
    """Competing exits from one state, and some censoring."""
    rng, frame = np.random.default_rng(6), people().assign(state="a", start=0.0)
    times = rng.exponential(size=(3, N)) * np.exp(np.outer([-0.5, 0.2, 0], frame["x"]))
    frame["stop"] = times.min(axis=0)
    ends = frame.assign(state=np.array(["b", "c", ""])[times.argmin(axis=0)], start=frame["stop"])
    return pd.concat([frame, ends[ends["state"] != ""]], ignore_index=True)


@cache
def outcomes():
    rng = np.random.default_rng(5)
    risk = 1 / (1 + np.exp(-people()["x"]))
    return people().assign(y=1 * (rng.random(N) < risk), count=rng.negative_binomial(1, 0.35, N))


class Example(NamedTuple):
    """`model` is built from a function that spells each state."""

    model: Callable
    frame: Callable
    data: Callable = sj.Panel

    def fit(self, frame=None, spell=str, **options):
        with warnings.catch_warnings(action="ignore", category=sj.SojournWarning):
            data = self.data(self.frame() if frame is None else frame)
            return self.model(spell).fit(data, **options)


def onward(spell):
    return [(spell("a"), spell("b"))]


def both(spell):
    return [(spell("a"), spell("b")), (spell("b"), spell("a"))]


EXAMPLES = {
    "multistate": Example(lambda s: sj.MultiState(both(s), "~ x"), waves),
    "phases": Example(
        lambda s: sj.MultiState(onward(s), phases={s("a"): 2}, known_start=True), visits
    ),
    "advancing": Example(
        lambda s: sj.MultiState(onward(s), "~ x + time", advancing=["time"], steps=4), visits
    ),
    "misclassified": Example(
        lambda s: sj.MultiState(
            onward(s), "~ x", hidden=sj.Misclassified(both(s), initial={s("a"): 1})
        ),
        visits,
        lambda frame: sj.Panel(frame, state="reading"),
    ),
    "hidden": Example(
        lambda s: sj.MultiState(
            onward(s),
            "~ x",
            hidden=sj.Hidden({s("a"): "normal", s("b"): "normal"}, initial={s("a"): 1}),
        ),
        visits,
        lambda frame: sj.Panel(frame, state="level"),
    ),
    "chain": Example(lambda s: sj.MarkovChain(order=2), waves),
    "mixture_transition": Example(lambda s: sj.MixtureTransition(2), waves),
    "transition_logit": Example(lambda s: sj.TransitionLogit("~ x"), waves),
    "ordinal_transition": Example(
        lambda s: sj.OrdinalTransition("~ x", states=[s("a"), s("b")]), waves
    ),
    "latent_markov": Example(
        lambda s: sj.TransitionLogit("~ x", hidden=sj.Hidden("normal", states=2)),
        measured_waves,
        lambda frame: sj.Panel(frame, state="level"),
    ),
    "mixture": Example(lambda s: sj.Mixture(sj.TransitionLogit("~ x"), 2), classes),
    "mixture_of_chains": Example(
        lambda s: sj.Mixture(sj.MarkovChain(), 2, membership="~ x"), classes
    ),
    "marginal_logit": Example(lambda s: sj.MarginalLogit("~ x", event=s("b")), waves),
    "mover_stayer": Example(lambda s: sj.MoverStayer("~ x"), waves),
    "continuous_mover_stayer": Example(lambda s: sj.ContinuousMoverStayer(both(s), "~ x"), waves),
    "rate_frailty": Example(lambda s: sj.RateFrailty(both(s), "~ x"), waves),
    "semi_markov": Example(lambda s: sj.SemiMarkov("weibull", "~ x"), bouts, sj.Bouts),
    "cox": Example(lambda s: sj.Cox("~ x"), bouts, sj.Bouts),
    "fine_gray": Example(
        lambda s: sj.FineGray(f"{s('a')}->{s('b')}", "~ x"), first_bouts, sj.Bouts
    ),
    "exponential_mixture": Example(lambda s: sj.ExponentialMixture(state=s("a")), bouts, sj.Bouts),
    "logistic": Example(lambda s: sj.Logistic("y ~ x"), outcomes, pd.DataFrame),
    "move_counts": Example(
        lambda s: sj.MoveCounts("polya_aeppli"), outcomes, lambda f: sj.Counts(f, count="count")
    ),
}


def answers(fit):
    """The numbers that a saved fit must go on giving."""
    numbers = {"loglik": [fit.loglik], "params": fit.params, "se": fit.se, "limits": fit.confint()}
    if isinstance(fit.model, sj.Cox | sj.FineGray):
        if fit.states:  # the first two formats kept no baselines
            table = fit.predict(times=[0.3, 1], start="a", newdata={"x": 0.5}, interval=None)
            numbers["occupancy"] = table["estimate"]
    elif hasattr(fit, "process_from"):
        start = "a" if "a" in fit.states else fit.states[0]
        person = {"x": 0.5, "time": 1, "g": "u", "age": 70}
        table = fit.predict("occupancy", times=[1, 3], start=start, newdata=person, start_time=1)
        numbers["occupancy"] = table[["estimate", "lower", "upper"]]
    return {name: np.ravel(values).tolist() for name, values in numbers.items()}


if __name__ == "__main__":
    folder = SAVED / f"version-{VERSION}"
    folder.mkdir(parents=True, exist_ok=True)
    for name, example in EXAMPLES.items():
        if not (folder / f"{name}.json").exists():
            fit = example.fit()
            fit.save(folder / f"{name}.json")
            (folder / f"{name}.answers").write_text(json.dumps(answers(fit)) + "\n")
