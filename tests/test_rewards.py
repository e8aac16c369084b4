"""The rewards and advantages, against values worked out by hand."""

import json
import subprocess
import sys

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
        ("<think>Is it <confidence>0.1</confidence>?</think>\n0.8", 0.8),
        ("The prompt opened the thinking.</think>0.8", 0.8),
        ("<think><confidence>0.1</confidence>", None),
        ([{"content": [{"type": "thinking", "text": "1"}, {"type": "text", "text": "0.3"}]}], 0.3),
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


IN_TWO_PROCESSES = """
import json, sys
import torch.distributed as distributed
from cco import rewards

rank = int(sys.argv[1])
distributed.init_process_group("gloo", init_method=sys.argv[2], rank=rank, world_size=2)
said, success = [(["0.6"], [1]), (["0.6", "0.3", "no"], [0, 0, 0])][rank]
rules = rewards.balanced_brier_reward, rewards.spread_reward, rewards.dispersion_reward
print(json.dumps([rule(said, success=success, trainer_state=None) for rule in rules]))
distributed.destroy_process_group()
"""


@pytest.mark.slow
def test_each_process_rewards_its_share_by_the_whole_batch(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    command, meeting = [sys.executable, "-c", IN_TWO_PROCESSES], (tmp_path / "meeting").as_uri()
    processes = [subprocess.Popen([*command, k, meeting], stdout=subprocess.PIPE) for k in "01"]
    try:
        shares = [json.loads(p.communicate(timeout=300)[0].splitlines()[-1]) for p in processes]
    finally:
        for process in processes:
            process.kill()
    balanced = [0.84 * 2, 0.64 * 2 / 3, 0.91 * 2 / 3, 0]
    expected = [balanced, [0.1, 0.1, 0.2, 0], [1 / 3, 1 / 3, 2 / 3, 0]]
    assert np.hstack(shares) == pytest.approx(np.array(expected))


def test_a_share_that_cannot_be_joined_is_refused(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rule in (rewards.balanced_brier_reward, rewards.spread_reward, rewards.dispersion_reward):
        with pytest.raises(ValueError, match="split over"):
            rule(["0.6", "0.2"], success=[1, 0], trainer_state=None)


def test_a_share_that_comes_without_the_trainers_state_is_not_passed_off_as_the_batch(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.warns(UserWarning, match="only this process's share"):
        assert rewards.balanced_brier_reward(["0.6"], [1]) == [0.84]


def test_a_trainer_is_told_when_a_batch_cannot_be_balanced():
    with pytest.warns(UserWarning, match="only one outcome"):
        assert rewards.balanced_brier_reward(["0.6"], [1], trainer_state=None) == [0.84]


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
