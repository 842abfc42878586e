"""Markov and multi-state models for longitudinal data."""

import importlib
import pkgutil
from typing import Any

from sojourn import names

__version__ = "0.1.0"

_HOMES = {
    name: home
    for area in pkgutil.iter_modules(names.__path__)
    for home, exported in importlib.import_module(f"sojourn.names.{area.name}").NAMES.items()
    for name in exported
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'sojourn' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
