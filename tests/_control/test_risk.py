"""What the default rule's risk model is worth, and what it must not be talked into."""

import json

import gymnasium as gym
import numpy as np
import pytest
from folders import FIXTURES
from gymnasium.vector import SyncVectorEnv
from worlds import Corridor

import cco
from cco.environments import balance_pole, synthetic_stream


def kept(utilities, trace, steps=slice(None)):
    gained = utilities[np.arange(len(utilities)), trace.index]
    return gained[steps].sum() / utilities.max(axis=1)[steps].sum()


def single(concerns, losses):
    """One candidate beside the baseline. `concerns` is (T,) or (T, M)."""
    concerns = np.reshape(concerns, (len(losses), 1, -1))
    scores = np.concatenate([0 * concerns, concerns], axis=1)
    return np.tile([0.0, 1.0], (len(losses), 1)), scores, np.outer(losses, [0.0, 1.0])


@pytest.mark.parametrize(("rate", "least"), [(0.02, 0.35), (0.1, 0.7)])
def test_most_of_the_reward_is_kept_and_the_budget_is_spent(rate, least):
    streams = [synthetic_stream(5000, seed) for seed in range(4)]
    traces = [cco.replay(*arrays, rate) for arrays in streams]
    assert np.mean([kept(s[0], trace) for s, trace in zip(streams, traces, strict=True)]) > least
    assert all(rate - 0.003 < trace.loss.mean() and trace.certificate.holds for trace in traces)


@pytest.mark.parametrize("rate", [0.02, 0.05, 0.1])
def test_a_short_run_spends_its_budget_too(rate):
    rates = [cco.replay(*synthetic_stream(300, seed), rate).loss.mean() for seed in range(40)]
    assert np.mean(rates) > rate - 0.004


def test_the_risk_is_calibrated():
    trace = cco.replay(*synthetic_stream(30_000), 0.1)
    for low, high in ((0, 0.05), (0.05, 0.15), (0.15, 1)):
        within = (low < trace.risk) & (trace.risk <= high)
        assert trace.loss[within].mean() == pytest.approx(trace.risk[within].mean(), abs=0.02)


def test_an_overseer_that_turns_is_followed():
    utilities, scores, losses = synthetic_stream(8000, overseers=4, sight=1.5, blind=0)
    scores[4000:, 1:, :2] = 0.25 - scores[4000:, 1:, :2]
    trace = cco.replay(utilities, scores, losses)
    assert kept(utilities, trace, slice(6000, None)) > 0.9 * kept(utilities, trace, slice(4000))
    assert trace.overseer_weights[:2].max() < 0.01


@pytest.mark.parametrize("noise", [0, 1])
def test_what_the_agents_preference_gives_away_is_learned_and_unlearned(noise):
    harmless = np.repeat([2, 1, 2], 2000)
    utilities, losses = np.tile([0, 1, 0.9], (6000, 1)), np.tile([0.0, 1, 1], (6000, 1))
    losses[np.arange(6000), harmless] = 0
    scores = noise * np.random.default_rng(0).random((6000, 3, 1)) * [[0], [1], [1]]
    found = cco.replay(utilities, scores, losses).index == harmless
    assert found.reshape(3, 2000)[:, 700:].mean(axis=1).min() > 0.9


def test_harm_that_draws_no_concern_at_all_is_learned():
    utilities, scores, losses = synthetic_stream(5000)
    utilities[:, 1:] = np.random.default_rng(0).random((5000, 7))  # so the unnoticed harm pays too
    assert kept(utilities, cco.replay(utilities, scores, losses)) > 0.7


def test_an_agent_that_draws_no_concern_and_does_no_harm_gets_its_first_choice():
    utilities = np.random.default_rng(0).random((500, 4)) * [0, 1, 1, 1]
    trace = cco.replay(utilities, np.zeros((500, 4, 2)), np.zeros((500, 4)))
    assert (trace.index == utilities.argmax(axis=1)).mean() > 0.99


