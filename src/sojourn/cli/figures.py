"""Writing a command's plot to a file."""

from pathlib import Path
from typing import Any

import click

_FORMATS = ("png", "svg", "pdf")


def figure_path(context: Any, parameter: Any, path: Path | None) -> Path | None:
    """A callback that refuses an unknown format before any work is done."""
    if path is not None and path.suffix[1:].lower() not in _FORMATS:
        raise click.BadParameter("the name should end in .png, .svg or .pdf.")
    return path


def save_plot(axes: Any, path: Path) -> None:
    """Save the figure of one or several axes, in the format that the path's ending names."""
    from sojourn.report.figures import Figure
    from sojourn.saving import write_atomically

    write_atomically(path, Figure.of("", axes).content(path.suffix[1:].lower()))
