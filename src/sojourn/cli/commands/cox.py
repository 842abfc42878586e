from pathlib import Path
from typing import Any

import click

import sojourn as sj
from sojourn.cli import options
from sojourn.cli import reading as read
from sojourn.cli.event_reading import event_flags, is_wide, stays
from sojourn.cli.fitting import fit_flags, fitted
from sojourn.cli.output import Fitted, FittingCommand
from sojourn.cli.terms import answers, term_questions
from sojourn.notes import warn


@click.command("cox", cls=FittingCommand)
@options.data_files
@read.bouts
@event_flags
@options.formula("'rest ~ age' or 'rest->walk ~ age'")
@options.transitions(
    "Those to fit, as in 'a->b,a->c'; with one row a subject, all that can happen."
)[1]
@click.option(
    "--ties",
    type=click.Choice(["efron", "breslow"]),
    default="efron",
    show_default=True,
    help="For equal times.",
)
@click.option(
    "--clock",
    type=click.Choice(["reset", "forward"]),
    help="The baseline follows the time in the state (default for bouts), or since time 0.",
)
@options.gathered(
    "baselines",
    options.several("stratify", "COLUMNS", "Give each level its own baselines."),
    options.several(
        "shared_baseline", "MOVES", "Proportional baselines: 'a->c,b->c' or '*->c'.", None
    ),
    options.several(
        "varying", "TERM=TIMES", "An effect that steps at these times; or TERM=log.", options.groups
    ),
)
@fit_flags
@term_questions
@options.as_json
def command(
    file: Path,
    reading: dict[str, Any],
    events: dict[str, Any],
    formula: Any,
    transitions: str | None,
    ties: str,
    clock: str | None,
    baselines: dict[str, Any],
    fitting: dict[str, Any],
    questions: dict[str, Any],
) -> Fitted:
    """Fit a Cox model to each transition of events or bouts.

    Also tests whether the hazards are proportional.

    \b
    Examples:
      sojourn cox trial.csv --events ill=onset,was_ill --events dead=days,died \\
        --transitions "well->ill,well->dead,ill->dead" --formula "~ arm + age"
      sojourn cox intervals.csv --events event --formula "~ arm" --varying arm=60,365
      sojourn cox bouts.csv --formula "~ treatment + age" --transitions "rest->walk"
    """
    graph, chosen = (transitions, None) if is_wide(events) else (None, transitions)
    shared = [options.comma_list(None, None, own) for own in baselines.get("shared_baseline", ())]
    varying = {k: "log" if v == ["log"] else v for k, v in baselines.get("varying", {}).items()}
    model = sj.Cox(
        formula,
        transitions=chosen,
        ties=ties,
        clock=clock,
        strata=baselines.get("stratify"),
        shared_baseline=shared,
        varying=varying,
    )
    fit = fitted(model, stays(file, reading, events, graph), fitting)
    tests = {}
    if fit.converged:
        try:
            tests["proportional_hazards"] = sj.proportional_hazards_test(fit).summary()
        except sj.ModelError as error:
            warn(str(error))
    return Fitted(fit, **tests, **answers(fit, questions))
