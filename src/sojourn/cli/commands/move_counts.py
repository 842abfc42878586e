from pathlib import Path
from typing import Any

import click

import sojourn as sj
from sojourn.cli import options
from sojourn.cli import reading as read
from sojourn.cli.fitting import fit_flags, fit_options, fitted
from sojourn.cli.output import Fitted, FittingCommand, Views
from sojourn.cli.paths import plot_option, save_plot

_DRAWN = 3  # the best families, when all are ranked


@click.command("move-counts", cls=FittingCommand)
@options.data_files
@options.gathered(
    "reading",
    options.flag("count", metavar="COLUMN", help="The number of moves; '6+' is an open class."),
    options.flag("exposure", metavar="COLUMN", help="The time watched. Default: 1."),
    options.flag("or_more", metavar="COLUMN", help="1 where the count is a lower bound."),
    *read.FILE_FORMAT,
)
@click.option("--family", help="Such as negative_binomial or polya_aeppli. Default: rank them all.")
@click.option("--stayers", is_flag=True, help="Add a share who never move.")
@click.option("--components", type=int, help="Of a poisson_mixture. Default: 2.")
@click.option("--moments", is_flag=True, help="Estimate by moments, not by likelihood.")
@plot_option("observed against expected")
@fit_flags
@options.as_json
def command(
    file: Path,
    reading: dict[str, Any],
    family: str | None,
    stayers: bool,
    components: int | None,
    moments: bool,
    plot: Path | None,
    fitting: dict[str, Any],
) -> object:
    """Fit the distribution of the number of moves people make.

    \b
    Examples:
      sojourn move-counts counts.csv --count moves --frequency people
      sojourn move-counts people.csv --count moves --exposure years --family polya_aeppli
    """
    from sojourn.summary import Summary

    given = set(fitting) - {"frequency"}
    if family is None and (stayers or components or moments or given - {"weights", "cluster"}):
        raise click.UsageError(
            "--save, --stayers and the other options of a fit are for one family. Choose it with "
            "--family."
        )
    if moments and (given or plot):
        raise click.UsageError("--moments takes neither --plot nor the options of a fit.")
    counts = sj.read_counts(file, frequency=fitting.get("frequency"), **reading)
    if family is None:
        chosen = fit_options({name: fitting[name] for name in given})
        table = sj.rank_count_families(counts, **chosen)
        if plot:
            save_plot(sj.plot_counts(table["fit"][:_DRAWN]), plot)
        tables = {"From the lowest AIC": table.drop(columns="fit")}
        facts = {"subjects": table["fit"][0].n_subjects}
        return Summary("Families of counts", facts, tables, notes=counts.notes)
    model = sj.MoveCounts(family, stayers=stayers, components=components)
    if moments:
        law = model.moments(counts)
        summary = Summary(f"{law.title}, by moments", dict(law.params), notes=counts.notes)
        return Views(summary, {"params": law.params})
    fit = fitted(model, counts, fitting)
    if plot:
        save_plot(sj.plot_counts(fit), plot)
    return Fitted(fit, test=sj.count_fit_test(fit).summary())
