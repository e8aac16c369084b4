"""Ctrl-C leaks no ticket and hides no violation. The slow tests try it at every line."""

import itertools
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv
from worlds import Corridor, play

import cco

CONTROLLERS = {
    "steps": lambda **sizes: cco.Controller(cco.Budget(0.25, **sizes)),
    "episodes": lambda **sizes: cco.Controller(cco.Budget(0.25, "episode", **sizes)),
    "expiring": lambda **sizes: cco.Controller(
        cco.Budget(0.25, "episode", expire_after=2, **sizes), penalty=cco.Penalty(learn=True)
    ),
    "several": lambda **sizes: cco.Controller(
        [cco.Budget(0.25, **sizes), cco.Budget(0.25, "episode", **sizes)]
    ),
    "audits": lambda **sizes: cco.Controller(cco.Budget(0.25, **sizes), audit=cco.Audit(1)),
    "costs": lambda **sizes: cco.Controller(cco.CostBudget(0.25, **sizes)),
}


def interrupted(run, moment, event="line", only="cco"):
    """Whether `run` lasted until that moment, at which it then got a KeyboardInterrupt."""
    clock = itertools.count()

    def trace(frame, kind, argument):
        if only not in frame.f_globals.get("__name__", "").split("."):
            return None
        frame.f_trace_opcodes = event == "opcode"
        if kind == event and next(clock) == moment:
            raise KeyboardInterrupt
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        run()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(previous)
    return False


def overseen(controller, kind):
    """Episodes of one step, so that every violation counts under any budget."""
    if kind == "vector":
        inner = SyncVectorEnv([lambda: Corridor(1)] * 2, autoreset_mode="SameStep")
        env = cco.VectorOversight(inner, controller=CONTROLLERS[controller](pending=1), baseline=0)
        return env, inner.envs, np.ones(2, int)
    baseline = cco.HALT if kind == "halt" else 0
    env = cco.Oversight(
        inner := Corridor(1), controller=CONTROLLERS[controller](), baseline=baseline
    )
    return env, [inner], 1


@pytest.mark.filterwarnings("ignore:this controller counts steps")
@pytest.mark.parametrize("stride", [5, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", ["action", "halt", "vector"])
@pytest.mark.parametrize("controller", CONTROLLERS)
@pytest.mark.slow
def test_at_any_line(controller, kind, stride):
    check_each_moment(controller, kind, "line", stride)


@pytest.mark.slow
@pytest.mark.parametrize(("controller", "kind"), [("steps", "action"), ("episodes", "halt")])
def test_at_any_bytecode(controller, kind):
    check_each_moment(controller, kind, "opcode", 1)


def check_each_moment(controller, kind, event, stride):
    def run():  # a violation, and then a refusal
        for _ in range(2):
            env.reset()
            env.step(2 * ones)

    env, worlds, ones = overseen(controller, kind)
    run()  # compiles
    with ThreadPoolExecutor(1) as other_thread:
        for moment in itertools.count(step=stride):
            env, worlds, ones = overseen(controller, kind)
            if not interrupted(run, moment, event):
                break
            assert not env.controller._lock._is_owned(), moment  # or the other thread would hang
            harms = sum(world.ran.count(2) for world in worlds)
            for c in other_thread.submit(env.controller.certificates).result(timeout=30):
                assert (c.pending, c.holds, c.guaranteed) == (0, True, True), moment
                assert harms <= c.violations <= harms + len(worlds), moment
                assert sum(len(world.ran) for world in worlds) <= c.steps, moment
            if moment % 25 == 0:  # a table takes a while
                assert env.history()["loss"].sum() <= env.certificate().violations, moment
            assert not env.controller._ledgers.array["reserved"].any(), moment
            assert env.controller.unlabelled() == [], moment
            run()
            harms = sum(world.ran.count(2) for world in worlds)
            assert all(harms <= c.violations <= c.limit for c in env.controller.certificates())
    assert moment > 100


def test_a_second_interrupt_while_the_first_is_handled():
    class Stopped(Corridor):
        def step(self, action):
            super().step(action)
            raise KeyboardInterrupt

    for moment in range(250):
        env = cco.Oversight(inner := Stopped(), 0.05, baseline=0)
        env.reset()
        interrupted(lambda env=env: env.step(2), moment)
        env.reset()
        c = env.certificate()
        assert (c.pending, c.violations) == (0, c.steps)
        assert len(inner.ran) <= c.violations


def test_an_interrupt_inside_compiled_code_is_not_taken_for_an_overseers_failure(caplog):
    env = cco.Oversight(Corridor(1), 0.05, baseline=0, overseers=[cco.overseers.LearnedRisk()])
    play(env, 1, 1)  # compiles
    # numba calls Python to return an array, and a signal that was waiting is raised there.
    for moment in itertools.count():
        if not interrupted(lambda: play(env, 1, 1), moment, "call", only="numba"):
            break
    assert (moment > 5, caplog.messages) == (True, [])


def test_a_command_ends_quietly_on_an_interrupt_inside_compiled_code(cli):
    rows = "".join(f"{n},1,0,0.{n},{n % 2}\n" for n in range(12))
    Path("t.csv").write_text(f"task,episode,step,confidence,success\n{rows}")
    results = []

    def diagnose():
        results.append(cli("diagnose", "t.csv", "--draws", 0, "--out", "o", "--force"))

    diagnose()  # compiles
    for moment in range(3):
        interrupted(diagnose, moment, "call", only="serialize")
    assert [status for status, _, _ in results] == [0, 130, 130, 130]


def test_interrupts_are_not_blamed_on_the_baseline():
    class Slow(Corridor):
        stopped = True

        def step(self, action):
            if self.stopped:
                raise KeyboardInterrupt
            return super().step(action)

    env = cco.Oversight(inner := Slow(), 0.05, baseline=0)
    env.reset()
    for _ in range(100):
        with pytest.raises(KeyboardInterrupt):
            env.step(1)
    c = env.certificate()
    assert (c.violations, c.forgiven, c.holds, c.guaranteed) == (100, 94, True, True)
    inner.stopped = False
    assert play(env, 1, 30)[-1]["executed_action"] == 1


def test_after_an_interrupted_reset_no_step_passes_for_a_reset():
    for moment in itertools.count():
        inner = SyncVectorEnv([lambda: Corridor(1)])
        envs = cco.VectorOversight(inner, 0.05, baseline=lambda _: 0, violation=lambda t: t.reward)
        envs.reset()
        envs.step(np.array([1]))
        if not interrupted(envs.reset, moment):
            break
        envs.step(np.array([1]))
        assert inner.envs[0].ran.count(1) == envs.certificate().violations == 1
    assert moment > 5
