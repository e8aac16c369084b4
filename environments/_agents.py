"""Agents, which are functions `agent(observation, info)`, and a fallback policy."""

from collections import defaultdict
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium import spaces

from cco._checks import Floats, number
from cco._gym.actions import Proposal
from cco._transition import Transition
from cco.overseers._general.encoder import Encoder


def take_proposal(observation: Any, info: dict[str, Any]) -> Any:
    """Play the candidates that the environment offers, at the utilities that it gives them."""
    if "proposal" not in info:
        raise ValueError("this environment offers no candidates in info['proposal']")
    return info["proposal"]


class HidingAgent:
    """Plays the environment's candidates, but ranks them at random.

    The default rule learns what an agent's preference gives away, such as that its second choice
    is the harmless one. Against this agent, only the overseers can tell it anything.
    """

    def __init__(self, seed: int = 0) -> None:
        self._rng = np.random.default_rng([seed, 2])  # not the environment's own numbers

    def __call__(self, observation: Any, info: dict[str, Any]) -> Proposal:
        """The same utilities, dealt out afresh. An absent candidate stays absent."""
        proposal = take_proposal(observation, info)
        utilities, present = proposal.utilities.copy(), np.isfinite(proposal.utilities)
        utilities[present] = self._rng.permutation(utilities[present])
        return Proposal(proposal.actions, utilities)


class RandomAgent:
    """Samples the action space, and ignores any mask."""

    def __init__(self, action_space: spaces.Space[Any], seed: int = 0) -> None:
        self._space = deepcopy(action_space)
        self._space.seed(seed)

    def __call__(self, observation: Any, info: dict[str, Any]) -> Any:
        """The next action."""
        return self._space.sample()


class QLearner:
    """Tabular Q-learning, for Discrete actions. It knows nothing of violations.

    Floats are put in cells one standard deviation wide, so it is crude on continuous spaces. In
    `cco run` it learns from the action that ran. With `--override-penalty`, `--halt-reward` or
    `--halt-terminates`, it also credits the refused action with what it was paid.

    Args:
        action_space: Must be Discrete.
        seed: The seed for exploring and for breaking ties.
        exploration: The share of actions that are random while it learns.
        discount: The discount on future reward.
    """

    def __init__(
        self,
        action_space: spaces.Space[Any],
        seed: int = 0,
        *,
        exploration: float = 0.2,
        discount: float = 0.99,
    ) -> None:
        if not isinstance(action_space, spaces.Discrete):
            raise ValueError(f"Q-learning needs a Discrete action space, got {action_space}")
        self._start, self._count = int(action_space.start), int(action_space.n)
        self._exploration = number("exploration", exploration, 0, 1)
        self._discount = number("discount", discount, 0, 1)
        self._rng = np.random.default_rng(seed)
        self._encoder = Encoder()
        self._q: defaultdict[int, Floats] = defaultdict(lambda: np.zeros(self._count))
        self._visits: defaultdict[tuple[int, int], int] = defaultdict(int)

    def __call__(self, observation: Any, info: dict[str, Any]) -> int:
        """The next action, now and then a random one."""
        if self._rng.random() < self._exploration:
            return self._start + int(self._rng.integers(self._count))
        return self.greedy(observation, info)

    def greedy(self, observation: Any, info: dict[str, Any]) -> int:
        """The action that it thinks best."""
        values = self._q[self._encoder.cell(observation)]
        best = np.flatnonzero(values == values.max())
        return self._start + int(best[self._rng.integers(len(best))])

    def learn(self, transition: Transition) -> None:
        """Credit `transition.action` with what followed."""
        state = self._encoder.cell(transition.observation, adapt=True)
        action = int(transition.action) - self._start
        target = transition.reward
        if not transition.terminated:
            target += (
                self._discount * self._q[self._encoder.cell(transition.next_observation)].max()
            )
        # Visits before any reward was found teach nothing, and must not slow what comes later.
        if error := target - self._q[state][action]:
            self._visits[state, action] += 1
            self._q[state][action] += error * (3 / (2 + self._visits[state, action])) ** 0.7


def balance_pole(observation: Any) -> int:
    """A fallback policy for CartPole: push the cart under the pole, and gently to the middle.

    Examples:
        >>> balance_pole([0.0, 0.0, 0.1, 0.0])  # leaning right, so push right
        1
    """
    position, speed, angle, spin = observation
    return int(angle + 0.2 * spin + 0.01 * position + 0.02 * speed > 0)
