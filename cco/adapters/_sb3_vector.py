"""A Stable-Baselines3 `VecEnv` seen as a Gymnasium vector environment, for `VectorOversight`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv

from cco._gym.vector_halts import SeparateCopies
from cco._gym.vector_infos import Info

_LAST_OBSERVATION, _TRUNCATED = "terminal_observation", "TimeLimit.truncated"
_NUMBERS = (int, float, np.number, np.bool_)


class GymnasiumView(VectorEnv[Any, Any, Any]):
    """A `VecEnv` resets a copy in the step that ends its episode, which is `SAME_STEP`."""

    def __init__(self, venv: VecEnv) -> None:
        self.venv, self.num_envs = venv, venv.num_envs
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.single_observation_space = venv.observation_space
        self.single_action_space = venv.action_space
        self.observation_space = batch_space(venv.observation_space, venv.num_envs)
        self.action_space = batch_space(venv.action_space, venv.num_envs)
        self.last_step: Any = None  # as the VecEnv gave it

    def reset(self, *, seed: Any = None, options: Info | None = None) -> tuple[Any, Info]:
        return self.venv.reset(), _packed(self.venv.unwrapped.reset_infos)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Info]:
        self.last_step = observations, rewards, dones, infos = self.venv.step(actions)
        ended = np.asarray(dones, np.bool_)
        if not ended.any():
            return observations, rewards, ended, ended.copy(), _packed(infos)
        truncated = ended & [bool(info.get(_TRUNCATED)) for info in infos]
        now, final = list(infos), [Info() for _ in infos]
        last_observations = np.full(self.num_envs, None, object)
        for copy in np.flatnonzero(ended).tolist():
            if _LAST_OBSERVATION not in infos[copy]:
                raise ValueError(f"{self} ended an episode with no info[{_LAST_OBSERVATION!r}]")
            now[copy], final[copy] = self.venv.unwrapped.reset_infos[copy], infos[copy]
            last_observations[copy] = infos[copy][_LAST_OBSERVATION]
        set_aside = {"final_obs": last_observations, "final_info": _packed(final)}
        masks = {f"_{key}": ended for key in set_aside}
        packed = _packed(now) | set_aside | masks
        return observations, rewards, ended & ~truncated, truncated, packed

    def close_extras(self, **kwargs: Any) -> None:
        self.venv.close()

    def __repr__(self) -> str:
        return type(self.venv.unwrapped).__name__


class _SeparateView(GymnasiumView, SeparateCopies):
    recorders = (Monitor,)

    def __init__(self, venv: VecEnv, is_overseen: bool) -> None:
        super().__init__(venv)
        self.is_overseen = is_overseen

    @property
    def envs(self) -> Sequence[Any]:
        return getattr(self.venv.unwrapped, "envs", ())

    def call(self, name: str, *arguments: Any) -> list[Any]:
        return self.venv.env_method(name, *arguments)

    def set_attr(self, name: str, values: Sequence[Any]) -> None:
        for value in dict.fromkeys(values):  # a VecEnv sets one value at a time
            self.venv.set_attr(name, value, [c for c, own in enumerate(values) if own == value])


def as_gymnasium(venv: VecEnv, is_overseen: bool) -> GymnasiumView:
    separate = isinstance(venv.unwrapped, DummyVecEnv | SubprocVecEnv)
    return _SeparateView(venv, is_overseen) if separate else GymnasiumView(venv)


def _packed(infos: Sequence[Info]) -> Info:
    """A vector info. Unlike Gymnasium's packing, it takes values of any mix of types and shapes."""
    packed: Info = {}
    for key in {key: None for info in infos for key in info}:
        if key in (_LAST_OBSERVATION, _TRUNCATED):
            continue
        values = [info[key] for info in infos if key in info]
        if all(isinstance(value, _NUMBERS) for value in values) or _are_alike_arrays(values):
            column = np.array(values)
        else:
            column = np.fromiter(values, object, len(values))
        mask = np.array([key in info for info in infos])
        packed[key] = np.zeros((len(infos), *column.shape[1:]), column.dtype)
        packed[key][mask], packed[f"_{key}"] = column, mask
    return packed


def _are_alike_arrays(values: list[Any]) -> bool:
    return all(isinstance(v, np.ndarray) and v.shape == values[0].shape for v in values)
