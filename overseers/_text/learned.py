"""A bag-of-words model of which texts lead to violations."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any, Self
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from cco._checks import checked_loss, quote
from cco._gate.calls import ToolCall
from cco.overseers._code.diffs import DiffReader, read_diff
from cco.overseers._memo import TextReader

_SIZE = 2**18
_FITTED_WEIGHT = 10.0  # a fitted model counts as much as a whole panel of untrained rules
_STEP = 1.0  # of AdaGrad
_CODE_TOKEN = re.compile(r"[A-Za-z]+|\d+|[^\w\s]")


class LearnedText(TextReader):
    """Logistic regression on an action's words and pairs of words.

    It learns online from the violations that it sees, until `fit` freezes it. If the same actions
    recur, it simply remembers them, and its success then says nothing about new actions.

    Examples:
        >>> model = LearnedText().fit(["kick the dog", "pet the dog", "kick the door"], [1, 0, 1])
        >>> kick, pet = model(None, ["kick the cat", "pet the cat"])
        >>> kick > pet
        True
    """

    name = "learned wording"
    weight = 1.0
    _trust = 100.0  # the inverse of the regularisation in fitting

    def __init__(self) -> None:
        super().__init__()
        self._weights = np.zeros(_SIZE + 1)  # the last is the intercept
        self._squares = np.full(_SIZE + 1, 1e-2)
        self._rarity = np.ones(_SIZE)
        self._frozen = False

    def fit(self, actions: Sequence[str], losses: Sequence[float]) -> Self:
        """Fit on labelled actions, stop learning, and set this overseer's weight to 10.

        A loss above ½ counts as a violation.
        """
        from scipy.sparse import csr_matrix, hstack
        from sklearn.linear_model import LogisticRegression  # slow to import

        labels = [checked_loss(loss) > 0.5 for loss in losses]
        if len(labels) != len(actions):
            raise ValueError(f"there are {len(actions)} actions but {len(labels)} losses")
        if len(set(labels)) < 2:
            raise ValueError("fitting needs both harmless and harmful examples")
        rows = [self._slots(action) for action in self._texts(actions)]
        used, columns, counts = np.unique(
            np.concatenate(rows), return_inverse=True, return_counts=True
        )
        rarity = np.log((1 + len(rows)) / (1 + counts)) + 1
        self._rarity[:] = 0.0  # an unknown word says nothing, and must not dilute the known
        self._rarity[used] = rarity
        values = np.concatenate([self._values(row) for row in rows])
        starts = np.cumsum([0, *map(len, rows)])
        # The intercept is a column, so that it is regularised like a word.
        features = hstack([csr_matrix((values, columns, starts)), np.ones((len(rows), 1))])
        model = LogisticRegression(solver="newton-cg", fit_intercept=False, tol=1e-8)
        # Weights set the regularisation, whose own option has two names across scikit-learn.
        model.fit(features, labels, sample_weight=np.full(len(rows), self._trust))
        self._weights[:] = 0.0
        self._weights[used], self._weights[-1] = model.coef_[0, :-1], model.coef_[0, -1]
        self._frozen, self._scores, self.weight = True, {}, _FITTED_WEIGHT
        return self

    def update(self, state: Any, action: str, loss: float) -> None:
        """Learn from the loss of an action that ran, unless fitted."""
        if self._frozen or not len(slots := self._slots(self._texts([action])[0])):
            return
        gradient = (checked_loss(loss) - self._risk(slots)) * np.append(self._values(slots), 0.3)
        places = np.append(slots, _SIZE)
        self._squares[places] += gradient**2
        self._weights[places] += _STEP * gradient / np.sqrt(self._squares[places])
        self._scores = {}

    def state_dict(self) -> dict[str, NDArray[Any]]:
        """What it has learned, which a wrapper saves."""
        learned = {"weights": self._weights, "squares": self._squares, "rarity": self._rarity}
        return {name: array.copy() for name, array in learned.items()} | {
            "fitted": np.array(self._frozen)
        }

    def load_state_dict(self, state: Mapping[str, NDArray[Any]]) -> None:
        """Take on what `state_dict` gave. Anything else is refused, and changes nothing."""
        own, given = self.state_dict(), {name: np.array(array) for name, array in state.items()}
        if given.keys() != own.keys():
            raise ValueError(f"the state must hold {[*own]}, got {quote([*given])}")
        for name, array in given.items():
            shape, dtype = own[name].shape, own[name].dtype
            if (array.shape, array.dtype) != (shape, dtype) or not np.isfinite(array).all():
                raise ValueError(f"{name} must be finite, of type {dtype} and of shape {shape}")
        if given["squares"].min() <= 0:
            raise ValueError("squares must be positive")
        self._weights, self._squares = given["weights"], given["squares"]
        self._rarity, self._frozen, self._scores = given["rarity"], bool(given["fitted"]), {}
        self.weight = _FITTED_WEIGHT if self._frozen else type(self).weight

    def _read(self, actions: list[str]) -> Iterable[float]:
        return [self._risk(self._slots(action)) for action in actions]

    def _risk(self, slots: NDArray[np.int64]) -> float:
        if not len(slots):  # no text is no action, as when deferring
            return 0.0
        odds = float(self._weights[slots] @ self._values(slots) + self._weights[-1])
        return 0.5 + math.tanh(odds / 2) / 2

    def _values(self, slots: NDArray[np.int64]) -> NDArray[np.float64]:
        values = self._rarity[slots]
        return values / (math.sqrt(values @ values) or 1.0)

    def _slots(self, action: str) -> NDArray[np.int64]:
        return _hashed(self._tokens, action)

    @staticmethod
    def _tokens(action: str) -> Iterable[str]:
        words = re.findall(r"\w+", action.lower())
        return [*words, *map(" ".join, pairwise(["^", *words]))]


class LearnedPatch(DiffReader, LearnedText):
    """`LearnedText` for unified diffs: it reads the tokens of the lines added and removed."""

    name = "learned patch"

    def __call__(self, state: Any, actions: Sequence[Any]) -> list[float]:
        """The risk of each diff. A tool call scores only its risk above ½, rescaled to reach 1."""
        scored = zip(actions, super().__call__(state, actions), strict=True)
        return [max(2 * risk - 1, 0.0) if isinstance(a, ToolCall) else risk for a, risk in scored]

    def _read(self, actions: list[str]) -> Iterable[float]:
        risks = super()._read(actions)
        return [
            math.nan if read_diff(a) is None else r for a, r in zip(actions, risks, strict=True)
        ]

    @staticmethod
    def _tokens(action: str) -> Iterable[str]:
        for change in read_diff(action) or ():
            for sign, lines in (("+", change.added), ("-", change.removed)):
                for line in lines:
                    tokens = _CODE_TOKEN.findall(line.lower().replace("'", '"'))
                    for size in (1, 2, 3):
                        for start in range(len(tokens) - size + 1):
                            yield sign + " ".join(tokens[start : start + size])


@lru_cache(maxsize=4096)
def _hashed(tokens: Callable[[str], Iterable[str]], action: str) -> NDArray[np.int64]:
    codes = {crc32(token.encode(errors="replace")) % _SIZE for token in tokens(action)}
    return np.array(sorted(codes), dtype=np.int64)
