"""Times are seconds since 1970 in UTC, read from ISO 8601 text or from an epoch number."""

from contextlib import suppress
from datetime import UTC, datetime

import numpy as np

from fraudband.arrays import F64, I64, Bytes
from fraudband.config import Columns
from fraudband.errors import FraudbandError
from fraudband.kernels import leaf_kernel
from fraudband.records.values.text import Text, trim

SPELLINGS = "ISO 8601 such as 2024-03-31 14:05:00, or epoch seconds or milliseconds"

FIRST_DATE = 1e8  # in 1973; a smaller time counts seconds from some start of its own

_YEAR_2300 = 1.04e10
_DAYS_BEFORE_MONTH = np.array([0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365])


def read_times(numbers: F64, text: Text) -> F64:
    """Each row's number where it has one, else its text. NaN where neither is a time."""
    times = np.empty(len(numbers))
    if _read_times(numbers, *text, times):
        for row in np.flatnonzero(np.isnan(times) & (text.ends > text.starts)).tolist():
            with suppress(ValueError):
                times[row] = _from_epoch(float(text.at(row)))
    return times


def parse_time(text: str, columns: Columns | None = None) -> float:
    """A time that the user typed, to select rows with these `columns` by."""
    if columns and not columns.time:
        raise FraudbandError("rows cannot be chosen by time without one; set columns.time")
    time = float(read_times(np.full(1, np.nan), Text.of([text]))[0])
    if np.isnan(time):
        raise FraudbandError(f"{text!r} is not a time; write {SPELLINGS}")
    return time


def format_time(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).isoformat().replace("+00:00", "Z")


@leaf_kernel
def _from_epoch(number: float) -> float:
    """Seconds, or the finer unit that puts the time between 1973 and 2300."""
    per_second = 1.0
    while number >= 1e11 * per_second and per_second < 1e9:
        per_second *= 1000
    time = np.rint(number * (1e6 / per_second)) / 1e6
    return float(time) if abs(time) < _YEAR_2300 else np.nan


@leaf_kernel
def _digits(data: Bytes, at: int, end: int, count: int) -> int:
    """The number in the next `count` bytes, or a hugely negative one."""
    value = 0
    for place in range(at, at + count):
        if place >= end or not 48 <= data[place] <= 57:
            return -(10**9)
        value = value * 10 + data[place] - 48
    return value


@leaf_kernel
def _days(data: Bytes, at: int, end: int) -> float:
    year, month = _digits(data, at, end, 4), _digits(data, at + 5, end, 2)
    day = _digits(data, at + 8, end, 2)
    if not (1700 <= year < 2300 and 1 <= month <= 12 and day >= 1):
        return np.nan
    if data[at + 4] != data[at + 7] or (data[at + 4] != 45 and data[at + 4] != 47):
        return np.nan
    leap = year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)
    if day > _DAYS_BEFORE_MONTH[month] - _DAYS_BEFORE_MONTH[month - 1] + (leap and month == 2):
        return np.nan
    past = year - 1
    leap_days = past // 4 - past // 100 + past // 400 - 477 + (leap and month > 2)
    return float((year - 1970) * 365 + leap_days + _DAYS_BEFORE_MONTH[month - 1] + day - 1)


@leaf_kernel
def _zone_seconds(data: Bytes, at: int, end: int) -> float:
    at, end = trim(data, at, end)
    length = end - at
    if length == 0 or (length == 1 and data[at] | 32 == 122):
        return 0.0
    if length == 3 and data[at] == 85 and data[at + 1] == 84 and data[at + 2] == 67:
        return 0.0  # "UTC"
    if not (length == 3 or length == 5 or (length == 6 and data[at + 3] == 58)):
        return np.nan
    hours = _digits(data, at + 1, end, 2)
    minutes = _digits(data, end - 2, end, 2) if length > 3 else 0
    if not (0 <= hours < 24 and 0 <= minutes < 60) or (data[at] != 43 and data[at] != 45):
        return np.nan
    return (hours * 3600.0 + minutes * 60.0) * (1 if data[at] == 43 else -1)


@leaf_kernel
def _from_iso(data: Bytes, at: int, end: int) -> float:
    midnight = _days(data, at, end) * 86400
    if end - at <= 10:
        return midnight
    hour, minute = _digits(data, at + 11, end, 2), _digits(data, at + 14, end, 2)
    if not (0 <= hour < 24 and 0 <= minute < 60) or data[at + 13] != 58:
        return np.nan
    if data[at + 10] != 32 and data[at + 10] | 32 != 116:
        return np.nan
    at += 16
    second, micros, place = 0, 0, 100_000
    if at < end and data[at] == 58:
        second = _digits(data, at + 1, end, 2)
        at += 3
        if not 0 <= second <= 60:
            return np.nan
        if at < end and (data[at] == 46 or data[at] == 44):
            at += 1
            while at < end and 48 <= data[at] <= 57:
                micros += (data[at] - 48) * place
                place //= 10
                at += 1
    whole = midnight + hour * 3600 + minute * 60 + second - _zone_seconds(data, at, end)
    return (whole * 1e6 + micros) / 1e6


@leaf_kernel
def _read_times(numbers: F64, data: Bytes, starts: I64, ends: I64, times: F64) -> bool:
    """Returns whether any text was not ISO 8601."""
    unread = False
    for row in range(len(numbers)):
        if np.isnan(numbers[row]):
            start, end = trim(data, starts[row], ends[row])
            times[row] = _from_iso(data, start, end)
            unread |= start < end and np.isnan(times[row])
        else:
            times[row] = _from_epoch(numbers[row])
    return unread
