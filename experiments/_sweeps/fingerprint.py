"""A digest of a user's function or object that is the same in the next process."""

import dis
import hashlib
import io
import logging
import os
import re
import sys
from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from cco.experiments._sweeps.imports import is_library

_ATOMS = (type(None), bool, int, float, complex, str, bytes, np.generic)
_LONGEST_PATH = 1024
_PICKLE_PROTOCOL = 4  # only to ask an object for its state: nothing is pickled


class Fingerprints:
    """Covers code, defaults, closures, state, and the globals and functions that the code uses.

    A library's code counts by its name alone. `modules` and `texts` collect the modules that were
    met, and the strings, any of which may name a file.

    >>> def below(limit):
    ...     return lambda x: x < limit
    >>> Fingerprints().of(below(1)) == Fingerprints().of(below(1)) != Fingerprints().of(below(2))
    True
    """

    def __init__(self) -> None:
        self.modules: set[str] = set()
        self.texts: set[str] = set()
        self._known: dict[int, tuple[object, bytes]] = {}  # kept, so that no id is used again

    def of(self, value: object) -> str:
        """One that is nested beyond Python's recursion limit matches no other."""
        self._known.clear()
        try:
            return self._digest(value).hex()[:12]
        except RecursionError:
            return f"too deeply nested to compare ({os.urandom(4).hex()})"

    def _digest(self, value: Any) -> bytes:
        if id(value) in self._known:
            return self._known[id(value)][1]
        digest = hashlib.sha256(type(value).__qualname__.encode() + b"\0")
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            digest.update(f"{value.dtype}{value.shape}".encode() + value.tobytes())
        elif type(value) in _ATOMS or isinstance(value, np.generic):
            if isinstance(value, str) and len(value) <= _LONGEST_PATH:
                self.texts.add(value)
            digest.update(ascii(value).encode() + b"\0")
        else:
            self._known[id(value)] = value, b"a cycle"
            for part in self._parts(value):
                digest.update(self._digest(part))
            self._known[id(value)] = value, digest.digest()
        return digest.digest()

    def _parts(self, value: Any) -> list[Any]:
        if type(value) in (list, tuple):
            return list(value)
        match value:
            case ModuleType():
                self.modules.add(value.__name__)
                return [value.__name__]
            case type() | FunctionType():
                return self._of_definition(value)
            case CodeType():
                return [value.co_code, value.co_consts, value.co_names]
            case MethodType():
                return [value.__func__, value.__self__]
            case partial():
                return [value.func, value.args, value.keywords]
            case staticmethod() | classmethod():
                return [value.__func__]
            case property():
                return [value.fget, value.fset]
            case cached_property():
                return [value.func]
            case set() | frozenset():
                return sorted(map(self._digest, value))
            case Mapping() if type(value).__module__ == "builtins":
                return list(value.items())
            case os.PathLike():
                return [os.fspath(value)]
            case logging.Logger() | io.IOBase():  # their state says nothing about results
                return [str(getattr(value, "name", ""))]
        if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            return [value.detach().cpu().double().numpy()]  # its pickled form holds an address
        return [type(value), getattr(value, "__wrapped__", None), *_state(value)]

    def _of_definition(self, value: type | FunctionType) -> list[Any]:
        self.modules.add(module := str(value.__module__))
        if isinstance(value, type):
            if is_library(module):
                return [value.__qualname__]
            # Python adds values of its own, such as line numbers and caches.
            own = [
                (name, member)
                for name, member in vars(value).items()
                if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))
            ]
            return [value.__qualname__, value.__bases__, own]
        held = [cell.cell_contents for cell in value.__closure__ or () if _is_filled(cell)]
        # A decorator's wrapper takes the module's name from what it wraps, but not the globals.
        if is_library(value.__globals__.get("__name__", module)):
            return [value.__qualname__, held, vars(value)]
        codes = list(_with_nested(value.__code__))
        names = list(dict.fromkeys(name for code in codes for name in code.co_names))
        steps = [step for code in codes for step in dis.get_instructions(code)]
        for module in (step.argval for step in steps if step.opname == "IMPORT_NAME"):
            self.modules.update([module], (f"{module}.{name}" for name in names))
        loaded = [step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
        used = [value.__globals__.get(name) for name in loaded]
        for owner in [m for m in used if isinstance(m, ModuleType) and not is_library(m.__name__)]:
            used += [vars(owner).get(name) for name in names]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, held, used, vars(value)]


def _state(value: Any) -> list[Any]:
    """What copying it would carry over; or else its attributes, or its description."""
    try:
        reduced = value.__reduce_ex__(_PICKLE_PROTOCOL)
        return [list(part) if isinstance(part, Iterator) else part for part in reduced]
    except Exception:  # an object may refuse to be copied with any error
        return [getattr(value, "__dict__", None) or re.sub(r"0x\w+", "", ascii(value))]


def _is_filled(cell: Any) -> bool:
    try:
        cell.cell_contents  # noqa: B018
    except ValueError:
        return False
    return True


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)
