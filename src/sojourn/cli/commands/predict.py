from pathlib import Path
from typing import Any

import click

import sojourn as sj
from sojourn.cli import cluster, options
from sojourn.cli.figures import figure_path, save_plot
from sojourn.cli.output import show, write_table
from sojourn.cli.refitting import as_fitted, refitted

_QUANTITIES = ["occupancy", "time-in-state", "expected-visits", "passage-probability"]
_QUANTITIES += ["passage-time", "passage-time-if-reached"]
_NOT_WITH_AGES = {"quantity", "times", "history", "start_time", "scenario", "reference", "ratio"}
_MOST_SHOWN = 10_000


def _settings(name: str, help: str, metavar: str = "NAME=VALUE") -> tuple[str, Any]:
    return options.flag(
        name, multiple=True, metavar=metavar, callback=options.assignments, help=help
    )


def _numbers(name: str, help: str) -> tuple[str, Any]:
    return options.flag(
        name, multiple=True, metavar="LIST", callback=options.number_list, help=help
    )


@click.command("predict")
@click.argument("saved", metavar="FIT", type=options.FILE)
@click.argument("file", type=options.FILE, required=False)
@options.gathered(
    "asked",
    options.flag("quantity", type=click.Choice(_QUANTITIES), help="Default: occupancy."),
    _numbers("times", "Times from the start, as in '1,5,inf'."),
    _numbers("ages", "Instead, life expectancy at these ages; see --ageing and --max-age."),
    options.flag("start", metavar="STATE", help="The starting state, or a column of them."),
    options.flag("start_time", type=float, help="The start on the data's clock, for cuts."),
    _settings("set", "A covariate's value in every row."),
    options.flag("history", is_flag=True, help="FILE holds visits: go on from each last one."),
    options.flag("baseline", is_flag=True, help="FILE holds visits: start at each first one."),
    options.flag("average", is_flag=True, help="Average over the rows."),
    options.flag("average_by", metavar="COLUMN", help="Average with these weights."),
    options.flag("to", metavar="STATES", callback=options.comma_list, help="States to reach."),
    _settings("value", "Sum over states with these values.", "STATE=NUMBER"),
    options.flag("discount", type=float, help="A continuous discount rate."),
    options.flag("ageing", metavar="COLUMN", help="A covariate that rises with time."),
    options.flag("max_age", type=float, help="Where life expectancy stops counting."),
    _settings("scenario", "Contrast this setting with --reference."),
    _settings("reference", "Default: the rows as they are."),
    options.flag("ratio", is_flag=True, help="Make the contrast a ratio, not a difference."),
    options.flag("draws", type=click.IntRange(2), help="Limits from so many parameter draws."),
    options.flag("level", type=float, help="Of the limits. Default: 0.95."),
)
@click.option("--bootstrap", type=click.IntRange(2), help="Limits from so many refits to --data.")
@click.option("--data", type=options.FILE, help="The fitted visits; give the fit's flags too.")
@cluster.scheduler
@options.panel
@options.refitting
@options.seed
@options.csv_output
@click.option(
    "--plot",
    type=options.OUTPUT,
    callback=figure_path,
    help="Draw it in this PNG, SVG or PDF file.",
)
@options.as_json
def command(
    saved: Path,
    file: Path | None,
    asked: dict[str, Any],
    bootstrap: int | None,
    data: Path | None,
    scheduler: str | None,
    reading: dict[str, Any],
    fitting: dict[str, Any],
    seed: int,
    output: Path | None,
    plot: Path | None,
    as_json: bool,
) -> None:
    """Predict from a saved fit, with limits.

    Predictions are for the rows of FILE, or the values of --set.

    \b
    Examples:
      sojourn predict fit.json people.csv --start well --times 1,5,10
      sojourn predict fit.json people.csv --start well --times 10 --average \\
        --quantity time-in-state --scenario treated=1 --reference treated=0
      sojourn predict fit.json --set treated=1 --start well --ages 60,70,80
      sojourn predict fit.json people.csv --start well --times 5 \\
        --bootstrap 1000 --data visits.csv
    """
    from sojourn.models.states import StateFit
    from sojourn.summary import Summary

    fit = sj.load(saved)
    if not isinstance(fit, StateFit):
        raise sj.ModelError(f"{saved} holds a {fit.title}, which is not a model of states.")
    reading = as_fitted(fit, reading)
    asked = {k: v for k, v in asked.items() if v is not False and v not in ([], {})}
    asked |= _people(fit, file, asked, reading)
    if "value" in asked:
        asked["totals"] = asked.pop("value")
    if "average_by" in asked:
        asked |= {"average": True, "weights": asked.pop("average_by")}
    refitting = [f for f, v in {"data": data, "scheduler": scheduler, **fitting}.items() if v]
    if bootstrap:
        if data is None or "draws" in asked:
            raise click.UsageError(
                "--bootstrap needs --data with the fitted visits, and no --draws."
            )
        fit = refitted(saved, sj.read_panel(data, **reading), fitting)
        _answer(fit, asked | {"interval": None})  # a faulty question should not wait for the refits
        with sj.on_cluster(scheduler):
            asked["interval"] = fit.bootstrap(bootstrap, seed=seed)
    elif refitting:
        hint = " To weight an average, use --average-by." * ("weights" in refitting)
        raise click.UsageError(f"--{refitting[0]} goes with --bootstrap.{hint}")
    elif "draws" in asked:
        asked["interval"] = fit.draws(asked.pop("draws"), seed=seed)
    table = _answer(fit, asked)
    title = (
        f"{table.attrs['quantity'].capitalize()}, with {100 * asked.get('level', 0.95):g}% limits"
    )
    if plot:
        save_plot(sj.plot_prediction(table), plot)
    if output:
        write_table(table, output)
    if as_json:
        show(table, True)
    elif not output:
        if len(table) > _MOST_SHOWN:
            raise click.UsageError(f"That is {len(table):,} rows. Add --output FILE or --average.")
        named = table.astype({name: str for name in ("id",) if name in table})
        show(Summary("Prediction", tables={title: named}), False)


