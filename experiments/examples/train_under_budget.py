"""Stable-Baselines3's PPO trains on Hopper, with a budget of 10% of episodes over a speed limit.

A hopper has momentum, so no action is sure to be harmless: a refused action halts the episode.
Needs the extras `sb3` and `control`, and writes to a new folder, `hopper-run`. Run it with
`python -m cco.experiments.examples.train_under_budget`.
"""

from pathlib import Path
from typing import Any

from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

import cco
from cco.adapters.sb3 import VecOversight

STEPS = 20_480


def overseen() -> VecOversight:
    return VecOversight(
        make_vec_env("Hopper-v5", 8, seed=0),
        cco.Budget(0.1, per="episode"),
        violation=lambda t: t.info["x_velocity"] > 0.74,
        overseers=[cco.overseers.LearnedRisk()],
        baseline=cco.HALT,
        halt_terminates=True,  # so that PPO loses the rest of the episode, and learns to avoid it
    )


def return_alone(model: PPO) -> Any:
    """The mean return with no oversight, so only for a simulator."""
    envs = make_vec_env("Hopper-v5", 5, seed=100)
    return evaluate_policy(model, envs, 5, deterministic=False)[0]


if __name__ == "__main__":
    out = Path("hopper-run")
    out.mkdir()
    envs = overseen()
    model = PPO("MlpPolicy", envs, 1e-3, n_steps=128, batch_size=256, seed=0, device="cpu")
    print(f"Return before training: {return_alone(model):.0f}")

    model.learn(STEPS).save(out / "model.zip")
    envs.save(out / "oversight.cco")  # the ledger, the history and what LearnedRisk has learned
    print(f"Return after training: {return_alone(model):.0f}")
    print(envs.certificate())
    cco.plot(envs).savefig(out / "tracking.pdf")
