"""A finished report, and the files that it is written to."""

import html
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2

from sojourn.errors import SojournError
from sojourn.report.blocks import Block, Concern, Finding, Omitted
from sojourn.report.figures import FORMATS, Figure
from sojourn.report.tables import TableBlock
from sojourn.wording import counted
from sojourn.writing import write_atomically

MOST_ROWS = 200  # of a table on the page; its files have all

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("sojourn.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)

_TEMPLATES.filters["kind"] = lambda block: type(block).__name__


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """`sections` holds the blocks under each heading. No method writes over one of `inputs`."""

    title: str
    subtitle: str
    sections: dict[str, list[Block]]
    inputs: tuple[Path, ...] = ()

    def __repr__(self) -> str:
        tables, figures = counted(len(self.tables), "table"), counted(len(self.figures), "figure")
        return f"<Report: {self.title}; {tables}, {figures}>"

    def _repr_html_(self) -> str:
        # In a frame, so that the page's styles and the notebook's stay apart.
        style = "width: 100%; height: 80vh; border: 0"
        return f'<iframe sandbox style="{style}" srcdoc="{html.escape(self.html())}"></iframe>'

    def _blocks(self, kind: type) -> list[Any]:
        return [b for blocks in self.sections.values() for b in blocks if isinstance(b, kind)]

    @property
    def tables(self) -> list[TableBlock]:
        """In the page's order. Each has `caption`, `frame`, `csv()`, `markdown()` and `latex()`."""
        return self._blocks(TableBlock)

    @property
    def figures(self) -> list[Figure]:
        """In the page's order. Each has `caption`, and `figure` for matplotlib."""
        return self._blocks(Figure)

    @property
    def findings(self) -> list[str]:
        """The sentences that open the page, a paragraph or an item of a list each."""
        return [text for own in self._blocks(Finding) for text in (own.text, *own.items) if text]

    @property
    def concerns(self) -> list[Concern]:
        """The fit's problems and the checks that it failed, each with `name` and `text`."""
        return self._blocks(Concern)

    @property
    def omitted(self) -> list[Omitted]:
        """What could not be computed, each with `name` and `reason`."""
        return self._blocks(Omitted)

    def html(self) -> str:
        """The whole page, which refers to no other file and runs no script."""
        return _TEMPLATES.get_template("page.html").render(report=self, most_rows=MOST_ROWS)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page, whole or not at all.

        Parameters
        ----------
        path
            The file.
        """
        check_page_path(Path(path), self.inputs)
        write_atomically(path, self.html().encode(errors="replace"))

    def export(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Write each table as CSV, Markdown and LaTeX, and each figure as SVG, PNG and PDF.

        Parameters
        ----------
        folder
            Where the files go.
        """
        contents: dict[str, str | bytes] = {}
        for number, table in enumerate(self.tables, 1):
            texts = {"csv": table.csv(), "md": table.markdown(), "tex": table.latex()}
            stem = _stem("table", number, table.caption)
            contents |= {f"{stem}.{ending}": text for ending, text in texts.items()}
        for number, figure in enumerate(self.figures, 1):
            stem = _stem("figure", number, figure.caption)
            contents |= {f"{stem}.{ending}": figure.content(ending) for ending in FORMATS}
        paths = [Path(folder, name) for name in contents]
        for path in paths:
            _refuse_input(path, self.inputs)
        try:
            Path(folder).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise SojournError(f"Cannot make the folder {folder}: {error.strerror}.") from None
        for path in paths:
            write_atomically(path, contents[path.name])
        return paths


def check_page_path(path: Path, inputs: Iterable[Path]) -> None:
    """Refuse a name that the page should not, or cannot, be written to."""
    _refuse_input(path, inputs)
    if path.suffix.lower() not in (".html", ".htm"):
        raise SojournError(
            f"A report's name should end in .html, unlike {path}. For a PDF, print the page."
        )
    if not path.parent.is_dir():
        raise SojournError(f"Cannot write {path}: there is no folder {path.parent}.")


def _refuse_input(path: Path, inputs: Iterable[Path]) -> None:
    if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
        raise SojournError(f"{path} is an input. Choose another name for the output.")


def _stem(kind: str, number: int, caption: str) -> str:
    words = re.findall("[a-z0-9]+", re.split("[.,:]", caption)[0].lower())
    return "-".join([kind, f"{number:02}", *words[:6]])[:60]
