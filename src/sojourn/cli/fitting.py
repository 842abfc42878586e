"""The flags that every fit takes, and fitting with them."""

import copy
import functools
import shlex
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

import sojourn as sj
from sojourn.cli import designs
from sojourn.cli.options import OUTPUT, Command, assignments, column, flag, gathered, several

if TYPE_CHECKING:
    from sojourn.results.priors import Entry


class Fitter(NamedTuple):
    study: str  # the choice of `sojourn report --study`
    purpose: str
    # Flags that a report sets where the user gave none, since it needs a fit; None takes one away.
    for_report: Mapping[str, object] = {}


# The commands that fit a model. A report runs the first that takes every flag given.
FITTERS = {
    "fit": Fitter("visits", "states seen at any times"),
    "chain": Fitter("waves", "states seen at equal steps"),
    "transition-logit": Fitter("waves", "... with --formula"),
    "ordinal": Fitter("waves", "... ordered states, with --scale"),
    "latent": Fitter("waves", "... hidden states, with --hidden-states"),
    "mixture": Fitter("waves", "... latent classes, with --classes"),
    "marginal": Fitter("waves", "... prevalence, with --using marginal", {"compare": None}),
    "semi-markov": Fitter("bouts", "states watched continuously"),
    "cox": Fitter("bouts", "... with any baseline hazard"),
    "fine-gray": Fitter("events", "competing risks; cox and semi-markov take --events too"),
    "bout-criterion": Fitter("bouts", "gaps within and between bouts"),
    "mover-stayer": Fitter("mobility", "some people never move"),
    "move-counts": Fitter(
        "mobility",
        "counts of moves, with --count",
        {"moments": None, "family": "negative_binomial"},
    ),
    "logistic": Fitter("risks", "one outcome for each person"),
}


def as_prior(text: str) -> "Entry":
    """`weak`, `none`, `pooled`, `pooled(sd)` or `normal(mean, sd)`."""
    name, _, rest = text.strip().lower().removesuffix(")").partition("(")
    with suppress(ValueError):
        match name.strip(), [float(number) for number in rest.split(",") if rest.strip()]:
            case "weak", []:
                return "weak"
            case "none", []:
                return None
            case "pooled", [] | [_] as sd:
                return sj.Pooled(*sd)
            case "normal", [mean, spread]:
                return sj.Normal(mean, spread)
    raise click.UsageError(
        f"A prior is weak, none, pooled, pooled(SD) or normal(MEAN,SD), with SD > 0; not {text!r}."
    )


def _priors(
    context: click.Context, parameter: click.Parameter, values: tuple[str, ...]
) -> dict[str, str]:
    return assignments(context, parameter, tuple(v if "=" in v else f"*={v}" for v in values))


_OF_THE_FIT = (
    several("equal", "KEYS", "Keys that share a value: 'a->b:x b->c:x' or '*:x'.", None),
    several("fixed", "KEY=VALUE", "Hold a parameter.", assignments),
    several(
        "prior", "[KEY=]PRIOR", "weak; or for some keys, normal(0,0.5), pooled or none.", _priors
    ),
    *designs.FLAGS,
)
IMPUTATION = column("imputation", "FILE holds several imputations, which this column numbers.")


class _Read(Exception):
    """Stops a command that has read one imputation, and is about to fit it."""

    def __init__(self, data: object) -> None:
        self.data = data


def fit_flags(command: Command) -> Command:
    """Add the flags of a fit, and pass the command `fitting`.

    With `--imputation`, the command runs as far as `fitted` for each copy in its file, so that all
    are read in its own way. Its last run fits them together.
    """

    @functools.wraps(command)
    def wrapper(fitting: dict[str, Any], **others: Any) -> Any:
        if "imputation" not in fitting:
            return command(fitting=fitting, **others)
        from sojourn.io.copies import each_copy

        def run(imputations: object) -> Any:
            own = copy.deepcopy(others)  # a command may change its arguments
            return command(fitting=fitting | {"imputations": imputations}, **own)

        def read() -> object:
            try:
                run(None)
            except _Read as stopped:
                return stopped.data
            raise click.UsageError("--imputation goes with the fit of one model.")

        return each_copy(read, fitting["imputation"], then=run)

    limits = flag(
        "limits",
        type=click.Choice(["wald", "profile"]),
        help="Default: Wald's, adjusted for a skewed likelihood; for a chain, Wilson's.",
    )
    save = flag("save", type=OUTPUT, help="Save the fit as JSON.")
    return gathered("fitting", *_OF_THE_FIT, IMPUTATION, limits, save)(wrapper)


refit_flags = gathered("fitting", *_OF_THE_FIT)  # for a fit that is saved already


def _keys(text: str) -> list[str]:
    """Parted by spaces or commas. A comma can also lie within a key, as in `a,b->c:x`."""
    keys = []
    for word in shlex.split(text):
        parts = word.rstrip(",").split(",")
        keys += parts if all(":" in part for part in parts) else [",".join(parts)]
    return keys


def fit_options(fitting: Mapping[str, Any]) -> dict[str, Any]:
    """The flags as arguments of `fit`."""
    try:
        equal = [_keys(group) for group in fitting.get("equal", ())]
    except ValueError as error:
        raise click.UsageError(f"Cannot read --equal: {error}.") from None
    prior = {key: as_prior(str(text)) for key, text in fitting.get("prior", {}).items()} or None
    return {
        "equal": equal,
        "prior": prior,
        "fixed": fitting.get("fixed"),
        "weights": designs.weights_of(fitting),
        "cluster": designs.cluster_of(fitting),
        **({"control": fitting["control"]} if "control" in fitting else {}),
    }


def fitted(model: Any, data: Any, fitting: Mapping[str, Any]) -> Any:
    """Fit with the flags, and save if asked."""
    if "imputations" in fitting:
        if fitting["imputations"] is None:
            raise _Read(data)
        data = fitting["imputations"]
    fit = model.fit(data, **fit_options(fitting))
    if "save" in fitting:
        fit.save(fitting["save"])
    return fit.with_limits(fitting["limits"]) if "limits" in fitting else fit


def refitted(path: Path, data: Any, fitting: dict[str, Any]) -> Any:
    """The saved fit, this time with its data. Data or flags that give another fit are refused."""
    from sojourn.results.imputed import PooledFit

    saved = sj.load(path)
    if isinstance(saved, PooledFit):
        saved.fitted_from("A check or bootstrap")
    fit = fitted(saved.model, data, fitting)
    is_same = fit.sample.responses == saved.sample.responses and fit.n_params == saved.n_params
    if not (is_same and abs(fit.loglik - saved.loglik) < 1e-3):
        raise sj.ModelError(
            f"These data and flags give a log-likelihood of {fit.loglik:.3f}, but {path} has "
            f"{saved.loglik:.3f}. Give the file that it was fitted to, with the same --equal, "
            "--fixed, --prior and weights."
        )
    if fit.estimate.n_clusters != saved.estimate.n_clusters:
        raise sj.ModelError(f"{path} was fitted with other clusters. Give the same --cluster.")
    return fit
