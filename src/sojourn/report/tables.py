"""A table as it is read on the page, and as CSV, Markdown and LaTeX. Labels stay text in each."""

import csv
import io
import itertools
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import pandas as pd

from sojourn.results.increments import per_words
from sojourn.results.words import one_line
from sojourn.summary import cell

_HEADERS = {"se": "SE", "pvalue": "p-value", "adjusted pvalue": "adjusted p-value", "aic": "AIC"}
_HEADERS |= {"loglik": "log-likelihood", "delta_aic": "AIC above best", "n_params": "parameters"}
_WIDEST_HEADER = 70  # characters, past which a matrix's columns are numbered
_LONGEST_TABULAR = 36  # lines that fit on a page of LaTeX
_WIDEST_LATEX = 72  # characters that fit across one
_WIDEST_CELL = 26  # past which a label wraps
_LATEX = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "[": "{[}",  # these two would be arguments of the \\ before them
    "*": "{*}",
    "→": r"$\rightarrow$",
    "∞": r"$\infty$",
    "\N{MINUS SIGN}": "$-$",
    "\N{LEFT-TO-RIGHT MARK}": "",
}


class Column(NamedTuple):
    header: str
    cells: list[str]
    is_numeric: bool


@dataclass(frozen=True, eq=False)
class TableBlock:
    """`frame` holds the numbers in full. For reading, each value of `across` gets a column, named
    by `header`; or the texts of `shown` stand for it. A folded table opens on a click.
    """

    caption: str
    frame: pd.DataFrame
    across: str | None = None
    header: Callable[[Any], str] = str
    shown: pd.DataFrame | None = None
    is_folded: bool = False

    @cached_property
    def columns(self) -> list[Column]:
        """Rounded for reading, with each pair of limits in one cell and no empty column."""
        frame = self.frame if self.shown is None else self.shown
        if self.across is not None:
            return _spread(frame, self.across, self.header)
        if "per" in frame and "term" in frame:
            terms = list(map(per_words, frame["term"], frame["per"]))
            frame = frame.assign(term=terms).drop(columns="per")
        if list(frame.columns[1:]) == frame.iloc[:, 0].tolist():
            return _matrix(frame)
        columns = []
        for name, values in frame.items():
            if name == "lower" and "upper" in frame:
                columns.append(Column("95% CI", _limits(frame), True))
            elif not (name == "upper" and "lower" in frame):
                columns.append(_column(heading(name) if self.shown is None else str(name), values))
        return [column for column in columns if any(column.cells)]

    @property
    def rows(self) -> list[tuple[str, ...]]:
        return list(zip(*(column.cells for column in self.columns), strict=True))

    def csv(self) -> str:
        """Long and unrounded, with the byte-order mark by which Excel knows UTF-8."""
        return "\N{BYTE ORDER MARK}" + csv_text(self.frame)

    def markdown(self) -> str:
        header, *rows = (list(map(_markdown, row)) for row in [self._headers, *self.rows])
        rule = ["--:" if column.is_numeric else ":--" for column in self.columns]
        lines = [f"| {' | '.join(row)} |" for row in [header, rule, *rows]]
        return "\n".join([f"Table: {_markdown(self.caption)}", "", *lines, ""])

    def latex(self) -> str:
        """For the booktabs package; graphicx if it is wide, and longtable if it is long."""
        header, *rows = (" & ".join(map(_latex, r)) + r" \\" for r in [self._headers, *self.rows])
        widths = [max(map(len, [column.header, *column.cells])) for column in self.columns]
        is_wide = sum(min(width, _WIDEST_CELL) + 2 for width in widths) > _WIDEST_LATEX
        lines = sum(1 + max(map(len, row)) // _WIDEST_CELL for row in self.rows)
        is_long = lines > _LONGEST_TABULAR
        # A long table cannot be scaled to the page, so its widest cells wrap.
        share = f"p{{{0.75 / len(widths):.2f}\\linewidth}}"
        alignment = "".join(
            share
            if is_wide and is_long and width > 14
            else r"p{12em}"
            if width > _WIDEST_CELL
            else "lr"[column.is_numeric]
            for column, width in zip(self.columns, widths, strict=True)
        )
        caption, head = rf"\caption{{{_latex(self.caption)}}}", [r"\toprule", header, r"\midrule"]
        if is_long:
            opening = [r"\begingroup\scriptsize\setlength{\tabcolsep}{3pt}"] * is_wide
            opening += [
                rf"\begin{{longtable}}{{{alignment}}}",
                caption + r" \\",
                *head,
                r"\endhead",
            ]
            closing = [r"\end{longtable}", *[r"\endgroup"] * is_wide]
        else:
            opening = [r"\begin{table}", r"\centering", caption]
            opening += [r"\resizebox{\linewidth}{!}{%"] * is_wide
            opening += [rf"\begin{{tabular}}{{{alignment}}}", *head]
            closing = [r"\end{tabular}}" if is_wide else r"\end{tabular}", r"\end{table}"]
        return "\n".join([*opening, *rows, r"\bottomrule", *closing, ""])

    @property
    def _headers(self) -> tuple[str, ...]:
        return tuple(column.header for column in self.columns)


def heading(name: object) -> str:
    """The name of a column or a fact, for a reader."""
    return _HEADERS.get(str(name), str(name).replace("_", " "))


def csv_text(frame: pd.DataFrame) -> str:
    """A frame without its index as CSV, unrounded, with no cell that a spreadsheet would run."""
    content = io.StringIO()
    rows = itertools.chain([frame.columns], frame.itertuples(index=False, name=None))
    csv.writer(content, lineterminator="\n").writerows(map(_inert, row) for row in rows)
    return content.getvalue()


def _number(value: Any, name: object = "") -> str:
    text = cell(value, name).replace("inf", "∞")
    return re.sub("^-", "\N{MINUS SIGN}", text)


def _column(header: str, values: pd.Series) -> Column:
    if values.dtype.kind not in "iuf":
        return Column(header, [one_line(value) for value in values.tolist()], False)
    present = values.dropna()
    if not str(values.name).endswith("pvalue") and (present % 1 == 0).all():
        cells = [_number(int(v) if abs(v) < 1e15 else v) for v in values.tolist()]
        return Column(header, cells, True)
    return Column(header, [_number(value, values.name) for value in values.tolist()], True)


def _limits(frame: pd.DataFrame, number: Any = _number) -> list[str]:
    return [
        ""
        if math.isnan(low) and math.isnan(high)
        else f"{number(low) or '?'} to {number(high) or '?'}"
        for low, high in zip(frame["lower"].tolist(), frame["upper"].tolist(), strict=True)
    ]


def _matrix(frame: pd.DataFrame) -> list[Column]:
    names = [one_line(name) for name in frame.columns[1:]]
    headers = names
    if sum(map(len, names)) > _WIDEST_HEADER:
        headers = [f"({number})" for number in range(1, len(names) + 1)]
        names = [f"{header} {name}" for header, name in zip(headers, names, strict=True)]
    body = [_column(header, frame.iloc[:, i + 1].rename("")) for i, header in enumerate(headers)]
    return [Column(str(frame.columns[0]), names, False), *body]


def _spread(frame: pd.DataFrame, across: str, header: Callable[[Any], str]) -> list[Column]:
    """Every value of `across` has the same rows in the same order, as in a prediction."""
    largest = frame["estimate"].abs().max()
    decimals = 3 if largest < 2 else 2 if largest < 20 else 1 if largest < 200 else 0
    if 0 < frame["estimate"].abs().replace(0, math.nan).median() < 0.01:
        decimals = 4

    def number(value: float) -> str:
        if not math.isfinite(value):
            return _number(value)
        return f"{value:z,.{decimals}f}".replace("-", "\N{MINUS SIGN}")

    groups = list(frame.groupby(across, sort=False))
    names = groups[0][1].drop(columns=[across, "estimate", "lower", "upper"])
    columns = [_column(str(name), values) for name, values in names.items()]
    for value, rows in groups:
        cells = [
            number(estimate) + (f" ({limits})" if bool(limits) and not is_certain else "")
            for estimate, limits, is_certain in zip(
                rows["estimate"], _limits(rows, number), rows["lower"] == rows["upper"], strict=True
            )
        ]
        columns.append(Column(one_line(header(value)), cells, True))
    return columns


def _inert(value: Any) -> Any:
    """A cell that no spreadsheet will run as a formula."""
    if not isinstance(value, str):
        return "" if pd.isna(value) else value
    is_formula = re.match(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]", value)
    return "'" + value if is_formula and not re.fullmatch(r"-\d+(\.\d+)?", value) else value


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|~$&^@{}])", r"\\\1", " ".join(text.split()))


def _latex(text: str) -> str:
    escaped = "".join(_LATEX.get(character, character) for character in " ".join(text.split()))
    return re.sub("-(?=-)", "-{}", escaped)
