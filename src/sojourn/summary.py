"""A result laid out for reading, in a terminal or a notebook."""

import html
import math
import numbers
import textwrap
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from sojourn.notes import as_note

_LINE_WIDTH = 100


def cell(value: Any, column: object = "") -> str:
    """A table's cell as text: four significant digits, and blank if missing."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, numbers.Integral):
        return f"{value:,}"
    if not isinstance(value, float):
        return "" if value is None else str(value)
    if math.isnan(value):
        return ""
    if str(column).endswith("pvalue"):
        return "<0.0001" if value < 1e-4 else f"{value:.4f}"
    if value == 0 or math.isinf(value):
        return f"{abs(value) if value == 0 else value:g}"
    return f"{value:,.1f}" if 999.95 <= abs(value) < 1e9 else f"{value:#.4g}"


def fact(value: Any, name: str = "") -> str:
    """A headline figure as text, with the decimals that a log-likelihood needs."""
    if isinstance(value, float) and abs(value) >= 1:
        return f"{value:,.0f}" if value.is_integer() else f"{value:,.3f}"
    return cell(value, name)


class Summary(str):
    """Text that also keeps its parts: `title`, `facts`, `tables`, `problems` and `notes`.

    Tables are shown without their index. A notebook shows the same parts as HTML.
    """

    title: str  # type: ignore[assignment]
    facts: dict[str, Any]
    tables: dict[str, pd.DataFrame]
    problems: tuple[str, ...]
    notes: tuple[str, ...]

    def __new__(
        cls,
        title: str,
        facts: Mapping[str, Any] | None = None,
        tables: Mapping[str, pd.DataFrame] | None = None,
        problems: Sequence[str] = (),
        notes: Sequence[str] = (),
    ) -> "Summary":
        facts = dict(facts or {})
        tables = {name: table for name, table in (tables or {}).items() if len(table)}

        pad = max(map(len, facts), default=0)
        blocks = ["\n".join([title, *(f"  {k:<{pad}}  {fact(v, k)}" for k, v in facts.items())])]
        blocks += [f"{name}\n{_table_text(table)}" for name, table in tables.items()]
        for heading, items in (("Problems", _said_once(problems)), ("Notes", notes)):
            if items:
                blocks.append("\n".join([heading, *map(_bullet, items)]))
        summary = super().__new__(cls, "\n\n".join(blocks))
        summary.title, summary.facts, summary.tables = title, facts, tables
        summary.problems, summary.notes = tuple(problems), tuple(notes)
        return summary

    def __getnewargs__(self) -> Any:
        return self.title, self.facts, self.tables, self.problems, self.notes

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        def tag(name: str, *texts: str) -> str:
            return "".join(f"<{name}>{html.escape(text)}</{name}>" for text in texts)

        facts = "".join(
            f"<tr>{tag('th', k)}{tag('td', fact(v, k))}</tr>" for k, v in self.facts.items()
        )
        parts = [tag("h3", self.title), f"<table>{facts}</table>"]
        for name, table in self.tables.items():
            header, *rows = zip(*_columns_as_text(table), strict=True)
            body = "".join(f"<tr>{tag('td', *row)}</tr>" for row in rows)
            parts += [tag("h4", name), f"<table><tr>{tag('th', *header)}</tr>{body}</table>"]
        for heading, items in (("Problems", self.problems), ("Notes", self.notes)):
            if items:
                parts += [tag("h4", heading), f"<ul>{tag('li', *items)}</ul>"]
        # The class stops a notebook from reading $ in a label as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _columns_as_text(table: pd.DataFrame) -> list[list[str]]:
    return [
        [str(name), *(cell(v, name) for v in column.tolist())] for name, column in table.items()
    ]


def _width(character: str) -> int:
    if unicodedata.category(character) in ("Mn", "Me", "Cf"):
        return 0
    return 1 + (unicodedata.east_asian_width(character) in "WF")


def _table_text(table: pd.DataFrame) -> str:
    columns = []
    for texts, dtype in zip(_columns_as_text(table), table.dtypes, strict=True):
        widths = [len(t) if t.isascii() else sum(map(_width, t)) for t in texts]
        widest = max(widths)
        gaps = [" " * (widest - width) for width in widths]
        right = dtype.kind in "iuf"
        columns.append([g + t if right else t + g for g, t in zip(gaps, texts, strict=True)])
    return "\n".join(("  " + "  ".join(row)).rstrip() for row in zip(*columns, strict=True))


def _said_once(problems: Sequence[str]) -> list[str]:
    """A remedy that several problems share is said once."""
    groups: dict[str, list[str]] = {}
    for note in map(as_note, problems):
        groups.setdefault(note.advice, []).append(note.finding)
    items = []
    for advice, findings in groups.items():
        if len(findings) > 1 and advice:
            items += [*findings, f"For each of the {len(findings)} above: {advice}"]
        else:
            items += [f"{finding} {advice}".strip() for finding in findings]
    return items


def _bullet(text: str) -> str:
    return textwrap.fill(
        text,
        _LINE_WIDTH,
        initial_indent="  - ",
        subsequent_indent="    ",
        break_long_words=False,
        break_on_hyphens=False,
    )
