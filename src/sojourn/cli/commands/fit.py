from pathlib import Path
from typing import Any

import click

from sojourn.cli import cluster, options
from sojourn.cli import reading as read
from sojourn.cli.fitting import fitted
from sojourn.cli.model_options import multistate
from sojourn.cli.output import Fitted, FittingCommand
from sojourn.cli.terms import answers, term_questions


@click.command("fit", cls=FittingCommand)
@options.data_files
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
) -> Fitted:
    """Fit a continuous-time multi-state model to visits.

    \b
    Examples:
      sojourn fit visits.csv --transitions "well<->ill,well->dead,ill->dead" \\
        --formula "~ age + sex" --exact-entry dead
      sojourn fit visits.csv --transitions "well->ill->dead" --errors "well<->ill"
      sojourn fit lung.csv --state fev --model lung.toml --save lung.json
    """
    fit = fitted(model, cluster.read_or_partition(file, reading, scheduler), fitting)
    return Fitted(fit, **answers(fit, questions))
