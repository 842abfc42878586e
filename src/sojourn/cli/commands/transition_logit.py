from pathlib import Path
from typing import Any

import click

import sojourn as sj
from sojourn.cli import latent_options, model_options, options
from sojourn.cli import reading as read
from sojourn.cli.fitting import fit_flags, fitted
from sojourn.cli.output import Fitted, FittingCommand
from sojourn.cli.terms import answers, term_questions


@click.command("transition-logit", cls=FittingCommand)
@options.data_files
@read.panel
@options.formula()
@options.chain
@options.gathered(
    "terms",
    options.flag("shared", metavar="FORMULA", help="Terms with one effect whatever the origin."),
    latent_options.COVARIATES_AT,
    model_options.ADVANCING,
    options.flag("known_start", is_flag=True, help="For duration: records begin on entry."),
)
@model_options.misclassified_flags
@click.option("--original", is_flag=True, help="Add the Muenz-Rubinstein form: 0->0 and 1->0.")
@term_questions
@fit_flags
@options.as_json
def command(
    file: Path,
    reading: dict[str, Any],
    formula: Any,
    chain: dict[str, Any],
    terms: dict[str, Any],
    misclassified: dict[str, Any],
    original: bool,
    questions: dict[str, Any],
    fitting: dict[str, Any],
) -> Fitted:
    """Regress the transitions between waves on covariates.

    \b
    Example:
      sojourn transition-logit waves.csv --formula "~ age + sex + log(duration)"
    """
    if misclassified:
        if "errors" not in misclassified:
            options.refuse(misclassified, (), "needs --errors")
        given = {name.removeprefix("error_"): value for name, value in misclassified.items()}
        terms["hidden"] = sj.Misclassified(**given)
    fit = fitted(
        sj.TransitionLogit(formula, **chain, **terms), sj.read_panel(file, **reading), fitting
    )
    more = {}
    if original:
        from sojourn.summary import Summary

        table = fit.muenz_rubinstein().replace({"status": {"free": ""}})
        tables = {f"Log odds of {fit.states[0]!r} at the next wave, with 95% CI": table}
        more["original"] = Summary("Muenz-Rubinstein form", tables=tables)
    return Fitted(fit, **more, **answers(fit, questions))
