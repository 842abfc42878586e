"""What a page is made of, and the rule that one part's failure spares the rest."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from sojourn.errors import SojournError
from sojourn.report.figures import Figure
from sojourn.report.tables import TableBlock, heading
from sojourn.summary import Summary, fact


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Paragraph:
    text: str


@dataclass(frozen=True)
class Code:
    text: str


@dataclass(frozen=True)
class Notes:
    texts: tuple[str, ...]


@dataclass(frozen=True)
class Facts:
    texts: dict[str, str]

    @classmethod
    def of(cls, values: dict[str, Any]) -> "Facts":
        return cls({heading(name): fact(value, name) for name, value in values.items()})


@dataclass(frozen=True)
class Finding:
    """Sentences on a result, and a list of more. Whichever section makes it, it opens the page."""

    name: str
    text: str
    items: tuple[str, ...] = ()


@dataclass(frozen=True)
class Concern:
    """A problem or a failed check, with its remedy. It is listed after the findings."""

    name: str
    text: str


@dataclass(frozen=True)
class Passed:
    """A check that did not reject the model."""

    name: str


@dataclass(frozen=True)
class Method:
    """A sentence for the methods. It follows the work, so that only what was done is claimed."""

    text: str


@dataclass(frozen=True)
class Omitted:
    name: str
    reason: str
    is_fault: bool = False  # of the program, not a limit of the model or data


ForElsewhere = Finding | Concern | Passed | Method
Block = Heading | Paragraph | Code | Notes | Facts | Omitted | TableBlock | Figure | ForElsewhere
Blocks = Iterator[Block]


def attempted(name: str, make: Callable[..., Iterable[Block]], *arguments: Any) -> Blocks:
    """The blocks of `make`, and if it fails the reason. `name` is what it would have shown."""
    try:
        yield from make(*arguments)
    except SojournError as error:
        yield Omitted(name, str(error))
    except Exception as error:  # a long analysis should not be lost to one figure
        reason = f"This is a fault in sojourn, not in the data ({type(error).__name__}: {error})."
        yield Omitted(name, reason, is_fault=True)


def drawn(caption: str, plot: Callable[..., Any], *arguments: Any) -> Blocks:
    """The figure that `plot` draws, or the reason that it cannot."""
    name = caption.partition(". ")[0].rstrip(".")
    return attempted(name, lambda: [Figure.of(caption, plot(*arguments))])


def laid_out(summary: Summary) -> Blocks:
    """Any result of the library, under its title."""
    yield Heading(summary.title)
    yield Facts.of(summary.facts)
    for caption, frame in summary.tables.items():
        yield TableBlock(summary.title if caption == "Details" else caption, frame)
    yield Notes((*summary.problems, *summary.notes))
