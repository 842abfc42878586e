"""Running a fit from flags, and printing results as text or JSON."""

import json
import math
import os
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from sojourn.wording import counted, for_reader

_MESSAGES = ("notes", "message", "text", "reason", "conclusion")


def check_outputs(context: click.Context) -> None:
    """Refuse, before any work, an output that is an input, is named twice or cannot be written."""
    inputs: list[Path] = []
    outputs: list[Path] = []
    for parameter in context.command.get_params(context):
        if isinstance(parameter.type, click.Path):
            value = context.params.get(parameter.name or "")
            paths = filter(None, value if isinstance(value, tuple) else [value])
            (inputs if parameter.type.exists else outputs).extend(map(Path, paths))
            if value and not parameter.type.exists:
                _check_writable(Path(value), is_folder=parameter.type.dir_okay)
    for position, path in enumerate(outputs):
        if path.exists() and any(map(path.samefile, inputs)):
            raise click.UsageError(f"{path} is an input. Choose another name for the output.")
        if path.resolve() in map(Path.resolve, outputs[:position]):
            raise click.UsageError(f"{path} is named for two outputs.")


def _check_writable(path: Path, is_folder: bool) -> None:
    folder = path.parent
    if is_folder:  # which is made if need be
        folder = next(f for f in (path, *path.absolute().parents) if os.path.exists(f))
    if not os.path.isdir(folder):
        reason = f"there is no folder {folder}"
    elif not os.access(folder, os.W_OK | os.X_OK):
        reason = "its folder is read-only"
    elif not is_folder and os.path.exists(path) and not path.is_file():
        reason = "it is not an ordinary file"
    else:
        return
    raise click.ClickException(f"Cannot write {path}: {reason}.")


def fit_options(fitting: Mapping[str, Any]) -> dict[str, Any]:
    """The flags of `options.fitting` as arguments of `fit`."""
    import sojourn as sj

    weights: Any = sj.Sampling(fitting["weights"]) if "weights" in fitting else None
    if "frequency" in fitting:
        if weights:
            raise click.UsageError("Give --weights or --frequency, not both.")
        weights = sj.Frequency(fitting["frequency"])
    try:
        equal = [[key.rstrip(",") for key in shlex.split(group)] for group in fitting["equal"]]
    except ValueError as error:
        raise click.UsageError(f"Cannot read --equal: {error}.") from None
    cluster = False if fitting.get("cluster") == "none" else fitting.get("cluster")
    return {"equal": equal, "fixed": fitting["fixed"], "weights": weights, "cluster": cluster}


def fitted(model: Any, data: Any, fitting: Mapping[str, Any]) -> Any:
    """Fit with the flags of `options.fitting`, and save if asked."""
    fit = model.fit(data, **fit_options(fitting))
    if "save" in fitting:
        fit.save(fitting["save"])
    return fit


def plain(value: Any, is_message: bool = False) -> Any:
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
        return {str(key): plain(item, key in _MESSAGES) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, list | tuple):
        return [plain(item, is_message) for item in value]
    if isinstance(value, str) and is_message:
        return for_reader(value)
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


def write_table(table: Any, path: Path) -> None:
    """A frame without its index as a CSV file."""
    from sojourn.report.tables import csv_text
    from sojourn.saving import write_atomically

    write_atomically(path, csv_text(table))
    click.echo(f"Wrote {counted(len(table), 'row')} to {path}.", err=True)


def show_fit(fit: Any, as_json: bool, **extra: Any) -> None:
    """Print a fit, with `extra` entries in JSON; then exit with 3 if it did not converge."""
    click.get_current_context().meta["shown_fit"] = fit, extra  # for `sojourn report`
    if as_json:
        names = [
            "loglik",
            "aic",
            "n_params",
            "n_subjects",
            "n_obs",
            "converged",
            "params",
            "se",
            "notes",
        ]
        record = {name: getattr(fit, name) for name in names} | dict(fit.confint().items())
        show(record | {"problems": [vars(problem) for problem in fit.problems]} | extra, True)
    else:
        show(fit.summary(), False)
    if not fit.converged:
        click.get_current_context().exit(3)
