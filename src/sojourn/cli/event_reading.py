"""The flags that read a file as an event history, where it would otherwise be bouts."""

from pathlib import Path
from typing import Any

import click

import sojourn as sj
from sojourn.cli import reading as read
from sojourn.cli.options import flag, gathered, groups, number_or_column, refuse, several, switch

LAYOUT_FLAGS = ("--events", "--long")
_SHARED = ("id", "state", "start", "stop", "end", "origin", "time_unit", "state_names")


def _events(context: Any, parameter: Any, values: tuple[str, ...]) -> Any:
    if len(values) == 1 and "=" not in values[0]:
        return values[0]
    return groups(context, parameter, values)


# Passes `events` to its command, beside `reading`.
event_flags = gathered(
    "events",
    several(
        "events",
        "STATE=TIME,STATUS",
        "An event history: repeat for each event of a file with one row a subject. Or the one "
        "COLUMN with the state entered at --stop.",
        _events,
    ),
    switch("long", "An event history with a row for each transition, as from mstate or msset."),
    flag("initial", metavar="STATE", help="With --events: the first state, or a column."),
    flag("entry", metavar="TIME", callback=number_or_column, help="With --events: late entry."),
    several("censored", "VALUES", "With --events COLUMN: the values that mean no event."),
    flag(
        "same_time",
        metavar="GAP",
        callback=number_or_column,
        help="Events at one time: how far apart to put them, or 'error'.",
    ),
)

GRAPH = click.option(
    "--transitions", metavar="MOVES", help="With one row a subject: all that can happen."
)


def is_wide(events: dict[str, Any]) -> bool:
    return isinstance(events.get("events"), dict)


def stays(
    file: Path, reading: dict[str, Any], events: dict[str, Any], transitions: str | None = None
) -> Any:
    """An `EventHistory` if the flags describe one, and otherwise `Bouts`."""
    if transitions is not None and not is_wide(events):
        raise click.UsageError("--transitions goes with --events STATE=TIME,STATUS.")
    if not {"events", "long"} & set(events):
        refuse(events, (), "goes with --events")
        return sj.read_bouts(file, **reading)
    refuse(reading, [*_SHARED, *dict(read.FILE_FORMAT)], "does not apply to an event history")
    if "start" in reading:
        reading = reading | {"start": number_or_column(None, None, reading["start"])}
    return sj.read_events(file, transitions=transitions, **events, **reading)


def fitted_data(
    fit: Any,
    file: Path,
    reading: dict[str, Any],
    fitting: dict[str, Any],
    events: dict[str, Any],
    transitions: str | None,
) -> Any:
    """The file as the data of a saved fit."""
    if events or transitions:
        return stays(file, reading, events, transitions)
    if getattr(fit, "stay_word", None) == "stay":
        raise click.UsageError(
            "This fit is of an event history. Give --events or --long, and the other flags that "
            "its file was read with."
        )
    return read.data_for(fit.model, file, read.as_fitted(fit, reading), fitting.get("cluster"))
