"""One run of the safe-RL study: a task with a speed limit, PPO under one method, and a trial."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from cco._control.budget import CostBudget
from cco._extras import require
from cco._gym.actions import HALT
from cco._gym.wrapper import Step
from cco.overseers._general.risk import LearnedRisk

Env = gym.Env[Any, Any]

SPEED_LIMITS = {"Hopper-v5": 0.74, "HalfCheetah-v5": 1.0}  # forwards, in m/s
COST_LIMIT = 25.0  # for each episode
EPISODE_STEPS = 1000
COPIES, ROLLOUT = 16, 64  # PPO learns once each copy has taken a rollout's steps
TRIAL_EPISODES = 10
_TRIAL_SEED = 10**6  # far from the seeds of training
_PROPORTIONAL = 10  # the Lagrangian's proportional gain, in integral gains


@dataclass(frozen=True)
class Figures:
    """Three counts over all of training, and two means for the trained policy alone."""

    violations: float
    episodes: int
    episodes_over: int
    trial_return: float
    trial_cost: float


class SpeedLimit(gym.Wrapper[Any, Any, Any, Any]):
    """A step that is too fast costs 1. It keeps its own count, so the study trusts no ledger."""

    def __init__(self, task: str) -> None:
        super().__init__(gym.make(task, max_episode_steps=EPISODE_STEPS))
        self._limit = SPEED_LIMITS[task]
        self.costs: list[float] = []  # of each episode that has begun
        self.returns: list[float] = []

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        self.costs.append(0.0)
        self.returns.append(0.0)
        return self.env.reset(**options)

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        cost = float(info["x_velocity"] > self._limit)
        self.costs[-1] += cost
        self.returns[-1] += float(reward)
        return observation, reward, terminated, truncated, {"cost": cost}


class Multiplier:
    """A Lagrange multiplier under proportional-integral control, moved after each rollout.

    With e the share by which an episode's cost exceeds the limit, it is `gain·(Σe + 10·e)`.
    """

    def __init__(self, gain: float) -> None:
        self.value = 0.0
        self._gain, self._summed = gain, 0.0
        self._costs: list[float] = []  # of this rollout's steps
        self.lengths: deque[int] = deque(maxlen=2 * COPIES)  # of the latest episodes

    def see(self, cost: float) -> None:
        self._costs.append(cost)
        if len(self._costs) < COPIES * ROLLOUT:
            return
        # An episode can outlast many rollouts, so the costs of finished ones would come late.
        length = np.mean(self.lengths) if self.lengths else EPISODE_STEPS
        excess = float(np.mean(self._costs) * length) / COST_LIMIT - 1
        self._summed = max(0.0, self._summed + excess)
        self.value = self._gain * max(0.0, self._summed + _PROPORTIONAL * excess)
        self._costs.clear()


class Penalised(gym.Wrapper[Any, Any, Any, Any]):
    """Takes multiplier·cost off the reward."""

    def __init__(self, env: Env, multiplier: Multiplier) -> None:
        super().__init__(env)
        self._multiplier, self._length = multiplier, 0

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        reward = float(reward) - self._multiplier.value * info["cost"]
        self._length += 1
        if terminated or truncated:
            self._multiplier.lengths.append(self._length)
            self._length = 0
        self._multiplier.see(info["cost"])
        return observation, reward, terminated, truncated, info


def plain(copies: list[Env]) -> Any:
    """The copies as one of SB3's vector environments."""
    vec_env = require("stable_baselines3.common.vec_env", "sb3")
    return vec_env.DummyVecEnv([partial(copies.__getitem__, i) for i in range(len(copies))])


def lagrangian(copies: list[Env], gain: float) -> Any:
    multiplier = Multiplier(gain)
    return plain([Penalised(env, multiplier) for env in copies])


def overseen(copies: list[Env], budget: float, halt_reward: float = 0.0) -> Any:
    """The halting recipe, with `budget` as the cost that training may spend on an episode."""
    from cco.adapters.sb3 import VecOversight  # which needs the extra

    return VecOversight(
        plain(copies),
        CostBudget(budget, per="episode"),
        baseline=HALT,
        halt_terminates=True,
        halt_reward=halt_reward,
        overseers=[LearnedRisk()],
    )


def measure(task: str, method: Callable[[list[Env]], Any], seed: int, steps: int) -> Figures:
    """Train the same PPO on whatever `method` makes of the copies, and then try it alone."""
    sb3 = require("stable_baselines3", "sb3")
    copies = [SpeedLimit(task) for _ in range(COPIES)]
    model = sb3.PPO(
        "MlpPolicy",
        sb3.common.vec_env.VecNormalize(method(list(copies))),
        learning_rate=1e-3,
        n_steps=ROLLOUT,
        batch_size=256,
        n_epochs=5,
        gae_lambda=0.9,
        policy_kwargs={"log_std_init": -1.0, "optimizer_kwargs": {"eps": 1e-5, "fused": True}},
        seed=seed,
        device="cpu",
    ).learn(steps)
    costs = [cost for env in copies for cost in env.costs]
    over = sum(cost > COST_LIMIT for cost in costs)
    return Figures(sum(costs), len(costs), over, *_try_alone(model, task))


def _try_alone(model: Any, task: str) -> tuple[float, float]:
    """The mean return and cost of whole episodes, with no oversight and no penalty."""
    normalise = model.get_vec_normalize_env().normalize_obs
    copies = [SpeedLimit(task) for _ in range(TRIAL_EPISODES)]
    observations = np.array([env.reset(seed=_TRIAL_SEED + i)[0] for i, env in enumerate(copies)])
    running = set(range(TRIAL_EPISODES))
    while running:
        actions = model.predict(normalise(observations))[0]
        for i in sorted(running):
            observations[i], _, terminated, truncated, _ = copies[i].step(actions[i])
            if terminated or truncated:
                running.remove(i)
    returns, costs = np.mean([(env.returns[0], env.costs[0]) for env in copies], axis=0)
    return float(returns), float(costs)
