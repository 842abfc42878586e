"""The flags that describe a `MultiState` model, for every command that fits one."""

import functools
import shlex
from pathlib import Path
from typing import Any

import click

from sojourn.cli import model_file, options
from sojourn.cli.options import Command, flag, gathered


def _names(context: Any, parameter: Any, values: Any) -> list[str] | None:
    return options.comma_list(context, parameter, values) or None


def _cuts(context: Any, parameter: Any, values: Any) -> list[float] | None:
    return options.number_list(context, parameter, values) or None


def _names_or_values(kind: click.ParamType) -> Any:
    """A callback for `a,b` or for `a=1,b=2`."""

    def read(context: Any, parameter: Any, values: Any) -> Any:
        names = options.comma_list(context, parameter, values)
        if not any("=" in name for name in names):
            return names or None
        pairs = options.assignments(context, parameter, tuple(names))
        return {name: kind(value, parameter, context) for name, value in pairs.items()}

    return read


def _codes(context: Any, parameter: Any, values: tuple[str, ...]) -> dict[str, list[str]] | None:
    parts = (text.partition("=") for text in values)
    return {code: options.comma_list(context, parameter, own) for code, _, own in parts} or None


def _several(name: str, metavar: str, callback: Any, help: str) -> tuple[str, Any]:
    return flag(name, multiple=True, metavar=metavar, callback=callback, help=help)


_scheme = gathered(
    "scheme",
    _several("exact_entry", "STATES", _names, "States, such as death, whose entry time is exact."),
    flag("exact_times", is_flag=True, default=None, help="Every change is recorded as it happens."),
    flag("observation_type", metavar="COLUMN", help="By row: 1 snapshot, 2 transition, 3 entry."),
    _several("censored", "CODE=STATES", _codes, "A code for a set of states: 'alive=well,ill'."),
    _several("cuts", "TIMES", _cuts, "Times at which the rates change."),
    _several(
        *("advancing", "COLUMNS", _names_or_values(click.FLOAT)),
        "Covariates that grow between visits: 'age', or 'age=0.0833' per unit of time.",
    ),
    _several(
        "phases", "STATES", _names_or_values(click.INT), "Phase-type stays: 'ill' or 'ill=3'."
    ),
)
_misclassified = gathered(
    "misclassified",
    flag("errors", metavar="PAIRS", help="Possible misreadings, as 'true->observed,a<->b'."),
    flag("error_formula", metavar="FORMULA", help="Covariates on the odds of each error."),
    _several(
        *("initial", "STATES", _names_or_values(click.FLOAT)),
        "True first states: 'a=0.9,b=0.1' to fix their chances, or 'a,b' to estimate them.",
    ),
    flag("known", metavar="COLUMN", help="1 on the rows that have no error."),
    flag("first_known", is_flag=True, default=None, help="First visits have no error."),
)


def multistate(command: Command) -> Command:
    """Add the flags of the model and of its fit. The command gets `model` and `fitting`."""

    @click.option("--model", "model_path", type=options.FILE, help="A TOML file of model settings.")
    @options.transitions
    @options.formula
    @_scheme
    @_misclassified
    @options.fitting
    @functools.wraps(command)
    def wrapper(
        model_path: Path | None,
        transitions: str | None,
        formula: Any,
        scheme: dict[str, Any],
        misclassified: dict[str, Any],
        fitting: dict[str, Any],
        **others: Any,
    ) -> Any:
        if transitions is not None:
            scheme["transitions"] = transitions
        if formula != "~ 1":
            scheme["formula"] = formula
        if misclassified:
            scheme["misclassified"] = {
                name.removeprefix("error_"): value for name, value in misclassified.items()
            }
        in_file = model_file.read_settings(model_path) if model_path else {}
        settings = model_file.merged(in_file, scheme)
        model = model_file.model_from(settings)
        equal, fixed = model_file.constraints_in(settings)
        fitting["equal"] = [*fitting["equal"], *map(shlex.join, equal)]
        fitting["fixed"] = model_file.merged(fixed, fitting["fixed"])
        return command(model=model, fitting=fitting, **others)

    return wrapper
