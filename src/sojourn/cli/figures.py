"""Writing a command's plot to a file."""

import io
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
    import numpy as np

    from sojourn.saving import write_atomically

    content = io.BytesIO()
    np.ravel(axes)[0].figure.savefig(content, format=path.suffix[1:].lower(), dpi=200)
    write_atomically(path, content.getvalue())
