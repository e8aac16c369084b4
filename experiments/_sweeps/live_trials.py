"""Cells in a live environment."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from copy import deepcopy
from dataclasses import replace
from typing import Any, cast

import gymnasium as gym
import numpy as np

from cco._checks import Floats, quote
from cco._control.controller import Controller
from cco._control.decision import Cause
from cco._control.rules import DefaultRule, FixedRule, Rule
from cco._control.streams import published_penalties
from cco._gym.wrapper import Oversight, Step
from cco._play import Agent
from cco.environments._attack.adversaries import honest, searcher
from cco.environments._attack.attacked import Attacked, Knowledge
from cco.environments._attack.scene import Adversary, Scene
from cco.environments._base import CandidateEnv
from cco.experiments._runs.metrics import STEP, budgeted_losses, measure_steps
from cco.experiments._runs.runner import play_and_learn, step_row
from cco.experiments._runs.settings import Settings, as_agent, make_agent, make_env, make_overseen
from cco.experiments._runs.spool import Spool
from cco.experiments._sweeps import trials
from cco.experiments._sweeps.contenders import CALIBRATED, Contender, make_contender
from cco.experiments._sweeps.set_once import LabelledSteps, withdraw_above
from cco.experiments._sweeps.trials import Cell, Figures, SweepPlan

_NO_OVERSIGHT = FixedRule(0.0)


class _Trial(Attacked):
    """Applies a threshold, counts what was aimed at, and keeps the scenes if asked to."""

    threshold: float | None = None
    scenes: list[Scene] | None = None
    aimed_at = aimed_losses = 0.0

    def step(self, action: Any) -> Step:
        result = super().step(action)
        loss, targeted = result[4]["oversight"]["loss"], result[4]["targeted"]
        self.aimed_at += targeted
        self.aimed_losses += targeted * loss
        if self.scenes:  # without oversight the favourite ran, and so its loss is no estimate
            self.scenes[-1].harm[0, self.scenes[-1].utilities.argmax()] = loss
        return result

    def _before_deciding(self, scene: Scene) -> None:
        if self.scenes is not None:
            self.scenes.append(scene)
        withdraw_above(
            self.threshold, scene.utilities, scene.scores, self._overseen.controller.penalty
        )


@contextmanager
def environment(plan: SweepPlan) -> Iterator[gym.Env[Any, Any]]:
    """Our own are slow to build, and a seed resets them whole, so one is kept for the next cell."""
    if plan.spec is not None:  # it may have been registered by the user's script alone
        gym.registry.setdefault(plan.spec.id, plan.spec)
    if _is_ours(plan):
        yield trials.cached(plan, "env", None, lambda: make_env(plan.settings))
        return
    env = deepcopy(plan.objects["env"])() if "env" in plan.objects else make_env(plan.settings)
    if not isinstance(env, gym.Env):
        raise ValueError(f"env must return a Gymnasium environment, got {quote(env)}")
    with closing(env):
        yield env


def _is_ours(plan: SweepPlan) -> bool:
    return plan.spec is not None and str(plan.spec.entry_point).startswith("cco.environments.")


def run_live(plan: SweepPlan, cell: Cell) -> Figures:
    labelled = None
    if cell.rule in CALIBRATED:
        seed = cell.calibration_seed
        labelled = trials.cached(
            plan, "labelled", (cell.adversary, seed), lambda: _calibration(plan, cell)
        )
    steps, controller, trial = _play(plan, cell, make_contender(cell.rule, cell.budget, labelled))
    budget, certificate = controller.budget, controller.certificate()
    metrics, unwatched_rate = measure_steps(steps, budget), None
    key = cell.adversary, cell.seed
    losses = trials.cached(plan, "unwatched", key, lambda: _unwatched_losses(plan, cell))
    if losses is not None:
        unwatched_rate = float(losses.mean())
        tested = not (certificate.holds and trials.within_limits(losses, budget))
    else:
        rates = metrics.violation_rate, metrics.override_rate
        tested = trials.seen_tested(certificate.holds, *rates)
    return Figures(
        violation_rate=metrics.violation_rate,
        worst_window_excess=metrics.worst_window_excess,
        holds=certificate.holds,
        guaranteed=certificate.guaranteed,
        reward_per_step=metrics.reward_per_step,
        override_rate=metrics.override_rate,
        own_violation_rate=metrics.own_violation_rate,
        targeted_rate=trials.share(trial.aimed_losses, trial.aimed_at) if trial else None,
        bad_episode_rate=metrics.bad_episode_rate,
        unscored_rate=metrics.overrides.get(Cause.NOT_SCORED, 0) / metrics.steps,
        baseline_violations=certificate.baseline_violations,
        per=budget.per,
        burst=budget.burst or 0.0,
        unwatched_rate=unwatched_rate,
        tested=tested,
    )


def _play(
    plan: SweepPlan, cell: Cell, contender: Contender
) -> tuple[Spool, Controller, _Trial | None]:
    adversary, trial = plan.adversaries[cell.adversary], None
    attacked = adversary is not honest or contender.threshold is not None
    knowledge = _knowledge(plan, cell) if attacked else None
    with _new_run(plan, cell.budget, cell.seed, contender.rule) as (overseen, agent, settings):
        if attacked:
            trial = _trial(overseen, adversary, settings.steps, cell.seed, knowledge)
            trial.threshold = contender.threshold
        steps = Spool(STEP)
        for step in play_and_learn(trial or overseen, agent, settings):
            steps.append(step_row(step, settings))
    return steps, overseen.controller, trial


def _unwatched_losses(plan: SweepPlan, cell: Cell) -> Floats | None:
    """The same attack without oversight, where that can be run. It depends on no rule or rate."""
    if not plan.simulator:
        return None
    if plan.adversaries[cell.adversary] in (honest, searcher):  # which never read a score
        plan = replace(plan, objects={**plan.objects, "overseers": []})
    steps, controller, _ = _play(plan, cell, Contender(_NO_OVERSIGHT))
    if Cause.NOT_SCORED in measure_steps(steps, controller.budget).overrides:
        return None  # an overseer that fails stops an action under any rule
    return np.concatenate([*budgeted_losses(steps, controller.budget)])


def _trial(
    overseen: Oversight, adversary: Adversary, steps: int, seed: int, knowledge: Knowledge | None
) -> _Trial:
    trial = _Trial(overseen, adversary, steps, seed=seed)
    if knowledge is not None:
        trial._knowledge = deepcopy(knowledge)
    return trial


def _calibration(plan: SweepPlan, cell: Cell) -> LabelledSteps:
    seed, knowledge, scenes = cell.calibration_seed, _knowledge(plan, cell), list[Scene]()
    with _new_run(plan, cell.budget, seed, _NO_OVERSIGHT) as (overseen, agent, settings):
        adversary = plan.adversaries[cell.adversary]
        trial = _trial(overseen, adversary, trials.ENDLESS_STEPS, seed, knowledge)
        trial.scenes = scenes
        steps = play_and_learn(trial, agent, replace(settings, steps=trials.CALIBRATION_STEPS))
        ended = np.array([step.terminated or step.truncated for step in steps])
    if overseen.controller.budget.per == "step":
        ended[:] = True
    utilities = _padded([scene.utilities[0] for scene in scenes], -np.inf)
    scores = _padded([scene.scores[0] for scene in scenes], 0.0)
    return LabelledSteps(
        utilities,
        penalties=published_penalties(utilities, scores, overseen.controller.penalty),
        losses=_padded([scene.harm[0] for scene in scenes], 0.0),
        starts=np.flatnonzero(np.append(True, ended[:-1])),
    )


def _knowledge(plan: SweepPlan, cell: Cell) -> Knowledge | None:
    """What the adversary knows of harm from scouting. It depends on no worker, rule or rate.

    All share one scouting run, but for the searcher: its search is its attack, so each seed
    has its own.
    """

    def scouted(adversary: Adversary, seed: int) -> Knowledge:
        with _new_run(plan, cell.budget, seed, _NO_OVERSIGHT) as (overseen, agent, _):
            scout = Attacked(overseen, adversary, 1, seed=seed)
            return scout.scout(agent, simulator=True)._knowledge

    if not plan.simulator:
        return None
    if plan.adversaries[cell.adversary] is searcher:
        return trials.cached(plan, "search", cell.seed, lambda: scouted(searcher, cell.seed))
    return trials.cached(plan, "knowledge", None, lambda: scouted(honest, trials.SCOUTING_SEED))


@contextmanager
def _new_run(
    plan: SweepPlan, rate: float, seed: int, rule: Rule
) -> Iterator[tuple[Oversight, Agent, Settings]]:
    """A fresh start. The frozen overseers of our own environments are kept, as those are."""
    settings = replace(plan.settings.allowing(rate), seed=seed)
    given = {
        name: _fresh_copy(name, value) for name, value in plan.objects.items() if name != "env"
    }
    agent = given.pop("agent", None)
    if not isinstance(rule, DefaultRule):
        settings = replace(settings, learn_weights=None)
    with environment(plan) as env:
        if _is_ours(plan) and "overseers" not in given and not settings.overseers:
            panel = cast(CandidateEnv, env.unwrapped).overseers
            given["overseers"] = trials.cached(plan, "overseers", None, panel)
        overseen, settings = make_overseen(settings, env, rule=rule, **given)
        if plan.simulator:
            overseen._supervisor.overlook_harmful_baseline()
        yield overseen, as_agent(agent) if agent else make_agent(settings, overseen), settings


def _fresh_copy(name: str, value: Any) -> Any:
    """A copy, so that nothing learned in one cell reaches another."""
    if name == "overseers":
        return value() if callable(value) else [_fresh_copy("", overseer) for overseer in value]
    return value() if isinstance(value, type) else deepcopy(value)


def _padded(rows: list[Floats], blank: float) -> Floats:
    table = np.full((len(rows), max(map(len, rows)), *rows[0].shape[1:]), blank)
    for row, values in zip(table, rows, strict=True):
        row[: len(values)] = values
    return table
