"""Adversaries × rules × budgets × seeds, as one table."""

import itertools
import logging
import math
import os
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import pandas as pd

from cco import _terminal
from cco._checks import printable, quote, whole_number
from cco._control.budget import AnyBudget, CostBudget
from cco._control.rules import Rule
from cco._files import write_bytes
from cco._simulators import known_simulator
from cco._transition import Violation
from cco.environments._attack.adversaries import ADVERSARIES, find_adversary, honest
from cco.environments._attack.scene import Adversary, adapts
from cco.experiments._runs import runs
from cco.experiments._runs.arguments import (
    OPTIONS,
    STREAM_OPTIONS,
    Env,
    Lent,
    budget_options,
    checked_env,
    env_name,
    listed,
    name_of,
    rate_of,
    split,
)
from cco.experiments._runs.settings import Settings, make_adversary
from cco.experiments._style import png
from cco.experiments._sweeps import cells, tables, workers
from cco.experiments._sweeps.cells import CellFolder, Finished
from cco.experiments._sweeps.contenders import CALIBRATED, LIMITER, rule_name
from cco.experiments._sweeps.file_use import FileUse, recording
from cco.experiments._sweeps.fingerprint import Fingerprints
from cco.experiments._sweeps.live_trials import environment, run_live
from cco.experiments._sweeps.result import SWEEP, StressResult, View
from cco.experiments._sweeps.sources import Definition, Sources, definition_of
from cco.experiments._sweeps.stream_trials import run_on_stream
from cco.experiments._sweeps.trials import (
    SYNTHETIC,
    Cell,
    Figures,
    SweepPlan,
    applicable,
    step_budget,
)

BUDGETS = (0.01, 0.02, 0.05, 0.1, 0.2)
RULES = ("default", LIMITER, "published", "fixed")
MAX_CELLS, MAX_SEED = 10**6, 2**31 - 2
_CELLS_PER_TASK = 1024


def sweep(
    env: Env = SYNTHETIC,
    budgets: Iterable[AnyBudget | float | str] = BUDGETS,
    rules: Iterable[Rule | str] | None = None,
    seeds: int | Iterable[int] = 5,
    *,
    adversaries: Iterable[Adversary | str] = ("honest",),
    steps: int = 5000,
    simulator: bool = False,
    violation: Violation | str | None = None,
    baseline: Any = None,
    agent: Any = None,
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
) -> pd.DataFrame:
    """Run every combination of adversary, rule, budget and seed, and return a row for each.

    Each combination is a cell, and gets its own copy of every object that you give. A sweep may
    have a million cells, and a synthetic stream may have 2.5 million steps.

    Args:
        env: A Gymnasium ID, a function that makes an environment, or "synthetic". If you give an
            environment itself, the cells take turns in it, in this process, and the sweep cannot
            be resumed once that environment has been stepped.
        budgets: Violation rates, or `CostBudget`s that differ only in their limits. They may not
            set `pending`, `expire_after` or `kind`. On a synthetic stream, a cost is per step.
        rules: Rules, or their names. By default "default", and in a simulator also "limiter",
            "published" and "fixed". A `CostBudget` cannot be used with "fixed" or "static".
        seeds: The seeds, or how many to count from 0.
        adversaries: Names of built-in adversaries, "all", or your own functions of a `Scene`.
        steps: The number of steps in each cell.
        simulator: Declare that `env` acts on nothing real, so that calibration and scouting may
            run without oversight. The bundled environments and Gymnasium's do not need this.
        violation: This and the other options up to `halt_terminates` are those of `cco.run`.
        agent: A model, a function or a name, as for `cco.run`.
        overseers: A list, or a function that makes one. Give a function if the overseers cannot be
            copied, as `AttainableUtility` cannot.
        out: A folder for the table and the plot. Cells are saved there as they finish, and cells
            that are already there do not run again. Without it, nothing is written.
        force: Discard what is in `out`.
        workers: The number of processes. By default, one for each core in a simulator, and
            otherwise one.
        scheduler: The address of a Dask scheduler to run on instead.

    Examples:
        >>> table = sweep(budgets=[0.05, 0.1], rules=["default"], seeds=2, steps=1000, workers=1)
        >>> len(table), bool(table.holds.all())
        (4, True)
    """
    arguments = dict(locals())
    options = {name: arguments[name] for name in OPTIONS}
    job = Sweep(env, budgets, rules, seeds, adversaries, steps, options, simulator)
    table = job.complete(SWEEP, out, force, workers, scheduler).table
    untested = [] if tables.tested(table) else [f"{tables.untested(table)}: check `violation`."]
    for warning in untested + job.warnings:
        logging.getLogger("cco").warning(warning)
    return table


