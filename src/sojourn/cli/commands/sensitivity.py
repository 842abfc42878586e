from pathlib import Path
from typing import Any

import click

import sojourn as sj
from sojourn.cli import options, report_options
from sojourn.cli import reading as read
from sojourn.cli.event_reading import GRAPH, event_flags, fitted_data
from sojourn.cli.fitting import refit_flags, refitted
from sojourn.cli.output import show
from sojourn.cli.paths import plot_option, save_plot, write_table

_QUANTITIES = ["time-in-state", "occupancy", "expected-visits", "passage-probability"]
_QUANTITIES += ["passage-time", "passage-time-if-reached"]
_OF_RATIOS = ("per", "centre")


@click.command("sensitivity")
@click.argument("saved", metavar="FIT", type=options.FILE)
@options.data_files
@click.option(
    "--only",
    multiple=True,
    metavar="ASSUMPTIONS",
    callback=options.comma_list,
    help="Some of time, sojourns, subjects, centres, misreading, prior and influence.",
)
@options.gathered(
    "asked",
    *report_options.ASKED,
    options.flag(
        "quantity", type=click.Choice(_QUANTITIES), help="What to predict. Default: time-in-state."
    ),
    options.several("times", "TIMES", "When to predict, as in '5,10'.", options.number_list),
    options.several("to", "STATES", "For a passage: the states to reach."),
    options.several("set", "NAME=VALUE", "Predict for one subject.", options.settings),
)
@read.panel_or_bouts
@event_flags
@GRAPH
@refit_flags
@options.csv_output
@plot_option("it")
@options.as_json
def command(
    saved: Path,
    file: Path,
    only: list[str],
    asked: dict[str, Any],
    reading: dict[str, Any],
    events: dict[str, Any],
    transitions: str | None,
    fitting: dict[str, Any],
    output: Path | None,
    plot: Path | None,
    as_json: bool,
) -> None:
    """Recompute an answer with each assumption relaxed in turn.

    Give the file and flags that FIT was fitted with. The answer is its hazard or odds ratios; or
    with --times or --scenario, a prediction or contrast averaged over the file's subjects.

    \b
    Examples:
      sojourn sensitivity fit.json visits.csv --per age=10 --centre hospital --plot ratios.png
      sojourn sensitivity fit.json visits.csv --times 10 --from well
      sojourn sensitivity fit.json visits.csv --times 10 --scenario treated=1 --reference treated=0
    """
    data = fitted_data(sj.load(saved), file, reading, fitting, events, transitions)
    fit = refitted(saved, data, fitting)
    question: dict[str, Any] = {"per": asked.get("per")}
    if not set(asked) <= set(_OF_RATIOS):
        options.refuse(set(asked) & {"per"}, (), "goes with the ratios, not with a prediction")
        question = _prediction(fit, asked)
    found = sj.sensitivity(fit, **question, centre=asked.get("centre"), only=only)
    if plot:
        save_plot(sj.plot_sensitivity(found)[0], plot)
    if output:
        write_table(found.table, output)
    parts = ("quantity", "findings", "failed", "table")
    show({name: getattr(found, name) for name in parts} if as_json else found.summary(), as_json)


def _prediction(fit: Any, flags: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `sensitivity`, for the subjects and times that a report would take."""
    from sojourn.processes.process import as_times
    from sojourn.report.asked import Asked
    from sojourn.report.studies.kinds import kind_of_study
    from sojourn.report.studies.risks import Risks
    from sojourn.report.studies.study import StateStudy

    given = report_options.arguments(flags)
    quantity, times = given.pop("quantity", "time_in_state"), given.pop("times", None)
    person, to = given.pop("set", None), given.pop("to", None)
    study = kind_of_study(fit)(fit, Asked(**given).checked(fit))
    if isinstance(study, Risks) and study.asked.scenario:
        allowed = "scenario", "reference", "ratio", "centre"
        options.refuse(flags, allowed, "does not apply to a risk")
        return {"quantity": study.contrast_of}
    if not isinstance(study, StateStudy):
        raise sj.ModelError(f"This fit predicts no states: {fit.title}.")
    outlook, asked = study.outlook, study.asked
    if times is None and not quantity.startswith("passage_time"):
        times = outlook.horizon
    question = outlook.question(as_times(times or float("inf")), outlook.first) | {"average": True}
    if person is not None:
        if outlook.origin is None:
            raise click.UsageError("With --set, say which state the subject starts --from.")
        question = {"times": question["times"], "start": outlook.origin, "newdata": person}
        fit.stated(dict(person))  # which refuses an unknown name
    elif outlook.whom:
        click.echo(outlook.whom, err=True)
    if asked.scenario:
        question |= {"scenario": asked.scenario, "reference": asked.reference, "ratio": asked.ratio}
    return {"quantity": outlook.named(quantity), "to": to, **question}
