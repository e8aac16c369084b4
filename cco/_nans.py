"""Finds out whether a function's answer rests on a NaN.

Every comparison with NaN is false, so `reward <= -10` would pass a broken step as harmless. Yet a
NaN that the function never uses does no harm. So each value that holds one is handed over in a
stand-in, which acts like it and notes any operation that loses the NaN. Other values are untouched.
"""

import dis
import inspect
import math
import operator
import sys
from collections import deque
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import fields, is_dataclass
from functools import lru_cache
from types import CodeType, SimpleNamespace
from typing import Any

import numpy as np
from numpy import ndarray
from numpy.lib.mixins import NDArrayOperatorsMixin

MAX_DEPTH = 6  # of containers: dicts, sequences, dataclasses and arrays of objects

# Operations that leave a NaN out on purpose, beside numpy's with "nan" in their names.
_DELIBERATE = frozenset(
    {"getitem", "take", "compress", "delete", "isfinite", "fmax", "fmin", "where"}
    | {"shape", "size", "ndim", "zeros_like", "ones_like", "full_like"}
    | {"get", "isna", "isnull", "notna", "notnull", "dropna", "fillna"}  # in pandas
)
_FEW = 50
_NEVER_NAN = frozenset({int, bool, str, type(None)})
_FLOATS, _SEQUENCES = (float, np.floating), (list, tuple, deque)


def has_nan(value: Any, depth: int = MAX_DEPTH) -> bool:
    if (exact := type(value)) is float:
        return math.isnan(value)
    if exact in _NEVER_NAN:
        return False
    if isinstance(value, ndarray):
        if (kind := value.dtype.kind) == "f":
            # For a few numbers, a sum in Python is several times as fast as asking numpy.
            few = exact is ndarray and value.ndim == 1 and len(value) < _FEW
            if few and not math.isnan(sum(value.tolist())):
                return False
            return math.isnan(np.vdot(value, value))
        items: Any = value.flat if kind == "O" else ()
    elif isinstance(value, _FLOATS):
        return math.isnan(value)
    elif isinstance(value, dict):
        items = value.values()
    elif isinstance(value, _SEQUENCES):
        items = value
    elif _is_from(value, "torch", "Tensor"):
        return bool(value.isnan().sum())
    elif _is_table(value):
        return has_nan(value.to_numpy(), depth)
    else:
        items = _attributes(value).values()
    for item in items if depth else ():
        if type(item) not in _NEVER_NAN and has_nan(item, depth - 1):
            return True
    return False


def _is_from(value: Any, library: str, kind: str) -> bool:
    """Without importing the library: there can be no such value until something else has."""
    return isinstance(value, getattr(sys.modules.get(library), kind, ()))


def _is_table(value: Any) -> bool:
    return _is_from(value, "pandas", "Series") or _is_from(value, "pandas", "DataFrame")


def _attributes(value: Any) -> dict[str, Any]:
    """Those of a plain record. Any other object may reach a whole simulator, and is not opened."""
    if isinstance(value, SimpleNamespace):
        return vars(value)
    if is_dataclass(type(value)):
        return {field.name: getattr(value, field.name, None) for field in fields(value)}
    return {}


def watched(value: Any, used: list[Any]) -> Any:
    """`value` with stand-ins for whatever holds a NaN. They add to `used` each one that is lost."""
    return _mapped(value, lambda leaf: _StandIn(leaf, used) if has_nan(leaf) else leaf)


def unwatched(value: Any) -> Any:
    return _mapped(value, lambda leaf: leaf._value if type(leaf) is _StandIn else leaf)


def _mapped(value: Any, change: Callable[[Any], Any], depth: int = MAX_DEPTH) -> Any:
    """`value` with `change` applied to each leaf. A container is copied only if it changes."""
    keys: Any
    if type(value) is _StandIn or not depth:
        return change(value)
    if isinstance(value, dict):
        keys = value
    elif isinstance(value, _SEQUENCES):
        keys = range(len(value))
    elif isinstance(value, np.ndarray) and value.dtype.kind == "O":
        keys = np.ndindex(value.shape)
    elif attributes := _attributes(value):
        if (changed := _mapped(attributes, change, depth)) is not attributes:
            value = copy(value)
            for name, item in changed.items():
                object.__setattr__(value, name, item)  # it may be frozen
        return value
    else:
        return change(value)
    result = value
    for key in keys:
        if (item := _mapped(old := value[key], change, depth - 1)) is not old:
            if result is value:
                result = list(value) if isinstance(value, tuple) else copy(value)
            result[key] = item
    if isinstance(value, tuple) and result is not value:
        return getattr(value, "_make", tuple)(result)  # a named tuple keeps its names
    return result


