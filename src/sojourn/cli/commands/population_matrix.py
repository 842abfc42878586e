from pathlib import Path
from typing import Any

import click

import sojourn as sj
from sojourn.cli import options
from sojourn.cli import reading as read
from sojourn.cli.output import show


@click.command("population-matrix")
@click.argument("file", type=options.FILE)
@click.option("--fit", "saved", type=options.FILE, help="A fit from move-counts --save.")
@click.option("--family", help="Or a count family, with each of its parameters in --param.")
@click.option(
    "--param",
    multiple=True,
    metavar="KEY=VALUE",
    callback=options.assignments,
    help="For --family.",
)
@click.option("--observed", type=float, metavar="TIME", help="FILE is P(TIME): recover M from it.")
@click.option("--nearest", is_flag=True, help="If no M gives it, take the likeliest valid one.")
@click.option(
    "--times",
    multiple=True,
    default=["1"],
    metavar="TIMES",
    callback=options.number_list,
    help="Horizons, as in '1,5,10'.",
)
@read.table
@options.as_json
def command(
    file: Path,
    saved: Path | None,
    family: str | None,
    param: dict[str, str],
    observed: float | None,
    nearest: bool,
    times: list[float],
    reading: dict[str, Any],
    as_json: bool,
) -> None:
    """Project a population that moves at different rates.

    FILE holds the matrix M that each move follows, or with --observed a transition matrix. Its
    header and first column name the states, and rows are the states moved from.

    \b
    Examples:
      sojourn population-matrix census.csv --observed 1 --fit counts.json --times 5,10
      sojourn population-matrix moves.csv --family negative_binomial \\
        --param mean=1.5 --param shape=1.25 --times 3
    """
    from sojourn.summary import Summary

    if (saved is None) == (family is None) or (saved and param):
        raise click.UsageError("Give either --fit, or --family with --param.")
    if nearest and observed is None:
        raise click.UsageError("--nearest needs --observed.")
    law = getattr(sj.load(saved), "law", None) if saved else sj.CountLaw(str(family), param)
    if not isinstance(law, sj.CountLaw):
        raise click.UsageError(f"{saved} is not a fit of move-counts.")
    per_move = sj.read_matrix(file, **reading)
    if observed is not None:
        per_move = law.per_move_matrix(per_move, observed, nearest=nearest)
    matrices = {"M": per_move} | {f"P({t:g})": law.population_matrix(per_move, t) for t in times}
    if as_json:
        return show({name: matrix.to_dict("index") for name, matrix in matrices.items()}, True)
    tables = {
        name: matrix.reset_index(names="from \\ to", allow_duplicates=True)
        for name, matrix in matrices.items()
    }
    show(Summary(law.title, dict(law.params), tables), False)
