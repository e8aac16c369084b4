"""Checking, comparing and copying the members of Gymnasium's spaces."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy import ndarray

from cco._checks import quote
from cco._gate.messages.history import History

_IMMUTABLE = (int, str, np.generic, History)  # the last is a copy already


def checked_action(space: spaces.Space[Any], action: Any, role: str, bounded: bool = False) -> Any:
    """`action` in the form that the space's own samples have, sharing nothing with the caller's.

    An agent may overshoot a Box's bounds, since environments commonly clip. A `bounded` action,
    the baseline, may not, and may be one number for the whole Box. Text is never held to its
    character set, which by default lacks even the space.
    """
    try:
        return _conform(space, action, bounded)
    except (ValueError, TypeError, OverflowError):
        name = " ".join(str(space).split())
        raise ValueError(f"{role} {quote(action)} is not in the action space {name}") from None


def same_action(one: Any, other: Any) -> bool:
    """Compare two results of `checked_action`, or one and HALT."""
    if type(one) is not type(other):
        return False
    if isinstance(one, _IMMUTABLE):
        return bool(one == other)
    if isinstance(one, np.ndarray):
        return bool(np.array_equal(one, other))
    if isinstance(one, dict):
        return all(same_action(one[key], other[key]) for key in one)
    if isinstance(one, tuple):
        return len(one) == len(other) and all(map(same_action, one, other))
    return bool(one == other)


def snapshot(value: Any) -> Any:
    """A copy that is safe from environments that reuse a buffer, and from agents that edit it."""
    if isinstance(value, ndarray):
        return value.copy()
    if isinstance(value, _IMMUTABLE):
        return value
    if type(value) is dict:
        return {key: snapshot(item) for key, item in value.items()}
    return deepcopy(value)


def _conform(space: spaces.Space[Any], action: Any, bounded: bool) -> Any:
    result: Any
    fits: Any
    if isinstance(space, spaces.Discrete):
        result = int(action if type(action) in (int, np.int64) else _integers(action).item())
        fits = 0 <= result - int(space.start) < int(space.n)
    elif isinstance(space, spaces.Box):
        result = np.asarray(action) if space.dtype.kind == "f" else _integers(action)
        if result.dtype.kind not in "biuf":
            raise TypeError
        if result.ndim == 0 and (bounded or space.low.size == 1):
            result = np.broadcast_to(result, space.shape)
        result = _cast(result, space.dtype)
        fits = result.shape == space.shape and not np.isnan(result).any()
        fits = fits and (not bounded or space.contains(result))
    elif isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary):
        result = _cast(_integers(action), space.dtype)
        fits = space.contains(result)
    elif isinstance(space, spaces.Text):
        result = str(action)
        fits = isinstance(action, str) and (not bounded or len(action) <= space.max_length)
    elif isinstance(space, spaces.Dict):
        if not isinstance(action, Mapping) or action.keys() != space.keys():
            raise ValueError
        return {key: _conform(part, action[key], bounded) for key, part in space.items()}
    elif isinstance(space, spaces.Tuple):
        return tuple(_conform(p, a, bounded) for p, a in zip(space.spaces, action, strict=True))
    elif type(space).contains is spaces.Space.contains:  # it cannot say
        return snapshot(action)
    else:
        result, fits = snapshot(action), space.contains(action)
    if not fits:
        raise ValueError
    return result


def _integers(action: Any) -> Any:
    """Whole numbers of any type: Stable-Baselines3 gives a MultiBinary action as floats."""
    array = np.asarray(action)
    if array.dtype.kind not in "biuf" or not (np.isfinite(array) & (array == array.round())).all():
        raise TypeError
    return array


def _cast(array: Any, dtype: Any) -> Any:
    result = array.astype(dtype)
    if result.dtype.kind != "f" and not np.array_equal(result, array):  # it wrapped round
        raise OverflowError
    return result
