"""A saved fit holds no data, so commands that need them fit its model again."""

from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

import sojourn as sj
from sojourn.cli.output import fit_options


def as_fitted(fit: Any, reading: dict[str, Any]) -> dict[str, Any]:
    """`reading`, with the columns that the fit remembers for any that no flag names."""
    source = click.get_current_context().get_parameter_source
    fields = {"id": "subject", "time": "time", "state": "outcome"}
    return reading | {
        flag: name
        for flag, field in fields.items()
        if source(flag) is ParameterSource.DEFAULT
        and isinstance(name := getattr(fit, field, 0), str)
    }


def refitted(path: Path, panel: Any, fitting: dict[str, Any]) -> Any:
    """The saved fit, this time with its data. Data or flags that give another fit are refused."""
    saved = sj.load(path)
    fit = saved.model.fit(panel, **fit_options(fitting))
    is_same = fit.sample.responses == saved.sample.responses and fit.n_params == saved.n_params
    if not (is_same and abs(fit.loglik - saved.loglik) < 1e-3):
        raise sj.ModelError(
            f"These data and flags give a log-likelihood of {fit.loglik:.3f}, but {path} has "
            f"{saved.loglik:.3f}. Give the file that it was fitted to, with the same --equal, "
            "--fixed and weights."
        )
    if fit.estimate.n_clusters != saved.estimate.n_clusters:
        raise sj.ModelError(f"{path} was fitted with other clusters. Give the same --cluster.")
    return fit
