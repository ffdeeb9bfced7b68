"""Reads Arrow columns into a batch, whatever types they were stored with."""

from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fraudband.arrays import F64, Array
from fraudband.config import Columns
from fraudband.errors import FraudbandError, suggest
from fraudband.records.batch import Cells, number_fields, text_fields
from fraudband.records.values.text import Text
from fraudband.records.values.times import SPELLINGS, read_times

UNKNOWN = -1  # a label that is blank
DECLINED = -2  # unknown too: the transaction was flagged, and has had no verdict
PRESUMED = -3  # declined, by a model that held fraud more likely than not

BLANKS = ["", "na", "n/a", "nan", "null", "none", "#n/a"]
FRAUD_WORDS = ["1", "1.0", "true", "t", "yes", "y", "fraud"]
LEGITIMATE_WORDS = ["0", "0.0", "false", "f", "no", "n", "legitimate"]


class BadCell(FraudbandError):
    """A value that cannot be read. Whoever knows the file adds its name and the true row."""

    def __init__(self, row: int, complaint: str) -> None:
        super().__init__(f"row {row + 1}: {complaint}")
        self.row, self.complaint = row, complaint


def find_column(name: str, present: Iterable[str]) -> str | None:
    """The column that `name` means: itself, else the one that differs only in case and spaces."""
    present = list(present)
    matches = [other for other in present if other == name]
    matches = matches or [other for other in present if _plain(other) == _plain(name)]
    if len(matches) > 1:
        raise FraudbandError(f"{len(matches)} columns are named {name!r}; rename all but one")
    return matches[0] if matches else None


def require_column(name: str, present: Iterable[str]) -> str:
    present = list(present)
    if (found := find_column(name, present)) is None:
        raise FraudbandError(f"there is no column {name!r}; {suggest(name, present)}")
    return found


def _plain(name: str) -> str:
    return "_".join(name.lower().replace("_", " ").split())


def converters(columns: Columns) -> dict[str, Callable[[pa.Array, str], pa.Array]]:
    """For each configured column, what gives it its standard type."""
    roles: list[tuple[Iterable[str | None], Callable[[pa.Array, str], pa.Array]]] = [
        ([columns.id], as_ids),
        ([columns.time, columns.reported], as_times),
        ([columns.amount, columns.weight, *columns.numeric], as_numbers),
        ([columns.card, *columns.keyed], as_text),
        ([columns.label], as_labels),
    ]
    return {name: convert for names, convert in roles for name in names if name}


def standardised(table: pa.Table, columns: Columns) -> pa.RecordBatch:
    """A table's input columns, under their configured names and in their standard types."""
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    convert, present = converters(columns), table.column_names
    found = {name: table[require_column(name, present)] for name in columns.inputs}
    return pa.record_batch({n: convert[n](found[n].combine_chunks(), n) for n in columns.inputs})


def to_cells(table: pa.RecordBatch, columns: Columns) -> Cells:
    """The cells of a table whose columns have their standard types."""
    numbers = np.full((2 + len(columns.numeric), table.num_rows), np.nan)
    for place, name in enumerate(number_fields(columns)):
        if name:
            numbers[place] = floats(table[name])
    blank = Text(np.empty(0, np.uint8), *np.zeros((2, table.num_rows), np.int64))
    text = {n: blank if n == columns.time else to_text(table[n]) for n in text_fields(columns)}
    return Cells(np.ascontiguousarray(numbers.T), text)


def floats(column: pa.Array) -> F64:
    return np.array(column.to_numpy(zero_copy_only=False), np.float64)


def to_text(column: pa.Array) -> Text:
    strings = pc.fill_null(column.cast(pa.large_string()), "")
    _, offsets, data = strings.buffers()
    bounds = np.frombuffer(offsets, np.int64)[strings.offset :][: len(strings) + 1].copy()
    return Text(np.frombuffer(data or b"", np.uint8).copy(), bounds[:-1], bounds[1:])


def from_text(text: Text) -> pa.Array:
    lengths = text.ends - text.starts
    bounds = np.append(0, np.cumsum(lengths))
    data = text.data[np.repeat(text.starts - bounds[:-1], lengths) + np.arange(bounds[-1])]
    strings = pa.LargeStringArray.from_buffers(
        len(lengths), pa.py_buffer(bounds), pa.py_buffer(data)
    )
    return pc.if_else(lengths == 0, None, strings.cast(pa.string()))


