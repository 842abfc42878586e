"""Users' labels stay text in every format."""

import csv
import io
import shutil
import subprocess
import warnings
from itertools import combinations
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import sojourn as sj
from sojourn.report.tables import TableBlock

LABELS = ["=1+1", "@x", "-2", "50% & $x_1$", "a|b", "[c] \\d{e} ~^#", "<b>", "*"]
TABLE = TableBlock(
    "Rates at 50%",
    pd.DataFrame({"state": LABELS, "estimate": -1 / 3, "lower": -np.inf, "upper": 0.123456}),
)


def test_csv_is_unrounded_and_holds_no_formula():
    _, *rows = csv.reader(io.StringIO(TABLE.csv()))
    assert [row[0] for row in rows] == ["'=1+1", "'@x", *LABELS[2:]]
    assert {float(row[1]) for row in rows} == {-1 / 3}


def test_markdown_and_latex_escape_labels():
    assert r"| a\|b |" in TABLE.markdown()
    assert r"| \<b\> |" in TABLE.markdown()
    assert r"50\% \& \$x\_1\$ & $-$0.3333 & $-$$\infty$ to 0.1235 \\" in TABLE.latex()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not on the PATH")
def test_latex_compiles_within_the_margins(tmp_path):
    wide = TABLE.frame.assign(**dict.fromkeys("abcd", "many words in one cell"))
    tables = [TABLE, TableBlock("Wide", wide), TableBlock("Long", pd.concat([wide] * 8))]
    (tmp_path / "t.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,graphicx,longtable}\begin{document}"
        + "".join(table.latex() for table in tables)
        + r"\end{document}"
    )
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "t.tex"],
        cwd=tmp_path,
        input="",
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout
    assert "Overfull" not in done.stdout


def test_every_table_and_figure_is_exported(awkward, tmp_path):
    report, _ = awkward
    with warnings.catch_warnings(action="ignore", category=sj.SojournWarning):  # about fonts
        paths = report.export(tmp_path / "out")
    assert sorted(paths) == sorted((tmp_path / "out").iterdir())
    assert len(paths) == 3 * (len(report.tables) + len(report.figures))
    openings = {".png": b"\x89PNG", ".pdf": b"%PDF", ".svg": b"<?xml"}
    assert all(path.read_bytes().startswith(openings.get(path.suffix, b"")) for path in paths)
    diagram = ElementTree.parse(next(path for path in paths if path.suffix == ".svg"))
    assert {"$x_1$", "=1+1", "50% & more", "$\\frac{"} <= set(diagram.getroot().itertext())


@pytest.mark.parametrize("size", [3, 4, 5])
def test_no_number_in_a_full_diagram_hides_another(size):
    names = list("abcde")[:size]
    ax = sj.plot_diagram(pd.DataFrame(0.000531 * (1 - np.eye(size)), names, names))
    ax.figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in ax.texts if text.get_text()]
    assert len(boxes) == size**2
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
