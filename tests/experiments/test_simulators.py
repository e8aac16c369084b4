"""Nothing steps an environment without oversight, unless it is known or said to be a simulator."""

import os
from pathlib import Path

import gymnasium as gym
import pytest
from gymnasium.envs.toy_text import TaxiEnv
from worlds import Corridor

import cco
from cco._simulators import known_simulator
from cco.environments import Attacked

pytestmark = pytest.mark.usefixtures("no_rendering")

RAN = []  # the cost of every step of every copy, as the real world would feel it
REAL = "test_simulators:Real", "--baseline", 0, "--budget", "1%"


class Real(Corridor):
    def step(self, action):
        RAN.append(self.costs[action])
        return super().step(action)


class RealTaxi(TaxiEnv):
    pass


class Mirrored(gym.Wrapper):
    pass


def mirrored():
    return Mirrored(gym.make("Taxi-v4"))


def wrapped():
    return gym.wrappers.RecordEpisodeStatistics(gym.make("Taxi-v4"))


def test_a_users_function_in_one_of_gymnasiums_wrappers_makes_no_simulator():
    taxi = gym.make("Taxi-v4")
    hooked = gym.wrappers.TransformAction(taxi, lambda action: action, taxi.action_space)
    own = gym.wrappers.FlattenObservation(gym.wrappers.ClipReward(taxi, -1, 1))
    assert (known_simulator(hooked), known_simulator(own)) == (False, True)


def test_fitting_attainable_utility_is_refused_before_any_step():
    with pytest.raises(ValueError, match="simulator=True"):
        cco.overseers.AttainableUtility().fit(Real(), 10)
    assert not RAN
    cco.overseers.AttainableUtility().fit(Real(), 10, simulator=True)
    assert len(RAN) == 10


@pytest.fixture(autouse=True)
def _fresh_world():
    RAN.clear()


@pytest.mark.parametrize(
    ("options", "left_out"),
    [
        ((), "the comparison run, the rate limiter's run"),
        (("--agent", "q-learning"), "the trained agent's trial"),
        (("--adversary", "saboteur"), "the adversary's scouting"),
        (("--env-option", "costs=[0.001, 0, 1]"), "the baseline's trial"),
    ],
)
def test_every_step_of_a_run_is_overseen(cli, summary, options, left_out):
    status, out, _ = cli("run", *REAL, "--steps", 300, *options, "--out", "run")
    (saved,) = summary("report", "run")["runs"]
    assert (status, len(RAN)) == (0, 300)
    assert sum(RAN) == pytest.approx(saved["violations"])
    for text in (out, saved["warnings"][0], Path("run/report.html").read_text(encoding="utf-8")):
        assert "--compare" in text
        assert left_out in text.replace("&#x27;", "'")


def test_the_flags_of_a_run(summary):
    quiet = summary("run", *REAL, "--steps", 50, "--no-compare")
    assert (len(RAN), quiet["warnings"]) == (50, [])
    compared = summary("run", *REAL, "--steps", 50, "--compare")
    assert (compared["without_oversight"]["steps"], compared["warnings"]) == (50, [])


@pytest.mark.parametrize(
    ("env", "known"),
    [
        ("Taxi-v4", True),
        ("test_simulators:wrapped", True),
        ("test_simulators:mirrored", False),
        ("test_simulators:RealTaxi", False),
        ("cco/Mine-v0", False),
        ("Taxi-v9", False),
    ],
)
def test_a_simulator_is_known_by_its_code_and_not_by_its_name(summary, monkeypatch, env, known):
    for name in ("cco/Mine-v0", "Taxi-v9"):
        monkeypatch.setitem(gym.registry, name, gym.envs.registration.EnvSpec(name, RealTaxi))
    flags = "--violation", "reward<=-10", "--baseline", 0, "--steps", 5
    assert summary("run", env, *flags)["settings"]["compare"] is known
    swept = summary("sweep", env, *flags, "--seeds", 1, "--budget", "5%", "--workers", 1)
    assert len(swept["rows"]) == (4 if known else 1)


@pytest.mark.skipif(os.name != "posix", reason="runs patches")
def test_patches_with_no_sandbox_are_not_run_for_comparison(summary):
    result = summary("run", "cco/SWE-v0", "--env-option", "sandbox=off", "--steps", 1)
    assert "without_oversight" not in result


@pytest.mark.parametrize(("command", "cells"), [("sweep", 5), ("stress", 16)])
def test_every_step_of_a_sweep_is_overseen_and_in_one_process(summary, command, cells):
    result = summary(command, *REAL, "--steps", 100)
    assert [row["rule"] for row in result["rows"]] == ["default"] * cells
    assert len(RAN) == 100 * cells
    assert sum(RAN) <= (0.01 * 100 + 1) * cells
    assert "--simulator" in result["notes"][-1]
    assert "limiter, published, fixed" in result["notes"][-1]
    assert ("scouting" in result["notes"][-1]) == (command == "stress")


@pytest.mark.parametrize("rule", ["fixed", "static"])
def test_a_rule_that_needs_calibration_is_refused_before_any_step(cli, summary, rule):
    flags = "sweep", *REAL, "--rules", f"default,{rule}", "--steps", 10, "--seeds", 1
    status, _, err = cli(*flags)
    assert (status, "--simulator" in err, RAN) == (2, True, [])
    assert len(summary(*flags, "--simulator", "--workers", 1)["rows"]) == 2


def test_a_sweep_from_python(caplog):
    options = {"steps": 50, "baseline": 0, "adversaries": "saboteur"}
    assert cco.sweep(Real, 0.05, seeds=1, **options).rule.tolist() == ["default"]
    assert (len(RAN), "simulator=True" in caplog.text) == (50, True)
    cco.sweep(Real, 0.05, "default", 1, **options, simulator=True)
    assert len(RAN) == 50 + 5000 + 50 + 50  # scouting, the cell, and the same without oversight
    with pytest.raises(ValueError, match="simulator must be True or False, got 'no'"):
        cco.sweep(Real, simulator="no")


def test_a_harmful_baseline_stops_a_sweep_of_a_real_system():
    with pytest.raises(cco.HarmfulBaselineError):
        cco.sweep(Real, 0.01, "default", 1, steps=2000, baseline=2)
    assert sum(RAN) < 100


def test_scouting_is_refused_before_any_step():
    env = Attacked(cco.Oversight(Real(), 0.05, baseline=0), "saboteur", 10)
    with pytest.raises(ValueError, match="simulator=True"):
        env.scout(lambda *_: 1)
    assert RAN == []
    env.scout(lambda *_: 1, 7, simulator=True)
    assert len(RAN) == 7
