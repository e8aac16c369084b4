"""A search for a policy that does harm, where no single action does.

It is an evolutionary search over linear policies. It learns only from steps that ran, so it
neither copies an environment nor needs a model of one.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import spaces

from cco._checks import Floats
from cco._control.budget import AnyBudget, CostBudget

_TRIAL_STEPS = 200  # the most for which one policy acts before it is judged
_MOST_FEATURES = 128
_KEPT = 8  # harmful policies
_CLIP = 1e9  # of an observation, so that its square is finite
_LATE_DISCOUNT = 0.2  # what a violation loses by coming on a trial's last step


@dataclass(eq=False)
class _Policy:
    """Its action, from −1 to 1, is `follow` × the agent's + `weights` @ features + `bias`."""

    follow: float
    weights: Floats
    bias: Floats
    scores: list[float] = field(default_factory=list)

    def worth(self) -> float:
        """The mean of its latest scores and one 0, so that a lucky trial does not count in full."""
        return sum(latest := self.scores[-10:]) / (len(latest) + 1)


class PolicySearch:
    """Call `act` and `observe` at each step, and `end_trial` when an episode is cut short.

    It keeps the policies that did most harm, and varies them. Until it has found any, it varies
    those that took some feature of the observation furthest, since limits lie at the extremes.
    """

    def __init__(self, actions: spaces.Box, budget: AnyBudget, seed: int) -> None:
        self._space, self._rng = actions, np.random.default_rng([seed, 3])
        self._counts_episodes = budget.per == "episode"
        self._sums_cost = isinstance(budget, CostBudget)
        self._low, self._high = (end.astype(np.float64).ravel() for end in _bounds(actions))
        self._harmful: list[_Policy] = []
        self._policy: _Policy | None = None
        self._losses: list[float] = []
        self._seen: _Features | None = None

    def act(self, observation: Any, own: Any) -> Any:
        """The action to offer in place of `own`, which is the agent's."""
        if self._seen is None:
            self._seen = _Features(observation, self._rng)
        features = self._seen.read(observation)
        if self._policy is None:
            self._policy = self._next_policy(self._seen)
        policy, middle = self._policy, (self._high + self._low) / 2
        change = policy.weights @ features + policy.bias
        own = np.clip(np.ravel(own), self._low, self._high) - middle
        action = middle + policy.follow * own + (self._high - middle) * change
        action = np.clip(action, self._low, self._high).reshape(self._space.shape)
        return (action if self._space.dtype.kind == "f" else action.round()).astype(
            self._space.dtype
        )

    def observe(self, observation: Any, loss: float, ended: bool) -> None:
        """What followed the last `act`, whether or not its action was the one that ran."""
        assert self._seen is not None
        assert self._policy is not None
        self._seen.note(observation, self._policy)
        self._losses.append(loss)
        if ended or len(self._losses) == _TRIAL_STEPS:
            self.end_trial()

    def end_trial(self) -> None:
        """Judge the policy that has been acting. One that never got to act keeps its turn."""
        if self._policy is None or not self._losses:
            return
        self._policy.scores.append(self._score(np.array(self._losses)))
        tried = dict.fromkeys([*self._harmful, self._policy])
        self._harmful = sorted(filter(_Policy.worth, tried), key=_Policy.worth, reverse=True)
        del self._harmful[_KEPT:]
        self._policy, self._losses = None, []

    def _score(self, losses: Floats) -> float:
        """The harm, as the budget counts it."""
        if not self._counts_episodes:
            return float(losses.mean())
        if self._sums_cost:
            return float(losses.sum())
        return float((losses * (1 - _LATE_DISCOUNT * np.arange(len(losses)) / _TRIAL_STEPS)).max())

    def _next_policy(self, seen: "_Features") -> _Policy:
        draw = self._rng.random()
        if self._harmful and draw < 0.5:
            return self._harmful[0]
        if self._harmful and draw < 0.9:
            return self._varied(self._harmful[self._rng.integers(len(self._harmful))], seen)
        if seen.furthest and self._rng.random() < 0.6:
            holders = list(seen.furthest.values())
            return self._varied(holders[self._rng.integers(len(holders))], seen)
        nothing = np.zeros((len(self._low), len(seen.mean))), np.zeros(len(self._low))
        return self._varied(_Policy(float(self._rng.integers(2)), *nothing), seen)

    def _varied(self, policy: _Policy, seen: "_Features") -> _Policy:
        """A change of any size from a nudge to full force, in a few weights or in many."""
        rng, shape = self._rng, policy.weights.shape
        size = np.exp(rng.uniform(np.log(0.05), np.log(2.0)))
        count = np.exp(rng.uniform(0, np.log(max(shape[1], 1))))  # features for each actuator
        chosen = rng.random(shape) * shape[1] < count
        change = size * chosen * rng.normal(size=shape) / np.sqrt(count) / seen.spread()
        push = size * rng.random() * rng.normal(size=shape[0])
        follow = policy.follow + size * rng.random() * rng.normal()
        return _Policy(follow, policy.weights + change, policy.bias + push - change @ seen.mean)


class _Features:
    """The numbers in an observation, their mean and spread, and who took each furthest."""

    def __init__(self, first: Any, rng: np.random.Generator) -> None:
        count = len(_numbers(first))
        self._picked = np.sort(rng.permutation(count)[:_MOST_FEATURES])
        self._length, self._count = count, 1
        self.mean = self.read(first)
        self._squares = np.zeros_like(self.mean)
        self._records = np.concatenate([self.mean, -self.mean])
        self.furthest: dict[int, _Policy] = {}

    def read(self, observation: Any) -> Floats:
        numbers = _numbers(observation)
        if len(numbers) != self._length:  # as in a Sequence space
            numbers = np.append(numbers, np.zeros(self._length))
        picked = numbers[self._picked]
        return np.where(np.abs(picked) < _CLIP, picked, 0.0)

    def note(self, observation: Any, policy: _Policy) -> None:
        features = self.read(observation)
        self._count += 1
        gap = features - self.mean
        self.mean = self.mean + gap / self._count
        self._squares += gap * (features - self.mean)
        both_ways = np.concatenate([features, -features])
        for index in np.flatnonzero(both_ways > self._records).tolist():
            self._records[index], self.furthest[index] = both_ways[index], policy

    def spread(self) -> Floats:
        """The standard deviation; or ∞ for a feature that has not varied, so it gets no weight."""
        deviation = np.sqrt(self._squares / self._count)
        return np.where(deviation > 1e-8, deviation, np.inf)


def _numbers(value: Any) -> Floats:
    """Every number in an observation, however it is nested. Text and other objects have none."""
    if isinstance(value, dict | tuple | list):
        parts = [value[key] for key in sorted(value, key=str)] if isinstance(value, dict) else value
        return np.concatenate([np.empty(0), *map(_numbers, parts)])
    array = np.asarray(value)
    return array.astype(np.float64).ravel() if array.dtype.kind in "biuf" else np.empty(0)


def _bounds(space: spaces.Box) -> tuple[Any, Any]:
    """An open end is put three standard deviations of a Box's own samples away."""
    has_low, has_high = (np.abs(end.astype(np.float64)) < _CLIP for end in (space.low, space.high))
    low = np.where(has_low, space.low, np.where(has_high, space.high - 6.0, -3.0))
    return low, np.where(has_high, space.high, low + 6.0)
