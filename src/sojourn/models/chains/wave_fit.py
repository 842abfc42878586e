"""What the fits of all models in waves share: a clock, and covariates that move on with it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from sojourn.data import columns
from sojourn.data.panel import Panel
from sojourn.data.table import Table, as_frame
from sojourn.data.waves import on_clock
from sojourn.errors import DataError
from sojourn.models.chains.course import Timing
from sojourn.results.states import StateFit

Draw = Callable[[np.random.Generator], Panel]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class WaveFit(StateFit):
    """Times are in the panel's unit, and must be multiples of `step`."""

    timing: Timing

    @property
    def step(self) -> float:
        return self.timing.step

    @property
    def time_unit(self) -> str | None:
        return self.timing.time_unit

    @property
    def is_stepwise(self) -> bool:
        return True

    @property
    def is_in_discrete_time(self) -> bool:
        return True

    def aligned(self, panel: Panel) -> Panel:
        return on_clock(panel, self.time_unit, self.timing.origin)

    def placed(self, table: Table, start_time: Any) -> tuple[Table, Any]:
        # `starting` cannot tell a stated time of 0 from none.
        if self.timing.time and not isinstance(start_time, str | None):
            table = table.with_columns({self.timing.time: np.zeros(len(table))})
        return table, start_time

    def starting(
        self, table: Table, start_times: np.ndarray, speeds: Mapping[str, float]
    ) -> tuple[Table, Timing]:
        """The rows at their `start_times`, and a timing in which covariates gain `speeds`."""
        timing = self.timing
        if timing.time and start_times.any():
            table = table.with_columns({timing.time: start_times})
        paces = {name: speed * self.step for name, speed in speeds.items()}
        return table, replace(timing, clocks={**timing.clocks, **paces})

    def drawing(self, panel: Panel) -> Draw:
        """`simulator`, before its panels get their calendar back."""
        return super().simulator(panel)

    def simulator(self, panel: Panel) -> Draw:
        draw, origin = self.drawing(panel), self.timing.origin

        def dated(rng: np.random.Generator) -> Panel:
            # Calendar months are equal steps only to a panel that knows it holds dates.
            drawn = draw(rng)
            drawn.time_unit, drawn.origin = self.time_unit, pd.Timestamp(origin) if origin else None
            return drawn

        return dated

    def simulate(self, like: Panel | int | None = None, **options: Any) -> Panel:
        """As for any model. For new subjects, covariates that advance do so in the result too."""
        timing = self.timing
        if options.get("times") is None or not (timing.clocks or timing.duration):
            return super().simulate(like, **options)
        newdata, times = options.get("newdata"), np.asarray(options["times"], dtype=float)
        frame = pd.DataFrame(index=[0]) if newdata is None else as_frame(newdata)
        if timing.time:
            if np.ptp(times[..., 0]) > 0:
                raise DataError("With time in the formula, new subjects share their first time.")
            frame = frame.assign(**{timing.time: times.flat[0]})
        panel = super().simulate(like, **options | {"newdata": frame})
        table = panel.table
        elapsed = panel.times - panel.times[np.searchsorted(panel.subject, panel.subject)]
        frame = table.frame.take(table.positions())
        for name, pace in timing.clocks.items():
            if (column := table.resolve(name)) != panel.time:
                frame[column] = columns.numbers(table, name) + np.rint(elapsed / self.step) * pace
        if timing.duration and table.has(timing.duration):
            frame = frame.drop(columns=table.resolve(timing.duration))
        return Panel(frame, id=panel.id, time=panel.time, state=panel.state)
