from pathlib import Path
from typing import Any

import click

import sojourn as sj
from sojourn.cli import latent_options, model_options, options
from sojourn.cli import reading as read
from sojourn.cli.fitting import fit_flags
from sojourn.cli.output import Fitted, FittingCommand


@click.command("latent", cls=FittingCommand)
@options.data_files
@read.panel
@options.gathered(
    "hidden",
    options.flag("hidden_states", type=click.IntRange(min=1), help="How many. Default: 2."),
    options.several(
        "items",
        "COLUMNS",
        "What is seen of the states: 'health,pain', or 'fev=normal'. Default: the state column, "
        "as categories.",
    ),
    model_options.INITIAL_FORMULA,
    model_options.KNOWN,
)
@options.formula()
@options.gathered(
    "chain",
    options.transitions(),
    options.STEP,
    latent_options.COVARIATES_AT,
    model_options.ADVANCING,
    latent_options.CONTINUOUS,
)
@latent_options.search
@fit_flags
@options.as_json
def command(
    file: Path,
    reading: dict[str, Any],
    hidden: dict[str, Any],
    formula: Any,
    chain: dict[str, Any],
    search: dict[str, Any],
    fitting: dict[str, Any],
) -> Fitted:
    """Fit a latent Markov model: hidden states behind items.

    \b
    Examples:
      sojourn latent answers.csv --items health,pain --hidden-states 2 --formula "~ age"
      sojourn latent lung.csv --items fev=normal --continuous --sizes 1,2,3
    """
    items = [text.partition("=") for text in hidden.pop("items", [""])]
    outcomes = [sj.Outcome(kind or "categorical", column=name or None) for name, _, kind in items]
    if items[0][0]:
        reading = {"state": items[0][0]} | reading
    states = sj.Hidden(outcomes, states=hidden.pop("hidden_states", 2), **hidden)
    model = latent_options.process_model(formula, chain, hidden=states)
    return latent_options.searched(model, sj.read_panel(file, **reading), search, fitting)
