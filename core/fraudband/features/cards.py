"""The table of card histories: growth, expiry, and copying it while scoring goes on."""

from collections.abc import Collection

import numpy as np

from fraudband.arrays import F32, I32, U64, Array, Bools
from fraudband.config import DAY, Columns
from fraudband.features import history
from fraudband.features.history import CARD, HORIZON, SPILLED, STRAYS, USED
from fraudband.features.index import build_index, enter
from fraudband.kernels import leaf_kernel
from fraudband.records.batch import Batch

_EXPIRY = HORIZON + 30 * DAY  # later than a reset, so that late transactions never notice
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class CardTable:
    def __init__(self, columns: Columns) -> None:
        self._bounds = history.slot_bounds(columns)
        self._has_ids = columns.id is not None
        self._slot_shape = (3, int(self._bounds[-1]))
        self._saved_row = np.dtype([("card", CARD), ("slots", "<f4", self._slot_shape)])
        self._cards = np.zeros(1024, CARD)
        self._slots = np.zeros((1024, *self._slot_shape), np.float32)
        self._tally = np.zeros(3, np.int64)
        self._index = build_index(self._keys, len(self._cards))
        self._decay = np.empty((2, CARD["count"].shape[0]))
        self._no_spill = self._new_spill(0)
        self._spilled = bytearray()
        self._cursor: int | None = None  # how far the running snapshot has got

    def __len__(self) -> int:
        return int(self._tally[USED])

    @property
    def nbytes(self) -> int:
        return self._cards.nbytes + self._slots.nbytes + self._index.nbytes

    @property
    def row_bytes(self) -> int:
        return self._saved_row.itemsize

    @property
    def strays(self) -> int:
        """How many transactions came on another partition than their card's first."""
        return int(self._tally[STRAYS])

    @property
    def _keys(self) -> U64:
        return self._cards["key"][: len(self)]

    def update(
        self, batch: Batch, partitions: I32, clocks: F32, features: F32, column: int
    ) -> None:
        self._reserve(batch.size)
        spill = self._no_spill if self._cursor is None else self._new_spill(batch.size)
        history.update(
            (self._index, self._cards, self._cards["key"], self._slots, self._bounds, self._tally),
            spill,
            (
                self.fingerprints(batch),
                batch.time,
                batch.amount,
                batch.card,
                batch.keys,
                partitions,
                clocks,
            ),
            self._decay,
            features,
            column,
        )
        if spilled := self._tally[SPILLED]:
            self._spilled += self._serialise(spill[0][:spilled], spill[1][:spilled])
            self._tally[SPILLED] = 0

    def clear(self) -> None:
        self._keep(np.zeros(len(self), np.bool_))

    def drop(self, partitions: Collection[int]) -> None:
        if partitions:
            self._keep(~np.isin(self._cards["partition"][: len(self)], list(partitions)))

    def begin_snapshot(self, partition: int) -> None:
        """Fix one partition's rows as they are now, for `continue_snapshot`."""
        self._cursor, self._spilled = 0, bytearray()
        _mark_unsaved(self._cards[: len(self)], partition)

    def continue_snapshot(self, rows: int) -> bytes:
        """The next `rows` rows of the snapshot. Fewer than that means that it is complete."""
        wanted = rows * self.row_bytes
        if self._cursor is not None and len(self._spilled) < wanted:
            found = np.empty(rows, np.int64)
            count, cursor = _take_unsaved(self._cards[: len(self)], self._cursor, found)
            self._cursor = cursor if cursor < len(self) else None
            self._spilled += self._serialise(self._cards[found[:count]], self._slots[found[:count]])
        piece = bytes(self._spilled[:wanted])
        del self._spilled[:wanted]
        return piece

    def load(self, piece: bytes) -> None:
        """Add rows from a snapshot. Their partition must not be in the table yet."""
        rows = np.frombuffer(piece, self._saved_row)
        self._reserve(len(rows), expire=False)
        start, end = len(self), len(self) + len(rows)
        self._cards[start:end], self._slots[start:end] = rows["card"], rows["slots"]
        self._tally[USED] = end
        enter(self._index, self._keys, start)

    def fingerprints(self, batch: Batch) -> U64:
        """What tells one of a card's transactions from another: its id, else all else about it."""
        if self._has_ids:
            return batch.id
        fingerprints = batch.time.view(np.uint64) * _MIXER
        for part in (batch.amount.view(np.uint64), *batch.keys.T):
            fingerprints = (fingerprints ^ (fingerprints >> np.uint64(29)) ^ part) * _MIXER
        return fingerprints

    def _new_spill(self, rows: int) -> tuple[Array, F32]:
        return np.empty(rows, CARD), np.empty((rows, *self._slot_shape), np.float32)

    def _serialise(self, cards: Array, slots: F32) -> bytes:
        rows = np.empty(len(cards), self._saved_row)
        rows["card"], rows["slots"] = cards, slots
        return rows.tobytes()

    def _reserve(self, rows: int, expire: bool = True) -> None:
        if len(self) + rows <= len(self._cards):
            return
        if expire:
            self._keep(self._active())
        capacity = max(len(self._cards), len(self) + rows + len(self) // 8)
        # In place, so that the allocator can move pages rather than copy them.
        self._cards.resize(capacity, refcheck=False)
        self._slots.resize((capacity, *self._slot_shape), refcheck=False)
        if len(self._index) < 2 * capacity:
            self._index = build_index(self._keys, capacity)

    def _active(self) -> Bools:
        """Rows that are not long idle by their partition's median, which no stray date can move."""
        cards = self._cards[: len(self)]
        sample = cards[:: len(self) // 50_000 + 1]
        last, partitions = sample["recent_time"][:, 0], sample["partition"]
        oldest = np.full(2**16, -np.inf)
        for partition in np.unique(partitions):
            times = last[partitions == partition]
            if len(times) >= 25:
                oldest[partition] = np.median(times) - _EXPIRY
        active = np.empty(len(self), np.bool_)
        _find_active(cards, oldest, active)
        return active

    def _keep(self, kept: Bools) -> None:
        if kept.all():
            return
        self._tally[USED] = _compact(self._cards, self._slots.reshape(len(self._slots), -1), kept)
        self._index = build_index(self._keys, len(self._cards))
        if self._cursor is not None:
            self._cursor = 0


@leaf_kernel
def _find_active(cards: Array, oldest: Array, active: Bools) -> None:
    for row in range(len(cards)):
        card = cards[row]
        active[row] = card.unsaved or card.recent_time[0] >= oldest[card.partition]


@leaf_kernel
def _compact(cards: Array, slots: F32, kept: Bools) -> int:
    used = 0
    for row in range(len(kept)):
        if kept[row]:
            cards[used] = cards[row]
            for place in range(slots.shape[1]):
                slots[used, place] = slots[row, place]
            used += 1
    return used


@leaf_kernel
def _mark_unsaved(cards: Array, partition: int) -> None:
    for row in range(len(cards)):
        cards[row].unsaved = cards[row].partition == partition


@leaf_kernel
def _take_unsaved(cards: Array, cursor: int, found: Array) -> tuple[int, int]:
    count = 0
    while cursor < len(cards) and count < len(found):
        if cards[cursor].unsaved:
            cards[cursor].unsaved = 0
            found[count] = cursor
            count += 1
        cursor += 1
    return count, cursor
