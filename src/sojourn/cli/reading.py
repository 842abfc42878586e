"""The flags that say how to read a file, and the reading of it for each kind of model."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

import sojourn as sj
from sojourn.cli.options import (
    NO_COLUMN,
    assignments,
    column,
    comma_list,
    flag,
    gathered,
    groups,
    number_or_column,
    refuse,
    several,
    switch,
)


def _waves(context: Any, parameter: Any, value: str | None) -> Any:
    """`a,b,c` is a list; one word is a stem or a range."""
    return comma_list(context, parameter, value) if value and "," in value else value


def _column_or_none(name: str, help: str) -> tuple[str, Any]:
    def chosen(context: Any, parameter: Any, value: str | None) -> Any:
        return NO_COLUMN if value == "none" else value

    return flag(name, metavar="COLUMN", callback=chosen, help=help)


def _missing(context: Any, parameter: Any, values: tuple[str, ...]) -> dict[str, list[str]]:
    """In `-9,age=-99,999`, the first code is for every column and the others are for age."""
    codes: dict[str, list[str]] = {}
    for text in values:
        name = "*"
        for part in comma_list(context, parameter, text):
            named, _, code = part.partition("=") if "=" in part[1:] else (name, "", part)
            codes.setdefault(name := named.strip(), []).append(code.strip())
    return codes


def _state_names(context: Any, parameter: Any, values: tuple[str, ...]) -> dict[str, str]:
    pairs = (part.partition("=") for part in comma_list(context, parameter, values))
    return {code.strip(): name.strip() or code.strip() for code, _, name in pairs}


_STATE_NAMES = several(
    "state_names", "CODE=NAME", "Names for the states, in order: '1=well,2=ill'.", _state_names
)

# The arguments of `read_table`, `read_panel` and `read_bouts`.
FILE_FORMAT = (
    flag("sheet", metavar="NAME", help="The sheet of a workbook, by name or number."),
    flag("dates", type=click.Choice(["dmy", "mdy", "ymd"]), help="How to read 03/04/2020."),
    flag("decimal", type=click.Choice([".", ","]), help="The decimal mark, as in 1,234."),
    several(
        "missing", "CODES", "More codes for a missing value: '-99,lost' or 'age=999'.", _missing
    ),
    several("not_missing", "WORDS", "Words such as NA, or values such as 999, that are data."),
    flag("delimiter", metavar="CHARACTER", help="Default: found from the header."),
    flag("encoding", metavar="NAME", help="For text that is not Unicode or Windows-1252."),
    switch("short_rows", "Rows may leave off their last cells."),
    switch("codes", "Ignore Stata, SPSS or SAS value labels."),
)
_PANEL = (
    _column_or_none("id", "The subject; 'none' if there is one.  [default: id]"),
    _column_or_none("time", "Numbers or dates; 'none' for row order.  [default: time]"),
    column("state", "The state seen.  [default: state]"),
    flag("time_unit", metavar="UNIT", help="For dates: years (default), months, weeks, days..."),
    flag("ties", type=click.Choice(["first", "last"]), help="Which of two rows at one time holds."),
    _STATE_NAMES,
    flag(
        "wide",
        metavar="COLUMNS",
        callback=_waves,
        help="A column of states for each wave: 'y1,y2,y3', 'y1..y3' or the stem 'y'.",
    ),
    flag(
        "wave_times",
        metavar="TIMES",
        callback=_waves,
        help="With --wide: the waves' times, as in '0,2,5', or their columns.",
    ),
    several(
        "varying", "WORDS", "With --wide: covariates with a column for each wave. Default: all."
    ),
)
_BOUTS = (  # a BORIS export needs none of the columns
    _column_or_none("id", "The record; 'none' if there is one.  [default: id]"),
    column("state", "The state or act.  [default: state]"),
    column("start", "When each bout starts.  [default: start]"),
    column("stop", "When each bout stops.  [default: stop]"),
    column("duration", "Each bout's length, in place of --stop."),
    column("time", "When each state begins, or the time of each epoch."),
    column("marks", "With --time: whether each row starts or stops its state."),
    flag("begin", metavar="TIME", callback=number_or_column, help="When each record begins."),
    flag(
        "end",
        metavar="TIME",
        callback=number_or_column,
        help="When each record ends: a time, a date, a column or, for BORIS, 'observation'.",
    ),
    _STATE_NAMES,
    several("ignore", "COLUMNS", "Columns that do not say how a bout ended, despite their look."),
    flag("epoch", type=float, metavar="LENGTH", help="Each row is one epoch of this length."),
    flag("resolution", type=float, metavar="STEP", help="The time step; 0 for exact times."),
    flag(
        "origin",
        metavar="TIME",
        callback=number_or_column,
        help="When first stays began: a time or a column.",
    ),
    flag("tolerance", type=float, metavar="TIME", help="Close gaps and overlaps up to this."),
    several("unobserved", "STATES", "Codes that mean out of sight."),
    flag("gap_state", metavar="STATE", help="What went on in gaps.  [default: unobserved]"),
    several("keep", "STATES", "Read only these states, which exclude each other."),
    several("lump", "NEW=A,B", "Treat states as one.", groups),
    several(
        "bridge",
        "STATE=LENGTH",
        "Count shorter bouts as part of the act that they interrupt.",
        assignments,
    ),
    flag("between", type=(float, float), metavar="FROM TO", help="Only this part of each record."),
    several("split", "TIMES", "Cut here, to make a column period."),
    switch("drop_first", "Leave out bouts whose start was not seen."),
    flag("time_unit", metavar="UNIT", help="For dates and clock times: seconds, minutes, days..."),
)
ONLY_FOR_BOUTS = {name: option for name, option in _BOUTS if name not in dict(_PANEL)}

# Each passes `reading` to its command.
table = gathered("reading", *FILE_FORMAT)
panel = gathered("reading", *_PANEL, *FILE_FORMAT)
bouts = gathered("reading", *_BOUTS, *FILE_FORMAT)
panel_or_bouts = gathered("reading", *_PANEL, *ONLY_FOR_BOUTS.items(), *FILE_FORMAT)
# Where --start is the state that a prediction starts in.
beside_a_start = gathered(
    "reading",
    *_PANEL,
    *(item for item in ONLY_FOR_BOUTS.items() if item[0] != "start"),
    column("start_column", "When each bout or interval starts.  [default: start]"),
    *FILE_FORMAT,
)

counts = click.option(
    "--counts", is_flag=True, help="FILE is a table of counts: a row for each state moved from."
)


@contextmanager
def with_start_column(reading: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The flags of `beside_a_start` under the library's names, while messages keep to the flags."""
    flags = click.get_current_context().meta["flags"]
    flags["start"], usual = flags["start_column"], flags["start"]
    try:
        yield {name.removesuffix("_column"): value for name, value in reading.items()}
    finally:
        flags["start"] = usual


