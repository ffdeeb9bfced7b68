"""The column batch that the engine reads, and the rules that files and messages both pass."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fraudband.arrays import F32, F64, I32, U64, Array, Bools
from fraudband.config import Columns
from fraudband.kernels import leaf_kernel
from fraudband.records.tokens import Tokenizer
from fraudband.records.values.text import Text
from fraudband.records.values.times import SPELLINGS, read_times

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
    no_keys, (time, amount) = np.zeros(size, np.uint64), np.zeros((2, size))
    ids = text[columns.id].keys() if columns.id else no_keys
    if columns.time:
        time = read_times(numbers[:, 0].copy(), text[columns.time])
    if columns.amount:
        amount[:] = numbers[:, 1]
    cards, foreign = tokenizer.keys(text[columns.card]) if columns.card else (no_keys, no_keys != 0)
    keys = np.empty((size, len(columns.keyed)), np.uint64)
    for place, name in enumerate(columns.keyed):
        keys[:, place] = text[name].keys()
    numeric, flaws = np.empty((size, len(columns.numeric)), np.float32), np.zeros(size, np.int32)
    batch = Batch(ids, time, amount, cards, keys, numeric)
    if not _inspect(numbers, ids, bool(columns.id), time, amount, foreign, numeric, flaws):
        return batch, {}
    return batch, {row: _fault(flaws[row], columns) for row in flaws.nonzero()[0].tolist()}


# A positive flaw is the column of a number that is too large.
_NO_ID, _NO_TIME, _NO_AMOUNT, _FOREIGN_TOKEN = -1, -2, -3, -4


def _fault(flaw: int, columns: Columns) -> Fault:
    if flaw > 0:
        return Fault(
            "bad_number", f"{number_fields(columns)[flaw]!r} is beyond ±{LARGEST_NUMBER:g}"
        )
    return {
        _NO_ID: Fault("missing_field", f"{columns.id!r} is empty"),
        _NO_TIME: Fault("bad_time", f"{columns.time!r} is not a time; write {SPELLINGS}"),
        _NO_AMOUNT: Fault("missing_field", f"{columns.amount!r} is empty"),
        _FOREIGN_TOKEN: Fault("foreign_token", f"{columns.card!r} is a token of another secret"),
    }[flaw]


@leaf_kernel
def _inspect(
    numbers: F64,
    ids: U64,
    needs_id: bool,
    time: F64,
    amount: F64,
    foreign: Bools,
    numeric: F32,
    flaws: I32,
) -> bool:
    """Fill `numeric` and `flaws`, and return whether there is any flaw."""
    flawed = False
    for row in range(len(numbers)):
        for column in range(1, numbers.shape[1]):
            if abs(numbers[row, column]) > LARGEST_NUMBER:
                flaws[row] = column
            if column >= 2:
                numeric[row, column - 2] = numbers[row, column]
        if needs_id and ids[row] == 0:
            flaws[row] = _NO_ID
        elif np.isnan(time[row]):
            flaws[row] = _NO_TIME
        elif np.isnan(amount[row]):
            flaws[row] = _NO_AMOUNT
        elif foreign[row]:
            flaws[row] = _FOREIGN_TOKEN
        flawed |= flaws[row] != 0
    return flawed
