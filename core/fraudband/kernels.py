"""The one way in which kernels are compiled, and the only place that uses numba's private parts."""

import hashlib
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import caching
from numba.extending import intrinsic

from fraudband.arrays import Array

_Function = TypeVar("_Function", bound=Callable[..., Any])
_CACHE_LINE = 64  # bytes


def kernel(function: _Function) -> _Function:
    """Compile on first call and keep the machine code on disk."""
    return _compiled(function)


def leaf_kernel(function: _Function) -> _Function:
    """A kernel that allocates nothing, and so need not count references to its arrays.

    Counting costs two atomic operations per array and call, which is more than most helpers do.
    For the same reason it is built into its callers.
    """
    return _compiled(function, _nrt=False, forceinline=True)


def _compiled(function: _Function, **options: bool) -> _Function:
    # The setting is read while a function is decorated. Others' functions keep their own.
    others = numba.config.CACHE_LOCATOR_CLASSES
    numba.config.CACHE_LOCATOR_CLASSES = _LOCATORS
    try:
        compile_ = numba.njit(cache=True, nogil=True, error_model="numpy", **options)
        return cast(_Function, compile_(function))
    finally:
        numba.config.CACHE_LOCATOR_CLASSES = others


@cache
def _content_digest(package: str) -> bytes:
    digest = hashlib.sha256()
    for source in sorted(Path(sys.modules[package].__path__[0]).rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.digest()


class _StampedByPackage:
    """Makes cached machine code stale when anything in its package, or in this one, changes.

    numba itself looks only at a kernel's own file, though the code that it keeps has the kernels
    and constants of other files built in, and outlives an upgrade.
    """

    def __init__(self, function: Callable[..., Any], file: str) -> None:
        super().__init__(function, file)  # type: ignore[call-arg]
        self._package = function.__module__.partition(".")[0]

    def get_source_stamp(self) -> tuple[bytes, bytes]:
        return _content_digest("fraudband"), _content_digest(self._package)


class _InChosenFolder(_StampedByPackage, caching.UserProvidedCacheLocator):  # type: ignore[misc]
    pass


class _BesideSource(_StampedByPackage, caching.InTreeCacheLocator):  # type: ignore[misc]
    pass


class _InUsersCache(_StampedByPackage, caching.UserWideCacheLocator):  # type: ignore[misc]
    pass


_LOCATORS = ",".join(
    f"{__name__}.{locator.__name__}" for locator in (_InChosenFolder, _BesideSource, _InUsersCache)
)


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch(_: Any, address: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, arguments: Any) -> None:
        word, pointer = ir.IntType(32), ir.IntType(8).as_pointer()
        shape = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [pointer], shape)
        to_write, keep_near, is_data = word(1), word(3), word(1)
        builder.call(hint, [builder.inttoptr(arguments[0], pointer), to_write, keep_near, is_data])

    return numba.void(address), emit


@leaf_kernel
def prefetch_row(array: Array, row: int) -> None:
    """Start to bring a row into the processor's cache. A row that does not exist does no harm."""
    start = np.int64(array.ctypes.data) + row * array.strides[0]
    for line in range(start & -_CACHE_LINE, start + array.strides[0], _CACHE_LINE):
        _prefetch(line)
