"""Print the benchmark table. Arguments pick suites, or single cases as `suite.case`.

A suite is a module of this package with `CASES`: functions that each yield `Result`s.
"""

import importlib
import pkgutil
import platform
import re
import sys
from importlib.metadata import version
from pathlib import Path

import benchmarks
from benchmarks.harness import NotComparable, run_r
from sojourn.threads import thread_count


def main(picked):
    print(setting(), end="\n\n")
    print("| Work | Against | sojourn | Theirs | Ratio | Goal |\n|---|---|---|---|---|---|")
    for module in pkgutil.iter_modules(benchmarks.__path__):
        wanted = [name for name in picked if name.partition(".")[0] == module.name]
        if module.name == "__main__" or (picked and not wanted):
            continue
        for case in getattr(importlib.import_module(f"benchmarks.{module.name}"), "CASES", ()):
            if not picked or {module.name, f"{module.name}.{case.__name__}"} & set(wanted):
                try:
                    for result in case():
                        print(row(result), flush=True)
                except NotComparable as reason:
                    print(f"| {case.__name__} | {reason} | | | | not compared |", flush=True)


def setting():
    """The hardware, and the versions of our libraries and of the peers."""
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    libraries = ("numpy", "pandas", "numba", "scikit-learn", "statsmodels")
    in_r = run_r("""names <- c("base", "msm", "survival", "geepack")
    versions <- sapply(names, packageDescription, fields = "Version")
    report(versions = paste(sub("base", "R", names), versions))""")
    return (
        f"{processor[1] if processor else platform.machine()}, {thread_count()} threads. Python "
        f"{platform.python_version()}, "
        f"{', '.join(f'{name} {version(name)}' for name in libraries)}; "
        f"{', '.join(in_r['versions'])}."
    )


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def row(result):
    ratio = result.theirs / result.ours
    sizes = (f"{figure(value)} {result.unit}" for value in (result.ours, result.theirs))
    goal = f"{figure(result.goal)}x" + ", missed" * (ratio < result.goal) if result.goal else ""
    return f"| {' | '.join([result.work, result.peer, *sizes, figure(ratio) + 'x', goal])} |"


if __name__ == "__main__":
    main(sys.argv[1:])
