"""The rates and transition probabilities of a Markov chain, with intervals."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from sojourn.arguments import check_choice, check_probability
from sojourn.checks.bouts.strata import Strata
from sojourn.checks.bouts.tallies import ExitRate, individuals, ratio, tally
from sojourn.checks.summarised import Summarised
from sojourn.data.bouts import Bouts, grouped
from sojourn.estimation.proportions import wilson_interval
from sojourn.summary import Summary
from sojourn.wording import quoted

INTERVALS = ("robust", "gamma", "garwood", "log", "wald")
_COARSE = 0.1  # steps of the recording per mean length, past which rates are about 5% low


@dataclass(frozen=True, eq=False, repr=False)
class BoutRates(Summarised):
    """Three long tables, and the log-likelihood of the Markov chain that has these rates.

    Each has `events`, `exposure`, `estimate`, `se`, `lower` and `upper`. The exposure of a rate is
    time in the state, and that of a probability is the number of exits from it.
    """

    termination: pd.DataFrame
    transitions: pd.DataFrame
    probabilities: pd.DataFrame
    loglik: float
    level: float
    notes: tuple[str, ...]

    def summary(self) -> Summary:
        tables = {
            "Termination rates": self.termination,
            "Transition rates": self.transitions,
            "Transition probabilities": self.probabilities,
        }
        facts = {"log-likelihood": self.loglik, "intervals": f"{100 * self.level:g}%"}
        return Summary("Rates of a Markov chain", facts, tables, notes=self.notes)


def bout_rates(
    bouts: Bouts,
    by: str | None = None,
    *,
    cluster: str | None = None,
    level: float = 0.95,
    interval: str = "robust",
) -> BoutRates:
    """Termination rates, transition rates and transition probabilities.

    A rate is events over time in the state, censored bouts included.

    Parameters
    ----------
    bouts
        The records.
    by
        The column that defines groups.
    cluster
        The column that says which records are one individual.
    level
        The confidence level of the intervals.
    interval
        "robust" is for the population that the individuals come from: gamma intervals for rates and
        Wilson's for probabilities, widened by as much as individuals differ. "gamma", "garwood",
        "log" and "wald" take every bout as an independent replicate, and use Wilson's for
        probabilities.

    Returns
    -------
    BoutRates
        A table of each.

    References
    ----------
    Haccou and Meelis (1994). Statistical Analysis of Behavioural Data. Oxford University Press.

    Examples
    --------
    >>> import sojourn as sj
    >>> rates, arms = {"rest->walk": 0.5, "walk->rest": 2.0}, {"arm": ["a", "b"]}
    >>> bouts = sj.simulate_bouts(rates, 12, duration=60, covariates=arms, seed=1)
    >>> sj.bout_rates(bouts).summary().title
    'Rates of a Markov chain'
    """
    from scipy.special import xlogy

    check_choice("interval", interval, INTERVALS)
    check_probability("level", level)
    bouts, group, names = grouped(bouts, by)
    cells = Strata(group, individuals(bouts, cluster))
    groups = Strata(group[cells.firsts])

    def table(kind: str, quantities: list[ExitRate], per_exit: bool = False) -> pd.DataFrame:
        events, exposure = tally(
            bouts, cells, quantities, bouts.complete if per_exit else bouts.exposure
        )
        columns = estimates(events, exposure, groups, level, interval, per_exit)
        labels = {
            kind: np.repeat([quantity.name(bouts) for quantity in quantities], len(names)),
            "group": np.tile(names, len(quantities)),
        }
        frame = pd.DataFrame(labels | {name: values.T.ravel() for name, values in columns.items()})
        frame = frame[frame["exposure"] > 0].reset_index(drop=True)
        return frame.drop(columns="group") if by is None else frame

    moves = ExitRate.transitions(bouts)
    termination = table("state", [ExitRate(code) for code in range(len(bouts.states))])
    transitions = table("transition", moves)
    loglik = xlogy(transitions["events"], transitions["estimate"]) - transitions["events"]
    notes = _notes(bouts, termination, interval == "robust", (groups.sizes == 1).any())
    probabilities = table("transition", moves, per_exit=True)
    return BoutRates(termination, transitions, probabilities, float(loglik.sum()), level, notes)


def estimates(
    events: np.ndarray,
    exposure: np.ndarray,
    groups: Strata,
    level: float = 0.95,
    interval: str = "robust",
    per_exit: bool = False,
) -> dict[str, np.ndarray]:
    """Columns (groups, quantities), from the individuals' tallies (cells, quantities)."""
    n, total = groups.sums(events), groups.sums(exposure)
    estimate = ratio(n, total, np.nan)
    variance = n * (1 - estimate) if per_exit else n  # of the count, if bouts are replicates
    design_effect = widening = np.ones(n.shape)
    if interval == "robust":
        design_effect, widening = _between_individuals(events, exposure, groups, variance, level)
    # Korn and Graubard's device: the usual limits, for a sample that is smaller by this factor.
    if per_exit:
        lower, upper = wilson_interval(n / widening, total / widening, level)
    else:
        limits = _count_limits(n / widening, level, interval)
        lower, upper = (ratio(limit * widening, total, np.nan) for limit in limits)
    return {
        "events": n.astype(np.int64),
        "exposure": total.astype(np.int64) if per_exit else total,
        "estimate": estimate,
        "se": np.where(variance > 0, ratio(np.sqrt(variance * design_effect), total), np.nan),
        "lower": lower,
        "upper": upper,
    }


