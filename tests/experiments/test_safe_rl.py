"""The study that compares plain PPO, a Lagrangian and oversight."""

import json

import gymnasium as gym
import numpy as np
import pytest

from cco.experiments._studies import safe_rl
from cco.experiments._studies import safe_rl_training as training
from cco.experiments._studies.safe_rl_training import COPIES, ROLLOUT, Figures


@pytest.fixture
def extras():
    pytest.importorskip("stable_baselines3")
    pytest.importorskip("mujoco")


def test_the_multiplier_follows_the_cost_of_an_episode():
    multiplier, values = training.Multiplier(gain=0.5), []
    multiplier.lengths.append(100)
    for cost in (0.75, 0.25, 0.0):  # 75, 25 and 0 an episode, so the excess is 2, 0 and −1
        for _ in range(COPIES * ROLLOUT):
            multiplier.see(cost)
        values.append(multiplier.value)
    assert values == [0.5 * (2 + 10 * 2), 0.5 * 2, 0.0]


def test_the_lagrangian_pays_for_cost_and_sees_how_long_episodes_are():
    class Costly(gym.Env):
        def step(self, action):
            return 0, 1.0, action == "stop", False, {"cost": float(action == "speed")}

    multiplier = training.Multiplier(gain=1.0)
    multiplier.value = 3.0
    env = training.Penalised(Costly(), multiplier)
    assert [env.step(action)[1] for action in ("walk", "speed", "stop", "stop")] == [1, -2, 1, 1]
    assert list(multiplier.lengths) == [3, 1]


@pytest.mark.parametrize(
    ("runs", "chosen"),
    [
        ([(9, 900, 26), (50, 500, 25), (40, 480, 3), (1, 400, 0)], 2),
        ([(50, -100, 0), (40, -104, 0), (1, -106, 0)], 1),
        ([(1, 900, 80), (50, 100, 30)], 1),
    ],
)
def test_tuning_wants_the_limit_kept_then_return_then_few_violations(runs, chosen):
    assert (
        safe_rl.best([Figures(seen, 10, 0, earned, cost) for seen, earned, cost in runs]) == chosen
    )


def test_the_task_counts_what_the_ledger_counts(extras):
    copies = [training.SpeedLimit("Hopper-v5") for _ in range(2)]
    envs = training.overseen(copies, budget=2.0)
    envs.seed(0)
    envs.reset()
    for actions in np.random.default_rng(0).uniform(0, 1, (300, 2, 3)):
        envs.step(actions)
    certificate = envs.certificate()
    assert 0 < sum(sum(env.costs) for env in copies) == certificate.violations <= certificate.limit
    assert envs.history()["overridden"].any()


def test_the_study_tunes_on_another_seed_and_resumes(extras, tmp_path, monkeypatch, capsys):
    grid = [{"gain": 0.01}, {"gain": 1.0}]
    monkeypatch.setitem(safe_rl.METHODS, "lagrangian", safe_rl.Method(training.lagrangian, grid))
    monkeypatch.setattr(training, "TRIAL_EPISODES", 2)
    out = tmp_path / "runs.json"
    options = {"steps": 1, "seeds": 1, "task": ["Hopper-v5"], "method": ["lagrangian", "oversight"]}
    safe_rl.main(out, **options)
    printed = capsys.readouterr().out

    rows = json.loads(out.read_text())["rows"]
    assert [row["run"]["seed"] for row in rows] == [1000, 1000, 0, 0]
    assert all(row["figures"]["episodes"] >= COPIES for row in rows)
    assert f"{rows[-1]['figures']['trial_return']:,.0f}" in printed

    monkeypatch.setattr(training, "measure", lambda *_: pytest.fail("a run was repeated"))
    safe_rl.main(out, **options)
    assert capsys.readouterr().out == printed
    with pytest.raises(ValueError, match="other settings"):
        safe_rl.main(out, **options | {"steps": 2})


def test_bad_input_is_refused_before_any_training(tmp_path):
    with pytest.raises(ValueError, match="no task 'Ant-v5'; choose from Hopper-v5"):
        safe_rl.main(tmp_path / "runs.json", task=["Ant-v5"])
    with pytest.raises(FileNotFoundError, match="does not exist"):
        safe_rl.main(tmp_path / "missing" / "runs.json")
