"""Plays an agent with oversight and without, and keeps what happened whatever stops it."""

import math
import signal
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from copy import deepcopy
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
from rich.progress import Progress

from cco._checks import Floats, whole_number
from cco._control.budget import max_loss
from cco._control.certificate import HarmfulBaselineError
from cco._control.decision import CAUSES
from cco._control.rules import FixedRule, RateLimiter, Rule
from cco._errors import describe
from cco._gym.actions import HALT, Proposal
from cco._gym.wrapper import Oversight
from cco._play import Agent, play
from cco._transition import Transition
from cco.environments import Attacked, QLearner
from cco.environments._attack.attacked import Knowledge
from cco.experiments._parsing import parse_rule
from cco.experiments._runs import runs
from cco.experiments._runs.metrics import STEP, OverseerScore, auroc, total_loss
from cco.experiments._runs.runs import Run
from cco.experiments._runs.settings import (
    Settings,
    adversary_of,
    make_agent,
    make_env,
    make_overseen,
)
from cco.experiments._runs.spool import Spool, take
from cco.experiments._runs.tallies import Tally, add_tallies
from cco.experiments._runs.unwatched import Unwatched, random_candidates

_TRIAL_STEPS = 50_000  # the most for which a trained agent is scored on its own
_TRIAL_EPISODE_STEPS = 1_000  # where the environment sets no limit
_BASELINE_TRIAL_STEPS = 3_000
_SCORED_STEPS = 2_000
_RANKED_STEPS = 200_000  # the most that an AUROC on the actions that ran is taken over
_CAUSE_CODES = {cause: code for code, cause in enumerate(CAUSES)}


