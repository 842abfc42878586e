"""Running a page's examples in order, in an empty folder, as a reader would."""

import ast
import contextlib
import io
import shlex
import tempfile
import time
import traceback
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click
import matplotlib
import numpy as np
import pandas as pd
from matplotlib import pyplot
from matplotlib.artist import Artist
from PIL import Image

import sojourn as sj
from manual.pages import Example, examples, read
from sojourn.cli import main

DPI = 150


@dataclass
class Shown:
    """What one example printed and drew."""

    output: str
    figures: list[bytes]


@dataclass
class Run:
    shown: list[Shown] = field(default_factory=list)
    failure: str | None = None
    seconds: float = 0


def run_page(page: Path) -> Run:
    matplotlib.use("agg")
    run, names, began = Run(), {}, time.process_time()
    wide = pd.option_context("display.width", 100, "display.max_columns", 30)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), wide:
        for example in examples(read(page)):
            printed = io.TextIOWrapper(io.BytesIO(), "utf-8", newline="", write_through=True)
            try:
                with contextlib.redirect_stdout(printed):
                    if example.language == "python":
                        _run_python(example, names, page)
                    else:
                        _run_commands(example)
            except Exception:
                pyplot.close("all")
                run.failure = f"line {example.line}:\n{traceback.format_exc(limit=-3)}"
                break
            text = printed.buffer.getvalue().decode()
            lines = text.replace(str(Path.cwd()), ".").rstrip().splitlines()
            run.shown.append(Shown("".join(f"{line.rstrip()}\n" for line in lines), _figures()))
    run.seconds = time.process_time() - began
    return run


def _run_python(example: Example, names: dict[str, Any], page: Path) -> None:
    """As at the prompt: a bare expression shows its value, and a warning its text."""
    tree = ast.increment_lineno(ast.parse(example.code), example.line - 1)
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        warnings.simplefilter("always", sj.SojournWarning)
        warnings.showwarning = lambda message, kind, *_: print(f"{kind.__name__}: {message}")
        for statement in tree.body:
            if isinstance(statement, ast.Expr):
                value = eval(compile(ast.Expression(statement.value), page, "eval"), names)
                if not _is_silent(value):
                    print(value)
            else:
                exec(compile(ast.Module([statement], []), page, "exec"), names)
    for name, value in names.items():
        if isinstance(value, sj.Fit) and not value.converged:
            raise RuntimeError(f"{name} did not converge.")


def _is_silent(value: object) -> bool:
    if isinstance(value, list | tuple | np.ndarray) and len(value):
        return isinstance(value[0], Artist)
    return value is None or isinstance(value, Artist)


def _run_commands(example: Example) -> None:
    """The lines that call `sojourn`. Others, which install or build, are left to CI itself."""
    drawn = set(pyplot.get_fignums())
    for line in example.code.replace("\\\n", " ").splitlines():
        program, *arguments = shlex.split(line, comments=True) or [""]
        if program != "sojourn":
            continue
        messages = io.StringIO()
        try:
            with contextlib.redirect_stderr(messages):
                code = main(arguments, prog_name="sojourn", standalone_mode=False)
        except click.ClickException as error:
            raise RuntimeError(f"{line}\n{error.format_message()}") from None
        if code:
            raise RuntimeError(f"{line}\nExit code {code}. {messages.getvalue()}")
    for number in set(pyplot.get_fignums()) - drawn:  # a command's figures go to files
        pyplot.close(number)


def _figures() -> list[bytes]:
    images = []
    for number in pyplot.get_fignums():
        full, small = io.BytesIO(), io.BytesIO()
        pyplot.figure(number).savefig(full, format="png", dpi=DPI)
        # A palette makes the file a third of the size.
        image = Image.open(full).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE)
        image.save(small, format="png")
        images.append(small.getvalue())
    pyplot.close("all")
    return images
