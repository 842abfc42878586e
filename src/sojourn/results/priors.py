"""From a fit's formulas and its `prior` argument to the penalty on its coefficients."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Literal

import numpy as np

from sojourn.data.graph import ARROW
from sojourn.errors import ModelError
from sojourn.estimation.constraints import Constraints, find_keys, members_of
from sojourn.estimation.layout import Layout
from sojourn.estimation.likelihood import Likelihood
from sojourn.estimation.priors import (
    CURVE,
    LEVELS,
    POOLED,
    PRIOR,
    GaussianPenalty,
    Normal,
    PenalisedBlock,
    Pooled,
    Priors,
)
from sojourn.formulas.design import Variable
from sojourn.formulas.equations import Equation
from sojourn.likelihoods.rows import Moments, row_moments
from sojourn.notes import Note, option
from sojourn.wording import listed

_WEAK_EFFECT = 0.75  # the sd of a coefficient whose column has an sd of 1
_WEAK_LEVEL = 2.0  # the sd of a log rate or log odds about the mean of them all
_FEW_LEVELS = 8

Entry = Literal["weak"] | Normal | Pooled | None


def penalty_of(
    prior: Priors,
    equations: Sequence[Equation],
    likelihood: Likelihood,
    constraints: Constraints,
    weights: np.ndarray | None,
) -> GaussianPenalty | None:
    """None if nothing is penalised."""
    layout, terms = likelihood.layout, {n: own for e in equations for n, own in e.blocks.items()}
    if prior is None and not terms:
        return None
    if likelihood.penalty is not None:
        raise ModelError(
            "Firth's fit takes no prior, smooth or random effect. Use one or the other."
        )
    entries = as_entries(prior)
    position = {key: index for index, key in enumerate(layout.keys)}
    blocks = {
        name: PenalisedBlock(
            (name,),
            LEVELS if own.is_random else CURVE,
            np.array([[position[k] for k in keys[not own.is_random :]]]),
        )
        for name, (own, keys) in terms.items()
    }
    penalised = {int(key): name for name, block in blocks.items() for key in block.keys.flat}
    if held := [penalised[key] for key in constraints.fixed if key in penalised]:
        raise ModelError(
            f"fixed cannot hold a key of {held[0]}. State its sd in {option('prior')}."
        )
    chosen: dict[int, tuple[str, Entry]] = {}
    for pattern, entry in entries.items():
        keys, named = _matched(str(pattern), layout.keys, list(blocks), penalised)
        chosen |= {key: (str(pattern), entry) for key in keys if key not in constraints.fixed}
        for name in named:
            if entry is not None and not (isinstance(entry, Normal) and entry.mean == 0):
                raise ModelError(
                    f"The prior of {name} can only state its sd, as in sj.Normal(0, 0.3)."
                )
            blocks[name] = replace(blocks[name], stated=None if entry is None else entry.sd)
    moments = row_moments(likelihood, weights) if chosen else []
    weak = [key for key, (_, entry) in chosen.items() if entry == "weak"]
    normal = {key: entry for key, (_, entry) in chosen.items() if isinstance(entry, Normal)}
    copies = np.ones(len(position))
    for group in constraints.equal:
        copies[list(group)] = len(group)
    sds = np.array([entry.sd for entry in normal.values()]) * np.sqrt(copies[list(normal)])
    rows = [np.eye(len(position))[list(normal)] / sds[:, None]]
    rows += _weak(layout, weak, moments, copies, list(penalised)) if weak else []
    root = np.vstack(rows)
    target = np.zeros(len(root))
    target[: len(normal)] = [entry.mean for entry in normal.values()] / sds
    every = (
        *_tied(blocks, terms, constraints, penalised),
        *_pooled(chosen, layout, moments, copies),
    )
    if not (len(root) or every):
        if weak:
            raise ModelError("The weak prior is for effects and rates, and this model has none.")
        return None
    return GaussianPenalty(root, target, every, _notes(entries, every))


def as_entries(prior: Priors) -> Mapping[str, Entry]:
    entries = {"*": prior} if isinstance(prior, str) else {} if prior is None else prior
    if not (isinstance(entries, Mapping) and all(map(_is_entry, entries.values()))):
        raise ModelError(
            "prior should be 'weak', or a dict from keys or patterns to 'weak', sj.Normal(mean, "
            f"sd), sj.Pooled() or None; not {prior!r}."
        )
    return entries


def _is_entry(entry: object) -> bool:
    return isinstance(entry, Normal | Pooled | None) or (isinstance(entry, str) and entry == "weak")


def _matched(
    pattern: str, keys: Sequence[str], blocks: list[str], penalised: Mapping[int, str]
) -> tuple[list[int], list[str]]:
    """The ordinary keys that a pattern stands for, or else the blocks that it names."""
    if pattern.rstrip().endswith((")", "]")):
        with suppress(ModelError):
            return [], [blocks[i] for i in find_keys(pattern, blocks)]
    found = [key for own in members_of(pattern, keys).values() for key in own]
    if not (ordinary := [key for key in found if key not in penalised]):
        raise ModelError(
            f"To give {penalised[found[0]]} a prior, name it whole, and not {pattern!r}."
        )
    return ordinary, []


def _weak(
    layout: Layout,
    keys: list[int],
    moments: Sequence[Moments],
    copies: np.ndarray,
    penalised: list[int],
) -> list[np.ndarray]:
    """Neither part depends on the unit of time or of a covariate, or on the reference level."""
    is_weak = np.isin(np.arange(len(copies)), keys)
    effects, levels = [], []
    has_lengths = any(predictor.quantity in ("hazard", "length") for predictor in layout.predictors)
    for predictor, span, (mean, covariance) in zip(
        layout.predictors, layout.key_spans, moments, strict=True
    ):
        # Errors, initial states and outcomes are named as in `error[a->b]`.
        if predictor.link != "identity" or (
            predictor.name.endswith("]") and ARROW not in predictor.name.partition("[")[0]
        ):
            continue
        own = np.flatnonzero(is_weak[span] & (covariance.diagonal() > 0))
        own = own[own >= predictor.basis.has_intercept]
        spread = np.sqrt(covariance.diagonal()[own])
        values, axes = np.linalg.eigh(covariance[np.ix_(own, own)] / np.outer(spread, spread))
        root = np.zeros((len(own), len(copies)))
        root[:, span.start + own] = (axes * np.sqrt(np.maximum(values, 0.0))).T * spread
        effects.append(root / (_WEAK_EFFECT * np.sqrt(copies)))
        if (
            predictor.basis.has_intercept
            and is_weak[span.start]
            and ARROW in predictor.name
            and not has_lengths
        ):
            levels.append(np.zeros(len(copies)))
            levels[-1][span] = mean
            levels[-1][penalised] = 0.0
    return [
        *effects,
        *([(levels - np.mean(levels, axis=0)) / _WEAK_LEVEL] if len(levels) > 1 else []),
    ]


def _tied(
    blocks: dict[str, PenalisedBlock],
    terms: Mapping[str, tuple[Variable, list[str]]],
    constraints: Constraints,
    penalised: Mapping[int, str],
) -> list[PenalisedBlock]:
    """Blocks that `equal` ties member by member have one set of members, and one sd."""
    leader = {name: name for name in blocks}
    groups = [group for group in constraints.equal if set(group) & set(penalised)]
    for group in groups:
        leaders = [leader[penalised[key]] for key in group if key in penalised]
        leader |= {name: leaders[0] for name in blocks if leader[name] in leaders}
    tied, stated = [], {frozenset(group) for group in groups}
    for first in dict.fromkeys(leader.values()):
        own = [block for name, block in blocks.items() if leader[name] == first]
        kinds = {
            (v.name, v.levels, repr(dict(v.state))) for v, _ in (terms[b.names[0]] for b in own)
        }
        names = [block.names[0] for block in own]
        if len(kinds) > 1:
            raise ModelError(
                f"To be tied, {listed(names)} need the same columns, levels and knots."
            )
        keys = np.vstack([block.keys for block in own])
        if len(own) > 1:
            stated -= set(map(frozenset, keys.T.tolist()))
        sd = next((block.stated for block in own if block.stated), None)
        tied.append(PenalisedBlock(tuple(names), own[0].kind, keys, sd))
    if stated:
        name = next(penalised[key] for key in next(iter(stated)) if key in penalised)
        raise ModelError(f"equal can only tie the whole of {name} to its like, by its name.")
    return tied


def _pooled(
    chosen: Mapping[int, tuple[str, Entry]],
    layout: Layout,
    moments: Sequence[Moments],
    copies: np.ndarray,
) -> Iterator[PenalisedBlock]:
    for pattern, entry in dict.fromkeys(chosen.values()):
        if isinstance(entry, Pooled):
            keys = np.array([key for key, own in chosen.items() if own[0] == pattern])
            if len(keys) < 2 or (copies[keys] > 1).any():
                raise ModelError(
                    f"Pooled needs two or more keys that are not equal, and {pattern!r} is not "
                    "that."
                )
            spread = np.sqrt(np.concatenate([c.diagonal() for _, c in moments])[keys].mean())
            yield PenalisedBlock(
                (pattern,), POOLED, keys[None], entry.sd, 1 / spread if spread > 1e-6 else 1.0
            )


def _notes(entries: Mapping[str, Entry], blocks: Sequence[PenalisedBlock]) -> tuple[str, ...]:
    said = [
        f"{'weak' if entry == 'weak' else f'normal({entry.mean:g}, {entry.sd:g})'} for {pattern}"
        for pattern, entry in entries.items()
        if entry == "weak" or isinstance(entry, Normal)
    ]
    stated = Note(f"The estimates are penalised by a prior: {listed(said, 12)}.", kind=PRIOR)
    notes: list[str] = [stated] if said else []
    if few := [
        b.names[0] for b in blocks if b.kind == LEVELS and b.size < _FEW_LEVELS and not b.stated
    ]:
        notes.append(f"With under {_FEW_LEVELS} levels, the sd of {listed(few)} is rough.")
    return tuple(notes)
