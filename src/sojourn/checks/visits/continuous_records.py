"""Continuous records as visits, so that the checks of prevalence and survival serve them too."""

import numpy as np

from sojourn.checks.visits.observed import Visits
from sojourn.data.bouts import Bouts
from sojourn.data.columns import missing
from sojourn.data.graph import state_index
from sojourn.models.bouts.fit import SemiMarkovFit
from sojourn.processes.semi_markov.paths import Paths
from sojourn.results.records import is_among
from sojourn.results.schedules import Donors


class RecordSimulator:
    """Each record up to its first gap, as a visit at every entry and one at its end.

    A simulated record begins a bout when the real one begins, and keeps its first covariates.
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
        process = fit.process_from(fit.at_estimate(fit.path(self.table)))
        paths = Paths(first.subject, first.codes, first.times, rng)
        paths.run(process.exits, ends)
        record, codes, entered = paths.entries()
        return self._visits(record, entered, codes, ends, paths.state)
