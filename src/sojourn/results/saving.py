"""The file that a fit is saved in: versioned JSON that names no class and runs nothing.

A fit is its model's public name and arguments, and named parts. A part may gain a field with a
default at no cost. Renaming or removing one needs a new version and a migration.
"""

import dataclasses
import json
import math
import os
import zlib
from collections.abc import Callable, Mapping

import msgspec
import numpy as np

from sojourn.notes import Note, Option
from sojourn.writing import write_atomically

FORMAT = "sojourn-fit"
VERSION = 3
IN_MEMORY = ("source", "limit_method", "over_effects")  # the fields of a fit that are not saved
IMPUTATIONS = "imputations"  # the one part of a pooled fit: the parts of each of its fits
_CELLS: dict[str, type] = {"bool": bool, "int": int, "float": float}


class Document(msgspec.Struct):
    format: str
    version: int
    checksum: int
    fit: dict[str, object]


class _Float(msgspec.Struct, tag="float"):
    value: str  # one that JSON lacks: inf, -inf or nan


class _Array(msgspec.Struct, tag="array"):
    of: str
    shape: list[int]
    cells: list[object]


class _Map(msgspec.Struct, tag="map"):
    items: list[tuple[object, object]]


class _Note(msgspec.Struct, tag="note"):
    text: str
    kind: str
    count: int | None = None
    unit: str = "row"
    remedy: list[str | Option] = []


class _Call(msgspec.Struct, tag="call"):
    """A model, or an argument of one such as `Hidden`, as a user would make it."""

    name: str
    arguments: dict[str, object]


def write_fit(path: str | os.PathLike[str], parts: Mapping[str, object]) -> None:
    body = msgspec.to_builtins(_body(parts))
    document = Document(FORMAT, VERSION, body_checksum(body), body)
    write_atomically(path, json.dumps(msgspec.to_builtins(document), allow_nan=False))


def _body(parts: Mapping[str, object]) -> dict[str, object]:
    if isinstance(fits := parts.get(IMPUTATIONS), list):
        return {IMPUTATIONS: list(map(_body, fits))}
    return {name: _encoded(part, name == "model") for name, part in parts.items()}


def body_checksum(body: object) -> int:
    """Shows a changed digit, which no other check could. Layout and key order do not count."""
    return zlib.crc32(json.dumps(body, sort_keys=True).encode())


def _encoded(value: object, is_model: bool = False) -> object:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return _Float(str(value))
    if isinstance(value, Note):
        return _Note(value.text, value.kind, value.count, value.unit, list(value.remedy))
    if isinstance(value, np.ndarray):
        of = {"b": "bool", "i": "int", "u": "int", "f": "float"}[value.dtype.kind]
        return _Array(of, list(value.shape), [_encoded(cell) for cell in value.ravel().tolist()])
    if isinstance(value, tuple | list):
        return [_encoded(item, is_model) for item in value]
    if isinstance(value, Mapping):
        return _Map([(_encoded(key), _encoded(item, is_model)) for key, item in value.items()])
    if dataclasses.is_dataclass(value):
        fields = {
            field.name: _encoded(getattr(value, field.name), is_model)
            for field in dataclasses.fields(value)
        }
        return _Call(type(value).__name__, fields) if is_model else fields
    return value


def decoded(node: object, maker: Callable[[str], Callable[..., object]]) -> object:
    """Plain values, arrays and notes. `maker` gives the model or argument of a public name."""
    if isinstance(node, list):
        return tuple(decoded(item, maker) for item in node)
    if not isinstance(node, dict):
        return node
    if node.get("type") not in ("float", "array", "map", "note", "call"):
        return {name: decoded(item, maker) for name, item in node.items()}
    match msgspec.convert(node, _Float | _Array | _Map | _Note | _Call):
        case _Float(value):
            return float(value)
        case _Array(of, shape, cells):
            values = msgspec.convert(decoded(cells, maker), list[_CELLS[of]])  # type: ignore[valid-type]
            return np.array(values, dtype=_CELLS[of]).reshape([max(size, 0) for size in shape])
        case _Map(items):
            return {decoded(key, maker): decoded(item, maker) for key, item in items}
        case _Note(text, kind, count, unit, remedy):
            return Note(text, kind, count, unit, "", tuple(remedy))
        case call:
            arguments = {name: decoded(item, maker) for name, item in call.arguments.items()}
            return maker(call.name)(**arguments)
