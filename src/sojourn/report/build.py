"""From a fit to a report."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from numpy.typing import ArrayLike

from sojourn import __version__
from sojourn.arguments import Label
from sojourn.errors import ModelError
from sojourn.estimation.resampling import as_count
from sojourn.notes import as_note, quietly, warn
from sojourn.processes.process import as_times
from sojourn.progress import progress
from sojourn.report.asked import Asked
from sojourn.report.blocks import (
    Block,
    Blocks,
    Concern,
    Finding,
    ForElsewhere,
    Heading,
    Method,
    Notes,
    Omitted,
    Paragraph,
    Passed,
    attempted,
    laid_out,
)
from sojourn.report.methods import estimation
from sojourn.report.page import Report, check_page_path
from sojourn.report.provenance import provenance
from sojourn.report.studies.kinds import kind_of_study
from sojourn.report.studies.study import LEVEL, Study
from sojourn.results.fit import Fit
from sojourn.results.imputed import PooledFit
from sojourn.results.increments import Per
from sojourn.results.words import joined
from sojourn.summary import Summary
from sojourn.wording import counted, listed

_PROBLEMS = {"boundary": "An estimate is at its limit", "not_identified": "Not estimable"}


def build_report(
    fit: Fit,
    path: str | os.PathLike[str] | None = None,
    *,
    title: str | None = None,
    times: ArrayLike | None = None,
    start: Label | None = None,
    per: Per = None,
    scenario: Mapping[str, object] | None = None,
    reference: Mapping[str, object] | None = None,
    quantity: str = "time_in_state",
    ratio: bool = False,
    checks: bool = True,
    sensitivity: bool | None = None,
    centre: str | None = None,
    replicates: int | None = None,
    seed: int = 0,
    extras: Iterable[Summary] = (),
    inputs: Sequence[str | os.PathLike[str]] = (),
    command: str | None = None,
) -> Report:
    """One page on any fit: its findings in sentences, whether they survive, and all behind them.

    Parameters
    ----------
    fit
        A fitted model.
    path
        Where to save the page, if anywhere.
    title
        By default, the model's name.
    times
        Of the predictions. By default they follow the length of the records. The findings are
        for the last.
    start
        The state that the findings start from. By default, each subject's first.
    per
        Steps for the ratios, as in `{"age": 5}`. Other numbers get a readable one.
    scenario, reference, ratio
        As for `contrast`, to state one among the findings.
    quantity
        What that contrast and the sensitivity analysis follow: "time_in_state" or "occupancy".
    checks
        Whether to check the model, which takes longest.
    sensitivity
        Whether to refit with each assumption relaxed. By default, as `checks`.
    centre
        For that analysis, a column of groups that may differ.
    replicates
        For each check that simulates. By default a test takes as many as settle its verdict, and
        a band 99, or 39 past 20,000 observations.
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
    ['Summary', 'Data', 'Estimates', 'Predictions', 'Methods', 'Reproducing this report']
    """
    one = fit.first if isinstance(fit, PooledFit) else fit
    kind, files = kind_of_study(one), tuple(map(Path, inputs))
    if path is not None:
        check_page_path(Path(path), files)
    asked = Asked(
        None if times is None else as_times(times),
        start,
        per,
        quantity,
        scenario or {},
        reference or {},
        ratio,
        centre,
        None if replicates is None else as_count(replicates),
        seed,
    )
    study = kind(fit, asked.checked(one))
    parts: dict[str, Callable[[], Iterable[Block]]] = {
        "Data": study.data,
        "Estimates": study.estimates,
    }
    if fit.converged:
        parts["Predictions"] = study.predictions
        if sensitivity or (sensitivity is None and checks and one.source is not None):
            parts["Sensitivity"] = lambda: _sensitivity(study, bool(sensitivity))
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
    given = {"title": title, "times": times, "start": start, "per": per, "scenario": scenario}
    given |= {"reference": reference, "quantity": None if quantity == Asked.quantity else quantity}
    given |= {"ratio": ratio or None, "checks": checks, "sensitivity": sensitivity}
    given |= {"centre": centre, "replicates": replicates, "seed": seed}
    sections = {
        "Summary": list(_summary(fit, found)),
        **{
            name: shown
            for name, blocks in sections.items()
            if (shown := [block for block in blocks if _is_in_place(block)])
        },
        "Methods": [Paragraph(text) for text in methods],
        "Reproducing this report": list(provenance(fit, given, files, command)),
    }
    about = ([fit.title] if title else []) + [file.name for file in files[:1]]
    about.append(f"{counted(fit.n_subjects, study.words.subject)}, {fit.n_obs:,} {fit.sample.unit}")
    report = Report(title or fit.title, " · ".join(about), sections, files)
    for omitted in report.omitted:
        if omitted.is_fault:
            warn(f"{omitted.name}: left out. {omitted.reason}")
    if path is not None:
        report.save(path)
    return report


def _is_in_place(block: Block) -> bool:
    return not isinstance(block, ForElsewhere) and block != Notes(())


def _checks(study: Study) -> Blocks:
    study.first.fit.fitted_from("Checking the model")
    yield from _of_the_first(study, study.first.checks())


def _sensitivity(study: Study, is_asked: bool) -> Blocks:
    if study.relaxes != ():
        yield from _of_the_first(study, study.first.sensitivity())
    elif is_asked:
        raise ModelError("These data say too little to relax any assumption of this model.")


def _of_the_first(study: Study, blocks: Iterable[Block]) -> Blocks:
    if study.first is not study:
        yield Paragraph(f"This section is of the first of {len(study.each)} imputations.")
        yield Method("Checks and sensitivity analyses used the first imputation.")
    yield from blocks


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
    """The findings first, and then what a reader should hold against them."""
    if not fit.converged:
        text = "These are not the best estimates, so nothing is predicted or checked from them."
        yield Concern("The fit did not converge", text)
    yield from (block for block in found if isinstance(block, Finding))
    concerns = [block for block in found if isinstance(block, Concern)]
    passed = [block.name for block in found if isinstance(block, Passed)]
    if concerns or passed:
        names = listed((f"the {name.replace('Test', 'test', 1)}" for name in passed), 12)
        text = joined(
            passed and f"The model passes {names}.",
            concerns
            and f"The following {'reject' if concerns[1:] else 'rejects'} the model at the "
            f"{LEVEL:.0%} level. A large study shows up even slight faults, so what matters is "
            "whether the findings change.",
        )
        yield Finding("Checks", text)
        yield from concerns
    if fit.problems:
        yield Finding("Limits of the data", "Some parameters could not be estimated as usual.")
    said: set[str] = set()  # many problems share a remedy
    for problem in fit.problems:
        name = _PROBLEMS.get(problem.kind, problem.kind.replace("_", " ").capitalize())
        note = problem.message
        yield Concern(name, note.finding if note.advice in said else note)
        said.add(note.advice)
    if fit.sample.dropped:
        yield Notes(fit.sample.dropped)
    if omitted := [block.name for block in found if isinstance(block, Omitted)]:
        yield Paragraph(f"Not shown, for reasons given in place: {'; '.join(omitted)}.")
