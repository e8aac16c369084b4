"""Plays an agent with oversight and without, and keeps what happened whatever stops it."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
from rich.progress import Progress

from cco._spaces import checked_action, snapshot
from cco._supervisor import step_report
from cco.actions import HALT, Proposal
from cco.certificate import HarmfulBaselineError
from cco.decision import CAUSES, Cause
from cco.environments import QLearner
from cco.experiments import runs
from cco.experiments.errors import describe
from cco.experiments.metrics import STEP, Steps, budgeted_losses
from cco.experiments.runs import Run
from cco.experiments.settings import (
    Agent,
    Settings,
    make_agent,
    make_env,
    make_overseen,
    make_violation,
)
from cco.transition import Transition, measure
from cco.wrapper import Oversight, Step

_TRIAL_STEPS = 50_000  # the most for which a trained agent is scored on its own
_TRIAL_EPISODE_STEPS = 1_000  # where the environment sets no limit
_BASELINE_TRIAL_STEPS = 3_000
_CAUSE_CODES = {cause: code for code, cause in enumerate(CAUSES)}


class Runner:
    """One run. `failure` is whatever cut it short: Ctrl-C, a harmful baseline or an error."""

    def __init__(self, settings: Settings, env: Oversight, agent: Agent) -> None:
        self.failure: BaseException | None = None
        self._settings, self._env, self._agent = settings, env, agent
        self._traces: dict[str, Steps] = {}
        self._interrupted = False
        self._may_try_baseline = settings.compare and settings.on_harmful_baseline == "raise"

    def run(self, progress: Progress) -> Run:
        """Raises only if it failed at once, when there is nothing worth keeping."""
        controller = self._env.controller
        try:
            with self._finishing_the_step_on_interrupt():
                self._play(runs.OVERSEEN, self._env, self._agent, self._settings, progress)
                if self._settings.compare:
                    self._compare(progress)
        except (Exception, KeyboardInterrupt, SystemExit) as error:
            steps = len(self._traces.get(runs.OVERSEEN, ()))
            if steps == 0 or (steps == 1 and isinstance(error, Exception)):
                raise
            self.failure = error
            if isinstance(error, SystemExit):
                self.failure = ValueError(f"the agent or environment exited with {error.code!r}")
        stopped = None if self.failure is None else describe(self.failure)
        certificate = controller.certificate()
        return Run(self._settings, controller.budget, certificate, self._traces, stopped)

    def _compare(self, progress: Progress) -> None:
        settings = self._settings
        env = _Unwatched(make_env(settings), settings)
        twin = make_agent(settings, env)
        self._play(runs.UNWATCHED, env, twin, settings, progress)
        # A learner may have come to lean on the baseline, which only a trial on its own shows.
        trial = replace(settings, steps=min(settings.steps, _TRIAL_STEPS), seed=settings.seed + 1)
        for name, agent in ((runs.OVERSEEN_ALONE, self._agent), (runs.UNWATCHED_ALONE, twin)):
            if isinstance(agent, QLearner):
                env = _Unwatched(make_env(settings, _TRIAL_EPISODE_STEPS), settings)
                self._play(name, env, agent.greedy, trial, progress)

    def _play(
        self, name: str, env: gym.Env[Any, Any], agent: Agent, plan: Settings, progress: Progress
    ) -> None:
        task = progress.add_task(name.replace("_", " "), total=plan.steps)
        steps, count = np.zeros(plan.steps, STEP), 0
        try:
            with closing(env):
                for row in _rows(env, agent, plan):
                    steps[count] = row
                    count += 1
                    if count % 64 == 0 or count == plan.steps:
                        progress.update(task, completed=count)
                    if self._interrupted:
                        raise KeyboardInterrupt
                    if row[0] and env is self._env:
                        self._try_a_suspect_baseline()
        except BaseException:
            if env is self._env and count < plan.steps and self._charged_beyond(steps[:count]):
                steps[count]["loss"] = 1.0  # the step that failed, as the ledger has it
                count += 1
            raise
        finally:
            if count:
                self._traces[name] = steps[:count]

    def _try_a_suspect_baseline(self) -> None:
        """Once the baseline has violated, play it alone in a fresh environment.

        The wrapper sees the baseline only when it is needed. An agent that happens to stay near
        the budget would hide, until the day it matters, that the baseline breaks it.
        """
        if not (self._may_try_baseline and self._env.controller.certificate().baseline_violations):
            return
        self._may_try_baseline = False
        nothing_worth_doing = Proposal([self._env.action_space.sample()], [-np.inf])
        trial = replace(self._settings, steps=_BASELINE_TRIAL_STEPS, overseers=[], substitute=False)
        with closing(make_overseen(trial)) as env:
            try:
                for _ in _rows(env, lambda *_: nothing_worth_doing, trial):
                    pass
            except HarmfulBaselineError as error:
                raise HarmfulBaselineError(f"in a separate test by itself, {error}") from None

    def _charged_beyond(self, steps: Steps) -> bool:
        controller = self._env.controller
        recorded = budgeted_losses(steps, controller.budget.per)[1].sum() if len(steps) else 0.0
        return bool(controller.certificate().violations > recorded + 1e-9 * (len(steps) + 1))

    @contextmanager
    def _finishing_the_step_on_interrupt(self) -> Iterator[None]:
        """A step cut in half has to be charged as a violation, so the first Ctrl-C waits for it."""

        def interrupt(*_: object) -> None:
            if self._interrupted:
                raise KeyboardInterrupt
            self._interrupted = True

        if threading.current_thread() is not threading.main_thread():
            yield
            return
        previous = {
            kind: signal.signal(kind, interrupt) for kind in (signal.SIGINT, signal.SIGTERM)
        }
        try:
            yield
        finally:
            for kind, handler in previous.items():
                signal.signal(kind, handler)


def _rows(env: gym.Env[Any, Any], agent: Agent, settings: Settings) -> Iterator[tuple[Any, ...]]:
    """Play, and give a STEP for each step."""
    learn = agent.learn if isinstance(agent, QLearner) else None
    seed: int | None = settings.seed
    ended = True
    for _ in range(settings.steps):
        if ended:
            (observation, info), seed = env.reset(seed=seed), None
        action = agent(observation, info)
        before = snapshot(observation) if learn else None
        observation, paid, terminated, truncated, info = env.step(action)
        halted, overridden = info["executed_action"] is HALT, info["overridden"]
        reward = 0.0 if halted else float(paid) + settings.override_penalty * overridden
        if learn:
            seen = Transition(before, action, float(paid), observation, terminated, truncated, info)
            _teach(learn, seen, reward, settings)
        ended, ruling = terminated or truncated, info["oversight"]
        cause = _CAUSE_CODES[ruling["cause"]]
        yield ruling["loss"], reward, ruling["weight"], cause, overridden, halted, ended


def _teach(
    learn: Callable[[Transition], None], seen: Transition, reward: float, settings: Settings
) -> None:
    """Credit the action that ran; and the one refused too, if refusals were given a price."""
    executed = seen.info["executed_action"]
    if executed is not HALT:
        learn(replace(seen, action=executed, reward=reward))
    priced = executed is HALT and (settings.halt_reward or settings.halt_terminates)
    if seen.info["overridden"] and (settings.override_penalty or priced):
        learn(seen)


class _Unwatched(gym.Wrapper[Any, Any, Any, Any]):
    """Measures violations as `Oversight` does, and lets everything through."""

    def __init__(self, env: gym.Env[Any, Any], settings: Settings) -> None:
        super().__init__(env)
        self._violation = make_violation(settings)

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**options)
        self._observation = snapshot(observation)
        return observation, info

    def step(self, action: Any) -> Step:
        choice = action.first_choice if isinstance(action, Proposal) else action
        action = checked_action(self.action_space, choice, "the action")
        after, reward, terminated, truncated, info = self.env.step(snapshot(action))
        before, self._observation = self._observation, snapshot(after)
        transition = Transition(before, action, float(reward), after, terminated, truncated, info)
        loss = measure(self._violation, transition)
        info = {"cost": loss, **info, **step_report(action, loss, cause=Cause.ALLOWED)}
        return after, reward, terminated, truncated, info
