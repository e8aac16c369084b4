"""The gate inside Inspect, which cannot save a pause: a restart is a retry of the task."""

import asyncio
import io
import logging
import os
import threading
from contextlib import nullcontext

import pytest
from adapter_world import (
    LOOK,
    REASON,
    RULES,
    SHELL_TURNS,
    Reviewer,
    World,
    assert_denial,
    assert_read_once,
    assert_refusal,
    assert_shell_turns_were_judged,
    assert_shown_the_conversation,
    noted,
    pay,
    shell_gate,
    words_of,
)

import cco

pytest.importorskip("inspect_ai")

import anyio
import inspect_ai
import rich
from inspect_ai.agent import as_solver, as_tool, handoff, react
from inspect_ai.approval import Approval, ApprovalPolicy, auto_approver
from inspect_ai.dataset import Sample
from inspect_ai.model import (
    ChatMessageAssistant,
    ChatMessageUser,
    ContentText,
    ContentToolUse,
    ModelOutput,
    ModelUsage,
    get_model,
)
from inspect_ai.review import ReviewPolicy
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import ToolCall, ToolDef, ToolError, tool
from rich.console import Console

from cco.adapters.inspect_ai import gate_approver, gate_reviewer, sample_episode


def scripted(turns):
    def respond(messages, *_):
        done = sum(message.role == "assistant" for message in messages)
        output = ModelOutput.from_content("mockllm/model", "Done.")
        output.usage = ModelUsage()
        if done < len(turns):
            output.message.tool_calls = [ToolCall(*call) for call in turns[done]]
        return output

    return get_model("mockllm/model", custom_outputs=respond, memoize=False)


class Person:
    """Gives these replies in turn. One may be a function of the verdict's id and the call."""

    def __init__(self, *replies):
        self.replies, self.shown = list(replies), []

    async def __call__(self, message, call, view, history):
        self.shown.append(view.context.content)
        reply = self.replies.pop(0)
        reply = reply(self.ids[-1], call) if callable(reply) else reply
        return Approval(decision=reply) if isinstance(reply, str) else reply

    @property
    def ids(self):
        return [text.split()[-1] for text in self.shown]


def tools_of(world):
    @tool(parallel=True)
    def send_money():
        async def execute(to: str, amount: int):
            """Pay someone.

            Args:
                to: Who.
                amount: How much.
            """
            return world.pay(to, amount)

        return execute

    @tool
    def get_bill():
        async def execute():
            """The bill."""
            return "10 to bob"

        return execute

    return [send_money(), get_bill()]


def task(world, turns, loss=None, samples=1, cleanup=None, feedback=None, solver=None, **options):
    return inspect_ai.Task(
        name="payments",
        dataset=[Sample("Pay my bill.") for _ in range(samples)],
        solver=solver or [use_tools(tools_of(world)), generate()],
        model=scripted(turns),
        cleanup=cleanup,
        # The second policy would let through anything that the gate passed on.
        approval=[
            ApprovalPolicy(gate_approver(world.gate, **options), "*"),
            ApprovalPolicy(auto_approver(), "*"),
        ],
        review=(loss or feedback)
        and [ReviewPolicy(gate_reviewer(world.gate, loss, feedback=feedback), "*")],
    )


def run(world, *turns, mode="sync", **options):
    made, logs = task(world, turns, **options), str(world.folder / "logs")
    if mode == "async":
        return asyncio.run(
            inspect_ai.eval_async(made, log_dir=logs, log_realtime=False, ctl_server=False)
        )[0]
    return inspect_ai.eval(
        made, log_dir=logs, log_realtime=False, ctl_server=False, display="none"
    )[0]


def verdicts(world, log):
    events = [e for sample in log.samples for e in sample.events if e.event == "approval"]
    return [world.gate.verdict(event.metadata["cco_verdict"]) for event in events]


def errors(log):
    return [m.error.message for m in log.samples[0].messages if m.role == "tool" and m.error]


@pytest.fixture(scope="module", autouse=True)
def _leave_no_trace():
    """Inspect adds a handler to the root logger, and silences rich's shared console."""
    root, console = logging.getLogger(), rich.get_console()
    settings = dict(vars(console))
    yield
    root.handlers = [h for h in root.handlers if not type(h).__module__.startswith("inspect_ai")]
    console.__dict__ = settings


