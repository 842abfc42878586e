from pathlib import Path
from typing import Any

import click

import sojourn as sj
from sojourn.cli import options
from sojourn.cli import reading as read
from sojourn.cli.output import show


@click.command("stratify")
@options.data_files
@click.option("--outcome", required=True, metavar="COLUMN", help="Two values, or counts of events.")
@click.option("--exposure", required=True, metavar="COLUMN", help="Two values.")
@click.option(
    "--strata",
    multiple=True,
    metavar="COLUMNS",
    callback=options.comma_list,
    help="What to adjust for.",
)
@options.gathered(
    "described",
    *options.BINARY_OUTCOME,
    options.flag(
        "exposed", metavar="VALUE", help="The exposed value. Default: 1, yes or the last."
    ),
    options.FREQUENCY,
)
@read.table
@options.as_json
def command(
    file: Path,
    outcome: str,
    exposure: str,
    strata: list[str],
    described: dict[str, Any],
    reading: dict[str, Any],
    as_json: bool,
) -> None:
    """Give crude and Mantel-Haenszel ratios across strata.

    \b
    Example:
      sojourn stratify study.csv --outcome cases --trials n --exposure smoker --strata age
    """
    frame = sj.read_table(file, columns=[outcome, exposure, *strata], text=strata, **reading)
    if "frequency" in described:
        described["weights"] = sj.Frequency(described.pop("frequency"))
    show(sj.mantel_haenszel(frame, outcome, exposure, strata, **described).summary(), as_json)
