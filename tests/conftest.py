import os

import pytest

# Some tests compare bits, and NumPy's rounding is not that of a compiled kernel.
os.environ.setdefault("SOJOURN_COMPILE", "1")


@pytest.fixture(autouse=True)
def _in_this_process(monkeypatch):
    """Whether simulations go to other processes would depend on the tests that came before."""
    monkeypatch.setattr("sojourn.estimation.replicating._PATIENCE", float("inf"))


@pytest.fixture
def saved(tmp_path):
    def save(content, name="visits.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save
