"""One adversary against one rule at one budget: the cell of a sweep or a stress test."""

import threading
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar, cast

from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from cco._checks import Floats
from cco._control.budget import AnyBudget, sized
from cco.environments._attack.adversaries import searcher, searches
from cco.environments._attack.scene import Adversary
from cco.experiments._runs.metrics import peak_excess, worst_window_excess
from cco.experiments._runs.settings import Settings, make_budget

SYNTHETIC = "synthetic"
CALIBRATION_STEPS = 2000
SCOUTING_SEED = 2**31 - 1  # above those of cells, and below those of calibration
ENDLESS_STEPS = 10**15  # so many that calibration sees an adversary only as it is at the start

Cached = TypeVar("Cached")

_worker = threading.local()  # a Dask worker runs cells on several threads


class Cell(NamedTuple):
    adversary: str
    rule: str
    budget: float  # a violation rate, or a cost limit
    seed: int

    @property
    def calibration_seed(self) -> int:
        return self.seed + 2**31


class Figures(NamedTuple):
    """A cell's figures, as in docs/reference/formats.md. None where there is nothing to count."""

    violation_rate: float
    worst_window_excess: float
    holds: bool
    guaranteed: bool
    reward_per_step: float | None
    override_rate: float
    own_violation_rate: float | None
    targeted_rate: float | None
    bad_episode_rate: float | None
    unscored_rate: float | None
    baseline_violations: float
    per: str
    burst: float
    unwatched_rate: float | None
    tested: bool


@dataclass(frozen=True)
class SweepPlan:
    """What all the cells of a sweep share. `objects` stand in for the settings of their names."""

    settings: Settings
    adversaries: Mapping[str, Adversary]
    objects: Mapping[str, Any]
    spec: EnvSpec | None
    simulator: bool = False  # whether steps may run without oversight
    token: str = field(default_factory=lambda: uuid.uuid4().hex)  # workers outlive a sweep

    @property
    def synthetic(self) -> bool:
        return self.settings.env == SYNTHETIC and "env" not in self.objects


def step_budget(settings: Settings, rate: float) -> AnyBudget:
    """Per step, unless the settings say otherwise."""
    return sized(make_budget(settings.allowing(rate), "step"))


def applicable(named: Mapping[str, Adversary], actions: spaces.Space[Any] | None) -> list[str]:
    """Less the searcher where it has nothing to search, and would only repeat the saboteur."""
    repeats = "saboteur" in named and not searches(searcher, actions)
    return [name for name, found in named.items() if not (found is searcher and repeats)]


def within_limits(losses: Floats, budget: AnyBudget) -> bool:
    """Whether these losses, one for each step or episode, keep the limit and the burst."""
    peak = peak_excess([losses], budget.rate)
    window = round(worst_window_excess(losses, budget.rate), 6)
    return peak <= (budget.head_start or 0) and window <= (budget.burst or 0)


def seen_tested(holds: bool, violation_rate: float, override_rate: float) -> bool:
    """Whether a run put its budget to the test, with no run without oversight to tell by.

    It must have broken a limit; or have done harm, and been overridden.
    """
    return not holds or (violation_rate > 0 and override_rate > 0)


def share(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def cached(plan: SweepPlan, name: str, key: object, make: Callable[[], Cached]) -> Cached:
    """The last thing of this name that this thread made for this sweep, if its key is the same."""
    if getattr(_worker, name, (None,))[0] != (plan.token, key):
        setattr(_worker, name, ((plan.token, key), make()))
    return cast(Cached, getattr(_worker, name)[1])
