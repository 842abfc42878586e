from pathlib import Path
from typing import Any

import click

from sojourn.cli import cluster, options
from sojourn.cli import reading as read
from sojourn.cli.fitting import fitted
from sojourn.cli.model_options import multistate
from sojourn.cli.output import show_fit
from sojourn.cli.terms import answers, term_questions


@click.command("fit")
@click.argument("file", type=cluster.DATA_SET)
@read.panel
@multistate
@term_questions
@cluster.scheduler
@options.as_json
def command(
    file: Path,
    reading: dict[str, Any],
    model: Any,
    fitting: dict[str, Any],
    questions: dict[str, Any],
    scheduler: str | None,
    as_json: bool,
) -> None:
    """Fit a continuous-time multi-state model to visits.

    \b
    Examples:
      sojourn fit visits.csv --transitions "well<->ill,well->dead,ill->dead" \\
        --formula "~ age + sex" --exact-entry dead
      sojourn fit visits.csv --transitions "well->ill->dead" --errors "well<->ill"
      sojourn fit lung.csv --state fev --model lung.toml --save lung.json
    """
    fit = fitted(model, cluster.read_or_partition(file, reading, scheduler), fitting)
    show_fit(fit, as_json, **answers(fit, questions))
