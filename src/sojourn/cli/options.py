"""Flags that several commands share, so that they are spelled and read one way."""

import functools
import glob
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

Command = Callable[..., Any]
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
OUTPUT = click.Path(dir_okay=False, path_type=Path)


class _DataPath(click.Path):
    """A file, a folder, or a pattern that the shell has not expanded."""

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        if not os.path.exists(value) and (found := glob.glob(str(value), recursive=True)):
            return tuple(map(Path, sorted(found)))
        return super().convert(value, param, ctx)


def _one_or_several(context: Any, parameter: Any, values: Any) -> Any:
    if not values or (len(values) == 1 and isinstance(values[0], Path)):
        return values[0] if values else None
    return tuple(path for own in values for path in (own if isinstance(own, tuple) else [own]))


data_files = click.argument(
    "file",
    nargs=-1,
    required=True,
    metavar="FILE...",
    type=_DataPath(exists=True, path_type=Path),
    callback=_one_or_several,
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")
csv_output = click.option("-o", "--output", type=OUTPUT, help="Write the table to this CSV file.")
seed = click.option(
    "--seed", type=click.IntRange(0), default=0, help="Seed for anything simulated."
)


NONE = object()  # from a callback: an empty list that was asked for, and so is not a default
NO_COLUMN = object()  # likewise for None


def gathered(name: str, *options: tuple[str, Any]) -> Callable[[Command], Command]:
    """Add click options, and pass the command those that were given as one dict, `name`.

    The library's defaults then stand for the others.
    """

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def wrapper(**arguments: Any) -> Any:
            values = {key: arguments.pop(key) for key, _ in options}
            given: dict[str, object] = {
                k: [] if v is NONE else None if v is NO_COLUMN else v
                for k, v in values.items()
                if v or type(v) in (int, float, str)
            }
            return command(**arguments, **{name: given})

        for _, option in reversed(options):
            wrapper = option(wrapper)
        return wrapper

    return decorate


def flag(name: str, /, **settings: Any) -> tuple[str, Any]:
    """An option for `gathered`."""
    return name, click.option("--" + name.replace("_", "-"), name, **settings)


def comma_list(context: Any, parameter: Any, values: Any) -> list[str]:
    """A callback that splits `a,b`, for a flag that may also be repeated."""
    texts = [values] if isinstance(values, str) else values or []
    return [part.strip() for text in texts for part in text.split(",") if part.strip()]


def number_list(context: Any, parameter: Any, values: Any) -> list[float]:
    return [
        click.FLOAT(text, parameter, context) for text in comma_list(context, parameter, values)
    ]


def assignments(context: Any, parameter: Any, values: tuple[str, ...]) -> dict[str, str]:
    """A callback for a repeated `NAME=VALUE`."""
    if bad := [text for text in values if "=" not in text]:
        raise click.BadParameter(f"{bad[0]!r} should look like NAME=VALUE.")
    return {name.strip(): value.strip() for name, _, value in (v.rpartition("=") for v in values)}


def settings(context: Any, parameter: Any, values: tuple[str, ...]) -> dict[str, str]:
    """Like `assignments`, for a column and a level, which may itself hold an `=`."""
    assignments(context, parameter, values)
    return {name.strip(): value.strip() for name, _, value in (v.partition("=") for v in values)}


def groups(context: Any, parameter: Any, values: tuple[str, ...]) -> dict[str, list[str]]:
    """A callback for a repeated `NAME=A,B`."""
    if bad := [text for text in values if "=" not in text]:
        raise click.BadParameter(f"{bad[0]!r} should look like {parameter.metavar}.")
    pairs = (text.partition("=") for text in values)
    return {name: comma_list(context, parameter, members) for name, _, members in pairs}


def several(name: str, metavar: str, help: str, callback: Any = comma_list) -> tuple[str, Any]:
    """A `flag` that can be repeated."""
    return flag(name, multiple=True, metavar=metavar, callback=callback, help=help)


def column(name: str, help: str) -> tuple[str, Any]:
    return flag(name, metavar="COLUMN", help=help)


def switch(name: str, help: str) -> tuple[str, Any]:
    return flag(name, is_flag=True, help=help)


def refuse(given: Iterable[str], allowed: Iterable[str], reason: str) -> None:
    """A usage error for the first of the flags `given` that is not `allowed`."""
    if others := sorted(set(given) - set(allowed)):
        raise click.UsageError(f"{flags_of(click.get_current_context())[others[0]]} {reason}.")


def flags_of(context: click.Context) -> dict[str, str]:
    """The command's flags, by the names of the library's arguments."""
    own = context.command.get_params(context)
    return {str(p.name): p.opts[-1] for p in own if isinstance(p, click.Option)}


def _formulas(context: Any, parameter: Any, values: tuple[str, ...]) -> Any:
    named = {
        name.strip(" :="): "~" + terms for name, _, terms in (v.rpartition("~") for v in values)
    }
    if len(named) < len(values) or ("" in named and len(named) > 1):
        raise click.BadParameter("give one formula for all, or one for each transition named.")
    return named.get("", named or "~ 1")


def formula(example: str = "'well->ill ~ age'") -> Any:
    help = f"Covariates, as in '~ age + sex'; or repeat as {example} for single transitions."
    return click.option("--formula", multiple=True, callback=_formulas, help=help)


def transitions(help: str = "Allowed moves, as in 'a->b,b->c' or 'a<->b'.") -> tuple[str, Any]:
    return flag("transitions", metavar="MOVES", help=f"{help} Default: those seen.")


def _increments(context: Any, parameter: Any, values: tuple[str, ...]) -> Any:
    if values == ("auto",):
        return "auto"
    return assignments(context, parameter, values)


PER = several("per", "COLUMN=STEP", "Ratios for this rise, as in age=10; or auto.", _increments)


def number_or_column(context: Any, parameter: Any, value: str | None) -> Any:
    try:
        return value if value is None else float(value)
    except ValueError:
        return value


def _states_or_none(context: Any, parameter: Any, values: tuple[str, ...]) -> Any:
    states = comma_list(context, parameter, values)
    return NONE if states == ["none"] else states


def _codes(context: Any, parameter: Any, values: tuple[str, ...]) -> dict[str, list[str]]:
    return groups(context, parameter, tuple(v if "=" in v else v + "=" for v in values))


STEP = flag("step", type=float, help="The time between waves. Default: the commonest gap.")
GAPS = flag("gaps", type=click.Choice(["sum", "drop"]), help="Sum over missed waves, or drop them.")
EXACT_ENTRY = several(
    "exact_entry",
    "STATES",
    "States, such as death, whose entry time is exact; or 'none'.",
    _states_or_none,
)
FOLLOWED_UNTIL = flag(
    "followed_until",
    metavar="TIME",
    callback=number_or_column,
    help="How long survivors are known to have lived: a time or a column.",
)
CENSORED = several(
    "censored",
    "CODE[=STATES]",
    "A code for a set of states: 'alive=well,ill'. Alone, it is any state that can be left.",
    _codes,
)
FREQUENCY = column("frequency", "Counts of identical subjects.")
EVENT = flag("event", metavar="VALUE", help="The outcome to model. Default: 1, yes or the last.")
BINARY_OUTCOME = (
    column("trials", "Group sizes, where the outcome counts events."),
    EVENT,
    switch("case_control", "Rows were sampled on the outcome."),
)
chain = gathered(
    "chain",
    transitions("The moves allowed in one step, as in 'a->b,b->c' or 'a<->b'."),
    flag("order", type=int, help="How many past states the next depends on."),
    STEP,
    GAPS,
    EXACT_ENTRY,
    CENSORED,
    FOLLOWED_UNTIL,
)
