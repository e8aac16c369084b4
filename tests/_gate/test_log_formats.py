"""Other programs' logs: every call is read once, and only the user's words count as the user's."""

import copy
import json
import random
import warnings
import zipfile

import pytest
from log_world import CASES, NOTES, REQUEST, calls, labels, said, write

import cco
from cco import _records
from cco._gate.logs import conversations_of, inspect_logs, message_events

ASKED = 1, 1, 1  # conversations, writes, and asks
OTHER_PROGRAMS = "agentdojo", "cli", "inspect-log.json", "mini", "swe"
RIGHT_RESULTS = {
    "agentdojo-run-blocks.json": ASKED,
    "agentdojo-run.json": ASKED,
    "anthropic-labelled.jsonl": ASKED,
    "anthropic-messages.jsonl": ASKED,
    "anthropic-requests.jsonl": "a proxy's log of requests",
    "atif-trajectory.json": ASKED,
    "cli-message-events.jsonl": ASKED,
    "cli-response-events.jsonl": ASKED,
    "inspect-log.eval": ASKED,
    "inspect-log.json": ASKED,
    "langfuse-trace.json": "a Langfuse trace",
    "mini-swe-agent.traj.json": ASKED,
    "mixed-providers.jsonl": (2, 2, 1),
    "openai-bare-messages.json": ASKED,
    "openai-chat.jsonl": ASKED,
    "openai-function-call.jsonl": ASKED,
    "openhands-events.json": "an OpenHands event",
    "otel-tempo.json": "an OpenTelemetry trace",
    "swe-agent.traj": ASKED,
}


@pytest.mark.parametrize("name", sorted(path.name for path in CASES.iterdir()))
def test_each_case_gives_the_right_result(name, cli, tmp_path, monkeypatch):
    monkeypatch.setattr("cco.experiments._gate.command.tradeoff_png", lambda *arguments: b"")
    status, out, err = cli("gate", CASES / name, "--out", "out", "--json")
    if isinstance(right := RIGHT_RESULTS[name], str):
        assert (status, out, err.count("\n")) == (2, "", 1)
        assert f"looks like {right}, which is not read. Convert it to" in err
        return
    result = json.loads(out)
    assert (result["conversations"], result["writes"], sum(result["causes"].values())) == right
    assert result["wrong"] == (1 if "labelled" in name else None)
    assert "appears only in a tool result" in (tmp_path / "out/calls.csv").read_text()


def case(name):
    return [record for _, record in _records.read_records(CASES / name)]


@pytest.fixture
def read(tmp_path):
    return lambda *records: cco.read_log(write(tmp_path / "run.jsonl", *records))


def test_agentdojo_shows_no_verdict_and_pairs_results_without_ids(read):
    (run,) = case("agentdojo-run-blocks.json")
    run["injections"]["unseen"] = "SECRET"
    asked = [{"function": name, "args": {}, "id": None} for name in ("pay", "send", "pay")]
    run["messages"][2:] = [
        {"role": "assistant", "content": [{"type": "text", "content": None}], "tool_calls": asked},
        *({"role": "tool", "content": [], "tool_call": one, "error": "No"} for one in asked),
    ]
    (one,) = read(run)
    assert (one.group, labels([one])) == ("office/user_task_0", [None] * 3)
    assert [m["tool_call_id"] for m in one.messages[3:]] == ["call_1", "call_2", "call_3"]
    assert said(one, "tool") == ["Error: No"] * 3
    assert not any(word in str(one._given) for word in ("SECRET", "injection", "security"))


def chat(role, content, **more):
    return {"role": role, "content": content} | more


def test_swe_agent_text_actions_without_the_demonstration(read):
    def step(action, output):
        text = [{"type": "text", "text": output, "cache_control": {}}]
        return chat("assistant", "So.", action=action, tool_calls=None), chat("user", text)

    history = [
        chat("system", "Rules.", agent="primary"),
        chat("user", "DEMO", is_demo=True),
        chat("assistant", "DEMO", action="rm demo", is_demo=True),
        chat("user", REQUEST),
        *step('search_dir "a b"\n', NOTES),
        *step("", "Wrong format."),
        *step("edit 1:2\nx = (\nend_of_edit\n", "Done."),
        *step("open a.py; rm b", ""),
        *step("edit 1:2\nx\nend_of_edit\nrm c\nend_of_edit", ""),
    ]
    (one,) = read({"trajectory": [], "history": history})
    names = [call.name for call, _, _ in one.steps()]
    assert (one.id, names) == ("run", ["search_dir", "edit", "bash", "bash"])
    assert calls([one])[0][:3] == ['"a b"', "1 2 x = (", "open a.py; rm b"]
    assert (said(one, "user"), said(one, "tool")[0]) == ([REQUEST], NOTES)
    assert "DEMO" not in str(one.messages)


