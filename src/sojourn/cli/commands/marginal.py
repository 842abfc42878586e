from pathlib import Path
from typing import Any

import click

import sojourn as sj
from sojourn.cli import options
from sojourn.cli import reading as read
from sojourn.cli.fitting import fit_flags, fit_options, fitted
from sojourn.cli.output import Fitted, FittingCommand
from sojourn.cli.terms import answers, term_questions


@click.command("marginal", cls=FittingCommand)
@options.data_files
@read.panel
@click.option("--formula", default="~ 1", help="Covariates of prevalence, as in '~ age + sex'.")
@options.gathered(
    "described",
    options.flag(
        "order", type=click.IntRange(0, 2), help="How many waves back matter. Default: 1."
    ),
    options.flag("random_intercept", is_flag=True, help="One for each subject."),
    options.flag("dependence", metavar="FORMULA", help="Covariates of the log odds ratio."),
    options.EVENT,
    options.flag(
        "fill", type=click.Choice(["determined", "previous"]), help="Covariates at missing waves."
    ),
    options.STEP,
)
@click.option("--compare", is_flag=True, help="Compare with the transition model instead.")
@term_questions
@fit_flags
@options.as_json
def command(
    file: Path,
    reading: dict[str, Any],
    formula: str,
    described: dict[str, Any],
    compare: bool,
    questions: dict[str, Any],
    fitting: dict[str, Any],
) -> object:
    """Fit Azzalini's model of prevalence over waves.

    \b
    Examples:
      sojourn marginal waves.csv --formula "~ age + sex" --order 2 --test-terms
      sojourn marginal waves.csv --formula "~ age + sex" --compare
    """
    if not compare:
        fit = fitted(
            sj.MarginalLogit(formula, **described), sj.read_panel(file, **reading), fitting
        )
        return Fitted(fit, **answers(fit, questions))
    taken = ("dependence", "event", "step", "weights", "frequency", "cluster")
    options.refuse(described | questions | fitting, taken, "does not go with --compare")
    chosen = fit_options(fitting)
    comparison = sj.compare_marginal(
        sj.read_panel(file, **reading),
        formula,
        **described,
        weights=chosen["weights"],
        cluster=chosen["cluster"],
    )
    return comparison.summary()
