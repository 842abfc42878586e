from pathlib import Path
from typing import Any

import click

import sojourn as sj
from sojourn.cli import latent_options, model_options, options
from sojourn.cli import reading as read
from sojourn.cli.fitting import fit_flags, fitted
from sojourn.cli.output import Fitted, FittingCommand
from sojourn.cli.terms import answers, term_questions


@click.command("ordinal", cls=FittingCommand)
@options.data_files
@read.panel
@options.formula()
@options.gathered(
    "scale",
    options.several("scale", "STATES", "The states in increasing order: 'home,ward,dead'."),
    options.several("absorbing", "STATES", "The states that are never left."),
    options.flag("partial", metavar="FORMULA", help="Terms with an effect for each threshold."),
    latent_options.COVARIATES_AT,
    options.STEP,
    options.GAPS,
    options.EXACT_ENTRY,
    options.CENSORED,
    options.FOLLOWED_UNTIL,
    model_options.ADVANCING,
)
@term_questions
@fit_flags
@options.as_json
def command(
    file: Path,
    reading: dict[str, Any],
    formula: Any,
    scale: dict[str, Any],
    questions: dict[str, Any],
    fitting: dict[str, Any],
) -> Fitted:
    """Fit proportional odds to moves between ordered states.

    \b
    Example:
      sojourn ordinal daily.csv --scale home,ward,ventilator,dead --absorbing dead \\
        --formula "~ time + treated" --partial "~ time" --save trial.json
    """
    if "scale" not in scale or not isinstance(formula, str):
        raise click.UsageError("List the states in increasing order with --scale, and one formula.")
    model = sj.OrdinalTransition(formula, states=scale.pop("scale"), **scale)
    fit = fitted(model, sj.read_panel(file, **reading), fitting)
    return Fitted(fit, **answers(fit, questions))
