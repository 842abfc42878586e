"""The description of a mixture over subjects."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, Unpack

import numpy as np

from sojourn.arguments import is_count, is_flag
from sojourn.data.columns import missing
from sojourn.data.intervals import Intervals
from sojourn.data.panel import Panel, as_panel
from sojourn.errors import DataError, ModelError
from sojourn.estimation.estimate import Estimate
from sojourn.estimation.layout import Layout, Predictor
from sojourn.estimation.likelihood import Likelihood
from sojourn.estimation.problems import Problem
from sojourn.formulas.equations import Equation
from sojourn.formulas.parsing import parse
from sojourn.likelihoods.designs import Designs
from sojourn.likelihoods.mixed import MixedPart, posterior
from sojourn.models.mixture.fit import (
    LatentClassFit,
    first_rows,
    first_states,
    own_fields,
    prefix,
)
from sojourn.models.mixture.likelihood import Classes, ClassLabels, members_of
from sojourn.models.mixture.tallies import tallies
from sojourn.models.model import Model
from sojourn.notes import Note, left_out, option, quietly, to_be_heard, warn
from sojourn.results.refits import with_findings
from sojourn.results.sample import checksum
from sojourn.results.source import (
    Data,
    FitOptions,
    Options,
    Partitioned,
    Prepared,
    Source,
    stated_estimate,
)
from sojourn.results.states import StateFit
from sojourn.wording import listed

_MOST_CLASSES = 20
_FEW_SUBJECTS = 5.0
_ALIKE = 1e-2  # the largest gap between two classes' log-likelihoods of any subject


@dataclass(frozen=True)
class Mixture(Model[LatentClassFit]):
    """Latent classes of subjects, each with its own parameters of one model.

    Classes are numbered by decreasing share. The search for the best optimum is seeded by
    `Control`.

    Parameters
    ----------
    model
        Any model of a `Panel`, in waves or in continuous time.
    classes
        How many.
    membership
        Covariates on the log odds of each class against the first, from each subject's first row.
    initial
        Whether each class has its own probabilities of the first state. False assumes that the
        first state says nothing of the class. Hidden states always have their own.

    Examples
    --------
    >>> import sojourn as sj
    >>> model = sj.Mixture(sj.MarkovChain(), 2, membership="~ sex")
    >>> model.classes
    2
    """

    model: Model
    classes: int
    _: KW_ONLY
    membership: str = "~ 1"
    initial: bool = True

    def __post_init__(self) -> None:
        is_plain = isinstance(self.model, Model) and not isinstance(self.model, Mixture)
        if not (is_plain and issubclass(self.model.result, StateFit)):
            raise ModelError("Give Mixture a model of a Panel, such as sj.MarkovChain().")
        if not is_count(self.classes, 1, _MOST_CLASSES):
            raise ModelError(f"classes should be a whole number from 1 to {_MOST_CLASSES}.")
        if not is_flag(self.initial):
            raise ModelError("initial is True or False.")
        object.__setattr__(self, "classes", int(self.classes))
        object.__setattr__(self, "membership", parse(self.membership).text)

    @property
    def result(self) -> type[LatentClassFit]:
        return LatentClassFit

    def fit(self, data: Data, **options: Unpack[FitOptions]) -> LatentClassFit:
        """Search for the best optimum, and fit by maximum likelihood. See `Model.fit`.

        Parameters
        ----------
        data
            A `Panel`.
        **options
            As for `Model.fit`. With `start` there is no search, and classes keep its order.
        """
        if isinstance(data, Partitioned):
            raise ModelError("A mixture needs the rows in memory. Fit a sample of the subjects.")
        with quietly():
            fit = super().fit(data, **options)
            if not fit.converged and fit.fitted_from("").prepared.free_values:
                # One probability of each row is what the others leave, and may have reached 0.
                # From this start, each class leaves its own largest.
                again: FitOptions = {**options, "start": fit.params.to_dict()}
                fit = super().fit(data, **again)
        warn(*to_be_heard(fit.sample.notes), *(problem.message for problem in fit.problems))
        return fit

    def prepare(self, data: Any, options: Options) -> Prepared[LatentClassFit]:
        panel, notes = self._with_membership(as_panel(data))
        inners = self._inners(panel, options)
        inner = inners[0]
        template = _unfitted(self.model, inner)
        kept = template.intervals(panel)
        has_own = any(key.startswith("initial[") for key in inner.likelihood.layout.keys)
        explains = self.initial and not (has_own or getattr(self.model, "hidden", None))
        first = first_states(kept) if explains else np.full(len(kept.firsts), -1)
        subjects = kept.panel.subject[kept.firsts]
        used = np.flatnonzero(np.isin(subjects, inner.likelihood.units) | (first >= 0))
        counts, group = tallies(kept, first)
        starts, table = np.unique(first[first >= 0]), first_rows(kept).take(used)
        table = table.weighted(options.weights)
        names = [f"class[{number + 1}]" for number in range(1, max(self.classes, 2))]
        membership = Designs.of(dict.fromkeys(names, self.membership), table, "odds")
        members = [members_of(own.likelihood, subjects)[used] for own in inners]

        # Subjects with the same records, first state and covariates are pooled.
        mixed = members[0] @ np.random.default_rng(0).random((members[0].shape[1], 2))
        traits = np.column_stack([mixed, first[used], membership.matrices[0].T])
        _, examples, kinds = np.unique(traits, axis=0, return_index=True, return_inverse=True)
        classes = Classes(
            [own.likelihood for own in inners],
            [own[examples] for own in members],
            1.0 * (first[used[examples], None] == (starts if len(starts) else [-2])),
            membership.matrices[0][:, examples],
        )
        equations, predictors, start = self._renamed(inners, [template.states[s] for s in starts])
        equations += membership.equations[: self.classes - 1]
        layout = Layout([*predictors, *membership.predictors[: self.classes - 1]])
        size = len(template.states)
        is_exact = inner.likelihood.concave and not template.process_columns
        is_exact &= bool(template.clock.step) and (kept.gaps == 1).all()
        is_exact &= not (template.dynamics.optional or inner.likelihood.layout.size > size**2)
        likelihood = Likelihood(
            layout,
            [MixedPart(len(examples), classes)],
            subjects[used],
            np.append(start, np.zeros(layout.size - len(start))),
            kinds,
            can_sample=False,
            labels=ClassLabels(classes, counts[used[examples]], group, is_exact),
            sparse=True,
        )
        sample = replace(inner.sample, n_subjects=len(used), notes=(*notes, *inner.sample.notes))
        if len(starts) > 1:  # first states are explained too, a subject's only one among them
            said = tuple(note for note in sample.notes if getattr(note, "unit", "") != "subject")
            explained = checksum(first, previous=sample.responses)
            sample = replace(sample, responses=explained, notes=(*notes, *said))
        return Prepared(
            likelihood,
            tuple(equations),
            sample,
            table,
            subjects[used],
            partial(_result, inners, template, kept, used, classes, tuple(starts.tolist())),
            inner.clock,
            cluster=inner.cluster,
            free_values=partial(_free_values, inners) if inner.free_values else None,
            skewed=inner.skewed is not False,
        )

    def _with_membership(self, panel: Panel) -> tuple[Panel, tuple[Note, ...]]:
        columns, opens = parse(self.membership).columns, ~np.roll(panel.continues, 1)
        if not (columns and (lacking := opens & missing(panel.table, columns)).any()):
            return panel, ()
        reason = f"with a missing value of {listed(columns)} in the first row"
        note = left_out(int(lacking.sum()), reason, panel.table.where(lacking), "subject")
        if lacking.sum() == opens.sum():
            raise DataError(f"No subject is left. {note}")
        return panel.take(np.flatnonzero(~np.isin(panel.subject, panel.subject[lacking]))), (note,)

    def _inners(self, panel: Panel, options: Options) -> list[Prepared[Any]]:
        """Where parameters are probabilities, those that a class's options name must be free."""
        start: dict[str, float] | None = None if options.start is None else {}
        plain = Options(start=start, weights=options.weights, control=options.control)
        inner = self.model.prepare(panel, plain)
        if not (inner.free_values and any(x is not None for x in options[:3])):
            return [inner] * self.classes
        named = dict.fromkeys(_flattened(options.equal))
        return [
            self.model.prepare(
                panel,
                plain._replace(
                    equal=[*_within(named, number)] or None,
                    fixed=_within(options.fixed, number),
                    start=_within(options.start, number),
                ),
            )
            for number in range(self.classes)
        ]

    @staticmethod
    def _renamed(
        inners: Sequence[Prepared[Any]], starts: Sequence[str]
    ) -> tuple[list[Equation], list[Predictor], np.ndarray]:
        """Each class's equations and predictors, and a start at which all are alike."""
        equations, predictors, levels = list[Equation](), list[Predictor](), []
        for number, inner in enumerate(inners):
            before, layout = prefix(number), inner.likelihood.layout

            def renamed(own: Any, before: str = before) -> Any:
                return replace(
                    own, name=before + own.name, keys=tuple(before + k for k in own.keys)
                )

            initial = [Equation(f"initial[{s}]", (f"initial[{s}]:Intercept",)) for s in starts[1:]]
            odds = [Predictor(e.name, e.keys, quantity="odds") for e in initial]
            equations += map(renamed, [*inner.equations, *initial])
            predictors += map(renamed, [*layout.predictors, *odds])
            levels += [inner.likelihood.start, np.zeros(len(initial))]
        return equations, predictors, np.concatenate(levels)


