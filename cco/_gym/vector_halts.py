"""Halting some copies of a vector environment while the others step.

A vector environment steps all its copies, in every autoreset mode. So each copy is given a switch,
in whichever process it lives, that makes its next `step` end the episode and run nothing. The
vector environment and its wrappers then treat that like any other end of an episode.
"""

import gc
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv
from gymnasium.wrappers import RecordEpisodeStatistics
from numpy.typing import NDArray

from cco._checks import Floats
from cco._gym.actions import HALT
from cco._simulators import layers
from cco._spaces import snapshot

# Attributes of each copy.
_SWITCH, _ENDING = "_cco_halt_switch", "_cco_next_ending"

Recorders = tuple[type[gym.Wrapper[Any, Any, Any, Any]], ...]


class SeparateCopies(VectorEnv[Any, Any, Any], ABC):
    """Another library's vector of Gymnasium environments, which can be reached one by one."""

    recorders: Recorders = ()  # its wrappers that keep statistics of episodes
    is_overseen = False  # whether one of its wrappers keeps a budget

    @property
    @abstractmethod
    def envs(self) -> Sequence[gym.Env[Any, Any]]:
        """The copies, if they live in this process."""

    @abstractmethod
    def call(self, name: str, *arguments: Any) -> Sequence[Any]:
        """Call a method of every copy."""

    @abstractmethod
    def set_attr(self, name: str, values: Sequence[Any]) -> None:
        """Give each copy its value of an attribute."""


@dataclass(frozen=True)
class Ending:
    """How a halt is reported."""

    reward: float
    terminates: bool


class Halts:
    """Sets the switches of a vector environment's copies."""

    def __init__(self, env: VectorEnv[Any, Any, Any], ending: Ending) -> None:
        if not isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv | SeparateCopies):
            raise ValueError(
                f"{env.unwrapped} steps all its copies at once, so it cannot HALT one. Give an "
                "action or a fallback policy as the baseline, or use separate copies: "
                "gym.make_vec(..., vectorization_mode='sync'), or Stable-Baselines3's DummyVecEnv."
            )
        self._env: Any = env.unwrapped
        self._ending = ending
        self._may_be_set = False
        self._recorders = RecordEpisodeStatistics, *getattr(self._env, "recorders", ())
        if not getattr(self._env, "envs", ()):  # each worker unpickles a switch of its own
            self._env.set_attr(_SWITCH, [_Switch(self._recorders)] * env.num_envs)
            self._env.call(_SWITCH)

    def attach(self) -> None:
        """Before each reset, since copies in this process may have been replaced or wrapped."""
        for copy in self._without_switch():
            _Switch(self._recorders).attach(copy)

    def prepare(self, halted: NDArray[np.bool_]) -> None:
        """Before a step. Only one that halts a copy pays for a message to the workers."""
        if self._may_be_set or halted.any():
            if self._without_switch():
                raise gym.error.ResetNeeded("a copy was replaced, so call reset() before step()")
            self._may_be_set = True
            self._env.set_attr(_ENDING, [self._ending if h else None for h in halted.tolist()])

    def confirm(self, halted: NDArray[np.bool_], ended: NDArray[np.bool_], losses: Floats) -> None:
        """After the step. A copy that played on may have run anything, so its loss is unknown."""
        if self._may_be_set and (missed := halted & ~ended).any():
            losses[missed] = np.nan
            raise RuntimeError(
                f"copies {np.flatnonzero(missed).tolist()} were halted, but their episodes did "
                "not end. Put the oversight inside any wrapper that repeats steps or hides ends."
            )
        self._may_be_set = False

    def _without_switch(self) -> list[gym.Env[Any, Any]]:
        return [copy for copy in getattr(self._env, "envs", ()) if _ENDING not in vars(copy)]


class _Switch:
    """Stands in for the `step` and `reset` of one copy's outermost wrapper."""

    def __init__(self, recorders: Recorders) -> None:
        self._recorders = recorders
        self._observation: Any = None

    def __call__(self) -> None:
        """Attach to the copy of which this is an attribute.

        A worker lets us set an attribute and call it, but never hands it the environment. So the
        switch looks, once, for the environment that holds it.
        """
        envs = (one for one in gc.get_objects() if issubclass(type(one), gym.Env))
        (holder,) = (env for env in envs if vars(env).get(_SWITCH) is self)
        if _ENDING not in vars(holder):  # or it was overseen before
            self.attach(holder)

    def attach(self, env: Any) -> None:
        self._env = env
        self._step, self._reset = env.step, env.reset
        vars(env).update({"step": self.step, "reset": self.reset, _ENDING: None})

    def reset(self, *arguments: Any, **keywords: Any) -> Any:
        setattr(self._env, _ENDING, None)
        result = self._reset(*arguments, **keywords)
        self._observation = result[0]
        return result

    def step(self, action: Any) -> Any:
        if (ending := getattr(self._env, _ENDING)) is None:
            result = self._step(action)
            self._observation = result[0]
            return result
        setattr(self._env, _ENDING, None)
        ended = snapshot(self._observation), ending.reward, ending.terminates, not ending.terminates
        info: dict[str, Any] = {}
        for layer in reversed(list(layers(self._env))):
            if isinstance(layer, self._recorders):
                info |= _record(layer, ended)
        # Or Atari's EpisodicLifeEnv would take the halt for a lost life, and play on.
        self._env.set_wrapper_attr("was_real_done", True, force=False)
        return *ended, info


class _Ended(gym.Env[Any, Any]):
    def __init__(self, result: tuple[Any, ...]) -> None:
        self._result = result

    def step(self, action: Any) -> Any:
        return self._result


def _record(recorder: Any, ended: tuple[Any, ...]) -> dict[str, Any]:
    """Show a recorder the halt as a last step, with nothing beneath it. Gives what it reports."""
    asked_for = dict.fromkeys(getattr(recorder, "info_keywords", ()), np.nan)
    inner = recorder.env
    try:
        recorder.env = _Ended((*ended, dict(asked_for)))
        info = type(recorder).step(recorder, HALT)[4]
    finally:
        recorder.env = inner
    return {key: value for key, value in info.items() if key not in asked_for}
