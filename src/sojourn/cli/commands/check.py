from pathlib import Path
from typing import Any

import click

import sojourn as sj
from sojourn.cli import cluster, options
from sojourn.cli import reading as read
from sojourn.cli.event_reading import GRAPH, event_flags, fitted_data
from sojourn.cli.fitting import refit_flags, refitted
from sojourn.cli.output import plain, show
from sojourn.cli.paths import save_plot

_PLOTS = {
    "prevalence": "plot_prevalence",
    "survival": "plot_survival",
    "pearson": "plot_residuals",
    "markov": "plot_forest",
    "constant_rates": "plot_forest",
    "influence": "plot_influence",
    "comparison": "plot_comparison",
}


@click.command("check")
@click.argument("saved", metavar="FIT", type=options.FILE)
@options.data_files
@click.option(
    "--only",
    multiple=True,
    metavar="CHECKS",
    callback=options.comma_list,
    help="Some of prevalence, survival, pearson, markov, constant-rates, visit-timing, "
    "proportional-hazards, influence and comparison.",
)
@click.option("--against", multiple=True, type=options.FILE, help="Another fit to compare with.")
@click.option(
    "--replicates",
    type=click.IntRange(1),
    help="Data sets to simulate. Default: as many as the verdict needs.",
)
@click.option(
    "--plots", type=click.Path(file_okay=False, path_type=Path), help="A folder for PNG files."
)
@cluster.scheduler
@options.seed
@read.panel_or_bouts
@event_flags
@GRAPH
@refit_flags
@options.as_json
def command(
    saved: Path,
    file: Path,
    only: list[str],
    against: tuple[Path, ...],
    replicates: int | None,
    plots: Path | None,
    scheduler: str | None,
    seed: int,
    reading: dict[str, Any],
    events: dict[str, Any],
    transitions: str | None,
    fitting: dict[str, Any],
    as_json: bool,
) -> None:
    """Check a saved fit against its data, or other fits.

    A saved fit holds no data, so give the file and flags that it was fitted with. To see whether a
    failed check changes the answer, use `sojourn sensitivity`.

    \b
    Examples:
      sojourn check fit.json visits.csv --against simpler.json --plots figures
      sojourn check weibull.json bouts.csv --against exponential.json
    """
    from sojourn.summary import Summary

    names = [name.replace("-", "_") for name in only if name != "comparison"]
    if len(names) < len(only) and not against:
        raise click.UsageError("A comparison needs --against.")
    data = fitted_data(sj.load(saved), file, reading, fitting, events, transitions)
    fits = {str(path): refitted(path, data, fitting) for path in (saved, *against)}
    results, summaries = {}, []
    with sj.on_cluster(scheduler):
        if names or not only:
            checks = sj.check_fit(fits[str(saved)], names, replicates=replicates, seed=seed)
            results = {name: value for name, value in vars(checks).items() if value is not None}
            summaries.append(checks.summary())
        if against:
            results["comparison"] = table = sj.compare(fits, seed=seed)
            summaries.append(Summary("Comparison", tables={"Best AIC first": table}))
    if plots:
        _draw(results, plots)
    if as_json:
        show(
            {k: plain(vars(v) if isinstance(v, sj.TestResult) else v) for k, v in results.items()},
            True,
        )
    else:
        show("\n\n".join(summaries), False)


def _draw(results: dict[str, Any], folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise click.FileError(str(folder), error.strerror) from None
    for name, result in results.items():
        if name in _PLOTS and getattr(result, "table", result) is not None:
            save_plot(getattr(sj, _PLOTS[name])(result), folder / f"{name}.png")
