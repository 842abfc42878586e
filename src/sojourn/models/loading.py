"""Opening a saved fit."""

import importlib
import os
import pkgutil
from typing import Any

from sojourn import models
from sojourn.errors import SojournError
from sojourn.models.fit import Fit
from sojourn.saving import read_document


def load(path: str | os.PathLike[str]) -> Any:
    """The fit that `save` wrote to `path`. Nothing in the file is run."""
    for module in pkgutil.walk_packages(models.__path__, models.__name__ + "."):
        importlib.import_module(module.name)  # which registers its classes
    fit = read_document(path)
    if not isinstance(fit, Fit):
        raise SojournError(f"{path} holds no fit.")
    return fit
