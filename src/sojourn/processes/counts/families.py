"""The count families. A new one is an entry in `FAMILIES`."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from sojourn.errors import ModelError
from sojourn.estimation import jets
from sojourn.estimation.jets import Jet, exp
from sojourn.processes.counts.forms import Form, Poissons, Tweedie, WithStayers
from sojourn.wording import choices

MIXTURE = "poisson_mixture"
MOST_COMPONENTS = 12


@dataclass(frozen=True, eq=False)
class CountFamily:
    """`links` gives each parameter's scale, and `form` takes the parameters on those scales.

    `matching(mean, d)` gives parameters with that mean and a variance of `mean (1 + d)` at time 1.
    For a family of more than two parameters it is only a start.
    """

    title: str
    links: dict[str, str]
    form: Callable[..., Form]
    matching: Callable[[float, float], Sequence[float]]
    largest_count: int = 10_000  # the cost of a probability grows as the square of its count


def _polya_aeppli(title: str, bursts: bool) -> CountFamily:
    def form(log_lambda: Jet, logit_rho: Jet) -> Form:
        return Tweedie(exp(log_lambda) * (1 + exp(logit_rho)), 2 * exp(logit_rho), 0.5, bursts)

    links = {"lambda": "log", "rho": "logit"}
    return CountFamily(title, links, form, lambda mean, d: (2 * mean / (2 + d), d / (2 + d)))


def _poisson_mixture(components: int) -> CountFamily:
    """`weight[g]` is the proportion of component g among itself and the later ones."""

    def form(*free: Jet) -> Form:
        left, log_weights = 0.0 * free[0], []
        for logit in free[components:]:
            log_weights.append(left + jets.log_expit(logit))
            left = left + jets.log_expit(-logit)
        return Poissons(exp(jets.stack(free[:components])), jets.stack([*log_weights, left]))

    def matching(mean: float, d: float) -> Sequence[float]:
        rates = np.exp(np.sqrt(np.log1p(d / mean)) * np.linspace(-1.2, 1.2, components))
        return [*(mean * rates / rates.mean()), *(1 / np.arange(components, 1, -1))]

    links = {f"rate[{g + 1}]": "log" for g in range(components)}
    links |= {f"weight[{g}]": "logit" for g in range(1, components)}
    return CountFamily(f"Mixture of {components} Poissons", links, form, matching, 1_000_000)


FAMILIES = {
    "poisson": CountFamily(
        "Poisson", {"mean": "log"}, _poisson_mixture(1).form, lambda mean, d: (mean,), 1_000_000
    ),
    "negative_binomial": CountFamily(
        "Negative binomial",
        {"mean": "log", "shape": "log"},
        lambda mean, shape: Tweedie(exp(mean), exp(mean - shape), 1.0),
        lambda mean, d: (mean, mean / d),
        1_000_000,
    ),
    "polya_aeppli": _polya_aeppli("Polya-Aeppli (mixed)", bursts=False),
    "polya_aeppli_compound": _polya_aeppli("Polya-Aeppli (compound)", bursts=True),
    "poisson_inverse_gaussian": CountFamily(
        "Poisson-inverse-Gaussian",
        {"mean": "log", "d": "log"},
        lambda mean, d: Tweedie(exp(mean), exp(d), 2.0),
        lambda mean, d: (mean, d),
    ),
    "compound_poisson_gamma": CountFamily(
        "Compound Poisson-gamma",
        {"theta": "log", "nu": "log", "b": "log"},
        lambda theta, nu, b: Tweedie(
            exp(theta + nu + b), exp(b) * (1 + exp(nu)), exp(jets.log_expit(-nu))
        ),
        lambda mean, d: (2 * mean / d, 1.0, d / 2),
    ),
    "neyman_a": CountFamily(
        "Neyman type A",
        {"theta": "log", "phi": "log"},
        lambda theta, phi: Tweedie(exp(theta + phi), exp(phi), 0.0),
        lambda mean, d: (mean / d, d),
    ),
    MIXTURE: _poisson_mixture(2),
}


def family_name(name: object) -> str:
    """The key in `FAMILIES`, whatever the case, spaces or hyphens."""
    key = re.sub(r"[\s-]+", "_", str(name).strip().casefold().replace("ó", "o"))
    key = {"polya_aeppli_mixed": "polya_aeppli", "neyman_type_a": "neyman_a"}.get(key, key)
    if key not in FAMILIES:
        raise ModelError(f"There is no count family {name!r}. {choices(key, list(FAMILIES))}")
    return key


def family_of(name: str, stayers: bool = False, components: int | None = None) -> CountFamily:
    """A family from the table, with any stayers as its first parameter."""
    family = FAMILIES[name]
    if components is not None:
        if name != MIXTURE or components not in range(2, MOST_COMPONENTS + 1):
            raise ModelError(f"Only {MIXTURE!r} has components, from 2 to {MOST_COMPONENTS}.")
        family = _poisson_mixture(int(components))
    if not stayers:
        return family

    def matching(mean: float, d: float) -> Sequence[float]:
        # Stayers explain all the excess variance of a Poisson, and for a start half of another's.
        own = d if len(family.links) == 1 else d / 2
        return own / (mean + own), *family.matching(mean + own, d - own)

    links = {("mover_mean" if key == "mean" else key): link for key, link in family.links.items()}
    return CountFamily(
        f"{family.title} with stayers",
        {"stayers": "logit", **links},
        lambda logit, *others: WithStayers(family.form(*others), logit),
        matching,
        family.largest_count,
    )
