"""Many files as one study: finding them, and joining their rows."""

import glob
import os
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from sojourn.data.cells import stacked
from sojourn.data.labels import folded, in_order
from sojourn.data.table import LINE, ROW, origin_of, with_origin
from sojourn.errors import DataError
from sojourn.notes import CAUTION, Note, added_up, as_note
from sojourn.wording import counted, listed, quoted

Files: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
FILE = "file"  # the column that names each row's file


def listed_files(given: Files, endings: Collection[str]) -> tuple[list[Path], bool, list[str]]:
    """The files, whether they were given as several, and notes on any that a folder also holds."""
    is_list = isinstance(given, Iterable) and not isinstance(given, str | pd.DataFrame)
    names = list(given) if is_list else [given]  # type: ignore[arg-type]
    if not (names and all(isinstance(name, str | os.PathLike) for name in names)):
        raise DataError(
            f"Expected the name of a file, or several, not this {type(given).__name__}."
        )
    paths, others = [], []
    for path in (Path(name).expanduser() for name in names):  # type: ignore[arg-type]
        if path.is_dir() and not any(path.glob("*=*/")):  # those are one Parquet data set
            inside = [p for p in path.iterdir() if not p.name.startswith((".", "~$", "_"))]
            for kinds in ({*endings, ".csv", ".tsv", ".gz"}, {".txt", ".dat"}):  # not a README
                if found := [str(p) for p in inside if p.suffix.lower() in kinds]:
                    break
            others += [p.name for p in inside if str(p) not in found]
        elif not path.exists() and glob.has_magic(str(path)):
            found = list(filter(os.path.isfile, glob.glob(str(path), recursive=True)))
        else:
            paths.append(path)
            continue
        if not found:
            raise DataError(f"Cannot read {path}. No file of data is there.")
        paths, is_list = [*paths, *map(Path, in_order(found))], True
    notes = [f"Did not read {quoted(sorted(others))} in the folder."] if others else []
    return list({path.resolve(): path for path in paths}.values()), is_list, notes


def joined(frames: Sequence[pd.DataFrame], paths: Sequence[Path]) -> pd.DataFrame:
    """The files' rows in turn. Columns are matched by name, and missing where a file lacks them."""
    whole = [os.path.abspath(path) for path in paths]
    root = os.path.commonpath([os.path.dirname(path) for path in whole])
    files = [Path(path).relative_to(root).as_posix() for path in whole]
    notes = [Note(f"Read {counted(len(files), 'file')} as one table.")]
    names: dict[str, str] = {}
    columns: list[dict[str, pd.Series]] = []
    for file, frame in zip(files, frames, strict=True):
        columns.append({})
        for name, cells in frame.items():
            while (key := folded(str(name))) in columns[-1]:
                name = f"{name} (again)"
            names.setdefault(key, str(name))
            columns[-1][key] = cells
        for note in map(as_note, origin_of(frame).notes):
            notes.append(
                note.replace_parts(where=f"{note.where} in {file}" if note.where else file)
            )
    table, uneven = {}, {}
    for key, name in names.items():
        parts = zip(columns, frames, strict=True)
        table[name] = stacked(
            [own[key] if key in own else pd.Series(np.nan, frame.index) for own, frame in parts]
        )
        if lacking := [file for file, own in zip(files, columns, strict=True) if key not in own]:
            uneven[name] = lacking
    if uneven:
        where = listed(dict.fromkeys(file for lacking in uneven.values() for file in lacking), 3)
        text = f"Some files lack {quoted(uneven)}, which is missing in their rows."
        notes.append(Note(text, where=where))
    if empty := [file for file, frame in zip(files, frames, strict=True) if frame.empty]:
        notes.append(Note("Found no rows in {count}.", CAUTION, len(empty), "file", listed(empty)))
    column = f"source {FILE}" if FILE in names else FILE
    codes = np.repeat(np.arange(len(files)), list(map(len, frames)))
    found = pd.DataFrame({**table, column: pd.Categorical.from_codes(codes, pd.Index(files))})
    has_lines = any(frame.index.name == LINE for frame in frames)
    found.index = pd.Index(
        np.concatenate([f.index for f in frames]), name=LINE if has_lines else ROW
    )
    marks = {origin_of(frame).decimal for frame in frames} - {None}
    origin = origin_of(frames[0])._replace(decimal=marks.pop() if len(marks) == 1 else None)
    return with_origin(found, **origin._replace(notes=added_up(notes), file=column)._asdict())
