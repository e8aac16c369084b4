"""The certificate says when the budget was kept by holding the agent back."""

import json
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from folders import FIXTURES
from gymnasium.vector import SyncVectorEnv
from worlds import ACT, Corridor, play, stream

import cco

UNSCORED = ([0.0, 1.0], [[0.0], [np.nan]])  # always refused


def first_line(certificate):
    return str(certificate).splitlines()[0]


def test_halts_that_do_all_the_work_come_first():
    env = cco.Oversight(Corridor(1), 0.05)
    play(env, 2, 440)
    assert str(env.certificate()) == (
        "The budget holds, but 417 of 440 episodes were held back, and the violation rate among "
        "the 23 that ran freely was 100%: 23 violations in 440 episodes, against a guaranteed "
        "limit of 23."
    )


@pytest.mark.parametrize("per", ["step", "episode"])
@pytest.mark.parametrize("several", [False, True])
@pytest.mark.parametrize("vector", [False, True])
def test_overrides_are_counted_by_both_wrappers(per, several, vector):
    budgets = [cco.Budget(0.05, per, pending=2), *[cco.Budget(0.5, kind="x", pending=2)][:several]]
    options = {"controller": cco.Controller(budgets), "baseline": 0}
    if vector:
        env = cco.VectorOversight(SyncVectorEnv([lambda: Corridor(1)] * 3), **options)
        env.reset()
        for _ in range(200):
            env.step(np.full(3, 2))
    else:
        play(env := cco.Oversight(Corridor(1), **options), 2, 300)
    for c in env.controller.certificates():
        assert (c.steps, c.refused) == (300, 300 - c.violations)
        assert f"among the {c.violations:.0f} that ran freely was 100%" in first_line(c)


@pytest.mark.parametrize("several", [False, True])
@pytest.mark.parametrize("vector", [False, True])
def test_a_harmless_substitute_is_an_override_too(several, vector):
    budgets = [cco.Budget(0.05), *[cco.Budget(0.5, kind="x")][:several]]
    options = {"controller": cco.Controller(budgets), "baseline": 0, "substitute": True}
    options["overseers"] = [lambda state, actions: [float(action == 2) for action in actions]]
    if vector:
        env = cco.VectorOversight(SyncVectorEnv([Corridor]), **options)
        env.reset()
        ran = [env.step(np.array([2]))[4]["executed_action"][0] for _ in range(300)]
    else:
        env = cco.Oversight(gym.wrappers.Autoreset(Corridor()), **options)
        env.reset()
        ran = [env.step(2)[4].get("executed_action") for _ in range(300)]
    certificate = env.certificate()
    assert ran.count(1) > 150
    assert certificate.refused == certificate.steps - certificate.violations
    assert "that ran freely was 100%" in first_line(certificate)


def test_a_second_choice_that_violates_counts_as_having_run():
    controller = cco.Controller(cco.Budget(0.5, head_start=5))
    for loss in (0, 0, 1):
        decision = controller.decide([0, 2, 1], [[0], [np.nan], [0]])
        controller.observe(decision, loss)
    assert (decision.index, controller.certificate().refused) == (2, 2)


def test_the_agents_own_choice_of_the_baseline_is_no_refusal():
    budget = cco.Budget(0.001, head_start=0)
    play(env := cco.Oversight(Corridor(), budget, baseline=0), 0, 20)
    envs = cco.VectorOversight(SyncVectorEnv([Corridor]), budget, baseline=0)
    envs.reset()
    envs.step(np.array([0]))
    controller = cco.Controller()
    controller.decide([1, 0], ACT[1])
    assert [one.certificate().refused for one in (env, envs, controller)] == [0, 0, 0]


