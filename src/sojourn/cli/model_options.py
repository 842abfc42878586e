"""The flags that describe a `MultiState` model, for every command that fits one."""

import functools
import shlex
from pathlib import Path
from typing import Any

import click

from sojourn.cli import model_file, options
from sojourn.cli.fitting import fit_flags
from sojourn.cli.options import Command, column, flag, gathered, several, switch


def _names_or_values(kind: click.ParamType) -> Any:
    """A callback for `a,b` or for `a=1,b=2`."""

    def read(context: Any, parameter: Any, values: Any) -> Any:
        names = options.comma_list(context, parameter, values)
        if not any("=" in name for name in names):
            return names
        pairs = options.assignments(context, parameter, tuple(names))
        return {name: kind(value, parameter, context) for name, value in pairs.items()}

    return read


ADVANCING = several(
    "advancing",
    "COLUMNS",
    "Covariates that grow between visits: 'age', or 'age=0.0833' per unit of time.",
    _names_or_values(click.FLOAT),
)
INITIAL_FORMULA = flag(
    "initial_formula", metavar="FORMULA", help="Covariates of those. Default: the rates'."
)
KNOWN = column("known", "The true state where it is known, or 1 on the rows that have no error.")

_scheme = gathered(
    "scheme",
    options.transitions(),
    options.EXACT_ENTRY,
    switch("exact_times", "Every change is recorded as it happens."),
    column("observation_type", "By row: 1 snapshot, 2 transition, 3 entry."),
    options.CENSORED,
    options.FOLLOWED_UNTIL,
    several("cuts", "TIMES", "Times at which the rates change.", options.number_list),
    ADVANCING,
    several("phases", "STATES", "Phase-type stays: 'ill' or 'ill=3'.", _names_or_values(click.INT)),
    switch("known_start", "With phases: a late record's first sojourn begins with it."),
    switch("late_entry", "With phases: that sojourn has lasted since time 0."),
)
misclassified_flags = gathered(
    "misclassified",
    flag("errors", metavar="PAIRS", help="Possible misreadings, as 'true->observed,a<->b'."),
    flag("error_formula", metavar="FORMULA", help="Covariates on the odds of each error."),
    several(
        "initial",
        "STATES",
        "True first states: 'a=0.9,b=0.1' to fix their probabilities, or 'a,b' to estimate them.",
        _names_or_values(click.FLOAT),
    ),
    INITIAL_FORMULA,
    KNOWN,
    switch("first_known", "First visits have no error."),
)


def multistate(command: Command) -> Command:
    """Add the flags of the model and of its fit. The command gets `model` and `fitting`."""

    @click.option("--model", "model_path", type=options.FILE, help="A TOML file of model settings.")
    @options.formula()
    @_scheme
    @misclassified_flags
    @fit_flags
    @functools.wraps(command)
    def wrapper(
        model_path: Path | None,
        formula: Any,
        scheme: dict[str, Any],
        misclassified: dict[str, Any],
        fitting: dict[str, Any],
        **others: Any,
    ) -> Any:
        if scheme.pop("late_entry", False) and scheme.setdefault("known_start", False):
            raise click.UsageError("Give --known-start or --late-entry, not both.")
        if formula != "~ 1":
            scheme["formula"] = formula
        if "censored" in scheme and set(misclassified) <= {"initial", "initial_formula"}:
            scheme |= misclassified
            if scheme.get("initial") == ["none"]:
                scheme["initial"] = False
        elif misclassified:
            scheme["misclassified"] = {
                name.removeprefix("error_"): value for name, value in misclassified.items()
            }
        in_file = model_file.read_settings(model_path) if model_path else {}
        settings = model_file.merged(in_file, scheme)
        model = model_file.model_from(settings)
        equal, fixed = model_file.constraints_in(settings)
        fitting["equal"] = [*fitting.get("equal", ()), *map(shlex.join, equal)]
        fitting["fixed"] = model_file.merged(fixed, fitting.get("fixed", {}))
        prior = settings.get("prior", {})
        prior = prior if isinstance(prior, dict) else {"*": prior}
        fitting["prior"] = model_file.merged(prior, fitting.get("prior", {}))
        return command(model=model, fitting=fitting, **others)

    return wrapper
