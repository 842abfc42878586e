from pathlib import Path
from typing import Any

import click

import sojourn as sj
from sojourn.cli import options
from sojourn.cli.figures import save_plot
from sojourn.cli.output import fitted, plain, show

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
@click.argument("file", type=options.FILE)
@click.option(
    "--only",
    multiple=True,
    metavar="CHECKS",
    callback=options.comma_list,
    help="Some of prevalence, survival, pearson, markov, constant-rates, influence, comparison.",
)
@click.option("--against", multiple=True, type=options.FILE, help="Another fit to compare with.")
@click.option("--replicates", default=199, show_default=True, help="Panels to simulate.")
@click.option(
    "--plots", type=click.Path(file_okay=False, path_type=Path), help="A folder for PNG files."
)
@options.seed
@options.panel
@options.fitting
@options.as_json
def command(
    saved: Path,
    file: Path,
    only: list[str],
    against: tuple[Path, ...],
    replicates: int,
    plots: Path | None,
    seed: int,
    reading: dict[str, Any],
    fitting: dict[str, Any],
    as_json: bool,
) -> None:
    """Check a saved fit against its visits, and compare it with others.

    A saved fit holds no data, so give the file and flags that it was fitted with.

    \b
    Example:
      sojourn check fit.json visits.csv --against simpler.json --plots figures
    """
    from sojourn.summary import Summary

    names = [name.replace("-", "_") for name in only if name != "comparison"]
    if len(names) < len(only) and not against:
        raise click.UsageError("A comparison needs --against.")
    panel = sj.read_panel(file, **reading)
    fits = {str(path): _refitted(path, panel, fitting) for path in (saved, *against)}
    results, summaries = {}, []
    if names or not only:
        checks = sj.check_fit(fits[str(saved)], names, replicates=replicates, seed=seed)
        results = {name: value for name, value in vars(checks).items() if value is not None}
        summaries.append(checks.summary())
    if against:
        results["comparison"] = sj.compare(fits, seed=seed)
        summaries.append(Summary("Comparison", tables={"Best AIC first": results["comparison"]}))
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


def _refitted(path: Path, panel: Any, fitting: dict[str, Any]) -> Any:
    """The saved fit again, this time with its data."""
    saved = sj.load(path)
    fit = fitted(saved.model, panel, fitting)
    is_same = fit.sample.responses == saved.sample.responses and fit.n_params == saved.n_params
    if not (is_same and abs(fit.loglik - saved.loglik) < 1e-3):
        raise sj.ModelError(
            f"These data and flags give a log-likelihood of {fit.loglik:.3f}, but {path} has "
            f"{saved.loglik:.3f}. Give the file that it was fitted to, with the same --equal, "
            "--fixed and weights."
        )
    return fit
