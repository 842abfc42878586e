"""Print the validation table. A suite is a module of this package with a list `STUDIES`."""

import argparse
import importlib
import os
import pkgutil
from concurrent.futures import ProcessPoolExecutor

import validation
from validation.harness import run


def studies(suite):
    return getattr(importlib.import_module(f"validation.{suite}"), "STUDIES", ())


def suites():
    names = [module.name for module in pkgutil.iter_modules(validation.__path__)]
    return [name for name in names if name != "__main__" and studies(name)]


def _rows(job):
    suite, number, replicates = job
    return run(studies(suite)[number], replicates)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*")
    parser.add_argument("--replicates", type=int, help="instead of each study's own number")
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    given = parser.parse_args()
    jobs = [
        (s, i, given.replicates) for s in given.suites or suites() for i in range(len(studies(s)))
    ]
    os.environ["SOJOURN_THREADS"] = "1"
    print("| Design | Of | Measure | Value | MC error | Replicates |\n|---|---|---|---|---|---|")
    missed = 0
    with ProcessPoolExecutor(given.processes) as pool:
        for table in pool.map(_rows, jobs):
            for row in table.itertuples():
                value = f"{row.value:.3f}" + ("" if row.met else ", missed")
                cells = row.design, row.what, row.measure, value, f"{row.error:.3f}", f"{row.n:,}"
                print(f"| {' | '.join(cells)} |", flush=True)
                missed += not row.met
    raise SystemExit(bool(missed))


if __name__ == "__main__":
    main()
