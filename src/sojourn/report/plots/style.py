"""What all plots share: axes, colours, and labels that stay text."""

import sys
import textwrap
import unicodedata
from collections.abc import Iterable
from functools import cache
from typing import Any

from matplotlib import font_manager, rcParams
from matplotlib.figure import Figure
from matplotlib.text import Text

INK, MUTED, FAINT = "#222222", "#777777", "#dddddd"

# Okabe and Ito's colours, then Tol's: both sets were chosen for colour-blind readers.
_PALETTE = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#555555", "#f0e442"),
    *("#332288", "#999933", "#882255", "#44aa99", "#ddcc77", "#aa4499", "#117733", "#88ccee"),
    *("#cc6677", "#bbbbbb", "#663333", "#000000"),
)
_DASHES = ("-", "--", "-.", ":")
_WIDE_FONTS = (
    *("Noto Sans", "Arial Unicode", "PingFang", "Hiragino Sans", "Microsoft YaHei"),
    *("Yu Gothic", "Malgun Gothic", "Nirmala UI", "WenQuanYi", "Droid Sans Fallback"),
)


def new_figure(size: tuple[float, float] = (6.4, 4.0)) -> Any:
    """A figure that needs no screen. If pyplot is in use it owns the figure, so `show` works."""
    pyplot = sys.modules.get("matplotlib.pyplot")
    return (pyplot.figure if pyplot else Figure)(figsize=size, layout="constrained")


def axes(ax: Any = None, size: tuple[float, float] = (6.4, 4.0)) -> Any:
    """`ax` itself, or if it is None the axes of a new figure of `size` inches."""
    if ax is None:
        ax = new_figure(size).add_subplot()
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def grid(count: int, columns: int, size: tuple[float, float]) -> list[Any]:
    """`count` axes in rows of `columns`, on a new figure of `size` inches."""
    figure = new_figure(size)
    panels = [figure.add_subplot(-(-count // columns), columns, i + 1) for i in range(count)]
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
    return panels


def colours(count: int) -> list[str]:
    """A colour for each state. They repeat after 20."""
    return [_PALETTE[i % len(_PALETTE)] for i in range(count)]


def dashes(count: int) -> list[str]:
    """A line style for each state, since colour alone separates only about eight."""
    return [_DASHES[i // 8 % len(_DASHES)] for i in range(count)]


def text(label: object, width: int = 24, lines: int = 3) -> str:
    """A user's label, wrapped to `width` characters and escaped so that `$` is not mathematics."""
    plain = "".join(" " if unicodedata.category(c) == "Cc" else c for c in str(label))
    if any(unicodedata.east_asian_width(c) in "WF" for c in plain):
        width = max(width // 2, 2)
    rows = textwrap.wrap(plain, width)
    if len(rows) > lines:  # keep the end, which is often what tells two long labels apart
        rows = [*rows[: lines - 1], "…" + plain[1 - width :]]
    return "\n".join(rows).replace("$", r"\$")


def legend(ax: Any, handles: Iterable[Any], labels: Iterable[object], **options: Any) -> Any:
    """A legend of users' labels, to the right of the axes unless `options` say otherwise."""
    names = [text(label) for label in labels]
    rows = sum(name.count("\n") + 1 for name in names)
    place = {"loc": "upper left", "bbox_to_anchor": (1.01, 1.0)} if "loc" not in options else {}
    options = {"frameon": False, "fontsize": "small", "ncols": -(-rows // 20) or 1} | options
    # Labels are set afterwards, as matplotlib hides any that starts with an underscore.
    drawn = ax.legend(list(handles), [" "] * len(names), **place, **options)
    for entry, name in zip(drawn.get_texts(), names, strict=True):
        entry.set_text(name)
    return drawn


def finish(ax: Any, title: object = None, xlabel: object = None, ylabel: object = None) -> Any:
    """Set the titles that are given, find fonts for non-Latin text, and return the axes."""
    if title is not None:
        ax.set_title(text(title, 70, 2), loc="left", fontsize="medium")
    if xlabel is not None:
        ax.set_xlabel(text(xlabel, 70, 2))
    if ylabel is not None:
        ax.set_ylabel(text(ylabel, 40, 2))
    for item in ax.findobj(Text):
        if any(c.isalnum() and ord(c) > 0x52F for c in item.get_text()):  # past Cyrillic
            item.set_fontfamily([*rcParams["font.family"], *_fallback_fonts()])
    return ax


@cache
def _fallback_fonts() -> list[str]:
    installed = {font.name for font in font_manager.fontManager.ttflist}
    return sorted(name for name in installed if name.startswith(_WIDE_FONTS))
