from pathlib import Path
from typing import Any

import click

import sojourn as sj
from sojourn.cli import options
from sojourn.cli import reading as read
from sojourn.cli.output import show


@click.command("check-chain")
@options.data_files
@read.panel
@read.counts
@options.chain
@click.option("--by", metavar="COLUMN", help="Test the moves, and the states, against a factor.")
@click.option("--periods", metavar="N|COLUMN", help="For stationarity. Default: each wave.")
@click.option("--matrix", type=options.FILE, help="Test a given matrix, laid out as for --counts.")
@options.FREQUENCY[1]
@click.option(
    "--method",
    type=click.Choice(["auto", "chi-square", "simulated"]),
    default="auto",
    help="How to find p-values. By default they are simulated for sparse tables.",
)
@options.seed
@options.as_json
def command(
    file: Path,
    reading: dict[str, Any],
    counts: bool,
    chain: dict[str, Any],
    by: str | None,
    periods: str | None,
    matrix: Path | None,
    frequency: str | None,
    method: str,
    seed: int,
    as_json: bool,
) -> None:
    """Test if a chain is Markov, stable and alike across groups.

    \b
    Example:
      sojourn check-chain waves.csv --by sex
    """
    checks = sj.check_chain(
        read.panel_or_counts(file, reading, counts),
        by=by,
        periods=int(periods) if periods and periods.isdecimal() else periods,
        matrix=matrix and sj.read_matrix(matrix),
        weights=sj.Frequency(frequency) if frequency else None,
        method=method,
        seed=seed,
        **chain,
    )
    show(
        {name: vars(test) for name, test in checks.items()} if as_json else checks.summary(),
        as_json,
    )
