from pathlib import Path
from typing import Any

import click

import sojourn as sj
from sojourn.cli import bout_options, options
from sojourn.cli.output import fitted
from sojourn.cli.terms import show_with_answers, term_questions


@click.command("semi-markov")
@click.argument("file", type=options.FILE)
@bout_options.bouts
@click.option(
    "--family",
    multiple=True,
    default=["weibull"],
    callback=bout_options.by_state,
    help="weibull (default), exponential, lognormal, loglogistic or gamma; or STATE=FAMILY.",
)
@bout_options.formula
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
        callback=bout_options.by_state,
        help="A known shortest length.",
    ),
    options.flag(
        "grid",
        type=click.Choice(["auto", "exact", "nearest", "up"]),
        help="How lengths were rounded.  [default: auto]",
    ),
)
@options.fitting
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
    as_json: bool,
) -> None:
    """Fit a semi-Markov regression to bouts.

    \b
    Example:
      sojourn semi-markov bouts.csv --family weibull --formula "~ treatment"
    """
    model = sj.SemiMarkov(family, formula, **settings)
    show_with_answers(fitted(model, sj.read_bouts(file, **reading), fitting), questions, as_json)
