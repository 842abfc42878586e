"""Fits with a survey design or replicate weights, against R's svyglm on the same transitions."""

import numpy as np
import pandas as pd
from scipy.linalg import hadamard

import sojourn as sj
from benchmarks.harness import NotComparable, Result, run_r, timed

MODEL = sj.TransitionLogit("~ x1 + x2 + x3")
KEYS = [f"0->1:{term}" for term in ("Intercept", "x1", "x2", "x3")]
# The two origins share no coefficient, and a fit for each is the faster way in R.
SVYGLM = """
library(survey)
run <- timed(function() {{
  design <- {design}
  lapply(0:1, function(origin) svyglm(moved ~ x1 + x2 + x3, subset(design, state == origin),
                                      family = quasibinomial()))
}}, repeats = 3)
report(seconds = run$seconds, se = as.vector(SE(run$value[[1]])))
"""


def waves(n_subjects=25_000):
    """100,000 transitions in 59 strata of two PSUs. Covariates differ in every row."""
    rng, size = np.random.default_rng(0), 5 * n_subjects
    frame = pd.DataFrame(rng.normal(size=(size, 3)), columns=["x1", "x2", "x3"])
    frame["id"], frame["time"] = np.divmod(np.arange(size), 5)
    frame["stratum"], frame["psu"] = np.divmod(frame["id"] % 118, 2)
    moves = (rng.logistic(size=size) < 0.4 * frame["x1"] - 1).to_numpy().reshape(-1, 5)
    states = (moves.cumsum(axis=1) - moves + rng.integers(2, size=(n_subjects, 1))) % 2
    weights = rng.lognormal(0, 0.5, n_subjects).repeat(5)
    return frame.assign(state=states.ravel(), moved=1 * moves.ravel(), w=weights)


def compared(work, frame, design, in_r):
    ours, se = timed(lambda: MODEL.fit(sj.Panel(frame), weights=design).se)
    theirs = run_r(SVYGLM.format(design=in_r), d=frame[frame["time"] < 4])
    if not np.allclose(se[KEYS], theirs["se"], rtol=0.005):
        raise NotComparable(f"The errors differ: ours {se[KEYS].tolist()}, theirs {theirs['se']}")
    return [
        Result(
            f"TransitionLogit, 100,000 transitions, {work}", "svyglm", ours, theirs["seconds"], 10
        )
    ]


def linearised():
    in_r = "svydesign(~psu, strata = ~stratum, weights = ~w, nest = TRUE, data = d)"
    return compared("118 PSUs", waves(), sj.Survey("w", strata="stratum", psu="psu"), in_r)


def replicated():
    frame = waves()
    signs = hadamard(64)[:60, 1 + frame["stratum"]].T * (2 * frame[["psu"]].to_numpy() - 1)
    frame = frame.join(pd.DataFrame((1 + signs / 2) * frame[["w"]].to_numpy()).add_prefix("rep"))
    in_r = """svrepdesign(data = d, repweights = "rep[0-9]+", weights = ~w, type = "Fay",
                          rho = 0.5, mse = TRUE)"""
    design = sj.ReplicateWeights("w", "rep*", method="fay")
    return compared("60 replicate weights, each refitted", frame, design, in_r)


CASES = [linearised, replicated]