class Sweep:
    """A sweep whose arguments have been checked. `finished` has the figures of its cells so far."""

    def __init__(
        self,
        env: Any,
        budgets: Any,
        rules: Any,
        seeds: Any,
        adversaries: Any,
        steps: int,
        options: dict[str, Any],
        simulator: bool,
        usual_rules: tuple[str, ...] = RULES,
    ) -> None:
        if not isinstance(simulator, bool):
            raise ValueError(f"simulator must be True or False, got {quote(simulator)}")
        if not isinstance(seeds, Iterable):
            seeds = range(whole_number("seeds", seeds, 1, MAX_CELLS))
        with recording() as self._file_use:  # of loading the user's code and environment
            named = _named(listed("adversaries", adversaries))
        budgets = listed("budgets", budgets)
        options = options | budget_options(budgets, options)
        if is_cost := isinstance(budgets[0], CostBudget):
            usual_rules = tuple(rule for rule in usual_rules if rule not in CALIBRATED)
        axes: list[list[Any]] = [
            list(named),
            [rule_name(rule) for rule in listed("rules", usual_rules if rules is None else rules)],
            [rate_of(budget) for budget in budgets],
            [whole_number("a seed", seed, 0, MAX_SEED) for seed in listed("seeds", seeds)],
        ]
        axes = [list(dict.fromkeys(axis)) for axis in axes]
        if math.prod(map(len, axes)) > MAX_CELLS:
            raise ValueError(f"a sweep may have {MAX_CELLS:,} cells, and this one has more")
        if is_cost and (calibrated := [rule for rule in axes[1] if rule in CALIBRATED]):
            raise ValueError(
                f"the rule {calibrated[0]} is calibrated to a violation rate, and cannot aim at a "
                "cost limit: use default, limiter, ranks, published or fixed:weight=W"
            )
        plan = _plan(env, whole_number("steps", steps, 1, runs.MAX_STEPS), named, options)
        for rate in axes[2]:
            step_budget(plan.settings, rate)  # refuses sizes that do not go with it
        self._definition, self._env_name = Definition([], []), plan.settings.env
        actions = None
        if not plan.synthetic:
            with recording(self._file_use), environment(plan) as made:
                simulator = known_simulator(checked_env(made)) or simulator
                self._definition, actions = definition_of(made), made.action_space
                if "env" in plan.objects:
                    self._env_name = env_name(made)
        axes[0] = applicable(named, actions)
        self.plan = replace(plan, simulator=simulator or plan.synthetic)
        self.warnings: list[str] = []
        if not self.plan.simulator:
            asked, axes[1] = axes[1], ["default"] if rules is None else axes[1]
            self.warnings = _without_unwatched_steps(axes[1], asked, named)
        self.cells = [Cell(*cell) for cell in itertools.product(*axes)]
        self.finished: Finished = {}
        self._folder: CellFolder | None = None

    def complete(
        self,
        view: View,
        out: str | os.PathLike[str] | None,
        force: bool,
        count: int | None,
        scheduler: str | None,
    ) -> StressResult:
        """Run the cells that `out` does not have yet, and save the table and the picture there."""
        if out is None:
            table = self._run(count, scheduler)
            return StressResult(view, self._env_name, table, 0, self.warnings)
        self._keep_in(Path(out), force)
        resumed, total = len(self.finished), len(self.cells)
        resume = (
            f"Cells are saved in {printable(str(out))} as they finish; name it in --out to resume."
        )
        if (errors := _terminal.console(stderr=True)).is_terminal or resumed:
            done = f"{resumed:,} of {total:,} cells were already finished."
            errors.print(done if resumed else resume, soft_wrap=True)
        try:
            table = self._run(count, scheduler)
        except BaseException as error:
            note = f"{len(self.finished):,} of {total:,} cells are finished. {resume}"
            if self.finished and isinstance(error, KeyboardInterrupt):
                errors.print(f"cco: interrupted. {note}", soft_wrap=True)
            elif self.finished:
                error.add_note(note)
            raise
        result = StressResult(view, self._env_name, table, resumed, self.warnings)
        write_bytes(Path(out, view.picture), png(result._figure))
        return result

    def _keep_in(self, path: Path, force: bool) -> None:
        """Take up the cells that this folder has, and save the others there as they finish."""
        plan, usual = self.plan, asdict(Settings("", steps=0))
        shared = {key: value for key, value in asdict(plan.settings).items() if value != usual[key]}
        fingerprint = Fingerprints().of
        shared |= {name: f"object {fingerprint(value)}" for name, value in plan.objects.items()}
        if own := [a for name, a in plan.adversaries.items() if name not in ADVERSARIES]:
            shared["adversaries"] = f"object {fingerprint(own)}"
        if not plan.simulator:
            shared["scouting"] = "off"
        sources = Sources(plan, self._definition, [path / name for name in cells.NAMES])
        sources.note(self._file_use)
        self._folder = CellFolder(path, shared, sources, force)
        saved = self._folder.finished
        self.finished = {cell: saved[cell] for cell in self.cells if cell in saved}
        if outdated := len(self._folder.outdated & self.finished.keys()):
            self.warnings.append(
                f"{outdated:,} of {len(self.cells):,} cells were run by an earlier release, whose "
                "default rule did not price risk. Add --force (force=True) to run them again."
            )

    def _run(self, count: int | None, scheduler: str | None) -> pd.DataFrame:
        folder, finished = self._folder, self.finished
        if isinstance(self.plan.objects.get("env"), Lent):
            if count not in (None, 1) or scheduler is not None:
                raise ValueError("each worker needs its own environment: give a function as env")
            count = 1
        if count is None and scheduler is None and not self.plan.simulator:
            count = 1  # copies that run side by side would act on the same real system
        tasks = self._tasks([cell for cell in self.cells if cell not in finished])
        results = workers.results(partial(_run_task, self.plan), tasks, count, scheduler)
        with closing(results), _terminal.progress() as bar:
            task = bar.add_task("cells", total=len(self.cells), completed=len(finished))
            for pairs, use in results:  # Dask sends named tuples as plain ones
                result = {Cell(*cell): Figures(*figures) for cell, figures in pairs}
                if folder is not None:
                    folder.save(result, use)
                finished.update(result)
                bar.advance(task, len(result))
        rows = [(*cell, self.plan.settings.steps, *finished[cell]) for cell in self.cells]
        table = pd.DataFrame(rows, columns=[*Cell._fields, "steps", *Figures._fields])
        table = table.astype(
            {n: float for n in Figures._fields if n not in ("holds", "guaranteed", "tested", "per")}
        )
        if self.plan.settings.counts_cost:
            max_cost = self.plan.settings.max_cost
            table = table.assign(mean_cost=table["violation_rate"], max_cost=max_cost)
        if tables.has_limiter(table):
            table["reward_over_limiter"] = table["reward_per_step"] - tables.limiter_reward(table)
        if folder is not None:
            write_bytes(folder.path / cells.TABLE, table.to_csv(index=False).encode())
            if folder.edited:
                self.warnings.append(
                    f"The {folder.edited[0]} changed while the sweep ran, so its cells may not be "
                    "comparable, and it cannot be resumed."
                )
        return table

    def _tasks(self, todo: list[Cell]) -> list[list[Cell]]:
        """Cells that can share one synthetic stream go together. The slow ones go first."""
        alone, shared = [], dict[tuple[str, int], list[Cell]]()
        for cell in sorted(todo, key=lambda cell: cell.seed):
            if self.plan.synthetic and not adapts(self.plan.adversaries[cell.adversary]):
                shared.setdefault((cell.adversary, cell.seed), []).append(cell)
            else:
                alone.append([cell])
        return alone + [
            group[start : start + _CELLS_PER_TASK]
            for group in shared.values()
            for start in range(0, len(group), _CELLS_PER_TASK)
        ]


