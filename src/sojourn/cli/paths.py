"""Files that a command writes: checking their names first, and writing tables and plots."""

import os
from pathlib import Path
from typing import Any

import click

from sojourn.cli.options import OUTPUT
from sojourn.wording import counted


def check_outputs(context: click.Context) -> None:
    """Refuse, before any work, an output that is an input, is named twice or cannot be written."""
    inputs: list[Path] = []
    outputs: list[Path] = []
    for parameter in context.command.get_params(context):
        if isinstance(parameter.type, click.Path):
            value = context.params.get(parameter.name or "")
            paths = filter(None, value if isinstance(value, tuple) else [value])
            (inputs if parameter.type.exists else outputs).extend(map(Path, paths))
            if value and not parameter.type.exists:
                _check_writable(Path(value), is_folder=parameter.type.dir_okay)
    inputs += [
        file for path in inputs if path.is_dir() for file in path.iterdir() if file.is_file()
    ]
    for position, path in enumerate(outputs):
        if path.exists() and any(map(path.samefile, inputs)):
            raise click.UsageError(f"{path} is an input. Choose another name for the output.")
        if path.resolve() in map(Path.resolve, outputs[:position]):
            raise click.UsageError(f"{path} is named for two outputs.")


def _check_writable(path: Path, is_folder: bool) -> None:
    folder = path.parent
    if is_folder:  # which is made if need be
        folder = next(f for f in (path, *path.absolute().parents) if os.path.exists(f))
    if not os.path.isdir(folder):
        reason = f"there is no folder {folder}"
    elif not os.access(folder, os.W_OK | os.X_OK):
        reason = "its folder is read-only"
    elif not is_folder and os.path.exists(path) and not path.is_file():
        reason = "it is not an ordinary file"
    else:
        return
    raise click.ClickException(f"Cannot write {path}: {reason}.")


def write_table(table: Any, path: Path) -> None:
    """A frame without its index as a CSV file."""
    from sojourn.report.tables import csv_text
    from sojourn.writing import write_atomically

    write_atomically(path, csv_text(table))
    click.echo(f"Wrote {counted(len(table), 'row')} to {path}.", err=True)


def _figure_path(context: Any, parameter: Any, path: Path | None) -> Path | None:
    if path is not None and path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise click.BadParameter("the name should end in .png, .svg or .pdf.")
    return path


def plot_option(what: str) -> Any:
    help = f"Draw {what} in this PNG, SVG or PDF file."
    return click.option("--plot", type=OUTPUT, callback=_figure_path, help=help)


def save_plot(axes: Any, path: Path) -> None:
    """Save the figure of one or several axes, in the format that the path's ending names."""
    from sojourn.report.figures import Figure
    from sojourn.writing import write_atomically

    write_atomically(path, Figure.of("", axes).content(path.suffix[1:].lower()))
