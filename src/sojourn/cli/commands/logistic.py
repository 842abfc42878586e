from pathlib import Path
from typing import Any

import click

import sojourn as sj
from sojourn.cli import options
from sojourn.cli import reading as read
from sojourn.cli.fitting import fit_flags, fitted
from sojourn.cli.output import Fitted, FittingCommand
from sojourn.cli.terms import answers, term_questions


@click.command("logistic", cls=FittingCommand)
@options.data_files
@click.option("--formula", required=True, help="As in 'disease ~ smoker + age'.")
@options.gathered(
    "described",
    *options.BINARY_OUTCOME,
    options.switch("firth", "Firth's penalty, which is finite under separation."),
)
@click.option("--profile", is_flag=True, help="Add a table of profile limits; see also --limits.")
@click.option("--goodness", is_flag=True, help="Test the fit by its deviance, merging equal rows.")
@term_questions
@fit_flags
@read.table
@options.seed
@options.as_json
def command(
    file: Path,
    formula: str,
    described: dict[str, Any],
    profile: bool,
    goodness: bool,
    questions: dict[str, Any],
    fitting: dict[str, Any],
    reading: dict[str, Any],
    seed: int,
) -> Fitted:
    """Fit a logistic regression to single or grouped outcomes.

    \b
    Example:
      sojourn logistic study.csv --formula "cases ~ smoker + factor(age)" --trials n \\
        --test-terms --trend age --confounding smoker
    """
    from sojourn.summary import Summary

    model = sj.Logistic(formula, **described)
    frame = read.data_for(model, file, reading, fitting.get("cluster"))
    fit, more = fitted(model, frame, fitting), {}
    if profile:
        limits = fit.confint(method="profile").reset_index()
        more["profile"] = Summary("Profile likelihood", tables={"95% CI on log odds": limits})
    if goodness:
        merge = model.trials is None or "frequency" in fitting
        more["goodness"] = sj.deviance_test(fit, merge=merge, seed=seed).summary()
    return Fitted(fit, **more, **answers(fit, questions))
