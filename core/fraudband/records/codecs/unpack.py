"""Turns decoded messages into columns without touching each value from Python.

msgspec writes a list of structs as MessagePack far faster than attributes can be fetched one by
one, and its output has a fixed shape that one kernel can walk.
"""

import numpy as np

from fraudband.arrays import F64, I64, U64, Bools, Bytes
from fraudband.kernels import leaf_kernel

# One row of a plan per field, parents before their children. A field that has a number column
# gives its floats to that, and anything else to its text column.
NUMBER_COLUMN, TEXT_COLUMN, DESCENDANTS = range(3)

_NIL, _FALSE, _TRUE, _FLOAT, _INT8, _STR8, _STR32 = 0xC0, 0xC2, 0xC3, 0xCB, 0xD0, 0xD9, 0xDB
_FIXMAP, _FIXARRAY, _FIXSTR, _ARRAY16, _MAP16, _MAP32 = 0x80, 0x90, 0xA0, 0xDC, 0xDE, 0xDF
_INTEGER_ROOM = 21
_WORDS = np.frombuffer(b"falsetrue", np.uint8)


@leaf_kernel
def _big_endian(packed: Bytes, at: int, width: int) -> np.uint64:
    value = np.uint64(0)
    for place in range(at, at + width):
        value = (value << np.uint64(8)) | np.uint64(packed[place])
    return value


@leaf_kernel
def _past_header(packed: Bytes, at: int) -> int:
    tag = packed[at]
    return at + (1 if tag < _ARRAY16 else 3 if tag in (_ARRAY16, _MAP16) else 5)


@leaf_kernel
def _string(packed: Bytes, at: int) -> tuple[int, int]:
    tag = int(packed[at])
    if tag < _NIL:
        return at + 1, at + 1 + (tag & 31)
    width = 1 << (tag - _STR8)
    return at + 1 + width, at + 1 + width + int(np.int64(_big_endian(packed, at + 1, width)))


@leaf_kernel
def _integer(packed: Bytes, at: int) -> tuple[np.uint64, bool, int]:
    """Magnitude, whether it is negative, and where the next value starts."""
    tag = int(packed[at])
    if tag < 0x80:
        return np.uint64(tag), False, at + 1
    if tag >= 0xE0:
        return np.uint64(256 - tag), True, at + 1
    width = 1 << (tag & 3)
    value = _big_endian(packed, at + 1, width)
    if tag >= _INT8 and packed[at + 1] >= 0x80:
        mask = ~np.uint64(0) >> np.uint64(64 - 8 * width)
        return (~value & mask) + np.uint64(1), True, at + 1 + width
    return value, False, at + 1 + width


@leaf_kernel
def _spell(magnitude: np.uint64, negative: bool, data: Bytes, end: int) -> int:
    """Write an integer in decimal so that it stops at `end`, and return where it starts."""
    while True:
        end -= 1
        data[end] = 48 + magnitude % np.uint64(10)
        magnitude //= np.uint64(10)
        if magnitude == 0:
            break
    if negative:
        end -= 1
        data[end] = 45
    return end


def text_room(packed: bytearray, cells: int) -> int:
    """Enough bytes for all text, with every integer spelled out."""
    return len(packed) + _INTEGER_ROOM * cells


@leaf_kernel
def unpack(
    packed: Bytes, plan: I64, numbers: F64, data: Bytes, spans: I64, has_text: Bools
) -> None:
    """Fill `numbers`, the text columns' shared `data`, and in `spans` their starts and ends."""
    starts, ends = spans[0], spans[1]
    bits: U64 = numbers.view(np.uint64)
    numbers[:] = np.nan
    used, at = 0, _past_header(packed, 0)
    for row in range(len(numbers)):
        at, field = _past_header(packed, at), 0
        while field < len(plan):
            number, text = plan[field, NUMBER_COLUMN], plan[field, TEXT_COLUMN]
            at = _string(packed, at)[1]
            tag = packed[at]
            if _FIXMAP <= tag < _FIXARRAY or tag in (_MAP16, _MAP32):
                at = _past_header(packed, at)
                field += 1
                continue
            field += 1 + plan[field, DESCENDANTS]
            if tag == _NIL:
                at += 1
                continue
            if tag == _FLOAT:
                bits[row, number] = _big_endian(packed, at + 1, 8)
                at += 9
                continue
            has_text[text] = True
            starts[text, row] = used
            if _FIXSTR <= tag < _NIL or _STR8 <= tag <= _STR32:
                start, at = _string(packed, at)
                used += _copy(packed[start:at], data[used:])
            elif tag in (_FALSE, _TRUE):
                used += _copy(_WORDS[5:] if tag == _TRUE else _WORDS[:5], data[used:])
                at += 1
            else:
                magnitude, negative, at = _integer(packed, at)
                used += _INTEGER_ROOM
                starts[text, row] = _spell(magnitude, negative, data, used)
            ends[text, row] = used


@leaf_kernel
def _copy(source: Bytes, target: Bytes) -> int:
    for place in range(len(source)):
        target[place] = source[place]
    return len(source)
