"""The errors and degrees of freedom of any results, where errors are robust.

One rule serves the jackknife for few clusters, surveys, crossed clusters and pooled imputations.
It works on the model's axes, where the information is the identity.
"""

from dataclasses import dataclass, replace

import numpy as np

_MOSTLY_LONE = 0.1  # of a result's variance in lone directions, past which it has no error
_MOST_KEPT = 1e5  # cells of the clusters' matrices
_MOST_WORK, _MOST_PAIRS = 2e9, 2e7


@dataclass(frozen=True, eq=False)
class Rule:
    """A result is given by its slopes along the columns of the estimate's root."""

    axes: np.ndarray  # (R, r): from slopes to the model's axes
    filling: np.ndarray  # (R, R): the cross-product of the shifts that each cluster makes
    expected: np.ndarray  # (R, R): the same under the model
    lone: np.ndarray  # (k, r): from slopes to the directions that one cluster alone informs
    gains: np.ndarray  # (m, R, R): L / (1 - L) of each cluster's information L; none for fixed df
    copies: np.ndarray  # (m)
    key_df: np.ndarray
    # With two-way clusters: the rules of the more numerous kind, and of the crossing of the two.
    crossed: tuple["Rule", ...] = ()

    @classmethod
    def plain(
        cls, filling: np.ndarray, df: float, lone: np.ndarray | None = None, factor: float = 1.0
    ) -> "Rule":
        """A sandwich times `factor`, on fixed degrees of freedom. Its slopes are the model's."""
        identity, lone = np.eye(len(filling)), filling[:0] if lone is None else lone
        expected, gains = (identity - lone.T @ lone) / factor, np.empty((0, *filling.shape))
        return cls(identity, filling, expected, lone, gains, np.array([df + 1.0]), np.empty(0))

    def crossed_with(self, other: "Rule", crossing: "Rule") -> "Rule":
        return replace(self, lone=np.vstack([self.lone, other.lone]), crossed=(other, crossing))

    def rests_on_one(self, slopes: np.ndarray) -> np.ndarray:
        whole, lone = (((to @ slopes) ** 2).sum(axis=0) for to in (self.axes, self.lone))
        return np.asarray(lone > _MOSTLY_LONE * whole)

    def errors(self, slopes: np.ndarray) -> np.ndarray:
        """For each column of (r, n)."""
        a = self.axes @ slopes
        found, due = (((matrix @ a) * a).sum(axis=0) for matrix in (self.filling, self.expected))
        variance = (a * a).sum(axis=0) * np.maximum(found, 0.0) / np.maximum(due, 1e-300)
        if self.crossed:
            other, crossing = (rule.errors(slopes) ** 2 for rule in self.crossed)
            variance += np.maximum(other - crossing, 0.0)
        return np.where(self.rests_on_one(slopes), np.nan, np.sqrt(variance))

    @property
    def least_df(self) -> float:
        return float(np.fmin.reduce(self.key_df, initial=self.copies.sum() - 1))

    def df(self, slopes: np.ndarray, root: np.ndarray | None = None) -> np.ndarray:
        """For each column of (r, n). `root` is the estimate's."""
        if not 0 < self.gains.size * slopes.shape[1] <= _MOST_WORK:
            return self._by_keys(slopes, root)
        a = self.axes @ slopes
        with np.errstate(all="ignore"):
            a = (a / np.sqrt(((self.expected @ a) * a).sum(axis=0))).T[..., None]
        size = max(int(4e6 * len(self.axes) / self.gains.size), 1)
        found = [self._satterthwaite(a[i : i + size]) for i in range(0, len(a), size)]
        return np.nan_to_num(np.concatenate(found), nan=self.least_df)

    def _by_keys(self, slopes: np.ndarray, root: np.ndarray | None) -> np.ndarray:
        """The fewest df of the keys, each raised as far as a result is less correlated with it."""
        known, least = np.isfinite(self.key_df), np.full(slopes.shape[1], self.least_df)
        if root is None or not 0 < known.sum() * slopes.shape[1] <= _MOST_PAIRS:
            return least
        keys = self.axes @ root[known].T
        shares = ((keys / np.linalg.norm(keys, axis=0)).T @ self.axes @ slopes) ** 2
        with np.errstate(all="ignore"):
            return np.fmax(shares.max(axis=0) / (shares.T / self.key_df[known]).max(axis=1), least)

    def joint(self, slopes: np.ndarray) -> tuple[np.ndarray, float]:
        """The covariance of several results, and its df; NaN if some blend rests on one cluster."""
        directions, sizes = np.linalg.qr(self.axes @ slopes)
        unit = slopes @ np.linalg.pinv(sizes)  # the same results, whitened under the model
        if len(self.lone) and np.linalg.norm(self.lone @ unit, 2) ** 2 > _MOSTLY_LONE:
            return np.full((slopes.shape[1],) * 2, np.nan), np.nan
        scaled = directions @ power(directions.T @ self.expected @ directions, -0.5)
        covariance = scaled.T @ self.filling @ scaled
        if self.crossed:
            other, crossing = (rule.joint(unit)[0] for rule in self.crossed)
            covariance += power(other - crossing, 1.0)
        is_affordable = self.gains.size and scaled.size <= 2000
        df = self._satterthwaite(scaled[None])[0] if is_affordable else self.least_df
        return sizes.T @ covariance @ sizes, float(df)

    def _satterthwaite(self, a: np.ndarray) -> np.ndarray:
        """For (n, R, q): sets of q directions, scaled to an expected filling of the identity."""
        n, size, q = a.shape
        y = np.einsum("gij,njq->ngiq", self.gains, a, optimize=True)
        squares = np.swapaxes(y, 2, 3) @ y
        own = np.swapaxes(a, 1, 2)[:, None] @ y + squares
        less = own - 2 * squares
        within = np.einsum("ngab,ngba->ng", own, less)
        within += np.einsum("ngaa->ng", own) * np.einsum("ngaa->ng", less)
        flat = y.reshape(n, -1, size * q)
        pairs = (np.swapaxes(flat, 1, 2) @ (flat * self.copies[:, None])).reshape(
            n, size, q, size, q
        )
        between = (pairs * (pairs + np.swapaxes(pairs, 2, 4))).sum(axis=(1, 2, 3, 4))
        return np.asarray(np.maximum(q * (q + 1) / (within @ self.copies + between), 1.0))

    def rooted(self, model_root: np.ndarray) -> tuple[np.ndarray, "Rule"]:
        """A root of the coefficients' covariance, and this rule for slopes along that root.

        Draws use the root. Its floor keeps slopes along it from losing any direction.
        """
        variances, turns = np.linalg.eigh(self._covariance())
        spread = np.sqrt(np.maximum(variances, 1e-4))
        root, rule = model_root @ (turns * spread), self._along(turns / spread)
        key_df = np.where(root.any(axis=1) & ~rule.rests_on_one(root.T), rule.df(root.T), np.nan)
        if rule.gains.size > _MOST_KEPT:
            rule = rule._on_fixed_df()
        return root, replace(rule, key_df=key_df)

    def _covariance(self) -> np.ndarray:
        """In all the model's directions at once, with the model's own variance in lone ones."""
        r, lone = self.axes.shape[1], self.lone.T @ self.lone
        scaling = power(self.expected[:r, :r] + lone, -0.5)
        covariance = scaling @ (self.filling[:r, :r] + lone) @ scaling
        if self.crossed:
            covariance += power(self.crossed[0]._covariance() - self.crossed[1].filling, 1.0)
        return np.asarray(covariance)

    def _along(self, back: np.ndarray) -> "Rule":
        crossed = tuple(rule._along(back)._on_fixed_df() for rule in self.crossed)
        return replace(self, axes=self.axes @ back, lone=self.lone @ back, crossed=crossed)

    def _on_fixed_df(self) -> "Rule":
        return replace(self, gains=self.gains[:0], copies=self.copies.sum(keepdims=True))


def null_directions(filling: np.ndarray, below: float) -> np.ndarray:
    """As rows. Scores sum to 0, so they are 0 in a direction that one cluster alone informs."""
    variances, directions = np.linalg.eigh(filling)
    return np.asarray(directions[:, variances < below].T)


def power(matrix: np.ndarray, exponent: float) -> np.ndarray:
    """Of the positive part of a symmetric matrix."""
    values, vectors = np.linalg.eigh(matrix)
    return np.asarray((vectors * np.maximum(values, 1e-10) ** exponent) @ vectors.T)
