"""A Gaussian penalty on the coefficients: priors, and blocks whose spread is estimated."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from sojourn.arguments import is_real
from sojourn.errors import ModelError

CURVE, LEVELS, POOLED = "smooth", "random effect", "pooled effect"
PRIOR = "prior"  # the kind of the note that states one
FIRST_SD = 0.3  # there can be several fixed points, and this start was validated


@dataclass(frozen=True)
class Normal:
    """A normal prior on a coefficient, in its own units: logs for rates and ratios.

    Parameters
    ----------
    mean, sd
        Of the prior. On a smooth or a random effect the mean is 0, and this states its `sd`.

    Examples
    --------
    >>> import sojourn as sj
    >>> rows = {"ill": [0, 0, 0, 1, 1, 1], "x": [0, 0, 0, 1, 1, 1]}
    >>> fit = sj.Logistic("ill ~ x").fit(rows, prior={"x": sj.Normal(0, 1)})
    >>> round(float(fit.params["x"]), 1)
    1.1
    """

    mean: float = 0.0
    sd: float = 1.0

    def __post_init__(self) -> None:
        if not (is_real(self.mean) and is_real(self.sd) and self.sd > 0):
            raise ModelError(f"A normal prior takes a mean and an sd above 0, not {self!r}.")


@dataclass(frozen=True)
class Pooled:
    """Draws the effects that a pattern matches towards their common mean.

    Parameters
    ----------
    sd
        How far they differ, in the coefficient's units. By default it is estimated.

    Examples
    --------
    >>> import sojourn as sj
    >>> model = sj.MultiState(sj.illness_death(recovery=True), "~ treated")
    >>> model.fit(sj.demo_panel(), prior={"*:treated": sj.Pooled()}).variances.index.tolist()
    ['*:treated']
    """

    sd: float | None = None

    def __post_init__(self) -> None:
        if self.sd is not None and not (is_real(self.sd) and self.sd > 0):
            raise ModelError(f"The sd of Pooled should be above 0, not {self.sd!r}.")


Priors = Literal["weak"] | Mapping[str, Literal["weak"] | Normal | Pooled | None] | None


@dataclass(frozen=True, eq=False)
class PenalisedBlock:
    """Members that are independent N(0, sd^2). Tied blocks are one, with several names."""

    names: tuple[str, ...]
    kind: str
    keys: np.ndarray  # (names, members): their positions; for a pooled effect, (1, members + 1)
    stated: float | None = None  # the sd, if it is not estimated
    unit: float = 1.0  # of a member, in the units of the coefficients

    @property
    def size(self) -> int:
        return int(self.keys.shape[1]) - (self.kind == POOLED)

    def loadings(self, n_keys: int) -> np.ndarray:
        """What each member adds to each coefficient."""
        loadings = np.zeros((n_keys, self.size))
        if self.kind == POOLED:
            contrasts = np.linalg.qr(np.ones((self.size + 1, 1)), mode="complete")[0][:, 1:]
            loadings[self.keys[0]] = self.unit * contrasts
        else:
            loadings[self.keys, np.arange(self.size)] = 1.0
        return loadings


@dataclass(frozen=True, eq=False)
class GaussianPenalty:
    """Half the square of `root @ coefficients - target`, and the blocks."""

    root: np.ndarray
    target: np.ndarray
    blocks: tuple[PenalisedBlock, ...]
    notes: tuple[str, ...] = ()

    @property
    def first_sds(self) -> np.ndarray:
        return np.array([b.stated / b.unit if b.stated else FIRST_SD for b in self.blocks])

    @property
    def block_of(self) -> np.ndarray:
        """For each member."""
        return np.repeat(np.arange(len(self.blocks)), [block.size for block in self.blocks]).astype(
            int
        )
