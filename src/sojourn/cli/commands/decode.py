from contextlib import suppress
from pathlib import Path
from typing import Any

import click

import sojourn as sj
from sojourn.cli import options
from sojourn.cli import reading as read
from sojourn.cli.output import show
from sojourn.cli.paths import plot_option, save_plot, write_table


@click.command("decode")
@click.argument("saved", metavar="FIT", type=options.FILE)
@options.data_files
@read.panel
@click.option("--posterior", is_flag=True, help="Every state's probability, not the one path.")
@click.option("--subject", metavar="ID", help="Only this subject.")
@options.csv_output
@plot_option("--subject")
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
    """Find the likeliest true states or classes, as CSV.

    FIT is a saved fit. The columns of FILE are by default those that it was fitted to.

    \b
    Example:
      sojourn decode lung.json lung.csv --subject 17 --plot subject17.png
    """
    from sojourn.data.columns import numbers
    from sojourn.data.table import Table, origin_of, with_origin
    from sojourn.models.latent.decoding import one_subject
    from sojourn.models.latent.fit import DecodingFit
    from sojourn.report.tables import csv_text

    if plot is not None and subject is None:
        raise click.UsageError("--plot draws one subject. Name them with --subject.")
    fit = sj.load(saved)
    has_classes = isinstance(fit.model, sj.Mixture)
    if not has_classes and (not isinstance(fit, DecodingFit) or fit.is_plain):
        raise sj.ModelError(f"{saved} has no hidden or censored states to decode.")
    panel = fit.clock.aligned(sj.read_panel(file, **read.as_fitted(fit, reading)))
    if subject is not None:
        panel = one_subject(panel, subject)
    table = fit.posterior(panel) if posterior or has_classes else fit.viterbi(panel)
    if has_classes and not posterior:
        table = table.loc[table.groupby("id", sort=False)["probability"].idxmax()]
    if isinstance(getattr(fit.model, "hidden", None), sj.Hidden) and not posterior:
        written = Table(with_origin(table, decimal=origin_of(panel.table.frame).decimal))
        with suppress(sj.DataError):  # measurements are numbers, but categories need not be
            values = numbers(written, "observed")
            table["observed"] = values.astype(int) if (values % 1 == 0).all() else values
    if plot is not None and subject is not None:
        save_plot(sj.plot_subject(fit, subject, panel), plot)
    if output is not None:
        write_table(table, output)
    if as_json:
        show(table, True)
    elif output is None:
        click.echo(csv_text(table).encode(), nl=False)  # UTF-8, like the file
