from pathlib import Path
from typing import Any

import click

import sojourn as sj
from sojourn.cli import options
from sojourn.cli.output import fitted, show_fit


@click.command("fit")
@click.argument("file", type=options.FILE)
@options.panel
@options.transitions
@options.formula
@click.option(
    "--exact-entry",
    multiple=True,
    metavar="STATES",
    callback=options.comma_list,
    help="States, such as death, whose time of entry is exact.",
)
@options.fitting
@options.as_json
def command(
    file: Path,
    reading: dict[str, Any],
    transitions: str | None,
    formula: Any,
    exact_entry: list[str],
    fitting: dict[str, Any],
    as_json: bool,
) -> None:
    """Fit a continuous-time multi-state model to visit data.

    \b
    Example:
      sojourn fit visits.csv --transitions "well<->ill,well->dead,ill->dead" \\
        --formula "~ age + sex" --exact-entry dead
    """
    model = sj.MultiState(transitions, formula, exact_entry=exact_entry)
    show_fit(fitted(model, sj.read_panel(file, **reading), fitting), as_json)
