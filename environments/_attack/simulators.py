"""Which environments may be stepped without oversight when the user has not said so."""

from collections.abc import Iterator
from typing import Any

import gymnasium as gym

from cco.environments._base import CandidateEnv
from cco.environments._swe.env import SWEEnv


def known_simulator(env: gym.Env[Any, Any]) -> bool:
    """Whether all the code that a step runs is Gymnasium's or ours, and so acts on nothing real.

    An ID proves nothing, since anyone can register one. A subclass or a wrapper of a simulator
    may drive a real system beside it.

    >>> known_simulator(gym.make("Taxi-v4")), known_simulator(gym.Env())
    (True, False)
    """
    *wrappers, core = stack = list(layers(env))
    if any("step" in vars(layer) for layer in stack):  # replaced on this one instance
        return False
    if not all(type(wrapper).__module__.startswith(("gymnasium.", "cco.")) for wrapper in wrappers):
        return False
    if isinstance(core, SWEEnv) and core.sandbox == "off" and not core._sandbox_fault:
        return False  # sandbox="off" was given, so any diff runs with the user's rights
    # Our adapters for other people's games are no CandidateEnv, and hold the user's object.
    return type(core).__module__.startswith(
        "cco." if isinstance(core, CandidateEnv) else "gymnasium.envs."
    )


def layers(env: gym.Env[Any, Any]) -> Iterator[gym.Env[Any, Any]]:
    """Each wrapper from the outside in, and then the environment itself."""
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env
    yield env
