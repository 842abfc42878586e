from pathlib import Path
from typing import Any

import click

import sojourn as sj
from sojourn.cli import cluster, options
from sojourn.cli import reading as read
from sojourn.cli.fitting import fitted
from sojourn.cli.model_options import multistate
from sojourn.cli.output import Fitted, FittingCommand
from sojourn.cli.terms import answers, term_questions


@click.command("fit", cls=FittingCommand)
@options.data_files
@read.panel
@read.counts
@click.option("--horizon", type=float, help="With --counts: the time that the table spans.")
@multistate
@term_questions
@cluster.scheduler
@options.as_json
def command(
    file: Path,
    reading: dict[str, Any],
    counts: bool,
    horizon: float | None,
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
      sojourn fit table.csv --counts --horizon 1
    """
    if not counts and horizon is not None:
        raise click.UsageError("--horizon goes with --counts.")
    if counts and scheduler:
        raise click.UsageError("--counts takes no --scheduler.")
    if counts:
        data = read.panel_or_counts(file, reading, counts)
        data = data if horizon is None else sj.TransitionTable(data, horizon)
    else:
        data = cluster.read_or_partition(file, reading, scheduler)
    fit = fitted(model, data, fitting)
    return Fitted(fit, **answers(fit, questions))
