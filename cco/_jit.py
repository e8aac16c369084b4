"""numba's decorator, with our settings and with the function's type kept."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile on first use and cache on disk. No fastmath: it assumes that nothing is NaN.

    The cache goes stale when a kernel calls one in another file, so keep those together.
    """
    return cast(Function, numba.njit(cache=True, error_model="numpy")(function))
