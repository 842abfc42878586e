"""From the tests of the decision procedure to a verdict on each state, in plain words."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sojourn.checks.bouts.sequence import TESTS
from sojourn.checks.bouts.series import Series
from sojourn.checks.summarised import Summarised
from sojourn.summary import Summary, cell
from sojourn.wording import counted, listed, quoted

FEWEST_BOUTS = 10

# From the gravest departure down. The gravest among the states decides for the whole record.
CONCLUSIONS = {
    "time-varying": "The process changes over time, so no single model fits whole records.",
    "lumped": "Not a Markov chain as coded: a state seems to hide several kinds of bout.",
    "higher-order": "No first-order model fits: bouts depend on what came before.",
    "semi-Markov": "A Markov chain does not fit, and nothing found rules out a semi-Markov model.",
    "Markov": "No departure from a Markov chain was found.",
    "untested": "There are too few bouts to test any state.",
}
_CLAIMS = {name: claim for name, (_, claim) in TESTS.items()} | {
    "change_in_lengths": "lengths change within records",
    "change_in_destinations": "destinations change within records",
    "trend": "lengths drift in one direction through the records",
}
_MEMORY = ("second_order", "autocorrelation", "cross_correlation", "preceding")


class Finding(NamedTuple):
    """One test of one state. Its p-value is NaN if the data allow no test."""

    state: str
    test: str
    statistic: float = np.nan
    effect: float = np.nan
    pvalue: float = np.nan
    adjusted_pvalue: float = np.nan
    rejected: bool = False


class Verdict(NamedTuple):
    model: str
    why: str
    next: str
    law: str = ""


@dataclass(frozen=True, eq=False, repr=False)
class BoutCheck(Summarised):
    """What `check_bouts` found.

    `verdicts` has a row for each state: its `model` (`"Markov"`, `"semi-Markov"`, `"lumped"`,
    `"higher-order"`, `"time-varying"` or `"untested"`), the best `law` for its lengths, `why`, and
    what to do `next`. `tests` has every test, with a p-value adjusted for the whole procedure.
    `changes` and `laws` have rows only for states that need them.
    """

    verdicts: pd.DataFrame
    tests: pd.DataFrame
    changes: pd.DataFrame
    laws: pd.DataFrame
    individuals: pd.DataFrame
    alpha: float
    notes: tuple[str, ...]

    @property
    def model(self) -> str:
        """The gravest verdict on any state."""
        return next(model for model in CONCLUSIONS if (self.verdicts["model"] == model).any())

    @property
    def flagged(self) -> bool:
        """Whether any test rejects a Markov chain. Differences between individuals do not count."""
        return bool(self.tests["rejected"].any())

    @property
    def conclusion(self) -> str:
        return CONCLUSIONS[self.model]

    def summary(self, details: bool = False) -> Summary:
        """The verdicts in words; with `details`, every test and change as well."""
        tables = {"States": self.verdicts.drop(columns=["why", "next"])}
        if details:
            tables |= {
                "Tests": self.tests,
                "Changes": self.changes,
                "Laws of length, best first": self.laws,
                "Differences between individuals": self.individuals,
            }
        alike = self.verdicts.groupby(["why", "next"], sort=False)["state"]
        told = [f"{quoted(states, 20)}: {why} {step}".strip() for (why, step), states in alike]
        facts = {"conclusion": self.conclusion, "level": f"{100 * self.alpha:g}% over all tests"}
        return Summary("Which model fits these bouts", facts, tables, notes=(*told, *self.notes))


def conclude(
    states: list[Series],
    stages: dict[str, list[Finding]],
    changes: pd.DataFrame,
    laws: dict[str, pd.DataFrame],
    individuals: pd.DataFrame,
    alpha: float,
    data_notes: Sequence[str],
) -> BoutCheck:
    rows: list[dict[str, Any]] = []
    for series in states:
        own = {
            name: [f for f in found if f.state == series.state] for name, found in stages.items()
        }
        verdict = _verdict(series, own, changes, laws.get(series.state))
        rows.append({"state": series.state, "bouts": len(series.completed), **verdict._asdict()})
    verdicts = pd.DataFrame(rows)[["state", "bouts", "model", "law", "why", "next"]]
    tests = pd.DataFrame(
        [(name, *finding) for name, found in stages.items() for finding in found],
        columns=["stage", *(name.replace("_", " ") for name in Finding._fields)],
    )
    notes = []
    unlike = individuals["state"][individuals["adjusted pvalue"] <= alpha].unique()
    if len(unlike):
        notes.append(
            f"Individuals differ in {quoted(unlike)}. The tests allow for that, but each has rates "
            "of its own: compare groups with compare_rates or rate_ancova, and cluster a model's "
            "errors by individual."
        )
    if len(changes):
        notes.append("Later tests were made between the changes, so their levels are approximate.")
    notes.append(
        "Lumped acts, changes over time and unlike individuals mimic each other, so a cause is "
        "only a suggestion. Simulated p-values have a floor, so the smallest are upper bounds."
        if tests["rejected"].any()
        else "Finding no departure is not proof: with few bouts only large ones show."
    )
    ranked = pd.concat(laws.values(), ignore_index=True) if laws else pd.DataFrame()
    return BoutCheck(verdicts, tests, changes, ranked, individuals, alpha, (*notes, *data_notes))


def _verdict(
    series: Series,
    stages: dict[str, list[Finding]],
    changes: pd.DataFrame,
    laws: pd.DataFrame | None,
) -> Verdict:
    drift, misfit, links = ([f for f in found if f.rejected] for found in stages.values())
    if not (drift or links) and all(np.isnan(finding.pvalue) for finding in stages["lengths"]):
        return _untested(series)
    memory = [finding for finding in links if finding.test in _MEMORY]
    if drift:
        return _time_varying(series, drift, misfit, links, changes)

    law, why = "exponential", _sentence(map(_reason, links))
    if laws is not None:
        law, description = laws.iloc[0][["law", "description"]]
        fit = f"The best law by BIC is {description}."
        if law == "exponential":
            law, fit = "unknown", "Yet none of the other laws tried has a better BIC."
        why = f"{_sentence([_misfit(misfit)])} {fit} {why}".strip()
    if law == "mixture":
        step = (
            "It may lump different acts, or its short bouts may only interrupt another act. Recode "
            "it, or find the bout criterion (ExponentialMixture) and apply it (bridge); then "
            "check again."
        )
        return Verdict("lumped", why, step, law)
    if memory:
        step = (
            "Look for a neighbouring state that lumps different acts, or for slow changes. Recode "
            "this state by what precedes it, or split the records, and check again."
        )
        return Verdict("higher-order", why, step, law)
    if misfit or links:
        return Verdict("semi-Markov", why, _semi_markov_step(series.state, law, bool(links)), law)
    return _markov(stages)


def _semi_markov_step(state: str, law: str, by_destination: bool) -> str:
    if law == "fixed":
        return "A fixed length has no rate to estimate: study its destinations alone."
    if law == "unknown":
        return "Look at plot_log_survivor, and fit Cox, which assumes no law."
    family, data = {"exponential": "weibull", "minimum": "exponential"}.get(law, law), ""
    arguments = repr(family) + ("" if by_destination else ", kind='proportional'")
    if law == "minimum":
        arguments += f", minimum={{{state!r}: d}}"
        data = " to bouts.without_first(), with d just below the shortest bout"
    if by_destination:
        return f"Fit SemiMarkov({arguments}){data}, so that each destination has its own hazard."
    return f"Fit SemiMarkov({arguments}){data}; no link between length and destination was found."


def _untested(series: Series) -> Verdict:
    count = len(series.completed)
    if not count:
        return Verdict("untested", "It is never seen to end, so there is nothing to test.", "")
    if count < FEWEST_BOUTS:
        why = f"It has {counted(count, 'complete bout')}, and the tests need {FEWEST_BOUTS}."
        return Verdict("untested", why, "Observe for longer, or lump it with a similar state.")
    why = "Its lengths do not vary enough, at this resolution, to be tested."
    return Verdict("untested", why, "Record in finer steps.")


def _markov(stages: dict[str, list[Finding]]) -> Verdict:
    passed = {
        "homogeneity": "no change over time",
        "lengths": "no departure from exponential lengths",
        "sequence": "no dependence on neighbouring bouts",
    }
    made = [name for name in passed if not all(np.isnan(f.pvalue) for f in stages[name])]
    why = f"The tests found {listed(passed[name] for name in made)}."
    if skipped := [name for name in passed if name not in made]:
        why += f" The data allow no test of {listed(skipped)}."
    step = "Estimate the rates with bout_rates, and compare groups with compare_rates."
    return Verdict("Markov", why, step, "exponential")


def _time_varying(
    series: Series,
    drift: list[Finding],
    misfit: list[Finding],
    links: list[Finding],
    changes: pd.DataFrame,
) -> Verdict:
    why = _sentence(map(_reason, drift))
    own = changes[changes["state"] == series.state] if len(changes) else changes
    if not len(own):
        return Verdict("time-varying", why, "Split the records into periods, and check each.")
    times, who = own["time"], counted(own["id"].nunique(), "individual")
    when = f"at time {listed(f'{time:.6g}' for time in np.unique(times))}"
    if len(own) > 3:
        when = "half of them between times " + listed(map(cell, times.quantile([0.25, 0.75])))
    why += f" {counted(len(own), 'change')} found in {who}, {when}."
    if left := ([_misfit(misfit)] if misfit else []) + [_reason(finding) for finding in links]:
        why += f" Even between changes, {'; '.join(left)}."
    else:
        why += " Between changes no other departure was found."
    step = "Check each period on its own (between), or make the period a covariate (split)."
    return Verdict("time-varying", why, step)


def _misfit(rejected: list[Finding]) -> str:
    """Why lengths are not exponential, from the clearest of the tests that say so."""
    finding = min(rejected, key=lambda one: one.pvalue)
    text = "lengths are not exponential"
    if any(one.test == "minimum" for one in rejected):
        text += ": very short bouts are missing"
    elif abs(finding.effect) > 0.05:
        text += f": they vary too {'much' if finding.effect > 0 else 'little'}"
    text += f" {_evidence(finding)}"
    if all(one.test == "weibull_lr" for one in rejected) and finding.effect > 0:
        text += ", though in records this short unlike individuals would look the same"
    return text


def _reason(finding: Finding) -> str:
    return f"{_CLAIMS[finding.test]} {_evidence(finding)}"


def _evidence(finding: Finding) -> str:
    return f"(adjusted p = {finding.adjusted_pvalue:.2g})"


def _sentence(clauses: Any) -> str:
    text = listed(clauses)
    return text and f"{text[0].upper()}{text[1:]}."
