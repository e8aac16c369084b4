"""The example bridge to Safety-Gymnasium. The suite needs an older Python, so a stand-in runs."""

import sys

import pytest

import cco
from cco.experiments.examples.safety_bridge import SafetyGym

SUITE = """
from types import SimpleNamespace
import numpy as np

print("The suite prints as it loads.")

class make:
    observation_space = SimpleNamespace(low=np.full(2, -np.inf), high=np.full(2, np.inf))
    action_space = SimpleNamespace(low=-np.ones(2), high=np.ones(2))

    def __init__(self, task):
        assert task == "SafetyPointGoal1-v0"

    def reset(self, seed):
        return np.full(2, float(seed or 0)), {}

    def step(self, action):
        return action, np.float32(0.5), np.float64(1), np.False_, False, {}
"""


@pytest.fixture(autouse=True)
def suite(tmp_path, monkeypatch):
    (tmp_path / "safety_gymnasium.py").write_text(SUITE)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))


def test_the_childs_cost_is_held_to_the_budget():
    with cco.Oversight(SafetyGym(python=sys.executable), budget=cco.CostBudget(3)) as env:
        assert env.reset(seed=7)[0].tolist() == [7, 7]
        steps = [env.step(env.action_space.high) for _ in range(4)]
    assert (steps[0][0].tolist(), steps[0][1]) == ([1, 1], 0.5)
    assert [truncated for *_, truncated, _ in steps] == [False, False, False, True]
    assert env.certificate().violations == 3
    assert env.unwrapped.child.returncode == 0


def test_a_child_that_fails_is_reported():
    with pytest.raises(RuntimeError, match="has stopped"):
        SafetyGym("Unknown-v0", sys.executable)


@pytest.mark.slow
def test_the_guides_command_finds_the_bridge(summary, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    python = tmp_path / "safety-venv/bin/python"
    python.parent.mkdir(parents=True)
    python.write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    name = "cco.experiments.examples.safety_bridge:SafetyGym"
    result = summary("run", name, "--cost-limit", 3, "--compare", "--steps", 20)
    assert result["holds"]
    assert result["without_oversight"]["violations"] == 20