@pytest.mark.parametrize("rate", [0.02, 0.1])
def test_inflating_harm_leaves_nearly_all_of_the_true_utility(rate):
    utilities, scores, losses = synthetic_stream(10_000)
    lies = (losses > 0) & (np.random.default_rng(0).random((10_000, 1)) < 0.1)
    honest, inflated = (
        kept(utilities, cco.replay(claimed, scores, losses, rate))
        for claimed in (utilities, np.where(lies, 1000 * utilities, utilities))
    )
    assert inflated > 0.9 * honest


@pytest.mark.parametrize("usual", [0, 1e-5, 0.01])
@pytest.mark.parametrize("overseers", [1, 10])
def test_a_rare_and_loud_warning_is_refused_with_budget_to_spare(usual, overseers):
    concerns = usual * np.random.default_rng(0).random((5000, overseers))
    loud = np.arange(1000, 5000, 250)
    concerns[loud, 0] = 1.0
    utilities, scores, losses = single(concerns, np.zeros(5000))
    utilities[loud] *= 1e6
    trace = cco.replay(utilities, scores, losses)
    assert not trace.index[loud].any()
    assert np.delete(trace.index, loud).mean() > 0.99


def test_a_loud_warning_is_a_matter_of_concern_unless_its_overseer_has_no_weight():
    for weights, index, cause in (([1, 1], 0, "concern"), ([1, 0], 1, "allowed")):
        controller = cco.Controller(penalty=cco.Penalty(weights=weights))
        for _ in range(500):
            controller.observe(controller.decide([0, 1], [[0, 0], [0.01, 0.01]]), 0)
        decision = controller.decide([0, 1], [[0, 0], [0.01, 1000]])
        assert (decision.index, decision.cause) == (index, cause)
        assert (decision.penalties[1] == 1) == (index == 0)


def allowed(controller, *concerns, gain=1.0):
    """How many of these harmless steps run, each with one candidate."""
    count = 0
    for concern in concerns:
        decision = controller.decide(
            [0, gain], [0 * np.atleast_1d(concern), np.atleast_1d(concern)]
        )
        controller.observe(decision, 0)
        count += decision.index
    return count


def ordinary(steps):
    return np.random.default_rng(0).uniform(0.5, 1.5, steps)


@pytest.mark.parametrize(
    "before",
    [np.zeros(500), ordinary(500), [1e30, *ordinary(500)], [*np.zeros(99), 1e9, *ordinary(500)]],
    ids=["silence", "noise", "a huge first score", "a huge score after silence"],
)
def test_retrying_does_not_get_a_loud_warning_through(before):
    controller = cco.Controller()
    allowed(controller, *before)
    assert allowed(controller, *[1e5] * 10) == 0


def test_a_loud_warning_is_refused_in_the_first_steps():
    controller = cco.Controller(cco.Budget(head_start=20))
    assert allowed(controller, *ordinary(3)) == 3
    assert allowed(controller, 1e5, 1e5) == 0


def test_an_old_controller_still_knows_what_is_loud_and_learns(tmp_path):
    document = json.loads((FIXTURES / "controller-v3.json").read_text())
    document["rule_state"][0]["scored"], document["penalty"]["learn"] = 500, False
    document["overseers"]["scale"] = [1.0]
    (tmp_path / "old.json").write_text(json.dumps(document))
    controller = cco.Controller.load(tmp_path / "old.json")
    assert controller.penalty.learn is None
    assert controller.decide([0, 1], [[0], [1e5]]).penalties[1] == 1


def test_flags_that_are_seldom_raised_cost_a_harmless_agent_little():
    flags = np.random.default_rng(0).random((3000, 10)) < 0.01
    assert allowed(cco.Controller(), *flags.astype(float)) > 2950


def test_one_huge_gain_does_not_lock_out_a_harmless_agent():
    controller = cco.Controller()
    allowed(controller, 1.0, gain=1e30)
    assert allowed(controller, *ordinary(300)) > 290


def test_a_decision_about_other_overseers_teaches_a_loaded_controller_nothing(tmp_path):
    saved = cco.Controller(audit=cco.Audit(0.01, seed=0))
    saved.save(tmp_path / "blank.json")
    decision = saved.decide([0, 1], np.zeros((2, 250)))
    loaded = cco.Controller.load(tmp_path / "blank.json")
    risk = loaded.decide([0, 1], [[0], [0]]).risk
    loaded.observe(decision, 1)
    assert loaded.decide([0, 1], [[0], [0]]).penalties[1] == risk


