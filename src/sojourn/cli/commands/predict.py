from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import sojourn as sj
from sojourn.cli import cluster, options
from sojourn.cli import reading as read
from sojourn.cli.event_reading import GRAPH, event_flags, fitted_data
from sojourn.cli.fitting import IMPUTATION, refit_flags, refitted
from sojourn.cli.output import show
from sojourn.cli.paths import plot_option, save_plot, write_table

_QUANTITIES = ["occupancy", "time-in-state", "expected-visits", "passage-probability"]
_QUANTITIES += ["passage-time", "passage-time-if-reached", "risk"]
_QUANTITIES += ["hazard", "cumulative-hazard", "cumulative-incidence"]
_NOT_WITH_AGES = {"quantity", "times", "history", "start_time", "scenario", "reference", "ratio"}
_MOST_SHOWN = 10_000


def _settings(name: str, help: str) -> tuple[str, Any]:
    return options.several(name, "NAME=VALUE", help, options.settings)


@click.command("predict")
@click.argument("saved", metavar="FIT", type=options.FILE)
@click.argument("file", type=options.FILE, required=False)
@options.gathered(
    "asked",
    options.flag(
        "quantity",
        type=click.Choice(_QUANTITIES),
        help="Default: occupancy; or risk, the only one for a logistic regression.",
    ),
    options.several(
        "times", "TIMES", "Times from the start, as in '1,5,inf'.", options.number_list
    ),
    options.several(
        "ages",
        "AGES",
        "Instead, life expectancy at these ages; see --ageing and --max-age.",
        options.number_list,
    ),
    options.flag("start", metavar="STATE", help="The starting state, or a column of them."),
    options.flag("start_time", type=float, help="The start on the data's clock: a landmark."),
    options.flag("bout_age", type=float, help="On the reset clock: the time spent in --start."),
    _settings("set", "A covariate's value in every row."),
    options.flag("history", is_flag=True, help="FILE holds visits: go on from each last one."),
    options.flag("baseline", is_flag=True, help="FILE holds records: each subject at entry."),
    options.flag("average", is_flag=True, help="Average over the rows."),
    options.switch(
        "design_average", "With a survey's fitted FILE: add its sampling to an average."
    ),
    IMPUTATION,
    options.flag("average_by", metavar="COLUMN", help="Average with these weights."),
    options.several("to", "STATES", "States to reach."),
    options.several(
        "value", "STATE=NUMBER", "Sum over states with these values.", options.assignments
    ),
    options.flag("discount", type=float, help="A continuous discount rate."),
    options.flag(
        "ageing",
        metavar="COLUMN",
        help="Another covariate that rises with time; or none, to hold all still, or with --ages "
        "if age is the clock.",
    ),
    options.flag("per_time", type=float, help="Its rise in one unit of time. Default: as fitted."),
    options.flag(
        "correction", type=float, help="In waves: the share of a step that goes to its last state."
    ),
    options.several(
        "path",
        "NAME=VALUES",
        "Covariates that change: --path time=0,2 --path treated=0,1.",
        options.groups,
    ),
    options.flag("max_age", type=float, help="Where life expectancy stops counting."),
    _settings("scenario", "Contrast this setting with --reference."),
    _settings("reference", "Default: the rows as they are."),
    options.flag("ratio", is_flag=True, help="Make the contrast a ratio, not a difference."),
    options.flag(
        "random",
        type=click.Choice(["known", "new", "marginal"]),
        help="With a random effect: for each row's level (the default), a new one, or all.",
    ),
    options.flag("draws", type=click.IntRange(2), help="Intervals from so many parameter draws."),
    options.switch("by_replicate", "With --draws or --bootstrap: the result of each, no interval."),
    options.flag("level", type=float, help="Of the intervals. Default: 0.95."),
    options.flag("limits", type=click.Choice(["wald"]), help="Ignore a skewed likelihood."),
)
@click.option(
    "--bootstrap", type=click.IntRange(2), help="Intervals from so many refits to --data."
)
@click.option(
    "--data", type=options.FILE, help="The fitted file, to refit to; give the fit's flags too."
)
@cluster.scheduler
@read.beside_a_start
@event_flags
@GRAPH
@refit_flags
@options.seed
@options.csv_output
@plot_option("it")
@options.as_json
def command(
    saved: Path,
    file: Path | None,
    asked: dict[str, Any],
    bootstrap: int | None,
    data: Path | None,
    scheduler: str | None,
    reading: dict[str, Any],
    events: dict[str, Any],
    transitions: str | None,
    fitting: dict[str, Any],
    seed: int,
    output: Path | None,
    plot: Path | None,
    as_json: bool,
) -> None:
    """Predict from a saved fit, with confidence intervals.

    Predictions are for the rows of FILE, or the values of --set.

    \b
    Examples:
      sojourn predict fit.json people.csv --start well --times 1,5,10
      sojourn predict fit.json people.csv --start well --times 10 --average \\
        --quantity time-in-state --scenario treated=1 --reference treated=0
      sojourn predict fit.json --set treated=1 --start well --ages 60,70,80
      sojourn predict fit.json --set age=60 --start well --times 5 \\
        --path time=0,2 --path treated=0,1
      sojourn predict logistic.json --set smoker=1 --set age=50
      sojourn predict fit.json people.csv --start well --times 5 \\
        --bootstrap 1000 --data visits.csv
    """
    from sojourn.io.copies import each_copy
    from sojourn.notes import in_python
    from sojourn.results.imputed import PooledFit
    from sojourn.results.penalised import for_level
    from sojourn.results.risks import RiskFit
    from sojourn.results.states import StateFit
    from sojourn.summary import Summary

    fit = sj.load(saved)
    limits = {"limits": asked.pop("limits")} if "limits" in asked else {}
    if limits:
        fit = fit.with_limits(limits["limits"])
    level = asked.get("level", 0.95)
    if not bootstrap and (scheduler or (fitting and data is None)):
        hint = " To weight an average, use --average-by." if "weights" in fitting else ""
        flag, needed = ("scheduler", "bootstrap") if scheduler else (next(iter(fitting)), "data")
        raise click.UsageError(f"--{flag} goes with --{needed}.{hint}")
    if asked.pop("design_average", False):
        asked["average"] = "design"
    one = fit.first if isinstance(fit, PooledFit) else fit
    copies = asked.pop("imputation", None)
    if copies and (one is fit or file is None):
        raise click.UsageError("--imputation goes with a pooled fit, and a FILE.")

    def for_each(read_one: Callable[[], Any]) -> Any:
        return each_copy(read_one, copies, then=lambda data: data) if copies else read_one()

    def records(path: Path) -> Any:
        with read.with_start_column(reading) as own:
            return fitted_data(fit, path, own, fitting, events, transitions)

    is_risk = asked.get("quantity") == "risk" or not isinstance(one, StateFit)
    if is_risk and not isinstance(one, RiskFit):
        has_own = hasattr(one, "predict") and not isinstance(one, StateFit)
        other = f" Use {in_python('sj.load(path).predict')}." * has_own
        raise sj.ModelError(f"{saved} holds a fit that cannot predict this: {fit.title}.{other}")
    if is_risk:
        asked = {flag: v for flag, v in asked.items() if (flag, v) != ("quantity", "risk")}
        more = {"bootstrap": bootstrap, "data": data, "plot": plot}
        others = [*asked, *(name for name, value in more.items() if value)]
        options.refuse(others, ("set", "average", "random", "level"), "does not apply to a risk")
        read_by = for_level(one, asked.get("random", "known")).equations[:1]
        people = for_each(
            lambda: _rows(read_by, read_by[0].encoder.columns, file, asked.copy(), reading)
        )
        asked.pop("set", None)
        table, name = fit.risk(people, **asked), "risk"
    else:
        if asked.get("average") == "design" and "history" not in asked:
            asked["baseline"] = True
        whose = for_level(one, asked.get("random", "known"))
        people = for_each(lambda: _people(whose, file, asked.copy(), reading, records))
        asked["history" if "history" in asked else "newdata"] = people
        asked = {k: v for k, v in asked.items() if k not in ("baseline", "set")}
        if bootstrap and (data is None or "draws" in asked):
            raise click.UsageError("--bootstrap needs --data with the fitted file, and no --draws.")
        if data is not None:
            fit = refitted(saved, records(data), fitting | limits)
        if bootstrap:
            # A faulty question need not wait for refits.
            _answer(fit, asked | {"interval": None, "by_replicate": False})
            with sj.on_cluster(scheduler):
                asked["interval"] = fit.bootstrap(bootstrap, seed=seed)
        elif "draws" in asked:
            asked["interval"] = fit.draws(asked.pop("draws"), seed=seed)
        table = _answer(fit, asked)
        name = table.attrs["quantity"]
    if plot:
        save_plot(sj.plot_prediction(table), plot)
    if output:
        write_table(table, output)
    if as_json:
        show(table, True)
    elif not output:
        if len(table) > _MOST_SHOWN:
            raise click.UsageError(f"That is {len(table):,} rows. Add --output FILE or --average.")
        shown = table.astype({"id": str} if "id" in table else {})
        shown = shown.drop(columns=(["row"] if file is None else []), errors="ignore")
        which = "by replicate" if "replicate" in table else f"with {100 * level:g}% CI"
        title = f"{name.capitalize()}, {which}"
        notes = []
        if advancing := table.attrs.get("advancing"):
            gains = ", ".join(f"{name} by {rate:.4g}" for name, rate in advancing.items())
            notes.append(f"Each unit of time advances {gains}.")
        show(Summary("Prediction", tables={title: shown}, notes=notes), False)


