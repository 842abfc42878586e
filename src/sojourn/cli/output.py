"""Running a fit from flags, and printing results as text or JSON."""

import json
import math
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click


def check_output(path: Path | None) -> None:
    """Refuse, before any work, to write over a file that the command reads."""
    inputs = click.get_current_context()
    if path is None or not path.exists():
        return
    for parameter in inputs.command.params:
        value = inputs.params.get(parameter.name or "")
        if getattr(parameter.type, "exists", False) and value:
            for source in value if isinstance(value, tuple) else [value]:
                if path.samefile(source):
                    raise click.UsageError(
                        f"{path} is an input. Choose another name for the output."
                    )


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
    check_output(fitting.get("save"))
    fit = model.fit(data, **fit_options(fitting))
    if "save" in fitting:
        fit.save(fitting["save"])
    return fit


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
            plain(dict(zip(value.columns, row, strict=True)))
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
    click.echo(json.dumps(plain(summary), indent=2, ensure_ascii=False) if as_json else summary)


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
