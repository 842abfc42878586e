"""The results of a fit with smooths, random effects or pooled effects."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple, TypeVar, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sojourn.arguments import check_choice
from sojourn.data.table import Table
from sojourn.errors import ModelError
from sojourn.estimation.constraints import find_keys
from sojourn.estimation.estimate import Estimate, normal_point
from sojourn.estimation.intervals import Probes, interval_from_slopes
from sojourn.estimation.priors import LEVELS
from sojourn.estimation.region import Region
from sojourn.estimation.smoothing import NO_SPREAD, Smoothing, WorkingModel
from sojourn.formulas.design import Variable
from sojourn.formulas.smooths import interpolated
from sojourn.notes import option
from sojourn.wording import choices

if TYPE_CHECKING:
    from sojourn.results.fit import Fit

Result = TypeVar("Result", bound="Fit")
CHOICES = ("known", "new", "marginal")
_NODES, _MOST_CROSSED, _SOBOL = 15, 3, 512
_LEAST_VARIANCE = 1e-4  # about which a slope in the variance can still be measured


def variances(estimate: Estimate) -> pd.DataFrame:
    rows: dict[str, list[float]] = {}
    smoothing = estimate.smoothing
    for number, block in enumerate(smoothing.blocks if smoothing else ()):
        model = cast(WorkingModel, cast(Smoothing, smoothing).model)
        edf, lower, upper, statistic = model.at_estimate.edf[number], *[np.nan] * 3
        if block.stated is None:
            lower, upper, statistic = model.interval(number)
        if estimate.variance is not None:  # the criterion takes rows as independent
            statistic = np.nan
        sd = model.sds[number] if block.stated or edf >= NO_SPREAD else 0.0
        pvalue = 1.0 if statistic < 1e-3 else math.erfc(math.sqrt(statistic / 2)) / 2
        row = [*block.unit * np.array([sd, lower, upper]), edf, statistic, pvalue]
        rows |= dict.fromkeys(block.names, row)
    columns = ["sd", "lower", "upper", "edf", "statistic", "pvalue"]
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="block"), columns, float)


def blocks_of(fit: "Fit", random: bool) -> dict[str, tuple[Variable, list[str]]]:
    """The random effects, or else the smooth curves."""
    every = (item for equation in fit.equations for item in equation.blocks.items())
    return {name: own for name, own in every if own[0].is_random == random}


def _block(fit: "Fit", name: str, random: bool) -> tuple[str, Variable, list[int]]:
    known = blocks_of(fit, random)
    try:
        (index,) = find_keys(name, list(known))
    except (ModelError, ValueError):
        what = "random effect" if random else "smooth"
        instead = "" if name == "*" else f", not {name!r}"
        raise ModelError(
            f"Name one {what} of the model{instead}. {choices(str(name), list(known))}"
        ) from None
    name, (variable, keys) = list(known.items())[index]
    return name, variable, [fit.estimate.keys.index(key) for key in keys]


def smooth(
    fit: "Fit", name: str, at: ArrayLike | None, reference: float | None, level: float
) -> pd.DataFrame:
    name, variable, slots = _block(fit, name, False)
    knots, curve = (
        np.array(variable.state["knots"]),
        [name.endswith(own) for own in variable.blocks].index(True),
    )
    try:
        x = np.linspace(knots[0], knots[-1], 100) if at is None else np.ravel(np.asarray(at, float))
        values = np.append(x, 0.0 if reference is None else float(reference))
    except (TypeError, ValueError):
        raise ModelError("at and reference should be numbers.") from None
    design = interpolated(knots, np.array(variable.state["columns"][curve]), values)
    design = design[:, :-1] - (0.0 if reference is None else design[:, -1:])
    table = _linear(fit, slots, design, level)
    half = normal_point(level) * table["se"] * _widening(fit.estimate, name, slots, design)
    table["lower"] = table["lower"].clip(upper=table["estimate"] - half)
    table["upper"] = table["upper"].clip(lower=table["estimate"] + half)
    table.insert(0, "x", x)
    table.attrs["block"] = name
    return table


def _widening(estimate: Estimate, name: str, slots: list[int], design: np.ndarray) -> np.ndarray:
    """What the doubt about a smooth's sd multiplies its standard errors by."""
    smoothing = estimate.smoothing
    for number, block in enumerate(smoothing.blocks if smoothing else ()):
        if smoothing is not None and name in block.names and block.stated is None:
            members = estimate.coefficients[block.keys[0]]
            return smoothing.error_over_sds(number, members, estimate.root[slots].T @ design)
    return np.zeros(design.shape[1])


