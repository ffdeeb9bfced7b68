"""A column of strings that kernels can read, and the hash that stands in for each string."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fraudband.arrays import I64, U64, Bytes
from fraudband.kernels import leaf_kernel


class Text(NamedTuple):
    """Row i is the UTF-8 in `data[starts[i]:ends[i]]`. An empty row is a missing value."""

    data: Bytes
    starts: I64
    ends: I64

    @classmethod
    def of(cls, values: Iterable[object]) -> "Text":
        encoded = [_spelled(value).encode() for value in values]
        bounds = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
        return cls(np.frombuffer(bytearray().join(encoded), np.uint8), bounds[:-1], bounds[1:])

    def at(self, row: int) -> str:
        return self.data[self.starts[row] : self.ends[row]].tobytes().decode().strip()

    def take(self, rows: I64) -> "Text":
        return Text(self.data, self.starts[rows], self.ends[rows])

    def keys(self) -> U64:
        """A 64-bit key per row, the same in every process; 0 where the value is missing."""
        keys = np.zeros(len(self.starts), np.uint64)
        _hash_rows(*self, keys)
        return keys


def _spelled(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value)


@leaf_kernel
def trim(data: Bytes, start: int, end: int) -> tuple[int, int]:
    while start < end and data[start] <= 32:
        start += 1
    while start < end and data[end - 1] <= 32:
        end -= 1
    return start, end


@leaf_kernel
def _rotate(word: np.uint64, bits: int) -> np.uint64:
    return (word << np.uint64(bits)) | (word >> np.uint64(64 - bits))


@leaf_kernel
def _sip_round(
    v0: np.uint64, v1: np.uint64, v2: np.uint64, v3: np.uint64
) -> tuple[np.uint64, np.uint64, np.uint64, np.uint64]:
    v0 += v1
    v2 += v3
    v1 = _rotate(v1, 13) ^ v0
    v3 = _rotate(v3, 16) ^ v2
    v0 = _rotate(v0, 32) + v3
    v2 += v1
    return v0, _rotate(v1, 17) ^ v2, _rotate(v2, 32), _rotate(v3, 21) ^ v0


@leaf_kernel
def siphash(data: Bytes, start: int, end: int, key0: np.uint64, key1: np.uint64) -> np.uint64:
    """SipHash-2-4. A hashlib call per transaction would cost more than all its features."""
    v0 = key0 ^ np.uint64(0x736F6D6570736575)
    v1 = key1 ^ np.uint64(0x646F72616E646F6D)
    v2 = key0 ^ np.uint64(0x6C7967656E657261)
    v3 = key1 ^ np.uint64(0x7465646279746573)
    for at in range(start, end + 1, 8):
        word = np.uint64(end - start) << np.uint64(56) if end - at < 8 else np.uint64(0)
        if end - at >= 8:  # a fixed count, which compiles to one load
            for byte in range(8):
                word |= np.uint64(data[np.uint64(at + byte)]) << np.uint64(8 * byte)
        else:
            for byte in range(end - at):
                word |= np.uint64(data[np.uint64(at + byte)]) << np.uint64(8 * byte)
        v3 ^= word
        for _ in range(2):
            v0, v1, v2, v3 = _sip_round(v0, v1, v2, v3)
        v0 ^= word
    v2 ^= np.uint64(0xFF)
    for _ in range(4):
        v0, v1, v2, v3 = _sip_round(v0, v1, v2, v3)
    return v0 ^ v1 ^ v2 ^ v3


@leaf_kernel
def _hash_rows(data: Bytes, starts: I64, ends: I64, keys: U64) -> None:
    for row in range(len(starts)):
        start, end = trim(data, starts[row], ends[row])
        if start < end:
            keys[row] = siphash(data, start, end, np.uint64(0), np.uint64(0))
