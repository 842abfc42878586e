"""A whole `sojourn fit` against Rscript."""

import json
import os
import subprocess
import sys
import tempfile

from benchmarks.harness import SHARED, Result, rscript, same_optimum, timed

CAV_IN_R = """
library(msm)
cav <- read.csv("{path}")
q <- rbind(c(0, .25, 0, .25), c(.166, 0, .166, .166), c(0, .25, 0, .25), 0)
fit <- msm(state ~ years, PTNUM, data = cav, qmatrix = q, deathexact = 4,
           control = list(fnscale = 300))
cat(logLik(fit))
"""


def whole_command():
    path = SHARED / "data" / "cav.csv"
    command = [sys.executable, "-m", "sojourn", "fit", str(path), "--json"]
    command += ["--id", "PTNUM", "--time", "years", "--exact-entry", "4"]
    command += ["--transitions", "1<->2,2<->3,1->4,2->4,3->4"]

    def output(arguments, **variables):
        settings = {"capture_output": True, "text": True, "env": os.environ | variables}
        return subprocess.run(arguments, check=True, **settings).stdout

    def first():
        with tempfile.TemporaryDirectory() as cache:
            output(command, NUMBA_CACHE_DIR=cache)

    ours, printed = timed(lambda: output(command), repeats=5)
    theirs, loglik = timed(lambda: output([rscript(), "-e", CAV_IN_R.format(path=path)]), 5)
    same_optimum(json.loads(printed)["loglik"], float(loglik))
    yield Result("`sojourn fit` of cav, the whole process", "msm through Rscript", ours, theirs, 1)
    yield Result("The first after installing", "a later one", timed(first, 3)[0], ours, 1 / 1.5)


CASES = [whole_command]
