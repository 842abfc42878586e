"""What a fit cannot estimate, in plain words."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sojourn.data.graph import ARROW
from sojourn.estimation.layout import Predictor
from sojourn.estimation.links import LINKS
from sojourn.estimation.solution import Solution
from sojourn.notes import Note, Option, as_note, in_python, option
from sojourn.wording import counted, listed, quoted

_FEW_EVENTS = 3.0  # per covariate term
_EQUAL, _FIXED = option("equal"), option("fixed")
_WIDE = 5.0  # a standard error of a predictor past which Wald intervals mean little


@dataclass(frozen=True)
class Problem:
    """`kind` is `boundary`, `not_identified`, `not_converged`, or one particular to a model."""

    kind: str
    params: tuple[str, ...]
    message: Note

    def __post_init__(self) -> None:
        object.__setattr__(self, "message", as_note(self.message))

    def __str__(self) -> str:
        return self.message


def diagnose(solution: Solution) -> tuple[Problem, ...]:
    layout = solution.objective.likelihood.layout
    problems = list(_collinear(solution))
    if not solution.optimum.converged:
        return (*problems, _not_converged(solution))
    if solution.remarks.passed_over:
        problems.append(higher_elsewhere(solution.remarks.passed_over))
    ridge: list[str] = []
    unprofiled: list[str] = []
    at_edge = sum(any(s.start <= k < s.stop for k in solution.asymptotes) for s in layout.key_spans)
    is_routine = solution.objective.likelihood.sparse and at_edge > 1
    for predictor, span in zip(layout.predictors, layout.key_spans, strict=True):
        own = range(span.start, span.stop)
        idle = [layout.keys[k] for k in own if k in solution.idle]
        if running := [k for k in own if k in solution.asymptotes]:
            if solution.is_profiled and not is_routine:
                problems.append(_boundary(solution, predictor, running, idle))
            else:
                unprofiled += [*(layout.keys[k] for k in running), *idle]
        else:
            ridge += idle
        ridge += [layout.keys[k] for k in own if solution.undetermined[k] and k not in running]
    if unprofiled:
        text = (
            f"On the boundary: {counted(len(unprofiled), 'parameter')} ({listed(unprofiled)}), "
            "as is usual with many hidden states or classes."
        )
        basis = solution.objective.coordinates.basis
        if any(
            basis[k] @ own.outward > 0 and layout.keys[k].endswith("]:Intercept")
            for k, own in solution.asymptotes.items()
        ):
            text += " Where odds are infinite, it is their reference that has probability 0."
        message = Note(text, remedy=("Each has a one-sided limit. The other estimates stand.",))
        unasked = Note(
            f"{text} Intervals take them as known.",
            remedy=(
                "The other estimates stand. For their own limits, use ",
                option("limits", "profile", "confint(method='profile')"),
                ".",
            ),
        )
        message = message if solution.is_profiled else unasked
        problems.append(Problem("boundary", tuple(unprofiled), message))
    if ridge:
        message = Note(
            f"The data cannot determine {listed(ridge, 12)}: other values fit exactly as well.",
            remedy=(
                "Usually a state or a covariate level has nobody at risk, a covariate is "
                "constant among those at risk, the event occurs at neither of two levels "
                "compared, or only a combination of parameters affects what is seen. Remove the "
                "terms, or constrain them with ",
                _EQUAL,
                " or ",
                _FIXED,
                ". The other estimates stand.",
            ),
        )
        problems.append(Problem("not_identified", tuple(ridge), message))
    return tuple(problems)


def higher_elsewhere(gain: float) -> Problem:
    message = Note(
        f"This is the best maximum found, but another climb rose {gain:.1f} higher in "
        "log-likelihood without converging.",
        remedy=(
            "Usually a predictor with few events becomes a step function of its covariates there. "
            "Use fewer terms on rare or very fast transitions, or keep effects finite with ",
            option("prior", "weak"),
            ".",
        ),
    )
    return Problem("local_maximum", (), message)


def _not_converged(solution: Solution) -> Problem:
    layout = solution.objective.likelihood.layout
    moved = np.abs(solution.working - solution.objective.likelihood.origin) / layout.scale
    spans = zip(layout.predictors, layout.spans, strict=True)
    control = in_python("control=sj.Control(...)")
    remedy = "Simplify the model, or pass ", control, " with more iterations or restarts."
    if running := [p.name for p, span in spans if moved[span].max(initial=0.0) > 2 * _WIDE]:
        remedy = (
            f"The coefficients of {listed(running)} are running off, which usually means too few "
            "events for the terms. Use fewer terms there, or share effects with ",
            _EQUAL,
            ".",
        )
    message = Note(
        f"The fit did not converge in {counted(solution.optimum.iterations, 'iteration')}, so no "
        f"estimate or error can be trusted.",
        remedy=remedy,
    )
    return Problem("not_converged", layout.keys, message)


def _boundary(
    solution: Solution, predictor: Predictor, running: list[int], idle: list[str]
) -> Problem:
    layout, basis = solution.objective.likelihood.layout, solution.objective.coordinates.basis
    keys = [layout.keys[k] for k in running]
    natural = np.exp if predictor.link == "identity" else LINKS[predictor.link].natural
    level_only = keys == [predictor.keys[0]] and predictor.basis.has_intercept
    findings = []
    for k, key in zip(running, keys, strict=True):
        rises = basis[k] @ solution.asymptotes[k].outward > 0
        with np.errstate(over="ignore", invalid="ignore"):
            end, limit = (
                natural(np.inf if rises else -np.inf),
                natural(solution.limits[k].coefficient),
            )
        is_level = key == predictor.keys[0] and predictor.basis.has_intercept
        subject = (
            f"the {predictor.quantity} of {predictor.name}" if is_level else f"the ratio for {key}"
        )
        if is_level and key != predictor.name:
            subject += f" ({key})"
        elif is_level:
            subject = f"exp({key})" if predictor.link == "identity" else key
        bound = f"95% profile {'lower' if rises else 'upper'} limit {limit:.4g}"
        if not np.isfinite(solution.limits[k].coefficient):
            bound = "the profile likelihood gives no limit"
        findings.append(
            f"{subject} is estimated at {'infinity' if end == np.inf else f'{end:g}'} ({bound})"
        )
    cause: tuple[str | Option, ...]
    if not level_only:
        cause = (
            "For some covariate values the event never happens, or always does "
            "(separation), or it has too few events for its terms. Merge levels, drop the term "
            "there, or share its effect with ",
            _EQUAL,
        )
    elif predictor.quantity != "rate":
        cause = ("The data fit best at that extreme. Report the limit, or use the simpler model",)
    elif rises:
        cause = (
            "The move is too fast for the spacing of the observations to measure. Merge the "
            "states, fix the rate with ",
            _FIXED,
            ", or report the limit",
        )
    else:
        cause = (
            "The data are explained as well without this move. Remove it from the model, or report "
            "the limit",
        )
    if len(findings) > 6:
        findings[6:] = [f"and so for {len(findings) - 6} more"]
    text = f"On the boundary: {'; '.join(findings)}."
    if idle:
        text += f" Its effects ({listed(idle)}) cannot be estimated and are held at 0."
    is_transition = ARROW in predictor.name and "[" not in predictor.name
    if is_transition or not level_only:
        cause += (". A weak prior keeps such estimates finite: ", option("prior", "weak"))
    message = Note(text, remedy=(*cause, ". The other estimates stand."))
    return Problem("boundary", (*keys, *idle), message)


def _collinear(solution: Solution) -> Iterator[Problem]:
    coordinates, layout = solution.objective.coordinates, solution.objective.likelihood.layout
    if not len(coordinates.aliases):
        return
    terms = [key.removeprefix(p.name + ":") for p in layout.predictors for key in p.keys]
    sizes = np.linalg.norm(layout.to_working, axis=0)
    groups: dict[tuple[str, ...], list[str]] = {}
    for alias in coordinates.aliases:
        share = np.abs(alias) * sizes
        involved = np.flatnonzero(
            (share > 1e-8 * share.max()) | (coordinates.is_aliased & (alias != 0))
        )
        dropped = next(terms[k] for k in involved if coordinates.is_aliased[k])
        others = dict.fromkeys(terms[k] for k in involved if terms[k] != dropped)
        groups.setdefault((dropped, *others), []).extend(layout.keys[k] for k in involved)
    for (dropped, *partners), keys in groups.items():
        if set(partners) <= {"Intercept"}:
            cause = f"{dropped!r} does not vary in the rows used, so its effect cannot be estimated"
        else:
            cause = (
                f"{quoted([*partners, dropped], 12)} are collinear: one follows from the others, "
                "so their separate effects cannot be estimated"
            )
        remedy = f"{dropped!r} was dropped (held at 0). Remove it from the formula"
        if not set(partners) <= {"Intercept"}:
            remedy += ", or remove the one that matters least; the others include its effect"
        message = Note(f"{cause}.", remedy=(f"{remedy}.",))
        yield Problem("not_identified", tuple(dict.fromkeys(keys)), message)


def cautions(solution: Solution) -> tuple[str, ...]:
    """Notes on predictors that are estimable, but only just."""
    layout, spectrum = solution.objective.likelihood.layout, solution.spectrum
    spread = solution.objective.coordinates.directions @ spectrum.root
    errors = np.sqrt(np.vecdot(spread, spread)) / layout.scale
    sparse, vague = [], []
    for predictor, span, events in zip(
        layout.predictors, layout.spans, solution.events, strict=True
    ):
        if solution.objective.sds is None and 1e-3 < events < _FEW_EVENTS * (
            span.stop - span.start - 1
        ):
            sparse.append(predictor.name)
        if errors[span].max() > _WIDE:
            vague.append(predictor.name)
    notes = list(solution.remarks.notes)
    if sparse:
        text = (
            f"Too few events for the number of terms on {listed(sparse)}: effects there may be "
            "exaggerated."
        )
        notes.append(
            Note(text, remedy=("Use fewer terms there, or share effects with ", _EQUAL, "."))
        )
    if vague:
        text = f"The data say little about {listed(vague)}, so the intervals are rough there."
        profile = option("limits", "profile", "confint(method='profile')")
        notes.append(Note(text, remedy=(profile, " is more accurate.")))
    return tuple(notes)
