"""From a fit to a report."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from numpy.typing import ArrayLike

from sojourn import __version__
from sojourn.errors import ModelError
from sojourn.estimation.resampling import as_count
from sojourn.models.bouts.cox_fit import CoxFit
from sojourn.models.bouts.fit import SemiMarkovFit
from sojourn.models.bouts.mixture import ExponentialMixtureFit
from sojourn.models.chains.fit import ChainFit
from sojourn.models.counts.fit import MoveCountsFit
from sojourn.models.logistic.fit import LogisticFit
from sojourn.models.marginal.fit import MarginalFit
from sojourn.models.mobility.fit import MixtureFit
from sojourn.models.multistate.fit import MultiStateFit
from sojourn.notes import as_note, quietly, warn
from sojourn.processes.process import as_times
from sojourn.progress import progress
from sojourn.report.blocks import (
    Block,
    Blocks,
    Concern,
    Facts,
    Heading,
    Method,
    Notes,
    Omitted,
    Paragraph,
    attempted,
    laid_out,
)
from sojourn.report.methods import estimation
from sojourn.report.page import Report, check_page_path
from sojourn.report.provenance import provenance
from sojourn.report.studies import bouts, mobility, risks, visits, waves
from sojourn.report.studies.imputed import ImputedStudy
from sojourn.report.studies.panels import Panels
from sojourn.report.studies.study import LEVEL, Study
from sojourn.results.fit import Fit
from sojourn.results.imputed import PooledFit
from sojourn.results.states import StateFit
from sojourn.summary import Summary
from sojourn.wording import counted

# The checks and figures for each kind of fit. The first that matches is used.
_STUDIES: dict[type, type[Study]] = {
    MultiStateFit: visits.VisitsStudy,
    ChainFit: waves.ChainStudy,
    MarginalFit: waves.Marginal,
    SemiMarkovFit: bouts.SemiMarkovStudy,
    CoxFit: bouts.CoxStudy,
    ExponentialMixtureFit: bouts.GapsStudy,
    MixtureFit: mobility.Movers,
    MoveCountsFit: mobility.CountsStudy,
    LogisticFit: risks.Risks,
    StateFit: Panels,
    Fit: Study,
}
_PROBLEMS = {"boundary": "An estimate is at its limit", "not_identified": "Not estimable"}


def build_report(
    fit: Fit,
    path: str | os.PathLike[str] | None = None,
    *,
    title: str | None = None,
    times: ArrayLike | None = None,
    checks: bool = True,
    replicates: int | None = None,
    seed: int = 0,
    extras: Iterable[Summary] = (),
    inputs: Sequence[str | os.PathLike[str]] = (),
    command: str | None = None,
) -> Report:
    """One page on any fit: data, estimates, predictions, checks and methods.

    Parameters
    ----------
    fit
        A fitted model.
    path
        Where to save the page, if anywhere.
    title
        By default, the model's name.
    times
        Of the predictions. By default they follow the length of the records.
    checks
        Whether to check the model, which takes longest.
    replicates
        For each check that simulates: 99, or 39 where refits are slow (with problems, or past
        20,000 observations or 30 parameters).
    seed
        For the random numbers.
    extras
        Further results to show, such as `lr_test(...).summary()`.
    inputs
        The files that were read. They are named on the page, and never written over.
    command
        What was run.

    Returns
    -------
    Report
        Which can `save` the page and `export` its tables and figures.

    Examples
    --------
    >>> import sojourn as sj
    >>> rows = {"dose": [0, 1, 2] * 2, "old": [0, 0, 0, 1, 1, 1], "ill": [4, 9, 15, 8, 16, 27]}
    >>> risks = sj.Logistic("ill ~ dose + old", trials="n").fit(rows | {"n": [50] * 6})
    >>> list(sj.build_report(risks, checks=False).sections)
    ['Summary', 'Data', 'Estimates', 'Methods', 'Reproducing this report']
    """
    one = fit.first if isinstance(fit, PooledFit) else fit
    kind = next((study for kind, study in _STUDIES.items() if isinstance(one, kind)), None)
    if kind is None:
        raise ModelError(
            f"A report is of a fit, such as model.fit(data); not {type(fit).__name__}."
        )
    files = tuple(map(Path, inputs))
    if path is not None:
        check_page_path(Path(path), files)
    if replicates is None:
        replicates = 39 if fit.problems or fit.n_obs > 20_000 or fit.n_params > 30 else 99
    study = kind(one, None if times is None else as_times(times), as_count(replicates), seed)
    if one is not fit:
        study = ImputedStudy(fit, study.times, study.replicates, seed, study)
    parts: dict[str, Callable[[], Iterable[Block]]] = {
        "Data": study.data,
        "Estimates": study.estimates,
    }
    if fit.converged:
        parts["Predictions"] = study.predictions
        if checks:
            parts["Model checks"] = lambda: _checks(study)
    sections = _computed(parts, said=[*fit.notes, *(problem.message for problem in fit.problems)])
    found = [block for blocks in sections.values() for block in blocks]
    further = (extra for extra in extras if Heading(extra.title) not in found)
    sections["Further results"] = [block for extra in further for block in laid_out(extra)]
    done = dict.fromkeys(block.text for block in found if isinstance(block, Method))
    methods = [
        f"{fit.in_words()} {estimation(fit, study.has_derived)}",
        " ".join([*done, f"The analysis used sojourn {__version__}."]),
    ]
    asked = {"title": title, "times": times, "checks": checks, "replicates": replicates}
    sections = {
        "Summary": list(_summary(fit, found)),
        **{
            name: shown
            for name, blocks in sections.items()
            if (shown := [block for block in blocks if _is_in_place(block)])
        },
        "Methods": [Paragraph(text) for text in methods],
        "Reproducing this report": list(provenance(fit, asked | {"seed": seed}, files, command)),
    }
    about = ([fit.title] if title else []) + [file.name for file in files[:1]]
    about.append(f"{counted(fit.n_subjects, 'subject')}, {fit.n_obs:,} {fit.sample.unit}")
    report = Report(title or fit.title, " · ".join(about), sections, files)
    for omitted in report.omitted:
        if omitted.is_fault:
            warn(f"{omitted.name}: left out. {omitted.reason}")
    if path is not None:
        report.save(path)
    return report


def _is_in_place(block: Block) -> bool:
    return not isinstance(block, Concern | Method) and block != Notes(())


def _checks(study: Study) -> Blocks:
    study.fit.fitted_from("Checking the model")
    yield from study.checks()


def _computed(
    parts: dict[str, Callable[[], Iterable[Block]]], said: list[str]
) -> dict[str, list[Block]]:
    """Each part's blocks, then as notes any warnings from it that are not yet `said`."""
    sections: dict[str, list[Block]] = {name: [] for name in parts}
    gists = set(map(_gist, said))
    with progress("Building the report", "parts") as advance:
        for name, make in parts.items():
            with quietly() as held:
                for block in attempted(name, make):
                    sections[name].append(block)
                    advance()
            if new := tuple(note for note in dict.fromkeys(held) if _gist(note) not in gists):
                sections[name].append(Notes(new))
    return sections


