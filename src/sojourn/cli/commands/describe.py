from pathlib import Path
from typing import Any

import click

from sojourn.cli import options
from sojourn.cli import reading as read
from sojourn.cli.output import show


@click.command("describe")
@options.data_files
@read.panel_or_bouts
@click.option("--bouts", is_flag=True, help="FILE holds bouts, as any flag for bouts implies.")
@options.as_json
def command(file: Path, reading: dict[str, Any], bouts: bool, as_json: bool) -> None:
    """Show what was read: follow-up, states and covariates.

    \b
    Examples:
      sojourn describe visits.csv --id patient --time date --state stage
      sojourn describe sleep.csv --bouts
    """
    are_bouts = bouts or not read.ONLY_FOR_BOUTS.keys().isdisjoint(reading)
    show(read.records(file, reading, are_bouts).describe(), as_json)
