"""A Cox fit's baselines over the times of a prediction, merged into blocks and steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from sojourn.formulas.equations import Equation
from sojourn.models.bouts.baselines import Baseline, Baselines
from sojourn.models.bouts.stacks import TimeEffect

BLOCKS = 128  # equal parts of the time, and as many of the hazard
_MOST_EDGES = 1024  # times asked for that each end a block


class Hazard(NamedTuple):
    """One transition, whose columns count from their `centre`, to keep exponentials in range."""

    name: str
    baseline: int
    slots: np.ndarray
    centre: np.ndarray
    effects: tuple[TimeEffect, ...]
    effect_slots: np.ndarray
    columns: np.ndarray  # that each effect multiplies

    @classmethod
    def of(
        cls,
        name: str,
        baseline: int,
        equation: Equation | None,
        effects: Sequence[TimeEffect],
        keys: Sequence[str],
    ) -> "Hazard":
        place = {key: slot for slot, key in enumerate(keys)}
        own = tuple(effect for effect in effects if effect.transition == name)
        names, means = (equation.keys, equation.encoder.means) if equation else ((), ())
        levels = random_keys([equation] if equation else [])
        return cls(
            name,
            baseline,
            np.array([place[key] for key in names], dtype=np.intp),
            np.array([0.0 if k in levels else mean for k, mean in zip(names, means, strict=True)]),
            own,
            np.array([place[effect.key] for effect in own], dtype=np.intp),
            np.array([names.index(f"{name}:{effect.column}") for effect in own], dtype=np.intp),
        )

    def factors(self, times: np.ndarray) -> np.ndarray:
        """Of the effects that vary, as (effects, times)."""
        each = [effect.factor(times) for effect in self.effects]
        return np.reshape(each, (len(each), len(times)))

    def at_centre(self, coefficients: np.ndarray, times: np.ndarray) -> np.ndarray:
        varying = coefficients[self.effect_slots] * self.centre[self.columns] @ self.factors(times)
        return np.asarray(coefficients[self.slots] @ self.centre + varying)


def random_keys(equations: Sequence[Equation]) -> set[str]:
    blocks = (block for equation in equations for block in equation.blocks.values())
    return {key for variable, keys in blocks if variable.is_random for key in keys}


class Events(NamedTuple):
    """A transition's event times in one stratum. A block of them is a direction of uncertainty."""

    span: slice  # in its baseline
    times: np.ndarray
    base: np.ndarray  # the steps at the centre
    block: np.ndarray  # in time, as all transitions share
    direction: np.ndarray


@dataclass(frozen=True, eq=False)
class Window:
    """Directions are numbered through the strata and baselines. Each has a log step's error."""

    events: dict[int, list[Events]]  # by stratum and transition
    sds: np.ndarray
    shares: list[csr_array]  # by baseline (times, directions): each time's part of its block
    falls: list[np.ndarray]  # by transition (its baseline's slots, directions)

    @classmethod
    def of(
        cls,
        baselines: Baselines,
        hazards: Sequence[Hazard],
        coefficients: np.ndarray,
        strata: np.ndarray,
        breaks: np.ndarray,
    ) -> "Window":
        """From the first of the increasing `breaks` to the last."""
        events, count = {}, 0
        effects = [effect for hazard in hazards for effect in hazard.effects]
        for stratum in strata.tolist():
            spans = [own.between(stratum, breaks[0], breaks[-1]) for own in baselines.each]
            times = [own.times[span] for own, span in zip(baselines.each, spans, strict=True)]
            bases = [
                np.exp(
                    baselines.each[h.baseline].log_steps[spans[h.baseline]]
                    + h.at_centre(coefficients, times[h.baseline])
                )
                for h in hazards
            ]
            bounds = _edges([times[h.baseline] for h in hazards], bases, breaks, effects)
            blocks, directions = [np.searchsorted(bounds, own) for own in times], []
            for block in blocks:
                opens = np.diff(block, prepend=-1) != 0
                directions.append(count + np.cumsum(opens) - 1)
                count += int(opens.sum())
            events[stratum] = [
                Events(spans[b], times[b], base, blocks[b], directions[b])
                for b, base in zip((h.baseline for h in hazards), bases, strict=True)
            ]

        shares, falls, variances = {}, [], np.zeros(count)
        for j, hazard in enumerate(hazards):
            own, baseline = [each[j] for each in events.values()], baselines.each[hazard.baseline]
            at = np.concatenate([np.arange(e.span.start, e.span.stop) for e in own])
            base, direction = (np.concatenate([e[k] for e in own]) for k in (2, 4))
            share = base / np.maximum(np.bincount(direction, base, count), 1e-300)[direction]
            matrix = csr_array((share, (at, direction)), (len(baseline.times), count))
            if hazard.baseline not in shares:
                shares[hazard.baseline] = matrix
                variances += np.bincount(direction, share**2 * baseline.spreads[at], count)
            falls.append(_falls(baseline, hazard, at, direction, share, count))
        return cls(events, np.sqrt(variances), [shares[b] for b in sorted(shares)], falls)


def _edges(
    times: list[np.ndarray], bases: list[np.ndarray], breaks: np.ndarray, effects: list[TimeEffect]
) -> np.ndarray:
    """The last time of each block."""
    every = np.concatenate(times)
    if not len(every):
        return breaks[-1:]
    order = np.argsort(every, kind="stable")
    running = np.cumsum(np.concatenate(bases)[order])
    parts = np.linspace(0, 1, BLOCKS + 1)
    edges = [
        every[order[np.searchsorted(running, running[-1] * parts)]],
        breaks[0] + parts * (breaks[-1] - breaks[0]),
        breaks[:: 1 + len(breaks) // _MOST_EDGES],
        np.array([effect.period[0] for effect in effects if effect.period]),
    ]
    if any(effect.period is None for effect in effects):
        edges.append(np.geomspace(max(every.min(), 1e-6 * every.max()), every.max(), BLOCKS))
    return np.unique(np.concatenate(edges))


def _falls(
    baseline: Baseline,
    hazard: Hazard,
    at: np.ndarray,
    direction: np.ndarray,
    share: np.ndarray,
    count: int,
) -> np.ndarray:
    """Minus the derivatives of the blocks' log steps at the centre."""
    shape = baseline.means.shape[1], count
    falls = baseline.means @ csr_array((share, (baseline.block[at], direction)), shape)
    place = {slot: row for row, slot in enumerate(baseline.slots.tolist())}
    rows = [place[slot] for slot in hazard.slots.tolist()]
    falls[rows] -= np.outer(hazard.centre, np.bincount(direction, share, count))
    varying = hazard.effect_slots.tolist(), hazard.columns, hazard.factors(baseline.times[at])
    for slot, column, factor in zip(*varying, strict=True):
        falls[place[slot]] -= hazard.centre[column] * np.bincount(direction, share * factor, count)
    return np.asarray(falls)
