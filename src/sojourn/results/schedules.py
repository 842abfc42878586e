"""The visits that simulated subjects would have had, borrowed from real subjects.

A record stops at death, but a simulated subject may outlive it. Ending the simulation there would
censor exactly those who died. So each such record is continued with the gaps of a donor who was at
a like stage of follow-up, and of another if that donor died too. This redistributes the end of
follow-up to the right, as the Kaplan-Meier estimate does.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from sojourn.data.intervals import Intervals
from sojourn.data.spans import spread

_DONORS_IN_A_BIN, _MOST_BINS = 40, 400
_MOST_DONORS = 500  # in succession, for one subject
_ANY_GAP, _NO_GAP = -2.0, -1.0


class Planned(NamedTuple):
    """Visits in order of subject and time."""

    row: np.ndarray  # the subject's own real visit that each is, or follows
    times: np.ndarray
    like: np.ndarray  # the real visit, perhaps a donor's, whose kind it has


class Donors:
    """For visits in order of subject and time; `absorbed` and `exact` describe each one's state.

    A donor is of the same `group` as the visit that it serves, if there are groups.
    """

    def __init__(
        self,
        subject: np.ndarray,
        times: np.ndarray,
        absorbed: np.ndarray,
        exact: np.ndarray,
        group: np.ndarray | int = 0,
    ) -> None:
        opens = np.diff(subject, prepend=-1) != 0
        firsts, lasts = np.flatnonzero(opens), np.flatnonzero(np.roll(opens, -1))
        self._record, self._times, self._entry = np.cumsum(opens) - 1, times, times[firsts]
        self._cut_short = absorbed[lasts] & ~absorbed[np.maximum(lasts - 1, firsts)]
        unscheduled = self._cut_short & exact[lasts]
        self._last_visit = lasts - unscheduled
        # The time that the next visit is known to have been further off than.
        self._waited = np.where(unscheduled, times[lasts] - times[self._last_visit], _ANY_GAP)
        self._is_dated = np.isin(np.arange(len(times)), lasts[unscheduled])
        self.scheduled = np.flatnonzero(~self._is_dated)

        elapsed, donors = times - self._entry[self._record], np.flatnonzero(~absorbed)
        self.horizon = max(elapsed.max(), 1e-300) * (1 - 1e-9)
        self._gap = np.where(np.roll(opens, -1), _NO_GAP, np.diff(times, append=0.0))
        # Stages are quantiles within each group, so that none lacks donors.
        places = self._place(elapsed, group)[donors]
        step = max(_DONORS_IN_A_BIN, len(donors) // _MOST_BINS)
        own = np.broadcast_to(group, len(times))[donors]
        starts = [np.unique(np.sort(places[own == g])[::step].round(9))[1:] for g in np.unique(own)]
        self._edges = np.sort(np.concatenate([2.0 * np.unique(own), *starts])) - 1e-8
        self._gaps = np.unique(self._gap[donors])
        keys = self._key(places, self._gap[donors])
        order = np.argsort(keys, kind="stable")
        self._donors, self._keys = donors[order], keys[order]

    def _place(self, elapsed: np.ndarray, group: np.ndarray | int) -> np.ndarray:
        return 2.0 * group + np.minimum(elapsed / self.horizon, 1.0)

    def _key(self, places: np.ndarray, gaps: np.ndarray) -> np.ndarray:
        """Orders donors by group and stage of follow-up, and within those by their next gap."""
        stage = np.searchsorted(self._edges, places)
        return stage * (len(self._gaps) + 1) + np.searchsorted(self._gaps, gaps, "right")

    def _drawn(
        self, places: np.ndarray, waited: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """A donor whose next row came later than `waited`, or -1 if there is none."""
        low, high = (
            np.searchsorted(self._keys, self._key(places, gap), "right")
            for gap in (waited, np.full(len(places), np.inf))
        )
        donor = np.full(len(places), -1)
        donor[low < high] = self._donors[rng.integers(low[low < high], high[low < high])]
        return donor

    def continued(self, rng: np.random.Generator) -> Planned:
        """Everyone's own visits, and more for those whose records were cut short."""
        plans = [Planned(self.scheduled, self._times[self.scheduled], self.scheduled)]
        records = np.flatnonzero(self._cut_short)
        anchor, waited = self._times[self._last_visit[records]], self._waited[records]
        for _ in range(_MOST_DONORS):
            if not len(records):
                break
            elapsed = anchor - self._entry[records]
            donor = self._drawn(self._place(elapsed, 0), waited, rng)
            # With no donor who waited longer, the visit is taken to have been due just then.
            due = (donor < 0) & (waited > 0)
            rows = self._last_visit[records[due]]
            plans.append(Planned(rows, (anchor + waited)[due], rows))
            records, anchor, elapsed, donor = (
                x[donor >= 0] for x in (records, anchor, elapsed, donor)
            )
            giver = self._record[donor]
            taker, offset = spread(self._last_visit[giver] - donor)
            begun, like = self._times[donor[taker]], donor[taker] + offset + 1
            within = elapsed[taker] + self._times[like - 1] - begun < self.horizon
            times = anchor[taker] + (self._times[like] - begun)
            plans.append(
                Planned(self._last_visit[records[taker[within]]], times[within], like[within])
            )
            anchor = anchor + (self._times[self._last_visit[giver]] - self._times[donor])
            again = self._cut_short[giver] & (anchor - self._entry[records] < self.horizon)
            records, anchor, waited = records[again], anchor[again], self._waited[giver[again]]
        row, times, like = map(np.concatenate, zip(*plans, strict=True))
        order = np.argsort(row, kind="stable")
        return Planned(row[order], times[order], like[order])

    def next_visits(
        self, elapsed: np.ndarray, group: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """For visits so long after entry: the gap to the next, below 0 if none, and its kind."""
        places, gaps = self._place(elapsed, group), np.full(len(elapsed), _ANY_GAP)
        like, waiting = np.zeros(len(elapsed), dtype=np.intp), np.arange(len(elapsed))
        while len(waiting):
            donor = self._drawn(places[waiting], gaps[waiting], rng)
            waiting, donor = waiting[donor >= 0], donor[donor >= 0]
            gaps[waiting], like[waiting] = self._gap[donor], donor + (self._gap[donor] > 0)
            waiting = waiting[self._is_dated[like[waiting]]]
        return gaps, like


def gaps_follow_state(intervals: Intervals) -> bool:
    """Whether the time to the next visit, or the probability of having one, goes by the state seen.

    Visits are compared within stages of follow-up, by their ranks as in a Kruskal-Wallis test.
    """
    panel, living = intervals.panel, ~intervals.absorbed
    visits = np.flatnonzero(
        living & (intervals.codes >= 0) & ~(panel.continues & np.roll(~living, -1))
    )
    if len(np.unique(intervals.codes[visits])) < 2:
        return False
    elapsed = panel.times - panel.times[intervals.firsts][np.cumsum(intervals.opens) - 1]
    stage = np.searchsorted(np.quantile(elapsed[visits], np.linspace(0, 1, 21)), elapsed[visits])
    gaps = np.where(panel.continues, np.diff(panel.times, append=0.0), np.inf)[visits]
    ranks = pd.Series(gaps.astype(np.float32)).groupby(stage).rank(pct=True)
    ranks -= ranks.groupby(stage).transform("mean")
    by_state = ranks.groupby(intervals.codes[visits]).agg(["mean", "size"])
    between = float(by_state["mean"] ** 2 @ by_state["size"])
    return between > max((20 + 2 * len(by_state)) * ranks.var(), 1e-9)
