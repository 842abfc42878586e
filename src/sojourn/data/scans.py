"""Questions about a delimited file's bytes, each answered far faster than it can be parsed."""

import mmap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

HEAD = 1 << 20  # bytes in which the header is looked for, and which settle the encoding
_BLOCK = 1 << 17  # bytes scanned at a time, which stay in the cache


def contents(source: Path | bytes) -> Any:
    """A file's bytes, without the cost of a copy."""
    if isinstance(source, bytes):
        return source
    with source.open("rb") as file:
        is_large = source.stat().st_size > HEAD
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if is_large else file.read()


def _blocks(data: bytes, size: int = _BLOCK, overlap: int = 0) -> Iterator[np.ndarray]:
    whole = np.frombuffer(data, dtype=np.uint8)
    return (whole[start : start + size + overlap] for start in range(0, len(whole), size))


def first_past_ascii(data: bytes) -> bytes:
    """The first stretch that is not plain ASCII, if there is one."""
    return next((part.tobytes() for part in _blocks(data, HEAD, 1) if part.max() > 127), b"")


def holds(data: bytes, text: str) -> bool:
    """Single letters are looked for first, which is twenty times as fast."""
    return all(data.find(part.encode()) >= 0 for part in dict.fromkeys([*text, text]))


def _edges(part: np.ndarray, delimiter: str) -> np.ndarray:
    """The bytes that may border a cell: line ends, spaces, quotes and + precede the comma."""
    return part <= ord(",") if delimiter == "," else (part < ord(",")) | (part == ord(delimiter))


def has_padding(data: bytes, delimiter: str) -> bool:
    """Whether a space may start or end a cell."""
    if data.find(b" ") < 0:
        return False
    for part in _blocks(data, overlap=2):
        edge = _edges(part, delimiter)
        if ((part[1:-1] == ord(" ")) & (edge[:-2] | edge[2:])).any():
            return True
    return data[-1:] == b" "


def has_leading_zero(data: bytes, delimiter: str, padded: bool) -> bool:
    """Whether a cell may start as 007 does."""
    spaced = padded or delimiter == " "
    for part in _blocks(data, overlap=2):
        digits = part - np.uint8(ord("0"))
        found = digits[1:-1] == 0
        found &= _edges(part, delimiter)[:-2]
        found &= digits[2:] < 10
        # Unless a cell can start after a space, such a zero is inside one, as in a time of day.
        if found.any() and (spaced or (part[:-2][found] != ord(" ")).any()):
            return True
    return False


def count_delimiters(data: Any, delimiter: str) -> int:
    """Those outside quotes."""
    total, quoted = 0, False
    for part in _blocks(data):
        marks = part == ord(delimiter)
        if (quotes := part == ord('"')).any() or quoted:
            inside = np.logical_xor.accumulate(quotes) ^ quoted
            marks, quoted = marks & ~inside, bool(inside[-1])
        total += int(np.count_nonzero(marks))
    return total
