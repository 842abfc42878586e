from pathlib import Path
from typing import Any

import click

import sojourn as sj
from sojourn.cli import options
from sojourn.cli.output import show


@click.command("describe")
@click.argument("file", type=options.FILE)
@options.panel
@options.as_json
def command(file: Path, reading: dict[str, Any], as_json: bool) -> None:
    """Count subjects, visits, gaps and consecutive states.

    \b
    Example:
      sojourn describe visits.csv --id patient --time date --state stage
    """
    show(sj.read_panel(file, **reading).describe(), as_json)
