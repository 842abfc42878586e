"""A fit whose parameters are probabilities that sum to 1 in groups."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from sojourn import limits
from sojourn.errors import ModelError
from sojourn.estimation.constraints import find_keys
from sojourn.estimation.estimate import FIXED, FREE, HIGH, LOW, UNIDENTIFIED
from sojourn.estimation.proportions import score_limits
from sojourn.models.chains.fit import ChainFit
from sojourn.models.chains.shares import Shares
from sojourn.results.fit import Fit
from sojourn.results.increments import Per
from sojourn.results.refits import refit

_NIL = 1e-6  # below this, a probability that runs to its boundary has arrived


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ShareFit(ChainFit):
    """`params` has every probability, though one in each group follows from the others."""

    shares: Shares
    trials: np.ndarray  # for each group, the binomial sample size if there is one, else NaN

    limit_methods = ("wilson", "wald", "profile")

    def _values_at(self, coefficients: np.ndarray) -> np.ndarray:
        """The values of `params` at these log odds, with exact zeros on a boundary."""
        values, group = np.maximum(self.shares.values(coefficients), 0.0), self.shares.group
        values[(self._status == LOW) & (values < _NIL)] = 0.0
        return np.asarray(values / np.bincount(group, values)[group])

    @cached_property
    def _status(self) -> np.ndarray:
        shares, own = self.shares, np.array(self.estimate.status, dtype=object)
        status = np.full(len(shares.keys), LOW, dtype=object)
        status[shares.free] = own

        def any_is(*kinds: str) -> np.ndarray:
            return np.bincount(shares.group[shares.free], np.isin(own, kinds), len(shares.rest)) > 0

        alone = np.bincount(shares.group) == 1
        status[shares.rest] = np.select(
            [any_is(UNIDENTIFIED), any_is(HIGH), any_is(FREE), any_is(FIXED) | alone],
            [UNIDENTIFIED, LOW, FREE, FIXED],
            HIGH,
        )
        return status

    @cached_property
    def _root(self) -> np.ndarray:
        return self.shares.carried(self.estimate.plain_root, self.estimate.coefficients)

    @property
    def _keys(self) -> pd.Index:
        return pd.Index(self.shares.keys, name="parameter")

    @property
    def params(self) -> pd.Series:
        return pd.Series(self._values_at(self.estimate.coefficients), self._keys, name="estimate")

    @property
    def se(self) -> pd.Series:
        """Standard errors; NaN for a probability that is fixed, 0 or 1."""
        return pd.Series(self._errors(self._root), self._keys, name="se")

    def _errors(self, root: np.ndarray) -> np.ndarray:
        errors = np.zeros(len(self.shares.keys))
        errors[self.shares.active] = np.linalg.norm(root, axis=1)
        return np.where(self._status == FREE, errors, np.nan)

    @property
    def cov(self) -> pd.DataFrame:
        """The covariance of `params`, which is singular since each group sums to 1."""
        if len(self.shares.keys) > 2 * limits.PARAMETERS:
            raise ModelError("There are too many probabilities for one covariance matrix. Use se.")
        root = np.zeros((len(self.shares.keys), self._root.shape[1]))
        root[self.shares.active] = self._root
        root *= np.select([self._status == FREE, self._status == FIXED], [1, 0], np.nan)[:, None]
        return pd.DataFrame(root @ root.T, self._keys, self._keys)

    def confint(
        self,
        level: float = 0.95,
        *,
        method: str | None = None,
        params: str | Sequence[str] | None = None,
    ) -> pd.DataFrame:
        """`lower` and `upper` limits by `"wilson"`, `"wald"` or `"profile"`.

        Wilson's limits use the sample size that gives the standard error, so they follow weights,
        clusters and constraints. An estimate of 0 or 1 has one-sided limits under every method.

        Parameters
        ----------
        level
            The confidence level of the intervals.
        method, params
            As for `Fit.confint`.
        """
        keys, z, method = (
            self.shares.keys,
            float(self.estimate.critical(level)),
            self._method(method),
        )
        names = [params] if isinstance(params, str) else params
        chosen = slice(None) if names is None else [i for n in names for i in find_keys(n, keys)]
        p = self.params.to_numpy()
        se = self._errors(self.shares.carried(self.estimate.root, self.estimate.coefficients))
        at_edge = np.isin(self._status, (LOW, HIGH))
        with np.errstate(divide="ignore", invalid="ignore"):
            size = np.where(at_edge, self.trials[self.shares.group], p * (1 - p) / se**2)
        lower, upper = score_limits(p * size, size, z)
        if method == "wald":
            lower = np.where(at_edge, lower, np.maximum(p - z * se, 0.0))
            upper = np.where(at_edge, upper, np.minimum(p + z * se, 1.0))
        if (profiled := at_edge & np.isnan(size)).any():
            ends = np.array([p, *self._edge_points(level)])
            lower[profiled], upper[profiled] = ends.min(0)[profiled], ends.max(0)[profiled]
        table = pd.DataFrame({"lower": lower, "upper": upper}, self._keys).iloc[chosen]
        if method == "profile":
            table.update(self._profiles(set(table.index[self._status[chosen] == FREE]), level))
        return table

    def _edge_points(self, level: float) -> list[np.ndarray]:
        """All the probabilities, with each boundary coefficient in turn at its profile limit."""
        shares, points = self.shares, []
        on_edge = np.flatnonzero(np.isin(self.estimate.status, (LOW, HIGH))).tolist()
        for point, key in zip(self.estimate.limit_points.copy(), on_edge, strict=True):
            point[key] = self._boundary_limit(key, level)
            if np.isfinite(point[key]):
                points.append(self._values_at(point))
            else:  # the data set no limit, so nothing in its group is ruled out
                own = shares.group == shares.group[shares.free[key]]
                points += [np.where(own, end, self.params) for end in (0.0, 1.0)]
        return points

    def _profiles(self, keys: set[str], level: float) -> pd.DataFrame:
        """Only a coefficient has a profile, so a refit makes one of each other key."""
        own = keys & set(self.estimate.keys)
        tables = [Fit.confint(self, level, method="profile", params=list(own))]
        if rest := keys - own:
            self.fitted_from("A profile interval")
            other = refit(self, start=self.params[list(rest)])
            freed = list(rest & set(other.estimate.keys))
            tables.append(Fit.confint(other, level, method="profile", params=freed))
        return pd.concat(tables)

    def table(self, level: float = 0.95) -> pd.DataFrame:
        """A row for each probability: term, estimate, se, lower, upper, status.

        Parameters
        ----------
        level
            The confidence level of the intervals.
        """
        table = pd.DataFrame({"term": self._keys, "estimate": self.params, "se": self.se})
        return table.join(self.confint(level)).assign(status=self._status)

    def ratios(self, level: float = 0.95, *, per: Per = None) -> pd.DataFrame:
        """Empty, as there are no covariates.

        Parameters
        ----------
        level
            The confidence level of the intervals.
        per
            Steps in place of one unit, as in `{"age": 10}`; or "auto" for readable ones.
        """
        return self.per_increment(self.table(level).iloc[:0].drop(columns="se"), per)

    def summary_tables(self) -> dict[str, pd.DataFrame]:
        return {"Probabilities, with 95% CI": self.table()}