def _people(
    fit: Any,
    file: Path | None,
    asked: dict[str, Any],
    reading: dict[str, Any],
    records: Callable[[Path], Any],
) -> Any:
    """The `newdata` or `history` that the flags describe."""
    kinds = [name for name in ("history", "baseline") if asked.pop(name, False)]
    if not kinds:
        return _rows(fit.dynamics.equations, fit.process_columns, file, asked, reading)
    if file is None or "set" in asked or len(kinds) > 1:
        raise click.UsageError("--history or --baseline takes a FILE of visits, and no --set.")
    return records(file)


def _rows(
    equations: Any, columns: Any, file: Path | None, asked: dict[str, Any], reading: dict[str, Any]
) -> Any:
    """The covariates in FILE, with those of --set."""
    from sojourn.data.labels import matching
    from sojourn.data.table import Table
    from sojourn.results.prediction.people import with_values
    from sojourn.wording import choices

    values = {}
    for name, value in asked.pop("set", {}).items():
        if (found := matching(name, columns)) is None:
            raise sj.ModelError(f"The model has no covariate {name!r}. {choices(name, columns)}")
        values[found] = value
    if file is None:
        return values
    moving = asked.get("ageing", "age") if "ages" in asked else None
    contrasted = set(asked.get("scenario", ())) & set(asked.get("reference", ()))
    given = [*values, moving or "", *contrasted, *asked.get("path", ())]
    frame = sj.read_table(
        file,
        columns=[name for name in columns if matching(name, given) is None],
        text=[v.name for e in equations for v in e.encoder.variables if v.levels is not None],
        **read.file_format(reading),
    )
    return with_values(Table(frame), values)


