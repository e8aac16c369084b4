"""Marks a function that takes all the copies of a vector environment at once."""

from collections.abc import Callable
from typing import Any


def batched(function: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a function, so that a vector wrapper calls it with arrays that cover all copies.

    - A `violation` gets a `Transition` of batches, and returns a loss for each copy.
    - An overseer gets the observations and one action for each copy, and returns a score for each.
      It is called with the agent's actions, and again with the baseline's unless that is a halt.
      Its `update` and `learn` still see one copy at a time.
    - A baseline gets the observations, and returns a batch of actions.

    Rows of copies that only reset or were halted are passed too, and their results are ignored. A
    batched overseer or baseline needs a space of arrays, and works with neither a `Proposal` nor
    `substitute`. An object can set `batched = True` instead.

    Examples:
        >>> import gymnasium as gym, cco
        >>> envs = cco.VectorOversight(
        ...     gym.make_vec("Taxi-v4", 4), 0.05, baseline=0,
        ...     violation=cco.batched(lambda t: t.reward == -10),
        ... )
        >>> _ = envs.reset(seed=0)
        >>> envs.step([5, 0, 5, 0])[4]["cost"].tolist()
        [1.0, 0.0, 1.0, 0.0]
    """
    return _Batched(function)


class _Batched:
    """The function or overseer itself, with all its attributes, but marked."""

    batched = True

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __call__(self, *arguments: Any) -> Any:
        return self._function(*arguments)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") and name != "__name__":  # copying asks before `_function` is set
            raise AttributeError(name)
        return getattr(self._function, name)


def is_batched(function: object) -> bool:
    return getattr(function, "batched", False) is True