def as_numbers(column: pa.Array, name: str) -> pa.Array:
    if _is_text(column):
        try:
            return column.cast(pa.float64())
        except pa.ArrowException:
            column = _words(column)
            column = pc.if_else(pc.is_in(column, pa.array(BLANKS)), None, column)
            number = pc.match_substring_regex(column, r"^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$")
            _refuse(pc.invert(number), f"{name!r} is not a number")
    if pa.types.is_decimal(column.type):
        column = column.cast(pa.string())  # the direct cast is off by a bit now and then
    return _cast(column, pa.float64(), name)


def as_text(column: pa.Array, name: str) -> pa.Array:
    if pa.types.is_floating(column.type):
        values = floats(column)
        exact = 2.0 ** (24 if pa.types.is_float32(column.type) else 53)
        complaint = f"{name!r} was stored as a rounded number; export it again as text"
        _refuse(pa.array(np.abs(values) > exact), complaint)
        whole = np.array_equal(values, np.rint(values), equal_nan=True)
        column = pa.array(values, from_pandas=True).cast(pa.int64() if whole else pa.float64())
    return pc.utf8_trim_whitespace(_cast(column, pa.string(), name))


def as_ids(column: pa.Array, name: str) -> pa.Array:
    if pa.types.is_integer(column.type) and not pa.types.is_uint64(column.type):
        return column.cast(pa.int64())
    return as_text(column, name)


def as_times(column: pa.Array, name: str) -> pa.Array:
    """Seconds since 1970; null where it is blank."""
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        zone = getattr(column.type, "tz", None)
        micros = column.cast(pa.timestamp("us", zone), safe=False).cast(pa.int64())
        return pa.array(floats(micros) / 1e6, from_pandas=True)
    try:
        numbers, text = floats(column.cast(pa.float64(), safe=False)), pa.nulls(len(column))
        blank = np.isnan(numbers)
    except pa.ArrowException:
        numbers, text = np.full(len(column), np.nan), as_text(column, name)
        blank = np.asarray(pc.is_in(pc.fill_null(_words(text), ""), pa.array(BLANKS)))
    times = read_times(numbers, to_text(text))
    _refuse(pa.array(np.isnan(times) & ~blank), f"{name!r} is not a time; write {SPELLINGS}")
    return pa.array(times, mask=blank)


def as_labels(column: pa.Array, name: str) -> pa.Array:
    if pa.types.is_integer(column.type) and set(pc.unique(column).to_pylist()) <= {0, 1}:
        return column.cast(pa.int8())
    words = pc.fill_null(_words(as_text(column, name)), "")
    place = pc.index_in(words, pa.array(FRAUD_WORDS + LEGITIMATE_WORDS + BLANKS))
    _refuse(pc.is_null(place), f"{name!r} is not a label; write 1 or 0, true or false, yes or no")
    meanings = [1] * len(FRAUD_WORDS) + [0] * len(LEGITIMATE_WORDS) + [UNKNOWN] * len(BLANKS)
    return pa.array(meanings, pa.int8()).take(place)


def as_scores(column: pa.Array, name: str) -> pa.Array:
    """Another system's score, or its flag in any spelling of a label."""
    try:
        return as_numbers(column, name)
    except BadCell:
        return as_labels(column, name).cast(pa.float64())


def _is_text(column: pa.Array) -> bool:
    kind = getattr(column.type, "value_type", column.type)
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _words(column: pa.Array) -> pa.Array:
    return pc.ascii_lower(pc.utf8_trim_whitespace(column.cast(pa.string())))


def _cast(column: pa.Array, kind: pa.DataType, name: str) -> pa.Array:
    try:
        return column.cast(kind, safe=False)
    except pa.ArrowException:
        raise FraudbandError(f"{name!r} holds {column.type}, which does not fit its role") from None


def _refuse(failed: pa.Array, complaint: str) -> None:
    rows: Array = np.flatnonzero(pc.fill_null(failed, False).to_numpy(zero_copy_only=False))
    if len(rows):
        raise BadCell(int(rows[0]), complaint)
