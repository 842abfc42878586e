"""The examples as a survey and as imputations, and a small table of counts."""

import numpy as np
import pandas as pd

import sojourn as sj

STATES = ["9", "3", "1"]  # not in the order of their values
COUNTS = pd.DataFrame([[80, 15, 5], [10, 60, 30], [0, 0, 0]], STATES, STATES)
MOVES = sj.all_transitions(STATES, absorbing="1")
Q = np.array([[-0.3, 0.25, 0.05], [0.1, -0.5, 0.4], [0, 0, 0]])
SURVEY = sj.Survey("w", strata="stratum", psu="psu")


def sampled(frame):
    """Four strata of five PSUs, with a jackknife replicate for each PSU."""
    frame = frame.assign(stratum=frame["id"] % 4, psu=frame["id"] // 4 % 5)
    for stratum, psu in np.ndindex(4, 5):
        factor = np.where(frame["stratum"] == stratum, 1.25 * (frame["psu"] != psu), 1)
        frame[f"rep{stratum}{psu}"] = frame["w"] * factor
    return frame


def by_wave(frame):
    return sampled(frame).assign(ww=np.random.default_rng(0).uniform(1, 3, len(frame)))


def copies(frame, m=3):
    """With x drawn afresh for a fifth of the subjects."""
    noise = np.random.default_rng(0).normal(size=(m, frame["id"].max() + 1))[:, frame["id"]]
    return [frame.assign(x=frame["x"] + own * (frame["id"] % 5 == 0)) for own in noise]
