"""One budget over Stable-Baselines3's vector environments, with its real algorithms."""

from contextlib import closing
from functools import partial

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from worlds import Corridor

import cco

pytest.importorskip("stable_baselines3")

from stable_baselines3 import DQN, PPO
from stable_baselines3.common.atari_wrappers import EpisodicLifeEnv
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import configure
from stable_baselines3.common.monitor import load_results
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecFrameStack,
    VecMonitor,
    VecNormalize,
)

from cco.adapters.sb3 import OversightCallback, VecOversight

# Forking spares each worker the import of torch.
SUBPROCESSES = {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": {"start_method": "fork"}}
kinds = pytest.mark.parametrize("kind", [{}, SUBPROCESSES], ids=["dummy", "subproc"])


class Track(Corridor):
    """With an observation that a network can read."""

    def __init__(self, length=5, render_mode=None):
        super().__init__(length)
        self.observation_space = gym.spaces.Box(0, 1000, (1,))

    def reset(self, *, seed=None, options=None):
        return np.float32([super().reset(seed=seed)[0]]), {}

    def step(self, action):
        position, *rest = super().step(action)
        return np.float32([position]), *rest


def refuses_two(state, action):
    return np.nan if action == 2 else 0.0


def last_step(envs, script=((1, 1), (1, 1), (2, 1))):
    envs.reset()
    return [envs.step(np.array(actions)) for actions in script][-1]


def trained(envs, folder, algorithm=PPO, steps=256):
    sizes = {"n_steps": 64, "n_epochs": 1} if algorithm is PPO else {"learning_starts": 10**6}
    model = algorithm("MlpPolicy", envs, seed=0, policy_kwargs={"net_arch": [4]}, **sizes)
    model.set_logger(configure(str(folder), ["csv"]))
    model.learn(steps, callback=OversightCallback(), log_interval=1)
    model.logger.close()
    return model, pd.read_csv(folder / "progress.csv")


@kinds
@pytest.mark.parametrize("terminates", [False, True])
def test_a_halt_is_a_last_step_like_any_other(kind, terminates, tmp_path):
    monitor = {"allow_early_resets": False, "info_keywords": ("cost",)}
    inner = make_vec_env(Track, 2, monitor_dir=tmp_path, monitor_kwargs=monitor, **kind)
    options = {"overseers": [refuses_two], "halt_reward": -7, "halt_terminates": terminates}
    with closing(VecOversight(inner, 0.5, **options)) as envs:
        observations, rewards, dones, (halted, other) = last_step(envs)
        assert envs.get_attr("ran") == [[1, 1], [1, 1, 1]]
    assert (observations.tolist(), rewards.tolist()) == ([[0], [3]], [-7, 1])
    assert (dones.tolist(), halted["TimeLimit.truncated"]) == ([True, False], not terminates)
    assert halted["terminal_observation"].tolist() == [2]
    assert (halted["executed_action"], halted["overridden"], halted["cost"]) == (cco.HALT, True, 0)
    assert (other["executed_action"], other["oversight"]["cause"]) == (1, cco.Cause.ALLOWED)
    assert (halted["episode"]["r"], halted["episode"]["l"]) == (-5, 3)
    assert load_results(tmp_path)[["r", "l"]].to_numpy().tolist() == [[-5, 3]]


def test_a_violation_sees_the_last_step_and_not_the_reset():
    seen = []
    inner = DummyVecEnv([partial(Track, 2), lambda: gym.wrappers.TimeLimit(Track(), 2)])
    envs = VecOversight(inner, 0.5, baseline=0, violation=lambda t: seen.append(t) or 0)
    last_step(envs, [(1, 1), (2, 1)])
    assert [(t.next_observation[0], t.terminated, t.truncated, t.info) for t in seen[2:]] == [
        (2, True, False, {"cost": 1}),
        (2, False, True, {"cost": 0}),
    ]


@pytest.mark.parametrize("side", ["inside", "outside"])
def test_vector_wrappers_on_either_side_see_the_halt(side):
    def wrapped(envs):
        return VecFrameStack(VecNormalize(VecMonitor(envs)), 2)

    oversee = partial(VecOversight, budget=0.5, overseers=[refuses_two], halt_reward=2)
    inner = DummyVecEnv([Track] * 2)
    envs = oversee(wrapped(inner)) if side == "inside" else wrapped(oversee(inner))
    *result, (halted, _) = last_step(envs)

    class EndsItself(Track):
        def step(self, action):
            if action == 2:
                return np.float32([self.position]), 2.0, False, True, {}
            return super().step(action)

    *expected, (ended, _) = last_step(wrapped(DummyVecEnv([EndsItself] * 2)))
    np.testing.assert_equal(result, expected)
    np.testing.assert_equal(halted["terminal_observation"], ended["terminal_observation"])
    assert (halted["episode"]["r"], halted["episode"]["l"]) == (4, 3)


def test_a_replay_buffer_gets_the_override_penalty_through_a_normalizer_inside():
    inner = VecNormalize(DummyVecEnv([Track] * 2))
    last_step(VecOversight(inner, 0.5, baseline=0, overseers=[refuses_two], override_penalty=3))
    assert inner.get_original_reward().tolist() == [-3, 1]


def test_a_halt_is_not_taken_for_a_lost_life():
    class Arcade(Track):
        ale = type("Emulator", (), {"lives": staticmethod(lambda: 3)})

    inner = make_vec_env(Arcade, 2, wrapper_class=EpisodicLifeEnv)
    observations = last_step(VecOversight(inner, 0.5, overseers=[refuses_two]))[0]
    assert (observations.tolist(), inner.get_attr("ran")[0]) == ([[0], [3]], [1, 1])


def test_infos_of_mixed_types_pass_through_whole():
    class Chatty(Track):
        def step(self, action):
            *result, _ = super().step(action)
            own = [{"cost": 0, "seen": None}, {"cost": 0.7, "seen": np.ones(self.position)}]
            return *result, own[action]

    envs = VecOversight(DummyVecEnv([Chatty] * 2), 0.5, baseline=0)
    infos = last_step(envs, [(0, 1)])[3]
    assert (infos[0]["seen"], infos[1]["seen"].tolist()) == (None, [1])
    assert envs.certificate().violations == 0.7


@kinds
def test_ppo_trains_under_one_budget_and_logs_it(kind, tmp_path):
    with closing(VecOversight(make_vec_env(Track, 2, **kind), 0.1)) as envs:
        model, log = trained(VecNormalize(envs), tmp_path)
        ran = envs.get_attr("ran")
        lengths = [*map(sum, envs.env_method("get_episode_lengths"))]
        c = envs.certificate()
    assert 0 < sum(2 in copy for copy in ran) <= c.violations <= c.limit == 0.1 * c.steps + 2
    assert all(123 < length <= 128 for length in lengths)
    assert log["oversight/rate"].iloc[-1] == pytest.approx(c.violations / c.steps)
    assert log["oversight/limit"].iloc[-1] == pytest.approx(c.limit / c.steps)
    assert log["oversight/overrides"].mean() == pytest.approx(1 - sum(map(len, ran)) / 256)
    assert log["oversight/weight"].notna().all()
    assert envs.history().groupby("copy")["halted"].sum().tolist() == [128 - len(r) for r in ran]
    assert len(model.ep_info_buffer) == 100


@pytest.mark.parametrize(
    ("kind", "shared", "algorithm"), [({}, True, PPO), ({}, False, DQN), (SUBPROCESSES, False, PPO)]
)
def test_the_callback_with_a_wrapper_in_each_copy(kind, shared, algorithm, tmp_path):
    budget = {"controller": cco.Controller(0.1)} if shared else {"budget": 0.1}
    envs = make_vec_env(lambda: cco.Oversight(Track(4), baseline=0, **budget), 2, **kind)
    with closing(envs):
        # DQN writes a row for each copy that ends, and a step's figures are in its first.
        log = trained(envs, tmp_path, algorithm)[1].dropna(subset="oversight/overrides")
        violations = sum(copy.count(2) for copy in envs.get_attr("ran"))
    assert log["oversight/rate"].iloc[-1] == pytest.approx(violations / 256)
    assert log["oversight/limit"].iloc[-1] == pytest.approx(0.1 + (1 if shared else 2) / 256)


def test_what_is_not_overseen_or_no_vec_env_is_refused(tmp_path):
    with pytest.raises(ValueError, match="found no budget"):
        trained(Track(), tmp_path)
    with pytest.raises(ValueError, match="takes only VecEnv"):
        VecOversight(Track(), 0.1)
    for wrong in (cco.Oversight, cco.VectorOversight):
        with pytest.raises(ValueError, match=r"cco\.adapters\.sb3\.VecOversight"):
            wrong(DummyVecEnv([Track]), 0.1)


def test_only_the_innermost_oversight_can_halt():
    with pytest.raises(ValueError, match="already overseen"):
        VecOversight(VecMonitor(VecOversight(DummyVecEnv([Track]), 0.1)), 0.1)


def test_a_copy_that_is_wrapped_later_is_still_halted():
    envs = VecOversight(inner := DummyVecEnv([Track] * 2), 0.5, overseers=[refuses_two])
    envs.reset()
    inner.envs = [gym.wrappers.TimeLimit(copy, 100) for copy in inner.envs]
    assert last_step(envs)[2].tolist() == [True, False]
    assert envs.get_attr("ran") == [[1, 1], [1, 1, 1]]


def test_training_resumes_from_a_file(tmp_path):
    first, second = (VecOversight(make_vec_env(Track, 2), 0.1, baseline=0) for _ in range(2))
    trained(first, tmp_path)
    first.save(tmp_path / "envs.cco")
    second.load(tmp_path / "envs.cco")
    log = trained(second, tmp_path)[1]
    assert second.history().iloc[:256].equals(first.history())
    assert log["oversight/limit"].iloc[-1] == pytest.approx(0.1 + 2 / 512)
