from pathlib import Path
from typing import Any

import click

import sojourn as sj
from sojourn.cli import options
from sojourn.cli import reading as read
from sojourn.cli.event_reading import GRAPH, event_flags, stays
from sojourn.cli.fitting import fit_flags, fitted
from sojourn.cli.output import Fitted, FittingCommand


@click.command("fine-gray", cls=FittingCommand)
@options.data_files
@read.bouts
@event_flags
@GRAPH
@click.option("--cause", required=True, metavar="MOVE", help="The exit to model, as in 'a->b'.")
@click.option("--formula", required=True, help="Covariates, as in '~ age + sex'.")
@click.option(
    "--ties", type=click.Choice(["efron", "breslow"]), default="efron", help="Default: efron."
)
@fit_flags
@options.as_json
def command(
    file: Path,
    reading: dict[str, Any],
    events: dict[str, Any],
    transitions: str | None,
    cause: str,
    formula: str,
    ties: str,
    fitting: dict[str, Any],
) -> Fitted:
    """Fit Fine and Gray's model for one competing risk.

    \b
    Example:
      sojourn fine-gray trial.csv --events status --start 0 --stop days \\
        --state-names 1=relapse,2=dead --cause "entry->relapse" --formula "~ arm + age"
    """
    model = sj.FineGray(cause, formula, ties=ties)
    return Fitted(fitted(model, stays(file, reading, events, transitions), fitting))
