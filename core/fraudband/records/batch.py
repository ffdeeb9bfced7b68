"""The column batch that the engine reads, and the rules that files and messages both pass."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fraudband.arrays import F32, F64, U64, Array, kernel
from fraudband.config import Columns
from fraudband.records.text import Text
from fraudband.records.times import SPELLINGS, read_times
from fraudband.records.tokens import Tokenizer

LARGEST_NUMBER = 1e15


class Batch(NamedTuple):
    """Transactions in order of arrival. A key of 0 or a NaN is a missing value."""

    id: U64
    time: F64
    amount: F64
    card: U64
    keys: U64  # one column per entity, then one per category
    numeric: F32

    @property
    def size(self) -> int:
        return len(self.time)

    def take(self, rows: Array | slice) -> "Batch":
        return Batch._make(column[rows] for column in self)


class Cells(NamedTuple):
    """Fields as a reader found them."""

    numbers: F64  # a row per transaction: time, amount, then the numeric columns
    text: Mapping[str, Text]


class Fault(NamedTuple):
    """Why a transaction cannot be scored. It never quotes a value, which may be a card number."""

    reason: str
    detail: str


def text_fields(columns: Columns) -> list[str]:
    return [*filter(None, (columns.id, columns.time, columns.card)), *columns.keyed]


def number_fields(columns: Columns) -> list[str | None]:
    return [columns.time, columns.amount, *columns.numeric]


def to_batch(
    cells: Cells, columns: Columns, tokenizer: Tokenizer
) -> tuple[Batch, dict[int, Fault]]:
    """The batch, with every row in it, and the faults of the rows that must not be scored."""
    numbers, text = cells
    size = len(numbers)
    no_keys = np.zeros(size, np.uint64)
    ids = text[columns.id].keys() if columns.id else no_keys
    time = read_times(numbers[:, 0].copy(), text[columns.time]) if columns.time else np.zeros(size)
    amount = numbers[:, 1].copy() if columns.amount else np.zeros(size)
    keys = np.empty((size, len(columns.keyed)), np.uint64)
    for place, name in enumerate(columns.keyed):
        keys[:, place] = text[name].keys()
    numeric, oversized = _narrow(numbers)

    checks = [
        (np.isnan(time), "bad_time", columns.time, f"is not a time; write {SPELLINGS}"),
        (np.isnan(amount), "missing_field", columns.amount, "is empty"),
    ]
    if columns.id:
        checks.append((ids == 0, "missing_field", columns.id, "is empty"))
    cards = no_keys
    if columns.card:
        cards, foreign = tokenizer.keys(text[columns.card])
        checks.append((foreign, "foreign_token", columns.card, "is a token of another secret"))
    faults = {
        row: Fault(reason, f"{field!r} {complaint}")
        for failed, reason, field, complaint in checks
        for row in failed.nonzero()[0].tolist()
    }
    for row in oversized.nonzero()[0].tolist():
        field = number_fields(columns)[oversized[row]]
        faults[row] = Fault("bad_number", f"{field!r} is beyond ±{LARGEST_NUMBER:g}")
    return Batch(ids, time, amount, cards, keys, numeric), faults


@kernel
def _narrow(numbers: F64) -> tuple[F32, Array]:
    """The numeric columns as float32, and per row a column that is too large, or 0."""
    numeric = np.empty((len(numbers), numbers.shape[1] - 2), np.float32)
    oversized = np.zeros(len(numbers), np.int32)
    for row in range(len(numbers)):
        for column in range(1, numbers.shape[1]):
            if abs(numbers[row, column]) > LARGEST_NUMBER:
                oversized[row] = column
            if column >= 2:
                numeric[row, column - 2] = numbers[row, column]
    return numeric, oversized
