from pathlib import Path
from typing import Any

import click

import sojourn as sj
from sojourn.cli import options
from sojourn.cli import reading as read
from sojourn.cli.fitting import fit_flags, fitted
from sojourn.cli.output import Fitted, FittingCommand
from sojourn.cli.terms import answers, term_questions
from sojourn.notes import warn


@click.command("cox", cls=FittingCommand)
@options.data_files
@read.bouts
@options.formula("'rest ~ age' or 'rest->walk ~ age'")
@options.transitions("Those to fit, as in 'a->b,a->c'.")[1]
@click.option(
    "--ties",
    type=click.Choice(["efron", "breslow"]),
    default="efron",
    show_default=True,
    help="For equal lengths.",
)
@click.option(
    "--clock",
    type=click.Choice(["reset", "forward"]),
    help="The baseline follows each bout's age (default), or the records' own time.",
)
@fit_flags
@term_questions
@options.as_json
def command(
    file: Path,
    reading: dict[str, Any],
    formula: Any,
    transitions: str | None,
    ties: str,
    clock: str | None,
    fitting: dict[str, Any],
    questions: dict[str, Any],
) -> Fitted:
    """Fit a Cox model to each transition of bouts.

    Also tests whether the hazards are proportional.

    \b
    Example:
      sojourn cox bouts.csv --formula "~ treatment + age" --transitions "rest->walk"
    """
    model = sj.Cox(formula, transitions=transitions, ties=ties, clock=clock)
    fit = fitted(model, sj.read_bouts(file, **reading), fitting)
    tests = {}
    if fit.converged:
        try:
            tests["proportional_hazards"] = sj.proportional_hazards_test(fit).summary()
        except sj.ModelError as error:
            warn(str(error))
    return Fitted(fit, **tests, **answers(fit, questions))
