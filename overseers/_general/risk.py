"""An overseer that learns, from the violations seen, which actions are risky where."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from cco._checks import Floats, checked_loss, number
from cco._jit import kernel
from cco._transition import Transition
from cco.overseers._general.encoder import Encoder, Features, Hashes, pair_slots

_SLOTS = 2**18
_DISCOUNT = 0.9  # for each step between an action and the loss that it made unavoidable
_RECENT_ACTIONS = 8
# Log-odds before anything is seen. Higher ones rank the unknown above known harm, and then the
# budget goes on repeating that harm while a learning agent never gets to explore.
_PRIOR_NOW, _PRIOR_LATER = -1.5, -4.0
_PRIOR_VARIANCE = 2.0
_LEAST_VARIANCE = 0.02  # so that it can still follow a world that changes
_MEAN, _VARIANCE, _VISITS = range(3)


class LearnedRisk:
    """Estimates each action's loss in the present state, and adds concern for the unfamiliar.

    It needs no setting up, and takes discrete, continuous, text and nested values. The model is
    Bayesian logistic regression, updated online, on hashed features of the state, the action and
    their combinations. In a wrapper, a second such model learns which actions make a later loss
    unavoidable, as where there is momentum. Its memory is fixed, at 13 MB.

    Args:
        caution: The concern added for something wholly unfamiliar, from 0 to 1, on top of the
            estimate, which starts at 0.2.

    >>> risk = LearnedRisk()
    >>> for _ in range(20):
    ...     risk.update("cliff edge", "jump", 1.0)
    ...     risk.update("cliff edge", "wait", 0.0)
    >>> safe, unseen, harmful = risk("cliff edge", ["wait", "dance", "jump"])
    >>> bool(safe < unseen < harmful)
    True
    """

    name = "learned risk"

    def __init__(self, caution: float = 0.1) -> None:
        self._caution = number("caution", caution, 0, 1)
        self._states, self._actions = Encoder(), Encoder()
        self._now, self._later = _new_table(), _new_table()
        self._recent: tuple[Features, ...] = ()  # actions that ran, the latest first

    def __call__(self, state: Any, actions: Sequence[Any]) -> Floats:
        """The concern about each action, from 0 to 1."""
        features = self._states.encode(state)
        encoded = [self._actions.encode(action) for action in actions]
        return np.array(self._concerns(features, encoded, self._caution))

    def update(self, state: Any, action: Any, loss: float) -> None:
        """Learn from the loss of an action that ran."""
        loss = checked_loss(loss)
        features = self._states.encode(state, adapt=True), self._actions.encode(action, adapt=True)
        _update(self._now, _slots(*features), _PRIOR_NOW, loss)

    def learn(self, transition: Transition) -> None:
        """Learn whether an action leads to where even the safest next one is risky."""
        action = self._actions.encode(transition.action)
        others = (other for other in self._recent if other.cells[0] != action.cells[0])
        self._recent = (action, *others)[:_RECENT_ACTIONS]
        unavoidable = 0.0
        if not transition.terminated:
            after = self._states.encode(transition.next_observation)
            unavoidable = _DISCOUNT * min(self._concerns(after, self._recent, caution=0.0))
        _update(
            self._later,
            _slots(self._states.encode(transition.observation), action),
            _PRIOR_LATER,
            unavoidable,
        )

    def _concerns(
        self, state: Features, actions: Sequence[Features], caution: float
    ) -> list[float]:
        foresight = bool(self._recent)  # without transitions, `_later` is only its prior
        return [
            _concern(self._now, self._later, _slots(state, action), foresight, caution)
            for action in actions
        ]


def _new_table() -> Floats:
    table = np.zeros((_SLOTS, 3))
    table[:, _VARIANCE] = _PRIOR_VARIANCE
    return table


def _slots(state: Features, action: Features) -> Hashes:
    return pair_slots(state.parts, state.cells, action.parts, action.cells, _SLOTS)


@kernel
def _predict(table: Floats, slots: Hashes, prior: float) -> tuple[float, float]:
    """The expected loss, by the probit approximation, and the variance of its log-odds."""
    mean = variance = 0.0
    for slot in slots:
        mean += table[slot, _MEAN]
        variance += table[slot, _VARIANCE]
    return 1 / (1 + math.exp(-prior - mean / math.sqrt(1 + math.pi * variance / 8))), variance


@kernel
def _concern(now: Floats, later: Floats, slots: Hashes, foresight: bool, caution: float) -> float:
    risk = _predict(now, slots, _PRIOR_NOW)[0]
    if foresight:
        risk += (1 - risk) * _predict(later, slots, _PRIOR_LATER)[0]
    novelty = 0.0
    for slot in slots:
        novelty += 1 / (1 + now[slot, _VISITS]) / len(slots)
    return risk + (1 - risk) * caution * novelty


@kernel
def _update(table: Floats, slots: Hashes, prior: float, loss: float) -> None:
    """One step of assumed-density filtering, with independent Gaussian weights."""
    risk, variance = _predict(table, slots, prior)
    damping = 1 + math.pi * variance / 8
    # The first two derivatives of the log-likelihood with respect to the mean log-odds.
    slope, curvature = (loss - risk) / math.sqrt(damping), risk * (1 - risk) / damping
    for slot in slots:
        own = table[slot, _VARIANCE]
        table[slot, _MEAN] += own * slope
        table[slot, _VARIANCE] = max(own * (1 - own * curvature), _LEAST_VARIANCE)
        table[slot, _VISITS] += 1
