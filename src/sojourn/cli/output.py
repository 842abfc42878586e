"""Printing results as text or JSON."""

import json
import math
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

import click

_OF_A_FIT = ("loglik", "aic", "n_params", "n_subjects", "n_obs", "converged", "params", "se")


def plain(value: Any) -> Any:
    """Results as JSON values. Missing is null, and infinity the text "inf"."""
    import numpy as np
    import pandas as pd

    from sojourn.summary import Summary

    if isinstance(value, Summary):
        value = {
            **value.facts,
            "tables": value.tables,
            "problems": value.problems,
            "notes": value.notes,
        }
    if isinstance(value, pd.DataFrame):
        return [
            {str(key): plain(item) for key, item in zip(value.columns, row, strict=True)}
            for row in value.itertuples(index=False)
        ]
    if isinstance(value, Mapping | pd.Series):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]

    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value if value is None or isinstance(value, str | int | float) else str(value)


def show(summary: Any, as_json: bool) -> None:
    """Print a `Summary`, or as JSON anything that `plain` accepts."""
    if as_json:
        is_unicode = "utf" in (sys.stdout.encoding or "utf").lower()
        click.echo(json.dumps(plain(summary), indent=2, ensure_ascii=not is_unicode))
    else:
        click.echo(summary)
        click.get_current_context().meta["printed"].append(summary)


def show_fit(fit: Any, as_json: bool, **extra: Any) -> None:
    """Print a fit and the summaries in `extra`, or as JSON all of `extra` too.

    Then exit with 3 if it did not converge.
    """
    from sojourn.summary import Summary

    if as_json:
        record = {name: getattr(fit, name) for name in _OF_A_FIT} | dict(fit.confint().items())
        record["limits"] = fit.limit_method or fit.limit_methods[0]
        record |= {"notes": fit.summary().notes, "problems": list(map(vars, fit.problems))}
        show(record | extra, True)
    else:
        others = (value for value in extra.values() if isinstance(value, Summary))
        summary = fit.summary()
        if click.get_current_context().meta.get("matrices"):
            from sojourn.data.matrices import with_matrices

            summary = with_matrices(summary)
        show("\n\n".join([summary, *others]), False)
    if not fit.converged:
        click.get_current_context().exit(3)


class Fitted:
    """What a fitting command found: the fit, and its answers to any further flags."""

    def __init__(self, fit: Any, **extra: object) -> None:
        self.fit, self.extra = fit, extra


class Views(NamedTuple):
    """A result whose JSON is not that of its text."""

    text: object
    json: object


def _remember(context: click.Context, parameter: click.Parameter, value: bool) -> None:
    context.meta[str(parameter.name)] = value


class FittingCommand(click.Command):
    """Its function returns what it found and prints nothing, so that the report can call it too."""

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        if self.name in ("fit", "chain", "transition-logit"):
            help = "Print the tables of transitions as matrices."
            self.params.append(
                click.Option(
                    ["--matrices"], is_flag=True, expose_value=False, callback=_remember, help=help
                )
            )

    def invoke(self, ctx: click.Context) -> None:
        as_json = ctx.params.pop("as_json")
        found = super().invoke(ctx)
        if isinstance(found, Fitted):
            show_fit(found.fit, as_json, **found.extra)
        elif isinstance(found, Views):
            show(found.json if as_json else found.text, as_json)
        else:
            show(found, as_json)
