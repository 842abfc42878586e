"""The distribution of one recorded column in one hidden state."""

import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

import numpy as np

from sojourn.arguments import Label, Normalised, default, is_count, is_real
from sojourn.attributes import HidesInternals
from sojourn.data import columns
from sojourn.data.graph import ARROW, as_labels
from sojourn.data.labels import is_number, label, matching
from sojourn.data.table import Table
from sojourn.errors import DataError, ModelError
from sojourn.formulas.parsing import parse
from sojourn.kernels.logit import logit_probabilities
from sojourn.likelihoods.rows import RowKernel
from sojourn.models.latent.evidence import Emission, Parameter, category_rows
from sojourn.notes import in_python
from sojourn.processes.process import draw_states
from sojourn.wording import choices

CONSTANT, CATEGORICAL = "constant", "categorical"


@dataclass(frozen=True)
class Outcome(HidesInternals):
    """The distribution of what is seen in a hidden state.

    Parameters
    ----------
    family
        Such as "normal", "poisson" or "categorical".
    formula
        For the family's first parameter.
    column
        Where the outcome is; by default, the panel's state column.
    value
        Of a "constant".
    trials
        A number or a column, for "binomial" and "beta_binomial".
    bounds
        For the truncated and uniform families.
    categories
        Those that a "categorical" outcome can show in the state, the base first.

    Examples
    --------
    >>> import sojourn as sj
    >>> sj.Outcome("normal", "~ age", column="fev").column
    'fev'
    """

    family: str
    formula: str = "~ 1"
    _: KW_ONLY
    column: str | None = None
    value: Normalised[Label | float | None, str] = default(None)
    trials: int | str | None = None
    bounds: Normalised[tuple[float, float] | None, tuple[float, float]] = default(None)
    categories: Normalised[Sequence[Label] | None, tuple[str, ...]] = default(None)

    _internal = "distribution can_give parameters measured classified draw"

    def __post_init__(self) -> None:
        from sojourn.models.latent.families import FAMILIES

        name = re.sub(r"[\s-]+", "_", str(self.family).strip().casefold())
        name = {"log_normal": "lognormal"}.get(name, name)
        settings = {CONSTANT: ("value",), CATEGORICAL: ("categories",)}
        settings = {key: family.settings for key, family in FAMILIES.items()} | settings  # type: ignore[assignment]
        if name not in settings:
            raise ModelError(f"There is no family {self.family!r}. {choices(name, list(settings))}")
        for setting in ("value", "trials", "bounds", "categories"):
            given, wanted = getattr(self, setting) is not None, setting in settings[name]
            if given != wanted and (given or name != CATEGORICAL):
                verb, argument = "takes no" if given else "needs", in_python(f"{setting}=")
                raise ModelError(f"A {name} outcome {verb} {argument}.")
        checked = {"family": name, "formula": parse(self.formula).text}
        if name == CONSTANT and (parse(self.formula).columns or not label(self.value)):
            raise ModelError("A constant outcome has a value that is not blank, and no covariates.")
        if not isinstance(self.column, str | None):
            raise ModelError("An outcome's column should be a name.")
        if not (isinstance(self.trials, str | None) or is_count(self.trials, 1, 10**9)):
            raise ModelError("trials should be a positive whole number, or the name of a column.")
        readers: dict[str, Any] = {"value": label, "categories": as_labels, "bounds": self._bounds}
        for setting in set(settings[name]) & set(readers):
            if getattr(self, setting) is not None:
                checked[setting] = readers[setting](getattr(self, setting))
        for field, value in checked.items():
            object.__setattr__(self, field, value)
        if self.categories is not None and len(self.categories) < 2:
            raise ModelError("A categorical outcome needs two categories. For one, use 'constant'.")
        if name == "uniform_with_error" and np.isinf(self.bounds).any():
            raise ModelError("A uniform outcome needs two finite bounds.")

    @staticmethod
    def _bounds(bounds: Any) -> tuple[float, float]:
        pair = list(bounds) if isinstance(bounds, list | tuple | np.ndarray) else []
        numeric = len(pair) == 2 and all(is_real(b) or b in (-np.inf, np.inf) for b in pair)
        if not (numeric and pair[0] < pair[1] and any(map(is_real, pair))):
            raise ModelError("bounds should be (lower, upper), of which one may be infinite.")
        return float(pair[0]), float(pair[1])

    @property
    def distribution(self) -> Any:
        from sojourn.models.latent.families import FAMILIES

        return FAMILIES[self.family]

    def can_give(self, constant: str, absorbing: bool) -> bool:
        """Whether this outcome can equal another state's constant with a probability above 0.

        Any count is possible, but one such as 999 for an `absorbing` state is meant as a code.
        """
        if self.family == CATEGORICAL:
            return matching(constant, self.categories) is not None
        if not (self.distribution.discrete and is_number(constant)):
            return False
        most = self.trials if isinstance(self.trials, int) else 0 if absorbing else np.inf
        return bool(self.distribution.support(float(constant), most))

    def parameters(self, column: str, state: str, spread: float = 1.0) -> tuple[Parameter, ...]:
        """`spread` is a large difference between two of the column's values."""
        if self.family == CONSTANT:
            return ()
        if self.family == CATEGORICAL:
            names = [f"{column}[{state}{ARROW}{shown}]" for shown in self.categories[1:]]
            return tuple(Parameter(name, self.formula, "odds") for name in names)
        family, name = self.distribution, f"{column}[{state}]"
        first = Parameter(name, self.formula, family.quantity, spread if family.in_units else 1.0)
        return first, *(Parameter(f"{name}:{shape}", None, shape) for shape in family.shapes)

    def measured(
        self, state: int, parameters: tuple[Parameter, ...], table: Table, y: np.ndarray
    ) -> Emission:
        """The density of those of the numbers `y` that the family can give."""
        family, settings = self.distribution, self._settings(table, ~np.isnan(y))

        def at(rows: np.ndarray) -> dict[str, Any]:
            return {k: v[rows] if isinstance(v, np.ndarray) else v for k, v in settings.items()}

        return Emission(
            state,
            parameters,
            family.support(y, **settings),
            lambda rows: partial(family.rows, y[rows], at(rows)),
            lambda rows: (
                family.start(y[rows], **at(rows)) if len(rows) else [0.0] * len(parameters)
            ),
        )

    def classified(
        self, state: int, parameters: tuple[Parameter, ...], shown: np.ndarray
    ) -> Emission:
        """The probability of the categories `shown`, as positions in `categories` or -1."""
        size = len(self.categories)

        def kernel(rows: np.ndarray) -> RowKernel:
            return category_rows(shown[rows] == np.arange(size)[:, None])

        def start(rows: np.ndarray) -> list[float]:
            logs = np.log(np.bincount(shown[rows], minlength=size) + 1 + 0.3 * len(rows) / size)
            return list(logs[1:] - logs[0])

        return Emission(state, parameters, shown >= 0, kernel, start, categories=shown)

    def draw(self, table: Table, predictors: np.ndarray, rng: np.random.Generator) -> Any:
        if self.family == CATEGORICAL:
            return np.array(self.categories)[draw_states(logit_probabilities(predictors).T, rng)]
        settings = self._settings(table, np.ones(len(table), dtype=bool))
        return self.distribution.draw(rng, *predictors, **settings)

    def _settings(self, table: Table, needed: np.ndarray) -> dict[str, Any]:
        settings = {name: getattr(self, name) for name in self.distribution.settings}
        if isinstance(self.trials, str):
            trials = settings["trials"] = columns.numbers(table, self.trials)
            if (bad := needed & ~((trials >= 0) & (trials == np.round(trials)))).any():
                raise DataError(f"{self.trials!r} should be a count at {table.where(bad)}.")
        return settings