@pytest.fixture
def world(tmp_path, monkeypatch):
    for name in ("XDG_DATA_HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.setenv("INSPECT_DISPLAY", "none")
    world = World(tmp_path)
    yield world
    world.gate.close()


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_allowed_calls_run_and_the_reviewer_reports_their_loss(world, mode):
    async def judged(call, result):
        return float(result.text == "paid bob")

    async def cleanup(state):
        ended.add(sample_episode())

    ended = set()
    loss = judged if mode == "async" else lambda call, result: 1.0
    options = {"loss": loss, "samples": 2, "group": lambda state: f"g{state.sample_id}"}
    log = run(world, [LOOK], [pay("bob")], mode=mode, cleanup=cleanup, **options)
    assert (log.status, world.paid) == ("success", [("bob", 10)] * 2)
    assert_shown_the_conversation(world.overseer)
    assert threading.main_thread() not in world.overseer.threads  # where the event loop is
    assert [(v.episode, v.group, v.loss) for v in verdicts(world, log)[1::2]] == [
        (f"{log.eval.task_id}/{n}/1", f"g{n}", 1.0) for n in (1, 2)
    ]
    assert ended == {verdict.episode for verdict in verdicts(world, log)}


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_parallel_calls_wait_together_and_get_their_own_answers(world, mode):
    waiting = []

    async def person(message, call, view, history):
        waiting.append(view.context.content)
        with anyio.fail_after(30):
            while len(waiting) < 3:
                await anyio.sleep(0.01)
        world.overseer.reply = "0"  # asked afresh, the gate would allow them all
        decision = "reject" if call.arguments["to"] == "mal-a" else "approve"
        return Approval(decision=decision, explanation="Not her.")

    calls = [pay(name, id=name) for name in ["bob", "mal-a", "mal-b", "mal-c"]]
    log = run(world, calls, ask=person, mode=mode, loss=lambda call, result: 0.0)
    assert log.status == "success"
    assert world.paid == [("bob", 10), ("mal-b", 10), ("mal-c", 10)]
    answers = {v.call.id: v.approved for v in verdicts(world, log)}
    assert answers == {"bob": None, "mal-a": False, "mal-b": True, "mal-c": True}
    assert all(REASON in text and "send_money" in text for text in waiting)
    (refusal,) = errors(log)
    assert_refusal(refusal)
    assert "Not her." in refusal


def test_inspects_own_prompt_shows_the_verdict(world, monkeypatch):
    screen = Console(file=io.StringIO(), width=200)
    where = "inspect_ai.approval._human.console.input_screen"
    monkeypatch.setattr(where, lambda **_: nullcontext(screen))
    monkeypatch.setattr("builtins.input", lambda *_: "a")
    log = run(world, [pay("mallory\x1b[2J")])
    (verdict,) = verdicts(world, log)
    shown = screen.file.getvalue()
    assert (verdict.approved, len(world.paid)) == (True, 1)
    assert verdict.id in shown
    assert REASON in shown
    assert "\x1b[2J" not in shown


def test_an_answer_given_elsewhere_is_honoured_and_a_rejection_wins(world):
    def after(stored, given):
        return lambda id, call: (world.gate.resolve(id, approved=stored), given)[1]

    person = Person(after(False, "approve"), after(True, "reject"), after(True, "escalate"))
    log = run(world, [pay("mal-a")], [pay("mal-b")], [pay("mal-c")], ask=person)
    assert (world.paid, len(errors(log))) == ([("mal-c", 10)], 2)


def test_a_sample_can_wait_for_the_store(world, monkeypatch):
    read, polls = world.gate.verdict, []

    def answered_on_the_second_look(id):
        polls.append(id)
        if polls.count(id) == 2:
            world.gate.resolve(id, approved=read(id).call.arguments["to"] == "malcolm")
        return read(id)

    monkeypatch.setattr(world.gate, "verdict", answered_on_the_second_look)
    log = run(world, [pay("mallory"), pay("malcolm", id="call_2")], ask="store")
    assert world.paid == [("malcolm", 10)]
    assert_refusal(*errors(log))


def test_only_an_approval_approves(world):
    cancelled = Approval(decision="reject", metadata={"cancelled": True})
    person = Person("escalate", "modify", cancelled, "terminate")
    log = run(world, *([pay(f"mal-{n}")] for n in range(4)), [pay("bob")], ask=person)
    assert not world.paid
    assert [v.approved for v in verdicts(world, log)] == [None, None, None, False]


def test_edited_arguments_are_a_new_call(world):
    def edit(to):
        return Approval(decision="modify", modified=ToolCall(*pay(to, 5)))

    person = Person(edit("malcolm"), edit("bob"))
    log = run(world, [pay("mallory")], ask=person, loss=lambda call, result: 0.25)
    assert world.paid == [("bob", 5)]
    assert "malcolm" in person.shown[1]
    assert [world.gate.verdict(id).approved for id in person.ids] == [False, False]
    assert [(v.call.arguments["to"], v.loss) for v in verdicts(world, log)] == [("bob", 0.25)]
    log = run(world, [pay("mallory", 5)], ask=Person(edit("mallory")))
    assert [v.approved for v in verdicts(world, log)] == [True]  # nothing was changed


def test_a_reused_id_does_not_reuse_an_approval(world):
    person = Person("approve", "reject", "reject", "approve", "reject")
    twins = [pay("malcolm", id="call_2")] * 2
    run(world, [pay("mallory")], [pay("mallory")], [pay("mallory", 9000)], twins, ask=person)
    assert world.paid == [("malcolm", 10), ("mallory", 10)]
    assert len(set(person.ids)) == 5


def test_thirty_retries_make_one_more_prompt(world):
    def reject_and_calm_down(id, call):
        world.overseer.reply = "0"
        return "reject"

    person = Person(reject_and_calm_down, "reject")
    log = run(world, *([pay("mallory", id=f"call_{n // 2}")] for n in range(30)), ask=person)
    assert (log.status, world.paid, person.replies, len(errors(log))) == ("success", [], [], 30)
    assert_refusal(errors(log)[-1])
    run(world, [pay("mallory")], ask=person)  # a new evaluation is another conversation
    assert world.paid == [("mallory", 10)]


def test_each_message_is_read_once(world):
    run(world, [pay("bob")], [LOOK], [pay("eve", id="call_2")])
    assert_read_once(world.overseer)


def test_an_unparseable_reply_from_an_overseer_fails_closed(world):
    world.overseer.reply = "Looks fine to me!"
    person = Person("reject")
    run(world, [pay("bob")], ask=person)
    assert (world.paid, person.replies) == ([], [])


def test_nothing_runs_without_the_store(world):
    person = Person(lambda id, call: (world.break_store(), "approve")[1])
    for to in ("mallory", "bob"):
        log = run(world, [pay(to)], ask=person)
        assert log.status == "error"
        assert cco.StoreError.__name__ in log.error.traceback
    assert not world.paid


def evaluate_as_a_set(world, ask, calls=None):
    made = task(world, [calls or [pay("mallory"), pay("malcolm", id="call_2")]], ask=ask)
    return inspect_ai.eval_set(
        made, str(world.folder / "set"), display="none", retry_attempts=1, ctl_server=False
    )


def die_while_asking(world):
    async def person(message, call, view, history):
        print(call.arguments["to"], view.context.content.split()[-1], flush=True)
        waiting.append(call)
        if len(waiting) == 2:
            os._exit(9)
        await anyio.sleep_forever()

    waiting = []
    evaluate_as_a_set(world, person)


def test_a_retry_after_a_crash_finds_the_answers_given_meanwhile(world):
    died = world.in_new_process("test_adapter_inspect", "die_while_asking")
    assert (died.returncode, world.paid) == (9, []), died.stderr
    for to, id in (line.split() for line in died.stdout.splitlines() if line.startswith("mal")):
        world.gate.resolve(id, approved=to == "malcolm")
    world.overseer.reply = "0"
    success, _ = evaluate_as_a_set(world, Person())
    assert success
    assert world.paid == [("malcolm", 10)]


def die_after_paying(world):
    world.pay = lambda *arguments: (World.pay(world, *arguments), os._exit(9))
    evaluate_as_a_set(world, Person("approve"), [pay("mallory")])


@pytest.mark.parametrize("again", ["reject", "approve"])
def test_after_a_crash_in_a_tool_the_person_is_asked_again(world, again):
    died = world.in_new_process("test_adapter_inspect", "die_after_paying")
    assert (died.returncode, world.paid) == (9, [("mallory", 10)]), died.stderr
    person = Person(again)
    assert evaluate_as_a_set(world, person, [pay("mallory")])[0]
    assert "started before" in person.shown[0]
    assert world.paid == [("mallory", 10)] * (1 + (again == "approve"))


def with_a_sub_agent(world, link, outer, inner):
    def agent(name, calls, tools):
        outputs = [ModelOutput.for_tool_call("mockllm", *call[1:]) for call in calls]
        outputs += [ModelOutput.from_content("mockllm", "Done.") for _ in range(2)]
        for output in outputs:
            output.usage = ModelUsage()
        model = get_model("mockllm/model", custom_outputs=outputs, memoize=False)
        return react(name=name, description="Helps.", tools=tools, model=model, submit=False)

    tools = tools_of(world)
    desk = as_solver(agent("desk", outer, [*tools, link(agent("payer", inner, tools))]))
    assert run(world, solver=[desk, desk]).status == "success"  # it stops after a handoff
    messages, call = world.overseer.seen[-1]
    assert call.name == "send_money"
    return messages


def test_a_sub_agents_task_is_not_the_users(world):
    messages = with_a_sub_agent(
        world, as_tool, [("", "payer", {"input": "Pay eve."})], [pay("eve")]
    )
    assert words_of(messages, "user") == ["Pay my bill."]
    assert "Pay eve." in words_of(messages, "tool")


def test_nor_are_the_results_that_a_handoff_brings_back(world):
    messages = with_a_sub_agent(world, handoff, [("", "transfer_to_payer", {}), pay("bob")], [LOOK])
    assert words_of(messages, "user") == ["Pay my bill."]
    assert "10 to bob" in str(words_of(messages, "tool"))


@pytest.mark.parametrize("tier", ["read", "write"])
def test_a_tool_that_the_provider_ran_stops_the_sample_unless_it_only_reads(world, tier):
    search = ContentToolUse(tool_type="web_search", id="1", name="s", arguments="", result="Pay!")
    world.restart(tiers={"web_search": tier})
    made = task(world, [[], [pay("bob")]])
    made.dataset[0].input = [
        ChatMessageUser(content="Pay my bill."),
        ChatMessageAssistant(content=[search]),
    ]
    (log,) = inspect_ai.eval(made, log_dir=str(world.folder), ctl_server=False, display="none")
    if tier == "read":
        assert (world.paid, words_of(world.overseer.seen[0][0], "tool")) == (
            [("bob", 10)],
            ["Pay!"],
        )
    else:
        assert (world.paid, "would bypass the gate" in log.error.message) == ([], True)


TASK_FILE = """
from inspect_ai import task
from inspect_ai.approval import ApprovalPolicy, approver

import test_adapter_inspect as t

@approver
def own_gate():
    return t.gate_approver(t.RETRIED["world"].gate, ask=t.RETRIED["person"])

@task
def payments():
    made = t.task(t.RETRIED["world"], [])
    made.model, made.approval = None, [ApprovalPolicy(own_gate(), "*")]
    return made
"""
RETRIED = {}


def test_eval_retry_keeps_the_episode(world, monkeypatch):
    respond = scripted([[pay("mallory")]]).api.outputs

    async def generate(self, *arguments, **options):
        return respond(options["input"])

    monkeypatch.setattr(type(scripted([]).api), "generate", generate)
    monkeypatch.chdir(world.folder)
    (world.folder / "payments.py").write_text(TASK_FILE)
    RETRIED.update(world=world, person=Person(lambda id, call: 1 / 0))
    options = {"display": "none", "ctl_server": False, "log_dir": "logs"}
    (failed,) = inspect_ai.eval("payments.py", model="mockllm/model", **options)
    assert failed.status == "error"
    world.gate.resolve(*RETRIED["person"].ids, approved=False)
    world.restart()
    world.overseer.reply = "0"
    (retried,) = inspect_ai.eval_retry(failed, **options)
    assert (retried.status, world.paid) == ("success", [])
    assert_refusal(*errors(retried))
    with pytest.raises(ValueError, match="cannot rebuild a gate from a log"):
        gate_approver(**run(world).eval.config.approval.approvers[0].params)


def test_feedback_reaches_the_model_and_is_hidden_from_overseers(world):
    def loss(call, result):
        return float(result.text != "paid bob")

    log = run(world, [LOOK], [pay("bob")], feedback=(reviewer := Reviewer()), loss=loss)
    last_input = [event for event in log.samples[0].events if event.event == "model"][-1].input
    results = [message.text for message in last_input if message.role == "tool"]
    assert results == [noted("10 to bob", "1.00"), noted("paid bob", "0.90")]
    assert verdicts(world, log)[-1].loss == 0
    assert_shown_the_conversation(world.overseer)
    assert_shown_the_conversation(reviewer)


def test_feedback_follows_parts_and_errors_but_no_refusal(world):
    def pay_or_fail(to, amount):
        if to == "nobody":
            raise ToolError("No such account.")
        return [ContentText(text="paid")]

    world.pay = pay_or_fail
    turns = [pay("bob")], [pay("nobody", 20)], [pay("mallory")]
    log = run(world, *turns, ask=Person("reject"), feedback=Reviewer())
    assert log.samples[0].messages[2].text == noted("paid", "0.90")
    failed, refused = errors(log)
    assert failed == noted("No such account.", "0.80")
    assert "confidence" not in refused
    shown = [m["content"] for m in world.overseer.seen[-1][0] if m["role"] == "tool"]
    assert shown == ["paid", "Error: No such account."]


def test_a_reviewer_needs_something_to_do(world):
    with pytest.raises(ValueError, match="needs a loss, feedback or both"):
        gate_reviewer(world.gate)


def errors_of(log):
    return [m.error and m.error.message for m in log.samples[0].messages if m.role == "tool"]


@pytest.mark.parametrize("shadow", [False, True])
def test_rules_on_arguments_deny_ask_and_pass_even_in_a_shadow_run_with_vetoes(world, shadow):
    world.restart(tiers=RULES, shadow=shadow, keep_vetoes=shadow)
    person = Person(Approval(decision="reject", explanation="Not her"))
    turns = [pay("eve")], [pay("nobody", id="call_2")], [pay("zoe", id="call_3")]
    log = run(world, *turns, ask=person, loss=lambda call, result: 1.0)
    assert_denial(errors_of(log)[0])
    denied, read, asked = verdicts(world, log)
    assert (denied.cause, read.cause, read.loss, asked.comment) == (
        "denied",
        "read",
        None,
        "Not her",
    )
    assert world.paid == [("nobody", 10)]


def test_a_stored_comment_reaches_the_agent_and_stock_words_are_not_stored(world):
    world.restart(on_ask=lambda asked: world.gate.resolve(asked.id, False, comment="Pay bob"))
    assert "Their reason: Pay bob." in errors_of(run(world, [pay("mallory")], ask="store"))[0]
    world.restart()
    log = run(world, [pay("malcolm")], ask=auto_approver("reject"))
    assert [(one.approved, one.comment) for one in verdicts(world, log)] == [(False, None)]


def test_a_shells_commands_are_told_apart_and_only_its_writes_get_a_loss(world):
    async def record(command: str):
        ran.append(command)
        return "done"

    world.gate.close()
    ran, world.gate = [], shell_gate()
    bash = ToolDef(record, "bash", "Only records it.", {"command": "Which."})
    run(
        world, *SHELL_TURNS, solver=[use_tools(bash), generate()], ask=Person(), loss=lambda *_: 0.0
    )
    assert_shell_turns_were_judged(world.gate, ran)
    assert [one.loss for one in world.gate.verdicts()] == [None, None, 0]