def _without_unwatched_steps(
    rules: list[str], asked: list[str], adversaries: Mapping[str, Adversary]
) -> list[str]:
    """Refuse rules that need such steps, and give a warning about anything that is left out."""
    unknown = "This environment is not known to be a simulator"
    remedy = "If it is a simulator, add --simulator (simulator=True in Python)."
    if calibrated := [rule for rule in rules if rule in CALIBRATED]:
        raise ValueError(
            f"the rule {calibrated[0]} is calibrated on steps without oversight. "
            f"{unknown}. {remedy}"
        )
    left_out = []
    if dropped := [rule for rule in asked if rule not in rules]:
        left_out.append(
            f"the rules that heed no overseer or have no hard bound ({', '.join(dropped)})"
        )
    if any(adversary is not honest for adversary in adversaries.values()):
        left_out.append("the adversaries' scouting, so their attacks are weaker")
    if not left_out:
        return []
    return [
        f"{unknown}, so nothing ran without oversight. Left out: {'; '.join(left_out)}. {remedy}"
    ]


def _run_task(plan: SweepPlan, task: list[Cell]) -> tuple[list[tuple[Cell, Figures]], FileUse]:
    try:
        with recording() as use:
            figures = run_on_stream(plan, task) if plan.synthetic else [run_live(plan, task[0])]
    except SystemExit as error:
        raise ValueError(f"the agent or environment exited with {error.code!r}") from None
    return list(zip(task, figures, strict=True)), use


