from pathlib import Path
from typing import Any

import click

import sojourn as sj
from sojourn.cli import options
from sojourn.cli import reading as read
from sojourn.cli.fitting import fit_flags, fitted
from sojourn.cli.output import Fitted, FittingCommand


@click.command("chain", cls=FittingCommand)
@options.data_files
@read.panel
@read.counts
@options.chain
@click.option("--mixture", is_flag=True, help="Fit Raftery's mixture of the last --order lags.")
@click.option("--long-run", is_flag=True, help="Add classes, periods and where the chain settles.")
@fit_flags
@options.as_json
def command(
    file: Path,
    reading: dict[str, Any],
    counts: bool,
    chain: dict[str, Any],
    mixture: bool,
    long_run: bool,
    fitting: dict[str, Any],
) -> Fitted:
    """Estimate a Markov chain in discrete time.

    \b
    Examples:
      sojourn chain infections.csv --transitions "S->I,I->R,R->S" --long-run
      sojourn chain survey.csv --wide y1..y4 --order 2
      sojourn chain table.csv --counts
    """
    if mixture:
        options.refuse(
            set(chain) - {"transitions"}, ("order", "step", "gaps"), "does not go with --mixture"
        )
    if mixture and ("transitions" in chain or counts):
        raise click.UsageError("--mixture takes neither --transitions nor --counts.")
    model = (sj.MixtureTransition if mixture else sj.MarkovChain)(**chain)
    fit = fitted(model, read.panel_or_counts(file, reading, counts), fitting)
    more = {}
    if long_run:
        process = fit.process()
        more["long_run"] = (process if model.order == 1 else process.history_chain()).describe()
    return Fitted(fit, **more)
