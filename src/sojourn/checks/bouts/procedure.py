"""The decision procedure: which model describes each state of a continuous record."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from sojourn.arguments import Seed, check_probability
from sojourn.checks.bouts import dependence
from sojourn.checks.bouts.change_point import change_table
from sojourn.checks.bouts.change_scan import Scan, Scanner
from sojourn.checks.bouts.exponentiality import weibull_likelihood_ratio
from sojourn.checks.bouts.findings import FEWEST_BOUTS, BoutCheck, Finding, conclude
from sojourn.checks.bouts.individuals import compare_individuals
from sojourn.checks.bouts.length_laws import rank_laws
from sojourn.checks.bouts.sequence import TESTS
from sojourn.checks.bouts.series import Series
from sojourn.checks.bouts.spacings import Spacings
from sojourn.data.bouts import Bouts
from sojourn.errors import ModelError
from sojourn.estimation.monte_carlo import MonteCarlo, holm
from sojourn.progress import progress

_STAGES = 3
_LEAST_ALPHA = 0.001
_AS_EXTREME = 20  # draws after which a test stops


def check_bouts(bouts: Bouts, *, alpha: float = 0.05, seed: Seed = 0) -> BoutCheck:
    """Say which model fits each state, why, and what to do next.

    Three stages test for changes over time, for lengths that are not exponential, and for
    dependence between bouts. Each has a third of `alpha`, with Holm's adjustment, so a true Markov
    chain is flagged with probability at most `alpha`. The tests are made within individuals, who
    may each have their own rates, and allow for the resolution. States with fewer than 10 complete
    bouts are untested. Where changes are found, the later stages work between them.

    Parameters
    ----------
    bouts
        The records.
    alpha
        The probability with which a true Markov chain is flagged.
    seed
        For the random numbers.

    Returns
    -------
    BoutCheck
        Its `verdicts` have a row for each state.

    References
    ----------
    Haccou and Meelis (1994). Statistical Analysis of Behavioural Data. Oxford University Press.

    Besag and Clifford (1991). Sequential Monte Carlo p-values. Biometrika 78, 301-304.

    Examples
    --------
    >>> import sojourn as sj
    >>> rates, arms = {"rest->walk": 0.5, "walk->rest": 2.0}, {"arm": ["a", "b"]}
    >>> bouts = sj.simulate_bouts(rates, 12, duration=60, covariates=arms, seed=1)
    >>> sj.check_bouts(bouts).verdicts["model"].tolist()
    ['Markov', 'Markov']
    """
    check_probability("alpha", alpha)
    if alpha < _LEAST_ALPHA:
        raise ModelError(f"alpha may not be below {_LEAST_ALPHA}: the simulations grow as 1/alpha.")
    every = Series.each(bouts)
    tested = [series for series in every if len(series.completed) >= FEWEST_BOUTS]
    with progress("Checking", "steps", _STAGES * len(tested)) as advance:
        stages = _Stages(alpha, len(bouts), np.random.default_rng(seed), advance)
        homogeneity, changes, breaks = stages.homogeneity(tested)
        pieces = [s for s in Series.each(bouts, breaks=breaks) if len(s.completed) >= FEWEST_BOUTS]
        lengths = stages.run(pieces, _lengths, tests_each=3)
        sequence = stages.run(pieces, _sequence, tests_each=len(TESTS))
    changing, misfit = ({f.state for f in stage if f.rejected} for stage in (homogeneity, lengths))
    laws = {s.state: rank_laws(s) for s in tested if s.state in misfit - changing}
    findings = {"homogeneity": homogeneity, "lengths": lengths, "sequence": sequence}
    individuals = compare_individuals(tested, stages.plan(len(tested), most=3))
    return conclude(every, findings, changes, laws, individuals, alpha, bouts.notes)


@dataclass(frozen=True)
class _Stages:
    alpha: float
    n_bouts: int
    rng: np.random.Generator
    advance: Callable[[], None]

    def plan(self, n_tests: int, most: int = 20) -> MonteCarlo:
        """`most` times the draws that Holm's strictest level needs, down to 3 for large data."""
        needed = _STAGES * max(n_tests, 1) / self.alpha
        draws = np.clip(1e7 / self.n_bouts, 3 * needed, most * needed)
        return MonteCarlo(int(draws), _AS_EXTREME, self.rng)

    def run(
        self, states: list[Series], tests: Callable[..., list[Finding]], tests_each: int
    ) -> list[Finding]:
        plan, found = self.plan(tests_each * len(states)), []
        for series in states:
            found += tests(series, plan)
            self.advance()
        adjusted = np.minimum(_STAGES * holm([finding.pvalue for finding in found]), 1.0)
        return [
            finding._replace(adjusted_pvalue=pvalue, rejected=bool(pvalue <= self.alpha))
            for finding, pvalue in zip(found, adjusted, strict=True)
        ]

    def homogeneity(self, states: list[Series]) -> tuple[list[Finding], pd.DataFrame, list[int]]:
        """The findings, the changes, and the position of the first bout after each."""
        scans: dict[tuple[str, str], tuple[Scanner, Scan]] = {}

        def tests(series: Series, plan: MonteCarlo) -> list[Finding]:
            typical = np.median(np.unique(series.completed.subject, return_counts=True)[1])
            found = []
            for of in ("lengths", "destinations"):
                scanner = Scanner(series, (of,), int(np.clip(typical // 4, 2, FEWEST_BOUTS)))
                scan = scanner.strongest(plan)
                scans[series.state, f"change_in_{of}"] = scanner, scan
                total = scan.statistics.sum() if len(scan.places) else np.nan
                effect = np.sqrt(total / len(series.completed))
                found.append(Finding(series.state, f"change_in_{of}", total, effect, scan.pvalue))
            return [*found, _finding(series, "trend", dependence.trend(series, plan))]

        findings = self.run(states, tests, tests_each=3)
        tables, breaks = [], []
        level = self.alpha / _STAGES
        for finding in findings:
            if finding.rejected and finding.test != "trend":
                scanner, first = scans[finding.state, finding.test]
                changes = scanner.split(first, self.plan(1, most=10), level)
                table = change_table(scanner.series, changes)
                table.insert(0, "of", scanner.evidence[0])
                table.insert(0, "state", finding.state)
                tables.append(table)
                breaks += scanner.series.completed.row[changes.places].tolist()
        return findings, pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(), breaks


def _lengths(series: Series, plan: MonteCarlo) -> list[Finding]:
    spacings, names = Spacings(series), ("ks", "weibull", "minimum")
    found = [Finding(series.state, name) for name in names]
    if spacings.testable and spacings.strata.freedom >= FEWEST_BOUTS - 1:
        effect = spacings.relative_spread - 1
        found = [
            Finding(series.state, name, statistic, effect, pvalue)
            for name, statistic, pvalue in zip(names, *spacings.test(names, plan), strict=True)
        ]
    if 2 * spacings.strata.freedom < len(series.completed):  # most of the evidence lies between
        test = weibull_likelihood_ratio(series)
        effect = 1 / test.details.get("shape", np.nan) - 1
        found.append(Finding(series.state, "weibull_lr", test.statistic, effect, test.pvalue))
    return found


def _sequence(series: Series, plan: MonteCarlo) -> list[Finding]:
    return [_finding(series, name, test(series, plan)) for name, (test, _) in TESTS.items()]


def _finding(series: Series, name: str, result: dependence.Dependence) -> Finding:
    return Finding(series.state, name, result.statistic, result.effect, result.pvalue)
