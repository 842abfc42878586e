from pathlib import Path
from typing import Any

import click

import sojourn as sj
from sojourn.cli import options
from sojourn.cli import reading as read
from sojourn.cli.fitting import fit_flags, fitted
from sojourn.cli.output import Fitted, FittingCommand


@click.command("bout-criterion", cls=FittingCommand)
@options.data_files
@read.bouts
@click.option("--of", metavar="STATE", help="The state whose bouts are the gaps.")
@click.option("--lengths", metavar="COLUMN", help="Or a column that holds the gaps' lengths.")
@click.option("--components", type=int, default=2, show_default=True, help="Exponentials to mix.")
@click.option("--minimum", type=float, default=0.0, help="A known shortest length.")
@click.option("--test", is_flag=True, help="Test against one component fewer, by bootstrap.")
@fit_flags
@options.seed
@options.as_json
def command(
    file: Path,
    reading: dict[str, Any],
    of: str | None,
    lengths: str | None,
    components: int,
    minimum: float,
    test: bool,
    fitting: dict[str, Any],
    seed: int,
) -> Fitted:
    """Find the gap length that separates bouts.

    \b
    Examples:
      sojourn bout-criterion feeding.csv --gap-state away --of away
      sojourn bout-criterion gaps.csv --lengths gap --components 3
    """
    if (of is None) == (lengths is None):
        raise click.UsageError("Give --of STATE or --lengths COLUMN.")
    model = sj.ExponentialMixture(components, state=of, column=lengths, minimum=minimum)
    fit = fitted(model, read.data_for(model, file, reading, fitting.get("cluster")), fitting)
    result = sj.mixture_test(fit, seed=seed).summary() if test else None
    return Fitted(fit, components=fit.components(), criterion=fit.criterion(), test=result)
