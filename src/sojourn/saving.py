"""Versioned JSON for fits. Loading builds registered dataclasses and runs nothing else."""

import dataclasses
import functools
import importlib
import json
import math
import os
import types
import typing
import zlib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from sojourn.errors import SojournError
from sojourn.notes import Note
from sojourn.writing import write_atomically

FORMAT = "sojourn-fit"
VERSION = 2
UNSAVED = {"saved": False}  # metadata for a field that stays in memory

_CLASSES: dict[str, type] = {}
Class = TypeVar("Class", bound=type)


def _with_unadjusted_limits(document: dict[str, Any]) -> dict[str, Any]:
    document["fit"]["fields"]["skews"] = []
    document["fit"]["fields"]["estimate"]["fields"]["plain_root"] = None
    return document


# MIGRATIONS[v] rewrites a document of version v as one of version v + 1.
MIGRATIONS: dict[int, Callable[[dict[str, Any]], dict[str, Any]]] = {1: _with_unadjusted_limits}


def saved(cls: Class) -> Class:
    """Let a dataclass appear in saved fits. Its name and fields become part of the format.

    Loading checks each field against its type hint, and then `is_consistent` if the class has it.
    """
    if _CLASSES.get(cls.__name__, cls).__module__ != cls.__module__:
        raise TypeError(f"Two saved classes are called {cls.__name__}")
    _CLASSES[cls.__name__] = cls
    return cls


def encode(value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"type": "float", "value": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, np.ndarray):
        kind = {"b": "bool", "i": "int", "u": "int", "f": "float"}[value.dtype.kind]
        cells = [encode(cell) for cell in value.ravel().tolist()]
        return {"type": "array", "of": kind, "shape": list(value.shape), "cells": cells}
    if isinstance(value, tuple | list):
        return [encode(item) for item in value]
    if isinstance(value, Mapping):
        return {"type": "map", "items": [[encode(k), encode(v)] for k, v in value.items()]}
    if _CLASSES.get(type(value).__name__) is not type(value):
        raise TypeError(f"{type(value).__name__} is not marked as @saved")
    names = _saved_fields(type(value))
    return {"type": type(value).__name__, "fields": {n: encode(getattr(value, n)) for n in names}}


def decode(node: Any) -> Any:
    if isinstance(node, list):
        return tuple(decode(item) for item in node)
    if not isinstance(node, dict):
        return node
    match node["type"]:
        case "float":
            return float(node["value"])
        case "array":
            kind = {"bool": bool, "int": int, "float": float}[node["of"]]
            cells = decode(node["cells"])
            if not _conforms(cells, tuple[kind, ...]) or min(node["shape"], default=0) < 0:  # type: ignore[valid-type]
                raise ValueError("not an array")
            return np.array(cells, dtype=kind).reshape(node["shape"])
        case "map":
            return {decode(key): decode(value) for key, value in node["items"]}
    cls = _CLASSES[node["type"]]
    if cls.__name__ == "Sample":
        node["fields"]["notes"] += node["fields"].get("dropped", [])
    fields = {name: decode(node["fields"][name]) for name in _saved_fields(cls) if name != "code"}
    if not all(_conforms(value, _hints(cls)[name]) for name, value in fields.items()):
        raise ValueError("a field of the wrong type")
    value = cls(**fields)
    if not getattr(value, "is_consistent", True):
        raise ValueError("fields that contradict each other")
    return value


@functools.cache
def _hints(cls: type) -> dict[str, Any]:
    return typing.get_type_hints(cls)


def _conforms(value: Any, hint: Any) -> bool:
    """Whether a decoded value has the type hinted. Any sequence comes back as a tuple."""
    kind, parts = typing.get_origin(hint) or hint, typing.get_args(hint)
    if kind in (typing.Union, types.UnionType):
        return any(_conforms(value, part) for part in parts)
    if kind is typing.Literal:
        return value in parts
    if kind is Note:
        kind = str
    if kind is Any or not isinstance(kind, type):
        return True
    if kind is float:
        return isinstance(value, int | float)
    if issubclass(kind, Mapping):
        item = tuple[parts or (Any, Any)]  # type: ignore[misc,valid-type]
        return isinstance(value, dict) and all(_conforms(pair, item) for pair in value.items())
    if isinstance(value, tuple) and issubclass(kind, Iterable) and kind not in (str, np.ndarray):
        if kind is not tuple or not parts or parts[-1] is ...:
            return not parts or all(_conforms(item, parts[0]) for item in value)
        return len(value) == len(parts) and all(map(_conforms, value, parts))
    return isinstance(value, kind)


def _saved_fields(cls: Any) -> list[str]:
    return [f.name for f in dataclasses.fields(cls) if f.init and f.metadata.get("saved", True)]


def write_document(path: str | os.PathLike[str], fit: Any) -> None:
    body = encode(fit)
    homes = {name: _CLASSES[name].__module__ for name in sorted(_classes_in(body))}
    about = {"format": FORMAT, "version": VERSION, "checksum": checksum(body), "modules": homes}
    write_atomically(path, json.dumps(about | {"fit": body}, allow_nan=False))


def _classes_in(node: Any) -> set[str]:
    if isinstance(node, list):
        return set().union(*map(_classes_in, node))
    if not isinstance(node, dict):
        return set()
    if "fields" in node:
        return {node["type"]} | _classes_in(list(node["fields"].values()))
    return _classes_in(node.get("items"))


def _register(document: dict[str, Any], modules: Iterable[str]) -> None:
    """Import from `modules` until each class is known. The file only says which to try first."""
    wanted, likely = _classes_in(document["fit"]), list(document["modules"].values())
    for module in sorted(modules, key=lambda name: name not in likely):
        if not wanted <= _CLASSES.keys():
            importlib.import_module(module)


def checksum(body: Any) -> int:
    """Shows a changed digit, which no other check could. Layout and key order do not count."""
    return zlib.crc32(json.dumps(body, sort_keys=True).encode())


def read_document(path: str | os.PathLike[str], modules: Iterable[str] = ()) -> Any:
    """What `write_document` wrote. Its classes are looked for in `modules`."""
    try:
        document = json.loads(Path(path).read_bytes())
        if document["format"] != FORMAT:
            raise ValueError("another format")
        if document["version"] > VERSION:
            raise SojournError(f"{path} was saved by a newer sojourn. Upgrade sojourn to open it.")
        if document["checksum"] != checksum(document["fit"]):
            raise SojournError(f"{path} has changed since it was saved. Fit and save it again.")
        for version in range(document["version"], VERSION):
            document = MIGRATIONS[version](document)
        _register(document, modules)
        return decode(document["fit"])
    except OSError as error:
        raise SojournError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError, ArithmeticError):
        raise SojournError(f"{path} is not a fit saved by sojourn, or it is damaged.") from None
