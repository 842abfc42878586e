"""What counts as a replicate when groups are compared, and the test that shuffles them."""

from dataclasses import dataclass
from itertools import groupby
from math import lgamma

import numpy as np

from sojourn.checks.bouts.strata import Strata, count_each
from sojourn.checks.bouts.tallies import ExitRate, ratio, tally
from sojourn.data.bouts import Bouts
from sojourn.estimation.monte_carlo import MonteCarlo
from sojourn.wording import counted

_SPARSE = 5  # events for each group, below which the exposures can outweigh them


@dataclass(frozen=True)
class ExchangeableUnits:
    """Units that are exchangeable within `strata` if the groups do not differ.

    Each of `blocks` is some units and their residuals (units, quantities). These have about equal
    variances, so that a group of long records can be compared with one of short records.
    """

    blocks: list[tuple[np.ndarray, np.ndarray]]
    group: np.ndarray
    strata: Strata
    shuffled: str
    remarks: tuple[str, ...]
    totals: np.ndarray | None  # events and exposure by group and quantity, unless groups are paired

    @classmethod
    def of(
        cls,
        bouts: Bouts,
        who: np.ndarray,
        group: np.ndarray,
        quantities: list[ExitRate],
        exposures: np.ndarray,
    ) -> "ExchangeableUnits":
        """`who` is each bout's individual, and `exposures` are as for `tally`."""
        cells, per_exit = Strata(who, group), exposures.dtype == bool
        individuals = Strata(who[cells.firsts])
        alone = len(cells) == len(np.unique(group))
        paired = not alone and 2 * np.count_nonzero(individuals.sizes > 1) >= len(individuals)
        used = ((individuals.peers > 1) == paired) | alone
        events, exposure = (part[used] for part in tally(bouts, cells, quantities, exposures))
        groups = Strata(group[cells.firsts][used])
        totals = np.array([groups.sums(events), groups.sums(exposure)])
        if per_exit:  # the rarer outcome
            common = 2 * totals[0].sum(axis=0) > totals[1].sum(axis=0)
            totals[0] = np.where(common, totals[1] - totals[0], totals[0])
        if alone:
            note = "Each group is one individual, so the result is about these individuals only."
            blocks = _by_bout(bouts, quantities, exposures)
            return cls(blocks, group, Strata(bouts.codes), "bouts", (note,), totals)
        strata = Strata(individuals.codes[used] * paired)
        if paired:
            watched = strata.means(cells.sums(bouts.length)[used])
            residuals = _within(events, exposure, strata, groups, watched)
        else:
            residuals = _between(events, exposure, groups, per_exit)
        left = len(np.unique(individuals.codes[~used]))
        seen = "only one group" if paired else "several groups"
        notes = (
            (f"The p-value leaves out {counted(left, 'individual')} seen in {seen}.",)
            if left > 0
            else ()
        )
        blocks = [(np.arange(len(events)), residuals - strata.means(residuals))]
        shuffled = "groups within individuals" if paired else "individuals"
        return cls(blocks, groups.codes, strata, shuffled, notes, None if paired else totals)

    @property
    def notes(self) -> tuple[str, ...]:
        """With the least p-value, which is one over the ways to deal out the groups."""

        def log_factorials(counts: np.ndarray) -> float:
            return sum(lgamma(count + 1) for count in counts)

        ways = log_factorials(self.strata.sizes)
        ways -= log_factorials(Strata(self.strata.codes, self.group).sizes)
        ways -= log_factorials(np.bincount(np.bincount(self.group))[1:])  # their names
        least = np.exp(-max(ways, 0.0))
        note = (
            f"With so few individuals the p-value cannot fall below {least:.2g}. rate_ancova can, "
            "by assuming that log rates are normal."
        )
        return (*self.remarks, note) if least > 0.05 else self.remarks

    @property
    def size(self) -> int:
        return sum(residuals.size for _, residuals in self.blocks)

    def pvalues(self, plan: MonteCarlo) -> np.ndarray:
        """For the residuals' share of squares between groups: in all, then by quantity."""
        size, columns = self.group.max() + 1, []
        for rows, residuals in self.blocks:
            weights = ratio(1, np.bincount(self.group[rows], minlength=size))
            residuals = residuals.round(10)
            scaled = ratio(residuals, np.linalg.norm(residuals, axis=0))
            columns.append((rows, scaled.T, weights))

        def shares(orders: np.ndarray) -> np.ndarray:
            each = []
            for rows, scaled, weights in columns:
                groups = self.group[orders[:, rows]]
                each += [count_each(groups, size, column) ** 2 @ weights for column in scaled]
            return np.column_stack([sum(each), *each])

        pvalues = plan.pvalues(
            shares(self.strata.unshuffled())[0],
            lambda count: shares(self.strata.shuffles(count, plan.rng)),
            len(self.group),
        )
        if self.totals is not None:
            pvalues = np.maximum(pvalues, _by_counting(self.totals[0], self.totals[1], plan))
        return pvalues if size > 1 else pvalues * np.nan


