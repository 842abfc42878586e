from pathlib import Path
from typing import Any

import click

import sojourn as sj
from sojourn.cli import options
from sojourn.cli import reading as read
from sojourn.cli.output import show

_PARTS = ("model", "flagged", "conclusion", "verdicts", "tests", "changes", "laws", "individuals")


@click.command("check-bouts")
@options.data_files
@read.bouts
@click.option("--alpha", default=0.05, show_default=True, help="The probability of a false alarm.")
@click.option("--details", is_flag=True, help="Also print every test and change point.")
@options.seed
@options.as_json
def command(
    file: Path, reading: dict[str, Any], alpha: float, details: bool, seed: int, as_json: bool
) -> None:
    """Say which model fits each state of a record of bouts.

    Tests for changes over time, lengths that are not exponential, and dependence between bouts.

    \b
    Example:
      sojourn check-bouts records.csv --id animal --state act --start from --stop to
    """
    check = sj.check_bouts(sj.read_bouts(file, **reading), alpha=alpha, seed=seed)
    parts = {name: getattr(check, name) for name in (*_PARTS, "notes")}
    show(parts if as_json else check.summary(details), as_json)
