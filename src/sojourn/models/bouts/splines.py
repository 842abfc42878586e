"""Royston and Parmar's spline for a cumulative hazard: its description and its knots."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sojourn.arguments import Normalised, default, is_count, is_real
from sojourn.errors import DataError, ModelError
from sojourn.notes import option

SPLINE = "Royston-Parmar"
_MOST_DF = 12


@dataclass(frozen=True)
class RoystonParmar:
    """A family for `SemiMarkov`: the log cumulative hazard is a natural spline in log time.

    Effects are log hazard ratios, and the keys `spline[1]` to `spline[df]` give the shape.

    Parameters
    ----------
    df
        The spline's degrees of freedom; 1 is the Weibull. Its df + 1 knots are equally spaced
        quantiles of the transition's log event times.
    knots
        All the knots as times, the two ends among them. They then set `df`.

    References
    ----------
    Royston and Parmar (2002). Flexible parametric proportional-hazards and proportional-odds models
    for censored survival data. Statistics in Medicine 21, 2175-2197.

    Examples
    --------
    >>> import sojourn as sj
    >>> fit = sj.SemiMarkov(sj.RoystonParmar(df=2)).fit(sj.demo_history())
    >>> len(fit.knots["treated->relapse"])
    3
    """

    df: int = 3
    knots: Normalised[Sequence[float] | None, tuple[float, ...] | None] = default(None)

    def __post_init__(self) -> None:
        if self.knots is not None:
            given = np.ravel(self.knots).tolist()
            if not (all(is_real(t) and t > 0 for t in given) and len(set(given)) == len(given) > 1):
                raise ModelError(
                    f"knots should be two or more different times above 0, not {given}."
                )
            object.__setattr__(self, "knots", tuple(sorted(map(float, given))))
            object.__setattr__(self, "df", len(given) - 1)
        if not is_count(self.df, 1, _MOST_DF):
            raise ModelError(f"df should be a whole number from 1 to {_MOST_DF}, not {self.df!r}.")


def knots_for(spline: RoystonParmar, name: str, times: np.ndarray) -> tuple[float, ...]:
    if spline.knots is not None:
        return spline.knots
    logs = np.quantile(np.log(times), np.linspace(0, 1, spline.df + 1))
    if np.diff(logs).min() < 1e-9:
        raise DataError(
            f"The knots of {name!r} coincide, as it has only {len(np.unique(times)):,} different "
            f"event times or many ties. Give it a smaller {option('df')}, or another family."
        )
    return tuple(np.exp(logs).tolist())
