"""The library's errors, warnings and notes, as a user of the command should see them."""

import ast
import os
import re
import shlex
import sys
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import click

from sojourn import wording
from sojourn.errors import SojournWarning

# Calls that a flag stands for, by the name of its argument.
_CALLS = {
    "sj.Frequency(": "frequency",
    "sj.Sampling(": "weights",
    "with_limits(": "limits",
    "confint(method=": "limits",
}
_TEXT = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_PYTHON = re.compile(
    # The user's words are passed over: quoted text, a term's level, and a list of subjects.
    rf"(?<!\w)(?:{_TEXT})|“[^”]*”|(?<=\w)\[[^]]*]|\(subjects? [^)]*\)"
    rf"|(?<![^\s(])(?:(?P<call>{'|'.join(map(re.escape, _CALLS))})|(?P<name>[a-z_]+)=)"
    rf"(?P<value>{_TEXT}|\[[^]]*]|{{[^}}]*}}|True|False|None|column|(?<=order=)\d|)"
    r"(?(call)\))(?=[\s,:;)]|\.(?!\w)|$)"
    r"|(?<![^\s(])(?P<python>(?:control=)?sj\.\w+(?:\([^()]*\))?|[A-Z]\w+\([^()]*=[^()]*\))"
)


def in_flags(text: str, flags: Mapping[str, str], theirs: Collection[str] = ()) -> str:
    """`text` with Python's arguments as `flags`, and those that have none marked as Python.

    `theirs` holds any of the user's own words that look like arguments.
    """

    def reword(match: re.Match[str]) -> str:
        name = match["name"] or _CALLS.get(match["call"], "")
        if not (name or match["python"]) or match[0] in theirs:
            return match[0]
        if name in flags:
            return f"{flags[name]} {_typed(match['value'])}".strip()
        return match[0] + " (in Python)" * (not text.startswith(" (in Python)", match.end()))

    if "drop_first" in flags:
        text = text.replace("to bouts.without_first()", "to the bouts left by --drop-first")
    return _PYTHON.sub(reword, text)


def leave_alone(words: Iterable[str]) -> None:
    """Keep these words of the user's as they are, wherever a message repeats them."""
    theirs = click.get_current_context().meta["theirs"]
    theirs.update(match[0] for word in words for match in _PYTHON.finditer(word))


def _typed(literal: str) -> str:
    """A Python value as it is typed after a flag."""
    try:
        value = ast.literal_eval(literal)
    except (SyntaxError, ValueError):
        return "COLUMN" * (literal == "column")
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

    flags, theirs = context.meta.setdefault("flags", {}), context.meta.setdefault("theirs", set())
    token = wording.REWORDING.set(partial(in_flags, flags=flags, theirs=theirs))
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
