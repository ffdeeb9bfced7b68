"""An open-addressing index from 64-bit keys to row numbers. The keys stay with their rows."""

import numpy as np

from fraudband.arrays import I32, U64
from fraudband.kernels import leaf_kernel

ABSENT = -1


def empty_index(capacity: int) -> I32:
    """One that stays at most half full until it holds `capacity` keys."""
    return np.full(1 << (2 * capacity - 1).bit_length(), ABSENT, np.int32)


def build_index(keys: U64, capacity: int) -> I32:
    index = empty_index(capacity)
    enter(index, keys, 0)
    return index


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
