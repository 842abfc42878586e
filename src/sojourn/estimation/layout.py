"""A model's linear predictors, and where their coefficients sit.

There are two vectors. *Coefficients* are the user's: one for each key, for raw covariates.
*Working* coefficients multiply the whitened designs, and are all that a likelihood sees.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np

from sojourn import limits
from sojourn.errors import ModelError
from sojourn.estimation.basis import Basis


@dataclass(frozen=True, eq=False)
class Predictor:
    """One linear predictor. A lone parameter, such as a log shape, has the constant basis."""

    name: str
    keys: tuple[str, ...]
    basis: Basis = field(default_factory=Basis.constant)
    link: str = "identity"  # "log" reports exp(coefficient), and "logit" its inverse logit
    quantity: str = "rate"  # what messages call exp(predictor), or the reported value
    scale: float = 1.0  # a large change in the predictor; 1 suits logs and logits


class Layout:
    def __init__(self, predictors: Sequence[Predictor]) -> None:
        self.predictors = tuple(predictors)
        self.keys = tuple(key for predictor in predictors for key in predictor.keys)
        if len(self.keys) > limits.PARAMETERS:
            raise ModelError(
                f"The model has {len(self.keys):,} parameters; the limit is {limits.PARAMETERS:,}."
            )
        if len(set(self.keys)) < len(self.keys):
            twice = Counter(self.keys).most_common(1)[0][0]
            raise ModelError(f"Two parameters would be called {twice!r}. Rename the column.")
        self.links = tuple(p.link for p in predictors for _ in p.keys)
        self.key_spans = _spans([len(p.keys) for p in predictors])
        self.spans = _spans([len(p.basis.reach) for p in predictors])  # of working coefficients
        self.size = self.spans[-1].stop
        self.reach = np.concatenate([p.basis.reach for p in predictors])
        self.scale = np.repeat(
            [p.scale for p in predictors], [len(p.basis.reach) for p in predictors]
        )

    @property
    def to_working(self) -> np.ndarray:
        """The matrix that takes coefficients to working coefficients."""
        matrix = np.zeros((self.size, len(self.keys)))
        for own, rows, columns in zip(self.predictors, self.spans, self.key_spans, strict=True):
            matrix[rows, columns] = own.basis.loadings
        return matrix

    def flat_start(self, levels: Sequence[float] | np.ndarray) -> np.ndarray:
        """Working coefficients that hold each predictor as near as can be to one value."""
        pairs = zip(self.predictors, levels, strict=True)
        return np.concatenate([level * predictor.basis.mean for predictor, level in pairs])


def _spans(sizes: list[int]) -> list[slice]:
    stops = accumulate(sizes)
    return [slice(stop - size, stop) for size, stop in zip(sizes, stops, strict=True)]
