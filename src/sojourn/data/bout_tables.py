"""Bouts as a frame, as a panel of visits, and as a summary."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from sojourn.data import overview
from sojourn.data.labels import categorical
from sojourn.data.matrices import printable
from sojourn.data.panel import Panel
from sojourn.data.spans import counting
from sojourn.errors import ModelError
from sojourn.summary import Summary

if TYPE_CHECKING:
    from sojourn.data.bouts import Bouts

MOST_VISITS = 30_000_000


def with_covariates(bouts: "Bouts", which: np.ndarray, labels: Any, **times: Any) -> pd.DataFrame:
    """Rows with the ids and covariates of the bouts `which`."""
    table, ids = bouts.table.take(which), bouts.records[bouts.record[which]]
    own = pd.DataFrame({bouts.id: ids, bouts.state: labels, **times})
    others = table.frame.drop(columns=[*own, *bouts.time_columns], errors="ignore")
    others = others.take(table.positions()).reset_index(drop=True)
    return pd.concat([own, others], axis=1).assign(**table.derived)


def _labels(bouts: "Bouts", codes: np.ndarray) -> Any:
    return categorical(codes, bouts.states)


def bout_frame(bouts: "Bouts") -> pd.DataFrame:
    ends = np.flatnonzero(bouts.complete & ~np.roll(bouts.follows, -1))
    which = np.insert(np.arange(len(bouts)), ends + 1, ends)
    codes = np.insert(bouts.codes, ends + 1, bouts.destination[ends])
    start = np.insert(bouts.start, ends + 1, bouts.stop[ends])
    return with_covariates(bouts, which, _labels(bouts, codes), start=start, stop=bouts.stop[which])


def sampled(bouts: "Bouts", every: float) -> Panel:
    opening = bouts.start[np.searchsorted(bouts.record, bouts.record)]
    goes_on = (np.diff(bouts.record, append=-1) == 0) & (np.roll(bouts.start, -1) == bouts.stop)
    # A censored bout still holds at its stop, unless that is only the end of its last epoch.
    holds = ~bouts.complete & ~goes_on & (not bouts.resolution)
    slack = max(bouts.noise, bouts.resolution / 8) / every
    first = np.ceil((bouts.start - opening) / every - slack)
    count = np.ceil((bouts.stop - opening) / every + np.where(holds, slack, -slack)) - first
    if count.sum() > MOST_VISITS:
        raise ModelError(f"That would make over {MOST_VISITS:,} visits. Sample less often.")
    count = count.astype(np.intp)
    which = np.repeat(np.arange(len(count)), count)
    time = opening[which] + every * (first[which] + counting(count))
    ends = np.flatnonzero(bouts.complete & ~np.isin(bouts.destination, bouts.codes))
    codes = np.concatenate([bouts.codes[which], bouts.destination[ends]])
    which, time = np.concatenate([which, ends]), np.concatenate([time, bouts.stop[ends]])
    frame = with_covariates(bouts, which, _labels(bouts, codes), time=time)
    return Panel(frame, id=bouts.id, time="time", state=bouts.state, time_unit=bouts.time_unit)


def described(bouts: "Bouts", rows: "Bouts", covariates: Iterable[str] | None) -> Summary:
    """`rows` are the bouts before they were merged, in which covariates can still change."""
    size = len(bouts.states)
    time = np.bincount(bouts.codes, bouts.length, size)
    lengths = pd.Series(bouts.final_age[bouts.complete]).groupby(bouts.codes[bouts.complete])
    by_state = pd.DataFrame(
        {
            "state": bouts.states,
            "bouts": np.bincount(bouts.codes, minlength=size),
            "censored": np.bincount(bouts.codes[~bouts.complete], minlength=size),
            "time": time,
            "share": time / time.sum(),
        }
    ).join(lengths.agg(["min", "median", "mean", "max"]))
    own = np.unique(bouts.record, return_inverse=True)[1]
    spreads = {
        "bouts per record": np.bincount(own),
        "time per record": np.bincount(own, bouts.length),
    }
    others = bouts.id, bouts.state, *bouts.time_columns
    columns, faults = overview.covariates(rows.table, rows.record, covariates, others)
    return Summary(
        "Bouts",
        facts={"records": bouts.n_records, "bouts": len(bouts), "time": float(time.sum())},
        tables={
            "Follow-up": overview.quartiles(spreads),
            "States, and lengths of complete bouts": by_state,
            "Transitions": printable(bouts.transition_counts()),
            "Covariates": columns,
        },
        problems=faults,
        notes=bouts.notes,
    )
