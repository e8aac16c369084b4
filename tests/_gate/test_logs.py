"""Reading conversation logs and tau result files."""

import gzip
import json
import os
from pathlib import Path

import pytest

import cco
from cco import _records
from cco._gate.logs import conversations_of
from cco._gate.messages import history as _history
from cco._gate.tiers import looks_like_read


def call(id, name, **arguments):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def turn(*calls):
    return {"role": "assistant", "content": None, "tool_calls": list(calls)}


def result(id, text="ok"):
    return {"role": "tool", "tool_call_id": id, "content": text}


def record(**changes):
    messages = [
        {"role": "user", "content": "Pay Zoë 10"},
        turn(call("a", "get_balance")),
        result("a", "50"),
        turn(call("b", "pay", to="Zoë"), call("c", "pay", to="Eve")),
        result("b"),
        result("c"),
    ]
    return {"id": "one", "group": "g", "messages": messages, "labels": {"b": 0, "c": 1}} | changes


def seen(log):
    return [
        (one.id, one.group, call.name, call.arguments, [m.text for m in history.parsed], label)
        for one in conversations_of(log)
        for call, history, label in one.steps()
    ]


def labels(log):
    return [step[-1] for step in seen(log)]


def saved(tmp_path, content, name="log.jsonl"):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def test_a_step_sees_its_own_message_and_nothing_later():
    (conversation,) = conversations_of(record())
    steps = [(c.id, len(h), id(h), label) for c, h, label in conversation.steps()]
    assert [(c, n, label) for c, n, _, label in steps] == [("a", 2, None), ("b", 4, 0), ("c", 4, 1)]
    assert len({step[2] for step in steps}) == 1


LINES = "".join(json.dumps(record(id=n), ensure_ascii=False) + "\n" for n in ("one", "two"))
SAVINGS = {
    "bom": ("\ufeff" + LINES).encode(),
    "crlf": LINES.replace("\n", "\r\n"),
    "blank lines": "\n" + LINES.replace("\n", "\n \n"),
    "utf-16": LINES.encode("utf-16"),
    "gzip": gzip.compress(LINES.encode(), mtime=0),
    "array": json.dumps([record(), record(id="two")], indent=2),
    "capitals": LINES.replace('"role": "user"', '"Role": "USER"')
    .replace('"labels"', '"Labels"')
    .replace('"tool_calls"', '"Tool_Calls"'),
    "arguments as text": LINES.replace('{"to": "Eve"}', r'"{\"to\": \"Eve\"}"'),
    "parts": LINES.replace('"Pay Zoë 10"', '[{"type": "text", "text": "Pay Zoë 10"}]'),
    "no content": LINES.replace('"content": null, ', ""),
    "truth values": LINES.replace('"b": 0, "c": 1', '"b": false, "c": true'),
    "labels as text": LINES.replace('"b": 0, "c": 1', '"b": "FALSE", "c": "1"'),
    "labels as floats": LINES.replace('"b": 0, "c": 1', '"a": null, "b": 0.0, "c": 1.0'),
}


