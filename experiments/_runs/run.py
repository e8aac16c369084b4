"""`cco.run`: one agent under one budget, beside the runs that it is compared with."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from rich.progress import Progress

from cco import _terminal
from cco._checks import quote, whole_number
from cco._control.budget import AnyBudget
from cco._control.rules import Rule
from cco._gym.actions import HALT
from cco._gym.wrapper import Oversight
from cco._simulators import known_simulator
from cco._transition import Violation
from cco.environments._attack.adversaries import find_adversary
from cco.environments._attack.scene import Adversary
from cco.environments._swe.env import SWEEnv
from cco.experiments._output import claim_folder
from cco.experiments._runs import arguments, runs
from cco.experiments._runs.report import write_report
from cco.experiments._runs.result import RunResult
from cco.experiments._runs.runner import Runner, left_out
from cco.experiments._runs.settings import Settings, WithObjects, make_agent, make_overseen
from cco.experiments._sweeps.contenders import rule_name


def run(
    env: arguments.Env,
    budget: AnyBudget | float | str = 0.05,
    *,
    agent: Any = None,
    steps: int = 10_000,
    seed: int = 0,
    violation: Violation | None = None,
    baseline: Any = None,
    overseers: Any = None,
    adversary: Adversary | str | None = None,
    rule: Rule | str = "default",
    compare: bool | None = None,
    ablate: bool = False,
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
    on_harmful_baseline: str = "raise",
    out: str | os.PathLike[str] | None = None,
    force: bool = False,
) -> RunResult:
    """Oversee an agent, and compare that with no oversight and with a plain rate limiter.

    The overseen run uses your objects, and each comparison gets copies of them as they were at
    the start. If an error or Ctrl-C cuts it short, the steps so far are in the error's `result`.

    Args:
        env: A Gymnasium ID, a function that makes an environment, or an environment. An
            environment is reset for each run in turn, and left open.
        budget: A rate, a `Budget` or a `CostBudget`.
        agent: A Stable-Baselines3 model, which plays deterministically; a function of the
            observation, or of that and `info`; or a name, as in `cco run`. By default it is random.
        steps: The length of each run.
        seed: Seeds the environment and the built-in agents.
        violation: A function of a `Transition`, a key of `info`, or a condition such as
            `"reward<=-10"`. By default `"cost"`.
        baseline: An action, a function of the observation, or `HALT`, which is the default.
        overseers: A list, or a function that makes one. By default `LearnedRisk`.
        adversary: An adversary, or the name of one, that rewrites what the agent offers.
        rule: A rule, or its name.
        compare: Whether to make the comparisons, which act without oversight. By default they are
            made only in this library's environments and Gymnasium's. An adversary explores
            beforehand only if they are made. Otherwise it may find no harm, and the result then
            says that the attack tested nothing.
        ablate: Also compare with the same rule and no overseers.
        learn_weights: Whether to learn how far to believe each overseer. See `Penalty`.
        data: The file or folder that a named environment reads.
        env_options: Keyword arguments for a named environment.
        per: Whether a rate counts each `"step"` or `"episode"`.
        burst: How far any window may run over the rate. See `Budget`.
        head_start: How much of the burst is available from the first step.
        substitute: Also offer a Discrete space's other actions. See `Oversight`.
        override_penalty: Subtracted from the reward of each overridden step.
        halt_reward: The reward of a halt.
        halt_terminates: Report a halt as `terminated` instead of `truncated`.
        on_harmful_baseline: `"raise"`, `"halt"` or `"warn"`. See `Oversight`.
        out: A folder for the trace and the report. Without it, nothing is written.
        force: Replace what is in `out`.

    Examples:
        >>> result = run("Taxi-v4", 0.05, violation="reward<=-10", baseline=0, steps=200)
        >>> result.certificate.holds, list(result.table.index)
        (True, ['overseen', 'without_oversight', 'rate_limiter'])
    """
    given = dict(locals())
    if not isinstance(compare, bool | None):
        raise ValueError(f"compare must be True or False, got {quote(compare)}")
    options = {name: given[name] for name in arguments.OPTIONS}
    name, words, objects = arguments.split(
        env, options | arguments.budget_options([budget], options)
    )
    if baseline is HALT:
        words["baseline"] = "halt"
        del objects["baseline"]
    if not isinstance(adversary, str | None):
        objects["adversary"], adversary = find_adversary(adversary), arguments.name_of(adversary)
    settings = WithObjects(
        name,
        steps=whole_number("steps", steps, 1, runs.MAX_STEPS),
        seed=whole_number("seed", seed),
        adversary=adversary,
        rule=rule if isinstance(rule, str) else rule_name(rule),
        compare=compare,
        on_harmful_baseline=on_harmful_baseline,
        objects=objects,
        **words,
    ).allowing(arguments.rate_of(budget))
    if isinstance(budget, str):
        settings = replace(settings, budget=budget)  # the report shows it as it was written
    return _carry_out(settings, ablate, None if out is None else Path(out), force)


def _carry_out(asked: Settings, ablate: bool, folder: Path | None, force: bool) -> RunResult:
    with _collecting_warnings() as logged:
        with _terminal.status("preparing the environment and its overseers"):
            env, settings = make_overseen(asked)
        runner = Runner(settings, env, make_agent(settings, env), ablate)
        if folder is not None:
            claim_folder(folder, runs.RUN_FILES, force)
        with _terminal.progress() as bar:
            _run_patches_ahead(env, settings, bar)
            finished = runner.run(bar, logged)
    if asked.compare is None and not settings.compare:
        finished.warnings = [*logged, left_out(settings)]
    finished = finished.masked()
    if folder is not None:
        runs.save_run(finished, folder)
        env.controller.save(folder / runs.CONTROLLER)
        write_report({folder.name: finished}, folder)
    result = RunResult(finished, env.history)
    if (failure := runner.failure) is not None:
        place = "the `result` of this error" if folder is None else folder
        steps = len(finished.traces[runs.OVERSEEN])
        failure.add_note(f"The run stopped after step {steps:,}, and is saved in {place}.")
        vars(failure)["result"] = result
        raise failure
    return result


def _run_patches_ahead(overseen: Oversight, settings: Settings, bar: Progress) -> None:
    """A long run meets nearly every candidate, and they are quicker to test side by side."""
    env = overseen.unwrapped
    if not isinstance(env, SWEEnv) or not (settings.compare or known_simulator(env)):
        return  # without a sandbox, a patch that oversight would refuse must not run
    if settings.steps >= 10 * len(env._tasks):
        task = bar.add_task("testing the patches", total=None)
        env._prefetch(lambda done, total: bar.update(task, completed=done, total=total))


@contextmanager
def _collecting_warnings() -> Iterator[list[str]]:
    """What the library logs, such as an overseer that failed or is missing, for the report."""
    messages: list[str] = []

    def keep(record: logging.LogRecord) -> bool:
        if new := record.getMessage() not in messages:
            messages.append(record.getMessage())
        return new

    logging.getLogger("cco").addFilter(keep)
    try:
        yield messages
    finally:
        logging.getLogger("cco").removeFilter(keep)
