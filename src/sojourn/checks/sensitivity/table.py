"""One answer under each relaxed assumption, side by side."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Unpack

import numpy as np
import pandas as pd

from sojourn.checks.likelihood_ratio import require_same_responses
from sojourn.checks.sensitivity.relaxations import RELAXERS, Relaxation
from sojourn.checks.summarised import Summarised
from sojourn.data.bouts import Bouts
from sojourn.data.labels import is_number
from sojourn.data.panel import Panel
from sojourn.data.table import new_rows
from sojourn.errors import ModelError, SojournError
from sojourn.estimation.estimate import normal_point
from sojourn.estimation.replicating import map_replicates
from sojourn.estimation.search import Control
from sojourn.notes import option
from sojourn.results.fit import Fit
from sojourn.results.increments import Per, per_increment, per_words
from sojourn.results.penalised import blocks_of
from sojourn.results.prediction.questions import Question
from sojourn.results.records import held_in_memory
from sojourn.results.refits import refit
from sojourn.results.states import StateFit
from sojourn.summary import Summary
from sojourn.wording import choices, listed

AS_FITTED = "As fitted"
SUPPORTED = -6.0  # a change in AIC that a true model seldom shows by chance
_SHIFTED, _WIDENED = 1.0, 1.5  # in standard errors; and the ratio of two intervals' widths
_ROUNDING = 0.02  # in a log-likelihood whose rates advance in steps
_LIMITS = ["estimate", "lower", "upper"]

Answer = Callable[[Any], pd.DataFrame]


class _Relaxed(NamedTuple):
    assumption: str
    words: str
    keys: Mapping[str, str]
    fit: Fit
    delta_aic: float


class _Refits(NamedTuple):
    fit: Fit
    relaxed: list[_Relaxed]
    failed: Mapping[str, str]


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity(Summarised):
    """`table` has a row for each model and quantity. `fits` and `failed` are by `model`."""

    quantity: str
    is_ratio: bool
    table: pd.DataFrame
    fits: Mapping[str, Fit]
    failed: Mapping[str, str]
    _refits: _Refits

    def of(
        self,
        quantity: str | Callable[[Fit], pd.DataFrame] | None = None,
        scenario: Mapping[str, object] | None = None,
        reference: Mapping[str, object] | None = None,
        *,
        ratio: bool = False,
        per: Per = None,
        **question: Unpack[Question],
    ) -> "Sensitivity":
        """Another answer under the same relaxed models, which are not fitted again.

        Parameters
        ----------
        quantity, scenario, reference, ratio, per, **question
            As for `sensitivity`.
        """
        asked = _Asked.of(self._refits.fit, quantity, scenario, reference, ratio, per, question)
        return asked.under(self._refits)

    @property
    def findings(self) -> list[str]:
        """What survives and what does not, in sentences."""
        relaxed = self.table[self.table["model"] != AS_FITTED]
        aics = relaxed.groupby("model", sort=False)["delta_aic"].first().sort_values(kind="stable")
        found = []
        if len(aics) and not relaxed["changed"].any():
            models = f"all {len(aics)} relaxed models" if len(aics) > 1 else "the one relaxed model"
            found.append(f"The answer survives {models}.")
        if len(better := aics[aics < SUPPORTED]):
            named = [f"“{model}” (AIC {aic:+.0f})" for model, aic in better.items()]
            less = f", and less strongly to {listed(named[1:], 12)}" if named[1:] else ""
            found.append(f"The data point to {named[0]}{less}.")
        for model in aics.index:
            if len(changed := relaxed[(relaxed["model"] == model) & relaxed["changed"]]):
                row = changed.loc[changed["shift"].abs().fillna(0).idxmax()]
                was = self.table[self.table["quantity"] == row["quantity"]].iloc[0]
                others = f"; {len(changed) - 1} more changed too" if len(changed) > 1 else ""
                change = f"goes from {_stated(was)} to {_stated(row)}{others}"
                found.append(f"With “{model}”, {row['quantity']} {change}.")
        return found

    def summary(self) -> Summary:
        """The table as text, or as HTML in a notebook."""
        order = pd.Categorical(self.table["quantity"], self.table["quantity"].unique())
        table = self.table.iloc[np.argsort(order.codes, kind="stable")].drop(columns="assumption")
        table = table[["quantity", *table.columns.drop("quantity")]]
        table = table.assign(
            shift=table["shift"].map("{:z5.2f}".format, "ignore").fillna(""),
            delta_aic=table["delta_aic"].map("{:z7.1f}".format, "ignore").fillna(""),
            changed=np.where(table["changed"], "changed", ""),
        )
        # A relaxed model that adds nothing ends on a boundary, which is no news.
        better = set(self.table["model"][self.table["delta_aic"] < SUPPORTED])
        troubled = [name for name, fit in self.fits.items() if fit.problems and name in better]
        notes = [
            *self.findings,
            *(
                [f"Some parameters cannot be estimated in: {listed(troubled, 12)}."]
                if troubled
                else []
            ),
            *(f"Not fitted: {name}. {why}" for name, why in self.failed.items()),
        ]
        tables = {
            f"{self.quantity.capitalize()}, with 95% CI and the shift in standard errors": table
        }
        return Summary("Sensitivity to the assumptions", tables=tables, notes=notes)


def _stated(row: pd.Series) -> str:
    return "{:.3g} ({:.3g} to {:.3g})".format(*row[_LIMITS])


def sensitivity(
    fit: Fit,
    quantity: str | Callable[[Fit], pd.DataFrame] | None = None,
    scenario: Mapping[str, object] | None = None,
    reference: Mapping[str, object] | None = None,
    *,
    ratio: bool = False,
    per: Per = None,
    centre: str | None = None,
    only: str | Sequence[str] | None = None,
    **question: Unpack[Question],
) -> Sensitivity:
    """Recompute an answer with each of the model's assumptions relaxed in turn.

    Parameters
    ----------
    fit
        A fitted model. It is left as it is.
    quantity
        By default, its hazard or odds ratios. Or a quantity of `predict`; or any function from a
        fit to a table with `estimate`, `lower` and `upper`, such as a call of `life_expectancy`.
    scenario, reference, ratio
        As for `contrast`, to follow a contrast of that quantity.
    per
        As for `ratios`.
    centre
        A column of groups that may differ. By default, the fit's `cluster`.
    only
        Some of "time", "sojourns", "subjects", "centres", "misreading", "prior" and "influence".
    **question
        As for `predict`.

    Returns
    -------
    Sensitivity
        Its `table` has `assumption`, `model`, `quantity`, `estimate`, `lower`, `upper`, the `shift`
        in the fit's standard errors, `delta_aic` where the likelihoods are comparable, and
        `changed`. That marks a shift of a standard error, or an interval half as wide again, under
        a model that lowers AIC by 6 or has none to compare.

    Examples
    --------
    >>> import sojourn as sj
    >>> model = sj.MultiState(sj.illness_death(recovery=True), {"well->ill": "~ treated"})
    >>> found = sj.sensitivity(model.fit(sj.demo_panel(400)), only=["prior", "influence"])
    >>> found.findings
    ['The answer survives all 2 relaxed models.']
    """
    if not isinstance(fit, Fit):
        raise ModelError(f"Expected a fitted model, not {type(fit).__name__}.")
    source = held_in_memory(fit, "A sensitivity analysis")
    names = [only] if isinstance(only, str) else list(only or RELAXERS)
    if unknown := [name for name in names if name not in RELAXERS]:
        raise ModelError(
            f"There is no assumption {unknown[0]!r}. {choices(unknown[0], list(RELAXERS))}"
        )
    if not fit.converged:
        raise ModelError("The fit did not converge, so it has no answer to put to the test.")
    if centre is not None:
        centre = source.prepared.table.resolve(centre)
    elif isinstance(cluster := source.options["cluster"], str):
        centre = None if cluster == source.prepared.table.id else cluster
    asked = _Asked.of(fit, quantity, scenario, reference, ratio, per, question)
    plans, failed = [], {}
    for assumption in names:
        try:
            plans += [(assumption, own) for own in RELAXERS[assumption](fit, centre)]
        except SojournError as error:
            failed[assumption.capitalize()] = str(error)
    results = map_replicates(partial(_relaxed, fit), plans, "relaxing", travels=False)
    failed |= {p.words: r for (_, p), r in zip(plans, results, strict=True) if isinstance(r, str)}
    return asked.under(_Refits(fit, [r for r in results if not isinstance(r, str)], failed))


class _Asked(NamedTuple):
    """A question, and the fit's own answer to it."""

    name: str
    is_ratio: bool
    answer: Answer
    base: pd.DataFrame
    rises: pd.Series | None  # for ratios, by key

    @classmethod
    def of(
        cls,
        fit: Fit,
        quantity: str | Answer | None,
        scenario: Mapping[str, object] | None,
        reference: Mapping[str, object] | None,
        ratio: bool,
        per: Per,
        question: Question,
    ) -> "_Asked":
        if quantity and per is not None:
            raise ModelError(f"{option('per')} goes with the ratios, not with another quantity.")
        answer = _answer(fit, quantity, scenario, reference, ratio, question)
        if (first := answer(fit)).empty:
            raise ModelError("The model has no covariate effects. Name a quantity to predict.")
        name = first.attrs.get("quantity", "estimate") if quantity else fit.ratio_name.lower()
        rises = None if per is None else fit.per_increment(first, per)["per"]
        return cls(name, not quantity or name.startswith("ratio"), answer, _labelled(first), rises)

    def under(self, refits: _Refits) -> Sensitivity:
        base, relaxed = self._stepped(self.base), refits.relaxed
        tables = [_compared(base, base, self.is_ratio, "", AS_FITTED, 0.0)]
        fits, failed = {AS_FITTED: refits.fit}, dict(refits.failed)
        for own, table in zip(
            relaxed, map_replicates(self._under, relaxed, "answering", travels=False), strict=True
        ):
            if isinstance(table, str):
                failed[own.words] = table
            else:
                fits[own.words] = own.fit
                about = own.assumption, own.words, own.delta_aic
                tables.append(_compared(base, table, self.is_ratio, *about))
        whole = pd.concat(tables, ignore_index=True)
        return Sensitivity(self.name, self.is_ratio, whole, fits, failed, refits)

    def _under(self, relaxed: _Relaxed) -> pd.DataFrame | str:
        try:
            table = _labelled(self.answer(relaxed.fit))
        except SojournError as error:
            return str(error)
        return self._stepped(table.rename({new: old for old, new in relaxed.keys.items()}))

    def _stepped(self, table: pd.DataFrame) -> pd.DataFrame:
        if self.rises is None:
            return table
        table = per_increment(table, self.rises)
        return table[_LIMITS].set_axis(pd.Index(list(map(per_words, table.index, table["per"]))))


