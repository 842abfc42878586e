"""A plot as SVG inside the page, and as SVG, PNG and PDF files."""

import io
import re
import sys
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np

from sojourn.notes import foreign_warnings, warn

FORMATS = ("svg", "png", "pdf")
_LARGEST_SVG = 400_000  # bytes; past this the marks become an image, and only text stays vector
_UNDATED = {
    "svg": dict.fromkeys(["Creator", "Date", "Format", "Type"]),
    "pdf": {"CreationDate": None},
}
_SETTINGS: Any = {
    "svg.fonttype": "none",  # the reader's fonts then draw any script
    "svg.hashsalt": "sojourn",
    "pdf.fonttype": 42,  # journals refuse Type 3
}
_NO_GLYPH = r"Glyph \d+ .*missing|Matplotlib currently does not support"


@dataclass(frozen=True, eq=False)
class Figure:
    caption: str
    figure: Any
    svg: bytes

    @classmethod
    def of(cls, caption: str, axes: Any) -> "Figure":
        figure = np.ravel(axes)[0].figure
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            pyplot.close(figure)  # or a notebook would show it beside the page
        if len(svg := _saved(figure, "svg")[0]) > _LARGEST_SVG:
            for ax in figure.axes:
                ax.set_rasterization_zorder(2.1)
            svg = _saved(figure, "svg")[0]
        return cls(caption, figure, svg)

    def inline(self, prefix: str) -> str:
        """The `<svg>` element, with ids that start with `prefix` since a page has many."""
        svg = self.svg.decode()
        svg = re.sub(r"<style.*?</style>", "", svg[svg.index("<svg") :], count=1, flags=re.DOTALL)

        def own(tag: re.Match[str]) -> str:
            text = re.sub(r' xmlns(:\w+)?="[^"]*"', "", tag[0])
            return re.sub(r'( id="|href="#|url\(#)', rf"\g<1>{prefix}-", text)

        return re.sub(r"<[^>]*>", own, svg)

    def content(self, format: str) -> bytes:
        if format == "svg":
            return self.svg
        content, is_complete = _saved(self.figure, format)
        if not is_complete:
            warn(
                "No installed font has every character of the labels, so PNG and PDF figures "
                "show boxes. Install a font such as Noto Sans, or use the SVG files."
            )
        return content


def _saved(figure: Any, format: str) -> tuple[bytes, bool]:
    """The file's bytes, and whether the installed fonts had every character."""
    content = io.BytesIO()
    with matplotlib.rc_context(_SETTINGS), foreign_warnings() as caught:
        dpi = 300 if format == "png" else 200
        figure.savefig(content, format=format, dpi=dpi, metadata=_UNDATED.get(format))
    return content.getvalue(), not any(re.match(_NO_GLYPH, str(w.message)) for w in caught)
