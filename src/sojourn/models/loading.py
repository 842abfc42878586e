"""Opening a saved fit."""

import dataclasses
import json
import os
from pathlib import Path
from typing import Any, get_type_hints

import msgspec
import numpy as np

import sojourn
from sojourn.errors import SojournError
from sojourn.estimation.links import LINKS
from sojourn.models.migrations import MIGRATIONS
from sojourn.results.fit import Fit
from sojourn.results.imputed import PooledFit
from sojourn.results.saving import (
    FORMAT,
    IMPUTATIONS,
    IN_MEMORY,
    VERSION,
    Document,
    body_checksum,
    decoded,
)


def load(path: str | os.PathLike[str]) -> Any:
    """Open a saved fit, of this format or any earlier one. Nothing in the file is run.

    Parameters
    ----------
    path
        A file that `Fit.save` wrote.

    Returns
    -------
    Fit
        Of the model's own kind. It answers as the fresh fit did, but holds no data.

    Examples
    --------
    >>> import sojourn as sj
    >>> sj.MarkovChain().fit([[30, 10], [5, 15]]).save("chain.json")  # doctest: +SKIP
    >>> fit = sj.load("chain.json")  # doctest: +SKIP
    """
    try:
        fit = _built(_body(path))
    except OSError as error:
        raise SojournError(f"Cannot read {path}: {error.strerror}.") from None
    except (*_CONTRADICTIONS, msgspec.ValidationError, RecursionError, SyntaxError):
        raise SojournError(f"{path} is not a fit saved by sojourn, or it is damaged.") from None
    if not (_is_whole(fit) and _can_be_shown(fit)):
        raise SojournError(f"{path} is damaged: its parts do not belong to one fit.")
    return fit


_CONTRADICTIONS = ValueError, TypeError, LookupError, AttributeError, ArithmeticError


def _body(path: str | os.PathLike[str]) -> dict[str, object]:
    document = msgspec.convert(json.loads(Path(path).read_bytes()), Document)
    if document.format != FORMAT:
        raise ValueError("another format")
    if document.version > VERSION:
        raise SojournError(f"{path} was saved by a newer sojourn. Upgrade sojourn to open it.")
    if document.checksum != body_checksum(document.fit):
        raise SojournError(f"{path} has changed since it was saved. Fit and save it again.")
    body = document.fit
    for version in range(document.version, VERSION):
        body = MIGRATIONS[version](body)
    return body


def _described(name: str) -> type:
    """A public class that only describes a model."""
    found = getattr(sojourn, name) if name in dir(sojourn) else None
    if not (isinstance(found, type) and found.__module__.startswith(f"{__package__}.")):
        raise ValueError("not a model")
    return found


def _built(body: dict[str, object]) -> Fit:
    if IMPUTATIONS in body:
        fits = list(map(_built, msgspec.convert(body[IMPUTATIONS], list[dict[str, object]])))
        if len(fits) < 2 or len({(type(fit), fit.estimate.keys) for fit in fits}) > 1:
            raise ValueError("fits that cannot be pooled")
        return PooledFit.of(fits)
    parts: dict[str, Any] = {name: decoded(part, _described) for name, part in body.items()}
    result: type[Fit] = parts["model"].result
    hints = get_type_hints(result)
    names = {field.name for field in dataclasses.fields(result)} - set(IN_MEMORY)
    if not set(parts) <= names:
        raise ValueError("an unknown part")
    return result(**{name: msgspec.convert(part, hints[name]) for name, part in parts.items()})


def _is_whole(fit: Fit) -> bool:
    """Whether all that runs over the parameters has their number, and names them."""
    if isinstance(fit, PooledFit):
        return all(map(_is_whole, fit.imputations))
    estimate, size = fit.estimate, len(fit.estimate.keys)
    vectors = (estimate.coefficients, estimate.limits, estimate.links, estimate.status)
    matrices = (
        estimate.root.T,
        estimate.plain_root.T,
        estimate.limit_points,
        estimate.asymptotes,
        estimate.ridges,
    )
    region, skews = fit.findings.region, fit.findings.skews
    explored = () if region is None else vars(region).values()
    return (
        len(set(estimate.keys)) == size
        and all(np.shape(vector) == (size,) for vector in vectors)
        and all(matrix.shape[1:] == (size,) for matrix in (*matrices, *explored))
        and (region is None or len(region.extremes) == len(region.direct))
        and all(len(skew.level) == estimate.root.shape[1] for skew in skews)
        and all(skew.is_consistent for skew in skews)
        and all(equation.encoder.is_consistent for equation in fit.equations)
        and set(estimate.links) <= set(LINKS)
        and all(set(equation.keys) <= set(estimate.keys) for equation in fit.equations)
        and all(len(equation.keys) == equation.encoder.width for equation in fit.equations)
    )


def _can_be_shown(fit: Fit) -> bool:
    """The summary reads all that a model adds to a fit, so it meets any contradiction there."""
    try:
        fit.summary()
    except _CONTRADICTIONS:
        return False
    return True
