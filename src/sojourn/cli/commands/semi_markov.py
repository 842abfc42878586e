from pathlib import Path
from typing import Any

import click

import sojourn as sj
from sojourn.cli import options
from sojourn.cli import reading as read
from sojourn.cli.event_reading import GRAPH, event_flags, stays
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
@event_flags
@GRAPH
@click.option(
    "--family",
    multiple=True,
    default=["weibull"],
    callback=_by_state,
    help="weibull (default), exponential, gompertz, lognormal, loglogistic, gamma, gengamma or "
    "royston-parmar:DF; or repeat as STATE=FAMILY or 'a->b=FAMILY'.",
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
        "clock",
        type=click.Choice(["reset", "forward"]),
        help="Hazards follow the time in the state (default), or since time 0.",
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
    events: dict[str, Any],
    transitions: str | None,
    family: Any,
    formula: Any,
    settings: dict[str, Any],
    fitting: dict[str, Any],
    questions: dict[str, Any],
) -> Fitted:
    """Fit parametric hazards to bouts or an event history.

    \b
    Example:
      sojourn semi-markov bouts.csv --family weibull --formula "~ treatment"
    """
    model = sj.SemiMarkov(family, formula, **settings)
    fit = fitted(model, stays(file, reading, events, transitions), fitting)
    return Fitted(fit, **answers(fit, questions))
