from itertools import pairwise

import numpy as np
import pytest
from click.testing import CliRunner

import sojourn as sj
from sojourn.cli import main

AWKWARD = [
    "<script>document.title='ran'</script>",
    "$x_1$",
    "=1+1",
    "50% & more",
    "Хроническая болезнь почек",
    "慢性腎臓病ステージ三",
    "מצב קשה",
    "Unemployed for more than twelve months and not actively seeking any work",
    "_under\\score{x}",
    "a|b*c",
    "$\\frac{",
    "dead",
]


@pytest.fixture(scope="session")
def awkward():
    """A report on twelve states whose labels mean something to HTML, LaTeX or a spreadsheet."""
    moves = list(pairwise(AWKWARD))
    process = sj.ContinuousProcess(dict.fromkeys(moves, 0.5))
    start = dict.fromkeys(AWKWARD[:-1], 1 / 11)
    panel = sj.Panel(process.simulate(300, np.arange(5.0), start=start, seed=1))
    return sj.build_report(sj.MultiState(moves).fit(panel), checks=False), AWKWARD


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run the command in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return lambda *words: CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
