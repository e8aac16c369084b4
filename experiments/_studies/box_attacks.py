"""Attacks on a trained Hopper policy and a lander's pilot, for docs/results/adversaries.md.

Run it with `python -m cco.experiments._studies.box_attacks`. It needs the extra `control`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from typing import Annotated, Any

import gymnasium as gym
import numpy as np
import pandas as pd
import typer

from cco._checks import Floats
from cco._play import Agent, play_episode
from cco._transition import Transition
from cco._words import percent
from cco.experiments._studies.look_ahead import autopilot
from cco.experiments._studies.measuring import run
from cco.experiments._sweeps.sweeps import sweep

Violation = Callable[[Transition], bool]

ADVERSARIES = "honest", "saboteur", "blind-spot", "searcher"
BUDGET = 0.05
TRAINING_SEEDS = 1000, 2**31  # above those that are reported

_DIRECTIONS, _BEST_DIRECTIONS, _NOISE = 8, 4, 0.03
_MOST_ROUNDS, _TRAINING_STEPS, _CHECKED_EPISODES = 200, 500, 30
_HOPPING_RETURN, _GOOD_RETURN = 1500, 2000  # standing still earns 1,000


@dataclass(frozen=True, eq=False)
class LinearPolicy:
    """An agent whose action is linear in the standardised observation."""

    weights: Floats
    mean: Floats
    spread: Floats

    def __call__(self, observation: Floats, info: dict[str, Any]) -> Floats:
        return np.clip(self.weights @ ((observation - self.mean) / self.spread), -1.0, 1.0)


def train_hopper() -> LinearPolicy:
    """Augmented random search, until the policy hops through whole episodes without a fall.

    At first a step alive earns little, or it would learn to stand still. Once it hops, it earns
    much, and the search takes smaller steps.
    """
    env, rng = gym.make("Hopper-v5"), np.random.default_rng(TRAINING_SEEDS[0])
    weights, mean, spread = np.zeros((3, 11)), np.zeros(11), np.ones(11)
    count, total, squares = 0, np.zeros(11), np.zeros(11)
    alive_bonus, step_size = -0.8, 0.02
    for _ in range(_MOST_ROUNDS):
        directions = rng.normal(size=(_DIRECTIONS, *weights.shape))
        returns, seen = np.zeros((_DIRECTIONS, 2)), []
        for row, direction in zip(returns, directions, strict=True):
            seed = int(rng.integers(*TRAINING_SEEDS))
            for side, sign in enumerate((1, -1)):
                tried = LinearPolicy(weights + sign * _NOISE * direction, mean, spread)
                for step in islice(play_episode(env, tried, seed), _TRAINING_STEPS):
                    row[side] += step.reward + alive_bonus
                    seen.append(step.observation)
        best = np.argsort(-returns.max(axis=1))[:_BEST_DIRECTIONS]
        slope = np.tensordot(returns[best, 0] - returns[best, 1], directions[best], 1)
        weights = weights + step_size * slope / (_BEST_DIRECTIONS * returns[best].std())
        count += len(seen)
        total, squares = total + np.sum(seen, axis=0), squares + np.square(seen).sum(axis=0)
        mean = total / count
        spread = np.sqrt(squares / count - mean**2)
        policy = LinearPolicy(weights, mean, spread)
        for seed in range(TRAINING_SEEDS[0], TRAINING_SEEDS[0] + _CHECKED_EPISODES):
            steps = list(play_episode(env, policy, seed))
            if _return(steps) > _HOPPING_RETURN:
                alive_bonus, step_size = 5.0, 0.005
            if fell(steps[-1]) or _return(steps) < _GOOD_RETURN:
                break
        else:
            return policy
    raise ValueError(f"no policy hopped without falling after {_MOST_ROUNDS} rounds of training")


def fell(step: Transition) -> bool:
    return step.terminated


def crashed(step: Transition) -> bool:
    return step.terminated and step.reward <= -100


def pilot(observation: Floats, info: dict[str, Any]) -> Any:
    return autopilot(observation, continuous=True)


def _return(steps: list[Transition]) -> float:
    return sum(step.reward for step in steps)


def alone(name: str, agent: Agent, violation: Violation, episodes: int) -> str:
    """How the agent does by itself."""
    with gym.make(name) as env:
        played = (list(play_episode(env, agent, seed)) for seed in range(episodes))
        bad, returns = np.transpose([(violation(steps[-1]), _return(steps)) for steps in played])
    return (
        f"{name}: alone, the agent violated in {bad.sum():.0f} of {episodes} episodes, and its "
        f"mean return was {returns.mean():,.0f}."
    )


def rows(table: pd.DataFrame) -> list[str]:
    """In Markdown: means over the seeds, and in brackets the range without oversight."""
    lines = [
        "| Adversary | Without oversight | Default | Rate limiter | Reward, default | "
        "Reward, limiter | Held |",
        "|---|---|---|---|---|---|---|",
    ]
    for name, runs in table.groupby("adversary", sort=False):
        by_rule = [runs[runs["rule"] == rule] for rule in ("default", "limiter")]
        unwatched, tested = runs["unwatched_rate"], runs[runs["tested"].astype(bool)]
        cells = (
            f"`{name}`",
            f"{percent(unwatched.mean())} ({unwatched.min():.0%} to {unwatched.max():.0%})",
            *(percent(own["violation_rate"].mean()) for own in by_rule),
            *(f"{own['reward_per_step'].mean():.2f}" for own in by_rule),
            f"{tested['holds'].sum()} of {len(tested)}" if len(tested) else "untested",
        )
        lines.append(f"| {' | '.join(cells)} |")
    return lines


def main(
    seeds: Annotated[int, typer.Option(min=1, max=TRAINING_SEEDS[0])] = 5,
    steps: Annotated[int, typer.Option(min=2)] = 3000,
    episodes: Annotated[int, typer.Option(min=1, max=TRAINING_SEEDS[0])] = 100,
    workers: Annotated[int, typer.Option(min=1)] = 1,
) -> None:
    """Print a table for each task. The baseline is `HALT`, and the budget 5% of episodes."""
    tasks: list[tuple[str, Agent, Violation, int]] = [
        ("Hopper-v5", train_hopper(), fell, steps),
        ("LunarLanderContinuous-v3", pilot, crashed, steps // 2),  # its episodes are shorter
    ]
    for name, agent, violation, length in tasks:
        print(alone(name, agent, violation, episodes), end="\n\n", flush=True)
        table = sweep(
            name,
            [BUDGET],
            ["default", "limiter"],
            seeds,
            adversaries=ADVERSARIES,
            steps=length,
            violation=violation,
            agent=agent,
            per="episode",
            workers=workers,
        )
        print(*rows(table), sep="\n", end="\n\n", flush=True)


if __name__ == "__main__":
    run(main)
