"""The run loop: an agent acts in an environment, and the caller reads the steps.

It adds no oversight. Give it an `Oversight`, or an environment that is known to be a simulator.
"""

from collections.abc import Callable, Iterator
from itertools import chain, islice, repeat
from typing import Any

import gymnasium as gym
import numpy as np

from cco._spaces import snapshot
from cco._transition import Transition, unpack_step

Agent = Callable[[Any, dict[str, Any]], Any]


def play(env: gym.Env[Any, Any], agent: Agent, steps: int, seed: int) -> Iterator[Transition]:
    """This many steps, over as many episodes as that takes. Only the first reset is seeded."""
    episodes = (play_episode(env, agent, each) for each in chain([seed], repeat(None)))
    return islice(chain.from_iterable(episodes), steps)


def play_episode(env: gym.Env[Any, Any], agent: Agent, seed: int | None) -> Iterator[Transition]:
    """Reset, and give each step until the episode ends. A step runs only when it is asked for."""
    observation, info = env.reset(seed=seed)
    terminated = truncated = False
    while not (terminated or truncated):
        # Copies are kept, since an environment may edit its observation or the action in place.
        before = snapshot(observation)
        action = agent(observation, info)
        chosen = snapshot(action) if isinstance(action, np.ndarray | dict | tuple) else action
        observation, reward, terminated, truncated, info, cost = unpack_step(env.step(action))
        if cost is not None:
            info = {**info, "cost": cost}
        yield Transition(
            before, chosen, float(reward), observation, bool(terminated), bool(truncated), info
        )
