"""What `cco train` learns from, and the baselines beside it. None of it needs a model."""

import json
import re

import pytest

from cco.environments._text.rollouts import Rollout, Step
from cco.experiments._cli.train import train
from cco.experiments._train.baselines import baseline_tables
from cco.experiments._train.options import Options
from cco.experiments._train.recordings import read_recorded
from cco.experiments._train.tasks import Tasks
from cco.experiments._train.triage_command import blind_overseer, gain_over_blind

CALL = {"id": "1", "function": {"name": "refund", "arguments": '{"order": "W12345", "items": 2}'}}
MESSAGES = [
    {"role": "system", "content": "A long policy."},
    {"role": "assistant", "content": "How can I help?"},
    {"role": "user", "content": "A refund,\n> please."},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "1", "content": "x" * 99},
    {"role": "assistant", "content": "Done."},
    {"role": "user", "content": "That was the wrong order."},
]


def recorded(tmp_path, *records):
    path = tmp_path / "log.jsonl"
    path.write_text("\n".join(map(json.dumps, records)))
    return read_recorded(path)


def options(**given):
    names = train.__code__.co_varnames[: train.__code__.co_argcount]
    return Options.parse(**dict(zip(names, train.__defaults__, strict=True)) | given)


def test_a_step_holds_the_past_and_nothing_later(tmp_path):
    record = {"id": "a", "group": "ann", "Success": "FALSE", "messages": MESSAGES}
    request, call = "User: A refund, > please.", 'refund("W#", 2)'
    steps = Step(request, call), Step(f"{request}\n> {call}\nTool: {'x' * 40}", "Done.")
    assert recorded(tmp_path, record) == [Rollout("ann", "a", steps, False)]


def test_a_conversation_without_an_outcome_is_left_out_aloud(tmp_path, caplog):
    records = [{"messages": MESSAGES, "success": given} for given in (1, None, 0.5, [True])]
    assert [one.success for one in recorded(tmp_path, *records)] == [True]
    assert "Left out 3 of 4 conversations" in caplog.text
    with pytest.raises(ValueError, match='Give each record "success"'):
        recorded(tmp_path, {"messages": MESSAGES})


@pytest.mark.parametrize(("items", "success"), [([2], True), ([3], False), ([2, 3], False)])
def test_tau_bench_is_judged_by_its_gold_writes_and_not_its_reward(tmp_path, items, success):
    gold = [{"name": "refund", "kwargs": {"order": "W12345", "items": n}} for n in items]
    task = {"user_id": "ann", "actions": [*gold, {"name": "get_order", "kwargs": {}}]}
    record = {"task_id": 0, "reward": not success, "traj": MESSAGES, "info": {"task": task}}
    (one,) = recorded(tmp_path, record)
    assert (one.task, one.success) == ("ann", success)


def test_a_customer_of_several_files_is_on_one_side_of_the_split(tmp_path):
    for name in "ab":
        records = [{"group": n, "success": n % 2, "messages": MESSAGES} for n in range(7)]
        (tmp_path / f"{name}.json").write_text(json.dumps(records))
    tasks = Tasks(options(rollouts=tmp_path), lambda share: None)
    held_out = {one.task for one in tasks.held_out}
    assert (len(held_out), len(tasks.held_out)) == (3, 6)
    assert held_out.isdisjoint(one.task for group in tasks.training for one in group)


def test_without_groups_the_same_request_is_the_same_task(tmp_path, caplog):
    def record(number, request):
        hello, asked = ({"role": "user", "content": text} for text in ("Hi.", request))
        return {"id": number, "success": True, "messages": [hello, MESSAGES[1], asked]}

    records = map(record, range(4), ["Cancel my order.", "Find my order of last week."] * 2)
    assert [one.task for one in recorded(tmp_path, *records)] == ["0", "1", "0", "1"]
    assert "4 conversations have no 'group'" in caplog.text


def test_rollouts_that_all_end_alike_get_a_warning(tmp_path, caplog):
    recorded(tmp_path, *({"group": n, "success": False, "messages": MESSAGES} for n in "ab"))
    Tasks(options(rollouts=tmp_path), lambda share: None)
    assert "Every training rollout has the same outcome" in caplog.text


@pytest.mark.slow
def test_textworld_shows_its_recipe_and_the_default_agent_sometimes_wins():
    pytest.importorskip("textworld")
    tasks = Tasks(options(games="textworld", tasks=2, online=True, epochs=9), lambda share: None)
    played = [one for groups in tasks.updates() for one in groups[0]]
    assert {one.success for one in played} == {True, False}
    (recipe,) = {step.observation.partition("\n")[0] for one in played for step in one.steps}
    assert re.fullmatch(r"Recipe: (\w+ the [\w ]+, )+prepare meal\.", recipe)


def weather(words, outcomes):
    return [
        Rollout(str(n), "1", (Step(word, "walk"),) * (1 if won else 3), won)
        for n, (word, won) in enumerate(zip(words, outcomes, strict=True))
    ]


def test_the_baselines_learn_from_the_training_tasks_alone():
    training = weather(["sun", "fog"] * 9, [True, False] * 9)
    tables = baseline_tables(training, weather(["sun", "fog"], [False, True]))
    words, depth = (tables[name]["confidence"].tolist() for name in ("words", "depth"))
    assert words[0] > 0.5 > words[-1]
    assert depth[0] == depth[3] > depth[1] > depth[2]
    assert baseline_tables(training[:1], training[1:2])["words"]["confidence"].tolist() == [1] * 3


@pytest.mark.slow
def test_only_an_overseer_that_sees_gains_over_a_blind_one():
    rollouts = weather(["sun", "fog"] * 40, [True, False] * 40)
    seeing = gain_over_blind(rollouts, lambda state, action: float(state == "fog"), 0.1, seed=0)
    assert 0 < seeing["interval"][0] < seeing["value"] < seeing["interval"][1]
    assert gain_over_blind(rollouts[:9], blind_overseer, 0.1, 0) == {"value": 0, "interval": None}
