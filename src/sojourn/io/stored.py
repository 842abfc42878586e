"""Files that store types: workbooks, Parquet, and those of Stata, SPSS and SAS."""

import datetime
import importlib
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sojourn import limits
from sojourn.data.cells import Words, is_code
from sojourn.data.dates import clock_text
from sojourn.data.labels import folded, label, matching
from sojourn.data.numerals import MISSING, decimal_mark
from sojourn.data.table import LINE, ROW, in_pandas
from sojourn.errors import DataError, SojournError
from sojourn.io.grid import Grid, Request
from sojourn.io.header import find_header
from sojourn.notes import CAUTION, Note, option
from sojourn.wording import choices, quoted

STATISTICAL = {
    ".dta": "read_dta",
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".por": "read_por",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
}
_SAS, _SPSS = (".sas7bdat", ".xpt"), (".sav", ".zsav", ".por")
_DURATION = re.compile(r"[DM]?TIME|HHMM|MMSS|HOUR|TOD|NLTIM|(E|B|IS)8601[TL][MZ]")  # in seconds
# The endings, the format, and what a number counts: so many of a unit, from a day.
_DATE_FORMATS: list[tuple[tuple[str, ...], str, Any, int, str]] = [
    ((".dta",), r"%-?t?d", "D", 1, "1960-01-01"),
    ((".dta",), r"%-?t[cC]", "ms", 1, "1960-01-01"),
    ((".dta",), r"%-?tm", "M", 1, "1960-01"),
    ((".dta",), r"%-?tq", "M", 3, "1960-01"),
    ((".dta",), r"%-?th", "M", 6, "1960-01"),
    (_SPSS, r"[AEJS]?DATE|YMDHMS|MOYR|QYR|WKYR", "ms", 1000, "1582-10-14"),
    (
        _SAS,
        r"DATE(TIME|AMPM)|DT(DATE|MONYY|YEAR|YYQC)|MDYAMPM|NLDATM|(E|B|IS)8601D[TNZX]",
        "ms",
        1000,
        "1960-01-01",
    ),
    (
        _SAS,
        r"DATE|MONYY|YY(MM|MON|Q)|MMYY|DDMMYY|MMDDYY|(WORD|WEEK|NL)DAT|JULIAN|(E|B|IS)8601DA",
        "D",
        1,
        "1960-01-01",
    ),
]


@contextmanager
def _library(name: str) -> Iterator[Any]:
    """A library that reads a format, with its failures put in plain words."""
    try:
        module = importlib.import_module(name)
    except ImportError:
        package = name.partition(".")[0]
        raise DataError(f"This format needs a library: pip install {package}") from None
    try:
        yield module
    except (SojournError, MemoryError):
        raise
    except Exception as error:  # each library has its own types for a damaged file
        if "Cell limit exceeded" in str(error):
            raise DataError(
                "A sheet spans more than 100 million cells, the limit. Delete any stray cell far "
                "from the table, or save the sheet as CSV."
            ) from None
        raise DataError(f"It is damaged, or not what its ending says ({error}).") from None


def read_workbook(path: Path, request: Request) -> Grid:
    with _library("python_calamine") as calamine, path.open("rb") as file:
        book = calamine.CalamineWorkbook.from_filelike(file)
        merges = path.suffix.lower() != ".ods"  # calamine cannot see them there
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=merges)
            for name in _sheets(book.sheet_names, request.sheet)
        }
        hidden = {
            sheet.name
            for sheet in book.sheets_metadata
            if sheet.visible != calamine.SheetVisibleEnum.Visible
        }
    heads = {
        name: [list(map(_written, row)) for row in _sheet_rows(sheet, limits.PREAMBLE_LINES)]
        for name, sheet in sorted(sheets.items(), key=lambda sheet: sheet[0] in hidden)
    }
    found = {}
    for name, head in heads.items():
        try:
            found[name] = find_header({name: head}, request.columns)[1]
        except DataError:
            continue
    name, at = next(iter(found.items()), None) or find_header(heads, request.columns)
    others = [other for other in found if other != name]
    choice = f"Read the sheet {name!r}, not {quoted(others)}. To choose, give {option('sheet')}."
    header, rows = heads[name][at], _sheet_rows(sheets[name])
    _fill_merged(rows, sheets[name].merged_cell_ranges if merges else [])
    lines = [i for i in range(at + 1, len(rows)) if rows[i].count("") < len(header)]
    body = [rows[i] for i in lines]
    decimal = request.rules.decimal or decimal_mark(
        {c for row in body for c in row if isinstance(c, str)}
    )
    as_written = list(map(folded, [*request.rules.text, *request.labels]))
    columns: list[Words | pd.Series] = [
        _sheet_column([row[i] for row in body], decimal == "," and folded(title) not in as_written)
        for i, title in enumerate(header)
    ]
    index, notes = (
        pd.Index(lines, dtype=int, name=LINE) + 1,
        [Note(choice, CAUTION)] if others else [],
    )
    return Grid(header, columns, index, decimal or ".", heads[name][:at], [*notes])


def _sheets(names: list[str], sheet: str | int | None) -> list[str]:
    if sheet is None:
        return names
    by_number = {str(i): name for i, name in enumerate(names, start=1)}
    if found := matching(str(sheet), names) or by_number.get(str(sheet)):
        return [found]
    raise DataError(f"There is no sheet {sheet!r}. {choices(str(sheet), names)}")