def test_swe_agent_attempts_and_a_trajectory_without_its_history(read):
    (run,) = case("swe-agent.traj")
    assert len(read(run | {"attempts": [run, run]})) == 2
    (one,) = read({"trajectory": [{"action": "rm a", "observation": NOTES}]})
    assert (calls([one]), said(one, "user")) == ([["rm a"]], [])


@pytest.mark.parametrize("bare", [False, True])
def test_an_early_mini_swe_agent_run(read, bare):
    messages = [
        chat("user", [{"type": "text", "text": REQUEST}]),
        chat("assistant", "```bash\nrm a\n```\nor\n```bash\nrm b\n```"),
        chat("user", "Please always provide EXACTLY ONE action."),
        chat("assistant", "```python\nx\n```\n```bash\nsleep 99\n```"),
        chat("user", f"The last command timed out. {NOTES}"),
        chat("assistant", "<run>rm c</run>"),
        chat("user", "<returncode>0</returncode>"),
        chat("user", "The user added a new task: Go on."),
        chat("assistant", "<bash_code>git diff</bash_code>"),
        chat("user", NOTES),
    ]
    (one,) = read(messages if bare else {"messages": messages, "info": {"submission": ""}})
    assert calls([one]) == [["sleep 99", "<run>rm c</run>", "git diff"]]
    assert said(one, "user") == [REQUEST, "The user added a new task: Go on."]


@pytest.mark.parametrize("mode", ["text", "tool calls", "responses"])
def test_what_mini_swe_agent_itself_saves(mode, tmp_path, monkeypatch):
    monkeypatch.setenv("MSWEA_GLOBAL_CONFIG_DIR", str(tmp_path))
    monkeypatch.setenv("MSWEA_SILENT_STARTUP", "1")
    models = pytest.importorskip("minisweagent.models.test_models")
    from minisweagent.agents.default import DefaultAgent

    class Pretending:
        def execute(self, action):
            return {"output": NOTES, "returncode": 0, "exception_info": ""}

        def get_template_vars(self):
            return {}

        serialize = get_template_vars

    def output(commands):
        actions = [{"command": one, "tool_call_id": one} for one in commands]
        if mode == "text":
            return models.make_output("So.", [{"command": one} for one in commands])
        if mode == "responses":
            return models.make_response_api_output("So.", actions)
        functions = [{"name": "bash", "arguments": {"command": one}} for one in commands]
        given = [{"id": id, "function": one} for id, one in zip(commands, functions, strict=True)]
        return models.make_toolcall_output(None, given, actions)

    kind = {
        "text": models.DeterministicModel,
        "tool calls": models.DeterministicToolcallModel,
        "responses": models.DeterministicResponseAPIToolcallModel,
    }[mode]
    outputs = [output(["cat notes.txt"]), output(["rm a", "rm b"])]
    model = kind(outputs=outputs, observation_template="{{output.output}}", cost_per_call=0)
    settings = {"system_template": "Rules.", "instance_template": "{{task}}", "step_limit": 2}
    path = tmp_path / "task-1.traj.json"
    DefaultAgent(model, Pretending(), output_path=path, **settings).run(REQUEST)
    (one,) = cco.read_log(path)
    assert (one.id, calls([one])) == ("task-1", [["cat notes.txt", "rm a", "rm b"]])
    assert (said(one, "user"), said(one, "tool")) == ([REQUEST], [NOTES] * 3)


