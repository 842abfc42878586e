"""`equal`, `fixed` and collinearity, as an orthonormal map from free coordinates."""

import copy
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from sojourn.errors import ModelError
from sojourn.estimation.basis import independent_columns
from sojourn.estimation.layout import Layout
from sojourn.estimation.links import LINKS
from sojourn.estimation.priors import POOLED, GaussianPenalty
from sojourn.wording import choices, quoted


def find_keys(pattern: object, keys: Sequence[str]) -> list[int]:
    """The positions of a key, or of the keys that match where `*` stands for any text."""
    text = str(pattern)
    for spelling in (text, re.sub(r"\s*(->|:|\|)\s*", r"\1", text.strip())):
        if spelling in keys:
            return [keys.index(spelling)]
    # As a last resort spaces are ignored, since a formula's terms are respelled.
    for space in ("", " ") if spelling.count("*") < 4 else ():
        wild = re.compile(".*".join(map(re.escape, spelling.replace(space, "").split("*"))))
        if found := [i for i, key in enumerate(keys) if wild.fullmatch(key.replace(space, ""))]:
            return found
    raise ModelError(f"The model has no parameter {text!r}. {choices(text, keys)}")


def members_of(pattern: object, keys: Sequence[str]) -> dict[str, list[int]]:
    """The keys that match; or for a term with several columns, the keys of each column."""
    try:
        return {"": find_keys(pattern, keys)}
    except ModelError:
        parts = {i: key.rpartition("[") for i, key in enumerate(keys) if key.endswith("]")}
        terms = list(dict.fromkeys(term for term, _, _ in parts.values()))
        try:
            chosen = {terms[i] for i in find_keys(pattern, terms)}
        except ModelError:
            chosen = set()
        if not chosen:
            raise
    found: dict[str, list[int]] = {}
    for index, (term, _, member) in parts.items():
        if term in chosen:
            found.setdefault(member, []).append(index)
    return found


def coefficients_by_key(values: Any, keys: Sequence[str], links: Sequence[str]) -> dict[int, float]:
    """Values on the reported scale, by key, as coefficients by position."""
    if not hasattr(values, "items"):
        raise ModelError(f"Give parameter values by key, as in {{{keys[0]!r}: 0.5}}.")
    coefficients = {}
    for key, value in values.items():
        for index in find_keys(key, keys):
            try:
                with np.errstate(all="ignore"):
                    coefficients[index] = float(LINKS[links[index]].free(float(value)))
            except (TypeError, ValueError):
                coefficients[index] = np.nan
            if not np.isfinite(coefficients[index]):
                raise ModelError(f"{value!r} is not inside the range of {keys[index]!r}.")
    return coefficients


@dataclass(frozen=True)
class Constraints:
    """Groups of key positions that share a coefficient, and coefficients held at a value."""

    equal: tuple[tuple[int, ...], ...] = ()
    fixed: Mapping[int, float] = field(default_factory=dict)
    penalty: GaussianPenalty | None = None

    @classmethod
    def read(cls, layout: Layout, equal: Any, fixed: Any) -> "Constraints":
        """From the user's arguments. `equal` is groups of keys, or one group, or patterns."""
        items = [equal] if isinstance(equal, str) else list(() if equal is None else equal)
        if items and all(isinstance(item, str) and "*" not in item for item in items):
            items = [items]
        groups = []
        for item in items:
            names = item if isinstance(item, Iterable) and not isinstance(item, str) else [item]
            members: dict[str, set[int]] = {}
            for name in names:
                for member, found in members_of(name, layout.keys).items():
                    members.setdefault(member, set()).update(found)
            for group in map(sorted, members.values() or [set()]):
                if len(group) < 2 or len({layout.links[i] for i in group}) > 1:
                    raise ModelError(
                        f"A group in equal needs two or more like parameters: {item!r}."
                    )
                groups.append(tuple(group))
        held = {} if fixed is None else coefficients_by_key(fixed, layout.keys, layout.links)
        return cls(tuple(groups), held)

    def holding(self, more: Mapping[int, float]) -> "Constraints":
        return replace(self, fixed={**self.fixed, **more})


