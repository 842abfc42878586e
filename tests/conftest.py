import pytest


@pytest.fixture
def saved(tmp_path):
    def save(content, name="visits.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save
