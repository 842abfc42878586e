"""The sentences of the methods paragraph that all models share."""

from typing import Any

from sojourn.data.weights import Design, Frequency
from sojourn.estimation.estimate import DROPPED, FIXED, HIGH, LOW, UNIDENTIFIED
from sojourn.estimation.priors import CURVE, LEVELS, POOLED, PRIOR
from sojourn.estimation.variance import Variance
from sojourn.notes import as_note
from sojourn.results.fit import Fit
from sojourn.results.imputed import PooledFit
from sojourn.results.records import weight_column
from sojourn.results.weighting import DESIGN
from sojourn.results.words import joined, named
from sojourn.wording import counted

_LIMITS = {
    "adjusted": "Wald intervals",  # unless they are said to be moved
    "wald": "Wald intervals",
    "wilson": "Wilson intervals",
    "profile": "profile-likelihood intervals",
}

_BLOCKS = {
    CURVE: "Natural cubic splines with a penalty on their second derivative were used for {}.",
    LEVELS: "Random effects ({}) were normal.",
    POOLED: "The effects {} were drawn towards their common mean.",
}


def estimation(fit: Fit, has_derived: bool) -> str:
    """How the estimates and their limits were found."""
    source = (fit.first if isinstance(fit, PooledFit) else fit).source
    estimate, options = fit.estimate, {} if source is None else source.options
    weights, equal = weight_column(fit), options.get("equal")

    def with_status(*kinds: str) -> list[str]:
        return [k for k, own in zip(estimate.keys, estimate.status, strict=True) if own in kinds]

    if isinstance(options.get("weights"), Frequency):
        weighting = ", with frequency weights"
    else:
        weighting = f", with the sampling weights “{weights}”" if weights else ""
    fixed, edge = with_status(FIXED), with_status(LOW, HIGH)
    lost = with_status(UNIDENTIFIED, DROPPED)
    size = counted(fit.n_params, "free parameter")
    if estimate.smoothing:
        size = f"{fit.edf:.1f} effective parameters"
    return joined(
        f"The model had {size} and was fitted to {fit.n_obs:,} "
        f"{fit.sample.unit} from {counted(fit.n_subjects, 'subject')} by "
        f"{'penalised likelihood' if estimate.smoothing else fit.criterion_name}{weighting}.",
        _penalties(fit),
        source is None and "The saved fit does not record any weights or equality constraints.",
        not fit.converged and "The fit did not converge.",
        fit.sample.dropped and "Some rows were left out, as listed under Data.",
        equal and f"Parameters were constrained to be equal within {_groups(equal)}.",
        fixed and f"Values were held fixed for {named(fixed)}.",
        _errors(fit),
        _limits(fit, has_derived),
        estimate.notes and "Cautions and exceptions are listed under Estimates.",
        edge
        and f"Estimates on a boundary ({named(edge)}) have one-sided intervals, and those of "
        "quantities that involve them allow for the range that the likelihood leaves open.",
        lost and f"The data did not identify {named(lost)}.",
    )


def _penalties(fit: Fit) -> str:
    if (smoothing := fit.estimate.smoothing) is None:
        return ""
    names = {
        kind: [n for b in smoothing.blocks if b.kind == kind for n in b.names] for kind in _BLOCKS
    }
    return joined(
        *(sentence.format(named(names[kind])) for kind, sentence in _BLOCKS.items() if names[kind]),
        bool(smoothing.sd_root.size)
        and "Their standard deviations were estimated by approximate restricted likelihood, and "
        "intervals used t quantiles with Satterthwaite's degrees of freedom to allow for that.",
        *(note for note in map(as_note, fit.estimate.notes) if note.kind == PRIOR),
    )


def _limits(fit: Fit, has_derived: bool) -> str:
    method = fit.limit_method or fit.limit_methods[0]
    skewed = [skew.name for skew in fit.skews_in_use]
    adjusted = "the intervals of" if method == "adjusted" else "the delta-method intervals of"
    return joined(
        f"Parameters have 95% {_LIMITS[method]}.",
        has_derived
        and "Derived quantities have intervals from the delta method, on the log or logit scale.",
        skewed
        and f"The likelihood was skewed in {named(skewed)}, so {adjusted} quantities that rise "
        "and fall with these were moved towards the profile-likelihood intervals, using the third "
        "derivative of the log-likelihood.",
    )


def _groups(equal: Any) -> str:
    groups = [equal] if isinstance(equal, str) else list(equal)
    if all(isinstance(key, str) and "*" not in key for key in groups):
        groups = [groups]
    return "; and within ".join(named([g] if isinstance(g, str) else g) for g in groups)


def _errors(fit: Fit) -> str:
    if isinstance(fit, PooledFit):
        return f"Within each imputation: {_errors(fit.first)}"
    said = [note for note in map(as_note, fit.sample.notes) if note.kind == DESIGN]
    design, variance = " ".join(note.finding for note in said), fit.estimate.variance
    if isinstance(fit.sample.weights, Design):
        return f"{design} Intervals and tests used t and F distributions on those df."
    if variance is not None and variance.rule is not None and variance.rule.crossed:
        return (
            f"{design} Standard errors were two-way sandwich estimates. Intervals and tests came "
            "from the rescaled one-step jackknife (CR3) over each kind of cluster, with "
            "Satterthwaite's degrees of freedom for the less numerous kind."
        )
    return joined(design, _sandwich(variance))


def _sandwich(variance: Variance | None) -> str:
    if variance is None:
        return "Standard errors came from the observed information."
    opening = (
        f"Standard errors were sandwich estimates over {variance.n_clusters:,} independent "
        "clusters."
    )
    if variance.rule is None:
        return (
            f"{opening} Intervals had a small-sample correction, and used t quantiles on "
            f"{variance.df:,} degrees of freedom."
        )
    return (
        f"{opening} Intervals and tests came from the rescaled one-step jackknife over clusters "
        "(CR3), with Satterthwaite's degrees of freedom."
    )
