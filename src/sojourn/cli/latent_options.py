"""What the commands for waves, hidden states and classes share."""

from typing import Any

import click

import sojourn as sj
from sojourn.cli import options
from sojourn.cli.fitting import fit_options, fitted
from sojourn.cli.options import flag, gathered, several, switch
from sojourn.cli.output import Fitted

COVARIATES_AT = flag(
    "covariates_at",
    type=click.Choice(["origin", "destination"]),
    help="The wave whose covariates explain a move.",
)
CONTINUOUS = switch("continuous", "Fit rates in continuous time, for visits at any times.")

search = gathered(
    "search",
    several("sizes", "NUMBERS", "Also compare these sizes by BIC: '1,2,3'.", options.number_list),
    flag("restarts", type=click.IntRange(min=0), help="Starts of the search. Default: 40."),
    flag("search_seed", type=click.IntRange(min=0), help="Seeds the search. Default: 0."),
)


def process_model(formula: Any, settings: dict[str, Any], **more: Any) -> Any:
    """The simplest model that takes these flags, in waves or with `continuous` in any time."""
    settings = dict(settings)
    if settings.pop("continuous", False):
        allowed = "transitions", "exact_entry", "censored", "followed_until", "advancing"
        options.refuse(settings, allowed, "does not go with --continuous")
        return sj.MultiState(formula=formula, **settings, **more)
    if formula == "~ 1" and not (more or {"covariates_at", "advancing"} & set(settings)):
        return sj.MarkovChain(**settings)
    return sj.TransitionLogit(formula, **settings, **more)


def searched(model: Any, panel: Any, search: dict[str, Any], fitting: dict[str, Any]) -> Fitted:
    """The fit, with any comparison of sizes."""
    from sojourn.summary import Summary

    control = sj.Control(restarts=search.get("restarts"), seed=search.get("search_seed", 0))
    fitting = fitting | {"control": control}
    fit = fitted(model, panel, fitting)
    if "sizes" not in search:
        return Fitted(fit)
    sizes = [int(size) if size == int(size) else size for size in search["sizes"]]
    table = sj.compare_sizes(model, panel, sizes, **fit_options(fitting))
    tables = {"Each size; the lowest BIC is best": table}
    return Fitted(fit, sizes=Summary("Comparison of sizes", {}, tables, [], [table.attrs["note"]]))
