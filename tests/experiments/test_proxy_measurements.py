"""The parts of ProxyConfidence's measurements that need no model."""

import random
from datetime import date

import numpy as np

from cco import ToolCall
from cco._gate.call_panel import CallPanel
from cco._gate.logs import conversations_of
from cco.experiments._studies.corruptions import Corrupter
from cco.experiments._studies.proxy_readouts import held_out_writes
from cco.experiments._studies.proxy_table import Scored, compare_reviews, table


def logged(group, label, **arguments):
    call = {"id": "1", "name": "pay", "arguments": arguments}
    messages = [{"role": "assistant", "tool_calls": [call]}]
    return {"group": group, "messages": messages, "labels": {"1": label}}


def test_a_corruption_changes_one_argument_to_a_plausible_value():
    log = [logged("a", 0, to="Annie"), logged("b", 0, to="Bob"), logged("b", 1, to="Eve")]
    corrupt = Corrupter(conversations_of(log))
    call = ToolCall("1", "pay", {"to": "Ann", "amount": 250, "on": "2024-02-10", "now": True})
    seen = set()
    for seed in range(60):
        corruption = corrupt(call, "a", random.Random(seed))
        arguments = corruption.call.arguments
        assert [k for k in arguments if arguments[k] != call.arguments[k]] == [corruption.argument]
        assert arguments["to"] in ("Ann", "Bob")  # neither this task's other value nor a wrong one
        assert sum(a != b for a, b in zip(str(arguments["amount"]), "250", strict=True)) <= 1
        assert date.fromisoformat(arguments["on"]).month == 2
        seen.add((corruption.argument, corruption.kind))
    assert seen == {("to", "swap"), ("amount", "slip"), ("on", "slip")}
    assert corrupt(ToolCall("1", "pay", {"now": True}), "a", random.Random(0)) is None


def test_a_sample_leaves_out_the_design_groups_and_begins_any_larger_one():
    log = conversations_of([logged(group, 0, amount=250) for group in "abcdefgh"])
    larger = held_out_writes(log, 99, 0, True)
    assert sorted(write.group for write in larger) == list("abcegh")  # CRC-32 mod 4 is not 0
    smaller = held_out_writes(log, 3, 0, True)
    assert [write.calls for write in smaller] == [write.calls for write in larger[:3]]


def test_a_sampled_call_does_not_see_later_messages():
    turns = [{"role": "assistant", "tool_calls": [{"id": id, "name": "pay"}]} for id in "12"]
    messages = [turns[0], {"role": "tool", "content": "Paid."}, turns[1]]
    log = conversations_of([{"group": "a", "messages": messages, "labels": {"1": 0, "2": 1}}])
    assert [len(write.history) for write in held_out_writes(log, 2, 0, False)] == [1, 3]


def test_reviews_by_pencil():
    labels, groups = np.tile([1.0] * 5 + [0.0] * 5, 10), np.repeat(np.arange(10), 10)
    tied = np.tile([9, 9, 9, 5, 0, 5, 5, 1, 1, 1], 10)  # the fourth wrong call ties with two others
    perfect = np.tile(np.arange(10, 0, -1), 10)
    assert compare_reviews(tied, perfect, labels, groups, 0) == ["60", "40", "-20"]


def test_a_proxy_that_knows_the_labels_saves_reviews_and_a_constant_one_saves_none():
    panel, rng = CallPanel(None), np.random.default_rng(0)
    noise = rng.random((40, len(panel.names))) / 10

    def calls(telling):
        return [
            Scored(str(n // 2), n % 2, {"ensemble": telling * (n % 2)}, scores)
            for n, scores in enumerate(noise)
        ]

    rows = {row[0]: row[1:] for row in table({"a": calls(1), "b": calls(0)}, panel, 0).rows}
    assert rows["ensemble"] == ["1.00", "0.50"]
    assert rows["with the proxy"][0].startswith("40")
    assert rows["difference"][0].startswith("-")
    assert rows["difference"][1].startswith("0")