def file_format(reading: dict[str, Any]) -> dict[str, Any]:
    return {name: reading[name] for name, _ in FILE_FORMAT if name in reading}


def records(file: Path, reading: dict[str, Any], are_bouts: bool) -> Any:
    """A `Panel` or `Bouts`. A flag that is only for the other is refused."""
    own, kind = (_BOUTS, "bouts") if are_bouts else (_PANEL, "visits")
    refuse(reading, dict(own + FILE_FORMAT), f"does not apply to {kind}")
    return (sj.read_bouts if are_bouts else sj.read_panel)(file, **reading)


def panel_or_counts(file: Path, reading: dict[str, Any], are_counts: bool) -> Any:
    if not are_counts:
        return sj.read_panel(file, **reading)
    refuse(reading, dict(FILE_FORMAT), "does not apply with --counts")
    return sj.read_matrix(file, **reading)


def data_for(model: Any, file: Path, reading: dict[str, Any], cluster: str | None = None) -> Any:
    """The file as the kind of data that `model` fits."""
    from sojourn.formulas.parsing import parse

    if isinstance(model, sj.MoveCounts):
        raise sj.ModelError("Counts of moves are tested and compared by `sojourn move-counts`.")
    if isinstance(model, sj.Logistic):
        parsed = parse(model.formula, response=True)
        columns = [str(parsed.response), *parsed.columns]
    elif isinstance(model, sj.ExponentialMixture) and model.column is not None:
        columns = [model.column]
    else:
        are_bouts = isinstance(model, sj.SemiMarkov | sj.Cox | sj.FineGray | sj.ExponentialMixture)
        return records(file, reading, are_bouts)
    refuse(reading, dict(FILE_FORMAT), "does not apply to a plain table")
    labels = [] if cluster in (None, "none") else [name.strip() for name in str(cluster).split(",")]
    return sj.read_table(file, columns=columns, text=labels, **reading)


def as_fitted(fit: Any, reading: dict[str, Any]) -> dict[str, Any]:
    """`reading`, with the columns that the fit remembers for any that no flag names."""
    fields = {"id": "subject", "state": "outcome"}
    known = {flag: getattr(fit, field, None) for flag, field in fields.items()}
    if isinstance(fit.model, sj.MultiState) or fit.clock.step:
        known["time"] = fit.clock.time
    return {flag: name for flag, name in known.items() if isinstance(name, str)} | reading
