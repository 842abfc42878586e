"""Flags that several commands share, so that they are spelled and read one way."""

import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

Command = Callable[..., Any]
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
OUTPUT = click.Path(dir_okay=False, path_type=Path)

as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")
csv_output = click.option("-o", "--output", type=OUTPUT, help="Write the table to this CSV file.")
seed = click.option(
    "--seed", type=click.IntRange(0), default=0, help="Seed for anything simulated."
)


def gathered(name: str, *options: tuple[str, Any]) -> Callable[[Command], Command]:
    """Add click options, and pass the command those that were given as one dict, `name`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def wrapper(**arguments: Any) -> Any:
            values = {key: arguments.pop(key) for key, _ in options}
            return command(
                **arguments, **{name: {k: v for k, v in values.items() if v is not None}}
            )

        for _, option in reversed(options):
            wrapper = option(wrapper)
        return wrapper

    return decorate


def flag(name: str, **settings: Any) -> tuple[str, Any]:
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


def _formulas(context: Any, parameter: Any, values: tuple[str, ...]) -> Any:
    named = [re.fullmatch(r"([^~]*->[^~]*?)[:=]?\s*(~.*)", text, re.DOTALL) for text in values]
    if values and all(named):
        return {match[1]: match[2] for match in named if match}
    if len(values) > 1:
        raise click.BadParameter("give one formula for all, or 'from->to ~ terms' for each.")
    return values[0] if values else "~ 1"


formula = click.option(
    "--formula",
    multiple=True,
    callback=_formulas,
    help="Covariates, as in '~ age + sex'; or repeat as 'well->ill ~ age' for single transitions.",
)
transitions = click.option(
    "--transitions", help="Allowed moves, as in 'a->b,b->c' or 'a<->b'. Default: the pairs seen."
)


def _list_if_given(context: Any, parameter: Any, values: Any) -> list[str] | None:
    return comma_list(context, parameter, values) if values else None


def _waves(context: Any, parameter: Any, value: str | None) -> Any:
    """`a,b,c` is a list; one word is a stem or a range."""
    return comma_list(context, parameter, value) if value and "," in value else value


def _words(name: str, help: str) -> tuple[str, Any]:
    return flag(name, multiple=True, metavar="WORDS", callback=_list_if_given, help=help)


# The options of `read_table`: alone as `how`, or to spread into another `gathered`.
FILE_FORMAT = (
    flag("sheet", metavar="NAME", help="The sheet of a workbook, by name or number."),
    flag("dates", type=click.Choice(["dmy", "mdy", "ymd"]), help="How to read 03/04/2020."),
    flag("decimal", type=click.Choice([".", ","]), help="The decimal mark, as in 1,234."),
    _words("missing", "More codes for a missing value, as in '-99,unknown'."),
    _words("not_missing", "Words such as NA that are labels here."),
    flag("delimiter", metavar="CHARACTER", help="Default: found from the header."),
    flag("encoding", metavar="NAME", help="For text that is not Unicode or Windows-1252."),
    flag("short_rows", is_flag=True, default=None, help="Rows may leave off their last cells."),
    flag("codes", is_flag=True, default=None, help="Ignore Stata, SPSS or SAS value labels."),
)
file_format = gathered("how", *FILE_FORMAT)

# The arguments of `read_panel`, as `reading`.
panel = gathered(
    "reading",
    flag("id", default="id", metavar="COLUMN", show_default=True, help="The subject."),
    flag("time", default="time", metavar="COLUMN", show_default=True, help="Numbers or dates."),
    flag("state", default="state", metavar="COLUMN", show_default=True, help="The state seen."),
    flag("time_unit", metavar="UNIT", help="For dates: years (default), months, weeks, days..."),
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
    _words("varying", "With --wide: covariates with a column for each wave. Default: all."),
    *FILE_FORMAT,
)

# Options of every fit, as `fitting`. Pass them to `sojourn.cli.output.fitted`.
_FITTING = (
    flag(
        "equal",
        multiple=True,
        metavar="KEYS",
        help="Keys that share a value: 'a->b:x b->c:x' or '*:x'.",
    ),
    flag(
        "fixed", multiple=True, metavar="KEY=VALUE", callback=assignments, help="Hold a parameter."
    ),
    flag("weights", metavar="COLUMN", help="Sampling weights."),
    flag("frequency", metavar="COLUMN", help="Counts of identical subjects."),
    flag(
        "cluster",
        metavar="COLUMN",
        help="Make errors robust to these clusters; 'none' turns off a model's default clustering.",
    ),
)
fitting = gathered("fitting", *_FITTING, flag("save", type=OUTPUT, help="Save the fit as JSON."))
refitting = gathered("fitting", *_FITTING)  # for a fit that is saved already
