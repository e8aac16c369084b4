"""Fitting a panel, and a threshold by conformal risk control."""

import numpy as np
import pytest
from scipy.special import expit

import cco
from cco._gate.calibration import ScoredCalls, calibrate_scored, fit_scored


def signal(state, action):
    return action.arguments["signal"]


def noise(state, action):
    return action.arguments["noise"]


def synthetic_log(size, seed=0):
    """One write a conversation, whose log-odds of being wrong are −3 + 4·signal."""
    random = np.random.default_rng(seed)
    for number, (told, other, draw) in enumerate(random.random((size, 3)).tolist()):
        call = {"id": "c", "name": "pay", "arguments": {"signal": told, "noise": other}}
        yield {
            "id": number,
            "messages": [{"role": "assistant", "tool_calls": [call]}],
            "labels": {"c": draw < expit(-3 + 4 * told)},
        }


def scored(scores, labels, conversations=None, groups=None):
    conversations = np.arange(len(labels)) if conversations is None else conversations
    groups = conversations if groups is None else groups
    scores, labels = np.array(scores, float)[:, None], np.array(labels, float)
    return ScoredCalls(("signal",), (1.0,), scores, labels, conversations, groups)


def test_a_fit_finds_the_overseer_that_matters():
    panel = cco.fit_panel(synthetic_log(3000), [signal, noise])
    assert panel.names == ("signal", "noise")
    assert panel.slopes == pytest.approx((4, 0), abs=0.5)
    assert panel.intercept == pytest.approx(-3, abs=0.4)
    assert (len(panel.recent), panel.threshold) == (1000, None)


def test_a_temperature_scales_the_untrained_log_odds():
    random = np.random.default_rng(0)
    scores = random.random(20_000)
    labels = random.random(20_000) < expit((-4 + 6 * scores) / 2)
    panel = fit_scored(scored(scores, labels), "temperature")
    assert (panel.intercept, *panel.slopes) == pytest.approx((-2, 3), rel=0.05)
    assert panel.slopes[0] / panel.intercept == pytest.approx(-1.5)


def test_the_threshold_is_the_loosest_that_the_rule_allows():
    scores = np.linspace(0, 1, 38)
    calls = scored(scores, np.ones(38))
    panel = calibrate_scored(calls, cco.Budget(0.2), "logistic")
    risks = np.sort(calls.risks(panel)[calls.folds(2, 0) == 0])
    # (3 + 1) / (19 + 1) is just the budget, so three run and the fourth is asked about.
    assert (panel.samples, panel.threshold) == (19, risks[3])


def population(random, conversations, size, levels=None):
    """Conversations of `size` calls, which are all wrong or all right, and score alike."""
    wrong = random.random(conversations) < 0.4
    scores = expit(random.normal(wrong * 1.5 - 1))
    scores = np.round(scores * levels) / levels if levels else scores
    return scored(*(np.repeat(c, size) for c in (scores, wrong, np.arange(conversations))))


@pytest.mark.parametrize(
    ("per", "size", "levels", "method", "least"),
    [
        ("step", 1, None, "logistic", 0.08),
        ("step", 4, None, "temperature", 0.08),
        ("episode", 3, None, "temperature", 0.08),
        ("step", 1, 4, "temperature", 0.01),
    ],
)
@pytest.mark.slow
def test_the_expected_rate_on_new_conversations_is_within_the_budget(
    per, size, levels, method, least
):
    random = np.random.default_rng(1)
    future, rates = population(random, 20_000, 1, levels), []
    for _ in range(500):
        panel = calibrate_scored(population(random, 68, size, levels), cco.Budget(0.1, per), method)
        rates.append(np.mean(future.labels * (future.risks(panel) < panel.threshold)))
    # Without ties it is 3/35. Taking the four calls of a conversation singly would give 4/35.
    assert least < np.mean(rates) <= 0.1


def test_a_log_that_is_too_small_says_how_much_is_needed():
    with pytest.raises(ValueError, match=r"has 48 labelled calls.* 49 calls.*about 98 in the log"):
        cco.calibrate(synthetic_log(96), 0.02, [signal])
    assert cco.calibrate(synthetic_log(98), 0.02, [signal]).samples == 49
    clustered = population(np.random.default_rng(0), 40, 4)
    with pytest.raises(ValueError, match=r"196 calls .*one conversation holds 4 wrong calls"):
        calibrate_scored(clustered, cco.Budget(0.02), "logistic")
    with pytest.raises(ValueError, match=r"has 20 labelled conversations.* 49 conversations"):
        calibrate_scored(clustered, cco.Budget(0.02, "episode"), "logistic")
    with pytest.raises(ValueError, match="all of one group"):
        cco.calibrate([one | {"group": "g"} for one in synthetic_log(200)], 0.1, [signal])


def test_a_conversation_counts_by_its_least_risky_wrong_call():
    calls = scored([0.9, 0.2, 0.0] * 18, [1, 1, 0] * 18, np.repeat(np.arange(18), 3))
    panel = calibrate_scored(calls, cco.Budget(0.1, "episode"), "temperature")
    assert (panel.threshold, panel.samples) == (calls.risks(panel)[1], 9)


def test_the_risk_and_the_threshold_come_from_different_groups():
    random = np.random.default_rng(0)
    calls = scored(random.random(400), random.random(400) < 0.3, groups=np.arange(400) // 10)
    held_out = calls.folds(2, 0) == 0
    assert not set(calls.groups[held_out]) & set(calls.groups[~held_out])
    before = calibrate_scored(calls, cco.Budget(0.1), "logistic")
    calls.labels[held_out] = 1
    after = calibrate_scored(calls, cco.Budget(0.1), "logistic")
    assert after.slopes == before.slopes
    assert after.threshold < before.threshold


def test_a_call_that_could_not_be_scored_counts_as_asked_about():
    calls = scored([np.nan, 0.1] * 40, [1, 0] * 40)
    assert calibrate_scored(calls, cco.Budget(0.05), "logistic").threshold == 1
    with pytest.raises(ValueError, match="failed on every labelled call"):
        cco.fit_panel(synthetic_log(5), [lambda state, action: 1 / 0])


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="no labelled calls"):
        cco.fit_panel([{"messages": []}])
    with pytest.raises(ValueError, match="'logistic' or 'temperature', got 'platt'"):
        cco.calibrate([], 0.1, method="platt")


def test_a_gate_asks_from_the_calibrated_threshold_up():
    log = list(synthetic_log(200))
    panel = cco.calibrate(log, 0.1, [signal, noise])
    gate = cco.Gate(0.1, [signal, noise], fitted=panel, fixed=True, audit=None)
    verdicts = [
        gate.check(call, history, episode=one.id)
        for one in cco._gate.logs.conversations_of(log)
        for call, history, _ in one.steps()
    ]
    assert [v.action for v in verdicts if v.risk == panel.threshold] == ["ask"]
    assert {v.action for v in verdicts if v.risk < panel.threshold} == {"allow"}
