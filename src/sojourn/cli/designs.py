"""The flags for weights, survey designs and clusters, and the arguments that they stand for."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import click

from sojourn.cli.options import FREQUENCY, column, flag, number_list, refuse, several, switch

_SHORTER = click.option("--replicates", "replicate_columns", metavar="COLUMNS", help="The same.")
_OF_STRATA = (
    column("strata", "A survey's strata."),
    column("psu", "Its primary sampling units. Default: the subjects."),
    column("fpc", "Each stratum's sampling fraction, or its population's number of PSUs."),
    flag(
        "lonely",
        type=click.Choice(["refuse", "adjust", "certainty", "average"]),
        help="For a stratum with one PSU.",
    ),
)
_OF_REPLICATES = (
    flag("replicate_weights", metavar="COLUMNS", help="A pattern such as 'rep*', or a list."),
    ("replicate_columns", _SHORTER),
    flag(
        "replicate_method",
        type=click.Choice(["brr", "fay", "jk1", "jkn", "sdr", "bootstrap"]),
        help="How the replicate weights were made.",
    ),
    flag("fay", type=float, help="Fay's coefficient.  [default: 0.5]"),
    several(
        "replicate_scale", "FACTORS", "Of the squared deviations: one, or one each.", number_list
    ),
    switch("no_refit", "One Newton step for each replicate, in place of a refit."),
)
_OF_EITHER = (
    column("subpopulation", "1 in a survey's rows to analyse. Do not filter the file."),
    flag("design_df", type=float, help="The design's degrees of freedom, if not those counted."),
)
FLAGS = (
    column("weights", "Sampling weights."),
    flag(
        "weights_at",
        type=click.Choice(["origin", "destination"]),
        help="Which row of a pair gives its weight: the second, for longitudinal weights.",
    ),
    FREQUENCY,
    flag(
        "cluster",
        metavar="COLUMNS",
        help="Make errors robust to these clusters, or to two that cross, as in 'id,quarter'. "
        "'none' turns off a model's default clustering.",
    ),
    *_OF_STRATA,
    *_OF_REPLICATES,
    *_OF_EITHER,
)
_ARGUMENTS = {
    "weights_at": "at",
    "design_df": "df",
    "replicate_method": "method",
    "replicate_scale": "scale",
    "replicate_weights": "columns",
}


def weights_of(fitting: Mapping[str, Any]) -> Any:
    """The `weights` argument of a fit."""
    from sojourn.data.weights import Frequency, ReplicateWeights, Sampling, Survey

    if "replicate_columns" in fitting:
        if "replicate_weights" in fitting:
            raise click.UsageError("Give --replicates or --replicate-weights, not both.")
        fitting = {name.replace("_columns", "_weights"): own for name, own in fitting.items()}
    names = {name for name, _ in FLAGS if name in fitting} - {"cluster"}
    given = {_ARGUMENTS.get(name, name): fitting[name] for name in names}
    if "frequency" in names:
        if "weights" in names:
            raise click.UsageError("Give --weights or --frequency, not both.")
        refuse(names, ["frequency"], "does not go with --frequency")
        return Frequency(fitting["frequency"])
    if "replicate_weights" in names:
        refuse(names & dict(_OF_STRATA).keys(), (), "is in the replicate weights. Leave it out")
        if "weights" not in names:
            raise click.UsageError("Replicate weights need the full-sample --weights too.")
        given["columns"] = _one_or_several(given["columns"])
        return ReplicateWeights(refit=not given.pop("no_refit", False), **given)
    refuse(names & dict(_OF_REPLICATES).keys(), (), "goes with --replicate-weights")
    if names - {"weights", "weights_at"}:
        return Survey(**given)
    if "weights" not in names:
        refuse(names, (), "goes with --weights")
        return None
    return Sampling(given.pop("weights"), **given)


def cluster_of(fitting: Mapping[str, Any]) -> Any:
    """The `cluster` argument of a fit."""
    given = fitting.get("cluster")
    return False if given == "none" else given and _one_or_several(given)


def _one_or_several(text: str) -> str | list[str]:
    return [name.strip() for name in text.split(",")] if "," in text else text


def with_own_replicates(command: click.Command) -> click.Command:
    """Where `--replicates` counts a command's simulations, the weights have only the long flag."""
    if {"replicates", "replicate_columns"} <= {parameter.name for parameter in command.params}:
        command.params = [p for p in command.params if p.name != "replicate_columns"]
        if command.callback is not None:
            command.callback = partial(command.callback, replicate_columns=None)
    return command