class Coordinates:
    """Free coordinates u: `working = origin + directions @ u`, `coefficients = offset + basis @ u`.

    One unit of u moves the predictors by about one unit of their scale. A coefficient whose
    column depends on earlier ones is held at 0; `aliases` has, for each, a change in the
    coefficients that leaves every predictor as it was. The `members` of any penalised blocks are
    the last coordinates, as they are.
    """

    def __init__(self, layout: Layout, constraints: Constraints) -> None:
        self.layout, self.constraints = layout, constraints
        leader = np.arange(len(layout.keys))
        blocks = constraints.penalty.blocks if constraints.penalty else ()
        pooled = [block.keys[0] for block in blocks if block.kind == POOLED]
        for group in (*constraints.equal, *pooled):
            leader[np.isin(leader, leader[list(group)])] = leader[list(group)].min()
        held = np.full(len(leader), np.nan)
        for index, value in constraints.fixed.items():
            if held[index] != value and not np.isnan(held[index]):
                tied = [layout.keys[i] for i in np.flatnonzero(leader == leader[index])]
                raise ModelError(f"{quoted(tied)} are equal, but fixed at different values.")
            held[leader == leader[index]] = value
        self.is_fixed = ~np.isnan(held)
        held[~self.is_fixed] = 0.0
        is_free = ~self.is_fixed
        for block in blocks:
            is_free[block.keys] &= block.kind == POOLED
        sharing = 1.0 * (leader[:, None] == np.unique(leader[is_free]))

        scaled = layout.to_working / layout.scale[:, None]
        effects = scaled @ sharing
        q, r, kept = independent_columns(effects, 1e-12 * np.linalg.norm(effects, axis=0))
        self.size = len(kept)
        self.basis = sharing[:, kept] @ np.linalg.inv(r[:, kept])
        dropped = np.delete(np.arange(sharing.shape[1]), kept)
        self.is_aliased = sharing[:, dropped].any(axis=1)
        self.aliases = (sharing[:, dropped] - self.basis @ r[:, dropped]).T
        shift = q.T @ (scaled @ held)
        self.offset = held - self.basis @ shift
        self.origin = layout.scale * (scaled @ held - q @ shift)
        if blocks:
            loadings = np.hstack([block.loadings(len(leader)) for block in blocks])
            self.basis, q = np.hstack([self.basis, loadings]), np.hstack([q, scaled @ loadings])
        self.members, self.size = slice(self.size, None), q.shape[1]
        self.directions = q if (layout.scale == 1).all() else layout.scale[:, None] * q
        self._q = q

    def only(self, free: np.ndarray, u: np.ndarray) -> "Coordinates":
        """The coordinates in the mask `free`, with the others held as in `u`. Not for penalties."""
        held, own = np.where(free, 0.0, u), copy.copy(self)
        own.origin, own.offset = self.working(held), self.coefficients(held)
        own.basis, own.directions, own._q = (
            matrix[:, free] for matrix in (self.basis, self.directions, self._q)
        )
        own.size = int(free.sum())
        own.members = slice(own.size, None)
        return own

    def working(self, u: np.ndarray) -> np.ndarray:
        return self.origin + self.directions @ u

    def coefficients(self, u: np.ndarray) -> np.ndarray:
        return self.offset + self.basis @ u

    def nearest(self, working: np.ndarray) -> np.ndarray:
        """The free coordinates that come closest to these working coefficients."""
        along = self._q.T @ (working / self.layout.scale)
        if self.members.start == self.size:
            return along
        # Members overlap the other coordinates, and take only what those cannot give.
        ridge = np.diag(1e-8 * (np.arange(self.size) >= self.members.start))
        return np.linalg.solve(self._q.T @ self._q + ridge, along)

    def largest_change(self, move: np.ndarray) -> float:
        """The most that a move changes any working coefficient, in units of its scale."""
        return float(np.abs(self._q @ move).max())

    def reach(self, moves: np.ndarray) -> np.ndarray:
        """Roughly the largest change in any row's predictor, for a move or each column of moves."""
        return np.linalg.norm((self._q @ moves).T * self.layout.reach, axis=-1)
