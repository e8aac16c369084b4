"""Which actions of a Discrete space an environment allows now."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper

_METHOD = "action_masks"  # as sb3-contrib asks


def legal_actions(count: int, observation: Any, info: Mapping[str, Any], own: Any) -> list[int]:
    """The offsets that every mask allows: the environment's `own`, and any `action_mask`."""
    masks = [own, info.get("action_mask")]
    if isinstance(observation, Mapping):
        masks.append(observation.get("action_mask"))
    legal = np.ones(count, np.bool_)
    for mask in masks:
        if mask is None:
            continue
        if np.shape(mask) != (count,):
            raise ValueError(f"an action mask must have shape ({count},), got {np.shape(mask)}")
        legal &= np.asarray(mask, np.bool_)
    offsets: list[int] = np.flatnonzero(legal).tolist()
    return offsets


def own_mask(env: gym.Env[Any, Any]) -> Any:
    """What `action_masks()` gives, at any depth of wrappers, or None if there is none."""
    return _value(env.get_wrapper_attr(_METHOD)) if env.has_wrapper_attr(_METHOD) else None


class VectorMasks:
    """The same for each copy: from the vector environment itself, or else from its copies."""

    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        self._count = env.num_envs
        while not hasattr(env, _METHOD) and isinstance(env, VectorWrapper):
            env = env.env
        self._env: Any = env
        self._ask_copies = False
        if not hasattr(env, _METHOD) and hasattr(env, "call"):
            # Asking a copy for what it lacks would kill its process.
            offered = env.call("has_wrapper_attr", _METHOD)
            if any(offered) and not all(offered):
                raise ValueError(f"substitute=True needs {_METHOD}() in every copy or in none")
            self._ask_copies = all(offered)

    def __call__(self) -> Any:
        if self._ask_copies:
            return self._env.call(_METHOD)
        if not hasattr(self._env, _METHOD):
            return [None] * self._count
        if len(masks := _value(getattr(self._env, _METHOD))) != self._count:
            raise ValueError(
                f"{_METHOD}() must give a mask for each of {self._count} copies, got {len(masks)}"
            )
        return masks


def _value(attribute: Any) -> Any:
    return attribute() if callable(attribute) else attribute
