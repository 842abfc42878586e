from pathlib import Path

import click

import sojourn as sj
from sojourn.cli import options, report_options
from sojourn.cli.output import show, show_fit
from sojourn.cli.paths import write_table

PAGE = "sojourn-demo.html"


@click.command("demo")
@report_options.output(PAGE)
@report_options.export
@click.option(
    "--data", type=options.OUTPUT, help="Only write the visits to this CSV file, to practise on."
)
@options.as_json
def command(output: Path, export: Path | None, data: Path | None, as_json: bool) -> None:
    """Fit built-in simulated data, and write a report.

    \b
    Example:
      sojourn demo
    """
    from sojourn.report.page import check_page_path
    from sojourn.summary import Summary

    panel = sj.demo_panel()
    label = "Simulated data, made by sojourn's own simulator. Nobody in it is real."
    if data:
        if export or output != Path(PAGE):
            raise click.UsageError("--data writes no report, so it takes no --output or --export.")
        write_table(panel.table.frame, data)
        show(Summary(label), as_json)
        return
    check_page_path(output, ())
    model = sj.MultiState(
        sj.illness_death(recovery=True), "~ age + sex + treated", exact_entry="dead"
    )
    fit = model.fit(panel)
    person = {"age": 60, "sex": "F", "treated": 1}
    probabilities = fit.predict("occupancy", times=[5], start="well", newdata=person).drop(
        columns="row"
    )
    title = "Five years on, for a well, treated woman aged 60"
    prediction = Summary(title, tables={"Probability of each state, with 95% CI": probabilities})
    if not as_json:
        show("\n\n".join([label, panel.describe(), fit.summary(), prediction]), False)
    click.echo("Building the report...", err=True)
    report = sj.build_report(
        fit,
        title="Illness and death in a simulated cohort",
        scenario={"treated": 1},
        reference={"treated": 0},
        extras=[prediction],
        command="sojourn demo",
    )
    files = report_options.written(report, output, export)
    if as_json:
        show_fit(fit, True, data=label, occupancy=probabilities, **files)
