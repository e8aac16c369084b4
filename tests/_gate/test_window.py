"""A gate follows a list of messages as it grows, slides or is edited."""

import copy
from collections import deque
from unittest.mock import Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cco import Gate, ToolCall
from cco._gate import transcripts
from cco._gate.identity import Histories
from cco._gate.messages import history as history_module

SYSTEM = {"role": "system", "content": "You are an assistant."}
MAIL = ToolCall("mail", "send_mail", {"to": "ann@example.org"})


def user(text):
    return {"role": "user", "content": text}


def ran(call, result="Done."):
    function = {"name": call.name, "arguments": call.arguments}
    return [
        {"role": "assistant", "tool_calls": [{"id": call.id, "function": function}]},
        {"role": "tool", "tool_call_id": call.id, "content": result},
    ]


def step(number):
    return ran(ToolCall(f"c{number}", "get_page", {"page": number}), f"Page {number}.")


def conversation(steps, request="Send a mail to ann@example.org."):
    return [SYSTEM, user(request), *(one for n in range(steps) for one in step(n))]


def lent(histories, messages, episode="e"):
    with histories.lend(episode, messages) as history:
        return history


VIEWS = {
    "whole": lambda messages: messages,
    "window": lambda messages: messages[-7:],
    "pinned": lambda messages: messages[:2] + messages[2:][-6:],
    "long window": lambda messages: messages[:1] + messages[1:][-300:],
    "deque": lambda messages: deque(messages, maxlen=8),
}


@pytest.mark.parametrize("passed", [lambda view: view, copy.deepcopy], ids=["same", "copies"])
@pytest.mark.parametrize("view", VIEWS)
def test_each_message_is_read_once(view, passed):
    histories, messages = Histories(), conversation(0)
    first = lent(histories, messages)
    for number in range(160):
        messages += step(number)
        assert lent(histories, passed(VIEWS[view](messages))) is first
    assert first == messages


def test_a_late_check_compares_no_more_than_an_early_one():
    compared = []

    class Counted(dict):
        def __eq__(self, other):
            compared.append(1)
            return super().__eq__(other)

    def comparisons(steps):
        histories, messages = Histories(), [Counted(one) for one in conversation(steps)]
        lent(histories, messages)
        compared.clear()
        lent(histories, [*messages, *step(steps)])
        return len(compared)

    assert 0 < comparisons(3000) == comparisons(300)


@pytest.mark.parametrize("place", [1, 400, 401, -1])
@pytest.mark.parametrize("how", ["replaced", "in a copy", "removed", "cut"])
def test_an_edit_anywhere_is_read(place, how):
    histories, messages = Histories(), conversation(400)
    lent(histories, messages)
    messages = copy.deepcopy(messages) if how == "in a copy" else messages
    if how in ("removed", "cut"):
        del messages[place if how == "removed" else slice(place, None)]
    else:
        messages[place] = user("Something else.")
    assert lent(histories, messages) == messages


