"""Which environments may be stepped without oversight when the user has not said so."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import gymnasium as gym

_KNOWN = ("gymnasium.", "cco.", "numpy", "builtins")  # how the names of harmless modules begin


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
    # A wrapper such as TransformAction runs a function of the user's at every step.
    functions = [one for wrapper in wrappers for one in vars(wrapper).values() if callable(one)]
    if not all(_module_of(one).startswith(_KNOWN) for one in [*map(type, wrappers), *functions]):
        return False
    if type(core).__module__.startswith("cco."):
        # Our adapters for other people's games lack this, since they hold the user's object.
        return getattr(core, "_is_simulator", False) is True
    return type(core).__module__.startswith("gymnasium.envs.")


def _module_of(function: Any) -> str:
    function = function.func if isinstance(function, partial) else function
    return getattr(function, "__module__", None) or ""


def layers(env: gym.Env[Any, Any]) -> Iterator[gym.Env[Any, Any]]:
    """Each wrapper from the outside in, and then the environment itself."""
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env
    yield env
