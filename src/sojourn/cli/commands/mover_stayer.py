from pathlib import Path
from typing import Any

import click

import sojourn as sj
from sojourn.cli import options
from sojourn.cli.figures import figure_path, save_plot
from sojourn.cli.output import fitted, write_table
from sojourn.cli.terms import show_with_answers, term_questions


@click.command("mover-stayer")
@click.argument("file", type=options.FILE)
@options.panel
@options.transitions
@options.formula
@options.gathered(
    "form",
    (
        "stayers",
        click.option(
            "--stayer-formula", "stayers", help="Covariates of being a stayer, as in '~ educ'."
        ),
    ),
    options.flag("step", type=float, help="The time between waves. Default: the usual gap."),
    options.flag("continuous", is_flag=True, default=None, help="For visits at any times."),
    options.flag(
        "generalised",
        is_flag=True,
        default=None,
        help="Continuous, and one can stick in any state.",
    ),
    options.flag(
        "frailty",
        metavar="LAW",
        help="Continuous, with a gamma, inverse_gaussian or compound_poisson factor on all rates.",
    ),
    options.flag("exact_entry", metavar="STATES", help="States whose time of entry is exact."),
)
@click.option("--test", is_flag=True, help="Test against the Markov model.")
@click.option("--diagonal", is_flag=True, help="Tabulate the share still in their first state.")
@click.option(
    "--plot",
    type=options.OUTPUT,
    callback=figure_path,
    help="Draw that table in this PNG, SVG or PDF file.",
)
@click.option(
    "--posterior-file",
    "posterior",
    type=options.OUTPUT,
    help="Write each subject's posterior as CSV.",
)
@term_questions
@options.fitting
@options.seed
@options.as_json
def command(
    file: Path,
    reading: dict[str, Any],
    transitions: str | None,
    formula: Any,
    form: dict[str, Any],
    test: bool,
    diagonal: bool,
    plot: Path | None,
    posterior: Path | None,
    questions: dict[str, Any],
    fitting: dict[str, Any],
    seed: int,
    as_json: bool,
) -> None:
    """Fit a model in which some never move, or move faster.

    \b
    Examples:
      sojourn mover-stayer jobs.csv --time year --state union --test --diagonal
      sojourn mover-stayer stages.csv --transitions "1->2->3" --frailty gamma
    """
    from sojourn.summary import Summary

    model = _model(
        transitions, formula, {name: value for name, value in form.items() if value is not False}
    )
    panel = sj.read_panel(file, **reading)
    fit = fitted(model, panel, fitting)
    more = {"test": sj.stayers_test(fit, seed=seed).summary()} if test else {}
    if diagonal or plot:
        table = sj.diagonal_table(panel, fit)
        if diagonal:
            more["diagonal"] = Summary("Share in their first state", {}, {"Since entry": table})
        if plot:
            save_plot(sj.plot_diagonal(table), plot)
    if posterior:
        write_table(fit.posterior().reset_index(allow_duplicates=True), posterior)
    if as_json and hasattr(fit, "movers"):
        more |= {"stayers": fit.stayers, "movers": fit.movers.to_dict("index")}
    show_with_answers(fit, questions, as_json, **more)


def _model(transitions: str | None, formula: Any, form: dict[str, Any]) -> Any:
    continuous = form.pop("continuous", False) or "generalised" in form or "frailty" in form
    unfit = ["step"] if continuous else ["exact_entry"]
    unfit += ["stayers", "generalised"] * ("frailty" in form)
    if clash := [name for name in unfit if name in form]:
        kind = (
            "a frailty"
            if "frailty" in form
            else f"{'continuous' if continuous else 'discrete'} time"
        )
        name = {"stayers": "stayer_formula"}.get(clash[0], clash[0])
        raise click.UsageError(f"--{name.replace('_', '-')} does not apply to {kind}.")
    if not continuous:
        return sj.MoverStayer(formula, transitions=transitions, **form)
    form["exact_entry"] = options.comma_list(None, None, form.get("exact_entry"))
    if "frailty" in form:
        return sj.RateFrailty(transitions, formula, family=form.pop("frailty"), **form)
    return sj.ContinuousMoverStayer(transitions, formula, **form)
