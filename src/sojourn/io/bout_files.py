"""Reading bouts from a file."""

import inspect
from typing import Any, Unpack

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sojourn.arguments import ByLabel, Label, Labels, check_choice
from sojourn.data import columns
from sojourn.data.bout_layouts import Moment
from sojourn.data.bout_logs import marking_column
from sojourn.data.bouts import Bouts
from sojourn.data.graph import as_labels, state_index
from sojourn.data.labels import coded, label
from sojourn.data.resolution import on_grid
from sojourn.data.states import StateNames, with_names
from sojourn.data.table import Table, noted
from sojourn.errors import DataError
from sojourn.io import boris
from sojourn.io.files import TableOptions, read_table
from sojourn.io.many import Files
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
    marks: str | None
    begin: Moment
    end: Moment
    epoch: float | None
    resolution: float | None
    tolerance: float | None
    unobserved: Labels
    gap_state: Label | None
    time_unit: str | None
    origin: float | str | None
    state_names: StateNames
    ignore: Labels


def read_bouts(
    path: Files,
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
    millisecond that BORIS leaves are closed. With `end="observation"` and a `gap_state`, each
    record runs for the whole length of its media.

    Parameters
    ----------
    path
        A file; or a list, a pattern or a folder, as for `read_table`.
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
    is_boris = not layout and boris.is_export(frame)
    state = own.setdefault("state", boris.BEHAVIOR if is_boris else "state")
    frame = with_names(
        table := Table(frame), table.resolve(state), own.pop("state_names", None)
    ).frame
    own["dates"] = how.get("dates")
    if is_boris:
        bouts = _from_boris(boris.state_events(_only(frame, state, keep)), own)
    else:
        # Where rows take their times from each other, removing one would move the rest.
        clocks = {name for name in _LAYOUT if own.get(name) is not None}
        is_log = clocks == {"time"} and (own.get("marks") or marking_column(table, [state]))
        chained = (
            len(clocks) == 1
            and not is_log
            and not ((clocks <= {"start", "stop"} and table.has("start")) or "start" in clocks)
        )
        bouts = Bouts(_only(frame, state, keep, chained, own.get("gap_state")), **own)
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
        return read_table(path, columns=either, text=text, prepare=boris.as_latest, **how)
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
    return noted(frame[kept], note)


def _from_boris(events: pd.DataFrame, options: dict[str, Any]) -> Bouts:
    """The frame rate gives the resolution, unless events were coded between frames."""
    unit = options["time_unit"] = options.get("time_unit") or "seconds"
    check_choice("time_unit", unit, columns.DAYS_IN)
    size = round(86400 * columns.DAYS_IN[unit])
    events = events.assign(start=events["start"] / size, stop=events["stop"] / size)
    if options.get("end") == "observation":
        begin, end = boris.observed_window(events)
        events = events.assign(**{"record begins": begin / size, "record ends": end / size})
        options = {"begin": "record begins", **options, "end": "record ends"}
    elif isinstance(name := options.get("end"), str) and Table(events).has(name):
        seconds = columns.times(Table(events), name, "seconds").values
        events, options["end"] = events.assign(**{"record ends": seconds / size}), "record ends"
    options = {"tolerance": boris.GAP / size, **options}
    bouts, step = Bouts(events, **options), boris.frame_length(events) / size
    if options.get("resolution") is not None or bouts.resolution >= step:
        return bouts
    lengths = (bouts.stop - bouts.start)[bouts.complete]
    if on_grid(lengths, step, 1.5 * boris.GAP / size).all():
        options["resolution"] = step
        return Bouts(events, **options)
    return bouts