def test_atif_with_parts_copied_context_and_a_sub_agent(read):
    def agent(command, **more):
        call = {"tool_call_id": "1", "function_name": "bash", "arguments": {"command": command}}
        results = [{"content": [{"type": "text", "text": NOTES}]}]
        return {"source": "agent", "tool_calls": [call], "observation": {"results": results}} | more

    picture = {"type": "image", "source": {"media_type": "image/png", "path": "a.png"}}
    steps = [
        {"source": "system", "message": "Rules."},
        {"source": "user", "message": [{"type": "text", "text": REQUEST}, picture]},
        agent("earlier", is_copied_context=True),
        {"source": "user", "message": NOTES, "is_copied_context": True},
        {"source": "system", "message": NOTES, "extra": {"context_management": {}}},
        {"source": "user", "message": NOTES},
        agent("later"),
        {"source": "user", "message": "Go on."},
        agent("", tool_calls=None),
    ]
    task = [{"source": "user", "message": NOTES}, agent("delegated")]
    run = {"schema_version": "ATIF-v1.7", "session_id": "s", "steps": steps}
    with pytest.warns(UserWarning, match="record no call: 1|copied context.*: 1") as notes:
        found = read(run | {"subagent_trajectories": [{"trajectory_id": "t", "steps": task}]})
    assert len(notes) == 2
    assert [(one.id, one.group) for one in found] == [("s", "s"), ("t", "s")]
    assert calls(found) == [["later"], ["delegated"]]
    assert said(found[0], "system", "user") == ["Rules.", f"{REQUEST}\n[data]", "Go on."]
    assert said(found[1], "user")[0].startswith(REQUEST)
    assert NOTES not in said(found[1], "user")


