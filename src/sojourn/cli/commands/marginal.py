from pathlib import Path
from typing import Any

import click

import sojourn as sj
from sojourn.cli import options
from sojourn.cli.output import fit_options, fitted, show
from sojourn.cli.terms import show_with_answers, term_questions


@click.command("marginal")
@click.argument("file", type=options.FILE)
@options.panel
@click.option("--formula", default="~ 1", help="Covariates of prevalence, as in '~ age + sex'.")
@options.gathered(
    "described",
    options.flag(
        "order", type=click.IntRange(0, 2), help="How many waves back matter. Default: 1."
    ),
    options.flag("random_intercept", is_flag=True, default=None, help="One for each subject."),
    options.flag("dependence", metavar="FORMULA", help="Covariates of the log odds ratio."),
    options.flag("event", metavar="STATE", help="The state to model. Default: 1, yes or the last."),
    options.flag(
        "fill", type=click.Choice(["determined", "previous"]), help="Covariates at missing waves."
    ),
    options.flag("step", type=float, help="The time between waves. Default: the commonest gap."),
)
@click.option("--compare", is_flag=True, help="Compare with the transition model instead.")
@term_questions
@options.fitting
@options.as_json
def command(
    file: Path,
    reading: dict[str, Any],
    formula: str,
    described: dict[str, Any],
    compare: bool,
    questions: dict[str, Any],
    fitting: dict[str, Any],
    as_json: bool,
) -> None:
    """Fit Azzalini's model of prevalence over waves.

    \b
    Example:
      sojourn marginal waves.csv --formula "~ age + sex" --order 2 --test-terms
      sojourn marginal waves.csv --formula "~ age + sex" --compare
    """
    if not compare:
        fit = fitted(
            sj.MarginalLogit(formula, **described), sj.read_panel(file, **reading), fitting
        )
        show_with_answers(fit, questions, as_json)
        return
    given = [*described, *(name for name, value in (questions | fitting).items() if value)]
    taken = ("dependence", "event", "step", "weights", "frequency", "cluster")
    if refused := [name for name in given if name not in taken]:
        raise click.UsageError(f"--compare does not take --{refused[0].replace('_', '-')}.")
    chosen = fit_options(fitting)
    comparison = sj.compare_marginal(
        sj.read_panel(file, **reading),
        formula,
        **described,
        weights=chosen["weights"],
        cluster=chosen["cluster"],
    )
    show(comparison.summary(), as_json)
