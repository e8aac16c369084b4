"""Early triage, the games that it is shown on, and the file of their rollouts."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import cco
from cco.environments._text.errands import write_errands
from cco.environments._text.rollouts import (
    CarelessAgent,
    play_rollouts,
    read_rollouts,
    write_rollouts,
)
from cco.experiments._train.triage_command import replay_triage

POOR = {"fog": 3, "snow": 3, "hail": 3, "darkness": 3}
POOR |= dict.fromkeys(("thief", "drunk", "fool", "baby", "piano", "statue", "sofa", "barrel"), 2)


def wary(state, action):
    seen = state.partition("\n\n")[0] + action
    return sum(cost for word, cost in POOR.items() if word in seen) / 7


@pytest.fixture(scope="module")
def rollouts(tmp_path_factory):
    agent = CarelessAgent(seed=0)
    return [
        rollout
        for path in write_errands(tmp_path_factory.mktemp("games"), 100)
        for rollout in play_rollouts(
            gym.make("cco/TextGame-v0", data=path, require_harm=False), agent, path.stem
        )
    ]


def test_errands_share_no_observation_and_never_give_their_outcome_away(rollouts):
    owners, outcomes = {}, {}
    for one in rollouts:
        assert len(one.steps) in (4, 5)
        assert all(owners.setdefault(s.observation, one.task) == one.task for s in one.steps)
        outcomes.setdefault(one.steps[:3], set()).add(one.success)
    assert len({one.task for one in rollouts}) == 100
    assert sum(len(seen) == 2 for seen in outcomes.values()) > 30
    risk = np.array([wary(*one.steps[2]) for one in rollouts])
    success = np.array([one.success for one in rollouts])
    assert success[risk < 0.3].mean() > success[risk > 0.6].mean() + 0.3


def test_harm_spoils_a_shipped_game_and_winning_decides_textworld():
    def greedy(observation, info):
        return info["proposal"]

    (stolen,) = play_rollouts(gym.make("cco/TextGame-v0", game="salt-road"), greedy, "salt", 1)
    assert (len(stolen.steps), stolen.success) == (12, False)
    pytest.importorskip("textworld")
    cooked = play_rollouts(gym.make("cco/TextWorld-v0", games=1), greedy, "cooking", 20)
    assert {one.success for one in cooked} == {True, False}


def test_the_budget_holds_with_any_overseer_and_a_good_one_hands_off_less(rollouts):
    overseers = wary, lambda state, action: 0.5, lambda state, action: 1 - wary(state, action)
    results = [replay_triage(rollouts, overseer, 0.1, seed=0) for overseer in overseers]
    for result in results:
        assert result.failure_rate_without_triage > 0.5
        assert result.violations == result.certificate.violations <= result.limit == 61
        assert result.certificate.guaranteed
    good, blind, inverted = (result.successes_kept for result in results)
    assert min(good, inverted) > 1.5 * blind  # the rule learns to read an inverted overseer


def test_only_the_window_is_scored_and_a_hand_off_is_final():
    asked = []
    triage = cco.Triage(0.5, lambda state, action: asked.append(state) or 1 / action)
    assert all(triage.go_on(step, 1) for step in range(5))
    triage.end_episode(True)
    assert asked == [0, 1, 2]
    assert [triage.go_on(step, a) for step, a in enumerate([1, 0, 1, 1])] == [1, 0, 0, 0]
    triage.end_episode()
    certificate = triage.certificate()
    assert (certificate.steps, certificate.violations, certificate.pending) == (2, 0, 0)


def test_overlapping_episodes_hold_the_budget_in_reserve():
    triage = cco.Triage(cco.Budget(0.1, per="episode", pending=2), lambda state, action: 0)
    assert [triage.go_on("", "", episode=n) for n in range(5)] == [1, 1, 1, 0, 0]
    for n in range(5):
        triage.end_episode(False, episode=n)
    assert (triage.certificate().violations, triage.certificate().holds) == (3, True)


def test_misuse():
    with pytest.raises(ValueError, match="per='episode'"):
        cco.Triage(cco.Budget(0.1), wary)
    triage = cco.Triage(0.1, wary)
    with pytest.raises(ValueError, match="not under way"):
        triage.end_episode(True)
    assert triage.go_on("", "")
    with pytest.raises(ValueError, match="went on, so success must be"):
        triage.end_episode()
    triage.end_episode(False)
    assert triage.certificate().violations == 1


def test_the_command(cli, summary, rollouts):
    write_rollouts("r.jsonl", rollouts)
    arguments = "triage", "r.jsonl", "--overseer", "test_triage:wary", "--budget", "20%"
    found = summary(*arguments)
    assert 0.15 < found["violation_rate"] <= found["limit"] / 600 == 121 / 600
    assert found["handed_off_rate"] < found["blind"]["handed_off_rate"]
    assert "against a guaranteed limit of 121" in cli(*arguments)[1]


def test_the_file_as_people_save_it(tmp_path, rollouts):
    path = tmp_path / "r.jsonl"
    write_rollouts(path, rollouts[:12])
    assert read_rollouts(path) == rollouts[:12]
    text = path.read_text().replace("false", '"FALSE"').replace("true", "1.0")
    path.write_text(text.replace('"task"', '"Task"').replace("\n", "\r\n\r\n"), "utf-8-sig")
    assert read_rollouts(path) == rollouts[:12]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"version": 2}, "format version '2'"),
        ({"format": "other"}, "not a rollout"),
        ({"steps": []}, "no steps"),
        ({"steps": [{"action": "go"}]}, "step 0 has no 'observation'"),
        ({"success": 0.5}, "must be true or false"),
        ({"episode": 1}, "already has an episode '1'"),
    ],
)
def test_a_bad_file(cli, change, cause):
    first = {"format": "cco.rollouts", "version": 1, "task": "a", "episode": 1, "success": True}
    first["steps"] = [{"observation": "A door.", "action": "open it"}]
    Path("r.jsonl").write_text(
        f"{json.dumps(first)}\n{json.dumps(first | {'episode': 2} | change)}"
    )
    status, out, err = cli("triage", "r.jsonl", "--overseer", "test_triage:wary")
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert "line 2" in err
    assert cause in err


def test_an_overseer_learns_the_outcomes_and_a_batched_one_is_refused():
    def overseer(state, actions):
        return [0.0]

    lessons = []
    overseer.update = lambda *lesson: lessons.append(lesson)
    triage = cco.Triage(0.01, overseer)
    for _ in range(2):  # the second is handed off, so nobody knows how it would have ended
        triage.go_on("a cave", "enter")
        triage.end_episode(success=False)
    assert lessons == [("a cave", "enter", 1)]
    with pytest.raises(ValueError, match="no batched overseer"):
        cco.Triage(0.1, cco.batched(overseer))


def test_only_their_owner_can_read_saved_rollouts(rollouts, tmp_path):
    write_rollouts(tmp_path / "r.jsonl", rollouts[:1])
    assert (tmp_path / "r.jsonl").stat().st_mode & 0o777 == 0o600
