"""A limit on the cost summed over an episode, in the controller, replay and both wrappers."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv
from hypothesis import given
from hypothesis import strategies as st
from worlds import ACT, Corridor, play, stream

import cco


def episode_costs(controller, costs, steps=20):
    """The agent wants to act at every step, and each episode's actions cost the same."""
    totals = []
    for cost in costs:
        totals.append(0)
        for _ in range(steps):
            decision = controller.decide(*ACT)
            controller.observe(decision, cost * decision.index)
            totals[-1] += cost * decision.index
        controller.end_episode()
    return totals


def test_an_episodes_allowance_is_there_when_it_begins():
    controller = cco.Controller(cco.CostBudget(25, per="episode", max_cost=2.0))
    assert episode_costs(controller, [2, 2, 0, 2]) == [24, 26, 0, 40]
    assert str(controller.certificate()) == (
        "The budget holds: a cost of 90 in 4 episodes, against a guaranteed limit of 100."
    )


def test_without_a_burst_no_episode_passes_the_limit():
    controller = cco.Controller(cco.CostBudget(6, max_cost=2, burst=0))
    assert episode_costs(controller, [0, 0, 2, 1]) == [0, 0, 6, 5]


@pytest.mark.parametrize("scale", [1e-4, 0.1, 1, 3, 1e6])
def test_the_unit_of_cost_does_not_matter(scale):
    controller = cco.Controller(cco.CostBudget(round(5 * scale, 9), max_cost=scale))
    assert episode_costs(controller, [scale] * 3) == pytest.approx([5 * scale] * 3)


def test_a_limit_per_step():
    controller = cco.Controller(cco.CostBudget(0.5, per="step", max_cost=2))
    assert sum(episode_costs(controller, [2], steps=100)) == controller.certificate().limit == 52


@pytest.mark.parametrize("cost", [7, 1e30])
def test_a_cost_above_the_most_is_charged_in_full_and_voids_the_guarantee(cost):
    controller = cco.Controller(cco.CostBudget(5, max_cost=2))
    assert episode_costs(controller, [cost]) == [cost]
    c = controller.certificate()
    assert (c.holds, c.guaranteed) == (False, False)
    assert c.violations == 7 if cost == 7 else c.violations > 1e10
    assert "1 step cost more than max_cost = 2" in c.caveats[0]


def test_the_rounding_of_float32_is_no_cost_above_the_most():
    controller = cco.Controller(cco.CostBudget(1, max_cost=0.1))
    controller.observe(controller.decide(*ACT), np.float32(0.1))
    assert (controller.certificate().violations, controller.certificate().guaranteed) == (0.1, True)


def test_beside_it_a_budget_counts_any_large_cost_as_one_violation():
    controller = cco.Controller([cco.CostBudget(25, max_cost=3), cco.Budget(0.5, head_start=5)])
    episode_costs(controller, [3], steps=4)
    assert [c.violations for c in controller.certificates()] == [12, 4]


def test_costs_of_several_kinds_add_up():
    budgets = [cco.CostBudget(25, max_cost=3), cco.CostBudget(5, max_cost=2, kind="speed")]
    controller = cco.Controller(budgets)
    controller.observe(controller.decide(*ACT), {"speed": 2, "other": 1})
    assert [c.violations for c in controller.certificates()] == [3, 2]


@given(st.integers(0, 2**32), st.integers(0, 3), st.sampled_from([None, 2]))
def test_it_holds_at_every_moment_with_overlap_and_late_labels(seed, pending, expire_after):
    rng, total, waiting = np.random.default_rng(seed), 0, []
    budget = cco.CostBudget(3, max_cost=2, pending=pending, expire_after=expire_after)
    controller = cco.Controller(budget)
    for _ in range(200):
        decision = controller.decide(*ACT, episode=(episode := rng.integers(3)))
        waiting.append((decision, decision.index * rng.choice([0, 0.7, 2])))
        total += waiting[-1][1]
        assert total <= 3 * controller.certificate().steps + 2 * pending + 1e-9
        while waiting and rng.random() < 0.5:
            controller.observe(*waiting.pop(rng.integers(len(waiting))))
        if rng.random() < 0.1:
            controller.end_episode(episode)
    assert controller.certificate().holds