def _between_individuals(
    events: np.ndarray, exposure: np.ndarray, groups: Strata, variance: np.ndarray, level: float
) -> tuple[np.ndarray, np.ndarray]:
    """The design effect, and the same with Student's t in place of z; neither is below 1."""
    from scipy.special import ndtri, stdtrit

    share = ratio(exposure, groups.sums(exposure)[groups.codes])
    residuals = events - share * groups.sums(events)[groups.codes]
    effect = ratio(groups.sums(ratio(residuals**2, 1 - share)), variance)
    # An individual with most of the exposure counts for little more than one.
    df = np.maximum(ratio(1, groups.sums(share**2)) - 1, 1)
    student = (stdtrit(df, 0.5 + level / 2) / ndtri(0.5 + level / 2)) ** 2
    return np.maximum(effect, 1), np.maximum(effect * student, 1)


def _count_limits(n: np.ndarray, level: float, interval: str) -> tuple[np.ndarray, np.ndarray]:
    """Limits for the mean of a count. With no events every method gives Garwood's."""
    from scipy.special import gammaincinv, ndtri

    tail = (1 - level) / 2
    spread = -ndtri(tail) * ratio(1, np.sqrt(n))
    if interval == "wald":
        lower, upper = n * np.maximum(1 - spread, 0), n * (1 + spread)
    elif interval == "log":
        lower, upper = n * np.exp(-spread), n * np.exp(spread)
    else:
        lower, upper = gammaincinv(n, tail), gammaincinv(n + (interval == "garwood"), 1 - tail)
        # Below one effective event the gamma law piles up at 0, and its upper limit with it.
        upper = np.maximum(upper, -np.log(tail))
    return np.where(n > 0, lower, 0.0), np.where(n > 0, upper, -np.log(tail))


def _notes(bouts: Bouts, termination: pd.DataFrame, robust: bool, alone: bool) -> tuple[str, ...]:
    notes = list(bouts.notes)
    if not robust:
        notes.append("Intervals assume exponential lengths, and individuals that are all alike.")
    elif alone:
        notes.append(
            "With one individual, an interval is for that individual and assumes exponential "
            "lengths."
        )
    else:
        notes.append("Standard errors and intervals allow for differences between individuals.")
    coarse = termination["state"][termination["estimate"] * bouts.resolution > _COARSE].unique()
    if len(coarse):
        notes.append(
            f"Bouts of {quoted(coarse)} last under {1 / _COARSE:g} steps of the recording on "
            "average. These are rates of recorded changes, which miss bouts shorter than a step; "
            "MultiState fitted to bouts.to_panel(step) allows for those."
        )
    return tuple(notes)