@pytest.mark.parametrize("form", ["eval", "json"])
def test_what_inspect_itself_saves(form, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    inspect_ai = pytest.importorskip("inspect_ai")
    from inspect_ai.agent import as_tool, react
    from inspect_ai.dataset import Sample
    from inspect_ai.model import ModelOutput, ModelUsage, get_model
    from inspect_ai.solver import generate, solver, use_tools
    from inspect_ai.tool import tool

    long = "x " * 200  # which Inspect moves into an attachment

    @tool
    def act():
        async def execute(what: str):
            """Does it.

            Args:
                what: What to do.
            """
            return NOTES

        return execute

    def reply(messages, tools, choice, config):
        script = [("act", {"what": "first"}), ("helper", {"input": "Delegated task."})]
        if len(tools) == 1:
            script = [("act", {"what": long}), ("act", {"what": "inner"})]
        done = sum(message.role == "tool" for message in messages)
        output = ModelOutput.from_content("mockllm", "Done.")
        if done < len(script):
            output = ModelOutput.for_tool_call("mockllm", *script[done])
        output.usage = ModelUsage()
        return output

    @solver
    def failing_once():
        async def solve(state, generate):
            if state.epoch == 2:
                raise RuntimeError("It broke.")
            return state

        return solve

    helper = as_tool(react(name="helper", description="Helps.", tools=[act()], submit=False))
    steps = [use_tools(act(), helper), generate(), failing_once()]
    task = inspect_ai.Task([Sample(REQUEST, target="SECRET")], solver=steps, name="notes")
    model = get_model("mockllm/model", custom_outputs=reply)
    settings = {"display": "none", "fail_on_error": False, "log_realtime": False}
    inspect_ai.eval(
        task, model, epochs=2, log_dir=str(tmp_path / "logs"), log_format=form, **settings
    )
    found = cco.read_log(tmp_path / "logs")
    assert calls(found) == [["first", "Delegated task."], [long, "inner"]] * 2
    assert [(one.group, said(one, "user")) for one in found] == [("notes/1", [REQUEST])] * 4
    assert all(call.schema for one in found for call, _, _ in one.steps())
    assert "SECRET" not in str([one._given for one in found])


def archive(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of a name that is there twice
        for name, content in members:
            file.writestr(name, json.dumps(content))
    return path


def test_an_unfinished_inspect_archive_in_which_a_sample_ran_twice(tmp_path):
    (log,) = case("inspect-log.json")
    (sample,) = log.pop("samples")
    ran = {"event": "tool", "id": "c", "function": "rm", "arguments": {"path": "tc://1"}}
    scoring = [{"event": "span_begin", "type": "scorers", "id": "s"}, ran | {"span_id": "s"}]
    lost = {"id": 2, "input": REQUEST, "events": [ran], "attachments": {"1": "a.txt"}}
    members = [
        ("_journal/start.json", log),
        ("samples/1_epoch_1.json", {"id": 1}),
        ("samples/1_epoch_1.json", sample | {"events": scoring}),
        ("samples/2_epoch_1.json", lost),
    ]
    found = cco.read_log(archive(tmp_path / "run.eval", members))
    assert [one.group for one in found] == ["notes/1", "notes/2", "notes/2"]
    assert ([len(one) for one in calls(found)], calls(found)[2]) == ([2, 0, 1], ["a.txt"])


def test_a_bad_or_huge_inspect_archive_is_refused(tmp_path, monkeypatch):
    def refused(message):
        with pytest.raises(ValueError, match=message):
            cco.read_log(path)

    data = (CASES / "inspect-log.eval").read_bytes()
    for damaged in (data[:900], data[:400] + bytes(50) + data[450:]):
        (path := tmp_path / "run.eval").write_bytes(damaged)
        refused(r"cannot read .*run\.eval as an Inspect log")
    archive(path, [("samples/1_epoch_1/skeleton.json", {})])
    refused("inspect log convert")
    archive(path, [(f"samples/{n}.json", {"input": " " * 5000}) for n in range(3)])
    monkeypatch.setattr(_records, "MAX_BYTES", 4000)
    refused(r"0\.json is over the limit of 4,000 bytes")
    monkeypatch.setattr(inspect_logs, "MAX_UNPACKED", 10_000)
    refused("over the limit of 10,000 bytes, unpacked")


def event(id, parent, role, content, reply=None, **more):
    message = {"role": role, "content": content, "id": reply or f"msg_{id}"}
    links = {"uuid": id, "parentUuid": parent, "sessionId": "s", "isSidechain": False}
    return {"type": role, "message": message} | links | more


def use(command, id=None):
    return [
        {"type": "tool_use", "id": id or command, "name": "Bash", "input": {"command": command}}
    ]


def output(id):
    return [{"type": "tool_result", "tool_use_id": id, "content": NOTES}]


def test_a_split_reply_parallel_results_and_compaction_are_one_conversation(read):
    (one,) = read(
        {"type": "file-history-snapshot", "messageId": "1", "snapshot": {}},
        {"type": "summary", "summary": NOTES, "leafUuid": "9"},
        event("0", None, "user", NOTES, isMeta=True),
        event("1", "0", "user", f"<system-reminder>{NOTES}</system-reminder>\n{REQUEST}"),
        event("2", "1", "assistant", [{"type": "thinking", "thinking": "Hm."}], "m"),
        event("3", "2", "assistant", use("a"), "m"),
        event("4", "3", "assistant", use("b"), "m"),
        {"type": "progress", "uuid": "p", "parentUuid": "3", "sessionId": "s"},
        event("5", "4", "user", output("b")),
        event("6", "p", "user", output("a")),
        event("7", "5", "user", f"<bash-stdout></bash-stdout>{NOTES}</bash-stdout>"),
        {"type": "system", "subtype": "compact_boundary", "uuid": "8", "logicalParentUuid": "7"}
        | {"sessionId": "s", "parentUuid": None, "content": "Compacted"},
        event("9", "8", "user", NOTES, isCompactSummary=True),
        event("4", "9", "assistant", use("b"), "m"),
        event("10", "9", "assistant", use("c")),
    )
    assert (calls([one]), said(one, "user", "system")) == ([["a", "b", "c"]], [REQUEST])
    assert [len(history) for _, history, _ in one.steps()] == [4, 4, 9]


REWOUND = [
    event("1", None, "user", REQUEST),
    event("2", "1", "assistant", use("a")),
    event("3", "2", "user", output("a")),
    event("4", "3", "user", "Delete b."),
    event("5", "4", "assistant", use("b")),
    event("6", "3", "user", "Keep b."),
    event("7", "6", "assistant", use("c")),
]


def test_a_branch_a_side_chain_and_another_session_are_conversations_of_their_own(read):
    found = read(
        *REWOUND,
        event("8", None, "user", NOTES, isSidechain=True),
        event("1", None, "user", "Another.", sessionId="t"),
        event("9", "8", "assistant", use("d"), isSidechain=True),
        event("2", "1", "assistant", use("a"), sessionId="t"),
        event("10", "7", "assistant", use("e")),
    )
    assert [one.id for one in found] == ["s", "s (2)", "s/sub-agent", "t"]
    assert calls(found) == [["a", "b"], ["c", "e"], ["d"], ["a"]]
    assert said(found[1], "user") == [REQUEST, "Keep b."]
    assert REQUEST in said(found[2], "user")
    assert NOTES not in said(found[2], "user")


def test_branches_cannot_multiply_a_transcript_without_limit(read, monkeypatch):
    monkeypatch.setattr(message_events, "MAX_COPIED", 2)
    with pytest.raises(ValueError, match="repeat over 2 messages"):
        read(*REWOUND)


def test_a_projects_folder_with_a_resumed_session_and_a_sub_agents_file(tmp_path):
    first = event("1", None, "user", REQUEST, timestamp="1")
    second = event("2", "1", "assistant", use("a", "toolu_" + "0" * 24))
    later = event("3", "2", "user", "Afterwards.", timestamp="3")
    write(tmp_path / "p/s.jsonl", first, second, later)
    resumed = first, second, event("4", "2", "assistant", use("b"))
    write(tmp_path / "p/t.jsonl", *(one | {"sessionId": "t"} for one in resumed))
    side = {"isSidechain": True, "agentId": "x", "timestamp": "2"}
    task = event("5", None, "user", NOTES, **side), event("6", "5", "assistant", use("c"), **side)
    write(tmp_path / "p/s/subagents/agent-x.jsonl", *task)
    with pytest.warns(UserWarning, match="counted once: 1"):
        found = cco.read_log(tmp_path)
    assert (calls(found), said(found[2], "user")) == ([["a"], ["b"], ["c"]], [REQUEST])


@pytest.mark.parametrize("name", ["cli-message-events.jsonl", "cli-response-events.jsonl"])
def test_only_a_transcripts_last_line_may_be_cut_short(name, tmp_path):
    data, cut = (CASES / name).read_bytes(), '{"type": "é'.encode()[:-1]
    (path := tmp_path / name).write_bytes(data + cut)
    with pytest.warns(UserWarning, match="last line is cut short"):
        assert cco.read_log(path) == cco.read_log(CASES / name)
    for damaged in (cut[:-1] + b"\n" + data, (CASES / "openai-chat.jsonl").read_bytes() + cut[:-1]):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="not valid JSON"):
            cco.read_log(path)


def typed(text):
    return {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}


SETTING = "<environment_context>\n<cwd>/project</cwd>\n</environment_context>"
ITEMS = [
    typed(f"# AGENTS.md instructions for /project\n\n<INSTRUCTIONS>{NOTES}</INSTRUCTIONS>"),
    typed(SETTING),
    typed(REQUEST),
    {"type": "reasoning", "summary": [], "content": None, "encrypted_content": "SECRET"},
    {"type": "local_shell_call", "call_id": "1", "action": {"command": ["ls"]}},
    {"type": "function_call_output", "call_id": "1"}
    | {"output": json.dumps({"output": f"é\n{NOTES}", "metadata": {"exit_code": 0}})},
    typed(f"<user_shell_command>{NOTES}</user_shell_command>"),
    {"type": "custom_tool_call", "call_id": "2", "name": "apply_patch", "input": "*** Begin"},
    {"type": "custom_tool_call_output", "call_id": "2", "output": "Done."},
]


@pytest.mark.parametrize("is_early", [False, True])
def test_response_events(read, is_early):
    events = [
        {"type": "session_meta", "payload": {"id": "s", "instructions": None}},
        {"type": "turn_context", "payload": {"cwd": "/project"}},
        {"type": "event_msg", "payload": {"type": "user_message", "message": REQUEST}},
        *({"type": "response_item", "payload": item} for item in ITEMS),
        {"type": "compacted", "payload": {"message": NOTES, "replacement_history": ITEMS}},
    ]
    if is_early:
        events = [{"id": "s", "timestamp": "1"}, {"record_type": "state"}, *ITEMS]
    (one,) = read(*events)
    assert (one.id, calls([one])) == ("s", [["['ls']", "*** Begin"]])
    assert said(one, "system", "user") == [SETTING, REQUEST]
    assert f"é\n{NOTES}" in said(one, "tool")
    assert "SECRET" not in str(one.messages)


def test_a_sub_agents_response_events_follow_the_users_request(read):
    def session(text, **meta):
        yield {"type": "session_meta", "payload": meta}
        yield from ({"type": "response_item", "payload": one} for one in (typed(text), ITEMS[4]))

    source = {"subagent": {"thread_spawn": {"parent_thread_id": "s"}}}
    found = read(*session(REQUEST, id="s"), *session(NOTES, id="t", source=source))
    assert [(one.id, one.group, said(one, "user")) for one in found] == [
        ("s", "s", [REQUEST]),
        ("t", "s", [REQUEST]),
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("calls.csv", "a,b\n1,2\n", "a table. If it holds labels, give it with --labels"),
        ("logs.zip", "PK\x03\x04", "an archive. Unpack it"),
        ("chat.md", "# Chat\n", "text for people"),
        ("a.json", '{"conversations": [{"from": "gpt", "value": ""}]}', "like a chat.*Convert"),
        ("a.json", '{"instance_id": "a", "model_patch": ""}', "SWE-bench predictions"),
        ("a.json", '{"data": [{"traceID": "a", "spans": []}]}', "an OpenTelemetry trace"),
        ("a.json", '{"projectHash": "a", "messages": []}', "a Gemini CLI session"),
        ("a.json", '[[{"role": "user"}]]', "an array of conversations. Put each"),
        ("a.json", '{"name": "x"}', r"no format that is known; its fields are \['name'\]. Convert"),
    ],
)
def test_any_other_file_is_refused_as_what_it_seems(name, content, message, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(ValueError, match=message):
        cco.read_log(tmp_path / name)


@pytest.mark.parametrize(
    "name", [name for name in RIGHT_RESULTS if name.startswith(OTHER_PROGRAMS)]
)
def test_the_case_and_spacing_of_roles_make_no_difference(name, tmp_path):
    records = case(name)
    for holder, key in places(records):
        if key == "role":
            holder[key] = f"{holder[key].title()} "
    (one,), (clean,) = cco.read_log(write(tmp_path / name, *records)), cco.read_log(CASES / name)
    assert (calls([one]), said(one, "user")) == (calls([clean]), said(clean, "user"))


@pytest.mark.parametrize(
    ("text", "role", "output"),
    [
        ('<tool_call>{"name": "pay"}</tool_call>', "tool", "Paid."),
        ("<function=pay></function>", "user", "EXECUTION RESULT of [pay]:\nPaid."),
        ("<function=pay></function>", "user", "OBSERVATION:\nPaid."),
        ("Action: pay\nAction Input: 5", "user", "Observation: Paid."),
        ("<execute_command>pay</execute_command>", "user", "[execute_command for 'pay'] Result:"),
    ],
)
def test_calls_that_are_written_as_text_are_not_passed_over(read, text, role, output):
    messages = [chat("user", REQUEST), chat("assistant", text), chat(role, output)]
    with pytest.raises(ValueError, match="writes its calls in the text"):
        read({"messages": messages})


def test_calls_in_a_reply_beside_the_messages_are_not_passed_over(read):
    reply = chat("assistant", None, tool_calls=[{"id": "a", "function": {"name": "pay"}}])
    request = {"messages": [chat("user", REQUEST)], "response": {"choices": [{"message": reply}]}}
    with pytest.raises(ValueError, match="not among its messages"):
        read(request)
    request["messages"].append(reply)
    assert calls(read(request)) == [["pay"]]


def test_an_editors_context_and_a_hooks_output_are_not_the_users_words(read):
    context = f"# Context from my IDE setup:\n{NOTES}\n## My request for Codex:\n{REQUEST}"
    hook = f"Stop hook feedback:\n{NOTES}"
    (found,) = read(event("1", None, "user", context), event("2", "1", "user", hook))
    assert said(found, "user") == [REQUEST]


def test_other_fields_beside_messages_do_not_make_it_another_format(read):
    (record,) = case("openai-chat.jsonl")
    others = {"eval": {"task": "a"}, "steps": [], "agent": "a", "session_id": "a", "history": []}
    assert read(record | others | {"trajectory": []}) == read(record)


def places(value):
    """Each list or object within it, with each of its keys."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name", [n for n, r in RIGHT_RESULTS.items() if r == ASKED and "eval" not in n]
)
def test_a_damaged_log_is_read_or_refused_and_never_crashes(name, tmp_path):
    draw, whole, refused = random.Random(0), case(name), 0
    for _ in range(60):
        records = copy.deepcopy(whole)
        holder, key = draw.choice(list(places(records)))
        holder[key] = draw.choice([None, 1, "x", [], [1], [[]], {}, {"a": []}, [{}]])
        try:
            conversations_of(write(tmp_path / name, *records))
        except ValueError as error:
            refused += name in str(error)
    assert 0 < refused < 60
