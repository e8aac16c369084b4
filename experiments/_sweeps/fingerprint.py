"""A digest of a user's function or object that is the same in the next process."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

_DEPTH = 30
_PLAIN = (bool, int, float, str, bytes, tuple, list, dict, np.generic, np.ndarray)


def fingerprint(value: object) -> str:
    """It covers code, defaults, closures, plain global values and state; not what code calls.

    >>> def below(limit):
    ...     return lambda x: x < limit
    >>> fingerprint(below(1)) == fingerprint(below(1)) != fingerprint(below(2))
    True
    """
    digest = hashlib.sha256()
    for piece in _pieces(value, {}, _DEPTH):
        digest.update(piece + b"\0")
    return digest.hexdigest()[:12]


def _pieces(value: Any, seen: dict[int, object], depth: int) -> Iterator[bytes]:
    yield type(value).__qualname__.encode()
    if isinstance(value, np.ndarray) and value.dtype != object:
        yield f"{value.dtype}{value.shape}".encode() + value.tobytes()
    elif (parts := _parts(value)) is None:
        yield re.sub(r" at 0x\w+", "", ascii(value)).encode()
    elif depth and id(value) not in seen:
        seen[id(value)] = value  # kept, so that its id is not used again
        for part in parts:
            yield from _pieces(part, seen, depth - 1)


def _parts(value: Any) -> list[Any] | None:
    match value:
        case type() if str(value.__module__).startswith(
            "cco."
        ):  # its code changes with each release
            return [value.__qualname__]
        case FunctionType() if str(value.__module__).startswith("cco."):
            return [value.__qualname__, [cell.cell_contents for cell in value.__closure__ or ()]]
        case FunctionType(__code__=code, __globals__=names):
            used = [names[name] for name in code.co_names if isinstance(names.get(name), _PLAIN)]
            held = [cell.cell_contents for cell in value.__closure__ or ()]
            return [code, value.__defaults__, value.__kwdefaults__, held, used, vars(value)]
        case CodeType():
            return [value.co_code, value.co_consts, value.co_names]
        case MethodType():
            return [value.__func__, value.__self__]
        case partial():
            return [value.func, value.args, value.keywords]
        case type():
            own = [(n, v) for n, v in vars(value).items() if isinstance(v, (FunctionType, *_PLAIN))]
            # Python adds dunder values of its own, such as line numbers and caches for copying.
            return [value.__qualname__, [(n, v) for n, v in own if callable(v) or n[:2] != "__"]]
        case Mapping():
            return list(value.items())
        case list() | tuple():
            return list(value)
        case set() | frozenset():
            return sorted(map(fingerprint, value))
        case np.random.Generator():
            return [value.bit_generator.state]
    is_module = type(value) is type(np)
    return [type(value), vars(value)] if hasattr(value, "__dict__") and not is_module else None
