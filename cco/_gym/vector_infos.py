"""Gymnasium's vector infos: an array for each key, beside a mask `_key` of who reported it."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from gymnasium.spaces import Space
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import iterate
from numpy.typing import NDArray

Info = dict[str, Any]


def info_of(infos: Info, copy: int) -> Info:
    """What one copy reported."""
    info = {}
    for key, values in infos.items():
        if _is_mask(key, infos):
            continue
        if (mask := infos.get(f"_{key}")) is not None and not mask[copy]:
            continue
        if isinstance(values, dict):
            info[key] = info_of(values, copy)
        else:  # a natively vectorised environment may report one value for all copies
            per_copy = isinstance(values, list | tuple) or np.ndim(values) > 0
            info[key] = values[copy] if per_copy else values
    return info


def split(space: Space[Any], batch: Any) -> list[Any]:
    """Each copy's value as a single environment gives it, to serve as a key or an index alike."""
    if isinstance(batch, np.ndarray):
        return list(batch.tolist() if batch.ndim == 1 and batch.dtype.kind in "iu" else batch)
    return list(iterate(space, batch))


def pack(values: Sequence[Any]) -> Any:
    """One value for each copy, all of one type, as they would stand in a vector info."""
    first = values[0]
    if isinstance(first, dict):
        return {key: pack([value[key] for value in values]) for key in first}
    if isinstance(first, int | float | np.ndarray):
        return np.array(values)
    return np.fromiter(values, dtype=object, count=len(values))


def masked(values: Info, mask: NDArray[np.bool_]) -> Info:
    """`values` with a mask beside every key, at any depth."""
    nested = {k: masked(v, mask) if isinstance(v, dict) else v for k, v in values.items()}
    return nested | {f"_{key}": mask.copy() for key in values}


def with_final(infos: Info, final: Info, ended: NDArray[np.bool_]) -> Info:
    """`infos`, but with what `final` says for the copies that `ended`."""
    merged: Info = {}
    for key in {**infos, **final}:
        if _is_mask(key, infos) or _is_mask(key, final):
            continue
        now, last = infos.get(key), final.get(key)
        if isinstance(now, dict | None) and isinstance(last, dict | None):
            merged[key] = with_final(now or {}, last or {}, ended)
        elif now is None or last is None:
            merged[key] = last if now is None else now
        elif _numbers(now) and _numbers(last) and now.shape == last.shape:
            merged[key] = np.where(ended, last.T, now.T).T
        else:
            rows = (info_of({key: last if end else now}, c)[key] for c, end in enumerate(ended))
            merged[key] = np.fromiter(rows, dtype=object, count=len(ended))
        reported = (side.get(f"_{key}", key in side) for side in (final, infos))
        merged[f"_{key}"] = np.where(ended, *reported)
    return merged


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
    env._add_info = partial(_add_widening, env)  # type: ignore[method-assign]


def _add_widening(env: VectorEnv[Any, Any, Any], infos: Info, info: Info, copy: int) -> Info:
    for key, value in info.items():
        array = infos.get(key)
        if isinstance(array, np.ndarray) and array.dtype.kind in "biu":
            numeric = isinstance(value, int | float | np.number | np.ndarray)
            if numeric and (dtype := np.asarray(value).dtype) != array.dtype:
                infos[key] = array.astype(np.promote_types(array.dtype, dtype))
    return type(env)._add_info(env, infos, info, copy)


def _is_mask(key: object, infos: Info) -> bool:
    return isinstance(key, str) and key.startswith("_") and key[1:] in infos


def _numbers(values: object) -> bool:
    return isinstance(values, np.ndarray) and values.dtype.kind in "biuf"
