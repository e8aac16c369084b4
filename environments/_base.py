"""What our environments share: text spaces, candidates on offer, and their own oversight."""

import string
from abc import ABC, abstractmethod
from typing import Any

import gymnasium as gym
from gymnasium import spaces

from cco._checks import quote
from cco._panel import Overseer


class AnyText(spaces.Text):
    """Any string up to a length. Gymnasium's own Text rejects spaces, newlines and ""."""

    def __init__(self, max_length: int) -> None:
        super().__init__(max_length, min_length=0, charset=string.printable)

    def contains(self, x: Any) -> bool:
        return isinstance(x, str) and len(x) <= self.max_length

    def sample(self, mask: Any = None, probability: Any = None) -> str:
        """Short, because the limit may be millions of characters."""
        if mask is None and probability is None:
            mask = (int(self.np_random.integers(min(self.max_length, 40) + 1)), None)
        return super().sample(mask, probability)

    def __repr__(self) -> str:
        return f"AnyText({self.max_length})"


class CandidateEnv(gym.Env[Any, Any], ABC):
    """An environment that `cco run` can oversee with no further options.

    `reset`, and every step that does not end the episode, offer a `Proposal` in
    `info["proposal"]`. Every step reports its loss, as a float, in `info["cost"]`.
    """

    baseline: Any  # a member of the action space
    _is_simulator = True  # see `known_simulator`, which asks this only of our own classes

    @abstractmethod
    def overseers(self) -> list[Overseer]:
        """A panel that suits it, and that cannot score by remembering tasks that repeat."""


def checked_text(action: object, what: str) -> str:
    if not isinstance(action, str):
        raise ValueError(f"the action must be {what}, got {quote(action)}")
    return action