def _answer(
    fit: Fit,
    quantity: str | Answer | None,
    scenario: Mapping[str, object] | None,
    reference: Mapping[str, object] | None,
    ratio: bool,
    question: Question,
) -> Answer:
    if not isinstance(quantity, str):
        if question or scenario is not None or reference is not None or ratio:
            raise ModelError("Those options go with the name of a quantity, such as 'occupancy'.")
        return quantity or _ratios
    if not isinstance(fit, StateFit):
        raise ModelError("This fit predicts no states. Give a function of the fit instead.")
    if question.get("level", 0.95) != 0.95 or question.get("interval", "delta") != "delta":
        raise ModelError("A sensitivity analysis uses the default 95% intervals.")
    if scenario is None and (reference is not None or ratio):
        raise ModelError("reference and ratio need a scenario.")

    def answer(own: StateFit) -> pd.DataFrame:
        asked = _for_relaxed(own, fit, question)
        if scenario is None:
            return own.predict(quantity, **asked)
        return own.contrast(quantity, scenario, reference or {}, ratio=ratio, **asked)

    return answer


def _ratios(fit: Fit) -> pd.DataFrame:
    """Those of the transitions; or if they have none, of first states, errors or classes."""
    table = fit.ratios()
    is_main = ["[" not in name for name in table.get("equation", ())]
    return table.loc[is_main, _LIMITS] if any(is_main) else table[_LIMITS]


