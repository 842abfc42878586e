from pathlib import Path
from typing import Any

import click

import sojourn as sj
from sojourn.cli import latent_options, options
from sojourn.cli import reading as read
from sojourn.cli.fitting import fit_flags
from sojourn.cli.output import Fitted, FittingCommand


@click.command("mixture", cls=FittingCommand)
@options.data_files
@read.panel
@options.gathered(
    "mixture",
    options.flag("classes", type=click.IntRange(min=1), help="How many. Default: 2."),
    options.flag("membership", metavar="FORMULA", help="Covariates on the odds of each class."),
    options.switch("ignore_first", "Assume that the first state says nothing of the class."),
)
@options.formula()
@options.chain
@options.gathered("terms", latent_options.COVARIATES_AT, latent_options.CONTINUOUS)
@latent_options.search
@fit_flags
@options.as_json
def command(
    file: Path,
    reading: dict[str, Any],
    mixture: dict[str, Any],
    formula: Any,
    chain: dict[str, Any],
    terms: dict[str, Any],
    search: dict[str, Any],
    fitting: dict[str, Any],
) -> Fitted:
    """Find latent classes, each with its own transitions.

    \b
    Examples:
      sojourn mixture careers.csv --classes 2 --membership "~ sex" --sizes 1,2,3
      sojourn mixture careers.csv --continuous --transitions "0<->1" --save classes.json
    """
    inner = latent_options.process_model(formula, chain | terms)
    initial = not mixture.pop("ignore_first", False)
    model = sj.Mixture(inner, mixture.pop("classes", 2), initial=initial, **mixture)
    return latent_options.searched(model, sj.read_panel(file, **reading), search, fitting)
