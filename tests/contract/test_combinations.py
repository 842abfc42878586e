"""Every model with every option is right or refused, as the table in the manual says.

Each option is given a value at which it must change nothing, or change a known thing.
"""

import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from examples import EXAMPLES

import sojourn as sj
from sojourn.checks.risk.terms import with_formulas

pytestmark = pytest.mark.filterwarnings("ignore::sojourn.errors.SojournWarning")
PAGE = Path(__file__).parents[2] / "docs" / "combinations.md"


class Study:
    def __init__(self, name):
        self.example = EXAMPLES[name]
        self.frame = self.example.frame().assign(g=lambda f: f["id"] % 12, one=1.0)
        self.model, self.plain = self.example.model(str), self.example.fit()
        self.effects = [key for key in self.plain.params.index if re.search(r"(^|[:/])x$", key)]

    def fit(self, term="x", frame=None, **options):
        model = with_formulas(self.model, lambda text: re.sub(r"\bx\b", term, text))
        return model.fit(self.example.data(self.frame if frame is None else frame), **options)

    def agrees(self, fit, keys=None):
        keys = self.plain.se.dropna().index if keys is None else keys
        shifts = (fit.params[keys] - self.plain.params[keys]) / self.plain.se[keys]
        assert np.abs(shifts).max() < 0.02

    def has_intervals(self, fit, folder):
        """And the same ones when loaded."""
        fit.save(folder / "fit.json")
        tables = [own.confint() for own in (fit, sj.load(folder / "fit.json"))]
        assert np.isfinite(tables[0]).all(axis=1).any()
        np.testing.assert_allclose(*tables, rtol=1e-6)


def flat(fit):
    return {block: sj.Normal(0, 1e-5) for block in fit.variances.index}


def smooth(study, folder, **options):
    fit = study.fit("s(x, k=4)", **options)
    study.has_intervals(fit, folder)
    line = study.fit("s(x, k=4)", prior=flat(fit), **options)
    for block in fit.variances.index:
        key = block.removesuffix("s(x)") + "x"
        slope = line.smooth(block, at=[1], reference=0)["estimate"][0]
        assert slope == pytest.approx(study.plain.params[key], abs=0.02 * study.plain.se[key])


def random_effect(study, folder):
    fit = study.fit("x + (1 | g)")
    study.has_intervals(fit, folder)
    study.agrees(study.fit("x + (1 | g)", prior=flat(fit)), study.effects)


def prior(study, folder):
    study.has_intervals(study.fit(prior="weak"), folder)
    study.agrees(study.fit(prior=dict.fromkeys(study.effects, sj.Normal(0, 1e3))))


def design(study, folder):
    fit = study.fit(weights=sj.Survey("one", psu="g"))
    study.agrees(fit)
    study.has_intervals(fit, folder)
    assert fit.df.max() == 11


def imputations(study, folder):
    noise = np.sin(study.frame["id"]) * 1e-4
    copies = [study.frame.assign(x=study.frame["x"] + k * noise) for k in range(3)]
    fit = study.model.fit(sj.Imputations([study.example.data(frame) for frame in copies]))
    study.agrees(fit)
    study.has_intervals(fit, folder)


def smooth_with_design(study, folder):
    smooth(study, folder, weights=sj.Survey("one", psu="g"))


def missed_visits(study, folder):
    """Visits missed at random cost precision, and no more."""
    frame = study.frame
    inner = frame["id"].duplicated() & frame["id"].duplicated(keep="last")
    fit = study.fit(frame=frame[~inner | (np.random.default_rng(0).random(len(frame)) > 0.15)])
    assert fit.converged
    keys = study.plain.se.dropna().index
    assert (np.abs(fit.params[keys] - study.plain.params[keys]) < 2.5 * fit.se[keys]).all()


CHECKS = {
    "Smooth": smooth,
    "Random effect": random_effect,
    "Prior": prior,
    "Survey design": design,
    "Imputations": imputations,
    "Smooth with a design": smooth_with_design,
    "Missed visits": missed_visits,
}
study_of = cache(Study)


def outcome(name, option, folder):
    study = study_of(name)
    if option == "Missed visits":
        applies = isinstance(study.plain.fitted_from("").data, sj.Panel)
    else:
        applies = study.effects or option in ("Survey design", "Imputations")
    if not applies:
        return ""
    try:
        CHECKS[option](study, folder)
    except sj.SojournError:
        return "refused"
    return "yes"


@cache
def stated():
    """The manual's table, whose rows each name their example in a comment."""
    table = next(part for part in PAGE.read_text().split("\n\n") if part.startswith("| Model"))
    header, _, *rows = (line.split("|")[1:-1] for line in table.splitlines())
    return {
        (re.search(r"<!-- (\w+) -->", row[0])[1], option.strip()): cell.strip()
        for row in rows
        for option, cell in zip(header[1:], row[1:], strict=True)
    }


@pytest.mark.parametrize("option", CHECKS)
@pytest.mark.parametrize("name", EXAMPLES)
def test_a_combination(name, option, tmp_path):
    assert outcome(name, option, tmp_path) == stated()[name, option]
