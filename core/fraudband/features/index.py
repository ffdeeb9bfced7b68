"""An open-addressing index from 64-bit keys to row numbers. The keys stay with their rows."""

from typing import Any

import numpy as np

from fraudband.arrays import I32, I64, U64, Array, Bools
from fraudband.kernels import leaf_kernel

ABSENT = -1


def empty_index(capacity: int) -> I32:
    """One that stays at most half full until it holds `capacity` keys."""
    return np.full(1 << (2 * capacity - 1).bit_length(), ABSENT, np.int32)


def build_index(keys: U64, capacity: int) -> I32:
    index = empty_index(capacity)
    enter(index, keys, 0)
    return index


class KeyedRows:
    """Records with one row for each value of their field `key`, in the order of first sight."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self._store, self._used = np.zeros(64, dtype), 0
        self.index = empty_index(len(self._store))

    def __len__(self) -> int:
        return self._used

    @property
    def records(self) -> Array:
        """A view, which lasts until rows are next added or dropped."""
        return self._store[: self._used]

    def rows_for(self, keys: U64) -> I64:
        """Each key's row. A new key gets a new one, of zeros."""
        needed = self._used + len(keys)
        if needed > len(self._store):
            self._store.resize(needed + self._used // 4, refcheck=False)
            if len(self.index) < 2 * len(self._store):
                self._reindex()
        rows = np.empty(len(keys), np.int64)
        self._used = _find_or_add(self.index, self._store["key"], self._used, keys, rows)
        return rows

    def find(self, keys: U64) -> I64:
        """Each key's row, or ABSENT."""
        rows = np.empty(len(keys), np.int64)
        _find(self.index, self._store["key"], keys, rows)
        return rows

    def keep(self, kept: Bools) -> None:
        self._store = np.concatenate([self.records[kept], np.zeros(64, self._store.dtype)])
        self._used = int(kept.sum())
        self._reindex()

    def _reindex(self) -> None:
        self.index = build_index(self.records["key"], len(self._store))


@leaf_kernel
def _find(index: I32, known: U64, keys: U64, rows: I64) -> None:
    for i in range(len(keys)):
        rows[i] = index[probe(index, known, keys[i])]


@leaf_kernel
def _find_or_add(index: I32, known: U64, used: int, keys: U64, rows: I64) -> int:
    for i in range(len(keys)):
        place = probe(index, known, keys[i])
        if index[place] == ABSENT:
            index[place], known[used] = used, keys[i]
            used += 1
        rows[i] = index[place]
    return used


@leaf_kernel
def home(index: I32, key: np.uint64) -> int:
    """The place where the search for `key` begins."""
    # Tokens from outside choose their own keys, so do not trust the low bits to be spread.
    return int(np.int64((key * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(32))) & (len(index) - 1)


@leaf_kernel
def probe(index: I32, keys: U64, key: np.uint64) -> int:
    """The place in the index that holds `key`, or else where it would go."""
    place, mask = home(index, key), len(index) - 1
    while index[place] != ABSENT and keys[index[place]] != key:
        place = (place + 1) & mask
    return place


@leaf_kernel
def enter(index: I32, keys: U64, first_row: int) -> None:
    for row in range(first_row, len(keys)):
        index[probe(index, keys, keys[row])] = row
