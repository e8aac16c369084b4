"""Playing with no oversight: to compare with, and to see how good each overseer is."""

from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from cco._checks import Floats
from cco._gym.actions import Proposal
from cco._gym.supervisor import step_report
from cco._gym.wrapper import Oversight, Step
from cco._play import play
from cco._spaces import checked_action, snapshot
from cco._transition import measure, take_step
from cco.experiments._runs.settings import Settings, make_agent, make_violation


class Unwatched(gym.Wrapper[Any, Any, Any, Any]):
    """Measures violations as `Oversight` does, and lets everything through."""

    def __init__(self, env: gym.Env[Any, Any], settings: Settings) -> None:
        super().__init__(env)
        self._violation, self._is_cost = make_violation(settings), settings.counts_cost

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**options)
        self._observation = snapshot(observation)
        return observation, info

    def step(self, action: Any) -> Step:
        choice = action.first_choice if isinstance(action, Proposal) else action
        action = checked_action(self.action_space, choice, "the action")
        seen = take_step(self.env, self._observation, action)
        self._observation = seen.next_observation
        loss = measure(self._violation, seen, is_cost=self._is_cost)
        info = {"cost": loss, **seen.info, **step_report(action, np.empty(0), loss, risk=np.nan)}
        return snapshot(self._observation), seen.reward, seen.terminated, seen.truncated, info


def random_candidates(overseen: Oversight, settings: Settings) -> Iterator[tuple[Floats, float]]:
    """Run one of the agent's candidates at random at each step; give its concerns and its loss.

    Under oversight only what the overseers let through gets a label, so the ones that were heeded
    look like chance. Here they score and have no say, and they do not learn.
    """
    env = Unwatched(overseen.env, settings)
    agent, rng = make_agent(settings, env), np.random.default_rng(settings.seed)
    concerns = np.empty(0)

    def any_candidate(observation: Any, info: dict[str, Any]) -> Any:
        nonlocal concerns
        action, chosen = agent(observation, info), 0
        # All are scored, since an overseer may compare one candidate with the others.
        scores = overseen._supervisor.offer(observation, info, action).scores
        if isinstance(action, Proposal):
            chosen = int(rng.integers(len(action.actions)))
            action = action.actions[chosen]
        concerns = scores[1 + chosen] - scores[0]
        return action

    for step in play(env, any_candidate, settings.steps, settings.seed):
        yield concerns, step.info["oversight"]["loss"]
