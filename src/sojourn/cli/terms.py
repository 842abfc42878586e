"""Flags that ask about the terms of any regression, and the printing of their answers."""

from collections.abc import Mapping
from typing import Any

import click

import sojourn as sj
from sojourn.cli.options import assignments, comma_list, flag, gathered
from sojourn.cli.output import show, show_fit


def _pair(context: Any, parameter: Any, value: str | None) -> list[str] | None:
    names = comma_list(context, parameter, value)
    if names and len(names) != 2:
        raise click.BadParameter("give two columns, as in 'age,sex'.")
    return names or None


# As `questions`, for `show_with_answers`.
term_questions = gathered(
    "questions",
    flag("test_terms", is_flag=True, default=None, help="Test each term by likelihood ratio."),
    flag("trend", metavar="COLUMN", help="Test a linear trend, and departure from it."),
    flag("scores", metavar="LEVELS", help="For --trend: 'low,mid,high' or 'low=0,mid=1,high=5'."),
    flag("interaction", metavar="A,B", callback=_pair, help="Test this interaction."),
    flag("effect", metavar="COLUMN", help="Show its effect at values of what it interacts with."),
    flag("at", multiple=True, metavar="COLUMN=VALUES", callback=assignments, help="For --effect."),
    flag("confounding", metavar="COLUMN", help="Compare its crude and adjusted effects."),
    flag("standardise", metavar="COLUMN", help="The mean risk if everyone had each of its values."),
    flag("values", metavar="VALUES", help="The exposure's values to compare, the reference first."),
)


def answers(fit: Any, questions: Mapping[str, Any]) -> dict[str, Any]:
    """A `Summary` for each question that was asked."""
    from sojourn.summary import Summary

    uses = {
        "scores": ["trend"],
        "at": ["effect"],
        "values": ["effect", "confounding", "standardise"],
    }
    for name, users in uses.items():
        if questions.get(name) and not set(users) & set(questions):
            raise click.UsageError(f"--{name} goes with --{' or --'.join(users)}.")
    values = comma_list(None, None, questions.get("values")) or None
    found = {}
    if "test_terms" in questions:
        found["terms"] = Summary("Likelihood-ratio tests", tables={"Terms": sj.term_tests(fit)})
    if "trend" in questions:
        scores: Any = comma_list(None, None, questions.get("scores")) or None
        if scores and "=" in scores[0]:
            scores = assignments(None, None, scores)
        found["trend"] = sj.trend_test(fit, questions["trend"], scores=scores).summary()
    if "interaction" in questions:
        found["interaction"] = sj.interaction_test(fit, *questions["interaction"]).summary()
    if "effect" in questions:
        at = {name: comma_list(None, None, text) for name, text in questions["at"].items()}
        table = sj.effect(fit, questions["effect"], values=values, at=at)
        found["effect"] = Summary(
            f"Effect of {questions['effect']}", tables={fit.ratio_name: table}
        )
    if "confounding" in questions:
        found["confounding"] = sj.confounding(
            fit, questions["confounding"], values=values
        ).summary()
    if "standardise" in questions:
        table = sj.standardised_risks(fit, questions["standardise"], values=values)
        found["standardised"] = Summary("Standardised to the fitted rows", tables={"Risks": table})
    return found


def show_with_answers(fit: Any, questions: Mapping[str, Any], as_json: bool, **more: Any) -> None:
    """`show_fit`, followed by the summaries in `more` and the answers to `term_questions`."""
    found = more | (answers(fit, questions) if fit.converged else {})
    show_fit(fit, as_json, **found)
    for summary in () if as_json else found.values():
        show("\n" + summary, False)
