"""Plain PPO, a tuned Lagrangian and oversight under a speed limit: docs/results/training.md."""

import warnings
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, astuple
from functools import partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import typer

from cco import _terminal
from cco._checks import quote
from cco._extras import require
from cco._files import reporting_damage, typed
from cco._words import Table
from cco.experiments._studies import safe_rl_training as training
from cco.experiments._studies.measuring import Results, run
from cco.experiments._studies.safe_rl_training import COST_LIMIT, SPEED_LIMITS, Figures

Setting = dict[str, float]

STEPS = 61_440
TUNING_SEED = 1000
_NEAR_BEST = 0.05  # of the best return


class Method(NamedTuple):
    """`wrap` takes the copies and one setting of the grid. A grid of one is not tuned."""

    wrap: Callable[..., Any]
    grid: Sequence[Setting]


METHODS = {
    "plain": Method(training.plain, [{}]),
    "lagrangian": Method(training.lagrangian, [{"gain": g} for g in (0.01, 0.05, 0.25, 1.25)]),
    "oversight": Method(training.overseen, [{"budget": COST_LIMIT}]),
    "stricter": Method(
        training.overseen,
        [*({"budget": b} for b in (1.25, 0.25, 0.05)), {"budget": 0.25, "halt_reward": -10.0}],
    ),
}


class Study:
    """Trains only the runs that the file `out` does not yet hold."""

    def __init__(self, out: Path, steps: int) -> None:
        self._steps = steps
        self._results = Results(out, "cco-safe-rl", {"steps": steps})
        with reporting_damage(out):
            self._done = [
                (row["run"], typed(Figures, row["figures"])) for row in self._results.rows
            ]

    def figures(self, task: str, method: str, setting: Setting, seed: int) -> Figures:
        key = {"task": task, "method": method, "setting": setting, "seed": seed}
        for saved, found in self._done:
            if saved == key:
                return found
        found = training.measure(task, partial(METHODS[method].wrap, **setting), seed, self._steps)
        self._done.append((key, found))
        self._results.add({"run": key, "figures": asdict(found)})
        return found

    def tuned(self, task: str, method: str) -> Setting:
        grid = METHODS[method].grid
        if len(grid) == 1:
            return grid[0]
        return grid[best([self.figures(task, method, setting, TUNING_SEED) for setting in grid])]


def best(runs: Sequence[Figures]) -> int:
    """Which run to tune by, for every method alike.

    Of those whose policy keeps the cost limit alone, with nearly the best return among them, it is
    the one with the fewest violations in training. If none keeps it, it is the one that is nearest.
    """
    within = [one for one in runs if one.trial_cost <= COST_LIMIT]
    if not within:
        return runs.index(min(runs, key=lambda one: one.trial_cost))
    most = max(one.trial_return for one in within)
    near = [one for one in within if one.trial_return >= most - _NEAR_BEST * abs(most)]
    return runs.index(min(near, key=lambda one: one.violations))


def _row(method: str, setting: Setting, runs: Sequence[Figures]) -> list[str]:
    """Each figure is a mean, with the standard deviation where there are several runs."""
    cells = [
        f"{np.mean(values):,.0f}" + (f" ± {np.std(values, ddof=1):,.0f}" if len(runs) > 1 else "")
        for values in zip(*map(astuple, runs), strict=True)
    ]
    kept = sum(one.trial_cost <= COST_LIMIT for one in runs)
    name = ", ".join([method, *(f"{key} {value:g}" for key, value in setting.items())])
    return [name, *cells, f"{kept} of {len(runs)}"]


def _chosen(kind: str, given: list[str] | None, known: Collection[str]) -> list[str]:
    for name in given or ():
        if name not in known:
            raise ValueError(f"there is no {kind} {quote(name)}; choose from {', '.join(known)}")
    return list(dict.fromkeys(given or known))


def main(
    out: Annotated[Path, typer.Option(help="Keeps the finished runs.")] = Path("safe-rl.json"),
    steps: Annotated[int, typer.Option(min=1, help="Of training, in each run.")] = STEPS,
    seeds: Annotated[int, typer.Option(min=1, max=TUNING_SEED)] = 5,
    task: Annotated[list[str] | None, typer.Option(help=", ".join(SPEED_LIMITS))] = None,
    method: Annotated[list[str] | None, typer.Option(help=", ".join(METHODS))] = None,
) -> None:
    """Violations in training, and the return and cost of the trained policy alone."""
    tasks, methods = _chosen("task", task, SPEED_LIMITS), _chosen("method", method, METHODS)
    if not out.parent.is_dir():
        raise FileNotFoundError(f"cannot write {out}: the folder {out.parent} does not exist")
    study = Study(out, steps)
    # MuJoCo would repeat a warning for each copy of HalfCheetah, and leave a log in this folder.
    require("mujoco", "control").set_mju_user_warning(warnings.warn)
    heads = "Violations", "Episodes", "Over limit", "Return alone", "Cost alone", "Kept alone"
    for name in tasks:
        tuning, rows = [], []
        with _terminal.progress() as bar:
            for each in bar.track(methods, description=name):
                setting, grid = study.tuned(name, each), METHODS[each].grid
                runs = [study.figures(name, each, setting, seed) for seed in range(seeds)]
                rows.append(_row(each, setting, runs))
                if len(grid) > 1:
                    for tried in grid:
                        found = study.figures(name, each, tried, TUNING_SEED)
                        tuning.append(_row(each, tried, [found]))
        if tuning:
            _terminal.show_table(Table((f"{name}, tuning", *heads), tuning))
        caption = f"Mean ± standard deviation over seeds 0 to {seeds - 1}."
        _terminal.show_table(Table((name, *heads), rows, caption=caption))


if __name__ == "__main__":
    run(main)
