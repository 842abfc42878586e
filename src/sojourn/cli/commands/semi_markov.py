from pathlib import Path
from typing import Any

import click

import sojourn as sj
from sojourn.cli import options
from sojourn.cli import reading as read
from sojourn.cli.fitting import fit_flags, fitted
from sojourn.cli.output import Fitted, FittingCommand
from sojourn.cli.terms import answers, term_questions


def _by_state(context: Any, parameter: Any, values: tuple[str, ...]) -> Any:
    """One `VALUE` that serves all states, or a repeated `STATE=VALUE`."""
    if len(values) == 1 and "=" not in values[0]:
        return values[0]
    return options.assignments(context, parameter, values)


@click.command("semi-markov", cls=FittingCommand)
@options.data_files
@read.bouts
@click.option(
    "--family",
    multiple=True,
    default=["weibull"],
    callback=_by_state,
    help="weibull (default), exponential, lognormal, loglogistic or gamma; or STATE=FAMILY.",
)
@options.formula("'rest ~ age' or 'rest->walk ~ age'")
@options.gathered(
    "settings",
    options.flag(
        "kind",
        type=click.Choice(["cause_specific", "proportional"]),
        help="A hazard for each transition (default), or for each state.",
    ),
    options.flag(
        "destinations", metavar="FORMULA", help="With proportional: the next state's terms."
    ),
    options.flag(
        "minimum",
        multiple=True,
        metavar="STATE=LENGTH",
        callback=_by_state,
        help="A known shortest length.",
    ),
    options.flag(
        "grid",
        type=click.Choice(["auto", "exact", "nearest", "up"]),
        help="How lengths were rounded.  [default: auto]",
    ),
)
@fit_flags
@term_questions
@options.as_json
def command(
    file: Path,
    reading: dict[str, Any],
    family: Any,
    formula: Any,
    settings: dict[str, Any],
    fitting: dict[str, Any],
    questions: dict[str, Any],
) -> Fitted:
    """Fit a semi-Markov regression to bouts.

    \b
    Example:
      sojourn semi-markov bouts.csv --family weibull --formula "~ treatment"
    """
    model = sj.SemiMarkov(family, formula, **settings)
    fit = fitted(model, sj.read_bouts(file, **reading), fitting)
    return Fitted(fit, **answers(fit, questions))
