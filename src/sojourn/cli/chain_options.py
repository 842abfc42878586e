"""Flags that the commands for chains in discrete time share."""

from pathlib import Path
from typing import Any

import click

import sojourn as sj
from sojourn.cli.options import FILE_FORMAT, flag, gathered

counts = click.option(
    "--counts", is_flag=True, help="FILE is a table of counts: a row for each state moved from."
)
chain = gathered(
    "chain",
    flag("transitions", help="The moves allowed in one step, as in 'a->b,b->c' or 'a<->b'."),
    flag("order", type=int, help="How many past states the next depends on."),
    flag("step", type=float, help="The time between waves. Default: the commonest gap."),
)


def read(file: Path, reading: dict[str, Any], counts: bool) -> Any:
    """A panel, or with `--counts` a table."""
    if not counts:
        return sj.read_panel(file, **reading)
    return sj.read_matrix(
        file, **{name: reading[name] for name, _ in FILE_FORMAT if name in reading}
    )
