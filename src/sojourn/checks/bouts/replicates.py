"""What counts as a replicate when groups are compared, and the test that shuffles them."""

from dataclasses import dataclass

import numpy as np

from sojourn.checks.bouts.monte_carlo import MonteCarlo
from sojourn.checks.bouts.strata import Strata
from sojourn.checks.bouts.tallies import Quantity, ratio, tally
from sojourn.data.bouts import Bouts
from sojourn.wording import counted


@dataclass(frozen=True)
class Replicates:
    """Units that are exchangeable within `strata` if the groups do not differ.

    `residuals` (units, quantities) have about equal variances, so that a group of long records
    can be compared with one of short records.
    """

    residuals: np.ndarray
    group: np.ndarray
    strata: Strata
    shuffled: str
    notes: tuple[str, ...]

    @classmethod
    def of(
        cls, bouts: Bouts, group: np.ndarray, quantities: list[Quantity], per_exit: bool
    ) -> "Replicates":
        cells = Strata(bouts.record, group)
        first = cells.members[cells.bounds[:-1]]
        individuals = Strata(bouts.record[first])
        crossed = individuals.peers > 1
        paired = 2 * np.count_nonzero(individuals.sizes > 1) >= len(individuals)
        notes: tuple[str, ...] = ()
        if len(cells) == len(np.unique(group)):
            cells = Strata(np.arange(len(bouts)))
            first = np.flatnonzero(np.isin(bouts.codes, [q.source for q in quantities]))
            used, key, shuffled = first, bouts.codes, "bouts"
            notes = (
                "Each group is one individual, so the result is about these individuals only.",
            )
        else:
            used = np.flatnonzero(crossed == paired)
            first = first[used]
            key = bouts.record if paired else np.zeros(len(bouts))
            shuffled = "groups within individuals" if paired else "individuals"
            if left := len(np.unique(individuals.codes[crossed != paired])):
                seen = "only one group" if paired else "several groups"
                notes = (f"The p-value leaves out {counted(left, 'individual')} seen in {seen}.",)
        events, exposure = (part[used] for part in tally(bouts, cells, quantities, per_exit))
        strata, groups = Strata(key[first]), Strata(group[first])
        if shuffled == "individuals":
            residuals = _between(events, exposure, groups, per_exit)
        elif shuffled == "bouts":
            residuals = events - exposure * ratio(strata.means(events), strata.means(exposure))
        else:
            watched = strata.means(cells.sums(bouts.length)[used])
            residuals = _within(events, exposure, strata, groups, watched)
        residuals = (residuals - strata.means(residuals)).round(10)
        residuals = ratio(residuals, np.linalg.norm(residuals, axis=0))
        return cls(residuals, groups.codes, strata, shuffled, notes)

    def pvalues(self, plan: MonteCarlo) -> np.ndarray:
        """For the residuals' sum of squares between groups: in all, and for each quantity."""
        sizes = np.bincount(self.group)
        if len(sizes) < 2:
            return np.full(1 + self.residuals.shape[1], np.nan)

        def squares(orders: np.ndarray) -> np.ndarray:
            cells = (self.group[orders] + len(sizes) * np.arange(len(orders))[:, None]).ravel()
            sums = [np.bincount(cells, np.tile(column, len(orders))) for column in self.residuals.T]
            each = (np.square(sums).reshape(len(sums), len(orders), -1) @ (1 / sizes)).T
            return np.column_stack([each.sum(axis=1), each])

        return plan.pvalues(
            squares(self.strata.unshuffled())[0],
            lambda count: squares(self.strata.shuffles(count, plan.rng)),
            len(self.group),
        )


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
