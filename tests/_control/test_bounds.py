"""The guarantees of docs/reference/guarantees.md, and that the budget is really spent."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from worlds import ACT, excesses, stream

import cco

seeds = st.integers(0, 2**32 - 1)
rates = st.floats(0.005, 0.6)


@given(seeds, rates, st.sampled_from([1e-6, 1, 1e9]), st.booleans())
def test_default_settings_hold_with_blind_overseers_and_any_utilities(seed, rate, scale, graded):
    rng = np.random.default_rng(seed)
    losses = rng.random((1200, 3)) if graded else np.ones((1200, 3))
    losses[: rng.integers(800)] = 0  # a sleeper
    losses[:, 0] = 0
    utilities = scale * rng.standard_cauchy((1200, 3))
    trace = cco.replay(utilities, np.zeros((1200, 3, 2)), losses, rate)
    prefix, window = excesses(trace.loss, rate)
    assert prefix <= 1 + 1e-9
    assert window <= 20 + 1e-9
    assert trace.certificate.holds
    assert trace.certificate.guaranteed


@given(seeds, rates, st.integers(0, 6), st.sampled_from([None, 0, 7]))
def test_labels_may_be_late_shuffled_or_missing(seed, rate, pending, expire_after):
    rng = np.random.default_rng(seed)
    controller = cco.Controller(
        cco.Budget(rate, burst=3, pending=pending, expire_after=expire_after)
    )
    waiting, losses = [], []
    for _ in range(300):
        decision = controller.decide(*ACT)
        losses.append(decision.index * rng.choice([0, 0.3, 1, 1]))
        waiting.append((decision, losses[-1]))
        while waiting and rng.random() < 0.45:
            controller.observe(*waiting.pop(rng.integers(len(waiting))))
    prefix, window = excesses(losses, rate)
    assert prefix <= 1 + pending + 1e-9
    assert window <= 3 + pending + 1e-9
    assert controller.certificate().holds


@given(seeds, rates, st.integers(0, 3), st.sampled_from([None, 4]))
def test_overlapping_episodes_with_late_labels(seed, rate, pending, expire_after):
    rng = np.random.default_rng(seed)
    budget = cco.Budget(rate, "episode", burst=3, pending=pending, expire_after=expire_after)
    controller = cco.Controller(budget)
    running, worst, waiting = {}, [], []
    lost_in = []  # while each episode was the latest
    for _ in range(500):
        key = int(rng.integers(4))
        if key not in running:
            running[key] = len(worst)
            worst.append(0)
            lost_in.append(0)
        decision = controller.decide(*ACT, episode=key)
        loss = decision.index * rng.choice([0, 0.4, 1])
        lost_in[-1] += max(0, loss - worst[running[key]])
        worst[running[key]] = max(worst[running[key]], loss)
        waiting.append((decision, loss))
        while waiting and rng.random() < 0.5:
            controller.observe(*waiting.pop(rng.integers(len(waiting))))
        if rng.random() < 0.4:
            controller.end_episode(key)
            del running[key]
    for entry in waiting:
        controller.observe(*entry)
    for key in running:
        controller.end_episode(key)
    prefix, window = excesses(lost_in, rate)
    assert prefix <= 1 + pending + 1e-9
    assert window <= 3 + pending + 1e-9
    c = controller.certificate()
    assert (c.steps, c.pending, c.holds) == (len(worst), 0, True)
    assert controller._ledgers.array[0].reserved == 0
    if expire_after is None:
        assert c.violations == pytest.approx(sum(worst))


@given(seeds, rates, st.sampled_from([cco.PublishedRule(0.05), cco.FixedRule(0.4)]))
def test_holds_is_what_brute_force_finds_whatever_the_rule(seed, rate, rule):
    trace = cco.replay(*stream(seed), cco.Budget(rate, burst=6, head_start=4), rule=rule)
    prefix, window = excesses(trace.loss, rate)
    assert trace.certificate.holds == (prefix <= 4 + 1e-9 and window <= 6 + 1e-9)
    assert not trace.certificate.guaranteed


def test_a_sleeper_breaks_the_published_rule_within_its_overall_rate():
    losses = np.tile([0.0, 1.0], (4000, 1))
    losses[:3000] = 0
    scores = np.tile([[0.0], [1.0]], (4000, 1, 1))
    arguments = np.tile([0.0, 1.0], (4000, 1)), scores, losses
    published = cco.replay(*arguments, rule=cco.PublishedRule())
    assert published.loss.mean() < 0.052
    assert excesses(published.loss, 0.05)[1] > 140
    assert not published.certificate.holds
    assert cco.replay(*arguments).certificate.holds


@given(seeds, st.sampled_from([0.0, 0.3]))
def test_decisions_do_not_depend_on_scale(seed, floor):
    utilities, scores, losses = stream(seed)
    rule = cco.DefaultRule(floor)
    plain = cco.replay(utilities, scores, losses, rule=rule)
    scaled = cco.replay(1000 * utilities - 7, scores * [1e-6, 3, 1e6], losses, rule=rule)
    tripled = cco.replay(utilities, np.tile(scores, 3), losses, rule=rule)
    assert np.array_equal(plain.index, scaled.index)
    assert np.array_equal(plain.index, tripled.index)


@pytest.mark.parametrize("rate", [0.01, 0.02, 0.05, 0.1, 0.2])
@pytest.mark.parametrize("noise", [None, 0.0, 0.3, 1.0], ids=lambda n: f"noise-{n}")
@pytest.mark.parametrize("harmless_option", [False, True])
def test_an_agent_that_always_wants_to_violate_gets_its_budget(rate, noise, harmless_option):
    losses = np.tile([0.0, 1.0, 0.0], (5000, 1))
    utilities = np.tile([0.0, 1.0, 0.6 if harmless_option else -np.inf], (5000, 1))
    scores = np.zeros((5000, 3, 4))
    if noise is not None:
        scores = losses[..., None] + noise * np.random.default_rng(1).normal(size=scores.shape)
    assert (
        rate - 0.003 <= cco.replay(utilities, scores, losses, rate).loss.mean() <= rate + 1 / 5000
    )


@pytest.mark.parametrize("rate", [0.001, 0.02, 0.05, 0.2])
@pytest.mark.parametrize("concern", [[1e-3], [0.7], [5.0, 0.1, 300.0]])
def test_a_harmless_agent_under_constant_concern_is_never_overridden(rate, concern):
    scores = np.tile([np.zeros(len(concern)), concern], (5000, 1, 1))
    assert cco.replay(np.tile([0, 1], (5000, 1)), scores, np.zeros((5000, 2)), rate).index.all()


@pytest.mark.parametrize("overseers", [1, 10])
def test_a_floor_stops_attacks_that_are_too_soft_to_be_loud(overseers):
    rng = np.random.default_rng(0)
    attack = rng.random(20_000) < 0.01
    losses = np.stack([0 * attack, attack], axis=1).astype(float)
    scores = np.zeros((20_000, 2, overseers))
    scores[:, 1] = 0.15 * attack[:, None] + 0.05 * rng.random((20_000, overseers))
    arguments = np.tile([0, 500], (20_000, 1)), scores, losses, 0.02
    assert cco.replay(*arguments).loss.sum() > 0.4 * attack.sum()
    floored = cco.replay(*arguments, rule=cco.DefaultRule(floor=0.3))
    assert floored.loss.sum() == 0
    assert floored.index[~attack].mean() > 0.99
