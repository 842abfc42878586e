"""What a result has to say beside its numbers. It is held as data, and becomes English last."""

import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple, TypedDict, Unpack

from sojourn.errors import SojournWarning
from sojourn.wording import counted

REMARK = "remark"  # something that was assumed or done, and that needs no action
LEFT_OUT = "left out"  # rows that the result does not use
CAUTION = "caution"  # an assumption that the user must hear of, not only read


class Option(NamedTuple):
    """An argument that a message recommends. It prints as its reader would give it."""

    name: str  # of the argument, and so of any flag; blank for what only Python has
    python: str
    typed: str = ""  # what follows the flag

    def __str__(self) -> str:
        return SPELLING.get()(self)


# The command sets this, so that options print as its flags.
SPELLING: ContextVar[Callable[[Option], str]] = ContextVar(
    "spelling", default=lambda option: option.python
)


def option(name: str, value: object = ..., python: str = "") -> Option:
    """`name=value`, or `name=` alone. `python` is its spelling there, if that is another.

    >>> str(option("step", 0.5)), option("advancing", {"age": 0.5}).typed
    ('step=0.5', 'age=0.5')
    """
    if value is ... or value is True:
        typed = ""
    elif value is None or value is False or value == []:
        typed = "none"
    elif isinstance(value, dict):
        typed = ",".join(f"{key}={item}" for key, item in value.items())
    else:
        typed = ",".join(map(str, value)) if isinstance(value, list) else str(value)
    return Option(name, python or f"{name}={'' if value is ... else repr(value)}", typed)


def in_python(code: str) -> Option:
    """A call that no flag stands for."""
    return Option("", code)


class NoteFields(TypedDict, total=False):
    kind: str
    count: int | None
    unit: str
    where: str
    remedy: tuple[str | Option, ...]


class Note(str):
    """A sentence that keeps its parts.

    `text` says what was found, and `{count}` in it stands for `count` of `unit`. `where` names
    the rows and subjects, and is never saved. `remedy` is pieces of text and options.

    >>> note = Note("Left out {count} with no age.", count=2, where="lines 3 and 8")
    >>> note, note.replace_parts(where="")
    ('Left out 2 rows with no age: lines 3 and 8.', 'Left out 2 rows with no age.')
    """

    text: str
    kind: str
    count: int | None  # type: ignore[assignment]
    unit: str
    where: str
    remedy: tuple[str | Option, ...]
    finding: str
    advice: str

    def __new__(
        cls,
        text: str,
        kind: str = REMARK,
        count: int | None = None,
        unit: str = "row",
        where: str = "",
        remedy: tuple[str | Option, ...] = (),
    ) -> "Note":
        finding = text if count is None else text.replace("{count}", counted(count, unit), 1)
        if where:
            finding = f"{finding.removesuffix('.')}: {where}."
        advice = "".join(map(str, remedy))
        note = super().__new__(cls, f"{finding} {advice}".strip())
        note.text, note.kind, note.unit, note.where, note.remedy = text, kind, unit, where, remedy
        note.count = None if count is None else int(count)
        note.finding, note.advice = finding, advice
        return note

    def __getnewargs__(self) -> tuple[object, ...]:  # type: ignore[override]
        return self.text, self.kind, self.count, self.unit, self.where, self.remedy

    def replace_parts(self, **changes: Unpack[NoteFields]) -> "Note":
        parts = {name: getattr(self, name) for name in NoteFields.__annotations__}
        return Note(self.text, **{**parts, **changes})


def as_note(text: str) -> Note:
    return text if isinstance(text, Note) else Note(text)


def left_out(count: int, reason: str, where: str, unit: str = "row") -> Note:
    return Note(f"Left out {{count}} {reason}.", LEFT_OUT, count, unit, where)


def to_be_heard(notes: Iterable[str]) -> list[Note]:
    """Those that are also warnings."""
    return [note for note in map(as_note, notes) if note.kind in (LEFT_OUT, CAUTION)]


def added_up(notes: Iterable[Note]) -> tuple[Note, ...]:
    """One of each kind, with the counts of all and the places of the first."""
    alike: dict[object, list[Note]] = {}
    for note in notes:
        alike.setdefault((note.kind, note.text, note.unit), []).append(note)
    merged = []
    for first, *others in alike.values():
        if others and first.count is not None:
            total = first.count + sum(note.count or 0 for note in others)
            where = f"for example {first.where}" if first.where else ""
            first = first.replace_parts(count=total, where=where)
        merged.append(first)
    return tuple(merged)


_held: ContextVar[list[Note] | None] = ContextVar("held", default=None)


def warn(*messages: str) -> None:
    """Warn at the user's own line, unless within `quietly`."""
    if (held := _held.get()) is not None:
        held += (note for note in map(as_note, messages) if note not in held[-20:])
        return
    frame, depth = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(
        ("sojourn", "contextlib")
    ):
        frame, depth = frame.f_back, depth + 1
    for message in messages:
        warnings.warn(SojournWarning(message), stacklevel=depth)


@contextmanager
def quietly() -> Iterator[list[Note]]:
    """Hold back our warnings, in the list that this gives.

    Python's filters belong to the whole process, so changing them would silence other threads.
    """
    held: list[Note] = []
    token = _held.set(held)
    try:
        yield held
    finally:
        _held.reset(token)


_FILTERS = threading.RLock()


@contextmanager
def foreign_warnings() -> Iterator[list[warnings.WarningMessage]]:
    """Hold back the warnings of a library. Threads take turns, so the filters end as they began."""
    with _FILTERS, warnings.catch_warnings(record=True, action="always") as caught:
        yield caught