def _sheet_rows(sheet: Any, most: int | None = None) -> list[list[Any]]:
    return sheet.to_python(skip_empty_area=False, nrows=most, preserve_errors=True)


def _fill_merged(rows: list[list[Any]], ranges: list[Any]) -> None:
    """A cell merged down several rows, as an id often is, belongs to each of them."""
    for (top, left), (bottom, right) in ranges:
        if left == right and rows and left < len(rows[0]):
            for row in rows[top + 1 : bottom + 1]:
                row[left] = rows[top][left]


def _sheet_column(cells: list[Any], comma: bool) -> Words:
    """With a decimal `comma`, stored numbers are written with it too, to read like typed ones."""
    texts = (
        _written(cell).replace(".", ",") if comma and isinstance(cell, float) else _written(cell)
        for cell in cells
    )
    return Words.of(np.fromiter(texts, dtype=object, count=len(cells)))


def _written(cell: Any) -> str:
    """A cell as the same sheet saved as CSV would hold it."""
    cell = getattr(cell, "value", cell)  # of an error, such as #DIV/0!
    if isinstance(cell, datetime.timedelta):
        return clock_text(cell.total_seconds())
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, int | float) and abs(cell) >= 1e15:  # a spreadsheet keeps 15 digits
        return np.format_float_scientific(float(cell), trim="0")
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)


def read_parquet(path: Path, request: Request) -> Grid:
    with _library("pyarrow.dataset"):
        frame = in_pandas(parquet_data_set(path).to_table())
    return _grid(frame, request, {})


def parquet_data_set(path: Path | str) -> Any:
    """A file or a folder, with every column that any file has, and those that name its folders."""
    import pyarrow as pa
    from pyarrow import dataset

    found = dataset.dataset(path, format="parquet", partitioning="hive")
    schemas = [found.schema, *(part.physical_schema for part in found.get_fragments())]
    schema = pa.unify_schemas(schemas, promote_options="permissive")
    return dataset.dataset(path, schema, format="parquet", partitioning="hive")


def read_statistical(path: Path, request: Request) -> Grid:
    ending = path.suffix.lower()
    with _library("pyreadstat") as readstat:
        options = {"encoding": request.encoding} if request.encoding else {}
        # Its own conversion knows few formats, and wraps durations at 24 hours.
        reader = getattr(readstat, STATISTICAL[ending])
        frame, about = reader(str(path), disable_datetime_conversion=True, **options)
        label_sets = about.value_labels
        for catalogue in (path.with_name("formats.sas7bcat"), path.with_suffix(".sas7bcat")):
            if ending in _SAS and catalogue.is_file():
                label_sets |= readstat.read_sas7bcat(str(catalogue), **options)[1].value_labels
    for name, form in about.original_variable_types.items():
        if form and frame[name].dtype.kind in "if":
            coded = is_code(list(map(label, frame[name])), request.rules.codes_for(name), ".")
            frame[name] = _dated(frame[name], coded, form, ending)
    formats = about.variable_to_label.items()
    labels = {name: label_sets[key] for name, key in formats if key in label_sets}
    return _grid(frame, request, {} if request.codes else labels)


def _dated(column: pd.Series, is_missing: np.ndarray, form: str, ending: str) -> pd.Series:
    """Numbers as dates or clock times, if their format says that they are."""
    if _DURATION.match(form):
        return column.mask(is_missing).map(clock_text, na_action="ignore")
    for endings, pattern, unit, size, zero in _DATE_FORMATS:
        if ending in endings and re.match(pattern, form):
            steps = (column.mask(is_missing).to_numpy(dtype=float) * size).round()
            days = np.datetime64(zero, unit) + steps.astype(f"timedelta64[{unit}]")
            return pd.Series(days.astype("datetime64[ms]"))
    return column


def _grid(frame: pd.DataFrame, request: Request, labels: Mapping[Any, Any]) -> Grid:
    header = [str(name) for name in frame.columns]
    find_header({"": [header]}, request.columns)
    columns = [_labelled(cells, labels.get(name), request) for name, cells in frame.items()]
    return Grid(header, columns, pd.RangeIndex(1, len(frame) + 1, name=ROW))


def _labelled(
    column: pd.Series, labels: Mapping[Any, str] | None, request: Request
) -> Words | pd.Series:
    """Labels for codes: categories in the order of the codes, if every code has a label."""
    if not labels:
        return column
    codes, values = pd.factorize(column, sort=True)
    uses = Counter(labels[value].strip() for value in values if value in labels)
    if not uses:
        return column
    declared = request.rules.codes_for(str(column.name))
    blank = declared | MISSING - request.rules.not_missing - {""}
    texts, complete = [], True
    for value in values.tolist():
        text = labels.get(value, "").strip()
        if label(value) in declared or text in blank:
            text = ""
        elif not text:
            text, complete = label(value), False
        elif uses[text] > 1:
            text = f"{text} ({label(value)})"
        texts.append(text)
    if not complete or not any(texts):
        return Words(codes, texts)
    levels = pd.Index(dict.fromkeys(filter(None, texts)))
    return pd.Series(pd.Categorical.from_codes(levels.get_indexer([*texts, ""])[codes], levels))