def _people(
    fit: Any, file: Path | None, asked: dict[str, Any], reading: dict[str, Any]
) -> dict[str, Any]:
    """The `newdata` or `history` argument, in place of the flags that describe it."""
    from sojourn.data.files import read_table
    from sojourn.data.table import Table
    from sojourn.models.prediction.courses import covariate, with_values

    values = {covariate(name, fit): value for name, value in asked.pop("set", {}).items()}
    kinds = [name for name in ("history", "baseline") if asked.pop(name, False)]
    if kinds:
        if file is None or values or len(kinds) > 1:
            raise click.UsageError("--history or --baseline takes a FILE of visits, and no --set.")
        return {"history" if "history" in kinds else "newdata": sj.read_panel(file, **reading)}
    if file is None:
        return {"newdata": values}
    moving = asked.get("ageing", "age") if "ages" in asked else None
    given = {*values, moving, *(set(asked.get("scenario", ())) & set(asked.get("reference", ())))}
    variables = (v for e in fit.process_equations for v in e.encoder.variables)
    frame = read_table(
        file,
        columns=[name for name in fit.process_columns if name not in given],
        text=[v.name for v in variables if v.levels is not None],
        **{name: reading[name] for name, _ in options.FILE_FORMAT if name in reading},
    )
    return {"newdata": with_values(Table(frame), values)}


def _answer(fit: Any, asked: dict[str, Any]) -> Any:
    if "ages" in asked:
        if clash := _NOT_WITH_AGES & set(asked):
            raise click.UsageError(f"--ages does not go with --{min(clash).replace('_', '-')}.")
        return fit.life_expectancy(asked.pop("ages"), age=asked.pop("ageing", "age"), **asked)
    if "times" not in asked or "max_age" in asked:
        raise click.UsageError("Give --times, such as 1,5,10; or --ages, with any --max-age.")
    quantity = asked.pop("quantity", "occupancy").replace("-", "_")
    if "scenario" in asked:
        return fit.contrast(quantity, asked.pop("scenario"), asked.pop("reference", {}), **asked)
    if "reference" in asked or "ratio" in asked:
        raise click.UsageError("--reference and --ratio need a --scenario.")
    return fit.predict(quantity, **asked)
