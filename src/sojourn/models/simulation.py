"""Simulated panels from any fitted model of states."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from sojourn.data.design import missing
from sojourn.data.panel import Panel
from sojourn.errors import ModelError
from sojourn.processes.process import Schedule

if TYPE_CHECKING:
    from sojourn.models.states import StateFit


def simulate(
    fit: "StateFit",
    like: Panel | int | None,
    *,
    times: Any = None,
    start: Any = None,
    newdata: Any = None,
    seed: Any = None,
) -> Panel:
    """Simulate at the visits of a panel, or for new subjects seen at `times`.

    With a panel (by default the fitted one), each subject keeps their first state, visit times
    and covariates. Otherwise give `times`, `start`, and a number of subjects or `newdata` with a
    row for each; with both, subjects take the rows in turn. A record ends on absorption.
    """
    rng = np.random.default_rng(seed)
    if times is None:
        if isinstance(like, int) or start is not None or newdata is not None:
            raise ModelError("To simulate new subjects, give times= and start=.")
        panel = like or fit.fitted_from("Simulating the fitted visits").data
        needed = [name for equation in fit.process_equations for name in equation.encoder.columns]
        codes = panel.codes_in(fit.states)[0]
        usable = (codes >= 0) & ~missing(panel.table, dict.fromkeys(needed))
        table, names = panel.table.take(usable), (panel.id, panel.time, panel.state)
        process = fit.process_from(fit.covariates(table).predictors(fit.estimate.coefficients))
        schedule = Schedule(
            panel.subject[usable], panel.times[usable], np.arange(len(table)), codes[usable]
        )
        frame = table.frame.take(table.positions())
    else:
        if isinstance(like, Panel) or start is None or (like is None and newdata is None):
            raise ModelError(
                "With times=, give start= and either a number of subjects or newdata=."
            )
        covariates = fit.covariates(newdata)
        process = fit.process_from(covariates.predictors(fit.estimate.coefficients))
        schedule = process.schedule(covariates.n_rows if like is None else like, times, start, rng)
        names = ("id", "time", "state")
        frame = covariates.table.frame.take(schedule.row).assign(id=schedule.subject + 1)  # type: ignore[union-attr]
    when, states = process.sample(schedule, rng, process.mask(fit.exact_states))
    labels = pd.Categorical.from_codes(states, pd.Index(fit.states))
    frame = frame.assign(**{names[1]: when, names[2]: labels})[states >= 0].reset_index(drop=True)
    return Panel(frame, id=names[0], time=names[1], state=names[2])
