"""Argument checks that quote the bad value."""

import math
import numbers
import reprlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]
Key = str | int | None  # names an episode or a group

_COMMON_LOSSES = frozenset({float, bool, np.float64, np.float32, np.bool_})

_short = reprlib.Repr()
_short.maxstring = _short.maxother = 80


def quote(value: object) -> str:
    """A short repr on one line, with numpy's values written like Python's."""
    if isinstance(value, np.generic | np.ndarray) and value.size <= 16:
        value = value.tolist()
    return " ".join(_short.repr(value).split())


def printable(text: str) -> str:
    """`text` without anything that a terminal would obey."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    """`value` as a finite float in [low, high]."""
    if type(value) is float and low <= value <= high and abs(value) <= 1e300:
        return value
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise ValueError(f"{name} must be a number, got {quote(value)}")
    if not max(low, -1e300) <= _plain(value) <= min(high, 1e300):
        raise ValueError(f"{name} must be {_span(low, high)}, got {quote(value)}")
    return float(value)


def whole_number(name: str, value: Any, low: int = 0, high: int = 2**62) -> int:
    """`value` as an int in [low, high]."""
    if type(value) is int and low <= value <= high:
        return value
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise ValueError(f"{name} must be a whole number, got {quote(value)}")
    if not low <= int(value) <= high:
        span = f"at least {low}" if int(value) < low else f"at most {high}"
        raise ValueError(f"{name} must be {span}, got {quote(value)}")
    return int(value)


def checked_loss(value: Any, is_cost: bool = False, name: str = "loss") -> float:
    """A loss in [0, 1], or a cost from 0 up: a number, a truth value or an array that holds one."""
    if type(value) in _COMMON_LOSSES and 0.0 <= (loss := float(value)) <= 1.0:
        return loss
    if hasattr(value, "item") and math.prod(getattr(value, "shape", ())) == 1:
        value = value.item()
    if isinstance(value, bool):
        return float(value)
    if not is_cost and isinstance(value, int | float) and 1 < value < math.inf:
        raise ValueError(
            f"{name} must be between 0 and 1, got {quote(value)}. To sum larger costs over an "
            "episode, give a controller or a wrapper a CostBudget(limit, max_cost=...)."
        )
    return number(name, value, 0, math.inf if is_cost else 1)


def checked_key(key: object, name: str = "episode") -> Key:
    if key is None or isinstance(key, (str, int)):
        return key
    if isinstance(key, np.integer):
        return int(key)
    raise ValueError(f"{name} must be a string or a whole number, got {quote(key)}")


def float_array(name: str, value: Any) -> Floats:
    """`value` as the contiguous float64 array that the kernels take."""
    try:
        return np.asarray(value, np.float64, "C")
    except (TypeError, ValueError, OverflowError):
        raise ValueError(
            f"{name} must be a rectangular array of numbers, got {quote(value)}"
        ) from None


def _plain(value: Any) -> Any:
    """A numpy scalar as Python's own, which can be compared with any float without overflow."""
    return value.item() if isinstance(value, np.generic) else value


def _span(low: float, high: float) -> str:
    if high < math.inf:
        return f"between {low:g} and {high:g}"
    return f"finite and at least {low:g}" if low > -math.inf else "finite"