def _unfitted(model: Model[Any], inner: Prepared[Any]) -> StateFit:
    """A fit at any values, which knows how the model reads a panel."""
    values = dict.fromkeys(inner.likelihood.layout.keys, 0.5)
    estimate = stated_estimate(replace(inner, free_values=None), values)
    fit: StateFit = inner.result(
        model=model,
        estimate=replace(estimate, converged=False, n_params=0),
        equations=inner.equations,
        sample=inner.sample,
        clock=inner.clock,
    )
    return fit


def _flattened(nested: object) -> list[object]:
    if isinstance(nested, Iterable) and not isinstance(nested, str):
        return [name for item in nested for name in _flattened(item)]
    return [] if nested is None else [nested]


def _split(key: object) -> tuple[str, str]:
    """The class that a key or pattern names, or "*", and the inner model's key; else blanks."""
    found = re.fullmatch(r"(?:class\[(\d+|\*)]|\*)/(?!initial\[)(.+)", str(key))
    return (found[1] or "*", found[2]) if found else ("", "")


def _within(values: Mapping[Any, Any] | None, number: int) -> dict[str, Any]:
    pairs = ((_split(key), value) for key, value in dict({} if values is None else values).items())
    return {key: value for (own, key), value in pairs if own in ("*", str(number + 1))}


