"""Print the validation table. A suite is a module of this package with a list `STUDIES`."""

import argparse
import importlib
import os
import pkgutil
from concurrent.futures import ProcessPoolExecutor

import validation
from validation.harness import run

HEADER = "| Design | Runs | Coverage, % | Size, % | Power or share, % | Bias |\n" + "|---" * 6 + "|"


def studies(suite):
    return getattr(importlib.import_module(f"validation.{suite}"), "STUDIES", ())


def suites():
    names = [module.name for module in pkgutil.iter_modules(validation.__path__)]
    return [name for name in names if name != "__main__" and studies(name)]


def _rows(job):
    suite, number, replicates = job
    return run(studies(suite)[number], replicates)


def row(table):
    """One design's outcomes. A rate that misses its target is in bold."""

    def cell(*measures):
        own = table[table["measure"].isin(measures)].itertuples()
        texts = ((f"{x.what} {100 * x.value:.1f}", x.met) for x in own)
        return "; ".join(text if met else f"**{text}**" for text, met in texts)

    biases = table.loc[table["measure"] == "bias", "value"]
    bias = f"{max(biases, key=abs):.2f}" if len(biases) else ""
    cells = cell("coverage"), cell("size"), cell("power", "share"), bias
    return f"| {' | '.join([table['design'][0], f'{table.n.max():,}', *cells])} |"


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
    missed, last = 0, None
    with ProcessPoolExecutor(given.processes) as pool:
        for (suite, *_), table in zip(jobs, pool.map(_rows, jobs), strict=True):
            if suite != last:
                print(f"\n### `{suite}`\n\n{HEADER}")
            print(row(table), flush=True)
            missed, last = missed + (~table["met"]).sum(), suite
    raise SystemExit(bool(missed))


if __name__ == "__main__":
    main()
