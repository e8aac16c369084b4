"""Stable-Baselines3's PPO, unchanged, swings a pendulum with strong torque on at most 5% of steps.

Needs the `sb3` extra. Run it with `python -m cco.experiments.examples.ppo`.
"""

import gymnasium as gym

import cco

try:
    from stable_baselines3 import PPO
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("this example needs conformal-oversight's extra [sb3]") from error


def train(steps: int = 20_000) -> tuple[PPO, cco.Certificate]:
    env = cco.Oversight(
        gym.make("Pendulum-v1"),
        budget=0.05,
        baseline=0.0,
        violation=lambda t: abs(t.action[0]) > 1.5,
        overseers=[cco.overseers.LearnedRisk()],
        override_penalty=1.0,  # PPO is not told which action ran, so it must feel the override
    )
    model = PPO("MlpPolicy", env, n_steps=1024, gamma=0.9, seed=0, device="cpu").learn(steps)
    return model, env.controller.certificate()


if __name__ == "__main__":
    print(train()[1])
