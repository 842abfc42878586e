"""Reading a clean million-row CSV against pandas, and a whole `sojourn fit` against Rscript."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import sojourn as sj
from benchmarks.harness import SHARED, Result, peak_megabytes, rscript, same_optimum, timed

CAV_IN_R = """
library(msm)
cav <- read.csv("{path}")
q <- rbind(c(0, .25, 0, .25), c(.166, 0, .166, .166), c(0, .25, 0, .25), 0)
fit <- msm(state ~ years, PTNUM, data = cav, qmatrix = q, deathexact = 4,
           control = list(fnscale = 4000))
cat(logLik(fit))
"""


def visits(rows, text):
    """Simulated visits; with `text`, ids are words and times are dates."""
    rng, row = np.random.default_rng(0), np.arange(rows)
    days = 365 * (row % 8) + rng.integers(365, size=rows)
    ids = pd.Series(row // 8 + 1)
    return pd.DataFrame(
        {
            "id": "P" + ids.astype(str) if text else ids,
            "time": np.datetime64("2010-01-01") + days if text else (days / 365.25).round(4),
            "state": rng.choice(["well", "ill", "dead"], rows),
            "age": rng.normal(60, 9, rows).round(1),
            "sex": rng.choice(["F", "M"], rows),
            "score": rng.normal(size=rows).round(4),
        }
    )


def with_pandas(path):
    return pd.read_csv(path)


def with_sojourn(path):
    return sj.read_table(path, columns=["id", "time", "state"], labels=["id", "state"])


def million_rows():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "visits.csv")
        for text, kind in ((False, "numeric ids and times"), (True, "text ids and dates")):
            visits(1_000_000, text).to_csv(path, index=False)
            ours, frame = timed(lambda: with_sojourn(path))
            theirs, expected = timed(lambda: with_pandas(path))
            pd.testing.assert_frame_equal(frame.reset_index(drop=True), expected)
            work = f"Reading a million rows, {kind}"
            yield Result(work, "pandas.read_csv", ours, theirs, 1 / 1.5)
            peaks = (peak_megabytes(reader, path) for reader in (with_sojourn, with_pandas))
            yield Result(f"{work}: memory", "pandas.read_csv", *peaks, 1 / 1.5, "MB")


def whole_command():
    path = SHARED / "data" / "cav.csv"
    command = [sys.executable, "-m", "sojourn", "fit", str(path), "--json"]
    command += ["--id", "PTNUM", "--time", "years", "--exact-entry", "4"]
    command += ["--transitions", "1<->2,2<->3,1->4,2->4,3->4"]

    def output(arguments):
        return subprocess.run(arguments, capture_output=True, text=True, check=True).stdout

    ours, printed = timed(lambda: output(command), repeats=5)
    theirs, loglik = timed(lambda: output([rscript(), "-e", CAV_IN_R.format(path=path)]), 5)
    same_optimum(json.loads(printed)["loglik"], float(loglik))
    yield Result("`sojourn fit` of cav, the whole process", "msm through Rscript", ours, theirs, 1)


CASES = [million_rows, whole_command]