def _gist(message: str) -> str:
    """Without the rows that it names, which a check's copy of the data numbers otherwise."""
    return as_note(message).replace_parts(where="")


def _summary(fit: Fit, found: list[Block]) -> Blocks:
    yield Facts.of(fit.summary().facts)
    if not fit.converged:
        text = "These are not the best estimates, so nothing is predicted or checked from them."
        yield Concern("The fit did not converge", text)
    said: set[str] = set()  # many problems share a remedy
    for problem in fit.problems:
        name = _PROBLEMS.get(problem.kind, problem.kind.replace("_", " ").capitalize())
        note = problem.message
        yield Concern(name, note.finding if note.advice in said else note)
        said.add(note.advice)
    if fit.converged and not fit.problems:
        yield Paragraph("The fit converged, and reported no problems.")
    yield from (concerns := [block for block in found if isinstance(block, Concern)])
    if concerns:
        yield Paragraph(
            f"A check is flagged at the {LEVEL:.0%} level, so a true model sometimes fails one of "
            "several. In a large study even a slight departure is flagged: judge its size under "
            "Model checks."
        )
    if fit.sample.dropped:
        yield Notes(fit.sample.dropped)
    if omitted := [block.name for block in found if isinstance(block, Omitted)]:
        yield Paragraph(f"Not shown, for reasons given in place: {'; '.join(omitted)}.")
