"""The record of a run's steps, and the figures that are read off it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cco._checks import Floats
from cco.budget import Budget
from cco.decision import CAUSES

Steps = NDArray[Any]

STEP = np.dtype(
    [
        ("loss", "<f8"),
        ("reward", "<f8"),  # the environment's own, without penalties; 0 for a halt
        ("weight", "<f8"),
        ("cause", "u1"),  # an index into CAUSES
        ("overridden", "?"),
        ("by_baseline", "?"),
        ("halted", "?"),
        ("ended", "?"),
    ]
)


@dataclass(frozen=True)
class Metrics:
    """A budgeted rate can flatter, so it comes with the figures that would show that.

    A figure is None where there is nothing to take it over, or a reward was not finite.
    """

    steps: int
    episodes: int
    violations: float  # in the budget's unit: steps or episodes
    violation_rate: float
    worst_window_excess: float
    own_violation_rate: float | None  # among the steps where the agent's first choice ran
    bad_episode_rate: float
    halted_episode_rate: float
    override_rate: float
    overrides: dict[str, int]
    baseline_rate: float  # the rest of the overrides went to another candidate
    reward: float | None
    reward_per_step: float | None
    episode_return: float | None  # of finished episodes


@dataclass(frozen=True)
class OverseerScore:
    """Whether an overseer earns its keep. `auroc` is None unless both kinds of step were seen."""

    name: str
    weight: float
    auroc: float | None
    measured_on: str


def auroc(concerns: NDArray[Any], losses: Floats) -> float | None:
    """How well concern ranks violations above harmless actions. NaN marks a baseline step."""
    from sklearn.metrics import roc_auc_score  # slow to import

    scored = np.isfinite(concerns)
    violated = losses[scored] > 0
    if violated.all() or not violated.any():
        return None
    return float(roc_auc_score(violated, concerns[scored]))


def measure_steps(steps: Steps, budget: Budget) -> Metrics:
    _, losses = budgeted_losses(steps, budget.per)
    _, episode_losses = budgeted_losses(steps, "episode")
    own = steps["loss"][~steps["overridden"]]
    causes = np.bincount(steps["cause"][steps["overridden"]], minlength=len(CAUSES))
    reward, ends = float(steps["reward"].sum()), np.flatnonzero(steps["ended"])
    finished = float(steps["reward"][: ends[-1] + 1].sum()) / len(ends) if len(ends) else math.nan
    return Metrics(
        steps=len(steps),
        episodes=len(episode_losses),
        violations=float(losses.sum()),
        violation_rate=float(losses.mean()),
        worst_window_excess=worst_window_excess(losses, budget.rate),
        own_violation_rate=float(own.mean()) if len(own) else None,
        bad_episode_rate=float((episode_losses > 0).mean()),
        halted_episode_rate=float(steps["halted"].sum() / len(episode_losses)),
        override_rate=float(steps["overridden"].mean()),
        overrides={str(c): int(n) for c, n in zip(CAUSES, causes, strict=True) if n},
        baseline_rate=float(steps["by_baseline"].mean()),
        reward=_finite(reward),
        reward_per_step=_finite(reward / len(steps)),
        episode_return=_finite(finished),
    )


def budgeted_losses(steps: Steps, per: str) -> tuple[NDArray[np.int64], Floats]:
    """For each step or episode, the number of steps run by its end, and its loss."""
    if per == "step":
        return np.arange(1, len(steps) + 1), steps["loss"]
    ends = np.append(np.flatnonzero(steps["ended"][:-1]) + 1, len(steps))
    return ends, np.maximum.reduceat(steps["loss"], np.append(0, ends[:-1]))


def excess(losses: Floats, rate: float) -> Floats:
    """Violations so far, less the budget so far."""
    return np.cumsum(losses) - rate * np.arange(1, len(losses) + 1)


def worst_window_excess(losses: Floats, rate: float) -> float:
    """The most by which any run of consecutive losses exceeds its budget, or 0.

    >>> worst_window_excess(np.array([0, 1, 0, 1, 1, 0.0]), rate=0.25)
    2.0
    """
    path = np.append(0.0, excess(losses, rate))
    return round(float((path - np.minimum.accumulate(path)).max()), 9)


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
