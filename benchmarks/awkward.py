"""Ten simulated studies with rare levels, boundaries or several optima, against a clean fit."""

import subprocess
import sys

from benchmarks.harness import SHARED, Result

SEEDS = 2027, 11, 12


def studies():
    """Processor time on one thread, for the fit and its summary."""
    for seed in SEEDS:
        yield from _studies(seed)


def _studies(seed):
    call = [sys.executable, SHARED / "benchmarks/awkward.py", str(seed)]
    printed = subprocess.run(call, capture_output=True, text=True, check=True).stdout
    for line in printed.splitlines()[1:-1]:
        name, rows, parameters, fit, summary, clean, *_ = line.split()
        work = f"{name.replace('_', ' ').capitalize()}: {int(rows):,} rows, {parameters} parameters"
        work += f", seed {seed}"
        seconds = float(fit) + float(summary)
        yield Result(work, "our clean fit of as many rows", seconds, float(clean), 1 / 200)


CASES = [studies]