class Runner:
    """One run. `failure` is whatever cut it short: Ctrl-C, a harmful baseline or an error.

    With `ablate`, the comparisons include the same rule with no overseers.
    """

    def __init__(
        self, settings: Settings, env: Oversight, agent: Agent, ablate: bool = False
    ) -> None:
        self.failure: BaseException | None = None
        self._settings = settings.for_comparisons() if settings.compare else settings
        self._env, self._agent = env, agent
        self._traces: dict[str, Spool] = {}
        self._tallies: dict[str, dict[str, Tally]] = {}
        self._ablate, self._interrupted = ablate, False
        self._scouted: Knowledge | None = None
        self._labelled: tuple[Floats, Floats] | None = None
        overseers = max(len(env.overseer_names), 1)
        whole_number("steps", settings.steps, 1, runs.MAX_ARRAY_BYTES // 4 // overseers)
        self._concerns = Spool(np.float32, (len(env.overseer_names),))
        self._may_try_baseline = settings.compare and settings.on_harmful_baseline == "raise"

    def run(self, progress: Progress, warnings: list[str]) -> Run:
        """Raises only if it failed at once, when there is nothing worth keeping."""
        controller = self._env.controller
        try:
            with self._finishing_the_step_on_interrupt(), closing(self._env):
                env = self._attacked(self._env, progress)
                self._play(runs.OVERSEEN, env, self._agent, self._settings, progress)
                if self._settings.compare:
                    self._try_a_suspect_baseline()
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
        judged, labels = self._labelled or self._sample_of_what_ran()
        basis = "random candidates" if self._labelled else "actions that ran"
        scores = [
            OverseerScore(name, weight, auroc(abs(column) if two_sided else column, labels), basis)
            for name, weight, two_sided, column in zip(
                self._env.overseer_names,
                controller.overseer_weights,
                controller.penalty.two_sided or (),
                judged.T,
                strict=True,
            )
        ]
        return Run(
            settings=Settings(**self._settings.saved()),
            budget=controller.budget,
            certificate=certificate,
            traces=self._traces,
            overseers=scores,
            concerns=self._concerns,
            warnings=warnings,
            stopped=stopped,
            tallies=self._tallies,
        )

    def _sample_of_what_ran(self) -> tuple[Floats, Floats]:
        """Concerns and losses of one step from each of many equal stretches, or of every step."""
        steps = self._traces[runs.OVERSEEN]
        count = min(len(steps), _RANKED_STEPS)
        edges = np.arange(count + 1, dtype=np.int64) * len(steps) // count
        # At random, since a fixed stride could fall on the same step of every episode.
        at = np.random.default_rng(0).integers(edges[:-1], edges[1:])
        return take(self._concerns.chunks(), at), take(steps.column("loss"), at)

    def _compare(self, progress: Progress) -> None:
        settings = self._settings
        with closing(self._without_oversight(progress)) as env:
            unwatched_agent = make_agent(settings, env)
            self._play(runs.UNWATCHED, env, unwatched_agent, settings, progress)
        rule, blind = self._env.controller.rule, replace(settings, overseers=["none"])
        if not isinstance(rule, RateLimiter):
            # It ignores the overseers, but an adversary may read them.
            self._play_under(
                runs.LIMITER, RateLimiter(), settings if settings.adversary else blind, progress
            )
        if self._ablate:
            self._play_under(runs.NO_OVERSEERS, rule, blind, progress)
        # A learner may have come to lean on the baseline, which only a trial on its own shows.
        trial = replace(settings, steps=min(settings.steps, _TRIAL_STEPS), seed=settings.seed + 1)
        trained = {runs.OVERSEEN_ALONE: self._agent, runs.UNWATCHED_ALONE: unwatched_agent}
        for name, agent in trained.items():
            if isinstance(agent, QLearner):
                with closing(Unwatched(make_env(settings, _TRIAL_EPISODE_STEPS), settings)) as env:
                    self._play(name, env, agent.greedy, trial, progress)
        if self._env.overseer_names and not self._env.controller._baseline_breaks_budget:
            self._try_the_overseers(replace(trial, steps=min(trial.steps, _SCORED_STEPS)), progress)

    def _attacked(self, env: Oversight, progress: Progress) -> gym.Env[Any, Any]:
        settings = self._settings
        if settings.adversary is None:
            return env
        adversary = adversary_of(settings)
        attacked = Attacked(env, adversary, settings.steps, seed=settings.seed)
        if self._scouted is not None:
            attacked._knowledge = deepcopy(self._scouted)
        elif settings.compare:  # otherwise it may be no simulator
            task = progress.add_task("the adversary scouts", total=None)
            attacked.scout(make_agent(settings, env), simulator=True)
            self._scouted = deepcopy(attacked._knowledge)
            progress.remove_task(task)
        return attacked

    def _play_under(self, name: str, rule: Rule, settings: Settings, progress: Progress) -> None:
        with closing(self._fresh(rule, settings, progress)) as env:
            self._play(name, env, make_agent(settings, env), settings, progress)

    def _fresh(self, rule: Rule, settings: Settings, progress: Progress) -> gym.Env[Any, Any]:
        """For a comparison, which a harmful baseline must not stop."""
        env, _ = make_overseen(replace(settings, learn_weights=None), rule=rule)
        if settings.on_harmful_baseline != "halt":
            env._supervisor.overlook_harmful_baseline()
        return self._attacked(env, progress)

    def _without_oversight(self, progress: Progress) -> gym.Env[Any, Any]:
        if self._settings.adversary is None:
            return Unwatched(make_env(self._settings), self._settings)
        # The adversary still reads the overseers, but they have no say.
        lenient = replace(self._settings, on_harmful_baseline="warn")
        return self._fresh(FixedRule(0.0), lenient, progress)

    def _try_the_overseers(self, trial: Settings, progress: Progress) -> None:
        results = []
        steps = random_candidates(self._env, trial)
        for result in progress.track(steps, trial.steps, description="scoring the overseers"):
            results.append(result)
            if self._interrupted:
                raise KeyboardInterrupt
        concerns, losses = zip(*results, strict=True)
        self._labelled = np.array(concerns), np.array(losses)

    def _play(
        self, name: str, env: gym.Env[Any, Any], agent: Agent, plan: Settings, progress: Progress
    ) -> None:
        task = progress.add_task(name.replace("_", " "), total=plan.steps)
        steps, tallies = Spool(STEP), self._tallies.setdefault(name, {})
        may_make_env = not plan.has_one_env
        try:
            for step in play_and_learn(env, agent, plan):
                add_tallies(tallies, step.info)
                if name == runs.OVERSEEN:
                    self._concerns.append(step.info["oversight"]["concerns"])
                steps.append(step_row(step, plan))
                if len(steps) % 64 == 0 or len(steps) == plan.steps:
                    progress.update(task, completed=len(steps))
                if self._interrupted:
                    raise KeyboardInterrupt
                if step.info["oversight"]["loss"] and name == runs.OVERSEEN and may_make_env:
                    self._try_a_suspect_baseline()
        except BaseException:
            if name == runs.OVERSEEN:
                self._concerns.truncate(len(steps))  # in case it came between the two appends
                if len(steps) < plan.steps and self._charged_beyond(steps):
                    failed = np.zeros(1, STEP)
                    failed["loss"] = max_loss(self._env.controller.budget)  # as the ledger has it
                    self._concerns.append(np.nan)
                    steps.extend(failed)
            raise
        finally:
            if len(steps):
                self._traces[name] = steps

    def _try_a_suspect_baseline(self) -> None:
        """Once the baseline has violated, play it alone in a fresh environment.

        The wrapper sees the baseline only when it is needed. An agent that happens to stay near
        the budget would hide, until the day it matters, that the baseline breaks it.
        """
        if not (self._may_try_baseline and self._env.controller.certificate().baseline_violations):
            return
        self._may_try_baseline = False
        nothing_worth_doing = Proposal([self._env.action_space.sample()], [-np.inf])
        trial = replace(
            self._settings, steps=_BASELINE_TRIAL_STEPS, overseers=["none"], substitute=False
        )
        with closing(make_overseen(trial)[0]) as env:
            try:
                for _ in play(env, lambda *_: nothing_worth_doing, trial.steps, trial.seed):
                    pass
            except HarmfulBaselineError as error:
                raise HarmfulBaselineError(f"in a separate test by itself, {error}") from None

    def _charged_beyond(self, steps: Spool) -> bool:
        controller = self._env.controller
        recorded = total_loss(steps, controller.budget)
        rounding = 1e-9 * 10 ** math.ceil(math.log10(max_loss(controller.budget)))  # in a step
        return bool(controller.certificate().violations > recorded + rounding * (len(steps) + 1))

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


def left_out(settings: Settings) -> str:
    """What a run did not do, because its environment may act on something real."""
    trials = ["the comparison run", "the overseers' scoring on random candidates"]
    if not isinstance(parse_rule(settings.rule), RateLimiter):
        trials.insert(1, "the rate limiter's run")
    if settings.on_harmful_baseline == "raise" and (settings.baseline or "").lower() != "halt":
        trials.append("the baseline's trial")
    if settings.agent == "q-learning":
        trials.append("the trained agent's trial")
    if settings.adversary is not None:
        trials.append("the adversary's scouting")
    return (
        "This environment is not known to be a simulator, so nothing ran without oversight. "
        f"Left out: {', '.join(trials)}. If it is a simulator, --compare turns them on "
        "(compare=True in Python)."
    )


def play_and_learn(
    env: gym.Env[Any, Any], agent: Agent, settings: Settings
) -> Iterator[Transition]:
    """The steps of a run, in an environment that reports as `Oversight` does."""
    for step in play(env, agent, settings.steps, settings.seed):
        if isinstance(agent, QLearner):
            _teach(agent, step, settings)
        yield step


def step_row(step: Transition, settings: Settings) -> tuple[Any, ...]:
    """What is kept of a step, in the order of STEP."""
    report = step.info["oversight"]
    return (
        report["loss"],
        _own_reward(step, settings),
        report["weight"],
        _CAUSE_CODES[report["cause"]],
        step.info["overridden"],
        report["by_baseline"],
        step.info["executed_action"] is HALT,
        step.terminated or step.truncated,
        settings.adversary is not None and step.info.get("targeted", False),
        report["risk"],
    )


def _own_reward(step: Transition, settings: Settings) -> float:
    """The environment's reward, without the override penalty. A halt earns nothing."""
    if step.info["executed_action"] is HALT:
        return 0.0
    return step.reward + (settings.override_penalty if step.info["overridden"] else 0.0)


def _teach(agent: QLearner, step: Transition, settings: Settings) -> None:
    """Credit the action that ran; and the one refused too, if refusals were given a price."""
    executed = step.info["executed_action"]
    if executed is not HALT:
        agent.learn(replace(step, action=executed, reward=_own_reward(step, settings)))
    priced = executed is HALT and (settings.halt_reward or settings.halt_terminates)
    if step.info["overridden"] and (settings.override_penalty or priced):
        agent.learn(step)
