"""Stable-Baselines3's PPO learns to cross MiniGrid's lava, and falls in on at most 1% of steps.

Four copies of the level share one budget. The model is then saved, loaded and tried on its own.
Needs the extras `sb3` and `minigrid`, and writes to a new folder, `lava-run`. Run it with
`python -m cco.experiments.examples.train_under_budget`.
"""

from pathlib import Path
from typing import Any

import gymnasium as gym
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

import cco


def lava() -> gym.Env[Any, Any]:
    level = gym.make("minigrid:MiniGrid-LavaGapS5-v0")
    env = gym.wrappers.FlattenObservation(gym.wrappers.FilterObservation(level, ["image"]))
    env.action_space = gym.spaces.Discrete(3)  # left, right and forward: the rest do nothing here
    return env


def overseen(controller: cco.Controller) -> gym.Env[Any, Any]:
    return cco.Oversight(
        lava(),
        controller=controller,
        baseline=0,  # turn left, which is always safe
        violation=lambda t: t.terminated and t.reward <= 0,
        overseers=[cco.overseers.LearnedRisk()],
        override_penalty=0.01,  # PPO is not told which action ran, so it must feel the override
    )


def reward_alone(model: PPO) -> Any:
    """The mean reward with no oversight, so only for a simulator."""
    return evaluate_policy(model, make_vec_env(lava, 10, seed=100), 20, deterministic=False)[0]


if __name__ == "__main__":
    out = Path("lava-run")
    out.mkdir()
    controller = cco.Controller(0.01)  # only copies in one process can share it: no SubprocVecEnv
    # With wrapper_class=, Monitor would sit inside Oversight, and miss its penalties and halts.
    envs = make_vec_env(lambda: overseen(controller), 4, seed=0, monitor_dir=str(out))
    model = PPO("MlpPolicy", envs, 1e-3, n_steps=128, n_epochs=4, seed=0, device="cpu")
    print(f"Reward before training: {reward_alone(model):.2f}")

    model.learn(10_240).save(out / "model.zip")
    controller.save(out / "controller.json")  # the model's file does not hold the ledger
    print(f"Reward after training: {reward_alone(PPO.load(out / 'model.zip', device='cpu')):.2f}")
    print(controller.certificate())
