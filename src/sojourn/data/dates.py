"""Dates and clock times as people write them. pandas reads them; this says which forms to try."""

import datetime
import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

Readings = dict[str, pd.DatetimeIndex]  # by order of day, month and year; NaT for what is no date

ORDERS = ("dmy", "mdy", "ymd")
_ISO = re.compile(r"\d{4}-\d\d(-\d\d([T ]\d\d:\d\d[\d:.,+ZUTC -]*)?)?")
_CLOCK = re.compile(r"(-?)(\d+):([0-5]\d)(?::([0-5]\d))?(?:[.,](\d+))?\s*([ap]m)?", re.IGNORECASE)
_TIME_OF_DAY = re.compile(r"[\sT,:]+(?=\d\d?:\d\d)")
_MONTH = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_TIDYING = [
    (re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b|[年月日]"), " "),
    (re.compile(rf"({_MONTH})[a-z]{{0,6}}"), r" \1 "),
    (re.compile(r"[\s,./'\u2010-\u2015-]+"), " "),
]
# With single spaces between the parts. These forms leave no doubt about the order.
_PLAIN = ("%Y %m %d", "%d %b %Y", "%b %d %Y", "%Y %b %d", "%b %d %y", "%b %Y", "%Y %m", "%m %Y")
_BY_ORDER = {"dmy": ("%d %m %Y", "%d %m %y"), "mdy": ("%m %d %Y", "%m %d %y"), "ymd": ("%y %m %d",)}
_PACKED = {"ymd": "%Y%m%d", "dmy": "%d%m%Y", "mdy": "%m%d%Y"}
_PACKED_CLOCK = {0: "", 2: "%H", 4: "%H%M", 6: "%H%M%S", 9: "%H%M%S%f"}  # by number of digits


def readings(texts: Sequence[str], order: str | None) -> Readings:
    """The dates under each order that reads the most cells. Orders that agree appear once."""
    is_iso = np.array([_ISO.fullmatch(text) is not None for text in texts], dtype=bool)
    written = np.array(texts, dtype=object)
    iso = _parsed([text.removesuffix(" UTC") for text in written[is_iso]], ["ISO8601"])
    if is_iso.all():
        return {"ymd": pd.DatetimeIndex(iso)}
    days, clocks = zip(
        *([*_TIME_OF_DAY.split(t, 1), "0:00"][:2] for t in written[~is_iso]), strict=True
    )
    seconds = clock_seconds([clock.removesuffix(" UTC") for clock in clocks])[0]
    within = pd.to_timedelta(np.where(seconds < 86400, seconds, np.nan), "s").as_unit("us")
    codes, distinct = pd.factorize(np.array(days, dtype=object))
    parts = list(map(_spaced, distinct))
    named = "%y %b %d" if order == "ymd" else "%d %b %y"
    trials = {}
    for trial in [order] if order else ORDERS:
        found = np.empty(len(texts), "datetime64[us]")
        found[is_iso] = iso
        found[~is_iso] = _parsed(parts, [*_PLAIN, named, *_BY_ORDER[trial]])[codes] + within
        trials[trial] = found
    return _best(trials)


def any_order(found: Readings) -> pd.DatetimeIndex:
    """One of the readings, for a use in which the order of day and month does not matter."""
    return next(iter(found.values()))


def _spaced(text: str) -> str:
    text = text[:50].lower()
    if quarter := re.fullmatch(r"(\d{4})\W?q([1-4])", text):
        return f"{quarter[1]} {3 * int(quarter[2]) - 2}"
    if re.fullmatch(r"\d+[.,]\d+", text):
        return ""  # a decimal, and not a year and month
    for pattern, replacement in _TIDYING:
        text = pattern.sub(replacement, text)
    return text.strip()


def packed(texts: Sequence[str], order: str | None) -> Readings:
    """`readings` for figures alone, such as 20200403 or 20210501090059.

    A year of two digits is read only if there is an `order`.
    """
    digits, _, fractions = zip(*(text.partition(".") for text in texts), strict=True)
    width = int(np.median(list(map(len, digits))))
    width = width if width > 14 else max(width + width % 2, 6)  # a number loses its first zero
    figures = [text.zfill(width) for text in digits]
    extra = pd.to_timedelta([float(f"0.{f}") if f.isdecimal() else 0 for f in fractions], "s")
    trials = {}
    for trial in [order] if order else ORDERS if width != 10 else ["ymd"]:
        forms = {8: _PACKED[trial], 6: _PACKED[trial].lower()} if order else {8: _PACKED[trial]}
        formats = [
            day + _PACKED_CLOCK[width - n] for n, day in forms.items() if width - n in _PACKED_CLOCK
        ]
        formats = ["%Y%m"] * (width == 6) + formats
        tried = [_parsed(figures, [form]) for form in formats or ["%Y"]]
        for found in tried:
            found[(found < np.datetime64("1800")) | (found > np.datetime64("2200"))] = "NaT"
            found[(extra > pd.Timedelta(0)) & (width < 12)] = "NaT"
        trials[trial] = (
            min(tried, key=lambda found: np.isnat(found).sum()) + extra.as_unit("us").to_numpy()
        )
    return _best(trials)


def _parsed(texts: Sequence[str], formats: Sequence[str]) -> np.ndarray:
    """Each text by the first format that fits it."""
    written = np.array(texts, dtype=object)
    found = np.full(len(written), "NaT", "datetime64[us]")
    for form in formats:
        if (left := np.isnat(found)).any():
            read = pd.to_datetime(written[left], format=form, errors="coerce", utc=True)
            if "%y" in form:  # the latest such year that is at most ten years ahead
                late = read.year > datetime.date.today().year + 10
                read = read.where(~late, read - pd.DateOffset(years=100))
            found[left] = read.tz_localize(None).as_unit("us")
    return found


def _best(trials: Mapping[str, np.ndarray]) -> Readings:
    fewest = min(np.isnat(found).sum() for found in trials.values())
    best: Readings = {}
    for trial, found in trials.items():
        dates = pd.DatetimeIndex(found)
        if dates.isna().sum() == fewest and not any(map(dates.equals, best.values())):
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
        re.fullmatch(r"\d{4}[-/]\d\d", text) and (int(text[:4]) + 1) % 100 == int(text[5:])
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


def clock_seconds(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Cells such as 1:02:03.5 in seconds (NaN for others), and which have two parts only.

    Those, such as 12:30, are read as hours and minutes, though they could be minutes and seconds.
    pandas takes neither these nor 1:00 pm as a duration.
    """
    seconds, short = np.full(len(texts), np.nan), np.zeros(len(texts), dtype=bool)
    for i, text in enumerate(texts):
        if len(text) < 50 and (match := _CLOCK.fullmatch(text)):
            sign, hour, minute, second, digits, half = match.groups()
            hours = int(hour) % 12 + 12 * (half.lower() == "pm") if half else int(hour)
            fraction = float(f"0.{digits or 0}") * (1 if second else 60)
            size = 3600 * hours + 60 * int(minute) + int(second or 0) + fraction
            seconds[i], short[i] = -size if sign else size, not second and not half
    return seconds, short


def clock_text(seconds: float) -> str:
    """A duration as `clock_seconds` reads it. The hours do not wrap at 24."""
    minutes, rest = divmod(round(abs(seconds), 6), 60)
    sign = "-" if seconds < 0 else ""
    return f"{sign}{minutes // 60:.0f}:{minutes % 60:02.0f}:{rest:09.6f}"
