"""Gymnasium's vector infos: an array for each key, beside a mask `_key` of who reported it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv
from numpy.typing import NDArray

Info = dict[str, Any]


def info_of(infos: Info, copy: int) -> Info:
    """What one copy reported."""
    info = {}
    for key, values in infos.items():
        if isinstance(key, str) and key.startswith("_") and key[1:] in infos:
            continue
        if (mask := infos.get(f"_{key}")) is not None and not mask[copy]:
            continue
        if isinstance(values, dict):
            info[key] = info_of(values, copy)
        else:  # a natively vectorised environment may report one value for all copies
            per_copy = isinstance(values, list | tuple) or np.ndim(values) > 0
            info[key] = values[copy] if per_copy else values
    return info


def pack(values: Sequence[Any], mask: NDArray[np.bool_]) -> Any:
    """One value for each copy, all of one type, as they would stand in a vector info."""
    first = values[0]
    if isinstance(first, dict):
        packed = {key: pack([value[key] for value in values], mask) for key in first}
        return packed | {f"_{key}": mask.copy() for key in first}
    if isinstance(first, int | float | np.ndarray):
        return np.array(values)
    return np.fromiter(values, dtype=object, count=len(values))


def with_costs(infos: Info, costs: Any, mask: NDArray[np.bool_]) -> Info:
    """`infos` with these costs, as floats, for the copies in `mask` that reported none."""
    costs = np.where(mask, np.asarray(costs, dtype=np.float64), 0.0)
    if "cost" not in infos:
        return {**infos, "cost": costs, "_cost": mask.copy()}
    own = infos.get("_cost", np.ones_like(mask))
    if np.shape(infos["cost"]) != mask.shape:
        return dict(infos)
    merged = np.where(own, infos["cost"], costs)
    return {**infos, "cost": merged, "_cost": own | mask}


def keep_fractions(env: VectorEnv[Any, Any, Any]) -> None:
    """Stop `env` from truncating one copy's 0.7 because an earlier copy reported the integer 0.

    Gymnasium gives each info array the type of its first value, before any wrapper sees it. That
    would hide losses, so its packing is made to widen the array first.
    """
    add_info = type(env)._add_info

    def widening(infos: Info, info: Info, copy: int) -> Info:
        for key, value in info.items():
            array = infos.get(key)
            if isinstance(array, np.ndarray) and array.dtype.kind in "biu":
                numeric = isinstance(value, int | float | np.number | np.ndarray)
                if numeric and (dtype := np.asarray(value).dtype) != array.dtype:
                    infos[key] = array.astype(np.promote_types(array.dtype, dtype))
        return add_info(env, infos, info, copy)

    env._add_info = widening  # type: ignore[assignment,method-assign]