def _free_values(inners: Sequence[Prepared[Any]], values: Any) -> dict[str, float]:
    free = {key: value for key, value in dict(values).items() if not _split(key)[0]}
    for number, inner in enumerate(inners):
        own = inner.free_values(_within(values, number)) if inner.free_values else {}
        free |= {prefix(number) + key: value for key, value in own.items()}
    return free


def _result(
    inners: Sequence[Prepared[Any]],
    template: StateFit,
    kept: Intervals,
    used: np.ndarray,
    classes: Classes,
    starts: tuple[int, ...],
    /,
    *,
    model: Mixture,
    estimate: Estimate,
    source: Source,
    **fields: Any,
) -> LatentClassFit:
    likelihood = source.prepared.likelihood
    working = likelihood.layout.to_working @ estimate.coefficients
    given = source.prepared.weighted(source.options.get("weights"), None)[0]
    weights = np.ones(len(used)) if given.given is None else given.given[likelihood.units]
    with np.errstate(all="ignore"):
        prior, logs = classes.prior(working), classes(working, 0).logs
        shares = prior[:, likelihood.records] @ weights / weights.sum()
        in_classes = np.zeros((len(inners), len(kept.firsts)))
        in_classes[:, used] = posterior(logs)[1][likelihood.records].T * weights
    if given.sampling:  # the scale of such weights is arbitrary
        in_classes *= weights.sum() / (weights @ weights)
    extra = template.n_params * len(inners)  # moves that a history lacks count in each class
    fit = LatentClassFit(
        model=replace(model, model=template.model),
        estimate=replace(
            estimate, n_params=estimate.n_params + extra, aic=estimate.aic + 2 * extra
        ),
        source=source,
        states=template.states,
        starts=starts,
        class_shares=shares,
        parts=(),
        **fields,
    )
    each = [inner.result(**fit.fields_of(number)) for number, inner in enumerate(inners)]
    problems = [
        Problem(p.kind, tuple(prefix(number) + key for key in p.params), p.message)
        for number, own in enumerate(each)
        for p in own.estimate.problems
    ]
    if source.options:  # a stated model has no subjects
        problems += _class_problems(estimate.keys, logs - np.log(prior.T + 1e-300), in_classes)
    parts = (own_fields(own.among(kept, w)) for own, w in zip(each, in_classes, strict=True))
    return with_findings(replace(fit, parts=tuple(parts)), tuple(problems))


def _class_problems(keys: Sequence[str], logs: np.ndarray, in_classes: np.ndarray) -> list[Problem]:
    def keys_of(*numbers: int) -> tuple[str, ...]:
        return tuple(key for key in keys if key.startswith(tuple(prefix(n)[:-1] for n in numbers)))

    problems, fewer = [], ("Fit fewer ", option("classes"), ".")
    for number, size in enumerate(in_classes.sum(axis=1)):
        if size < _FEW_SUBJECTS and len(in_classes) > 1:
            text = f"Class {number + 1} has only {size:.1f} subjects, too few for its estimates."
            problems.append(Problem("small_class", keys_of(number), Note(text, remedy=fewer)))
        for other in range(number):
            if np.allclose(logs[:, number], logs[:, other], 0.0, _ALIKE):
                text = f"Classes {other + 1} and {number + 1} coincide, so any shares fit as well."
                message = Note(text, remedy=fewer)
                problems.append(Problem("not_identified", keys_of(other, number), message))
    return problems