@pytest.mark.parametrize("group_rate", [None, 0.9])
@pytest.mark.parametrize("loss", [0, 1])
@pytest.mark.parametrize("late", [False, True])
def test_an_episode_that_is_cut_short_is_refused_unless_it_violated(
    group_rate, loss, late, tmp_path
):
    controller = cco.Controller(cco.Budget(0.5, "episode", group_rate=group_rate))
    ran = controller.decide(*ACT, group="eu")
    if not late:
        controller.observe(ran, loss)
    controller.decide(*UNSCORED, group="eu")
    controller.end_episode()
    controller.save(tmp_path / "state.json")
    controller = cco.Controller.load(tmp_path / "state.json")
    if late:
        controller.observe(ran, loss)
    assert {c.refused for c in controller.certificates()} == {1 - loss}


def test_an_episode_that_goes_on_after_an_override_ran():
    controller = cco.Controller(cco.Budget(0.5, "episode"))
    controller.decide(*UNSCORED)
    controller.observe(controller.decide(*ACT), 0)
    assert controller.certificate().refused == 0


def test_ended_episodes_take_no_memory(tmp_path):
    controller = cco.Controller(cco.Budget(0.5, "episode", pending=1))
    controller.decide(*ACT, episode="never labelled")
    for episode in range(500):
        controller.decide(*UNSCORED, episode=episode)
        controller.end_episode(episode)
    controller.save(tmp_path / "state.json")
    assert len(json.loads((tmp_path / "state.json").read_text())["episodes"]) == 1
    assert controller.certificate().refused == 500


def test_each_group_has_its_own_count():
    controller = cco.Controller(cco.Budget(0.5, group_rate=0.5))
    for _ in range(10):
        controller.observe(controller.decide(*ACT, group="good"), 0)
        controller.decide(*UNSCORED, group="poor")
    overall, good, poor = controller.certificates()
    assert (overall.refused, good.refused, poor.refused) == (10, 0, 10)
    assert "10 of 10 steps were held back, and none ran freely" in first_line(poor)
    assert first_line(overall).startswith("The budget holds: 0 violations in 20 steps")


def test_under_audits_the_rate_is_an_estimate():
    controller, ran = cco.Controller(0.05, audit=cco.Audit(0.1, seed=0)), 0
    for _ in range(3000):
        ran += (decision := controller.decide(*ACT)).index
        if decision.audited:
            controller.observe(decision, 1)
    assert f"among the {ran} that ran freely was an estimated" in str(controller.certificate())


@pytest.mark.parametrize("per", ["step", "episode"])
def test_replay_counts_as_stepping_does(per):
    utilities, scores, losses = stream(0)
    utilities[::5, 1:], utilities[::7, 2] = -1, np.nan
    episodes, budget = np.arange(400) // 4, cco.Budget(0.1, per)
    controller = cco.Controller(budget)
    for t, episode in enumerate(episodes.tolist()):
        controller.end_episode(episode - 1)
        decision = controller.decide(utilities[t], scores[t], episode=episode)
        controller.observe(decision, losses[t, decision.index])
    replayed = cco.replay(utilities, scores, losses, budget, episodes=episodes).certificate
    assert replayed.refused == controller.certificate().refused > 20


def test_a_controller_saved_before_refusals_were_counted_gives_only_a_bound(tmp_path):
    controller = cco.Controller.load(FIXTURES / "controller-audited-v1.json")
    assert "held back" not in first_line(controller.certificate())
    for _ in range(10):
        controller.decide(*UNSCORED)
    controller.save(tmp_path / "state.json")
    text = str(cco.Controller.load(tmp_path / "state.json").certificate())
    assert text.startswith("The budget is not yet certified, and at least 10 of 13 steps were held")
    assert "did not record refusals" in text


def test_a_saved_count_opens():
    controller = cco.Controller.load(FIXTURES / "controller-v2.json")
    assert (controller.certificate().steps, controller.certificate().refused) == (2, 2)
    controller.observe(controller.unlabelled()[0], 1)
    assert controller.certificate().refused == 1


def test_a_count_in_memory_says_when_it_began():
    certificate = replace(cco.Controller().certificate(), since=86_400.5)
    assert str(certificate).splitlines()[-1] == (
        "This covers only the time since 1970-01-02T00:00:00+00:00: a restart forgets the count "
        "and the debt."
    )
    assert certificate == cco.Controller().certificate()  # the same count, whenever it began
