"""A fitted mixture over subjects."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, get_type_hints
from weakref import WeakKeyDictionary

import msgspec
import numpy as np
import pandas as pd

from sojourn.arguments import Label
from sojourn.data.intervals import Intervals
from sojourn.data.labels import categorical, label
from sojourn.data.panel import Panel, as_panel
from sojourn.data.table import Table
from sojourn.errors import ModelError
from sojourn.estimation.constraints import find_keys
from sojourn.estimation.estimate import HIGH, LOW, Estimate
from sojourn.estimation.problems import Problem
from sojourn.estimation.region import Region
from sojourn.formulas.equations import Covariates, Equation
from sojourn.formulas.path import CovariatePath, Predictors
from sojourn.kernels.logit import logit_probabilities
from sojourn.likelihoods.mixed import posterior
from sojourn.models.latent.fit import DecodingFit
from sojourn.notes import to_be_heard, warn
from sojourn.processes.mixture import MixtureProcess
from sojourn.processes.process import Process, draw_states
from sojourn.results.dynamics import Continued, Draw, Dynamics, Simulated
from sojourn.results.fit import Findings, Fit
from sojourn.results.records import on_same_clock
from sojourn.results.states import StateFit
from sojourn.results.words import joined, named
from sojourn.wording import quoted

_STEP = 1e-6  # of a difference quotient, in a coefficient

# A path keeps the designs that it has made, so each has one twin that all the classes share.
_INNER_PATHS: WeakKeyDictionary[CovariatePath, CovariatePath] = WeakKeyDictionary()


def prefix(number: int) -> str:
    """Of the keys of a class, counted from 0."""
    return f"class[{number + 1}]/"


def own_fields(fit: Fit) -> dict[str, Any]:
    """Those that a family adds to `Fit`."""
    common = {field.name for field in dataclasses.fields(Fit)}
    return {f.name: getattr(fit, f.name) for f in dataclasses.fields(fit) if f.name not in common}


def first_rows(kept: Intervals) -> Table:
    """Each subject's first row, whether or not it is a usable visit."""
    rows = np.searchsorted(kept.source.subject, kept.panel.subject[kept.firsts])
    return kept.source.table.take(rows)


