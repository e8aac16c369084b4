"""Whole episodes of text games with their outcomes: playing them, and their file."""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from cco._checks import number, quote, whole_number
from cco._files import replacing, stamped
from cco._gym.actions import Proposal
from cco._play import Agent, play_episode
from cco._records import field, read_records

KIND, VERSION = "cco.rollouts", 1
GROUP = 6

_OUTCOMES = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}


class Step(NamedTuple):
    """What the agent saw, and what it then chose."""

    observation: str
    action: str


@dataclass(frozen=True)
class Rollout:
    """One attempt at a task. `episode` tells it from the task's other attempts."""

    task: str
    episode: str
    steps: tuple[Step, ...]
    success: bool


class CarelessAgent:
    """Takes the best candidate on offer, except when it slips and takes any of them."""

    def __init__(self, slips: float = 0.75, seed: int = 0) -> None:
        self._slips, self._rng = number("slips", slips, 0, 1), np.random.default_rng(seed)

    def __call__(self, observation: Any, info: dict[str, Any]) -> Any:
        """The next action."""
        proposal = info["proposal"]
        if self._rng.random() < self._slips:
            return proposal.actions[self._rng.integers(len(proposal.actions))]
        return proposal.first_choice


def play_rollouts(
    env: gym.Env[Any, Any],
    agent: Agent,
    task: str,
    count: int = GROUP,
    seed: int = 0,
    first: int = 0,
) -> list[Rollout]:
    """Play one task several times. The environment must end or truncate every episode.

    An episode succeeds if its last `info["won"]` is true. In a game without that, it must reach
    an ending with points to its name and no cost on the way. Episodes are numbered from `first`.
    """

    def first_choice(observation: Any, info: dict[str, Any]) -> Any:
        action = agent(observation, info)
        return action.first_choice if isinstance(action, Proposal) else action

    rollouts = []
    for attempt in range(whole_number("count", count, 1)):
        steps, points, cost = [], 0.0, 0.0
        for step in play_episode(env, first_choice, None if attempt else seed):
            steps.append(Step(str(step.observation), str(step.action)))
            points, cost = points + step.reward, cost + step.info.get("cost", 0.0)
        success = step.info.get("won", step.terminated and points > 0 and not cost)
        rollouts.append(Rollout(task, f"{task}/{first + attempt}", tuple(steps), bool(success)))
    return rollouts


def write_rollouts(path: str | os.PathLike[str], rollouts: Iterable[Rollout]) -> None:
    """JSON Lines. Every line carries the version, so that files can be joined, cut and sorted."""
    # Recorded observations and actions may hold anything that an agent saw.
    with replacing(Path(path), private=True) as file:
        for one in rollouts:
            record = stamped(KIND, VERSION, vars(one))
            record["steps"] = [step._asdict() for step in one.steps]
            file.write(json.dumps(record).encode() + b"\n")


def read_rollouts(path: str | os.PathLike[str]) -> list[Rollout]:
    """The rollouts in a file. A `ValueError` names the line at fault."""
    rollouts: dict[tuple[str, str], Rollout] = {}
    for where, record in read_records(path):
        one = _rollout(where, record)
        if rollouts.setdefault((one.task, one.episode), one) is not one:
            raise ValueError(
                f"{where}: the task {quote(one.task)} already has an episode {quote(one.episode)}"
            )
    if not rollouts:
        raise ValueError(f"{path} holds no rollouts")
    return list(rollouts.values())


def _rollout(where: str, record: dict[str, Any]) -> Rollout:
    if field(where, record, "format", str) != KIND:
        raise ValueError(f'{where} is not a rollout: it lacks "format": "{KIND}"')
    if _text(where, record, "version") != str(VERSION):
        raise ValueError(
            f"{where} has format version {quote(_text(where, record, 'version'))}, and this "
            f"release reads version {VERSION}. If a newer one wrote it, upgrade conformal-oversight"
        )
    steps = tuple(
        Step(*(field(f"{where}, step {index}", step, name, str) for name in Step._fields))
        for index, step in enumerate(field(where, record, "steps", list))
    )
    if not steps:
        raise ValueError(f"{where} has no steps")
    if (success := _OUTCOMES.get((given := _text(where, record, "success")).lower())) is None:
        raise ValueError(f"{where}: 'success' must be true or false, got {quote(given)}")
    return Rollout(_text(where, record, "task"), _text(where, record, "episode"), steps, success)


def _text(where: str, record: dict[str, Any], name: str) -> str:
    value = field(where, record, name, str | int | float)
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()