def _answer(fit: Any, asked: dict[str, Any]) -> Any:
    if "value" in asked:
        asked["totals"] = asked.pop("value")
    if "average_by" in asked:
        asked |= {"average": True, "weights": asked.pop("average_by")}
    if "bout_age" in asked and not isinstance(fit.model, sj.SemiMarkov | sj.Cox):
        raise click.UsageError("--bout-age goes with a fit from `sojourn semi-markov` or `cox`.")
    if asked.get("ageing") == "none":
        asked["ageing"] = None if "ages" in asked else False
    if "ages" in asked:
        options.refuse(_NOT_WITH_AGES & set(asked), (), "does not go with --ages")
        return fit.life_expectancy(asked.pop("ages"), age=asked.pop("ageing", "age"), **asked)
    if "times" not in asked or "max_age" in asked:
        raise click.UsageError("Give --times, such as 1,5,10; or --ages, with any --max-age.")
    if "per_time" in asked:
        if "ageing" not in asked:
            raise click.UsageError("--per-time goes with --ageing or --ages.")
        asked["ageing"] = {asked["ageing"]: asked.pop("per_time")}
    usual = "cumulative-incidence" if isinstance(fit.model, sj.FineGray) else "occupancy"
    quantity = asked.pop("quantity", usual).replace("-", "_")
    if "scenario" in asked:
        return fit.contrast(quantity, asked.pop("scenario"), asked.pop("reference", {}), **asked)
    if "reference" in asked or "ratio" in asked:
        raise click.UsageError("--reference and --ratio need a --scenario.")
    return fit.predict(quantity, **asked)