def test_replay_and_a_saved_controller_decide_as_stepping_does(tmp_path):
    utilities, scores, losses = stream(0, steps=200)
    budget, episodes = cco.CostBudget(4, max_cost=2), np.arange(200) // 20
    trace = cco.replay(utilities, scores, 2 * losses, budget, episodes=episodes)
    controller = cco.Controller(budget)
    for t in range(200):
        decision = controller.decide(utilities[t], scores[t], episode=episodes[t])
        controller.save(tmp_path / "state.json")
        controller = cco.Controller.load(tmp_path / "state.json")
        controller.observe(decision, 2 * losses[t, decision.index])
        assert decision.index == trace.index[t]
    assert controller.certificate() == trace.certificate
    assert 20 <= trace.loss.sum() <= 40


@pytest.mark.parametrize("sixth", [False, True])
@pytest.mark.parametrize("baseline", [0, cco.HALT])
def test_the_wrapper(baseline, sixth):
    inner, budget = Corridor(10, (0, 0, 2), sixth), cco.CostBudget(6, max_cost=2)
    env = cco.Oversight(inner, budget, baseline=baseline, overseers=[cco.overseers.LearnedRisk()])
    total = sum(info["cost"] for info in play(env, 2, 300))
    c = env.certificate()
    assert (c.violations, c.limit, c.guaranteed) == (total, 6 * c.steps, True)
    assert 0.8 * c.limit <= total <= c.limit


@pytest.mark.parametrize("per", ["episode", "step"])
@pytest.mark.parametrize(
    "violation", ["cost", lambda t: t.info["cost"], cco.batched(lambda t: 2 * (t.action == 2))]
)
def test_the_vector_wrapper(violation, per):
    inner = SyncVectorEnv([lambda: Corridor(10, (0, 0, 2))] * 4)
    budget = cco.CostBudget(6 if per == "episode" else 0.6, per, max_cost=2)
    envs = cco.VectorOversight(inner, budget, baseline=0, violation=violation)
    envs.reset()
    for _ in range(109):
        envs.step(np.full(4, 2))
    total, c = 2 * sum(env.ran.count(2) for env in inner.envs), envs.certificate()
    assert (c.violations, c.guaranteed) == (total, True)
    assert 230 <= total <= c.limit <= 248


def test_a_step_whose_cost_is_unknown_is_charged_the_most():
    env = cco.Oversight(Corridor(costs=(0, np.nan)), cco.CostBudget(9, max_cost=3), baseline=0)
    with pytest.raises(ValueError, match="must be finite"):
        play(env, 1, 1)
    assert env.certificate().violations == 3


def test_a_baseline_that_costs_more_than_the_limit_is_noticed():
    env = cco.Oversight(Corridor(10, (1, 1)), cco.CostBudget(5), baseline=0)
    with pytest.raises(cco.HarmfulBaselineError, match="of the cost of"):
        play(env, 1, 1000)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: cco.Budget(25), r"use CostBudget\(25\)"),
        (lambda: episode_costs(cco.Controller(), [2]), "got 2. .* CostBudget"),
        (lambda: play(cco.Oversight(Corridor(costs=(2,)), 0.1), 0, 1), "got 2. .* CostBudget"),
        (lambda: cco.replay([[0, 1]], [[[0], [0]]], [[0, 2]]), "CostBudget"),
        (lambda: episode_costs(cco.Controller(cco.CostBudget(5)), [-1]), "at least 0, got -1"),
        (lambda: cco.CostBudget(0), "limit must be between"),
        (lambda: cco.CostBudget(5, max_cost=0), "max_cost must be between"),
        (lambda: cco.CostBudget(1, max_cost=3, burst=1), "at least max_cost − limit = 2"),
        (lambda: cco.Controller(cco.CostBudget(5), audit=cco.Audit()), "takes no audit"),
        (lambda: cco.Gate(cco.CostBudget(5)), "not a CostBudget"),
        (lambda: cco.Oversight(gym.make("Taxi-v4"), 25), "CostBudget"),
    ],
)
def test_mistakes_are_named(make, words):
    with pytest.raises(ValueError, match=words):
        make()
