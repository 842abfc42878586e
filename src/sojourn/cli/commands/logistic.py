from pathlib import Path
from typing import Any

import click

import sojourn as sj
from sojourn.cli import options
from sojourn.cli.output import fitted
from sojourn.cli.terms import show_with_answers, term_questions


@click.command("logistic")
@click.argument("file", type=options.FILE)
@click.option("--formula", required=True, help="As in 'disease ~ smoker + age'.")
@options.gathered(
    "described",
    options.flag("trials", metavar="COLUMN", help="Group sizes, where the outcome counts events."),
    options.flag(
        "event", metavar="VALUE", help="The outcome to model. Default: 1, yes or the last."
    ),
    options.flag("firth", is_flag=True, help="Firth's penalty, which is finite under separation."),
    options.flag("case_control", is_flag=True, help="Rows were sampled on the outcome."),
)
@click.option("--profile", is_flag=True, help="Add profile-likelihood limits.")
@click.option("--goodness", is_flag=True, help="Test the fit by its deviance, merging equal rows.")
@term_questions
@options.fitting
@options.file_format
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
    how: dict[str, Any],
    seed: int,
    as_json: bool,
) -> None:
    """Fit a logistic regression to single or grouped outcomes.

    \b
    Example:
      sojourn logistic study.csv --formula "cases ~ smoker + factor(age)" --trials n \\
        --test-terms --trend age --confounding smoker
    """
    from sojourn.data.formula import parse
    from sojourn.summary import Summary

    model, parsed = sj.Logistic(formula, **described), parse(formula, response=True)
    labels = [fitting["cluster"]] if fitting.get("cluster", "none") != "none" else []
    frame = sj.read_table(file, columns=[str(parsed.response), *parsed.columns], text=labels, **how)
    fit, more = fitted(model, frame, fitting), {}
    if profile:
        limits = fit.confint(method="profile").reset_index()
        more["profile"] = Summary("Profile likelihood", tables={"95% limits on log odds": limits})
    if goodness:
        merge = model.trials is None or "frequency" in fitting
        more["goodness"] = sj.deviance_test(fit, merge=merge, seed=seed).summary()
    show_with_answers(fit, questions, as_json, **more)
