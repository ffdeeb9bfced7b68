"""Array types, and the one way in which kernels are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

Bools = NDArray[np.bool_]
Bytes = NDArray[np.uint8]
F32 = NDArray[np.float32]
F64 = NDArray[np.float64]
I32 = NDArray[np.int32]
I64 = NDArray[np.int64]
U64 = NDArray[np.uint64]
Array = NDArray[Any]

_Function = TypeVar("_Function", bound=Callable[..., Any])


def kernel(function: _Function) -> _Function:
    """Compile on first call and keep the machine code on disk."""
    return cast(_Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


def leaf_kernel(function: _Function) -> _Function:
    """A kernel that allocates nothing, and so need not count references to its arrays.

    Counting costs two atomic operations per array and call, which is more than most helpers do.
    """
    compile_ = numba.njit(cache=True, nogil=True, error_model="numpy", _nrt=False)
    return cast(_Function, compile_(function))


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch(_: Any, address: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, arguments: Any) -> None:
        word, pointer = cgutils.int32_t, cgutils.voidptr_t
        shape = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [pointer], shape)
        to_write, keep_near, is_data = word(1), word(3), word(1)
        builder.call(hint, [builder.inttoptr(arguments[0], pointer), to_write, keep_near, is_data])

    return numba.void(address), emit


@leaf_kernel
def prefetch_row(array: Array, row: int) -> None:
    """Start to bring a row into the processor's cache. A row that does not exist does no harm."""
    start = np.int64(array.ctypes.data) + row * array.strides[0]
    for line in range(start & -64, start + array.strides[0], 64):
        _prefetch(line)
