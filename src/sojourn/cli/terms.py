"""Flags that ask about the terms of any regression, and their answers."""

from collections.abc import Mapping
from typing import Any

import click

import sojourn as sj
from sojourn.cli.options import PER, assignments, comma_list, flag, gathered, groups, several


def _pair(context: Any, parameter: Any, value: str | None) -> list[str]:
    names = comma_list(context, parameter, value)
    if names and len(names) != 2:
        raise click.BadParameter("give two columns, as in 'age,sex'.")
    return names


# As `questions`, for `answers`.
term_questions = gathered(
    "questions",
    PER,
    flag("test_terms", is_flag=True, help="Test each term by likelihood ratio."),
    flag("trend", metavar="COLUMN", help="Test a linear trend, and departure from it."),
    several("scores", "LEVELS", "For --trend: 'low,mid,high' or 'low=0,mid=1,high=5'."),
    flag("interaction", metavar="A,B", callback=_pair, help="Test this interaction."),
    flag("effect", metavar="COLUMN", help="Show its effect at values of what it interacts with."),
    several("at", "COLUMN=VALUES", "For --effect.", groups),
    flag("confounding", metavar="COLUMN", help="Compare its crude and adjusted effects."),
    flag("standardise", metavar="COLUMN", help="The mean risk if everyone had each of its values."),
    several("values", "VALUES", "The exposure's values to compare, the reference first."),
)


def answers(fit: Any, questions: Mapping[str, Any]) -> dict[str, Any]:
    """A `Summary` for each question that was asked, unless the fit did not converge."""
    from sojourn.checks.risk.removal import kind_of_test
    from sojourn.summary import Summary

    uses = {
        "scores": ["trend"],
        "at": ["effect"],
        "values": ["effect", "confounding", "standardise"],
    }
    for name, users in uses.items():
        if questions.get(name) and not set(users) & set(questions):
            raise click.UsageError(f"--{name} goes with --{' or --'.join(users)}.")
    if not fit.converged:
        return {}
    values = questions.get("values")
    found = {}
    if "per" in questions:
        table = fit.ratios(per=questions["per"]).drop(columns="status")
        found["ratios"] = Summary(
            "Effects of a step", tables={f"{fit.ratio_name}, with 95% CI": table}
        )
    if "test_terms" in questions:
        found["terms"] = Summary(f"{kind_of_test(fit)}s", tables={"Terms": sj.term_tests(fit)})
    if "trend" in questions:
        scores: Any = questions.get("scores")
        if scores and "=" in scores[0]:
            scores = assignments(None, None, scores)
        found["trend"] = sj.trend_test(fit, questions["trend"], scores=scores).summary()
    if "interaction" in questions:
        found["interaction"] = sj.interaction_test(fit, *questions["interaction"]).summary()
    if "effect" in questions:
        table = sj.effect(fit, questions["effect"], values=values, at=questions.get("at", {}))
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