def _by_bout(
    bouts: Bouts, quantities: list[ExitRate], exposures: np.ndarray
) -> list[tuple[np.ndarray, np.ndarray]]:
    blocks = []
    for source, own in groupby(quantities, lambda quantity: quantity.source):
        mask = bouts.codes == source
        rows = np.flatnonzero(mask)
        events, exposure = tally(bouts.take(mask), Strata(rows), list(own), exposures[rows])
        blocks.append((rows, events - ratio(events.sum(axis=0), exposure.sum(axis=0)) * exposure))
    return blocks


def _by_counting(events: np.ndarray, exposure: np.ndarray, plan: MonteCarlo) -> np.ndarray:
    """Floors for the p-values of rare events, from dealing them to groups by exposure.

    The residuals of units with no events differ only by exposure, which shuffling would take for
    a difference in rate.
    """
    from scipy.special import xlogy

    n, shares = events.sum(axis=0).astype(np.int64), ratio(exposure, exposure.sum(axis=0)).T
    sparse = n < _SPARSE * (shares > 0).sum(axis=1)
    floors = np.zeros(1 + len(n))
    if sparse.any():
        n, shares = n[sparse], shares[sparse]

        def g(counts: np.ndarray) -> np.ndarray:
            each = xlogy(counts, ratio(counts, n[:, None] * shares)).sum(axis=-1)
            return np.column_stack([each.sum(axis=1), each])

        floors[np.append(True, sparse)] = plan.pvalues(
            g(events.T[None, sparse])[0],
            lambda count: g(plan.rng.multinomial(n, shares, (count, len(n)))),
            shares.size,
        )
        floors[0] *= sparse.all()
    return floors


def _between(
    events: np.ndarray, exposure: np.ndarray, groups: Strata, per_exit: bool
) -> np.ndarray:
    """Events less those expected at a common rate, over their standard deviation in the group.

    A unit's own exposure is partly its outcome, so dividing by that would bias short records.
    """
    rate = ratio(events.sum(axis=0), exposure.sum(axis=0))
    counting = rate * exposure * (1 - rate if per_exit else 1)
    squares = (events - rate * exposure) ** 2
    between = np.maximum(ratio((squares - counting).sum(axis=0), (counting**2).sum(axis=0)), 0)
    variance = groups.means(counting + between * counting**2)
    weights = ratio(groups.means(counting), variance)
    rate = ratio((weights * events).sum(axis=0), (weights * exposure).sum(axis=0))
    return ratio(events - rate * exposure, np.sqrt(variance))


def _within(
    events: np.ndarray, exposure: np.ndarray, strata: Strata, groups: Strata, watched: np.ndarray
) -> np.ndarray:
    """Mantel and Haenszel's cross products, over the time watched.

    Their usual divisor, the stratum's exposure, is partly an outcome and biases short periods.
    """
    all_events, all_exposure = strata.means(events), strata.means(exposure)
    products = (events * all_exposure - exposure * all_events) / watched[:, None]
    return ratio(products, np.sqrt(groups.means(ratio(exposure, all_exposure))))
