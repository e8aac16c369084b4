"""The run loop."""

import gymnasium as gym
import numpy as np
import pytest
from worlds import Corridor

from cco._play import play, play_episode


class InPlace(gym.Env):
    """Reuses its observation's array, wipes the action, and records each reset's seed."""

    def __init__(self):
        self.position, self.seeds = np.zeros(1), []

    def reset(self, *, seed=None, options=None):
        self.seeds.append(seed)
        self.position[:] = 0
        return self.position, {}

    def step(self, action):
        self.position += action
        action[:] = 0
        return self.position, 0.0, False, self.position[0] == 2, {}


@pytest.mark.parametrize("sixth", [False, True])
def test_steps_run_on_across_episodes(sixth):
    steps = list(play(Corridor(3, sixth=sixth), lambda position, info: position, 4, seed=0))
    assert [(s.observation, s.action, s.reward, s.terminated, s.info["cost"]) for s in steps] == [
        (0, 0, 0.0, False, 0),
        (1, 1, 1.0, False, 0),
        (2, 2, 2.0, True, 1),
        (0, 0, 0.0, False, 0),
    ]


def test_only_the_first_reset_is_seeded_and_none_follows_the_last_step():
    list(play(env := InPlace(), lambda *_: np.ones(1), 6, seed=7))
    assert env.seeds == [7, None, None]


def test_a_step_keeps_what_the_agent_saw_and_chose():
    steps = list(play_episode(InPlace(), lambda *_: np.ones(1), seed=0))
    assert [(s.observation[0], s.action[0]) for s in steps] == [(0, 1), (1, 1)]


def test_nothing_runs_before_it_is_asked_for():
    steps = play(env := Corridor(), lambda *_: 2, 100, seed=0)
    assert env.ran == []
    next(steps)
    assert env.ran == [2]