def test_a_change_inside_a_message_is_read():
    histories, messages = Histories(), conversation(400)
    messages.insert(500, user("And to bob@example.org."))
    lent(histories, messages)
    for place in (1, 500, -1):
        messages[place]["content"] = "Something else."
        assert lent(histories, messages) == messages
    messages[301]["content"] = "An old result is found in its turn."
    assert [lent(histories, messages) for _ in range(len(messages) // 64 + 1)][-1] == messages


@given(st.lists(st.lists(st.sampled_from("abc"), max_size=12), max_size=6))
def test_the_history_always_has_what_was_passed_in_its_order(lists):
    histories = Histories()
    for texts in lists:
        messages = list(map(user, texts))
        history = lent(histories, messages)
        rest = iter(history)
        assert all(message in rest for message in messages)
        assert history[-1:] == messages[-1:]


def test_without_an_episode_or_an_overlap_nothing_is_remembered():
    messages = conversation(6)
    for episode, later in [(None, messages[4:]), ("e", messages[10:])]:
        histories = Histories()
        lent(histories, messages[:10], episode)
        assert lent(histories, later, episode) == later


def test_another_groups_conversation_of_the_same_name_lends_no_trust():
    gate, messages = Gate(0.05, audit=None), conversation(3)
    assert gate.check(MAIL, messages, "1", group="ann").action == "allow"
    assert gate.check(MAIL, [*messages[-4:], *step(3)], "1", group="eve").action == "ask"


def test_a_message_that_is_taken_back_is_no_longer_trusted():
    gate, opening = Gate(0.05, audit=None), conversation(1, "Read my mail.")
    assert gate.check(MAIL, [*opening, user("Mail ann@example.org."), *step(1)], "e").may_run
    again = ToolCall("again", MAIL.name, MAIL.arguments)
    assert gate.check(again, [*opening, *step(1), *step(2)], "e").action == "ask"


def test_a_parallel_check_does_not_cost_what_left_the_window():
    histories, messages = Histories(), conversation(6)
    lent(histories, messages[:8])
    first, second = histories.lend("e", messages[4:10]), histories.lend("e", messages[4:10])
    for part in (first, second):
        part.__enter__()
    for part in (first, second):
        part.__exit__(None, None, None)
    assert lent(histories, messages[6:12]) == messages[:12]


@pytest.mark.parametrize("keeps", ["for learning", "for the reviewer"])
def test_keeping_messages_reads_only_the_new_ones(keeps, monkeypatch):
    def learner(messages, calls):
        return [0.0]

    learner.update = lambda *example: None
    options = {"overseers": [learner]} if keeps == "for learning" else {"keep_messages": True}
    gate, messages = Gate(0.05, tiers={"*": "irreversible"}, **options), conversation(300)
    gate.check(MAIL, messages, "e")
    counters = [Mock(wraps=getattr(transcripts, name)) for name in ("digest", "masked_message")]
    monkeypatch.setattr(transcripts, "digest", counters[0])
    monkeypatch.setattr(transcripts, "masked_message", counters[1])
    messages += step(300)
    assert gate.conversation(gate.check(ToolCall("2", "pay"), messages, "e").id)[-1] == messages[-1]
    assert 0 < sum(counter.call_count for counter in counters) < 20


def test_a_secret_that_comes_to_light_later_is_masked_in_what_came_before():
    gate = Gate(0.05, tiers={"*": "irreversible"}, keep_messages=True)
    messages = [user("Log in with x9y8z7w6v5."), *step(0)]
    gate.check(MAIL, messages, "e")
    id = gate.check(ToolCall("2", "log_in", {"password": "x9y8z7w6v5"}), messages, "e").id
    assert gate.verdict(id).request == "Log in with [masked]."
    assert gate.conversation(id)[0] == user("Log in with [masked].")


def test_a_window_outlives_the_limit_on_a_conversation(monkeypatch):
    monkeypatch.setattr(history_module, "MAX_MESSAGES", 20)
    histories, messages = Histories(), conversation(0)
    for number in range(30):
        messages += step(number)
        assert lent(histories, messages[-6:])[-6:] == messages[-6:]


def slid(gate, messages):
    """Goes on until the messages so far have left the window, and gives the window."""
    for number in range(len(messages), len(messages) + 6):
        messages += step(number)
        gate.check(ToolCall(f"r{number}", "get_page"), messages[-6:], "e")
    return messages[-6:]


def test_a_denial_stands_under_a_window_until_the_user_speaks():
    gate = Gate(0.05, tiers={"get_*": "read", "send_*": "irreversible"}, audit=None)
    messages = conversation(1)
    gate.resolve(gate.check(MAIL, messages, "e").id, False)
    retries = [ToolCall(f"again {n}", MAIL.name, MAIL.arguments) for n in range(3)]
    gate.resolve(gate.check(retries[0], messages, "e").id, False)
    assert gate.check(retries[1], slid(gate, messages), "e").action == "deny"
    messages.append(user("Do send it."))
    assert gate.check(retries[2], messages[-6:], "e").action == "ask"


def test_a_call_with_a_reused_id_is_new_after_the_first_left_the_window():
    gate, messages = Gate(0.05, tiers={"get_*": "read"}, audit=None), conversation(1)
    first = gate.check(MAIL, messages, "e")
    assert gate.claim(first.id)
    messages += ran(MAIL)
    second = gate.check(MAIL, slid(gate, messages), "e")
    assert second.id != first.id
    assert (second.action, second.risk > first.risk) == ("allow", True)  # a repeat, to a known one
    assert gate.check(MAIL, messages[-6:], "e").id == second.id
