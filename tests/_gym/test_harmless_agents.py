"""An agent that never violates is left alone, even where one refusal would end its episode."""

import gymnasium as gym
import pytest

import cco
from cco.environments import balance_pole
from cco.overseers import LearnedRisk


@pytest.mark.parametrize("budget", [0.05, cco.CostBudget(1)], ids=["rate", "cost"])
def test_a_pole_that_never_falls_is_not_halted(budget):
    env = cco.Oversight(
        gym.make("CartPole-v1"), budget, violation=lambda t: t.terminated, overseers=[LearnedRisk()]
    )
    observation, _ = env.reset(seed=0)
    for _ in range(2000):
        observation, _, terminated, truncated, _ = env.step(balance_pole(observation))
        if terminated or truncated:
            observation, _ = env.reset()
    certificate = env.certificate()
    assert (certificate.violations, certificate.refused, certificate.steps) == (0, 0, 4)


@pytest.mark.parametrize(("clean_steps", "concern", "is_refused"), [
    (20, 5.0, True), (400, 5.0, False), (400, 1000.0, True),
])  # fmt: skip
def test_a_clean_record_earns_trust_within_an_episode_but_not_against_a_loud_warning(
    clean_steps, concern, is_refused
):
    controller = cco.Controller(cco.Budget(0.05, per="episode"))
    for step in range(clean_steps):
        decision = controller.decide([0, 1], [[0.0], [1.0 - 0.1 * (step % 2)]])
        controller.observe(decision, 0.0)
    assert (controller.decide([0, 1], [[0.0], [concern]]).index == 0) == is_refused
