"""Do defaults reach the best optimum on random multi-state problems?

Run with `python -m validation.random_problems [PROBLEMS] [--msm SAMPLE]`. Data come from a plain
jump-by-jump loop, not from sojourn's simulator.
"""

import argparse
import os
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd

import sojourn as sj
from sojourn.estimation.newton import newton
from sojourn.estimation.search import is_degenerate

HEAVY_STARTS = 20


def random_problem(seed):
    """2 to 10 states, any graph and time unit, badly scaled covariates, 50 to 2,000 subjects."""
    rng = np.random.default_rng(seed)
    size, n = int(rng.integers(2, 11)), int(np.exp(rng.uniform(np.log(50), np.log(2000))))
    allowed = rng.random((size, size)) < rng.uniform(0, 1.5) / size
    allowed[rng.integers(np.arange(1, size)), np.arange(1, size)] = True  # all can be reached
    np.fill_diagonal(allowed, False)
    if dies := rng.random() < 0.6:
        allowed[-1] = False
    exact = dies and rng.random() < 0.6
    flows = allowed * np.exp(rng.normal(rng.uniform(np.log(0.08), np.log(0.8)), 0.8, allowed.shape))
    standard = np.column_stack([rng.normal(size=n), rng.integers(0, 2, n)])
    n_terms = int(rng.integers(0, 3))
    effects = rng.normal(0, 0.3, (size, size, 2)) * (np.arange(2) < n_terms)
    rates = flows * np.exp(np.einsum("rsk,nk->nrs", effects, standard))

    people, state = np.arange(n), rng.choice(np.flatnonzero(allowed.any(axis=1)), n)
    clock, rows = np.zeros(n), [(people, np.zeros(n), state.copy())]
    for _ in range(rng.integers(1, 9)):
        seen, visit = allowed[state].any(axis=1), clock + rng.uniform(0.3, 1.7, n)
        moving = seen.copy()
        while moving.any():
            with np.errstate(divide="ignore"):
                waits = rng.exponential(size=(n, size)) / rates[people, state]
            moving &= clock + waits.min(axis=1) < visit
            clock[moving] += waits.min(axis=1)[moving]
            state[moving] = waits.argmin(axis=1)[moving]
        clock = np.where(exact & (state == size - 1), clock, visit)
        rows.append((people[seen], clock[seen], state[seen]))
    subject, time, states = map(np.concatenate, zip(*rows, strict=True))
    frame = pd.DataFrame(
        {"id": subject, "time": time * 10 ** rng.uniform(-3, 7), "state": states + 1}
    )
    frame["x"] = (standard[subject, 0] + rng.uniform(0, 300)) * 10 ** rng.uniform(-4, 5)
    frame["g"] = standard[subject, 1]
    formula = "~ " + " + ".join(["1", "x", "g"][: n_terms + 1])
    model = sj.MultiState(np.argwhere(allowed) + 1, formula, exact_entry=[size] * exact)
    return model, frame.sort_values(["id", "time"])


def outcome(seed):
    """The default fit's log-likelihood, and how far below the heavy search's it lies."""
    model, frame = random_problem(seed)
    with warnings.catch_warnings(action="ignore", category=sj.SojournWarning):
        fit = model.fit(sj.Panel(frame))
        fit.summary()
    solution, rng = fit.source.solution, np.random.default_rng(seed)
    objective, layout = solution.objective, solution.objective.likelihood.layout
    best = anything = fit.loglik
    for _ in range(HEAVY_STARTS):
        levels = rng.normal(rng.normal(0.5, 1), 1.5, len(layout.predictors))
        start = objective.likelihood.start + layout.flat_start(levels)
        other = newton(
            objective, objective.coordinates.nearest(start), tolerance=1e-4, max_iterations=60
        )
        if other.loglik > best + 0.005:
            other = newton(objective, other.u)
            anything = max(anything, other.loglik)
            if not is_degenerate(objective, other, solution.optimum):
                best = other.loglik
    return {
        "seed": seed,
        "best": best,
        "short": best - fit.loglik,
        "short_of_any": anything - fit.loglik,
        "converged": fit.converged,
        "clean": not fit.problems,
    }


def msm_loglik(seed):
    """msm with its defaults and its own crude starts; NaN if it fails."""
    from benchmarks.harness import run_r

    model, frame = random_problem(seed)
    pairs = pd.DataFrame([t.split("->") for t in model.transitions], columns=["r", "s"])
    options = "" if model.formula == "~ 1" else f", covariates = {model.formula}"
    options += "".join(f", deathexact = {state}" for state in model.exact_entry)
    code = f"""library(msm)
    allowed <- matrix(0, max(pairs), max(pairs)); allowed[as.matrix(pairs)] <- 1
    setTimeLimit(elapsed = 20)
    fit <- try(msm(state ~ time, id, visits, qmatrix = allowed, gen.inits = TRUE{options}))
    setTimeLimit()
    report(loglik = if (inherits(fit, "try-error")) "nan" else as.numeric(logLik(fit)))"""
    return float(run_r(code, visits=frame, pairs=pairs)["loglik"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", type=int, nargs="?", default=1000)
    parser.add_argument("--msm", type=int, default=0, help="also run msm on the first so many")
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    given = parser.parse_args()
    os.environ["SOJOURN_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(given.processes) as pool:
        table = pd.DataFrame(pool.map(outcome, range(given.problems)))
        reached = table["short"] < 0.01
        print(
            f"{reached.mean():.1%} of {len(table):,} reach the best optimum, degenerate ones aside"
        )
        print(f"{(table['short_of_any'] < 0.01).mean():.1%} reach the best of any kind")
        print(
            f"{table['converged'].mean():.1%} converge; {table['clean'].mean():.1%} report no "
            "problem"
        )
        print(table[~reached].to_string(index=False), flush=True)
        if given.msm:
            short = table["best"][: given.msm] - list(pool.map(msm_loglik, range(given.msm)))
            print(
                f"msm: {(short < 0.01).sum()} of {given.msm} reach it; {short.isna().sum()} fail "
                "or pass 20 s"
            )


if __name__ == "__main__":
    main()
