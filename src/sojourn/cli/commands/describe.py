from pathlib import Path
from typing import Any

import click

from sojourn.cli import options
from sojourn.cli import reading as read
from sojourn.cli.event_reading import GRAPH, event_flags, stays
from sojourn.cli.output import show


@click.command("describe")
@options.data_files
@read.panel_or_bouts
@event_flags
@GRAPH
@click.option("--bouts", is_flag=True, help="FILE holds bouts, as any flag for bouts implies.")
@options.as_json
def command(
    file: Path,
    reading: dict[str, Any],
    events: dict[str, Any],
    transitions: str | None,
    bouts: bool,
    as_json: bool,
) -> None:
    """Show what was read: follow-up, states and covariates.

    \b
    Examples:
      sojourn describe visits.csv --id patient --time date --state stage
      sojourn describe sleep.csv --bouts
      sojourn describe trial.csv --events dead=days,died
    """
    are_bouts = bouts or not read.ONLY_FOR_BOUTS.keys().isdisjoint(reading)
    if events or transitions:
        show(stays(file, reading, events, transitions).describe(), as_json)
    else:
        show(read.records(file, reading, are_bouts).describe(), as_json)
