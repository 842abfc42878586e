"""The visits that absorbed subjects would have had, borrowed from subjects who went on.

A record stops at death, but a simulated subject may outlive it. Ending the simulation there would
censor exactly those who died. So each such record is continued with the gaps of a donor who was at
a like stage of follow-up, and of another if that donor died too. This redistributes the end of
follow-up to the right, as the Kaplan-Meier estimate does.
"""

import numpy as np

from sojourn.results.records import spread

_DONORS_IN_A_BIN, _MOST_BINS = 40, 400
_MOST_DONORS = 500  # in succession, for one subject
_ANY_GAP, _NO_GAP = -2.0, -1.0


class Continuation:
    """For visits in order of subject and time; `absorbed` and `exact` describe each one's state."""

    def __init__(
        self, subject: np.ndarray, times: np.ndarray, absorbed: np.ndarray, exact: np.ndarray
    ) -> None:
        opens = np.diff(subject, prepend=-1) != 0
        firsts, lasts = np.flatnonzero(opens), np.flatnonzero(np.roll(opens, -1))
        self._record, self._times, self._entry = np.cumsum(opens) - 1, times, times[firsts]
        self._cut_short = absorbed[lasts] & ~absorbed[np.maximum(lasts - 1, firsts)]
        unscheduled = self._cut_short & exact[lasts]
        self._last_visit = lasts - unscheduled
        # The time that the next visit is known to have been further off than.
        self._waited = np.where(unscheduled, times[lasts] - times[self._last_visit], _ANY_GAP)
        self.scheduled = np.delete(np.arange(len(times)), lasts[unscheduled])
        if not self._cut_short.any():
            return
        elapsed = times - self._entry[self._record]
        self._horizon = elapsed.max() * (1 - 1e-9)
        donors = np.flatnonzero(~absorbed)
        gaps = np.where(np.roll(opens, -1), _NO_GAP, np.diff(times, append=0.0))[donors]
        step = max(_DONORS_IN_A_BIN, len(donors) // _MOST_BINS)
        starts = np.unique(np.sort(elapsed[donors])[::step].round(9 - int(np.log10(elapsed.max()))))
        self._edges = starts[1:] - 1e-8 * self._horizon
        self._gaps = np.unique(gaps)
        keys = self._key(elapsed[donors], gaps)
        order = np.argsort(keys, kind="stable")
        self._donors, self._keys = donors[order], keys[order]

    def _key(self, elapsed: np.ndarray, gaps: np.ndarray) -> np.ndarray:
        """Orders donors by stage of follow-up, and within that by their next gap."""
        stage = np.searchsorted(self._edges, elapsed)
        return np.asarray(
            stage * (len(self._gaps) + 1) + np.searchsorted(self._gaps, gaps, "right")
        )

    def draw(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """For each visit of a full schedule: the real one that it is or follows, and its time."""
        rows, times = [self.scheduled], [self._times[self.scheduled]]
        records = np.flatnonzero(self._cut_short)
        anchor, waited = self._times[self._last_visit[records]], self._waited[records]
        for _ in range(_MOST_DONORS):
            if not len(records):
                break
            elapsed = anchor - self._entry[records]
            low, high = (
                np.searchsorted(self._keys, self._key(elapsed, gap), "right")
                for gap in (waited, np.full(len(records), np.inf))
            )
            # With no donor who waited longer, the visit is taken to have been due just then.
            alone = low == high
            due = alone & (waited > 0)
            rows.append(self._last_visit[records[due]])
            times.append((anchor + waited)[due])
            records, anchor, elapsed = records[~alone], anchor[~alone], elapsed[~alone]
            donor = self._donors[rng.integers(low[~alone], high[~alone])]
            giver = self._record[donor]
            taker, offset = spread(self._last_visit[giver] - donor)
            begun = self._times[donor[taker]]
            within = elapsed[taker] + self._times[donor[taker] + offset] - begun < self._horizon
            rows.append(self._last_visit[records[taker[within]]])
            times.append((anchor[taker] + (self._times[donor[taker] + offset + 1] - begun))[within])
            anchor = anchor + (self._times[self._last_visit[giver]] - self._times[donor])
            again = self._cut_short[giver] & (anchor - self._entry[records] < self._horizon)
            records, anchor, waited = records[again], anchor[again], self._waited[giver[again]]
        order = np.argsort(np.concatenate(rows), kind="stable")
        return np.concatenate(rows)[order], np.concatenate(times)[order]
