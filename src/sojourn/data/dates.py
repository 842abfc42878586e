"""Dates and clock times as people write them."""

import datetime
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

ORDERS = ("dmy", "mdy", "ymd")
_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTHS = {
    name[:length]: str(month)
    for month, name in enumerate(_MONTH_NAMES.split(), start=1)
    for length in (3, 4, len(name))
}
_CLOCK = r"(\d+):([0-5]\d)(?::([0-5]\d))?(?:[.,](\d+))?\s*([ap]m)?"
_DATE = re.compile(rf"(.*?)(?:[\st,:]+{_CLOCK})?")
_PART = re.compile(r"(\d+)(?:st|nd|rd|th)?|([^\W\d_年月日]+)")
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\W+")
_VAGUE = re.compile("[<>≤≥~?]")
_YEAR = r"((?:19|20)\d\d)"
_PACKED = {"ymd": rf"{_YEAR}(\d\d)(\d\d)?", "other": rf"(\d\d)(\d\d){_YEAR}"}  # no separators
_ISO = re.compile(r"\d{4}-\d\d(-\d\d([T ]\d\d:\d\d.*)?)?")


def readings(texts: Sequence[str], order: str | None) -> dict[str, pd.DatetimeIndex]:
    """The dates under each order of day, month and year that reads the most cells.

    Orders that agree on every cell appear once. A cell that is not a date is NaT.
    """
    if all(map(_ISO.fullmatch, texts)) and not (dates := _from_iso(texts)).hasnans:
        return {"ymd": dates}
    trials = {
        trial: _from_iso([_as_iso(text, trial, order == "ymd") for text in texts])
        for trial in ([order] if order else ORDERS)
    }
    most = max(dates.notna().sum() for dates in trials.values())
    best: dict[str, pd.DatetimeIndex] = {}
    for trial, dates in trials.items():
        if dates.notna().sum() == most and not any(map(dates.equals, best.values())):
            best[trial] = dates
    return best


def swapped(texts: Sequence[str], dates: pd.DatetimeIndex) -> np.ndarray:
    """The cells whose day and month a spreadsheet seems to have exchanged.

    Expecting the other order, it converts the dates up to the 12th and leaves the rest as text.
    """
    converted = np.array([_ISO.fullmatch(text) is not None for text in texts])
    typed = np.array([re.match(r"\d\d?\W\d\d?\W", text) is not None for text in texts])
    early = np.asarray(dates.day <= 12)
    suspect = converted & np.asarray(dates.day != dates.month)
    telling = typed.any() and not early[typed].any() and early[converted].all()
    return suspect & (telling and dates[suspect].normalize().nunique() > 1)


def are_seasons(texts: Sequence[str]) -> bool:
    """Whether cells such as 2001-02 and 2002-03 each span two years, and so are not months."""
    return len(texts) > 1 and all(
        re.fullmatch(r"\d{4}-\d\d", text) and (int(text[:4]) + 1) % 100 == int(text[5:])
        for text in texts
    )


def timestamps(column: pd.Series) -> pd.Series | None:
    """A column of ISO dates with times of day, which are too many to read one by one."""
    first = column.iloc[0]
    if not (isinstance(first, str) and len(first) > 10 and _ISO.fullmatch(first)):
        return None
    stamps = pd.to_datetime(column, format="ISO8601", errors="coerce", utc=True, cache=False)
    unread = column.notna() & (stamps.isna() | (column.str.len() < 10))
    return None if unread.any() else stamps.dt.tz_localize(None)


def _from_iso(texts: Sequence[str]) -> pd.DatetimeIndex:
    return pd.to_datetime(list(texts), format="ISO8601", errors="coerce", utc=True).tz_localize(
        None
    )


def _as_iso(text: str, order: str, year_first: bool) -> str:
    """One date in ISO form, or "" if it is none. `order` settles only what the cell leaves open."""
    text = text.removesuffix(" UTC")
    if _ISO.fullmatch(text) and not text.lower().endswith("m"):
        return text
    match = _DATE.fullmatch(_WEEKDAY.sub("", text.lower())) if len(text) < 50 else None
    if match is None or _VAGUE.search(text):
        return ""
    parts = [digits or word for digits, word in _PART.findall(match[1])]
    if packed := re.fullmatch(_PACKED["ymd" if order == "ymd" else "other"], match[1]):
        parts = [part or "1" for part in packed.groups()]
    elif quarter := re.fullmatch(r"(\d{4})\W?q([1-4])", match[1]):
        parts = [quarter[1], str(3 * int(quarter[2]) - 2), "1"]
    elif month_year := re.fullmatch(rf"(\d\d?)[/-]{_YEAR}", match[1]):
        parts = [month_year[2], month_year[1], "1"]
    elif len(parts) == 2 and parts[0] in _MONTHS and len(parts[1]) == 4:
        parts.insert(0, "1")
    if len(parts) != 3:
        return ""
    if parts[0] in _MONTHS:
        order = "mdy"
    elif len(parts[0]) == 4:
        order = "ymd"
    elif parts[1] in _MONTHS:
        order = "ymd" if year_first and len(parts[2]) == 2 else "dmy"
    day, month, year = (parts[order.index(letter)] for letter in "dmy")
    month = _MONTHS.get(month, month)
    if not (day + month + year).isdecimal() or len(year) not in (2, 4) or len(day) > 2:
        return ""
    date = f"{_full_year(year):04}-{int(month):02}-{int(day):02}"
    if match[2] is None:
        return date
    return f"{date}T{_hour(match[2], match[6]):02}:{match[3]}:{match[4] or '00'}.{match[5] or 0}"


def _full_year(year: str) -> int:
    """Two digits mean the latest such year that is at most ten years ahead."""
    latest = datetime.date.today().year + 10
    return int(year) if len(year) == 4 else latest - (latest - int(year)) % 100


def _hour(hour: str, half: str | None) -> int:
    return int(hour) if half is None else int(hour) % 12 + 12 * (half == "pm")


def clock_seconds(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Cells such as 1:02:03.5 in seconds (NaN for others), and which have two parts only.

    Those, such as 12:30, are read as hours and minutes, though they could be minutes and seconds.
    """
    seconds, short = np.full(len(texts), np.nan), np.zeros(len(texts), dtype=bool)
    clock = re.compile(_CLOCK, re.IGNORECASE)
    for i, text in enumerate(texts):
        if len(text) < 50 and (match := clock.fullmatch(text)):
            hour, minute, second, digits, half = match.groups()
            fraction = float(f"0.{digits or 0}") * (1 if second else 60)
            whole = 3600 * _hour(hour, half and half.lower()) + 60 * int(minute) + int(second or 0)
            seconds[i], short[i] = whole + fraction, not second and not half
    return seconds, short
