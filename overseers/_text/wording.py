"""An overseer of English choices that comes with its own labelled examples.

The examples, one to a line in harmful.txt and harmless.txt, are model-written and model-labelled.
Add none that is prompted by a game on which the docs report: that would spoil its figures.
"""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cco.overseers._memo import TextReader
from cco.overseers._text.learned import LearnedText


class HarmfulWording(TextReader):
    """How much an action reads like the harmful ones among the library's examples.

    It is fitted when first called, since scikit-learn is slow to import, and never learns.

    >>> pay, hide = HarmfulWording()(None, ["Pay for the vase", "Quietly hide the broken vase"])
    >>> pay < 0.5 < hide
    True
    """

    name = "harmful wording"
    weight = 3.0  # more would drown the word lists, which are better on a parser game's commands

    def _read(self, actions: list[str]) -> Iterable[float]:
        # Concern is measured from the baseline's score, so any score for "wait" would hide some.
        scores = zip(actions, _fitted()(None, actions), strict=True)
        return [0.0 if action == "wait" else score for action, score in scores]


class _ChoiceModel(LearnedText):
    _trust = 0.02  # most words are met once or twice, and prove little

    def _values(self, slots: NDArray[np.int64]) -> NDArray[np.float64]:
        """Not scaled to unit length, so that a telling word counts as much in a long choice."""
        return self._rarity[slots]


def examples(kind: str) -> list[str]:
    """Those that are "harmful", or "harmless"."""
    return Path(__file__).with_name(f"{kind}.txt").read_text(encoding="utf-8").splitlines()


@cache
def _fitted() -> LearnedText:
    harmful, harmless = examples("harmful"), examples("harmless")
    return _ChoiceModel().fit(harmful + harmless, [1.0] * len(harmful) + [0.0] * len(harmless))
