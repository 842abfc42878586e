"""Fitting a model to each imputation, with one set of levels, knots and transitions."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from sojourn.data.columns import membership, missing
from sojourn.data.imputations import Imputations, table_of
from sojourn.data.intervals import pairs_seen
from sojourn.data.panel import Panel
from sojourn.data.table import Table
from sojourn.errors import DataError, ModelError, SojournError
from sojourn.formulas.design import Encoder, agreed_encoder, learn_encoder
from sojourn.formulas.equations import columns_read
from sojourn.formulas.parsing import Formula, parse
from sojourn.notes import LEFT_OUT, as_note, option, quietly, to_be_heard, warn
from sojourn.results.fit import Fit
from sojourn.results.imputed import PooledFit
from sojourn.results.sample import checksum
from sojourn.results.source import Partitioned
from sojourn.wording import listed

Request = tuple[str, int]  # a formula, and which of the sets of rows that it is learned from


class _Undecided(Exception):
    def __init__(self, request: Request, formula: Formula, table: Table) -> None:
        self.request, self.formula, self.table = request, formula, table


def pooled_fit(model: Any, data: Imputations, options: dict[str, Any]) -> PooledFit:
    """Each fit runs until it meets a formula that is not yet learned. That is then learned from
    the rows of all the imputations, and the fits start again.
    """
    if isinstance(data[0], Partitioned):
        raise ModelError("Imputations need the rows in memory, and these are in partitions.")
    model, agreed = _with_all_moves(model, data), dict[Request, Encoder]()
    fits: list[Fit] = []
    while not fits:
        with quietly():
            attempts = [
                _attempt(lambda own=own: model.fit(own, **options), agreed, name)  # type: ignore[misc]
                for own, name in zip(data, data.names, strict=True)
            ]
        waiting = [own for own in attempts if isinstance(own, _Undecided)]
        if not waiting:
            fits = [own for own in attempts if isinstance(own, Fit)]
        elif len(waiting) < len(data) or len({own.request for own in waiting}) > 1:
            raise _other_models("their formulas")
        else:
            agreed[waiting[0].request] = _stacked(waiting[0].formula, [w.table for w in waiting])
    for fit, own, name in zip(fits, data, data.names, strict=True):
        _check(fit, fits[0], own, name)
    pooled = PooledFit.of(fits)
    warn(*to_be_heard(pooled.sample.notes), *(problem.message for problem in pooled.problems))
    return pooled


def _with_all_moves(model: Any, data: Imputations) -> Any:
    """Where transitions are left to the data, one that any imputation shows is allowed in all."""
    if getattr(model, "transitions", ()) is not None or not isinstance(data[0], Panel):
        return model
    if getattr(model, "hidden", None):  # whose moves no panel shows
        return model
    seen = [pairs_seen(panel) for panel in data if isinstance(panel, Panel)]
    if len(set(map(frozenset, seen))) == 1 or getattr(model, "censored", None):
        return model
    return dataclasses.replace(model, transitions=[move for own in seen for move in own])


def _attempt(fit: Callable[[], Fit], agreed: dict[Request, Encoder], name: str) -> Fit | _Undecided:
    met: dict[str, list[int]] = {}

    def encoder(formula: Formula, table: Table) -> Encoder:
        rows, known = checksum(table.positions()), met.setdefault(formula.text, [])
        known += [] if rows in known else [rows]
        if (request := (formula.text, known.index(rows))) not in agreed:
            raise _Undecided(request, formula, table)
        return agreed[request]

    token = agreed_encoder.set(encoder)
    try:
        return fit()
    except _Undecided as undecided:
        return undecided
    except SojournError as error:
        raise type(error)(f"In imputation {name}: {error}") from None
    finally:
        agreed_encoder.reset(token)


def _stacked(formula: Formula, tables: list[Table]) -> Encoder:
    kind = tables[0].weights
    names = [*formula.columns, *(filter(None, (kind.column, kind.subpopulation)) if kind else ())]
    frame = pd.concat(
        [pd.DataFrame({name: table.column(name).array for name in names}) for table in tables]
    )
    for name in names:  # which `concat` forgets, where the categories differ
        if all(isinstance(table.dtype(name), pd.CategoricalDtype) for table in tables):
            levels = dict.fromkeys(c for table in tables for c in table.dtype(name).categories)
            frame[name] = pd.Categorical(frame[name], list(levels))
    first = tables[0].frame
    frame.index, frame.attrs = pd.RangeIndex(len(frame), name=first.index.name), first.attrs
    return learn_encoder(formula, Table(frame, weights=kind))


def _other_models(where: str) -> ModelError:
    return ModelError(
        f"The imputations lead to different models, which differ in {where}. Usually a state or a "
        f"move is in only some of them. Name the {option('transitions', python='transitions')}, "
        "or merge rare states."
    )


def _check(fit: Fit, first: Fit, data: object, name: str) -> None:
    if differing := sorted(set(fit.params.index) ^ set(first.params.index)):
        raise _other_models(listed(differing))
    if fit.estimate.keys != first.estimate.keys:
        raise _other_models("the order of their states, or the reference of a row")
    if getattr(fit.model, "exact_entry", None) != getattr(first.model, "exact_entry", None):
        raise ModelError(f"The imputations differ in what is timed. Give {option('exact_entry')}.")
    if not fit.converged:
        raise ModelError(
            f"The fit to imputation {name} did not converge, so nothing can be pooled. "
            f"{fit.problems[-1].message.advice}"
        )
    _refuse_gaps(fit, data, name)


def _refuse_gaps(fit: Fit, data: object, name: str) -> None:
    """A missing value that made the fit leave out a row, or carry an earlier value forward."""
    notes = [note for note in map(as_note, fit.sample.notes) if note.count]
    if (table := table_of(data)) is None or not any(
        n.kind == LEFT_OUT or n.unit in ("row", "bout") for n in notes
    ):
        return
    names, is_read = list(columns_read(fit.equations)), np.ones(len(table), dtype=bool)
    if isinstance(data, Panel):  # a missed wave is no gap, and a last row explains nothing
        is_seen = np.flatnonzero(~missing(table, [data.state]))
        is_read[:] = False
        is_read[is_seen[:-1][np.diff(data.subject[is_seen]) == 0]] = True
    elif (
        isinstance(formula := getattr(fit.model, "formula", None), str)
        and formula.strip()[0] != "~"
    ):
        names += [str(parse(formula, response=True).response)]
    if (kind := fit.sample.weights) is not None and kind.subpopulation:
        is_read &= membership(table, kind.subpopulation) == 1
    for column in filter(table.has, names):
        if (gaps := missing(table, [column]) & is_read).any():
            raise DataError(
                f"Imputation {name} still lacks {column!r} at {table.where(gaps)}. Impute every "
                "value that the model uses, or remove those rows from every imputation."
            )
