"""Array types, and the one way in which kernels are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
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
