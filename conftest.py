import sys

import pytest


@pytest.fixture(autouse=True)
def _close_figures():
    """Once pyplot is imported it keeps every figure, those of the docstrings' examples too."""
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")