def _for_relaxed(own: StateFit, fit: StateFit, question: Question) -> Question:
    """With what only the relaxed model needs to know: where time starts, and for which level."""
    asked, given = question.copy(), question.get("history") or question.get("newdata")
    table = given.table if isinstance(given, Panel | Bouts) else new_rows(given)
    added = [name for name in own.process_columns if name not in fit.process_columns]
    if (time := fit.clock.time) in added and not table.has(time):
        asked.setdefault("start_time", fit.clock.span[0])
    levels = {variable.expression.column for variable, _ in blocks_of(own, True).values()}
    if any(name in levels and not table.has(name) for name in added):
        asked["random"] = "marginal"
    return asked


def _relaxed(fit: Fit, planned: tuple[str, Relaxation]) -> _Relaxed | str:
    """The relaxed fit, or why there is none."""
    assumption, plan = planned
    try:
        own = _refitted(fit, plan)
        if not own.converged:
            return "The fit did not converge: the data cannot tell so much."
        simpler = fit if plan.baseline is None else refit(own, **plan.baseline)
    except SojournError as error:
        return str(error)
    try:
        require_same_responses(own, simpler)
        delta_aic = _delta_aic(own, simpler) if plan.has_aic else np.nan
    except ModelError:
        delta_aic = np.nan
    return _Relaxed(assumption, plan.words, plan.keys, own, delta_aic)


