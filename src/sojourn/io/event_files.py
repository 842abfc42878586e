"""Reading an event history from a file."""

import inspect
from collections.abc import Mapping
from typing import Any, Unpack

from sojourn.arguments import ByLabel, Label, Labels, Transitions
from sojourn.data.event_history import EventHistory
from sojourn.data.event_layouts import LONG_COLUMNS, EventColumns
from sojourn.data.graph import competing_risks
from sojourn.data.states import StateNames
from sojourn.errors import ModelError
from sojourn.io.files import Files, TableOptions, read_table
from sojourn.notes import option
from sojourn.wording import quoted


class EventFileOptions(TableOptions, total=False):
    """With the options of `EventHistory` and of its layouts."""

    id: str | None
    start: str | float | None
    stop: str
    state: str | None
    to: str
    status: str
    initial: Label
    entry: str | float
    end: str | None
    censored: Labels
    state_names: StateNames
    origin: str | float | None
    same_time: str | float
    time_unit: str | None


def read_events(
    path: Files,
    events: str | ByLabel[EventColumns] = "event",
    transitions: Transitions | None = None,
    *,
    long: bool = False,
    **options: Unpack[EventFileOptions],
) -> EventHistory:
    """Read an `EventHistory` from a file. Messages then name the file's lines.

    Parameters
    ----------
    path
        The file.
    events
        With a row for each interval, the column of the state entered. With a row for each subject,
        the columns of each event, as for `EventHistory.from_wide`.
    transitions
        With a row for each subject, those that can happen. One event needs none.
    long
        The file has a row for each transition at risk, as mstate and Stata's msset write.
    **options
        Those of the layout, and those of `read_table` for the file's format.

    Returns
    -------
    EventHistory
        The stays.

    Examples
    --------
    >>> import sojourn as sj
    >>> history = sj.read_events("trial.csv", {"dead": ("days", "status")})  # doctest: +SKIP
    """
    how: dict[str, Any] = dict(options)
    own = {name: how.pop(name) for name in list(how) if name not in TableOptions.__annotations__}
    if "event" in own:
        raise ModelError(f"For a file, give that column as {option('events', own['event'])}.")
    make: Any = EventHistory.from_long if long else EventHistory
    arguments: tuple[object, ...] = ()
    wanted: list[str | tuple[str, ...]]
    if isinstance(events, Mapping):
        if transitions is None and len(events) > 1:
            raise ModelError(f"Say which events can follow which, with {option('transitions')}.")
        graph = transitions or competing_risks(own.get("initial", "entry"), list(events))
        make, arguments, layout = EventHistory.from_wide, (graph, events), "one row a subject"
        wanted = [
            n for names in events.values() for n in ([names] if isinstance(names, str) else names)
        ]
    elif transitions is not None:
        raise ModelError("The rows give the transitions, unless there is one row a subject.")
    elif long:
        layout, wanted = "the long layout", [own.get("to") or tuple(n[1] for n in LONG_COLUMNS)]
    else:
        layout, wanted = "one row an interval", [events, own.get("stop", "stop")]
        own["event"] = events
    if unused := [name for name in own if name not in inspect.signature(make).parameters]:
        raise ModelError(f"{quoted(unused)} does not apply to an event history with {layout}.")
    labels = [own.get("id", "id"), own.get("event"), own.get("state"), own.get("to")]
    frame = read_table(path, columns=wanted, labels=[name for name in labels if name], **how)
    history: EventHistory = make(frame, *arguments, **own)
    return history
