"""Who is at risk at each event time, and sums over them in linear time."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from sojourn.estimation.kaplan_meier import kaplan_meier
from sojourn.kernels.hazards import risk_totals, sums_at_risk


@dataclass(frozen=True, eq=False)
class RiskSets:
    """Rows in order of stratum and time. Row i is at risk at the event times `first[i]` to
    `last[i] - 1`.
    """

    ages: np.ndarray  # the event times, in order within each stratum
    stratum: np.ndarray  # of each event time
    first: np.ndarray
    last: np.ndarray
    events: np.ndarray  # positions of the rows that end in the event

    @classmethod
    def of(
        cls,
        entry: np.ndarray,
        final: np.ndarray,
        event: np.ndarray,
        stratum: np.ndarray | None = None,
    ) -> "RiskSets":
        """From rows at risk on (entry, final]."""
        events = np.flatnonzero(event)
        if stratum is not None:  # complex numbers sort by their real part first
            entry, final = stratum + 1j * entry, stratum + 1j * final
        ended = final[events]
        ages = ended[np.append(True, ended[1:] != ended[:-1])]
        last = np.cumsum(np.bincount(np.searchsorted(final, ages), minlength=len(final)))
        first, late = np.zeros(len(last), dtype=np.intp), np.flatnonzero(entry >= ages[0])
        first[late] = np.searchsorted(ages, entry[late], side="right")
        if stratum is None:
            return cls(ages, np.zeros(len(ages), dtype=np.intp), first, last, events)
        return cls(ages.imag.copy(), ages.real.astype(np.intp), first, last, events)

    @cached_property
    def at(self) -> np.ndarray:
        """Each event's place among the event times."""
        return self.last[self.events] - 1

    def totals(self, values: np.ndarray) -> np.ndarray:
        """Sums of (columns, rows) over the rows at risk at each event time."""
        values = np.ascontiguousarray(values, dtype=float)
        return np.asarray(risk_totals(values, self.first, self.last, len(self.ages)))

    def while_at_risk(self, steps: np.ndarray) -> np.ndarray:
        """For each row, the sum of `steps` over the event times at which it is at risk."""
        return np.asarray(sums_at_risk(steps, self.stratum, self.first, self.last))


@dataclass(frozen=True, eq=False)
class Subdistribution(RiskSets):
    """Fine and Gray's risk sets. After a competing exit a subject stays in them, weighted by the
    probability of not having been censored since.
    """

    uncensored: np.ndarray = field(kw_only=True)  # K just before each event time
    kept: np.ndarray = field(kw_only=True)  # by row: 1 / K just before a competing exit, else 0

    @classmethod
    def competing(
        cls, final: np.ndarray, event: np.ndarray, other: np.ndarray, weights: np.ndarray
    ) -> "Subdistribution":
        plain = RiskSets.of(np.full(len(final), -np.inf), final, event)
        # Exits at a time leave before its censorings, so those are ranked just after them.
        censored, rank = ~(event | other), 2 * np.unique(final, return_inverse=True)[1]
        before = kaplan_meier(rank + censored, censored, weights=weights).at(rank)
        uncensored = np.empty(len(plain.ages))
        uncensored[plain.at] = before[plain.events]
        kept = np.where(other, 1 / np.maximum(before, 1e-300), 0.0)
        fields = plain.ages, plain.stratum, plain.first, plain.last, plain.events
        return cls(*fields, uncensored=uncensored, kept=kept)

    def totals(self, values: np.ndarray) -> np.ndarray:
        gone = [np.bincount(self.last, row * self.kept, len(self.ages) + 1)[:-1] for row in values]
        return np.asarray(super().totals(values) + self.uncensored * np.cumsum(gone, axis=1))

    def while_at_risk(self, steps: np.ndarray) -> np.ndarray:
        later = np.append(np.cumsum((steps * self.uncensored)[::-1])[::-1], 0.0)
        return np.asarray(super().while_at_risk(steps) + self.kept * later[self.last])


_FEW_POWERS = 24
_MOST_NODES = 64


@dataclass(frozen=True, eq=False)
class Tilted:
    """Risk sets in which row i counts t^power[i] times at the time t, without a row for each time.

    That factor is a short sum of products of a row's part and a time's part: exactly if the powers
    are few, and otherwise by Chebyshev interpolation in the power.
    """

    sets: RiskSets
    by_row: np.ndarray  # (nodes, rows)
    by_time: np.ndarray  # (nodes, times)

    @classmethod
    def of(cls, sets: RiskSets, power: np.ndarray, log_times: np.ndarray) -> "Tilted":
        """`log_times` should be centred."""
        if len(nodes := np.unique(power)) <= _FEW_POWERS:
            return cls(sets, 1.0 * (power == nodes[:, None]), np.exp(np.outer(nodes, log_times)))
        middle, half = (nodes[-1] + nodes[0]) / 2, (nodes[-1] - nodes[0]) / 2
        count = int(np.fmin(12 + 2.5 * half * np.abs(log_times).max(), _MOST_NODES))
        angles, degrees = np.pi * (np.arange(count) + 0.5) / count, np.arange(count)[:, None]
        at_nodes = np.exp(np.outer(middle + half * np.cos(angles), log_times))
        series = (np.where(degrees, 2.0, 1.0) / count * np.cos(degrees * angles)) @ at_nodes
        polynomials = np.polynomial.chebyshev.chebvander((power - middle) / half, count - 1)
        return cls(sets, polynomials.T, series)

    def totals(self, values: np.ndarray) -> np.ndarray:
        pairs = zip(self.by_row, self.by_time, strict=True)
        return np.asarray(sum(self.sets.totals(values * row) * time for row, time in pairs))

    def while_at_risk(self, steps: np.ndarray) -> np.ndarray:
        pairs = zip(self.by_row, self.by_time, strict=True)
        return np.asarray(sum(self.sets.while_at_risk(steps * time) * row for row, time in pairs))
