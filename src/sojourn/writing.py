"""Writing a file whole or not at all."""

import os
import secrets
import shutil
from pathlib import Path

from sojourn.errors import SojournError


def write_atomically(path: str | os.PathLike[str], content: str | bytes) -> None:
    """A file that is replaced keeps its permissions, and a link keeps pointing to it."""
    target = Path(os.path.realpath(path))
    partial = target.parent / f".{secrets.token_hex(8)}.partial"
    try:
        with partial.open("xb") as file:
            if target.exists():
                shutil.copymode(target, partial)
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise SojournError(f"Cannot write {path}: {error.strerror}.") from None
    finally:
        if partial.exists():
            partial.unlink()
