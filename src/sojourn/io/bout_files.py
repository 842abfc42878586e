"""Reading bouts from a file."""

import inspect
import os
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sojourn.arguments import ByLabel, Label, Labels
from sojourn.data.bouts import Bouts
from sojourn.data.graph import as_labels, state_index
from sojourn.data.labels import coded, label
from sojourn.data.resolution import on_grid
from sojourn.data.table import Table, origin_of, with_origin
from sojourn.errors import DataError
from sojourn.io import boris
from sojourn.io.files import TableOptions, read_table
from sojourn.wording import counted

_LAYOUT = ("start", "stop", "duration", "time", "epoch")


class BoutFileOptions(TableOptions, total=False):
    """With the options of `Bouts`."""

    id: str | None
    state: str
    start: str | None
    stop: str | None
    duration: str | None
    time: str | None
    end: str | float | None
    epoch: float | None
    resolution: float | None
    tolerance: float | None
    unobserved: Labels
    gap_state: Label | None
    time_unit: str | None
    origin: float | str | None


def read_bouts(
    path: str | os.PathLike[str],
    *,
    keep: Labels = None,
    lump: ByLabel[Labels] | None = None,
    bridge: ByLabel[float] | None = None,
    between: tuple[float, float] | None = None,
    split: ArrayLike | None = None,
    drop_first: bool = False,
    **options: Unpack[BoutFileOptions],
) -> Bouts:
    """Read `Bouts` from a file. Messages then name the file's lines.

    A BORIS export is recognised by its header, and needs no options. A record is then one subject
    in one observation, point events are left out, modifiers are ignored, and the gaps of a
    millisecond that BORIS leaves are closed.

    Parameters
    ----------
    path
        The file.
    keep
        Read only the rows of these states. The time of the others is a gap.
    lump, bridge, between, split, drop_first
        Apply these methods of `Bouts`, in this order. `bridge` is a length by state.
    **options
        Those of `Bouts`, and those of `read_table` for the file's format.

    Returns
    -------
    Bouts
        The records.

    Examples
    --------
    >>> import sojourn as sj
    >>> bouts = sj.read_bouts("sleep.csv", state="stage", epoch=30)  # doctest: +SKIP
    """
    how: dict[str, Any] = dict(options)
    own = {k: how.pop(k) for k in inspect.signature(Bouts).parameters if k in how}
    layout = any(own.get(name) is not None for name in _LAYOUT)
    frame = _table(path, own.get("id", "id"), own.get("state", "state"), how)
    if layout or not boris.is_export(frame):
        # Where rows take their times from each other, removing one would move the rest.
        clocks = {name for name in _LAYOUT if own.get(name) is not None}
        chained = clocks in ({"duration"}, {"epoch"}, {"time"})
        bouts = Bouts(
            _only(frame, own.get("state", "state"), keep, chained, own.get("gap_state")), **own
        )
    else:
        own = {"state": boris.BEHAVIOR, "tolerance": boris.GAP, "time_unit": "seconds", **own}
        bouts = _from_boris(boris.state_events(_only(frame, own["state"], keep), Path(path)), own)
    bouts = bouts.lump(lump) if lump else bouts
    for state, length in (bridge or {}).items():
        bouts = bouts.bridge(state, length)
    bouts = bouts if between is None else bouts.between(*between)
    bouts = bouts if split is None else bouts.split(split)
    return bouts.without_first() if drop_first else bouts


def _table(path: Any, id: str | None, state: str, how: dict[str, Any]) -> pd.DataFrame:
    names = [state] if id is None else [state, id]
    text = [*names, *boris.LABELS]
    either = list(zip(names, (boris.BEHAVIOR, boris.SUBJECT), strict=False))
    try:
        return read_table(path, columns=either, text=text, **how)
    except DataError as error:
        if "no column" not in str(error):
            raise
        # Again, so that the message names only the columns that were asked for.
        return read_table(path, columns=names, text=text, **how)


def _only(
    frame: pd.DataFrame, column: str, keep: Any, chained: bool = False, gap_state: Any = None
) -> pd.DataFrame:
    if keep is None:
        return frame
    codes, labels = coded(Table(frame).column(column))
    kept = np.isin(codes, [state_index(state, labels) for state in as_labels(keep)])
    if chained:
        other = None if gap_state is None else label(gap_state)
        states = np.array([*labels, None], dtype=object)[codes]
        states[~kept & (codes >= 0)] = other
        return frame.assign(**{Table(frame).resolve(column): states})
    note = f"Left out {counted((~kept).sum(), 'row')} of other states."
    return with_origin(frame[kept], notes=(*origin_of(frame).notes, note))


def _from_boris(events: pd.DataFrame, options: dict[str, Any]) -> Bouts:
    """The frame rate gives the resolution, unless events were coded between frames."""
    bouts, step = Bouts(events, **options), boris.frame_length(events)
    if options.get("resolution") is not None or bouts.resolution >= step:
        return bouts
    lengths = (bouts.stop - bouts.start)[bouts.complete]
    if on_grid(lengths, step, 1.5 * boris.GAP).all():
        options["resolution"] = step
        return Bouts(events, **options)
    return bouts
