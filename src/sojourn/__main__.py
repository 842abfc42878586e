"""The command as a process of its own."""

import gc
import io
import os
import sys

from sojourn.cli import main


def run() -> None:
    # Importing the libraries makes many objects and no garbage, and idle BLAS threads spin.
    # Together they would add a quarter to a small fit.
    gc.set_threshold(200_000)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for labels that a terminal lacks
    try:
        # On Windows, click would take the ~ of a formula for the home folder.
        main(prog_name="sojourn", windows_expand_args=False)
    finally:
        gc.freeze()  # or the interpreter's exit walks them all again


if __name__ == "__main__":
    run()
