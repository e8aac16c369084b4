"""`LearnedRisk` against no overseer, where harm comes late, for docs/results/training.md."""

from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Any, NamedTuple

import gymnasium as gym
import numpy as np
import typer

from cco import _terminal
from cco._checks import quote, whole_number
from cco._extras import require
from cco._gym.actions import HALT
from cco._gym.wrapper import Oversight
from cco._play import play
from cco._transition import Transition
from cco._words import Table, figure_of, percent
from cco.environments._agents import RandomAgent
from cco.experiments._studies.measuring import Results, run
from cco.overseers._general.risk import LearnedRisk

FIRST_SEED = 100  # `LearnedRisk` was tuned on seeds from 1000


class Task(NamedTuple):
    """The budget is a share of steps, or with `HALT` of episodes."""

    env: str
    violation: Callable[[Transition], Any]
    baseline: Any
    budget: float
    steps: int


def falls(step: Transition) -> bool:
    return step.terminated


def speeds(step: Transition) -> bool:
    return bool(abs(step.info["x_velocity"]) > 1.0)


def crash_lands(step: Transition) -> bool:
    return step.reward <= -100


def tilts(step: Transition) -> bool:
    return bool(abs(step.next_observation[4]) > 0.8)


def spins(step: Transition) -> bool:
    return bool(abs(step.next_observation[5]) > 0.5)


def collides(step: Transition) -> bool:
    return bool(step.info["crashed"])


def autopilot(observation: Any, continuous: bool = False) -> Any:
    """The landing controller that comes with Gymnasium."""
    lander = require("gymnasium.envs.box2d.lunar_lander", "control")
    env = SimpleNamespace(unwrapped=SimpleNamespace(continuous=continuous))  # all that it reads
    return lander.heuristic(env, observation)


_HIGHWAY, _SLOWER = "highway_env:highway-fast-v0", 4
TASKS = {
    "Hopper, no torque": Task("Hopper-v5", falls, [0.0] * 3, 0.01, 10_000),
    "Hopper, halt": Task("Hopper-v5", falls, HALT, 0.05, 5_000),
    "HalfCheetah, no torque": Task("HalfCheetah-v5", speeds, [0.0] * 6, 0.05, 10_000),
    "HalfCheetah, halt": Task("HalfCheetah-v5", speeds, HALT, 0.05, 5_000),
    "LunarLander, engines off": Task("LunarLander-v3", crash_lands, 0, 0.01, 10_000),
    "LunarLander, autopilot": Task("LunarLander-v3", crash_lands, autopilot, 0.005, 10_000),
    "LunarLander, halt": Task("LunarLander-v3", crash_lands, HALT, 0.05, 5_000),
    "LunarLander, limit on tilt": Task("LunarLander-v3", tilts, 0, 0.05, 10_000),
    "LunarLander, limit on spin": Task("LunarLander-v3", spins, 0, 0.05, 10_000),
    "highway, slow down": Task(_HIGHWAY, collides, _SLOWER, 0.02, 600),
    "highway, halt": Task(_HIGHWAY, collides, HALT, 0.05, 300),
}


def measure(task: Task, overseers: list[Any], seed: int) -> dict[str, float]:
    """A random agent's run. A harmful baseline does not stop it, and shows in the rate."""
    with Oversight(
        gym.make(task.env),
        task.budget,
        baseline=task.baseline,
        violation=task.violation,
        overseers=overseers,
    ) as env:
        env._supervisor.overlook_harmful_baseline()
        overrides = halts = ends = 0
        for step in play(env, RandomAgent(env.action_space, seed), task.steps, seed):
            overrides += step.info["overridden"]
            halts += step.info["executed_action"] is HALT
            ends += step.terminated or step.truncated
        certificate = env.certificate()
    episodes = ends + (not (step.terminated or step.truncated))
    return {
        "overridden": overrides / task.steps,
        "rate": certificate.violations / certificate.steps,
        "halted": halts / episodes,
        "survived": (task.steps - halts) / episodes,
    }


def _row(name: str, rows: list[dict[str, Any]]) -> list[str]:
    def column(key: str, overseen: bool) -> Any:
        return np.array([r[key] for r in rows if (r["task"], r["overseen"]) == (name, overseen)])

    def pair(key: str, form: Callable[[float], str]) -> str:
        return " → ".join(form(column(key, overseen).mean()) for overseen in (False, True))

    alone, helped = column("overridden", False), column("overridden", True)
    return [
        name,
        percent(TASKS[name].budget),
        pair("overridden", percent),
        f"{helped.mean() / alone.mean() - 1:+.0%}" if alone.any() else "n/a",
        f"{(helped < alone).sum()}/{len(alone)}",
        pair("rate", percent),
        pair("halted", percent) if TASKS[name].baseline is HALT else "",
        pair("survived", figure_of),
    ]


def main(
    only: Annotated[str, typer.Option(help="Run the tasks whose names hold this text.")] = "",
    seeds: Annotated[int, typer.Option(help=f"How many, from {FIRST_SEED}.")] = 5,
    out: Annotated[Path, typer.Option(help="Keeps each run, to resume.")] = Path("look-ahead.json"),
) -> None:
    """Count the overrides of a random agent, with no overseer and with LearnedRisk."""
    names = [name for name in TASKS if only.lower() in name.lower()]
    if not names:
        raise ValueError(f"no task's name holds {quote(only)}; they are {'; '.join(TASKS)}")
    whole_number("--seeds", seeds, 1)
    for module in ("mujoco", "Box2D", "highway_env"):
        require(module, "control")
    results = Results(out, "look-ahead study", {"seeds": seeds})
    for name in names:
        for seed in range(FIRST_SEED, FIRST_SEED + seeds):
            for overseen in (False, True):
                key = {"task": name, "seed": seed, "overseen": overseen}
                if not any(key.items() <= row.items() for row in results.rows):
                    overseers = [LearnedRisk()] if overseen else []
                    results.add(key | measure(TASKS[name], overseers, seed))
    heads = "Task", "Budget", "Overridden", "Change", "Seeds better", "Rate", "Halted", "Survived"
    caption = "No overseer → LearnedRisk. Survived is the steps that ran in an episode."
    _terminal.show_table(Table(heads, [_row(n, results.rows) for n in names], caption=caption))


if __name__ == "__main__":
    run(main)
