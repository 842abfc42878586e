"""Parquet data larger than the memory that the fit may use."""

import tempfile

import sojourn as sj
from benchmarks.harness import Result, peak_megabytes
from benchmarks.visits import FORMULA, TRANSITIONS, cohort


def fit_streaming(folder):
    sj.MultiState(TRANSITIONS, FORMULA, exact_entry=4).fit(sj.PartitionedPanel(folder))


def streaming(n_files=30):
    piece = cohort(100_000)
    with tempfile.TemporaryDirectory() as folder:
        for i in range(n_files):
            own = piece.assign(id=piece["id"] + 100_000 * i, time=piece["time"] * (1 + 1e-6 * i))
            own.to_parquet(f"{folder}/{i}.parquet", index=False)
        peak = peak_megabytes(fit_streaming, folder)
    work = f"{n_files * len(piece):,} rows of Parquet streamed, whole process"
    yield Result(work, "the limit for ten million in memory", peak, 3000, 1, "MB")


CASES = [streaming]
