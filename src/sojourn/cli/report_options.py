"""What a report is asked and where it goes, for the commands that share those flags."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from sojourn.cli import options

ASKED = (
    options.PER,
    (
        "from_state",
        click.option(
            "--from",
            "from_state",
            metavar="STATE",
            help="Where predictions start. Default: each subject's first state.",
        ),
    ),
    options.several(
        "scenario", "NAME=VALUE", "Contrast this setting with --reference.", options.settings
    ),
    options.several(
        "reference", "NAME=VALUE", "Default: the subjects as they are.", options.settings
    ),
    options.switch("ratio", "Make the contrast a ratio, not a difference."),
    options.column("centre", "Groups that may differ, for the sensitivity analysis."),
)


def arguments(asked: dict[str, Any]) -> dict[str, Any]:
    """The flags under the library's names."""
    found = {"start" if name == "from_state" else name: value for name, value in asked.items()}
    if "quantity" in found:
        found["quantity"] = found["quantity"].replace("-", "_")
    return found


export = click.option(
    "--export",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="FOLDER",
    help="Also write tables as CSV, Markdown and LaTeX, and figures as SVG, PNG and PDF.",
)


def output(default: str) -> Any:
    return click.option(
        "-o", "--output", type=options.OUTPUT, default=default, show_default=True, help="The page."
    )


def written(report: Any, path: Path, folder: Path | None) -> dict[str, Any]:
    """Save and export the report, say so, and return the entries for JSON."""
    report.save(path)
    for name in dict.fromkeys(concern.name for concern in report.concerns):
        click.echo(f"See the report: {name}.", err=True)
    click.echo(f"Wrote {path}.", err=True)
    files: Sequence[Path] = report.export(folder) if folder else ()
    if files:
        click.echo(f"Wrote {len(files)} files in {folder}.", err=True)
    return {
        "report": path,
        "exported": files,
        "findings": report.findings,
        "concerns": [vars(concern) for concern in report.concerns],
        "omitted": [{"name": part.name, "reason": part.reason} for part in report.omitted],
    }
