"""Opening a saved fit."""

import os
import pkgutil
from typing import Any

import numpy as np

from sojourn import models
from sojourn.errors import SojournError
from sojourn.estimation.links import LINKS
from sojourn.results.fit import Fit
from sojourn.saving import read_document


def load(path: str | os.PathLike[str]) -> Any:
    """The fit that `save` wrote to `path`. Nothing in the file is run."""
    modules = pkgutil.walk_packages(models.__path__, models.__name__ + ".")
    fit = read_document(path, [module.name for module in modules])
    if not isinstance(fit, Fit):
        raise SojournError(f"{path} holds no fit.")
    if not (_is_whole(fit) and _can_be_shown(fit)):
        raise SojournError(f"{path} is damaged: its parts do not belong to one fit.")
    return fit


def _is_whole(fit: Fit) -> bool:
    """Whether all that runs over the parameters has their number, and names them."""
    estimate, size = fit.estimate, len(fit.estimate.keys)
    vectors = (estimate.coefficients, estimate.limits, estimate.links, estimate.status)
    matrices = (
        estimate.root.T,
        estimate.plain.root.T,
        estimate.limit_points,
        estimate.asymptotes,
        estimate.ridges,
    )
    explored = () if fit.region is None else vars(fit.region).values()
    return (
        len(set(estimate.keys)) == size
        and all(np.shape(vector) == (size,) for vector in vectors)
        and all(matrix.shape[1:] == (size,) for matrix in (*matrices, *explored))
        and (fit.region is None or len(fit.region.extremes) == len(fit.region.direct))
        and all(len(skew.level) == estimate.root.shape[1] for skew in fit.skews)
        and set(estimate.links) <= set(LINKS)
        and all(set(equation.keys) <= set(estimate.keys) for equation in fit.equations)
        and all(len(equation.keys) == equation.encoder.width for equation in fit.equations)
    )


def _can_be_shown(fit: Fit) -> bool:
    """The summary reads all that a model adds to a fit, so it meets any contradiction there."""
    try:
        fit.summary()
    except (ValueError, TypeError, LookupError, AttributeError):
        return False
    return True
