from pathlib import Path
from typing import Any

import click

import sojourn as sj
from sojourn.cli import options
from sojourn.cli import reading as read
from sojourn.cli.output import show


@click.command("bout-rates")
@options.data_files
@read.bouts
@click.option("--by", metavar="COLUMN", help="Estimate in each group, and compare the groups.")
@click.option("--of", metavar="STATE|FROM->TO", help="The rate to test.  [default: all]")
@click.option("--probabilities", is_flag=True, help="Compare transition probabilities, not rates.")
@click.option("--formula", help="Regress the log rate that --of names, as in '~ sex + weight'.")
@click.option("--cluster", metavar="COLUMN", help="The individual, if some have several records.")
@click.option("--pooled", is_flag=True, help="Take every bout as a replicate, as textbooks do.")
@click.option("--level", default=0.95, show_default=True, help="Of the intervals.")
@options.seed
@options.as_json
def command(
    file: Path,
    reading: dict[str, Any],
    by: str | None,
    of: str | None,
    probabilities: bool,
    formula: str | None,
    cluster: str | None,
    pooled: bool,
    level: float,
    seed: int,
    as_json: bool,
) -> None:
    """Estimate the rates of bouts, and compare groups.

    \b
    Examples:
      sojourn bout-rates records.csv --by treatment
      sojourn bout-rates records.csv --of 'rest->walk' --formula '~ treatment + weight'
    """
    if formula and not of:
        raise click.UsageError("--formula needs --of, to say which rate it describes.")
    if (probabilities and not by) or (of and not (by or formula)):
        raise click.UsageError("Say what to compare, with --by.")
    if cluster and pooled:
        raise click.UsageError("--pooled ignores individuals, so it does not go with --cluster.")
    bouts = sj.read_bouts(file, **reading)
    shared: dict[str, Any] = {"cluster": cluster, "level": level}
    rates = sj.bout_rates(bouts, by, **shared, interval="gamma" if pooled else "robust")
    tests = {}
    if by:
        method = "chi-square" if pooled else "permutation"
        tests["comparison"] = sj.compare_rates(
            bouts, by, of, probabilities=probabilities, method=method, seed=seed, **shared
        )
    if formula:
        tests["ancova"] = sj.rate_ancova(bouts, str(of), formula, **shared)
    text = "\n\n".join(part.summary() for part in (rates, *tests.values()))
    record = vars(rates) | {name: vars(test) for name, test in tests.items()}
    show(record if as_json else text, as_json)
