"""Timing, running R beside us, and the rows of the results table."""

import json
import multiprocessing
import os
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

SHARED = Path(os.environ.get("SOJOURN_SHARED", Path(__file__).resolve().parents[2] / "shared"))


class Result(NamedTuple):
    """`ours` and `theirs` are in `unit`. The ratio printed is theirs / ours."""

    work: str
    peer: str
    ours: float
    theirs: float
    goal: float | None  # the ratio aimed at
    unit: str = "s"


def timed(function, repeats=7, budget=5.0):
    """The median time of warm calls, and the last result. Slow calls are repeated less."""
    result, times = function(), []
    while len(times) < repeats and sum(times) < budget:
        began = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - began)
    return sorted(times)[len(times) // 2], result


R_TIMED = """
timed <- function(f, repeats = 5, budget = 5) {
  times <- c()
  while (length(times) < repeats && sum(times) < budget)
    times <- c(times, system.time(value <- f())[["elapsed"]])
  list(seconds = median(times), value = value)
}
report <- function(...)
  cat("\\n", jsonlite::toJSON(list(...), auto_unbox = TRUE, digits = NA), "\\n")
"""


def rscript():
    return os.environ.get("RSCRIPT", "Rscript")


def run_r(code, **frames):
    """Run R code with each frame loaded by name, and return what it passes to `report(...)`.

    `timed(function() ...)` gives `$seconds` and `$value`.
    """
    with tempfile.TemporaryDirectory() as folder:
        for name, frame in frames.items():
            frame.to_csv(Path(folder, f"{name}.csv"), index=False)
        loading = "".join(f'{name} <- read.csv("{name}.csv")\n' for name in frames)
        Path(folder, "run.R").write_text(R_TIMED + loading + code)
        done = subprocess.run([rscript(), "run.R"], cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"R failed:\n{done.stderr}")
    return json.loads(done.stdout.strip().splitlines()[-1])


class NotComparable(Exception):
    pass


def same_optimum(ours, theirs, tolerance=0.01):
    """Refuse to compare the times of two fits that ended in different places."""
    if not abs(ours - theirs) <= tolerance:
        raise NotComparable(f"The log-likelihoods differ: ours {ours}, theirs {theirs}")


def _peak(function, arguments):
    function(*arguments)
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


def peak_megabytes(function, *arguments):
    """The peak resident memory of a new process that calls a module-level function (Linux)."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_peak, function, arguments).result()
