from pathlib import Path
from typing import Any

import click

import sojourn as sj
from sojourn.cli import options
from sojourn.cli import reading as read
from sojourn.cli.output import show
from sojourn.cli.paths import write_table


def _time(context: Any, parameter: Any, value: str | None) -> float | None:
    """A number, or a fraction such as 1/12."""
    if value is None:
        return None
    top, slash, bottom = value.partition("/")
    parts = [click.FLOAT(text, parameter, context) for text in (top, bottom if slash else "1")]
    if not all(0 < part < float("inf") for part in parts):
        raise click.BadParameter("it should be finite and above 0.")
    return parts[0] / parts[1]


@click.command("rates")
@click.argument("file", metavar="MATRIX", type=options.FILE)
@click.option(
    "--horizon", default="1", callback=_time, metavar="TIME", help="The time that the matrix spans."
)
@click.option(
    "--cycle", callback=_time, metavar="TIME", help="Another length of time, such as 1/12."
)
@click.option("--transitions", metavar="MOVES", help="The direct moves allowed. Default: all.")
@read.table
@options.csv_output
@options.as_json
def command(
    file: Path,
    horizon: float,
    cycle: float | None,
    transitions: str | None,
    reading: dict[str, Any],
    output: Path | None,
    as_json: bool,
) -> None:
    """Turn a published transition matrix into rates.

    MATRIX holds proportions or percentages, with a row for each state moved from. For counts, use
    `sojourn fit --counts`, which gives intervals too. --output writes the matrix of one --cycle, or
    else the rates.

    \b
    Example:
      sojourn rates census.csv --horizon 5 --cycle 1
    """
    from sojourn.notes import quietly, warn
    from sojourn.processes.continuous import matrix_tables
    from sojourn.summary import Summary

    shares = sj.read_matrix(file, **reading)
    with quietly() as notes:
        process = sj.ContinuousProcess.from_matrix(shares, horizon, transitions)
    warn(*notes)
    if output:
        matrix = process.transition_matrix(cycle) if cycle else process.rate_matrix()
        write_table(matrix.reset_index(allow_duplicates=True), output)
    tables = matrix_tables(process, cycle or horizon, horizon)
    said = [*notes, "Proportions without their counts give no intervals."]
    show(Summary("The constant rates nearest to the matrix", tables=tables, notes=said), as_json)
