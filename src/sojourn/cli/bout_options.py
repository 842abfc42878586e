"""The flags with which every command reads bouts."""

from typing import Any

import click

from sojourn.cli.options import FILE_FORMAT, assignments, comma_list, flag, gathered


def _number_or_column(context: Any, parameter: Any, value: str | None) -> Any:
    try:
        return value if value is None else float(value)
    except ValueError:
        return value


def _list_or_none(context: Any, parameter: Any, values: Any) -> list[str] | None:
    return comma_list(context, parameter, values) or None


def by_state(context: Any, parameter: Any, values: tuple[str, ...]) -> Any:
    """A callback for one `VALUE` that serves all states, or a repeated `STATE=VALUE`."""
    if len(values) == 1 and "=" not in values[0]:
        return values[0]
    return assignments(context, parameter, values)


def _formulas(context: Any, parameter: Any, values: tuple[str, ...]) -> Any:
    named = {
        name.strip(" :="): "~" + terms for name, _, terms in (v.rpartition("~") for v in values)
    }
    if len(named) < len(values) or ("" in named and len(named) > 1):
        raise click.BadParameter("give one formula for all, or one for each state or transition.")
    return named.get("", named or "~ 1")


formula = click.option(
    "--formula",
    multiple=True,
    callback=_formulas,
    help="Covariates, as in '~ group'; or repeat as 'rest ~ group' or 'rest->walk ~ group'.",
)


def _groups(context: Any, parameter: Any, values: tuple[str, ...]) -> Any:
    if bad := [text for text in values if "=" not in text]:
        raise click.BadParameter(f"{bad[0]!r} should look like sleep=N1,N2.")
    pairs = (text.partition("=") for text in values)
    return {name: comma_list(context, parameter, members) for name, _, members in pairs} or None


def _column(name: str, text: str) -> tuple[str, Any]:
    return flag(name, metavar="COLUMN", help=text)


def _states(name: str, text: str) -> tuple[str, Any]:
    return flag(name, multiple=True, metavar="STATES", callback=_list_or_none, help=text)


# The arguments of `read_bouts`, as `reading`. A BORIS export needs none of the columns.
bouts = gathered(
    "reading",
    _column("id", "The record.  [default: id]"),
    _column("state", "The state or act.  [default: state]"),
    _column("start", "When each bout starts.  [default: start]"),
    _column("stop", "When each bout stops.  [default: stop]"),
    _column("duration", "Each bout's length, in place of --stop."),
    _column("time", "When each state begins, or the time of each epoch."),
    flag("end", metavar="TIME", callback=_number_or_column, help="With --time: the record's end."),
    flag("epoch", type=float, metavar="LENGTH", help="Each row is one epoch of this length."),
    flag("resolution", type=float, metavar="STEP", help="The time step; 0 for exact times."),
    flag("tolerance", type=float, metavar="TIME", help="Close gaps and overlaps up to this."),
    _states("unobserved", "Codes that mean out of sight."),
    flag("gap_state", metavar="STATE", help="What went on in gaps.  [default: unobserved]"),
    _states("keep", "Read only these states, which exclude each other."),
    flag("lump", multiple=True, metavar="NEW=A,B", callback=_groups, help="Treat states as one."),
    flag(
        "bridge",
        multiple=True,
        metavar="STATE=LENGTH",
        callback=lambda *given: assignments(*given) or None,
        help="Count shorter bouts as part of the act that they interrupt.",
    ),
    flag("between", type=(float, float), metavar="FROM TO", help="Only this part of each record."),
    flag(
        "split", metavar="TIMES", callback=_list_or_none, help="Cut here, to make a column period."
    ),
    flag(
        "drop_first", is_flag=True, default=None, help="Leave out bouts whose start was not seen."
    ),
    flag("time_unit", metavar="UNIT", help="For dates and clock times: seconds, minutes, days..."),
    *FILE_FORMAT,
)
