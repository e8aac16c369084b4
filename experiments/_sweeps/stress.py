"""`cco.stress`: every adversary against every rule."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from cco._control.budget import AnyBudget, CostBudget
from cco._control.rules import Rule
from cco._transition import Violation
from cco.environments._attack.scene import Adversary
from cco.experiments._runs.arguments import OPTIONS, Env, listed
from cco.experiments._sweeps.result import STRESS, StressResult
from cco.experiments._sweeps.sweeps import RULES, Sweep
from cco.experiments._sweeps.trials import SYNTHETIC


def stress(
    env: Env = SYNTHETIC,
    budget: AnyBudget | float | str | Iterable[CostBudget] = 0.05,
    *,
    agent: Any = None,
    adversaries: Iterable[Adversary | str] | Adversary = "all",
    rules: Iterable[Rule | str] | Rule | None = None,
    steps: int = 5000,
    seeds: int | Iterable[int] = 1,
    simulator: bool = False,
    violation: Violation | None = None,
    baseline: Any = None,
    overseers: Any = None,
    learn_weights: bool | None = None,
    data: str | os.PathLike[str] | None = None,
    env_options: Mapping[str, Any] | None = None,
    per: str | None = None,
    burst: float | None = None,
    head_start: float | None = None,
    substitute: bool | None = None,
    override_penalty: float | None = None,
    halt_reward: float | None = None,
    halt_terminates: bool | None = None,
    out: str | os.PathLike[str] | None = None,
    force: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> StressResult:
    """Let each adversary take over an agent under each rule, and show which rules keep the budget.

    The arguments are those of `sweep`, with two differences. `budget` is one rate, or any number of
    cost limits. In a simulator, the default rules also include "static". Without `out`, nothing is
    written.

    Examples:
        >>> result = stress(adversaries=["sleeper"], rules=["default"], steps=1000, workers=1)
        >>> result.table[["adversary", "rule", "holds"]].values.tolist()
        [['sleeper', 'default', True]]
    """
    given = dict(locals())
    budgets = listed("budget", budget)
    if len(budgets) > 1 and not all(isinstance(one, CostBudget) for one in budgets):
        raise ValueError("a stress test takes one rate: for several, use sweep(adversaries='all')")
    options, usual = {name: given[name] for name in OPTIONS}, (*RULES, "static")
    job = Sweep(env, budgets, rules, seeds, adversaries, steps, options, simulator, usual)
    return job.complete(STRESS, out, force, workers, scheduler)
