import os
import shlex
import subprocess
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any, cast

import click

import sojourn as sj
from sojourn.cli import options, report_options
from sojourn.cli.event_reading import LAYOUT_FLAGS
from sojourn.cli.fitting import FITTERS
from sojourn.cli.output import Fitted, show, show_fit

_STUDIES = list(dict.fromkeys(fitter.study for fitter in FITTERS.values()))
_LISTING = "\n".join(f"  {own.study:<10}{name:<18}{own.purpose}" for name, own in FITTERS.items())
_CHOOSING = [
    click.Option(["--study"], type=click.Choice(_STUDIES), help="The kind of study."),
    click.Option(
        ["--using"],
        type=click.Choice(list(FITTERS)),
        metavar="COMMAND",
        help=f"The command that fits the model: {', '.join(FITTERS)}.",
    ),
]


def _with_replicate_weights(args: list[str]) -> list[str]:
    """`--replicates` counts simulations here, unless it names columns as in a fitting command."""
    values = [*args[1:], "0"]
    return [
        "--replicate-weights" if flag == "--replicates" and {"*", ","} & set(value) else flag
        for flag, value in zip(args, values, strict=False)
    ]


class _WithAFitter(click.Command):
    """Takes the flags of a fitting command as well as its own, so that the two cannot differ."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["typed"], args = list(args), _with_replicate_weights(args)
        chooser = click.Command(None, params=[*_CHOOSING], add_help_option=False)
        chosen = chooser.make_context(
            None, list(args), ctx, ignore_unknown_options=True, allow_extra_args=True
        ).params
        names = [name for name, own in FITTERS.items() if chosen["study"] in (None, own.study)]
        is_history = any(text.partition("=")[0] in LAYOUT_FLAGS for text in args)
        if chosen["study"] == "events" or (is_history and chosen["study"] in (None, "bouts")):
            names = ["cox", "semi-markov", "fine-gray"]
        if chosen["using"] and chosen["using"] not in names:
            raise click.UsageError(
                f"For {chosen['study'] or 'events'}, use one of {', '.join(names)}.", ctx
            )
        words = [part for text in args for part in text.split("=", text.startswith("--"))]
        flags = {flag: value for flag, value in pairwise([*words, ""]) if flag.startswith("--")}
        group: Any = ctx.find_root().command
        fitters = [group.get_command(ctx, n) for n in names if chosen["using"] in (None, n)]

        def unknown(fitter: click.Command) -> int:
            """Its unknown flags, and those of which it has not the choice typed."""
            known = {
                flag: p.type
                for p in (*fitter.params, *self.params)
                for flag in (*p.opts, *p.secondary_opts)
            }
            choices = {
                f: kind.choices for f, kind in known.items() if isinstance(kind, click.Choice)
            }
            return sum(f not in known or v not in choices.get(f, [v]) for f, v in flags.items())

        ctx.meta["fitter"] = min(fitters, key=unknown)
        return super().parse_args(ctx, args)

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        own = super().get_params(ctx)
        if (fitter := ctx.meta.get("fitter")) is None:
            return own
        taken = [name for name, value in FITTERS[fitter.name].for_report.items() if value is None]
        taken += ["replicate_columns", *(str(parameter.name) for parameter in own)]
        return [*own, *(parameter for parameter in fitter.params if parameter.name not in taken)]


@click.command("report", cls=_WithAFitter, params=[*_CHOOSING], epilog=f"\b\n{_LISTING}")
@report_options.output("report.html")
@report_options.export
@click.option("--title", help="The page's title.")
@click.option(
    "--times",
    multiple=True,
    metavar="TIMES",
    callback=options.number_list,
    help="When to predict, as in '1,5,10'. Default: from the length of the records.",
)
@options.gathered(
    "asked",
    *report_options.ASKED,
    options.flag(
        "quantity",
        type=click.Choice(["time-in-state", "occupancy"]),
        help="What the contrast and the sensitivity analysis follow. Default: time-in-state.",
    ),
)
@click.option(
    "--sensitivity/--no-sensitivity",
    default=None,
    help="Refit with each assumption relaxed. Default: if there are checks.",
)
@click.option("--no-checks", is_flag=True, help="Leave out the model checks, which take longest.")
@click.option(
    "--replicates",
    type=click.IntRange(19),
    help="Simulations for each check. Default: as many as its verdict needs.",
)
@options.seed
@options.as_json
@click.pass_context
def command(
    context: click.Context,
    /,
    study: str | None,
    using: str | None,
    output: Path,
    export: Path | None,
    title: str | None,
    times: list[float],
    asked: dict[str, Any],
    sensitivity: bool | None,
    no_checks: bool,
    replicates: int | None,
    seed: int,
    as_json: bool,
    **flags: Any,
) -> None:
    """Fit a model and write it up as one HTML page.

    Give the flags that you would give a fitting command. The first command below that takes them
    all is run, or the first for your --study. Add --study or --using to --help to see its flags.

    \b
    Examples:
      sojourn report visits.csv --transitions "well<->ill,well->dead,ill->dead" \\
        --formula "~ age + sex" --exact-entry dead -o report.html
      sojourn report visits.csv --formula "~ arm + age" --per age=10 \\
        --scenario arm=new --reference arm=usual --times 5 --centre hospital
      sojourn report survey.xlsx --study waves --wide y1..y4 --formula "~ sex"
      sojourn report sleep.csv --study bouts --export figures
      sojourn report jobs.csv --study mobility --time year --state union
    """
    from sojourn.report.page import check_page_path
    from sojourn.summary import Summary

    fitter = context.meta["fitter"]
    read = (p.name for p in fitter.params if getattr(p.type, "exists", False))
    given = [flags[name] for name in read if flags[name]]
    inputs = [path for own in given for path in (own if isinstance(own, tuple) else [own])]
    check_page_path(output, inputs)
    if not all(0 < time < float("inf") for time in times):
        raise click.BadParameter("they should be finite and above 0.", param_hint="--times")
    if any(parameter.name == "seed" for parameter in fitter.params):
        flags["seed"] = seed
    flags |= {
        name: flags.get(name) or value for name, value in FITTERS[fitter.name].for_report.items()
    }
    fit, extras = _fitted(context, fitter, flags, is_chosen=bool(study or using))
    summaries = [extra for extra in extras.values() if isinstance(extra, Summary)]
    if not as_json:  # first, so that it does not push the messages off the screen
        show("\n\n".join([fit.summary(), *summaries]), False)
    click.echo(f"Fitted by `sojourn {fitter.name}`. Building the report...", err=True)
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    report = sj.build_report(
        fit,
        title=title,
        times=times or None,
        **report_options.arguments(asked),
        checks=not no_checks,
        sensitivity=sensitivity,
        replicates=replicates,
        seed=seed,
        extras=summaries,
        inputs=inputs,
        command=join(["sojourn", "report", *context.meta["typed"]]),
    )
    files = report_options.written(report, output, export)
    if as_json:
        show_fit(fit, True, **extras | files)
    context.exit(0 if fit.converged else 3)


def _fitted(
    context: click.Context, fitter: click.Command, flags: dict[str, Any], is_chosen: bool
) -> tuple[Any, dict[str, Any]]:
    """The fit that the command shows, and its answers to any further flags."""
    unused = {str(p.name): None for p in fitter.params if p.name != "as_json" and p.expose_value}
    try:
        arguments = unused | flags
        found = context.invoke(cast(Callable[..., Fitted], fitter.callback), **arguments)
    except sj.DataError as error:
        if "column" not in str(error).lower() or (is_chosen and fitter.name != "mover-stayer"):
            raise
        hint = (
            "For another kind of study, give --study waves, bouts or mobility. "
            if not is_chosen
            else ""
        )
        raise sj.DataError(
            f"{error}\nThe file was read as for `sojourn {fitter.name}`. {hint}"
            "For counts of moves, name their column with --count."
        ) from None
    return found.fit, found.extra
