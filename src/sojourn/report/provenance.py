"""What a reader needs to make the same report again."""

import dataclasses
import hashlib
import platform
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import structs

from sojourn import __version__
from sojourn.data.weights import Weighted
from sojourn.report.blocks import Blocks, Code, Notes, Paragraph
from sojourn.results.fit import Fit
from sojourn.results.imputed import PooledFit

_LIBRARIES = ("NumPy", "SciPy", "pandas", "Numba")


def provenance(
    fit: Fit, asked: dict[str, Any], inputs: tuple[Path, ...], command: str | None
) -> Blocks:
    """`asked` holds the arguments of `build_report`."""
    source = (fit.first if isinstance(fit, PooledFit) else fit).source
    if command is not None:
        yield Code(command)
    elif source is None:
        yield Paragraph("This fit was saved, and does not hold its data or options. Its model is:")
        yield Code(_written(fit.model))
    else:
        kind = "Imputations" if isinstance(fit, PooledFit) else type(source.data).__name__
        yield Paragraph(f"With the same {kind.replace('TablePanel', 'tables')} as data:")
        lines = [
            f"model = {_written(fit.model)}",
            f"fit = model.fit({_arguments(source.options, 'data')})"
            + (f".with_limits({fit.limit_method!r})" if fit.limit_method else ""),
            f"report = sj.build_report({_arguments(asked, 'fit')})",
        ]
        yield Code("\n".join(["import sojourn as sj", "", *lines]))
    libraries = ", ".join(f"{name} {version(name)}" for name in _LIBRARIES)
    made = f"Made by sojourn {__version__}, with Python {platform.python_version()}, {libraries}."
    yield Notes((made, *(_fingerprint(path) for path in inputs if path.is_file())))


def _fingerprint(path: Path) -> str:
    with path.open("rb") as file:
        return f"{path.name} has the SHA-256 {hashlib.file_digest(file, 'sha256').hexdigest()}."


def _arguments(values: Mapping[str, Any], *first: str) -> str:
    given = (f"{name}={_written(value)}" for name, value in values.items() if value is not None)
    return ", ".join([*first, *given])


def _written(value: Any) -> str:
    """Python for a model or an option, without the settings that have their defaults."""
    if dataclasses.is_dataclass(value):
        own = {
            field.name: setting
            for field in dataclasses.fields(value)
            if field.init
            and (setting := getattr(value, field.name)) != field.default
            and (setting not in ((), {}) or field.name == "exact_entry")
        }
        return f"sj.{type(value).__name__}({_arguments(own)})"
    if isinstance(value, Weighted):
        settings = {f.name: (getattr(value, f.name), f.default) for f in structs.fields(value)}
        own = {name: given for name, (given, usual) in settings.items() if given != usual}
        return f"sj.{type(value).__name__}({_arguments(own)})"
    if hasattr(value, "_asdict"):
        return f"sj.{type(value).__name__}({_arguments(value._asdict())})"
    if hasattr(value, "items"):
        return "{" + ", ".join(f"{_written(k)}: {_written(v)}" for k, v in value.items()) + "}"
    if np.iterable(value) and not isinstance(value, str):
        return f"[{', '.join(map(_written, value))}]"
    if isinstance(value, float) and np.isinf(value):
        return f"float('{value}')"
    return repr(value.item() if isinstance(value, np.generic) else value)