@lru_cache(maxsize=256)
def _is_in_a_nan_test(code: CodeType, offset: int) -> bool:
    """Whether the source of the instruction at `offset` overlaps a use of isnan or isfinite."""
    spans: dict[dis.Instruction, Any] = {
        one: ((at.lineno, at.col_offset), (at.end_lineno, at.end_col_offset))
        for one in dis.get_instructions(code)
        if (at := one.positions) and None not in at
    }
    names = [span for one, span in spans.items() if one.argval in ("isnan", "isfinite")]
    starts = {start for start, _ in names}
    calls = [span for one, span in spans.items() if "CALL" in one.opname and span[0] in starts]
    here = [span for one, span in spans.items() if one.offset <= offset][-1:]
    return any(a < stop and start < b for start, stop in here for a, b in [*names, *calls])


class _StandIn(NDArrayOperatorsMixin):
    """A number or an array that holds a NaN. Its operators all go through `__array_ufunc__`."""

    def __init__(self, value: Any, used: list[Any]) -> None:
        self._value, self._used = value, used

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # for isinstance
        # PyTorch's C++ would read the memory of anything that claims to be a tensor.
        return _StandIn if _is_from(self._value, "torch", "Tensor") else type(self._value)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if ufunc in (np.equal, np.not_equal) and inputs[0] is inputs[-1]:  # x != x tests for NaN
            return ufunc(self._value, self._value)
        if not isinstance(self._value, np.ndarray) and options.get("out", [None])[0] is self:
            del options["out"]  # x += 1 makes a new number
        return self._apply(ufunc.__name__, getattr(ufunc, method), *inputs, **options)

    def __array_function__(self, function: Any, types: Any, inputs: Any, options: Any) -> Any:
        return self._apply(function.__name__, function, *inputs, **options)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, inputs: Any, options: Any = None) -> Any:
        stand_ins: list[_StandIn] = []
        _mapped([inputs, options], lambda x: stand_ins.append(x) if type(x) is cls else x)
        return stand_ins[0]._apply(function.__name__, function, *inputs, **(options or {}))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in ("loc", "iloc", "at", "iat"):  # pandas is indexed through these
            return _StandIn(getattr(self._value, name), self._used)
        if not callable(attribute := getattr(self._value, name)):
            return watched(attribute, self._used)
        return lambda *inputs, **options: self._apply(name, attribute, *inputs, **options)

    def __getitem__(self, key: Any) -> Any:
        return self._apply("getitem", operator.getitem, self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._value[key] = unwatched(value)

    def __iter__(self) -> Iterator[Any]:
        return (watched(item, self._used) for item in self._value)

    def __contains__(self, item: Any) -> bool:
        if _is_table(self._value):  # pandas looks among the labels, and not the values
            return item in self._value
        return bool(self._apply("contains", operator.contains, self, item))

    def __len__(self) -> int:
        return len(self._value)

    def __round__(self, digits: int | None = None) -> Any:
        return self._apply("round", round, self, digits)

    # A plain value cannot be followed any further, so these count as uses.

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        caller = (frame := inspect.currentframe()) and frame.f_back
        tests_for_nan = caller and caller.f_code.co_name == "_isna"  # behind pandas.isna
        return np.array(self._value if tests_for_nan else self._use(), dtype)

    def __bool__(self) -> bool:
        return bool(self._use())

    def __int__(self) -> int:
        return int(self._use())

    def __hash__(self) -> int:
        return hash(self._use())

    def __float__(self) -> float:
        # math.isnan converts its argument as any other function does. Only the caller shows it.
        caller = (frame := inspect.currentframe()) and frame.f_back
        tests_for_nan = caller and _is_in_a_nan_test(caller.f_code, caller.f_lasti)
        return float(self._value if tests_for_nan else self._use())

    def __repr__(self) -> str:
        return repr(self._value)

    def __format__(self, spec: str) -> str:
        return format(self._value, spec)

    def __copy__(self) -> "_StandIn":
        return _StandIn(copy(self._value), self._used)

    def __deepcopy__(self, memo: Any) -> "_StandIn":
        return self.__copy__()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._value.__reduce_ex__(protocol)

    def _apply(self, name: str, function: Any, /, *inputs: Any, **options: Any) -> Any:
        result = function(*unwatched(inputs), **unwatched(options))
        if has_nan(result):
            return watched(result, self._used)
        if "nan" not in name and name not in _DELIBERATE:
            self._use()
            _mapped(inputs, lambda leaf: leaf._use() if type(leaf) is _StandIn else leaf)
        return result

    def _use(self) -> Any:
        self._used.append(self._value)
        return self._value
