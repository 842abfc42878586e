"""A saved fit holds no data, so commands that need them fit its model again."""

from pathlib import Path
from typing import Any

import click

import sojourn as sj
from sojourn.cli.output import fit_options


def refitted(path: Path, panel: Any, fitting: dict[str, Any]) -> Any:
    """The saved fit, this time with its data. Data or flags that give another fit are refused."""
    if "save" in fitting:
        raise click.UsageError("--save does not apply here, as the fit is saved already.")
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