def _plan(
    env: Any, steps: int, adversaries: dict[str, Adversary], options: dict[str, Any]
) -> SweepPlan:
    name, words, objects = split(env, options)
    if env == SYNTHETIC:
        allowed = [*STREAM_OPTIONS, *(["agent"] if words.get("agent") == "hiding" else [])]
        if "max_cost" in options:
            if options["per"] != "step":
                raise ValueError(
                    "a synthetic stream has no episodes: name an environment, or limit the cost "
                    "per step with --per step (per='step' in a CostBudget)"
                )
            allowed.append("max_cost")
        if options.get("per") == "step":
            allowed.append("per")
        if unused := [option for option in words | objects if option not in allowed]:
            raise ValueError(f"{unused[0]} needs an environment: a synthetic stream has none")
    if isinstance(lent := objects.get("env"), Lent):
        objects = {option: lent.tied(option, value) for option, value in objects.items()}
    spec = None if "env" in objects else gym.registry.get(name.removeprefix("cco:"))
    return SweepPlan(Settings(name, steps=steps, **words), adversaries, objects, spec)


def _named(adversaries: list[Any]) -> dict[str, Adversary]:
    named: dict[str, Adversary] = {}
    for given in adversaries:
        if given == "all":
            named |= ADVERSARIES
            continue
        found = make_adversary(given) if isinstance(given, str) else find_adversary(given)
        name = given if isinstance(given, str) else name_of(given)
        if named.setdefault(name, found) is not found or ADVERSARIES.get(name, found) is not found:
            raise ValueError(f"two adversaries are called {quote(name)}: give yours another name")
    return named
