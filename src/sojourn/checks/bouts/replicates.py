"""What counts as a replicate when groups are compared, and the test that shuffles them."""

from dataclasses import dataclass
from itertools import groupby

import numpy as np

from sojourn.checks.bouts.monte_carlo import MonteCarlo
from sojourn.checks.bouts.strata import Strata, count_each
from sojourn.checks.bouts.tallies import Quantity, ratio, tally
from sojourn.data.bouts import Bouts
from sojourn.wording import counted


@dataclass(frozen=True)
class Replicates:
    """Units that are exchangeable within `strata` if the groups do not differ.

    Each of `blocks` is some units and their residuals (units, quantities). These have about equal
    variances, so that a group of long records can be compared with one of short records.
    """

    blocks: list[tuple[np.ndarray, np.ndarray]]
    group: np.ndarray
    strata: Strata
    shuffled: str
    notes: tuple[str, ...]

    @classmethod
    def of(
        cls, bouts: Bouts, group: np.ndarray, quantities: list[Quantity], per_exit: bool
    ) -> "Replicates":
        cells = Strata(bouts.record, group)
        if len(cells) == len(np.unique(group)):
            return cls._of_bouts(bouts, group, quantities, per_exit)
        individuals = Strata(bouts.record[cells.firsts])
        paired = 2 * np.count_nonzero(individuals.sizes > 1) >= len(individuals)
        used = (individuals.peers > 1) == paired
        events, exposure = (part[used] for part in tally(bouts, cells, quantities, per_exit))
        groups = Strata(group[cells.firsts][used])
        strata = Strata(individuals.codes[used] * paired)
        if paired:
            watched = strata.means(cells.sums(bouts.length)[used])
            residuals = _within(events, exposure, strata, groups, watched)
        else:
            residuals = _between(events, exposure, groups, per_exit)
        left = len(np.unique(individuals.codes[~used]))
        seen = "only one group" if paired else "several groups"
        note = f"The p-value leaves out {counted(left, 'individual')} seen in {seen}."
        blocks = [(np.arange(len(events)), residuals - strata.means(residuals))]
        shuffled = "groups within individuals" if paired else "individuals"
        return cls(blocks, groups.codes, strata, shuffled, (note,) * (left > 0))

    @classmethod
    def _of_bouts(
        cls, bouts: Bouts, group: np.ndarray, quantities: list[Quantity], per_exit: bool
    ) -> "Replicates":
        blocks = []
        for source, own in groupby(quantities, lambda quantity: quantity.source):
            mask = bouts.codes == source
            cells = Strata(np.flatnonzero(mask))
            events, exposure = tally(bouts.take(mask), cells, list(own), per_exit)
            rate = ratio(events.sum(axis=0), exposure.sum(axis=0))
            blocks.append((np.flatnonzero(mask), events - rate * exposure))
        note = "Each group is one individual, so the result is about these individuals only."
        return cls(blocks, group, Strata(bouts.codes), "bouts", (note,))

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
        return pvalues if size > 1 else pvalues * np.nan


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