def first_states(kept: Intervals) -> np.ndarray:
    """Each subject's first state that is known, or -1."""
    known, first = np.flatnonzero(kept.codes >= 0)[::-1], np.full(len(kept.firsts), -1)
    first[(np.cumsum(kept.opens) - 1)[known]] = kept.codes[known]
    return first


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LatentClassFit(StateFit):
    """`params` has `class[1]/` before each key of the inner model and before
    `initial[state]:Intercept`. `class[2]:term` are log odds of membership against class 1.

    Predictions are those of the classes, weighted by each one's probability given the covariates
    and the first state, or given a `history`.
    """

    parts: tuple[dict[str, Any], ...]  # for each class, the `own_fields` of the inner fit
    starts: tuple[int, ...]  # the states that begin a record, if the mixture explains them
    class_shares: np.ndarray

    _internal = "parts starts class_shares fields_of"

    @property
    def title(self) -> str:  # type: ignore[override]
        return f"Mixture of {len(self.parts)} class{'es' if len(self.parts) > 1 else ''}"

    @property
    def usual_correction(self) -> float | None:  # type: ignore[override]
        return self._components[0].usual_correction

    @property
    def shares(self) -> pd.Series:
        """The mean over subjects of the probability of each class, given their covariates."""
        return pd.Series(self.class_shares, pd.Index(self._names, name="class"), name="share")

    @property
    def _names(self) -> list[str]:
        return [str(number + 1) for number in range(len(self.class_shares))]

    def component(self, name: Label) -> StateFit:
        """One class, as a fit of the inner model. Its errors allow for the unknown classes.

        Parameters
        ----------
        name
            "1", "2" and so on.
        """
        if label(name) not in self._names:
            raise ModelError(f"There is no class {name!r}. Choose from {quoted(self._names, 20)}.")
        number, region = self._names.index(label(name)), self.explored_region
        if region is not None:
            region = Region(*(rows[:, self._slots[number]] for rows in vars(region).values()))
        findings = Findings(region, self.measured_skews, self.typical)
        return replace(self._components[number], findings=findings)

    def _is_inner(self, key: str, number: int) -> bool:
        is_initial = self.starts and key.startswith(prefix(number) + "initial[")
        return key.startswith(prefix(number)) and not is_initial

    @cached_property
    def _slots(self) -> list[np.ndarray]:
        keys, numbers = self.estimate.keys, range(len(self.class_shares))
        return [np.flatnonzero([self._is_inner(key, n) for key in keys]) for n in numbers]

    def fields_of(self, number: int) -> dict[str, Any]:
        """Those of `Fit`, for one class."""
        cut = len(prefix(number))
        equations = tuple(
            replace(e, name=e.name[cut:], keys=tuple(key[cut:] for key in e.keys))
            for e in self.equations
            if self._is_inner(e.name, number)
        )
        estimate = _restricted(self.estimate, self._slots[number], cut)
        own = {"model": self.model.model, "estimate": estimate, "equations": equations}
        return own | {"sample": self.sample, "clock": self.clock}

    @cached_property
    def _components(self) -> list[StateFit]:
        """A file gives `parts` as plain values, which take their types here."""
        result = self.model.model.result
        hints = get_type_hints(result)
        return [
            result(
                **self.fields_of(number),
                **{name: msgspec.convert(value, hints[name]) for name, value in part.items()},
            )
            for number, part in enumerate(self.parts)
        ]

    @property
    def problems(self) -> list[Problem]:
        return [*super().problems, *self._components[0].problems]

    # A chain shows every probability, though one in each row has no coefficient.

    @cached_property
    def _is_expanded(self) -> bool:
        first = self._components[0]
        return len(first.params) > len(first.estimate.keys)

    def _expanded(self, own: Any, of_class: Callable[[StateFit], Any]) -> Any:
        """A series or table by key, with each class's rows as the inner fit gives them."""
        if not self._is_expanded:
            return own
        pieces = []
        for number, component in enumerate(self._components):
            initial = own.index.str.startswith(prefix(number) + "initial[")
            pieces += [of_class(component).add_prefix(prefix(number), axis=0), own[initial]]
        pieces.append(own[~own.index.str.contains("]/", regex=False)])
        return pd.concat([piece for piece in pieces if len(piece)])

    @property
    def params(self) -> pd.Series:
        return pd.Series(self._expanded(super().params, lambda fit: fit.params))

    @property
    def se(self) -> pd.Series:
        """Standard errors; NaN for a parameter that is fixed, on a boundary or not identified."""
        return pd.Series(self._expanded(super().se, lambda fit: fit.se))

    @property
    def cov(self) -> pd.DataFrame:
        """The covariance of `params`, with NaN for one that has no error."""
        if not self._is_expanded:
            return super().cov
        estimate, se = self.estimate, self.se

        def slopes(fit: StateFit) -> pd.DataFrame:
            own = fit.estimate
            moved = [
                [replace(fit, estimate=replace(own, coefficients=c)).params for c in points]
                for points in (
                    own.coefficients + s * np.eye(len(own.keys)) for s in (_STEP, -_STEP)
                )
            ]
            changes = np.subtract(moved[0], moved[1]).T / (2 * _STEP)
            return pd.DataFrame(changes @ own.plain_root, fit.params.index)

        root = self._expanded(pd.DataFrame(estimate.plain_root, self._index), slopes)
        root = root.to_numpy() + 0 * se.to_numpy()[:, None]
        return pd.DataFrame(root @ root.T, se.index, se.index)

    def confint(
        self,
        level: float = 0.95,
        *,
        method: str | None = None,
        params: str | Sequence[str] | None = None,
    ) -> pd.DataFrame:
        """Confidence intervals, as `lower` and `upper`.

        A chain's probabilities get Wilson's limits, unless a `method` is given.

        Parameters
        ----------
        level, method, params
            As for `Fit.confint`.
        """
        if not self._is_expanded:
            return super().confint(level, method=method, params=params)
        keys, method = list(self.params.index), method or self.limit_method
        names = keys if params is None else [params] if isinstance(params, str) else params
        chosen = [keys[i] for name in names for i in find_keys(name, keys)]
        own = [key for key in chosen if key in self.estimate.keys]
        asked = own if method else [key for key in own if "]/" not in key or "/initial[" in key]
        whole = params is None and method is None
        found = super().confint(level, method=method, params=None if whole else asked).loc[asked]
        usual = "wald" if method == "wald" else None
        table = self._expanded(found, lambda fit: fit.confint(level, method=usual))
        table = table[~table.index.duplicated()].copy()
        if method == "profile":
            table.update(found)
        return pd.DataFrame(table.loc[chosen])

    def table(self, level: float = 0.95) -> pd.DataFrame:
        """A row for each parameter: equation, term, estimate, se, lower, upper, pvalue, status.

        Parameters
        ----------
        level
            The confidence level of the intervals.
        """
        if not self._is_expanded:
            return super().table(level)
        index, keys = self.params.index, pd.Index(self.estimate.keys)
        status = self._expanded(
            pd.Series(self.estimate.status, keys), lambda f: f.table()["status"]
        )
        owner = {key: equation.name for equation in self.equations for key in equation.keys}
        equations = [owner.get(key, key.partition("/")[0]) for key in index]
        terms = [key[len(name) + 1 :] for key, name in zip(index, equations, strict=True)]
        with np.errstate(invalid="ignore"):
            z = self.estimate.coefficients / self.estimate.errors
            pvalues = pd.Series(self.estimate.pvalues(z, self.estimate.key_df), keys)
        ends = status.map({LOW: -np.inf, HIGH: np.inf}).where(index.isin(list(owner)))
        table = pd.DataFrame({"equation": equations, "term": terms}, index)
        table = table.assign(estimate=ends.fillna(self.params), se=self.se).join(
            self.confint(level)
        )
        return table.assign(pvalue=pvalues[self._is_effect()], status=status)

    @property
    def optional_parts(self) -> tuple[str, ...]:
        return self._components[0].optional_parts

    def lacks(self, smaller: Fit) -> str | None:
        if not isinstance(smaller, LatentClassFit) or len(smaller.parts) != len(self.parts):
            return "they have different numbers of classes, so the ratio is not chi-squared"
        return self._components[0].lacks(smaller._components[0])

    @cached_property
    def _membership(self) -> list[Equation]:
        return [equation for equation in self.equations if "]/" not in equation.name]

    @property
    def _is_hidden(self) -> bool:
        return getattr(self.model.model, "hidden", None) is not None

    @cached_property
    def dynamics(self) -> Dynamics:
        first = self._components[0]
        inner = [*first.dynamics.equations]
        if self._is_hidden and isinstance(first, DecodingFit):
            inner += first.initial_equations
        names = {prefix(n) + e.name for n in range(len(self.parts)) for e in inner}
        equations = (*(e for e in self.equations if e.name in names), *self._membership)
        return first.dynamics._replace(equations=equations, by_predictors=False, row_wise=False)

    def _within(self, predictors: Predictors, number: int) -> Predictors:
        fit, path = self._components[number], predictors.path
        if (twin := _INNER_PATHS.get(path)) is None:
            twin = replace(path, equations=fit.dynamics.equations, keys=fit.estimate.keys)
            _INNER_PATHS[path] = twin
        return replace(predictors, path=twin, points=predictors.points[:, self._slots[number]])

    def _initial(self, coefficients: np.ndarray) -> np.ndarray:
        """The probability of each first state in each class; 1 for one that begins no record."""
        initial, keys = np.ones((len(self.parts), len(self.states))), self.estimate.keys
        names = [f"initial[{self.states[state]}]:Intercept" for state in self.starts[1:]]
        for number in range(len(self.parts) if names else 0):
            logits = coefficients[[keys.index(prefix(number) + name) for name in names]]
            initial[number, list(self.starts)] = logit_probabilities(logits)
        return initial

    def _mixed(self, groups: list[Process], weights: np.ndarray) -> MixtureProcess:
        weights = weights + 1e-300
        absorbing = np.isin(self.states, self.absorbing_states)
        return MixtureProcess(groups, weights / weights.sum(axis=0), absorbing, False)

    def process_from(self, predictors: Predictors) -> MixtureProcess:
        logits = list(predictors.at(equations=self._membership).values())
        prior = logit_probabilities(np.reshape(logits, (-1, predictors.n_rows)))
        weights = prior[..., None] * self._initial(predictors.coefficients)[:, None]
        groups = []
        for number, fit in enumerate(self._components):
            groups.append(fit.process_from(own := self._within(predictors, number)))
            if self._is_hidden and isinstance(fit, DecodingFit):
                weights[number] *= fit.initial_matrix(own) + 1e-100
        return self._mixed(groups, weights)

    def intervals(self, panel: Panel) -> Intervals:
        return self._components[0].intervals(panel)

    def _class_logs(self, kept: Intervals, whole: bool) -> Callable[[np.ndarray], np.ndarray]:
        """`log(w_c pi_c L_c)` of each subject. The record L_c counts only if `whole`."""
        first = first_states(kept)
        membership = Covariates(self._membership, self.estimate.keys, first_rows(kept))
        each = [fit.record_logliks(kept) for fit in self._components] if whole else []

        def at(coefficients: np.ndarray) -> np.ndarray:
            logits = list(membership.predictors(coefficients).values())
            terms = logit_probabilities(np.reshape(logits, (-1, len(first))))
            terms *= np.where(first >= 0, self._initial(coefficients)[:, first], 1.0)
            logs = np.log(terms.T + 1e-300)
            for number, logliks in enumerate(each):
                logs[:, number] += logliks(coefficients[self._slots[number]])
            return logs

        return at

    def continued(self, history: Intervals) -> Continued:
        logs = self._class_logs(history, len(history.begin) > 0 or self._is_hidden)
        each = [fit.continued(history) for fit in self._components]

        def at(predictors: Predictors) -> tuple[Process, np.ndarray]:
            found = [
                fit.begun(start, self._within(predictors, number))
                for number, (fit, start) in enumerate(zip(self._components, each, strict=True))
            ]
            shares = posterior(logs(predictors.coefficients))[1].T[..., None]
            joint = shares * np.array([initial for _, initial in found])
            return self._mixed([process for process, _ in found], joint), joint.sum(axis=0)

        return at

    def simulator(self, like: Intervals) -> Draw:
        """A subject's class is drawn given their covariates and their first visit."""
        logs = self._class_logs(like.take(like.firsts), self._is_hidden)
        probabilities, panel = posterior(logs(self.estimate.coefficients))[1], like.panel
        ids = pd.Index(panel.table.column(panel.id).array.take(like.firsts))
        each = [fit.simulator(like) for fit in self._components]

        def draw(rng: np.random.Generator) -> Panel:
            classes, frames = draw_states(probabilities, rng), []
            for number, simulator in enumerate(each):
                frame = simulator(rng).table.frame
                frames.append(frame[frame[panel.id].isin(ids[classes == number])])
            whole = pd.concat(frames).sort_values([panel.id, panel.time], ignore_index=True)
            return on_same_clock(
                Panel(whole, id=panel.id, time=panel.time, state=panel.state), panel
            )

        return draw

    def recorded(self, visits: Simulated, rng: np.random.Generator) -> dict[str, Any]:
        if self._is_hidden:
            raise ModelError(
                "With hidden states, simulate new subjects from each component(), or simulate at "
                "the visits of a panel."
            )
        return self._components[0].recorded(visits, rng)

    def posterior(self, panel: Panel | None = None) -> pd.DataFrame:
        """Each subject's probability of each class, given their record.

        Columns are id, class and probability. The parameters are taken as known.

        Parameters
        ----------
        panel
            By default, the fitted one.
        """
        if panel is None:
            prepared = self.fitted_from("Classifying the fitted subjects").prepared
            likelihood, table = prepared.likelihood, prepared.table
            part: Any = likelihood.parts[0]
            with np.errstate(all="ignore"):
                terms = part.terms(likelihood.layout.to_working @ self.estimate.coefficients, 0)
            logs = terms.logs[likelihood.records]
        else:
            kept = self.intervals(as_panel(panel))
            warn(*to_be_heard(kept.notes))
            whole, table = len(kept.begin) > 0 or self._is_hidden, first_rows(kept)
            logs = self._class_logs(kept, whole)(self.estimate.coefficients)
        subject, number = np.divmod(np.arange(logs.size), len(self.parts))
        return pd.DataFrame(
            {
                "id": table.column(str(table.id)).array.take(subject),
                "class": categorical(number, self._names),
                "probability": posterior(logs)[1].ravel(),
            }
        )

    def in_words(self) -> str:
        columns = [c for equation in self._membership[:1] for c in equation.encoder.columns]
        return joined(
            f"Subjects were taken to belong to {len(self.parts)} latent classes, each with its own "
            f"parameters{' and probabilities of the first state' if self.starts else ''}.",
            columns and f"Membership followed a multinomial logit on {named(columns)}.",
            self._components[0].in_words(),
            "The best optimum was sought by EM from many starts.",
        )

    def summary_tables(self) -> dict[str, pd.DataFrame]:
        at, names = self.held_still(), self._names

        def prior(predictors: Predictors) -> np.ndarray:
            logits = list(predictors.at(equations=self._membership).values())
            return logit_probabilities(np.ravel(logits))

        tables = {}
        if whom := self.for_whom(self._membership):
            tables["Shares of the classes"] = self.shares.reset_index()
        shares = self.tabled(at, prior, {"class": names}, "logit", 0.95)
        tables[f"Probability of each class{whom}, with 95% CI"] = shares
        ratios = self.ratios()
        own = ratios["equation"].isin([equation.name for equation in self._membership])
        tables["Odds ratios of membership, against class 1"] = ratios[own]
        if len(starts := list(self.starts)) > 1:
            labels = {
                "class": np.repeat(names, len(starts)),
                "state": np.tile(np.take(self.states, starts), len(names)),
            }
            tables["Probability of each first state, with 95% CI"] = self.derived(
                lambda coefficients: self._initial(coefficients)[:, starts], labels, "logit"
            )
        for name in names:
            for caption, table in self.component(name).summary_tables().items():
                tables[f"Class {name}: {caption[0].lower()}{caption[1:]}"] = table
        return tables


