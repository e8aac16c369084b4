"""numba's decorator, with our settings and with the function's type kept."""

import functools
import logging
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Spelt out, because a kernel otherwise inherits them from whichever caller is compiled first.
_DEFAULTS = {"fastmath": False, "forceinline": False, "_nrt": True, "no_cfunc_wrapper": True}


def kernel(function: Function, **options: Any) -> Function:
    """Compile on first use and cache on disk. Not with fastmath: it assumes that nothing is NaN.

    The cache goes stale when a kernel calls one in another file, so keep those together.
    """
    options = {"error_model": "numpy", **_DEFAULTS, **options}
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # no folder can be written, as in a read-only container
        _warn_of_no_cache()
        return cast(Function, numba.njit(**options)(function))


def inlined(function: Function) -> Function:
    """A kernel for inner loops. It makes no arrays, and so is spared counting references."""
    return kernel(function, forceinline=True, _nrt=False)


def summing(function: Function) -> Function:
    """One that also adds in any order, and so with SIMD. NaN and ∞ keep their meaning.

    It is not inlined, so that all its callers get the same order and the same rounding.
    """
    return kernel(function, fastmath={"reassoc"}, _nrt=False)


@functools.cache
def _warn_of_no_cache() -> None:
    logging.getLogger("cco").warning(
        "Compiled code cannot be kept, so every start takes some seconds longer. Set "
        "NUMBA_CACHE_DIR to a folder that can be written."
    )
