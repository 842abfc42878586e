"""Write the simulated studies that `values.R` fits. Run both from the project's root."""

from pathlib import Path

import numpy as np
import pandas as pd

from validation.simulators import alternating_bouts, constant, lives, visited

HERE = Path(__file__).parent


def visits():
    rng = np.random.default_rng(0)
    frame = visited(lives(rng, constant(recovery=0.2), np.zeros(120, int), 6), range(7))
    return frame.assign(x=frame["id"] % 2, time=frame["time"].round(6))


def bouts():
    rng = np.random.default_rng(1)
    rows = [(i, *b) for i in range(20) for b in alternating_bouts(rng, 100, 6 + 4 * (i % 2), 1.5)]
    frame = pd.DataFrame(rows, columns=["id", "state", "start", "stop"]).round(6)
    return frame.assign(x=frame["id"] % 2)


if __name__ == "__main__":
    visits().to_csv(HERE / "simulated_visits.csv", index=False)
    bouts().to_csv(HERE / "simulated_bouts.csv", index=False)
