"""Versioned JSON for fits. Loading builds registered dataclasses and runs nothing else."""

import dataclasses
import json
import math
import os
import secrets
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from sojourn.errors import SojournError

FORMAT = "sojourn-fit"
VERSION = 1
# MIGRATIONS[v] rewrites a document of version v as one of version v + 1.
MIGRATIONS: dict[int, Callable[[dict[str, Any]], dict[str, Any]]] = {}
UNSAVED = {"saved": False}  # metadata for a field that stays in memory

_CLASSES: dict[str, type] = {}
Class = TypeVar("Class", bound=type)


def saved(cls: Class) -> Class:
    """Let a dataclass appear in saved fits. Its name and fields become part of the format."""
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
            kind = {"bool": bool, "int": np.int64, "float": float}[node["of"]]
            return np.array(decode(node["cells"]), dtype=kind).reshape(node["shape"])
        case "map":
            return {decode(key): decode(value) for key, value in node["items"]}
    cls = _CLASSES[node["type"]]
    return cls(**{name: decode(node["fields"][name]) for name in _saved_fields(cls)})


def _saved_fields(cls: Any) -> list[str]:
    return [f.name for f in dataclasses.fields(cls) if f.init and f.metadata.get("saved", True)]


def write_atomically(path: str | os.PathLike[str], content: str | bytes) -> None:
    """Write a file whole or not at all."""
    target = Path(path)
    partial = target.parent / f".{secrets.token_hex(8)}.partial"
    try:
        with partial.open("xb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise SojournError(f"Cannot write {target}: {error.strerror}.") from None
    finally:
        if partial.exists():
            partial.unlink()


def write_document(path: str | os.PathLike[str], fit: Any) -> None:
    document = {"format": FORMAT, "version": VERSION, "fit": encode(fit)}
    write_atomically(path, json.dumps(document, allow_nan=False))


def read_document(path: str | os.PathLike[str]) -> Any:
    try:
        document = json.loads(Path(path).read_bytes())
        if document["format"] != FORMAT:
            raise ValueError("another format")
        if document["version"] > VERSION:
            raise SojournError(f"{path} was saved by a newer sojourn. Upgrade sojourn to open it.")
        for version in range(document["version"], VERSION):
            document = MIGRATIONS[version](document)
        return decode(document["fit"])
    except OSError as error:
        raise SojournError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError, OverflowError):
        raise SojournError(f"{path} is not a fit saved by sojourn, or it is damaged.") from None
