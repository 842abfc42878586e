"""What a fit remembers of its data: counts and a checksum, and no subject's rows."""

import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from sojourn.data.intervals import Intervals
from sojourn.data.weights import Weighted
from sojourn.notes import LEFT_OUT, Note, as_note


@dataclass(frozen=True)
class Sample:
    """Counts of what was fitted, and notes on how the rows were read and which were left out."""

    n_subjects: int
    n_obs: int
    unit: str  # what n_obs counts, in the plural
    responses: int  # the `checksum` of all that the likelihood explains
    notes: tuple[str, ...] = ()
    weights: Weighted | None = None
    design: int = 0  # a checksum of any survey design, over the whole file

    def __post_init__(self) -> None:
        object.__setattr__(self, "notes", tuple(dict.fromkeys(map(as_note, self.notes))))

    @property
    def dropped(self) -> tuple[Note, ...]:
        return tuple(note for note in map(as_note, self.notes) if note.kind == LEFT_OUT)


def checksum(*arrays: np.ndarray, previous: int = 0) -> int:
    """Equal for two fits only if their log-likelihoods are of the same observations."""
    for array in arrays:
        if array.dtype.kind == "f":  # the last digits may not survive a text file
            with np.errstate(over="ignore"):
                array = array.astype(np.float32, copy=False)
        previous = zlib.crc32(np.ascontiguousarray(array).data, previous)
    return previous


def canonical(codes: np.ndarray, labels: tuple[str, ...]) -> np.ndarray:
    """Codes that do not depend on the order or case in which a model lists its states."""
    names = [zlib.crc32(name.casefold().encode()) for name in labels]
    return np.array(names, dtype=np.uint32)[codes]


def responses(
    kept: Intervals,
    types: np.ndarray | None = None,
    shown: np.ndarray | None = None,
    begin: Any = None,
) -> int:
    """The checksum of some intervals, by default all, alike for every model of them."""
    begin = kept.begin if begin is None else begin
    shown, labels = kept.shown if shown is None else shown, (*kept.scheme.labels, "", "", "")
    clock = kept.panel.times if kept.wave is None else kept.wave * (kept.clock.step or 1.0)
    first, last = (canonical(shown[at], labels) for at in (begin, begin + 1))
    types = np.zeros(len(begin), dtype=np.int8) if types is None else types
    return checksum(clock[begin + 1] - clock[begin], first, last, types)
