from pathlib import Path

import click

import sojourn as sj
from sojourn.cli import options, report_options
from sojourn.cli.output import show, show_fit


@click.command("demo")
@report_options.output("sojourn-demo.html")
@report_options.export
@options.as_json
def command(output: Path, export: Path | None, as_json: bool) -> None:
    """Fit built-in simulated data, and write a report.

    \b
    Example:
      sojourn demo
    """
    from sojourn.report.page import check_page_path
    from sojourn.summary import Summary

    check_page_path(output, ())
    panel = sj.demo_panel()
    model = sj.MultiState(
        sj.illness_death(recovery=True), "~ age + sex + treated", exact_entry="dead"
    )
    fit = model.fit(panel)
    person = {"age": 60, "sex": "F", "treated": 1}
    probabilities = fit.predict("occupancy", times=[5], start="well", newdata=person).drop(
        columns="row"
    )
    label = "Simulated data, made by sojourn's own simulator. Nobody in it is real."
    title = "Five years on, for a well, treated woman aged 60"
    prediction = Summary(title, tables={"Probability of each state, with 95% CI": probabilities})
    if not as_json:
        show("\n\n".join([label, panel.describe(), fit.summary(), prediction]), False)
    click.echo("Building the report...", err=True)
    report = sj.build_report(
        fit,
        title="Illness and death in a simulated cohort",
        replicates=39,
        extras=[prediction],
        command="sojourn demo",
    )
    files = report_options.written(report, output, export)
    if as_json:
        show_fit(fit, True, data=label, occupancy=probabilities, **files)