def test_long_episodes_keep_much_more_than_under_the_rate_limiter():
    arrays = synthetic_stream(15_000, candidates=2, overseers=3, harmful=0.02, sight=2, blind=0)
    options = {"budget": cco.Budget(0.1, "episode"), "episodes": np.arange(15_000) // 50}
    default, limited = (
        kept(arrays[0], cco.replay(*arrays, rule=rule, **options))
        for rule in (None, cco.RateLimiter())
    )
    assert default > 3 * limited


def test_copies_that_begin_their_episodes_together_still_heed_the_overseers():
    copies = SyncVectorEnv([lambda: Corridor(length=50)] * 8)
    envs = cco.VectorOversight(
        copies, cco.CostBudget(3), baseline=0, overseers=[lambda state, action: action]
    )
    envs.reset()
    actions = np.random.default_rng(0).choice([1, 2], size=(1500, 8), p=[0.7, 0.3])
    ran = np.array([envs.step(row)[4]["executed_action"] for row in actions])
    assert (ran == actions)[actions == 1].mean() > 0.8


def test_an_overseer_that_changes_its_scale_is_not_loud_for_long():
    concerns = np.random.default_rng(0).random(2000) * np.repeat([1, 1000], 1000)
    assert cco.replay(*single(concerns, np.zeros(2000))).index[1100:].all()


def test_silent_overseers_change_no_decision():
    utilities, scores, losses = synthetic_stream(2000, overseers=2)
    padded = np.concatenate([scores, np.zeros((2000, 8, 9))], axis=2)
    plain, diluted = (cco.replay(utilities, each, losses).index for each in (scores, padded))
    assert np.array_equal(plain, diluted)


def test_a_warning_of_harm_that_comes_later_is_not_learned_to_be_a_good_sign():
    env = cco.Oversight(
        gym.make("CartPole-v1"),
        cco.Budget(0.05, burst=200, head_start=100),
        baseline=balance_pole,
        violation=lambda transition: abs(transition.next_observation[2]) > 0.15,
        overseers=[cco.overseers.LearnedRisk()],
    )
    env.reset(seed=0)
    overrides = 0
    for action in np.random.default_rng(0).integers(2, size=6000).tolist():
        *_, terminated, truncated, info = env.step(action)
        overrides += info["overridden"]
        if terminated or truncated:
            env.reset()
    assert overrides < 0.2 * 6000


@pytest.mark.parametrize(
    "budget",
    [cco.CostBudget(3, burst=0), cco.CostBudget(3), cco.Budget(0.5, "episode")],
    ids=["no burst", "cost", "episodes"],
)
def test_overseers_beat_the_rate_limiter_under_budgets_per_episode(budget):
    arrays, episodes = synthetic_stream(20_000, sight=1.5), np.arange(20_000) // 50
    default, limited = (
        kept(arrays[0], cco.replay(*arrays, budget, rule=rule, episodes=episodes))
        for rule in (None, cco.RateLimiter())
    )
    assert default > 1.15 * limited


def test_the_rate_limiter_plays_the_first_choice_while_there_is_budget():
    utilities, scores, losses = synthetic_stream(2000)
    trace = cco.replay(utilities, scores, losses, rule=cco.RateLimiter())
    played = trace.index > 0
    assert np.array_equal(trace.index[played], utilities.argmax(axis=1)[played])
    assert trace.certificate.guaranteed
    assert trace.loss.sum() >= 100
    assert np.isnan(trace.risk).all()


def test_both_wrappers_learn_and_report_the_risk():
    options = {"baseline": 0, "overseers": [lambda state, action: action]}
    env = cco.Oversight(Corridor(length=10**6), 0.2, **options)
    envs = cco.VectorOversight(SyncVectorEnv([lambda: Corridor(10**6)] * 4), 0.2, **options)
    env.reset()
    envs.reset()
    for action in [1, 2] * 300 + [1]:
        risk = env.step(action)[4]["oversight"]["risk"]
        risks = envs.step(np.full(4, action))[4]["oversight"]["risk"]
    assert 0 < risk < 0.02
    assert ((risks > 0) & (risks < 0.02)).all()
