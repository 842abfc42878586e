from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

import sojourn as sj
from sojourn.cli import options
from sojourn.cli.figures import figure_path, save_plot
from sojourn.cli.output import check_output, show


@click.command("decode")
@click.argument("saved", metavar="FIT", type=options.FILE)
@click.argument("file", type=options.FILE)
@options.panel
@click.option("--posterior", is_flag=True, help="Every state's probability, not the one path.")
@click.option("--subject", metavar="ID", help="Only this subject.")
@click.option("--output", type=options.OUTPUT, help="Write the table to this CSV file.")
@click.option("--plot", type=options.OUTPUT, callback=figure_path, help="Draw --subject here.")
@options.as_json
def command(
    saved: Path,
    file: Path,
    reading: dict[str, Any],
    posterior: bool,
    subject: str | None,
    output: Path | None,
    plot: Path | None,
    as_json: bool,
) -> None:
    """Find the likeliest true state at each visit, as CSV.

    FIT is a saved fit. The columns of FILE are by default those that it was fitted to.

    \b
    Example:
      sojourn decode fit.json visits.csv --subject 17 --plot subject17.png
    """
    from sojourn.models.multistate.decoding import one_subject
    from sojourn.models.multistate.latent_fit import LatentFit
    from sojourn.report.tables import csv_text
    from sojourn.saving import write_atomically

    if plot is not None and subject is None:
        raise click.UsageError("--plot draws one subject. Name them with --subject.")
    check_output(output)
    check_output(plot)
    fit = sj.load(saved)
    if not isinstance(fit, LatentFit):
        raise sj.ModelError(f"{saved} has no hidden or censored states to decode.")
    source = click.get_current_context().get_parameter_source
    fitted = {"id": fit.subject, "time": fit.time, "state": fit.outcome}
    reading |= {k: v for k, v in fitted.items() if source(k) is ParameterSource.DEFAULT}
    panel = fit.aligned(sj.read_panel(file, **reading))
    if subject is not None:
        panel = one_subject(panel, subject)
    table = fit.posterior(panel) if posterior else fit.viterbi(panel)
    if plot is not None:
        save_plot(sj.plot_subject(fit, subject, panel), plot)
    if output is not None:
        write_atomically(output, csv_text(table))
    if as_json:
        show(table, True)
    elif output is None:
        click.echo(csv_text(table), nl=False)