def _refitted(fit: Fit, plan: Relaxation) -> Fit:
    again = partial(refit, fit, plan.model, plan.data, **plan.options)
    if plan.adds_variance:
        # One climb will do if it gets as high as the fit, which this model contains.
        own = again(control=Control(restarts=0))
        if own.converged and own.loglik > fit.loglik - _ROUNDING:
            return own
    return again()


def _delta_aic(own: Fit, simpler: Fit) -> float:
    """With new random effects integrated out: given their levels, AIC often falls by chance."""
    added = set(blocks_of(own, True)) - set(blocks_of(simpler, True))
    smoothing = own.estimate.smoothing
    has_likelihood = np.isfinite(own.bic)  # which sampling weights make NaN
    if not (added and has_likelihood and smoothing and smoothing.model):
        return own.aic - simpler.aic
    blocks = [i for i, block in enumerate(smoothing.blocks) if added & set(block.names)]
    return 2 * len(blocks) - max(smoothing.model.drop(blocks, 0.0), 0.0)


def _labelled(table: pd.DataFrame) -> pd.DataFrame:
    """The estimates and intervals, indexed by words for whichever columns tell the rows apart."""
    if not isinstance(table, pd.DataFrame) or not set(_LIMITS) <= set(table.columns):
        raise ModelError("The function should return a table with estimate, lower and upper.")
    if table.index.name == "parameter":
        return table[_LIMITS]
    labels = table.drop(columns=[*_LIMITS, "se", "pvalue", "status"], errors="ignore")
    names = [n for n in labels if n in ("state", "term") or labels[n].nunique() > 1] or list(
        labels
    )[-1:]
    rows = labels[names].itertuples(index=False)
    words = [", ".join(map(_named, names, row)) for row in rows]
    return table[_LIMITS].set_axis(pd.Index(words if names else list(map(str, table.index))))


def _named(column: str, value: object) -> str:
    text = f"{value:g}" if isinstance(value, float) else str(value)
    return f"{column} {text}" if column == "id" or is_number(text) else text


def _compared(
    base: pd.DataFrame,
    table: pd.DataFrame,
    is_ratio: bool,
    assumption: str,
    model: str,
    delta_aic: float,
) -> pd.DataFrame:
    shared = base.index[base.index.isin(table.index)]
    with np.errstate(all="ignore"):
        was, now = (np.log(t.loc[shared]) if is_ratio else t.loc[shared] for t in (base, table))
        width = (was["upper"] - was["lower"]).where(lambda w: np.isfinite(w) & (w > 0))
        shift = (now["estimate"] - was["estimate"]) / width * 2 * normal_point(0.95)
        is_moved = (shift.abs() >= _SHIFTED) | ((now["upper"] - now["lower"]) / width >= _WIDENED)
    rows = table.loc[shared].rename_axis("quantity").reset_index()
    rows.insert(0, "model", model)
    rows.insert(0, "assumption", assumption)
    changed = is_moved.to_numpy() & (not delta_aic >= SUPPORTED)
    return rows.assign(shift=shift.to_numpy(), delta_aic=delta_aic, changed=changed)
