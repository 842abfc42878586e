"""Factor levels, spline knots and centring that all partitions of a data set share.

A model is prepared on each partition until it asks for a design that has not been agreed. Each
partition then reports on its rows, the reports are combined, and preparation starts again.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from sojourn import limits
from sojourn.data.table import Table
from sojourn.distributed.shards import Shards
from sojourn.errors import ModelError
from sojourn.estimation.basis import Basis, Spread
from sojourn.formulas.design import Encoder, learn
from sojourn.formulas.expressions import LEARNED
from sojourn.formulas.parsing import parse
from sojourn.likelihoods.designs import Learned, designer

KNOT_ROWS = 2_000_000  # past this, knots and scalings are learned from evenly spaced rows

Request = tuple[tuple[str, str], ...]  # names and formulas, as a model asks for them
Agreed = dict[Request, list[tuple[Encoder, Basis]]]
Prepare = Callable[[Any], Any]


class _Undecided(Exception):
    def __init__(self, request: Request, table: Table) -> None:
        self.request, self.table = request, table


def prepared_everywhere(prepare: Prepare, panels: Shards, n_rows: int) -> Shards:
    """The model prepared on each partition, once every design it asks for is agreed."""
    agreed: Agreed = {}
    while True:
        attempts = panels.map(partial(_attempt, prepare, dict(agreed)))
        requests = set(attempts.gather(lambda a: a[0] if isinstance(a, tuple) else None))
        if requests == {None}:
            return attempts
        request = requests.pop()
        if requests:
            raise differing_models()
        agreed[request] = []
        for _, text in request:
            examples = attempts.gather(partial(_examples, text, -(-n_rows // KNOT_ROWS)))
            encoder = learn(parse(text), Table(pd.concat(examples, ignore_index=True)))[0]
            spread = Spread.merged(attempts.gather(partial(_spread, encoder)))
            agreed[request].append(
                (replace(encoder, means=tuple(spread.mean.tolist())), Basis.spanning(spread))
            )


def differing_models() -> ModelError:
    return ModelError(
        "The partitions lead to different models, as some lack a state or a move that others have. "
        "Name the transitions and any exact entries, or use fewer partitions."
    )


def _attempt(prepare: Prepare, agreed: Agreed, panel: Any) -> Any:
    """The prepared model, or the first request that is not agreed with the rows it is for."""

    def designs(formulas: Mapping[str, str], table: Table, by_level: bool) -> list[Learned]:
        request = tuple(formulas.items())
        if request not in agreed:
            raise _Undecided(request, table)
        return [(e, *basis.measured_on(e.matrix(table))) for e, basis in agreed[request]]

    token = designer.set(designs)
    try:
        return prepare(panel)
    except _Undecided as undecided:
        return undecided.request, undecided.table
    finally:
        designer.reset(token)


def _examples(text: str, thinning: int, attempt: tuple[Request, Table]) -> pd.DataFrame:
    """The formula's columns, in rows that show every level and the range of every number."""
    formula, table = parse(text), attempt[1]
    frame = pd.DataFrame(
        {name: table.column(name).array for name in formula.columns}, range(len(table))
    )
    chosen = np.zeros(len(frame), dtype=bool)
    chosen[:: thinning if any(f.function in LEARNED for f in formula.factors) else len(frame)] = (
        True
    )
    for _, column in frame.items():
        chosen[column.drop_duplicates().index[: limits.FACTOR_LEVELS + 1]] = True
        if column.dtype.kind in "iuf":
            chosen[[column.argmin(), column.argmax()]] = True
    return frame[chosen]


def _spread(encoder: Encoder, attempt: tuple[Request, Table]) -> Spread:
    return Spread.of(encoder.matrix(attempt[1]))