def random_effects(fit: "Fit", name: str, level: float) -> pd.DataFrame:
    name, variable, slots = _block(fit, name, True)
    table = _linear(fit, slots, np.eye(len(slots)), level).set_axis(
        pd.Index(variable.levels, name="level")
    )
    table = table.sort_values("estimate", ascending=False, kind="stable")
    table.attrs["block"] = name
    return table.assign(rank=np.arange(1, len(table) + 1))


def _linear(fit: "Fit", slots: list[int], design: np.ndarray, level: float) -> pd.DataFrame:
    probes = Probes.of(fit.estimate, fit.explored_region)
    values, slopes = probes.points[:, slots] @ design, fit.estimate.root[slots].T @ design
    found = interval_from_slopes(
        fit.estimate, probes.holding(values), slopes, "identity", level, ()
    )
    return pd.DataFrame(
        {name: getattr(found, name) for name in ("estimate", "se", "lower", "upper")}
    )


class OverEffects(NamedTuple):
    """A quadrature over random effects. Each one's `keys` hold a change in its variance."""

    keys: tuple[np.ndarray, ...]
    variances: np.ndarray
    nodes: np.ndarray  # (points, effects), standard normal
    weights: np.ndarray

    @classmethod
    def of(
        cls, keys: Sequence[np.ndarray], variances: np.ndarray, is_gentle: bool
    ) -> "OverEffects":
        counts = [_NODES] * len(keys)
        if is_gentle:  # then a small spread needs few nodes
            counts = [min(math.ceil(2.5 + 25 * math.sqrt(own)), _NODES) for own in variances]
        if len(keys) > _MOST_CROSSED and math.prod(counts) > _SOBOL:
            from scipy.special import ndtri
            from scipy.stats.qmc import Sobol

            nodes = ndtri(Sobol(len(keys), scramble=False).random(_SOBOL) + 0.5 / _SOBOL)
            return cls(
                tuple(keys), variances, nodes / nodes.std(axis=0), np.full(_SOBOL, 1 / _SOBOL)
            )
        rules = zip(*map(np.polynomial.hermite_e.hermegauss, counts), strict=True)
        nodes, each = (np.array(list(itertools.product(*own))) for own in rules)
        weights = each.prod(axis=1)
        kept = weights > 1e-9 * weights.sum()
        return cls(tuple(keys), variances, nodes[kept], weights[kept] / weights[kept].sum())

    def mean(
        self, function: Callable[[np.ndarray], np.ndarray], coefficients: np.ndarray
    ) -> np.ndarray:
        return np.tensordot(
            self.weights, [function(point) for point in self.points(coefficients)], 1
        )

    def points(self, coefficients: np.ndarray) -> np.ndarray:
        """The coefficients at each node."""
        points = np.tile(coefficients, (len(self.nodes), 1))
        for keys, variance, nodes in zip(self.keys, self.variances, self.nodes.T, strict=True):
            points[:, keys] = nodes[:, None] * np.sqrt(max(variance + coefficients[keys[0]], 0.0))
        return points