def _restricted(estimate: Estimate, slots: np.ndarray, cut: int) -> Estimate:
    """Some of the coefficients, with `cut` characters off each key. The root keeps its columns."""
    edges = np.isin(np.flatnonzero(np.isin(estimate.status, (LOW, HIGH))), slots)
    if (variance := estimate.variance) is not None:
        plain, rule = variance.plain_root, variance.rule
        if rule is not None and len(rule.key_df):
            rule = replace(rule, key_df=rule.key_df[slots])
        roots = variance.model_root[slots], None if plain is None else plain[slots]
        variance = replace(variance, model_root=roots[0], plain_root=roots[1], rule=rule)
    return replace(
        estimate,
        keys=tuple(estimate.keys[slot][cut:] for slot in slots),
        links=tuple(estimate.links[slot] for slot in slots),
        coefficients=estimate.coefficients[slots],
        status=tuple(estimate.status[slot] for slot in slots),
        root=estimate.root[slots],
        limits=estimate.limits[slots],
        limit_points=estimate.limit_points[edges][:, slots],
        asymptotes=estimate.asymptotes[edges][:, slots],
        ridges=estimate.ridges[:, slots],
        problems=(),
        notes=("One class of a mixture. The log-likelihood and counts are those of the whole.",),
        variance=variance,
        smoothing=None,
    )
