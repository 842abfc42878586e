"""The outcome of a risk-factor analysis: one yes or no a row, or events out of trials."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from sojourn.data.binary import as_binary, plain_event
from sojourn.data.columns import missing, numbers
from sojourn.data.labels import is_number
from sojourn.data.table import Table
from sojourn.errors import DataError
from sojourn.notes import left_out, option
from sojourn.wording import listed

_GLANCE = 2000  # rows looked at first, so that a continuous column is refused at once


@dataclass(frozen=True, eq=False)
class Outcomes:
    """The usable rows of `table`. `event` names what `events` counts."""

    table: Table
    events: np.ndarray
    trials: np.ndarray
    event: str
    dropped: tuple[str, ...]

    @classmethod
    def read(
        cls,
        table: Table,
        outcome: str,
        trials: str | None,
        event: str | None,
        needed: Sequence[str] = (),
    ) -> "Outcomes":
        """Leave out, and count, rows that lack the outcome or any of the `needed` columns."""
        dropped = []
        gaps = {name: missing(table, [name]) for name in (outcome, trials, *needed) if name}
        if (lost := np.any(list(gaps.values()), axis=0)).any():
            names = listed(name for name, gap in gaps.items() if gap.any())
            dropped.append(
                left_out(lost.sum(), f"with a missing value of {names}", table.where(lost))
            )
            table = table.take(~lost)
        if not len(table):
            raise DataError(" ".join(["No row is usable.", *dropped]))
        if trials is None:
            codes, labels = outcome_column(
                table, outcome, event, f" If it counts events, give {option('trials')}."
            )
            return cls(
                table, 1.0 * codes, np.ones(len(table)), f"{outcome} = {labels[1]}", tuple(dropped)
            )
        events, sizes = whole_counts(table, outcome), whole_counts(table, trials)
        if (over := events > sizes).any():
            raise DataError(
                f"{outcome!r} exceeds {trials!r} at {table.where(over)}. trials should name the "
                "size of the group: events and non-events together."
            )
        if not 0 < events.sum() < sizes.sum():
            raise DataError(f"{'Every' if events.any() else 'No'} trial has the event {outcome!r}.")
        if (empty := sizes == 0).any():
            dropped.append(left_out(empty.sum(), "with no trials", table.where(empty)))
            table, events, sizes = table.take(~empty), events[~empty], sizes[~empty]
        return cls(table, events, sizes, f"{outcome} out of {trials}", tuple(dropped))


def outcome_column(
    table: Table, name: str, event: str | None, hint: str = ""
) -> tuple[np.ndarray, tuple[str, str]]:
    """`binary_column`, where the alphabet may not choose between two words."""
    codes, labels = binary_column(table, name, event, hint)
    are_words = all(len(label) > 1 and not is_number(label) for label in labels)
    if event is None and are_words and not plain_event(labels) and table.dtype(name) != "category":
        raise DataError(
            f"Either value of {name!r} could be the event. Give {option('event', labels[0])} or "
            f"{option('event', labels[1])}."
        )
    return codes, labels


def binary_column(
    table: Table, name: str, event: str | None, hint: str = ""
) -> tuple[np.ndarray, tuple[str, str]]:
    """A column with no missing values as 0 and 1, and their labels."""
    glance = table.take(np.arange(min(len(table), _GLANCE)))
    if len(glance.coded(name)[1]) > _GLANCE // 20:
        raise DataError(f"{name!r} must have two values, but has hundreds.{hint}")
    return as_binary(table, name, *table.coded(name), event, hint)


def cross_classified(table: Table, columns: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Each row's combination of values, numbered in their order, and one row of each."""
    group = np.zeros(len(table), dtype=np.int64)
    for name in columns:
        if table.dtype(name).kind in "fiub":
            codes = pd.factorize(table.column(name), sort=True)[0]
        else:
            codes = table.coded(name)[0]
        group = pd.factorize(group * (int(codes.max()) + 1) + codes, sort=True)[0]
    examples = np.empty(group.max() + 1, dtype=np.intp)
    examples[group] = np.arange(len(group))
    return group, examples


def whole_counts(table: Table, name: str) -> np.ndarray:
    values = numbers(table, name)
    if (bad := (values < 0) | (values != np.round(values))).any():
        raise DataError(
            f"{name!r} should hold counts, but has {values[bad][0]:g} at {table.where(bad)}."
        )
    return values


def saturated_logliks(events: np.ndarray, trials: np.ndarray) -> np.ndarray:
    """Each group's log-likelihood at its own proportion, without the binomial coefficient."""
    counts = np.array([events, trials - events])
    return np.asarray((counts * np.log(np.where(counts > 0, counts / trials, 1.0))).sum(axis=0))


def log_binomials(events: np.ndarray, trials: np.ndarray) -> np.ndarray:
    from scipy.special import betaln

    return np.asarray(-betaln(events + 1, trials - events + 1) - np.log1p(trials))
