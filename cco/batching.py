"""Marks a function that takes all the copies of a vector environment at once."""

from collections.abc import Callable
from functools import partial, update_wrapper
from typing import Any


def batched(function: Callable[..., Any]) -> Callable[..., Any]:
    """Have `VectorOversight` call this once a step with arrays, and not once for each copy.

    A `violation` gets a `Transition` of batches and gives a loss for each copy. An overseer gets
    the observations and one action for each copy, and gives a score for each. A fallback policy
    gets the observations and gives a batch of actions. An object can instead set `batched = True`.

    >>> import gymnasium as gym, cco
    >>> envs = cco.VectorOversight(
    ...     gym.make_vec("Taxi-v4", 4), 0.05, baseline=0,
    ...     violation=cco.batched(lambda t: t.reward == -10),
    ... )
    >>> _ = envs.reset(seed=0)
    >>> envs.step([5, 0, 5, 0])[4]["cost"].tolist()
    [1.0, 0.0, 1.0, 0.0]
    """
    marked: Any = update_wrapper(partial(function), function)
    marked.batched = True
    return marked  # type: ignore[no-any-return]


def is_batched(function: object) -> bool:
    return getattr(function, "batched", False) is True
