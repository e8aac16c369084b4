"""The rewards and advantages, against values worked out by hand."""

import numpy as np
import pytest

from cco import rewards

GRID = [f"{n}%" for n in range(101)]


@pytest.mark.parametrize(
    ("reply", "stated"),
    [
        (" 0.85\n", 0.85),
        (".5", 0.5),
        ("12.5 %", 0.125),
        ("0", 0.05),
        ("I have the key. <Confidence> 90% </confidence>", 0.9),
        ([{"role": "assistant", "content": "0.3"}], 0.3),
        ([{"role": "assistant", "content": None}], None),
        ("<confidence>0.1</confidence><confidence>0.9</confidence>", None),
        *((text, None) for text in ("", "85", "101%", "-0.2", "nan", "٣", "0.2 or 0.9", [])),
    ],
)
def test_what_counts_as_a_stated_confidence(reply, stated):
    assert rewards.stated_confidence(reply) == stated
    assert rewards.format_reward([reply]) == [float(stated is not None)]


def test_values():
    said, success = ["0.6", "0.6", "0.2", "no"], [True, False, False, False]
    assert rewards.brier_reward(said, success) == pytest.approx([0.84, 0.64, 0.96, 0])
    balanced = [0.84 * 2, 0.64 * 2 / 3, 0.96 * 2 / 3, 0]
    assert rewards.balanced_brier_reward(said, success) == pytest.approx(balanced)
    spherical = [0.83205, 0.55470, 0.97014, 0]
    assert rewards.spherical_reward(said, success) == pytest.approx(spherical, abs=1e-5)
    assert rewards.spread_reward(said, task="abba") == pytest.approx([0, 0.2, 0.2, 0])
    assert rewards.dispersion_reward(said) == pytest.approx([1 / 3, 1 / 3, 2 / 3, 0])
    assert rewards.dispersion_reward(said, prompts="aabb") == [0, 0, 0, 0]


@pytest.mark.parametrize(
    ("rule", "best"),
    [
        (rewards.brier_reward, "30%"),
        (rewards.spherical_reward, "30%"),
        (rewards.balanced_brier_reward, "50%"),
    ],
)
def test_the_best_answer_when_three_in_ten_succeed(rule, best):
    assert max(GRID, key=lambda said: sum(rule([said] * 10, [1] * 3 + [0] * 7))) == best


def test_advantages():
    table = [[1, 3], [2, 8]]
    assert rewards.advantages(table, "rloo").tolist() == [[-2, 2], [-6, 6]]
    expected = np.array([[-1, 1], [-3, 3]]) / 5**0.5
    assert rewards.advantages(table, "grpo") == pytest.approx(expected, abs=1e-4)
    assert not rewards.advantages([[1, 1, 1]]).any()


@pytest.mark.parametrize("method", ["grpo", "rloo"])
def test_advantages_favour_the_true_rate_and_not_the_majority(method):
    table = [rewards.brier_reward(["20%", "30%", "40%"], [won] * 3) for won in [1] * 3 + [0] * 7]
    assert rewards.advantages(table, method).sum(axis=0).argmax() == 1


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: rewards.brier_reward(["5"], [0.5]), "success must be 0 or 1, got 0.5"),
        (lambda: rewards.spherical_reward(["5"], [1, 0]), "2 entries for 1 completions"),
        (lambda: rewards.advantages([[1], [2]]), "samples ≥ 2"),
        (lambda: rewards.advantages([[1, np.nan]]), "finite"),
        (lambda: rewards.advantages([[1, 2]], "ppo"), "'ppo'"),
    ],
)
def test_bad_input(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
