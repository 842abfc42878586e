from pathlib import Path
from typing import Any

import click

import sojourn as sj
from sojourn.cli import options
from sojourn.cli import reading as read
from sojourn.cli.event_reading import GRAPH, event_flags, stays
from sojourn.cli.output import show
from sojourn.cli.paths import plot_option, save_plot, write_table

_SHOWN = 6  # times that are printed, where none are asked for


@click.command("curves")
@options.data_files
@read.bouts
@event_flags
@GRAPH
@options.gathered(
    "asked",
    options.several("times", "TIMES", "Default: every event time.", options.number_list),
    options.flag(
        "quantity",
        type=click.Choice(["occupancy", "time-in-state"]),
        help="The second is the restricted mean.  [default: occupancy]",
    ),
    options.several(
        "value", "STATE=NUMBER", "Sum over states with these values.", options.assignments
    ),
    options.column("by", "The groups."),
    options.flag("reference", metavar="GROUP", help="Give each other group minus this one."),
    options.switch("ratio", "Divide instead."),
    options.flag("since", type=float, metavar="TIME", help="A landmark time."),
    options.flag("among", metavar="STATE", help="Only those in this state at --since."),
    options.switch("markov", "With --among: let all records count, as the past does not matter."),
    options.flag("level", type=float, help="Of the intervals.  [default: 0.95]"),
)
@click.option(
    "--gray", metavar="MOVE", help="Gray's test of this exit, between the groups of --by."
)
@click.option("--pseudo", is_flag=True, help="Give each subject's pseudo-values at --times.")
@options.csv_output
@plot_option("the whole curves")
@options.as_json
def command(
    file: Path,
    reading: dict[str, Any],
    events: dict[str, Any],
    transitions: str | None,
    asked: dict[str, Any],
    gray: str | None,
    pseudo: bool,
    output: Path | None,
    plot: Path | None,
    as_json: bool,
) -> None:
    """Estimate state probabilities or times, with no model.

    These are Aalen and Johansen's curves: Kaplan-Meier's for one event, and cumulative incidences
    for competing ones.

    \b
    Examples:
      sojourn curves trial.csv --events dead=days,died --by arm --plot survival.png
      sojourn curves intervals.csv --events event --quantity time-in-state --times 1826 \\
        --by arm --reference usual
    """
    from sojourn.summary import Summary

    if gray and "by" not in asked:
        raise click.UsageError("--gray needs --by.")
    if pseudo:
        options.refuse(asked, ("times", "quantity", "value"), "does not go with --pseudo")
        if "times" not in asked or plot or not (output or as_json):
            raise click.UsageError(
                "--pseudo needs --times, and --output or --json; it has no plot."
            )
    history = stays(file, reading, events, transitions)
    names = {"value": "totals", "among": "start"}
    asked = {names.get(name, name): value for name, value in asked.items()}
    asked["quantity"] = asked.get("quantity", "occupancy").replace("-", "_")
    table = (sj.pseudo_values if pseudo else sj.aalen_johansen)(history, **asked)
    tests = [sj.gray_test(history, gray, by=asked["by"]).summary()] if gray else []
    if plot:
        whole = {name: value for name, value in asked.items() if name != "times"}
        save_plot(sj.plot_curves(sj.aalen_johansen(history, **whole)), plot)
    if output:
        write_table(table, output)
    if as_json:
        show({"curves": table, "gray_test": tests[0]} if tests else table, True)
        return
    tables, notes = {}, list(history.notes)
    if not output:
        if "times" not in asked and len(times := table["time"].unique()) > _SHOWN:
            step = float(f"{(times[-1] - times[0]) / _SHOWN:.1g}")
            marks = [times[0] + k * step for k in range(1, 2 * _SHOWN)]
            table = sj.aalen_johansen(history, [t for t in marks if t <= times[-1]], **asked)
            notes.append("For other times give --times, or for them all --output.")
        level = 100 * asked.get("level", 0.95)
        tables[f"{table.attrs['quantity'].capitalize()}, with {level:g}% CI"] = table
    show(
        "\n\n".join([Summary("Aalen-Johansen estimate", tables=tables, notes=notes), *tests]), False
    )
