"""The library's errors, warnings and notes, as a user of the command should see them."""

import ast
import os
import re
import shlex
import sys
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import click

from sojourn import wording
from sojourn.errors import SojournWarning

_TEXT = r"""'[^']*'|"[^"]*\""""
_PYTHON = re.compile(
    rf"(?<!\w)(?:{_TEXT})"  # a label or a cell, which is passed over
    rf"|sj\.(?P<weights>Frequency|Sampling)\((?P<column>{_TEXT}|column)\)"
    r"|(?:control=)?(?P<call>sj\.\w+(?:\([^()]*\))?|confint\(method='profile'\))"
    r"|(?P<first>bouts\.without_first\(\))"
    rf"|(?<![^\s(])(?P<name>[a-z_]+)=(?P<value>{_TEXT}|\[[^]]*]|{{[^}}]*}}|True|False|None|\d+\b|)"
    r"(?=[\s,:;)]|\.(?!\w)|$)"
)


def in_flags(text: str, flags: Collection[str]) -> str:
    """`text` with Python's arguments as these flags, and those without one marked as Python."""

    def reword(match: re.Match[str]) -> str:
        if match["weights"]:
            name = "--frequency" if match["weights"] == "Frequency" else "--weights"
            value = "COLUMN" if match["column"] == "column" else _typed(match["column"])
        elif match["first"]:
            return "the bouts left by --drop-first" if "--drop-first" in flags else match[0]
        elif match["call"]:
            name, value = "--profile" * match["call"].startswith("confint"), ""
        elif match["name"]:
            name, value = "--" + match["name"].replace("_", "-"), _typed(match["value"])
            if match["value"].isdecimal() and name != "--order":
                return match[0]  # a covariate's value
        else:
            return match[0]
        if name in flags:
            return f"{name} {value}".strip()
        return match[0] + " (in Python)" * (not text.startswith(" (in Python)", match.end()))

    return _PYTHON.sub(reword, text)


def _typed(literal: str) -> str:
    """A Python value as it is typed after a flag."""
    try:
        value = ast.literal_eval(literal)
    except (SyntaxError, ValueError):
        return ""
    if value is None or isinstance(value, bool):
        return "" if value else "none"
    if isinstance(value, dict):
        value = [f"{key}={item}" for key, item in value.items()]
    return shlex.quote(",".join(map(str, value)) if isinstance(value, list) else str(value))


@contextmanager
def for_command(context: click.Context) -> Iterator[None]:
    """Word messages in flags, and show each warning once.

    Where stdout and stderr are one stream, as in a terminal, warnings wait for the end, and those
    that the results have shown are only counted.
    """
    held: list[str] = []
    printed = context.meta["printed"] = []
    together = False
    with suppress(OSError, ValueError, AttributeError):  # they need not be files
        together = os.path.sameopenfile(sys.stdout.fileno(), sys.stderr.fileno())

    def warn(message: Warning | str, *details: Any) -> None:
        if (text := wording.for_reader(str(message))) not in held:
            held.append(text)
            if not together:
                click.echo(f"Warning: {text}", err=True)

    token = wording.REWORDING.set(partial(in_flags, flags=context.meta.setdefault("flags", set())))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", SojournWarning)
            warnings.showwarning = warn  # type: ignore[assignment]
            yield
    finally:
        wording.REWORDING.reset(token)
        if together:
            _release(held, " ".join(" ".join(printed).split()))


def _release(held: list[str], printed: str) -> None:
    # A summary gives a repeated remedy once, so its opening sentence stands for a message.
    unseen = [text for text in held if wording.sentences(text)[0] not in printed]
    for text in unseen:
        click.echo(f"Warning: {text}", err=True)
    if seen := len(held) - len(unseen):
        click.echo(f"\n{wording.counted(seen, 'warning')}: see above.", err=True)
