"""Continuous records as visits, so that the checks of prevalence and survival serve them too."""

import numpy as np

from sojourn.checks.visits.observed import Visits
from sojourn.data.bouts import Bouts
from sojourn.data.columns import missing
from sojourn.data.graph import state_index
from sojourn.models.bouts.fit import SemiMarkovFit
from sojourn.results.records import is_among
from sojourn.results.schedules import Donors


class RecordSimulator:
    """Each record up to its first gap, as a visit at every entry and one at its end.

    A simulated record begins as the real one does, with the same time in state and covariates.
    """

    def __init__(self, fit: SemiMarkovFit, bouts: Bouts) -> None:
        self.fit = fit
        opens = np.diff(bouts.record, prepend=-1) != 0
        first = np.flatnonzero(opens)[np.cumsum(opens) - 1]
        gaps = np.cumsum(~bouts.follows)
        rows = np.flatnonzero(
            (gaps == gaps[first]) & ~missing(bouts.table, fit.process_columns)[first]
        )
        opens, known = opens[rows], np.array([state_index(s, fit.states) for s in bouts.states])
        self.table, lasts = bouts.table.take(rows[opens]), rows[np.roll(opens, -1)]
        self._ages = bouts.age[rows[opens]]
        final = known[np.where(bouts.complete, bouts.destination, bouts.codes)[lasts]]
        self.observed = self._visits(
            np.cumsum(opens) - 1,
            bouts.start[rows],
            known[bouts.codes[rows]],
            bouts.stop[lasts],
            final,
        )
        ends = self.observed.take(self.observed.opens | self.observed.closes)
        self._ends = ends
        self._donors = Donors(ends.subject, ends.times, ends.absorbed, ends.absorbed)

    def _visits(
        self,
        record: np.ndarray,
        times: np.ndarray,
        codes: np.ndarray,
        ends: np.ndarray,
        final: np.ndarray,
    ) -> Visits:
        after = np.searchsorted(record, np.arange(len(ends)), side="right")
        record, times, codes = (
            np.insert(entries, after, last)
            for entries, last in ((record, np.arange(len(ends))), (times, ends), (codes, final))
        )
        absorbed = is_among(codes, self.fit.absorbing_states, self.fit.states)
        visits = Visits(
            self.table.take(record), record, times, codes, absorbed, np.ones(len(codes))
        )
        return visits.until_absorbed()

    def draw(self, rng: np.random.Generator) -> Visits:
        fit, first = self.fit, self._ends.take(self._ends.opens)
        rows, times, _ = self._donors.continued(rng)
        ends = times[np.diff(self._ends.subject[rows], append=-1) != 0]
        paths = fit.paths(self.table, first.codes, self._ages, ends - first.times, rng)
        record, codes, entered = paths.entries()
        times = first.times[record] + np.maximum(entered, 0.0)
        return self._visits(record, times, codes, ends, paths.state)
