"""The hash that stands in for a text. Stored state and tokens depend on every bit of it."""

import numpy as np

from fraudband.arrays import Bytes
from fraudband.kernels import leaf_kernel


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
