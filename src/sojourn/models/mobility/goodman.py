"""Goodman's estimates of the mover-stayer model, which need no iteration."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from sojourn.models.mobility.histories import Histories


class Goodman(NamedTuple):
    """The proportion of constant records by first state, and the one-step moves of everyone else.

    Some movers stay put by chance, so `stayers` is too high unless the waves are many.
    """

    stayers: pd.Series
    movers: pd.DataFrame


def goodman_estimates(histories: Histories) -> Goodman:
    seen, states, first = histories.observed, histories.states, histories.first
    used = histories.moved[histories.owner] & (seen.gaps == 1) & (seen.last == seen.seen)
    size = len(states)
    pairs = np.bincount(seen.first * size + seen.seen, used, size**2).reshape(size, size)
    pairs += np.diag(histories.kept.scheme.absorbing)
    with np.errstate(invalid="ignore"):
        shares = np.bincount(first, ~histories.moved, size) / np.bincount(first, minlength=size)
        matrix = pairs / pairs.sum(axis=1, keepdims=True)
    return Goodman(
        pd.Series(shares, pd.Index(states, name="state"), name="stayers"),
        pd.DataFrame(matrix, pd.Index(states, name="from"), pd.Index(states, name="to")),
    )
