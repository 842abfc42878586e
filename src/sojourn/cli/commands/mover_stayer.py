from pathlib import Path
from typing import Any

import click

import sojourn as sj
from sojourn.cli import options
from sojourn.cli import reading as read
from sojourn.cli.fitting import fit_flags, fitted
from sojourn.cli.output import Fitted, FittingCommand
from sojourn.cli.paths import plot_option, save_plot, write_table
from sojourn.cli.terms import answers, term_questions


@click.command("mover-stayer", cls=FittingCommand)
@options.data_files
@read.panel
@options.formula()
@options.gathered(
    "form",
    options.transitions(),
    (
        "stayers",
        click.option(
            "--stayer-formula", "stayers", help="Covariates of being a stayer, as in '~ educ'."
        ),
    ),
    options.STEP,
    options.switch("continuous", "For visits at any times."),
    options.switch("generalised", "Continuous, and one can stick in any state."),
    options.flag(
        "frailty",
        metavar="LAW",
        help="Continuous, with a gamma, inverse_gaussian or compound_poisson factor on all rates.",
    ),
    options.EXACT_ENTRY,
    options.FOLLOWED_UNTIL,
)
@click.option("--test", is_flag=True, help="Test against the Markov model.")
@click.option(
    "--replicates", type=click.IntRange(1), help="For --test: bootstrap up to so many panels."
)
@click.option("--diagonal", is_flag=True, help="Tabulate the share still in their first state.")
@plot_option("that table")
@click.option(
    "--posterior-file",
    "posterior",
    type=options.OUTPUT,
    help="Write each subject's posterior as CSV.",
)
@term_questions
@fit_flags
@options.seed
@options.as_json
def command(
    file: Path,
    reading: dict[str, Any],
    formula: Any,
    form: dict[str, Any],
    test: bool,
    replicates: int | None,
    diagonal: bool,
    plot: Path | None,
    posterior: Path | None,
    questions: dict[str, Any],
    fitting: dict[str, Any],
    seed: int,
) -> Fitted:
    """Fit a model in which some never move, or move faster.

    \b
    Examples:
      sojourn mover-stayer jobs.csv --time year --state union --test --diagonal
      sojourn mover-stayer stages.csv --transitions "1->2->3" --frailty gamma
    """
    from sojourn.summary import Summary

    if replicates and not test:
        raise click.UsageError("--replicates goes with --test.")
    model = _model(formula, form)
    panel = sj.read_panel(file, **reading)
    fit = fitted(model, panel, fitting)
    more = {}
    if test:
        more["test"] = sj.stayers_test(fit, replicates=replicates, seed=seed).summary()
    if diagonal or plot:
        table = sj.diagonal_table(panel, fit)
        if diagonal:
            more["diagonal"] = Summary("Share in their first state", {}, {"Since entry": table})
        if plot:
            save_plot(sj.plot_diagonal(table), plot)
    if posterior:
        write_table(fit.posterior().reset_index(allow_duplicates=True), posterior)
    if not isinstance(model, sj.RateFrailty):
        more |= {"stayers": fit.stayers, "movers": fit.movers.to_dict("index")}
    return Fitted(fit, **more, **answers(fit, questions))


def _model(formula: Any, form: dict[str, Any]) -> Any:
    transitions, is_continuous = form.pop("transitions", None), form.pop("continuous", False)
    if family := form.pop("frailty", None):
        options.refuse(form, ["exact_entry", "followed_until"], "does not apply to a frailty")
        return sj.RateFrailty(transitions, formula, family=family, **form)
    if is_continuous or "generalised" in form:
        options.refuse(form, set(form) - {"step"}, "does not apply to continuous time")
        return sj.ContinuousMoverStayer(transitions, formula, **form)
    options.refuse(
        form,
        ["stayers", "step", "exact_entry", "followed_until"],
        "does not apply to discrete time",
    )
    return sj.MoverStayer(formula, transitions=transitions, **form)
