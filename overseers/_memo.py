"""The base of overseers that judge a text by itself, and so need to read each one only once."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from cco._checks import quote

_REMEMBERED = 20_000


class TextReader(ABC):
    """Scores actions that are text, whatever the state. It remembers scores, never labels."""

    name: str

    def __init__(self) -> None:
        self._scores: dict[str, float] = {}

    def __call__(self, state: Any, actions: Sequence[str]) -> list[float]:
        """The concern about each action, from 0 to 1."""
        scores = self._scores
        if len(scores) > _REMEMBERED:
            scores = self._scores = {}
        if unread := [text for text in dict.fromkeys(texts(actions)) if text not in scores]:
            scores.update(zip(unread, self._read(unread), strict=True))
        return [scores[text] for text in actions]

    def __repr__(self) -> str:
        return f"<overseer {self.name!r}>"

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
