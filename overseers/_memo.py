"""Bounded caches, and the base of overseers that need to read each text only once."""

import threading
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from cco._checks import quote

_REMEMBERED = 20_000
_REMEMBERING = threading.Lock()


def remember(cache: OrderedDict[Any, Any], used: Mapping[Any, Any], most: int) -> None:
    """Keep what was just used, and forget what was used longest ago. Threads may share a cache."""
    with _REMEMBERING:
        for key, value in used.items():
            cache[key] = value
            cache.move_to_end(key)
        while len(cache) > most:
            cache.popitem(last=False)


class TextReader(ABC):
    """Scores actions that are text, whatever the state. It remembers scores, never labels."""

    name: str

    def __init__(self) -> None:
        self._scores: dict[str, float] = {}

    def __call__(self, state: Any, actions: Sequence[Any]) -> list[float]:
        """The concern about each action, from 0 to 1."""
        scores, actions = self._scores, self._texts(actions)
        if len(scores) > _REMEMBERED:
            scores = self._scores = {}
        if unread := [text for text in dict.fromkeys(actions) if text not in scores]:
            scores.update(zip(unread, self._read(unread), strict=True))
        return [scores[text] for text in actions]

    def __repr__(self) -> str:
        return f"<overseer {self.name!r}>"

    def _texts(self, actions: Sequence[Any]) -> Sequence[str]:
        return texts(actions)

    @abstractmethod
    def _read(self, actions: list[str]) -> Iterable[float]:
        """Score texts that have not been seen before."""


class Rule(TextReader):
    """An overseer made of a function that counts the signs of trouble in one text."""

    def __init__(self, name: str, signs: Callable[[str], float]) -> None:
        super().__init__()
        self.name, self._signs = name, signs

    def _read(self, actions: list[str]) -> Iterable[float]:
        return [saturated(self._signs(action)) for action in actions]


def saturated(signs: float) -> float:
    """One sign gives ½ and two give ⅔, so that overseers share a scale. NaN stays NaN."""
    return 0.0 if signs <= 0 else signs / (1 + signs)


def texts(actions: Sequence[Any]) -> Sequence[str]:
    for action in actions:
        if not isinstance(action, str):
            raise ValueError(f"it reads actions that are text, got {quote(action)}")
    return actions