def with_drawn_effects(
    fit: Result, table: Table, rng: np.random.Generator
) -> tuple[Result, dict[str, np.ndarray]]:
    """For rows that lack a random effect's column: a fit that reads each row's own, and those."""
    smoothing, blocks = fit.estimate.smoothing, blocks_of(fit, True)
    absent = {n: own for n, own in blocks.items() if not table.has(own[0].expression.column or "")}
    if smoothing is None or smoothing.model is None or not absent:
        return fit, {}
    coefficients = fit.estimate.coefficients + (fit.level_shift if absent == blocks else 0.0)
    drawn: dict[str, np.ndarray] = {}
    columns: dict[str, str] = {}
    for block, sd in zip(smoothing.blocks, smoothing.model.sds, strict=True):
        if block.names[0] in absent:
            column = f"drawn_effect_{len(drawn)}"
            drawn[column], coefficients[block.keys[:, 0]] = rng.normal(0, sd, len(table)), 1.0
            columns |= dict.fromkeys(block.names, column)
    equations = []
    for equation in fit.equations:
        own = {v.text: columns[n] for n, (v, _) in equation.blocks.items() if n in absent}
        variables = [
            Variable(own[v.text], False) if v.text in own else v for v in equation.encoder.variables
        ]
        others = {key for n in equation.blocks if n in absent for key in absent[n][1][1:]}
        kept = [i for i, key in enumerate(equation.keys) if key not in others]
        means = tuple(equation.encoder.means[i] for i in kept)
        encoder = replace(equation.encoder, variables=tuple(variables), means=means)
        equations.append(
            replace(equation, keys=tuple(equation.keys[i] for i in kept), encoder=encoder)
        )
    estimate = replace(fit.estimate, coefficients=coefficients)
    return replace(fit, estimate=estimate, equations=tuple(equations), source=None), drawn


def for_level(fit: Result, random: str | None) -> Result:
    """The fit as it is for a "new" level, "marginal" over levels, or with None at effects of 0.

    Every row is given the first level of each random effect, whose coefficient stands for that.
    """
    estimate, smoothing = fit.estimate, fit.estimate.smoothing
    if random is not None:
        check_choice("random", random, CHOICES)
    if random == "known" or (random is None and not blocks_of(fit, True)):
        return fit
    if smoothing is None or smoothing.model is None or not blocks_of(fit, True):
        raise ModelError(f"{option('random', random)} needs a random effect, such as (1 | centre).")
    numbers = [n for n, block in enumerate(smoothing.blocks) if block.kind == LEVELS]
    firsts = [smoothing.blocks[n].keys[:, 0] for n in numbers]
    kept, sds = np.ones(len(estimate.keys)), smoothing.model.sds[numbers]
    for number in numbers:
        kept[smoothing.blocks[number].keys] = 0.0
    # Without the levels, far fewer directions are uncertain.
    axes = np.linalg.qr(estimate.root[kept > 0].T)[0]
    root, z_root, block_of = (
        kept[:, None] * (estimate.root @ axes),
        smoothing.z_root @ axes,
        smoothing.block_of,
    )
    spread, over = np.empty((len(numbers), 0)), None
    if random == "new":
        spread, block_of = np.diag(sds), np.append(block_of, numbers)
        z_root = np.pad(z_root, (0, len(numbers)))
        z_root[-len(numbers) :, -len(numbers) :] = np.eye(len(numbers))
    elif random == "marginal":
        spread = 2 * sds[:, None] ** 2 * smoothing.sd_root[numbers]
        z_root = np.pad(z_root, ((0, 0), (0, spread.shape[1])))
        over = OverEffects.of(firsts, np.maximum(sds**2, _LEAST_VARIANCE), fit.is_gentle)
    more = np.zeros((len(kept), spread.shape[1]))
    for keys, row in zip(firsts, spread, strict=True):
        more[keys] = row
    moved, region = 0.0 if random is None else fit.level_shift, fit.explored_region
    if region is not None:
        extremes, direct = (kept * points + moved for points in (region.extremes, region.direct))
        region = Region(extremes, direct, kept * region.outward, kept * region.vanishing)
    estimate = replace(
        estimate,
        coefficients=kept * estimate.coefficients + moved,
        root=np.hstack([root, more]),
        limit_points=kept * estimate.limit_points + moved,
        asymptotes=kept * estimate.asymptotes,
        ridges=kept * estimate.ridges,
        smoothing=replace(smoothing, z_root=z_root, block_of=block_of),
    )
    equations = tuple(replace(e, encoder=e.encoder.without_levels()) for e in fit.equations)
    findings = replace(fit.findings, region=region, typical=fit.typical)
    return replace(
        fit,
        estimate=estimate,
        equations=equations,
        source=None,
        findings=findings,
        over_effects=over,
    )
