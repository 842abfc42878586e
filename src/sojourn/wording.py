"""Small pieces of English shared by messages."""

import difflib
from collections.abc import Iterable, Sequence


def counted(number: float, noun: str, plural: str | None = None) -> str:
    """`1 row`, `2,500 rows`."""
    return f"{number:,.0f} {noun if number == 1 else plural or noun + 's'}"


def listed(items: Iterable[object], most: int = 6) -> str:
    """`a, b and c`, cut short after `most` items."""
    words = [str(item) for item in items]
    if len(words) > most:
        return f"{', '.join(words[:most])} and {len(words) - most:,} more"
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def quoted(items: Iterable[object], most: int = 6) -> str:
    return listed((repr(str(item)) for item in items), most)


def choices(wrong: str, known: Sequence[str]) -> str:
    """A sentence that offers the nearest of `known`, or else lists them."""
    near = difflib.get_close_matches(wrong[:100], known[:2000], n=1)
    if near and len(known) > 12:
        return f"Did you mean {near[0]!r}?"
    return f"The choices are {quoted(known, 12)}." if known else "There are none."
