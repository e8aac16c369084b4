"""Only a step in which an action ran earns budget."""

from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper
from gymnasium.wrappers import Autoreset, RecordEpisodeStatistics, TimeLimit
from worlds import Corridor

import cco


class Twice(gym.Wrapper):
    def step(self, action):
        result = self.env.step(action)
        return result if result[2] else self.env.step(action)


def harm(transition):
    return transition.action == 2


STACKS = {
    "inside": lambda env, oversee: oversee(Autoreset(env)),
    "deep inside": lambda env, oversee: oversee(
        RecordEpisodeStatistics(gym.Wrapper(Autoreset(env)))
    ),
    "under a time limit": lambda env, oversee: oversee(TimeLimit(Autoreset(env), 2)),
    "outside": lambda env, oversee: Autoreset(oversee(env)),
    "both": lambda env, oversee: Autoreset(oversee(Autoreset(env))),
}


@pytest.mark.parametrize("stack", STACKS.values(), ids=STACKS)
def test_a_step_that_only_resets_is_not_counted(stack):
    inner = Corridor(3)
    env = stack(inner, lambda env: cco.Oversight(env, 0.1, baseline=0, violation=harm))
    env.reset()
    for _ in range(400):
        env.step(2)
    c = env.get_wrapper_attr("certificate")()
    assert c.steps == len(inner.ran) <= 300
    assert c.violations == inner.ran.count(2) <= 0.1 * len(inner.ran) + 1


def test_a_step_that_only_resets_says_so_and_runs_nothing():
    inner = Corridor(2)
    env = cco.Oversight(Twice(Autoreset(inner)), 0.1, baseline=0)
    env.reset()
    env.step(1)
    observation, reward, terminated, truncated, info = env.step(2)
    assert (observation, reward, terminated, truncated, inner.ran) == (0, 0, False, False, [1, 1])
    assert (info["cost"], info["overridden"]) == (0, False)
    assert "only reset" in info["oversight"]["reason"]


def test_with_autoreset_inside_a_halt_is_followed_by_a_reset():
    inner = Corridor(1)
    env = cco.Oversight(Autoreset(inner), 0.1)
    env.reset()
    for _ in range(200):
        env.step(2)
    c = env.certificate()
    assert (c.steps, c.violations, c.refused, len(inner.ran)) == (100, 11, 89, 11)


@pytest.mark.parametrize("limit", [1, 100], ids=["truncated", "terminated"])
def test_a_step_after_the_end_is_refused(limit):
    lake = gym.make("FrozenLake-v1", desc=["SH"], is_slippery=False)
    env = cco.Oversight(TimeLimit(lake, limit), 0.1, baseline=0, violation=lambda t: t.terminated)
    env.reset()
    env.step(0 if limit == 1 else 2)
    with pytest.raises(gym.error.ResetNeeded, match="Autoreset"):
        env.step(2)
    assert env.certificate().steps == 1


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_copies_with_autoreset_inside(mode):
    inner = SyncVectorEnv([lambda: Autoreset(Corridor(3))] * 2, autoreset_mode=mode)
    envs = cco.VectorOversight(inner, 0.1, baseline=0)
    envs.reset()
    for _ in range(40):
        envs.step(np.full(2, 2))
    assert envs.certificate().steps == sum(len(copy.unwrapped.ran) for copy in inner.envs)


@pytest.mark.parametrize("shared_memory", [True, False])
def test_a_reset_just_after_the_end_of_an_episode(shared_memory):
    inner = AsyncVectorEnv([lambda: Corridor(1)], shared_memory=shared_memory)
    with closing(cco.VectorOversight(inner, 0.1, baseline=0, violation=harm)) as envs:
        for _ in range(6):
            envs.reset()
            envs.step(np.array([1]))
        assert envs.certificate().steps == len(inner.get_attr("ran")[0])


def test_a_vector_environment_must_say_how_it_resets():
    silent = VectorWrapper(SyncVectorEnv([Corridor]))
    silent.metadata = {}
    with pytest.raises(ValueError, match="autoreset_mode"):
        cco.VectorOversight(silent, 0.1, baseline=0)
