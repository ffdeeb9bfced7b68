"""What all stored formats share: a version, and arrays that describe themselves."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import msgspec
import numpy as np

from fraudband.arrays import Array
from fraudband.errors import FraudbandError


def check_version(found: object, current: int, subject: object) -> int:
    """Every version up to the current one can be read."""
    if not isinstance(found, int) or found < 1:
        raise FraudbandError(f"{subject} names no format that fraudband has had; restore it")
    if found > current:
        raise FraudbandError(
            f"{subject} is in format {found}, a newer format than this release reads; upgrade"
        )
    return found


def pack_arrays(arrays: Mapping[str, Array]) -> bytes:
    """Named lists of records in MessagePack, each with its fields' names, types and shapes."""
    return msgspec.msgpack.encode(
        {name: (_description(a.dtype), a.view(np.uint8).data) for name, a in arrays.items()}
    )


def unpack_arrays(packed: bytes) -> dict[str, Array]:
    stored = msgspec.msgpack.decode(packed, type=dict[str, tuple[list[_Field], memoryview]])
    return {
        name: np.frombuffer(content, np.dtype(fields)) for name, (fields, content) in stored.items()
    }


def converted(stored: Array, dtype: np.dtype[Any]) -> Array:
    """Records in today's dtype, matched by field name. A new or reshaped field is zero."""
    if stored.dtype == dtype:
        return stored
    records = np.zeros(len(stored), dtype)
    for name in set(dtype.names or ()) & set(stored.dtype.names or ()):
        if stored.dtype[name].shape == dtype[name].shape:
            records[name] = stored[name]
    return records


_Field = tuple[str, str, tuple[int, ...]]  # name, type and shape


@cache
def _description(dtype: np.dtype[Any]) -> list[_Field]:
    return [(name, dtype[name].base.str, dtype[name].shape) for name in dtype.names or ()]
