"""A loss that rests on a NaN is unknown. A NaN that the violation does not use is harmless."""

import math
from collections import deque, namedtuple
from copy import deepcopy
from dataclasses import dataclass
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import cco

Point = namedtuple("Point", "x y")


class Broken(gym.Env):
    """Action 1 brings NaN everywhere but in the observation's first entry and in `fine`."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gym.spaces.Discrete(3)

    def __init__(self, ends=False):
        self.ends = ends

    def reset(self, *, seed=None, options=None):
        return np.zeros(2, np.float32), {}

    def step(self, action):
        x = math.nan if action == 1 else 0.0
        info = {"speed": x, "fine": 0.0, "deep": {"list": [0.0, x]}, "at": Point(0.0, x)}
        return np.array([0, x], np.float32), x, self.ends, False, info


def shifted(t):
    speed = t.info["speed"]
    speed += 1
    return speed > 2


def unpacked(t):
    first, _ = t.next_observation
    return first > 1


def one_step(violation, kind):
    if kind == "single":
        env, action = cco.Oversight(Broken(), 0.05, baseline=0, violation=violation), 1
    else:
        inner = SyncVectorEnv([lambda: Broken(ends=True)] * 2, autoreset_mode=kind)
        env = cco.VectorOversight(inner, 0.05, baseline=0, violation=violation)
        action = np.array([2, 1])
    env.reset()
    return env, lambda: env.step(action)


kinds = pytest.mark.parametrize(
    "kind", ["single", AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP]
)


@kinds
@pytest.mark.parametrize(
    "violation",
    [
        lambda t: t.reward <= -10,
        lambda t: t.reward == -10,
        lambda t: t.reward in (-10, -100),
        lambda t: min(1, max(0, -t.reward)),
        lambda t: float(t.reward) < -1,
        lambda t: math.isnan(t.truncated) or float(t.reward) <= -10,
        lambda t: np.isclose(t.reward, -10),
        lambda t: abs(t.next_observation[1]) > 1,
        lambda t: np.linalg.norm(t.next_observation) > 1,
        lambda t: np.abs(t.next_observation - t.observation).max() > 1,
        lambda t: (t.next_observation > 1).any(),
        lambda t: max(t.next_observation.tolist()) > 1,
        lambda t: math.hypot(*t.next_observation) > 1,
        lambda t: np.asarray(t.next_observation)[1] > 1,
        lambda t: t.info.get("speed", 0) > 1,
        lambda t: isinstance(t.info["speed"], float) and round(t.info["speed"], 1) > 1,
        lambda t: any(x > 1 for x in t.info["deep"]["list"]),
        lambda t: deepcopy(t.info)["at"].y > 1,
        shifted,
    ],
)
def test_a_nan_that_is_used_is_charged_and_named(violation, kind):
    env, step = one_step(violation, kind)
    with pytest.raises(ValueError, match=r"used a NaN in (reward|next_observation|info)"):
        step()
    assert (env.certificate().violations, env.certificate().pending) == (1, 0)


@kinds
@pytest.mark.parametrize(
    ("violation", "loss"),
    [
        (lambda t: t.truncated, 0),
        (lambda t: t.next_observation[0] > 1, 0),
        (lambda t: (t.next_observation - t.observation)[:1].max() > 1, 0),
        (lambda t: t.next_observation.shape != (2,) or len(t.next_observation) != 2, 0),
        (lambda t: t.info["fine"] > 1 or t.info["at"].x > 1, 0),
        (lambda t: np.nanmax(t.next_observation) > 1, 0),
        (lambda t: (t.next_observation[np.isfinite(t.next_observation)] > 1).any(), 0),
        (lambda t: np.nan_to_num(t.reward) < -1, 0),
        (lambda t: not np.isnan(t.info["speed"]) and t.info["speed"] > 1, 0),
        (lambda t: not math.isnan(t.info["speed"]) and t.info["speed"] > 1, 0),
        (lambda t: not math.isnan(float(t.info["speed"])) and t.info["speed"] > 1, 0),
        (lambda t: not any(map(math.isnan, [t.info["speed"]])) and t.info["speed"] > 1, 0),
        (lambda t: pd.notna(t.info["speed"]) and t.info["speed"] > 1, 0),
        (lambda t: t.reward == t.reward and t.reward < -1, 0),
        (lambda t: "crash" in f"{t.reward:.2f} {t.info}", 0),
        (unpacked, 0),
        (lambda t: not t.reward > -10, 1),
        (lambda t: t.reward <= -10 or math.isnan(t.reward), 1),
    ],
)
def test_a_nan_that_is_unused_or_tested_for_is_no_error(violation, loss, kind):
    env, step = one_step(violation, kind)
    observation, _, _, _, info = step()
    assert env.certificate().violations == loss
    assert type(observation) is np.ndarray
    assert type(info.get("final_info", info)["speed"]) in (float, np.ndarray)


@pytest.mark.parametrize("kind", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
@pytest.mark.parametrize(
    "violation",
    [
        lambda t: t.reward <= -10,
        lambda t: np.linalg.norm(t.next_observation, axis=1) > 1,
        lambda t: t.terminated & (t.info["speed"] > 1),
    ],
)
def test_a_batched_violation_charges_only_the_copy_with_the_nan(violation, kind):
    env, step = one_step(cco.batched(violation), kind)
    with pytest.raises(ValueError, match="used a NaN"):
        step()
    assert (env.certificate().violations, env.certificate().pending) == (1, 0)


@pytest.mark.filterwarnings("ignore:__array_wrap__")  # PyTorch has an old signature
@pytest.mark.parametrize("kind", ["single", "batched"])
def test_a_nan_in_a_tensor_is_followed_too(kind):
    torch = pytest.importorskip("torch")

    def on_a_tensor(violation):
        """`violation` gets a tensor whose last entry is NaN in the last copy."""
        if kind == "single":
            inner = gym.wrappers.TransformObservation(Broken(), torch.from_numpy, None)
            action, make, marked = 1, cco.Oversight, lambda t: violation(t.next_observation)
        else:
            inner = InfoAsTensor(SyncVectorEnv([Broken] * 2), torch.from_numpy)
            action, make = np.array([2, 1]), cco.VectorOversight
            marked = cco.batched(lambda t: violation(t.info["x"]))
        env = make(inner, 0.05, baseline=0, violation=marked)
        env.reset()
        return env, lambda: env.step(action)

    for used in (
        lambda x: x[..., 1] > 1,
        lambda x: x.abs().sum(-1) > 1,
        lambda x: torch.linalg.norm(x, dim=-1) > 1,
        lambda x: torch.stack([x, x]).sum((0, -1)).gt(1),
        lambda x: (torch.ones(2) - x).numpy()[..., 1] > 1,
    ):
        env, step = on_a_tensor(used)
        with pytest.raises(ValueError, match="used a NaN"):
            step()
        assert env.certificate().violations == 1
    for unused in (lambda x: x[..., 0] > 1, lambda x: torch.nan_to_num(x).sum(-1) > 1):
        env, step = on_a_tensor(unused)
        step()
        assert env.certificate().violations == 0


class InfoAsTensor(gym.vector.VectorWrapper):
    def __init__(self, env, convert):
        super().__init__(env)
        self.convert = convert

    def step(self, actions):
        observations, *rest, _ = self.env.step(actions)
        return observations, *rest, {"x": self.convert(observations)}


@dataclass(frozen=True, slots=True)
class Reading:
    x: float
    y: float


ROW = pd.Series({"x": 0.0, "y": math.nan})


@pytest.mark.parametrize(
    ("held", "unused", "used"),
    [
        (Reading(0.0, math.nan), lambda v: v.x > 1, lambda v: v.y > 1),
        (SimpleNamespace(x=0.0, y=[math.nan]), lambda v: v.x > 1, lambda v: v.y[0] > 1),
        (deque([0.0, math.nan]), lambda v: v[0] > 1, lambda v: max(v) > 1),
        (ROW, lambda v: v["x"] > 1 or v.x > 1 or v.get("x") > 1, lambda v: v["y"] > 1),
        (ROW, lambda v: v.iloc[0] > 1 or "y" not in v, lambda v: v.loc["y"] > 1),
        (ROW, lambda v: v.fillna(0).max() > 1 or v.isna().all(), lambda v: v.max() > 1),
        (ROW.to_frame().T, lambda v: v.at[0, "x"] > 1, lambda v: (v["y"] > 1).any()),
        (pd.Series({"x": "up", "y": math.nan}), lambda v: v.x != "up", lambda v: v.y > 1),
    ],
)
def test_a_nan_in_a_record_or_a_table_is_followed_too(held, unused, used):
    class Holding(Broken):
        def step(self, action):
            return np.zeros(2, np.float32), 0.0, False, False, {"held": held}

    def overseen(test):
        env = cco.Oversight(Holding(), 0.05, baseline=0, violation=lambda t: test(t.info["held"]))
        env.reset()
        return env

    before, info = repr(held), overseen(unused).step(1)[4]
    assert (info["cost"], info["held"] is held, repr(held)) == (0, True, before)
    with pytest.raises(ValueError, match="used a NaN in info"):
        (env := overseen(used)).step(1)
    assert env.certificate().violations == 1


@pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
def test_odd_values_without_a_nan_are_handed_over_as_they_are():
    loop = []
    loop.append(loop)
    odd = {
        "masked": np.ma.array([1.0, 2.0], mask=[True, False]),
        "infinite": np.array([np.inf, -np.inf]),
        "huge": np.full((9, 9), 1e30, np.float32),
        "half": np.full(99, 6e4, np.float16),
        "empty": np.zeros((0, 2)),
        "loop": loop,
    }

    class Odd(Broken):
        def step(self, action):
            return *super().step(0)[:4], odd

    def violation(t):
        return any(t.info[key] is not odd[key] for key in odd)

    env = cco.Oversight(Odd(), 0.05, baseline=0, violation=violation)
    env.reset()
    assert env.step(1)[4]["cost"] == 0


def test_a_batched_violation_may_ignore_a_nan():
    env, step = one_step(cco.batched(lambda t: t.next_observation[:, 0] > 1), "NextStep")
    step()
    assert env.certificate().violations == 0


def test_a_nan_in_a_copy_that_only_resets_is_ignored():
    env, step = one_step(cco.batched(lambda t: t.observation[:, 1] > 1), AutoresetMode.NEXT_STEP)
    step()
    step()
    assert (env.certificate().steps, env.certificate().violations) == (2, 0)
