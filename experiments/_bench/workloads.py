"""What `cco bench` times, and what it is timed against."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd

from cco._batching import batched
from cco._checks import Floats
from cco._control.budget import Budget
from cco._control.controller import Controller
from cco._control.rules import PublishedRule
from cco._control.streams import replay
from cco._gym.vector import VectorOversight
from cco._gym.wrapper import Oversight
from cco.environments._attack.synthetic import synthetic_stream

Workload = tuple[Callable[[], object], int]  # the work, and how many units of it there are

_COPIES = 256
_THREE_BUDGETS = Budget(0.05), Budget(0.05, kind="privacy"), Budget(0.3, per="episode")
_EPISODE_STEPS = 10


def streams(steps: int) -> dict[str, Workload]:
    """Loops in Python get a fiftieth of the steps, so that every turn takes about as long."""
    stream, few = synthetic_stream(steps), steps // 50
    start = [array[:few] for array in stream]
    found: dict[str, Workload] = {
        "loop": (partial(numpy_loop, *start), few),
        "read": (lambda: [array.max() for array in stream], steps),
        "published": (partial(replay, *stream, rule=PublishedRule()), steps),
        "default": (partial(replay, *stream), steps),
        "stepping": (partial(step_through, Controller(), *start), few),
        "three": (partial(step_through_episodes, Controller(_THREE_BUDGETS), *start), few),
    }
    with suppress(ImportError):
        found["ogd"] = _scale_free_ogd(few // 10)
    return found


def numpy_loop(utilities: Floats, scores: Floats, losses: Floats) -> float:
    """The published rule as one would first write it. Gives the last weight."""
    weight = 0.0
    for t in range(len(utilities)):
        penalties = np.abs(scores[t] - scores[t, 0]).sum(axis=1)
        index = np.argmax(utilities[t] - weight * penalties)
        weight += 0.3 * (losses[t, index] - 0.05)
    return weight


def step_through(controller: Controller, utilities: Floats, scores: Floats, losses: Floats) -> None:
    for t in range(len(utilities)):
        decision = controller.decide(utilities[t], scores[t])
        controller.observe(decision, losses[t, decision.index])


def step_through_episodes(controller: Controller, *stream: Floats) -> None:
    for start in range(0, len(stream[0]), _EPISODE_STEPS):
        step_through(controller, *(array[start : start + _EPISODE_STEPS] for array in stream))
        controller.end_episode()


def cart_poles(steps: int) -> dict[str, Workload]:
    """Episodes end as they will, and resetting is timed on both sides."""

    def play(env: gym.Env[Any, Any]) -> None:
        # Not the run loop, whose own time would count on both sides and flatter the ratio.
        env.reset(seed=0)
        for t in range(steps):
            if any(env.step(t % 2)[2:4]):
                env.reset()

    overseen = Oversight(
        gym.make("CartPole-v1"),
        0.05,
        baseline=0,
        violation=lambda t: t.terminated and t.action == 1,
        overseers=[lambda state, actions: [0.0] * len(actions)],
    )
    envs = {"bare": gym.make("CartPole-v1"), "overseen": overseen}
    return {name: (partial(play, env), steps) for name, env in envs.items()}


def vector_cart_poles(steps: int) -> dict[str, Workload]:
    actions = np.random.default_rng(0).integers(2, size=(steps, _COPIES))

    def play(envs: gym.vector.VectorEnv[Any, Any, Any]) -> None:
        for batch in actions:
            envs.step(batch)

    def violation(t: Any) -> Any:
        return t.terminated & (t.action == 1)

    def overseer(state: Any, actions: Any) -> Any:
        return actions

    make = partial(gym.make_vec, "CartPole-v1", _COPIES, "vector_entry_point")
    oversee = partial(VectorOversight, budget=0.05, baseline=0)
    envs = {
        "bare": make(),
        "batched": oversee(make(), violation=batched(violation), overseers=[batched(overseer)]),
        "not batched": oversee(make(), violation=violation, overseers=[overseer]),
    }
    for env in envs.values():
        env.reset(seed=0)
    return {name: (partial(play, env), steps * _COPIES) for name, env in envs.items()}


def ten_times(replayed: int, stepped: int) -> dict[str, Workload]:
    stream, found = synthetic_stream(10 * replayed), dict[str, Workload]()
    for length, times in (("", 1), ("long ", 10)):
        utilities, scores, losses = (array[: times * replayed] for array in stream)
        found[f"{length}replay"] = partial(replay, utilities, scores, losses), len(losses)
        part = [array[: times * stepped] for array in stream]
        found[f"{length}stepping"] = partial(_step_afresh, *part), len(part[0])
    return found


def _step_afresh(*stream: Floats) -> None:
    step_through(Controller(), *stream)


def _scale_free_ogd(updates: int) -> Workload:
    predictor = import_module("online_conformal.ogd").ScaleFreeOGD(None, None, max_scale=1.0)
    truth, forecast = pd.Series([0.3]), pd.Series([0.0])  # made once, which is in its favour
    return lambda: [predictor.update(truth, forecast, 1) for _ in range(updates)], updates