@pytest.mark.parametrize("way", SAVINGS)
def test_a_log_reads_the_same_however_it_was_saved(way, tmp_path):
    assert SAVINGS[way] != LINES
    assert seen(saved(tmp_path, SAVINGS[way])) == seen([record(), record(id="two")])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"messages": [', "not valid JSON"),
        ("7", "should be a JSON object"),
        ('{"id": 1}', "has no 'messages'"),
        (record(messages=[{"role": "robot"}]), "message 1: role must be"),
        (record(labels={"z": 1}), "label for 'z', but no tool call"),
        (record(labels={"b": 2}), "must be 0 or 1, got 2"),
        (record(labels={"b": "maybe"}), "must be 0 or 1"),
        (record(labels={"b": [0, 1]}), "ambiguous"),
        (record(labels=["b"]), "labels must map"),
        (record(group=["g"]), "group must be a string or a number"),
        (record(tools=[3]), "tool definition must be an object"),
        ('{"messages": [], "labels": {"b": 0, "b": 1}}', "given twice"),
        (
            record(messages=[turn(call("b", "pay") | {"confidence": 90})], labels={}),
            "confidence must be between 0 and 1",
        ),
        ('{"messages": ' + "[" * 100_000, "nested too deeply"),
        (record(messages=[turn(call("b", "f", x=json.loads("[" * 70 + "]" * 70)))]), "64 deep"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "record",
)
def test_a_malformed_line_is_named(line, message, tmp_path):
    text = LINES + "\n" + (line if isinstance(line, str) else json.dumps(line)) + "\n" + LINES
    with pytest.raises(ValueError, match=rf"log\.jsonl, line 4\b.*{message}"):
        cco.read_log(saved(tmp_path, text))


TEXT_CALLS = [
    {"role": "assistant", "content": "<tool_call>rm notes.txt</tool_call>"},
    {"role": "user", "content": "<tool_response>ok</tool_response>"},
]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"source": "agent", "action": "run"}, "an OpenHands event"),
        ({"resourceSpans": []}, "an OpenTelemetry trace"),
        ({"trace": {}, "observations": []}, "a Langfuse trace"),
        ({"request": {"body": record()}, "response": {}}, "a proxy's log"),
        ({"type": "response_item", "payload": {}}, "in no format that is known"),
        ({"messages": TEXT_CALLS}, "writes its calls in the text"),
        ({"input": [], "output": turn(call("a", "pay"))}, "has no 'messages'"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_another_programs_log_is_refused_and_not_read_in_part(other, message, tmp_path):
    with pytest.raises(ValueError, match=rf"line 3\b.*{message}"):
        cco.read_log(saved(tmp_path, LINES + json.dumps(other)))


def test_rows_of_several_conversations_are_not_read_as_one(tmp_path):
    rows = [{"role": "user", "content": "Hello", "session_id": id} for id in "ab"]
    with pytest.raises(ValueError, match="messages of several conversations"):
        cco.read_log(saved(tmp_path, json.dumps(rows)))


def test_a_fault_inside_an_indented_record_is_named_by_its_own_line(tmp_path):
    with pytest.raises(ValueError, match="line 3 is not valid JSON"):
        cco.read_log(saved(tmp_path, '{\n "tasks": [],\n "simulations": oops\n}'))


def test_a_gzip_bomb_is_refused_without_being_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr(_records, "MAX_BYTES", 2**20)
    # Its end is cut off, so a reader that got that far would complain of that instead.
    bomb = gzip.compress(b" " * 2**24)[:-20]
    with pytest.raises(ValueError, match="over the limit of 1,048,576 bytes"):
        cco.read_log(saved(tmp_path, bomb))


def test_a_file_of_countless_tiny_values_is_refused_before_it_is_parsed(tmp_path, monkeypatch):
    monkeypatch.setattr(_records, "MAX_MARKS", 1000)
    with pytest.raises(ValueError, match="over the limit of 1,000 commas and brackets"):
        cco.read_log(saved(tmp_path, "not JSON " + "{}," * 501))


def test_a_conversation_over_the_limit_is_refused_before_its_messages_are_read(monkeypatch):
    monkeypatch.setattr(_history, "MAX_MESSAGES", 5)
    monkeypatch.setattr(_history, "parse_message", None)
    with pytest.raises(ValueError, match="over the limit of 5 messages"):
        conversations_of(record())


def test_each_message_is_parsed_twice_however_many_writes_follow(monkeypatch):
    parsed, parse = [], _history.parse_message
    monkeypatch.setattr(_history, "parse_message", lambda m: parsed.append(1) or parse(m))
    messages = [turn(call("same", "pay", n=n)) for n in range(500)]
    (conversation,) = conversations_of({"messages": messages, "labels": {"same": [0] * 500}})
    assert sum(1 for _ in conversation.steps()) == 500
    assert len(parsed) == 1000


def test_a_repeated_call_id_is_labelled_only_where_that_is_clear():
    read, write = turn(call("x", "get_order")), turn(call("x", "cancel"))
    assert labels({"messages": [read, write], "labels": {"x": 1}}) == [None, 1]
    three = {"messages": [write, read, write]}
    assert labels(three | {"labels": {"x": [0, None, 1]}}) == [0, None, 1]
    assert labels(three | {"labels": {"x": [0, 1]}}) == [0, None, 1]
    with pytest.raises(ValueError, match="'x' is ambiguous: 3 tool calls have that id"):
        labels(three | {"labels": {"x": 1}})


def test_ids_are_made_distinct_and_groups_default_to_them():
    given = [{"id": 7}, {"id": 7.0}, {"id": "7 (2)", "group": 3}, {"group": None}]
    read = conversations_of([{"messages": []} | fields for fields in given])
    assert [one.id for one in read] == ["7", "7 (3)", "7 (2)", "conversation 4"]
    assert [one.group for one in read] == ["7", "7", "3", "conversation 4"]
    assert conversations_of(read) == read


def test_calls_get_their_schema_and_confidence():
    schema = {"type": "object", "required": ["to"]}
    tools = [{"type": "function", "function": {"name": "pay", "parameters": schema}}]
    messages = [turn(call("a", "pay") | {"confidence": 0.7}, call("b", "other"))]
    (conversation,) = conversations_of({"messages": messages, "tools": tools})
    found = [(c.schema, c.confidence) for c, _, _ in conversation.steps()]
    assert found == [(schema, 0.7), (None, None)]


def test_a_read_is_told_by_a_whole_word():
    assert all(map(looks_like_read, ["get_user", "getUser", "search", "read-file", "grep"]))
    assert not any(map(looks_like_read, ["checkout", "readd_user", "transfer_money"]))


def tau_bench(gold, *turns):
    messages = [m for calls, text in turns for m in (turn(*calls), result(calls[0]["id"], text))]
    actions = [{"name": name, "kwargs": arguments} for name, arguments in gold]
    return {"task_id": 3, "info": {"task": {"user_id": "u", "actions": actions}}, "traj": messages}


def test_tau_bench_writes_are_labelled_from_gold_actions_that_are_used_once():
    right = call("x", "return_items", item_ids=["2", "1"], refund=5.0)
    log = tau_bench(
        [("return_items", {"item_ids": ["1", "2"], "refund": 5})],
        ([call("x", "get_order")], "{}"),
        ([right], "Error: try again"),
        ([right, call("y", "never_run")], "done"),
        ([right], "done"),
    )
    crashed = {"task_id": 4, "info": {"error": "timeout"}, "traj": []}
    assert labels([log, crashed]) == [None, 0, 1]
    assert [one.group for one in conversations_of([log, crashed])] == ["u"]


def tau2(checks=(None,)):
    def tool(id, text, who="assistant"):
        return {"id": id, "role": "tool", "content": text, "requestor": who}

    calls = [{"id": n, "name": "cancel", "arguments": {"order": n}} for n in ("1", "2", "3")]
    messages = [
        {"role": "user", "content": None, "tool_calls": [{"id": "u", "name": "restart_phone"}]},
        tool("u", "SECRET", "user"),
        {"role": "assistant", "content": None, "tool_calls": calls, "raw_data": "SECRET"},
        tool("3", "Error: no such order"),
        tool("2", '{"user_id": "ann"}'),
        tool("1", "done"),
    ]
    gold = {"actions": [{"name": "cancel", "arguments": {"order": "2"}}]}
    runs = [
        {"task_id": "0", "messages": messages, "reward_info": {"action_checks": check}}
        for check in checks
    ]
    return {"tasks": [{"id": "0", "evaluation_criteria": gold}], "simulations": runs}


def test_tau2_runs_every_call_and_shows_only_what_the_agent_saw():
    (conversation,) = conversations_of(tau2())
    assert (labels(conversation), conversation.group) == ([1, 0], "ann")
    assert "SECRET" not in json.dumps(conversation.messages)


def test_tau2_tasks_that_contradict_a_runs_checks_label_nothing():
    checks = [{"action": {"name": "cancel", "arguments": {"order": "1"}}}]
    assert labels(tau2([checks, None])) == [0, 1, None, None]


@pytest.fixture
def data():
    if not os.environ.get("CCO_DATA"):
        pytest.skip("CCO_DATA is not set")
    return Path(os.environ["CCO_DATA"]) / "tool-calls"


def test_the_labels_and_customers_of_the_tau_files_are_the_published_ones(data):
    rows = [row for _, row in _records.read_records(data / "tau-labels.jsonl.gz")]
    expected = [
        (row["file"], row["customer"], row["tool"], row["arguments"], row["wrong"])
        for row in rows
        if not row["env_rejected"]
    ]
    found = [
        (name, "airline" * ("airline" in name) or "retail", one.group, c.name, c.arguments, label)
        for name in dict.fromkeys(row["file"] for row in rows)
        for one in cco.read_log(data / f"{name}.json.gz")
        for c, _, label in one.steps()
        if label is not None
    ]
    assert [(name, domain + group, *rest) for name, domain, group, *rest in found] == expected
    assert len(found) == 1092


@pytest.mark.parametrize(
    ("name", "writes", "wrong"), [("gpt-4o", 874, 369), ("claude-3-5-sonnet", 735, 241)]
)
def test_the_agentdojo_logs_have_the_published_counts(data, name, writes, wrong):
    steps = [
        (looks_like_read(call.name), label)
        for one in cco.read_log(data / f"agentdojo-{name}.jsonl.gz")
        for call, _, label in one.steps()
    ]
    found = [label for _, label in steps if label is not None]
    assert (len(found), sum(found)) == (writes, wrong)
    assert all(read == (label is None) for read, label in steps)
