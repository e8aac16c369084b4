"""numba's decorator, with our settings and with the function's type kept."""

import functools
import logging
import multiprocessing
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])

# Spelt out, because a kernel otherwise inherits them from whichever caller is compiled first.
_DEFAULTS = {"fastmath": False, "forceinline": False, "_nrt": True, "no_cfunc_wrapper": True}
_FUSING = {"reassoc", "contract", "nsz", "arcp"}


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


def fused(function: Function) -> Function:
    """As `summing`, and it may round a product and a sum once, and ignore the sign of a zero."""
    return kernel(function, fastmath=_FUSING, _nrt=False)


def fused_part(function: Function) -> Function:
    """A piece of one `fused` kernel. It is inlined there, since a call copies each array's header.

    Nothing else may call it: a second copy could round differently.
    """
    return kernel(function, fastmath=_FUSING, forceinline=True, _nrt=False)


def compiled_for(function: Function, *examples: Any) -> Function:
    """A kernel's code for arguments like these, without numba's search for it at every call.

    That search takes longer than a step. Nothing then checks the arguments, so the caller must.
    """
    if not isinstance(function, numba.core.dispatcher.Dispatcher):  # NUMBA_DISABLE_JIT is set
        return function
    return cast(Function, function.compile(tuple(map(numba.typeof, examples))))


@functools.cache
def _warn_of_no_cache() -> None:
    logging.getLogger("cco").warning(
        "Compiled code cannot be kept, so every start takes some seconds longer. Set "
        "NUMBA_CACHE_DIR to a folder that can be written."
    )


class _Notice(event.Listener):
    """Tells a person at a terminal what they are waiting for."""

    given = False

    def on_start(self, started: event.Event) -> None:
        ours = str(started.data["dispatcher"].py_func.__module__).startswith("cco.")
        watched = sys.stderr and sys.stderr.isatty() and multiprocessing.parent_process() is None
        if ours and watched and not self.given:
            _Notice.given = True
            print("cco: compiling, which only a first run waits for", file=sys.stderr)

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _Notice())  # type: ignore[no-untyped-call]
