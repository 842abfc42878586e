"""The library's errors, warnings and notes, as a user of the command should see them."""

import os
import shlex
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import click

from sojourn import wording
from sojourn.errors import SojournWarning
from sojourn.notes import SPELLING, Note, Option, as_note

# A fit's notes speak of predictions from it, and a prediction's errors of the fit.
_OF_OTHER_COMMANDS = {
    "ageing": "predict --ageing",
    "scenario": "predict --scenario",
    "partial": "ordinal --partial",
    "clock": "semi-markov --clock",
    "curves": "curves",
}


def as_flag(flags: Mapping[str, str], option: Option) -> str:
    """An option as it is typed, given the command's flags by the names of their arguments."""
    typed = f" {shlex.quote(option.typed)}" if option.typed else ""
    if option.name in flags:
        return flags[option.name] + typed
    if option.name in _OF_OTHER_COMMANDS:
        return f"`sojourn {_OF_OTHER_COMMANDS[option.name]}{typed}`"
    return f"{option.python} (in Python)"


@contextmanager
def for_command(context: click.Context) -> Iterator[None]:
    """Word messages in flags, and show each warning once.

    Where stdout and stderr are one stream, as in a terminal, warnings wait for the end, and those
    that the results have shown are only counted.
    """
    held: list[Note] = []
    printed = context.meta["printed"] = []
    together = False
    with suppress(OSError, ValueError, AttributeError):  # they need not be files
        together = os.path.sameopenfile(sys.stdout.fileno(), sys.stderr.fileno())

    def warn(message: Warning | str, *details: Any) -> None:
        text = message.args[0] if isinstance(message, SojournWarning) else str(message)
        if text not in held:
            held.append(as_note(text))
            if not together:
                click.echo(f"Warning: {text}", err=True)

    token = SPELLING.set(partial(as_flag, context.meta.setdefault("flags", {})))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", SojournWarning)
            warnings.showwarning = warn  # type: ignore[assignment]
            yield
    finally:
        SPELLING.reset(token)
        if together:
            _release(held, " ".join(" ".join(printed).split()))


def _release(held: list[Note], printed: str) -> None:
    # A summary gives a repeated remedy once, so its finding stands for a message.
    unseen = [note for note in held if " ".join(note.finding.split()) not in printed]
    for text in unseen:
        click.echo(f"Warning: {text}", err=True)
    if seen := len(held) - len(unseen):
        click.echo(f"\n{wording.counted(seen, 'warning')}: see above.", err=True)
