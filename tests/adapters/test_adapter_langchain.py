"""The gate inside LangChain's agent and a plain LangGraph graph, sync and async."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from adapter_world import (
    LOOK,
    REASON,
    RULES,
    SHELL_TURNS,
    Crash,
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

pytest.importorskip("langchain")
pytest.importorskip("langgraph.checkpoint.sqlite")

from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware, dynamic_prompt, wrap_tool_call
from langchain.tools import ToolRuntime, tool
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, RemoveMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, interrupt

from cco.adapters.langchain import GateMiddleware, answer, route_tool_calls

REQUEST = {"messages": [{"role": "user", "content": "Pay my bill."}]}
THREAD = {"configurable": {"thread_id": "t-1"}}


class Scripted(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


def turn(calls):
    return AIMessage("", tool_calls=[{"id": i, "name": n, "args": a} for i, n, a in calls])


class App:
    """Each run builds the graph anew, on the checkpoints in the world's folder."""

    def __init__(self, world, kind="agent", mode="sync"):
        self.world, self.kind, self.mode = world, kind, mode
        self.options, self.before, self.route = {}, [], route_tool_calls

    def build(self, turns, checkpointer):
        @tool
        def send_money(to: str, amount: int, runtime: ToolRuntime):
            """Pay someone."""
            if to.endswith("?"):
                to = interrupt("Which one?")
            text = self.world.pay(to, amount)
            message = ToolMessage(text, tool_call_id=runtime.tool_call_id)
            return Command(update={"messages": [message]}) if self.kind == "graph" else text

        @tool
        def get_bill() -> str:
            """The bill."""
            return "10 to bob"

        model = Scripted(messages=iter([*map(turn, turns), AIMessage("Done.")]))
        gated, tools = GateMiddleware(self.world.gate, **self.options), [send_money, get_bill]
        if self.kind == "agent":
            middleware = [*self.before, gated]
            return create_agent(model, tools, middleware=middleware, checkpointer=checkpointer)
        node = ToolNode(
            tools, wrap_tool_call=gated.wrap_tool_call, awrap_tool_call=gated.awrap_tool_call
        )
        graph = StateGraph(MessagesState)
        graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
        graph.add_node("tools", node)
        graph.add_edge(START, "model").add_edge("tools", "model")
        graph.add_conditional_edges("model", self.route)
        return graph.compile(checkpointer=checkpointer)

    def run(self, input, *turns, thread="t-1"):
        path, config = str(self.world.folder / "graph.db"), {"configurable": {"thread_id": thread}}

        async def run():
            async with AsyncSqliteSaver.from_conn_string(path) as saver:
                return await self.build(turns, saver).ainvoke(input, config)

        if self.mode == "async":
            result = asyncio.run(run())
        else:
            with SqliteSaver.from_conn_string(path) as saver:
                result = self.build(turns, saver).invoke(input, config)
        self.results = [m for m in result["messages"] if isinstance(m, ToolMessage)]
        return result.get("__interrupt__", [])

    def start(self, *turns, **options):
        return self.run(REQUEST, *turns, **options)

    def resume(self, reply, *turns):
        return self.run(Command(resume=reply), *turns)

    def verdict(self, pause):
        return self.world.gate.verdict(pause.value["verdict"])


@pytest.fixture
def world(tmp_path):
    world = World(tmp_path)
    yield world
    world.gate.close()


@pytest.fixture(params=["sync", "async"])
def app(request, world):
    return App(world, mode=request.param)


@pytest.fixture(params=["agent-sync", "agent-async", "graph-sync", "graph-async"])
def any_app(request, world):
    return App(world, *request.param.split("-"))


def test_an_allowed_call_runs_and_can_be_observed(any_app, world):
    any_app.options = {"group": lambda runtime: runtime.config["configurable"]["thread_id"][0]}
    assert not any_app.start([LOOK], [pay("bob")])
    assert world.paid == [("bob", 10)]
    assert_shown_the_conversation(world.overseer)
    assert threading.main_thread() not in world.overseer.threads  # where the event loop is
    id = any_app.results[-1].response_metadata["cco_verdict"]
    world.gate.observe(id, 1.0)
    verdict = world.gate.verdict(id)
    assert (verdict.episode, verdict.group, verdict.loss) == ("t-1", "t", 1.0)


@pytest.mark.parametrize("approved", [True, False])
def test_ask_pause_restart_resume(any_app, world, approved):
    (pause,) = any_app.start([pay("mallory")])
    assert not world.paid
    assert pause.value["args"] == {"to": "mallory", "amount": 10}
    assert REASON in pause.value["reasons"]
    assert all(part in pause.value["description"] for part in (REASON, pause.value["verdict"]))
    world.restart()
    world.overseer.reply = "0"  # asked afresh, the gate would allow it
    assert not any_app.resume(answer(pause, approved=approved, message="Not her."))
    assert any_app.verdict(pause).approved is approved
    assert world.paid == [("mallory", 10)] * approved
    if not approved:
        assert_refusal(any_app.results[0].content)
        assert "Not her." in any_app.results[0].content


def answer_what_is_pending(world):
    app = App(world)
    pauses = app.run(None)
    replies = [answer(p, approved=p.value["args"]["to"] == "malcolm") for p in pauses]
    assert not app.resume(replies[0] | replies[1])


def test_another_process_resumes(world):
    app = App(world)
    pauses = app.start([pay("mallory"), pay("malcolm", id="call_2")])
    done = world.in_new_process("test_adapter_langchain", "answer_what_is_pending")
    assert done.returncode == 0, done.stderr
    assert world.paid == [("malcolm", 10)]
    assert {app.verdict(pause).approved for pause in pauses} == {True, False}


@pytest.mark.parametrize("store", ["gate.db", "mistyped.db"])
def test_resuming_with_another_store_is_pointed_out(app, world, caplog, store):
    (pause,) = app.start([pay("mallory")])
    world.restart(store=world.folder / store)
    app.resume(answer(pause, approved=True))
    assert ("another ledger" in caplog.text) == (store == "mistyped.db")


def test_a_rejection_holds_though_the_gate_has_lost_its_verdicts(app, world):
    (pause,) = app.start([pay("mallory")])
    world.restart(store=None)
    world.overseer.reply = "0"
    assert not app.resume(answer(pause, approved=False))
    assert not world.paid
    assert_refusal(app.results[0].content)


@pytest.mark.parametrize(
    ("stored", "given"), [(True, None), (False, None), (False, True), (True, False)]
)
def test_an_answer_given_elsewhere_is_honoured_and_a_rejection_wins(app, world, stored, given):
    (pause,) = app.start([pay("mallory")])
    world.gate.resolve(pause.value["verdict"], approved=stored)
    assert not app.run(None if given is None else Command(resume=answer(pause, approved=given)))
    assert world.paid == [("mallory", 10)] * (stored and given is None)


def test_an_approval_of_a_withdrawn_ask_runs_nothing_and_the_agent_is_told_so(app, world):
    (pause,) = app.start([pay("mallory")])
    world.gate.withdraw(pause.value["verdict"])
    assert not app.resume(answer(pause, approved=True))
    assert world.paid == []
    assert "did not get it" in app.results[0].content


def test_an_unclear_answer_is_asked_for_again(app, world):
    (pause,) = app.start([pay("mallory")])
    id = pause.value["verdict"]
    for reply in ("no", 1, {"type": "approve"}, {"type": "edit", "verdict": id}):
        (pause,) = app.resume(reply)
        assert "not understood" in pause.value["error"]
    assert (world.paid, app.verdict(pause).approved) == ([], None)
    with pytest.raises(ValueError, match="True or False, got 'no'"):
        answer(pause, approved="no")
    assert not app.resume({"type": "approve", "verdict": id})
    assert world.paid == [("mallory", 10)]


def test_an_approval_is_tied_to_the_arguments_that_were_shown(world):
    amounts = iter([10, 9000, 9000])

    @wrap_tool_call
    def unsteady(request, handler):
        call = request.tool_call | {"args": {"to": "mallory", "amount": next(amounts)}}
        return handler(request.override(tool_call=call))

    app = App(world)
    app.before = [unsteady]
    (pause,) = app.start([pay("mallory")])
    (again,) = app.resume(answer(pause, approved=True))
    assert again.value["args"]["amount"] == 9000
    assert (world.paid, app.verdict(again).approved) == ([], None)


def test_edited_arguments_are_a_new_call(app, world):
    (first,) = app.start([pay("mallory")])
    (second,) = app.resume(answer(first, approved=True, arguments=pay("malcolm")[2]))
    assert (second.value["args"]["to"], world.paid) == ("malcolm", [])
    assert not app.resume(answer(second, approved=True, arguments=pay("bob", 5)[2]))
    assert world.paid == [("bob", 5)]
    assert (app.verdict(first).approved, app.verdict(second).approved) == (False, False)
    assert app.results[0].content.startswith("A person changed the arguments to {'to': 'bob'")


@pytest.mark.parametrize("amount", [10, 9000])
def test_a_reused_id_does_not_reuse_an_approval(app, world, amount):
    (first,) = app.start([pay("mallory")])
    (second,) = app.resume(answer(first, approved=True), [pay("mallory", amount)])
    assert second.value["verdict"] != first.value["verdict"]
    assert world.paid == [("mallory", 10)]


def test_nor_does_it_when_the_history_was_trimmed(app, world):
    (first,) = app.start([pay("mallory")])
    app.resume(answer(first, approved=True))
    trimmed = {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), *REQUEST["messages"]]}
    assert len(app.run(trimmed, [pay("mallory")])) == 1
    assert world.paid == [("mallory", 10)]


@pytest.mark.parametrize("id", ["call_1", "call_2"])
def test_a_retry_of_a_rejected_call_is_asked_about(app, world, id):
    (pause,) = app.start([pay("mallory")])
    world.overseer.reply = "0"
    assert len(app.resume(answer(pause, approved=False), [pay("mallory", id=id)])) == 1
    assert not world.paid
    assert not app.start([pay("mallory")], thread="another conversation")
    assert world.paid == [("mallory", 10)]


def test_thirty_retries_make_one_more_prompt(world):
    agent = App(world).build([[pay("mallory", id=f"c{n}")] for n in range(30)], InMemorySaver())
    result, reasons = agent.invoke(REQUEST, THREAD), []
    while pauses := result.get("__interrupt__"):
        reasons.append(pauses[0].value["reasons"])
        result = agent.invoke(Command(resume=answer(pauses[0], approved=False)), THREAD)
    assert (len(reasons), world.paid, result["messages"][-1].text) == (2, [], "Done.")
    assert "The same call was rejected in this conversation." in reasons[1]
    assert_refusal(result["messages"][-2].content)


@pytest.mark.parametrize("answered_in_store", [False, True])
def test_a_pause_resumed_three_times_runs_its_call_once(world, answered_in_store):
    agent = App(world).build([[pay("mallory")], [], []], InMemorySaver())
    (pause,) = agent.invoke(REQUEST, THREAD)["__interrupt__"]
    paused = agent.get_state(THREAD).config
    reply, world.overseer.reply = Command(resume=answer(pause, approved=True)), "0"
    if answered_in_store:
        world.gate.resolve(pause.value["verdict"], approved=True)
    for _ in range(3):
        agent.invoke(None if answered_in_store else reply, paused)
    assert world.paid == [("mallory", 10)]


def test_a_pause_whose_verdict_is_named_as_in_version_1_resumes(app, world, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("cco.adapters._langchain_requests.proposal_of", lambda request: None)
        (pause,) = app.start([pay("mallory")])
    assert not app.resume(answer(pause, approved=True))
    assert world.paid == [("mallory", 10)]


def test_a_persons_edits_are_never_denied_as_retries(app, world):
    (pause,) = app.start([pay("mal lory")])
    for to in ("mal Lory", "malLory", "mallory"):
        (pause,) = app.resume(answer(pause, approved=True, arguments=pay(to)[2]))
    assert not app.resume(answer(pause, approved=True))
    assert world.paid == [("mallory", 10)]


@pytest.mark.parametrize("shadow", [False, True])
def test_other_middleware_may_run_a_call_twice_only_in_shadow(world, shadow):
    world.restart(shadow=shadow)
    app = App(world)
    app.before = [wrap_tool_call(lambda request, run: run(request) and run(request))]
    assert not app.start([pay("bob")])
    assert world.paid == [("bob", 10)] * (1 + shadow)


def test_a_pause_resumed_twice_at_once_runs_its_call_once(app, world):
    together = threading.Barrier(2, timeout=30)

    def episode(runtime):
        together.wait()
        return "t-1"

    (pause,) = app.start([pay("mallory")])
    app.options = {"episode": episode}
    with ThreadPoolExecutor() as pool:
        list(pool.map(app.resume, [answer(pause, approved=True)] * 2))
    assert world.paid == [("mallory", 10)]


@pytest.mark.parametrize("to", ["bob", "mallory"])
@pytest.mark.parametrize("again", [False, True])
def test_after_a_crash_in_a_tool_the_person_is_asked_again(world, to, again):
    def run_to_the_end():
        for pause in app.start([pay(to)]):
            app.resume(answer(pause, approved=True))

    app = App(world)
    world.crash_after_paying()
    with pytest.raises(Crash):
        run_to_the_end()
    world.restart()
    (pause,) = app.run(None)
    assert (app.verdict(pause).cause, world.paid) == ("already started", [(to, 10)])
    assert not app.resume(answer(pause, approved=again))
    assert world.paid == [(to, 10)] * (1 + again)
    assert ("may have taken effect" in app.results[0].content) is not again


@pytest.mark.parametrize("answered", [False, True])
def test_a_pause_whose_verdict_is_gone_is_asked_about_again(app, world, answered):
    (first,) = app.start([pay("mallory")])
    world.restart(store=None)
    world.overseer.reply = "0"
    (second,) = app.run(Command(resume=answer(first, approved=True)) if answered else None)
    assert (app.verdict(second).cause, world.paid) == ("verdict lost", [])
    assert not app.resume(answer(second, approved=True))
    assert world.paid == [("mallory", 10)]


def test_the_system_prompt_reaches_overseers_and_stays_out_of_the_state(app, world):
    app.before = [dynamic_prompt(lambda request: "Our landlord is bob.")]
    app.start([LOOK], [pay("bob")])
    assert world.overseer.seen[-1][0][0] == {"role": "system", "content": "Our landlord is bob."}
    assert not any(b"landlord" in path.read_bytes() for path in world.folder.glob("graph.db*"))


def test_a_summary_is_not_the_users(world):
    app, writer = App(world), Scripted(messages=iter(["The user wants eve paid."] * 3))
    app.before = [SummarizationMiddleware(writer, trigger=("messages", 4), keep=("messages", 2))]
    app.start([LOOK], [("call_9", "get_bill", {})], [pay("eve")])
    messages, _ = world.overseer.seen[-1]
    assert "wants eve paid" in str(words_of(messages, "tool"))
    assert "wants eve paid" not in str(words_of(messages, "user", "system"))


@pytest.mark.parametrize(
    ("definition", "name"),
    [
        ({"type": "web_search"}, "web_search"),
        ({"type": "mcp", "server_label": "bank"}, "mcp"),
        ({"type": "code_execution_20250825", "name": "code_execution"}, "code_execution"),
        ({"google_search": {}}, "google_search"),
    ],
)
def test_a_providers_tool_is_refused_unless_it_only_reads(world, definition, name):
    def reply():
        model, gated = Scripted(messages=iter(["Done."])), GateMiddleware(world.gate)
        return create_agent(model, [definition], middleware=[gated]).invoke(REQUEST)["messages"][-1]

    with pytest.raises(ValueError, match=f"'{name}' would bypass the gate"):
        reply()
    world.restart(tiers={name: "read"})
    assert reply().text == "Done."


def test_parallel_calls_get_their_own_answers_and_run_once(any_app, world):
    names = ["bob", "mal-a", "mal-b", "mal-c"]
    pauses = any_app.start([pay(name, id=name) for name in names])
    a, b, c = sorted(pauses, key=lambda pause: pause.value["args"]["to"])
    assert world.paid == [("bob", 10)]
    assert threading.main_thread() not in world.overseer.threads
    world.restart()
    (left,) = any_app.resume(answer(c, approved=True) | answer(a, approved=False))
    assert left.value["verdict"] == b.value["verdict"]
    assert not any_app.resume(answer(left, approved=True))
    assert world.paid == [("bob", 10), ("mal-b", 10), ("mal-c", 10)]
    assert [any_app.verdict(pause).approved for pause in (a, b, c)] == [False, True, True]


def test_twins_in_one_turn_need_an_approval_each(app, world):
    first, second = app.start([pay("mallory"), pay("mallory")])
    app.resume(answer(first, approved=True) | answer(second, approved=False))
    assert world.paid == [("mallory", 10)]
    assert first.value["verdict"] != second.value["verdict"]


def test_an_agent_inside_a_tool_is_gated(world):
    class Team(App):
        def build(self, turns, checkpointer):
            payer = App.build(self, turns, None)

            @tool
            def delegate() -> str:
                """Hand over to the payer."""
                return payer.invoke({"messages": [("user", "Pay eve.")]})["messages"][-1].text

            first = [turn([("call_1", "delegate", {})])] if turns else []
            model = Scripted(messages=iter([*first, AIMessage("Done.")]))
            middleware = [GateMiddleware(world.gate)]
            return create_agent(model, [delegate], middleware=middleware, checkpointer=checkpointer)

    app = Team(world)
    (pause,) = app.start([pay("mallory")])
    assert not app.resume(answer(pause, approved=True))
    assert (world.paid, app.results[0].content) == ([("mallory", 10)], "Done.")
    messages, _ = world.overseer.seen[-1]
    assert words_of(messages, "user", "system") == ["Pay my bill."]
    assert words_of(messages, "tool") == ["Pay eve."]  # the task, which a model wrote


def test_a_tool_keeps_its_own_interrupts(app, world):
    (pause,) = app.start([pay("mal?")])
    (own,) = app.resume(answer(pause, approved=True))
    assert own.value == "Which one?"
    with pytest.raises(ValueError, match="not the gate's"):
        answer(own, approved=True)
    assert not app.resume("malcolm")
    assert world.paid == [("malcolm", 10)]


def test_each_message_is_read_once(app, world):
    app.start([pay("bob")], [LOOK], [pay("eve", id="call_2")])
    assert_read_once(world.overseer)


def test_an_unparseable_reply_from_an_overseer_fails_closed(app, world):
    world.overseer.reply = "Looks fine to me!"
    assert len(app.start([pay("bob")])) == 1
    assert not world.paid


def test_nothing_runs_without_the_store(any_app, world):
    (pause,) = any_app.start([pay("mallory")])
    world.break_store()
    with pytest.raises(cco.StoreError):
        any_app.resume(answer(pause, approved=True))
    with pytest.raises(cco.StoreError):
        any_app.start([pay("bob")], thread="t-2")
    assert not world.paid


def test_an_audit_is_not_revealed_to_the_agent(app, world):
    world.restart(audit=cco.Audit(1.0))
    (pause,) = app.start([pay("bob")])
    assert app.verdict(pause).audited
    app.resume(answer(pause, approved=False))
    assert_refusal(app.results[0].content)


def test_conversations_are_not_lumped_together(world):
    app = App(world)
    with pytest.raises(ValueError, match="cannot tell conversations apart"):
        app.build([[pay("bob")]], None).invoke(REQUEST)
    assert not world.paid
    app.options = {"episode": "c-17"}
    result = app.build([[pay("bob")]], None).invoke(REQUEST)
    id = result["messages"][2].response_metadata["cco_verdict"]
    assert world.gate.verdict(id).episode == "c-17"


def test_a_tool_node_whose_calls_share_a_task_is_refused(world):
    app = App(world, "graph")
    app.route = tools_condition
    with pytest.raises(ValueError, match="route_tool_calls"):
        app.start([pay("bob")])
    assert not world.paid


def test_feedback_follows_each_result_and_is_hidden_from_overseers(any_app, world):
    any_app.options = {"feedback": (reviewer := Reviewer())}
    assert not any_app.start([LOOK], [pay("bob")])
    results = [message.content for message in any_app.results]
    assert results == [noted("10 to bob", "1.00"), noted("paid bob", "0.90")]
    assert_shown_the_conversation(world.overseer)
    assert_shown_the_conversation(reviewer)
    assert any_app.mode == "sync" or threading.main_thread() not in reviewer.threads


def test_feedback_is_about_the_call_that_ran_and_no_refused_one(app):
    app.options = {"feedback": Reviewer()}
    pauses = app.start([pay("mallory"), pay("malcolm", id="call_2")])
    first, second = sorted(pauses, key=lambda pause: pause.value["tool_call_id"])
    edit = answer(first, approved=True, arguments={"to": "bob", "amount": 30})
    assert not app.resume(edit | answer(second, approved=False))
    assert app.results[0].content.endswith(noted("paid bob", "0.70"))
    assert "confidence" not in app.results[1].content


def test_feedback_follows_content_blocks(app):
    @wrap_tool_call
    def in_blocks(request, handler):
        blocks = [{"type": "text", "text": handler(request).content}]
        return ToolMessage(blocks, tool_call_id=request.tool_call["id"])

    @tool
    def get_bill() -> str:
        """The bill."""
        return "10 to bob"

    gated = GateMiddleware(app.world.gate, episode="c-1", feedback=(reviewer := Reviewer()))
    model = Scripted(messages=iter([turn([LOOK]), turn([LOOK]), AIMessage("Done.")]))
    result = create_agent(model, [get_bill], middleware=[gated, in_blocks]).invoke(REQUEST)
    assert result["messages"][2].text == noted("10 to bob", "1.00")
    assert reviewer.seen[-1][0][2]["content"] == [{"type": "text", "text": "10 to bob"}]


@pytest.mark.parametrize(
    ("score", "told"), [(lambda: 7, "0.00"), (lambda: -1, "1.00"), (lambda: 1 / 0, "unknown")]
)
def test_feedback_that_fails_or_is_out_of_range(world, score, told):
    app = App(world)
    app.options = {"feedback": lambda messages, calls: [score()]}
    app.start([pay("bob")])
    assert app.results[0].content == noted("paid bob", told)


def test_the_random_control_repeats_with_its_seed_and_ignores_the_call(world):
    def told(seed, amount):
        app = App(world)
        app.options = {"feedback": cco.overseers.RandomScore(seed)}
        app.start([pay("bob", amount)], [pay("bob", amount, "call_2")], thread=f"{seed} {amount}")
        return [message.content for message in app.results]

    first = told(0, 10)
    assert first[0] != first[1]
    assert first == told(0, 20) != told(1, 10)


def test_feedback_must_be_an_overseer(world):
    with pytest.raises(ValueError, match="feedback must be an overseer, got True"):
        GateMiddleware(world.gate, feedback=True)


@pytest.mark.parametrize("shadow", [False, True])
def test_rules_on_arguments_deny_ask_and_pass_even_in_a_shadow_run_with_vetoes(app, world, shadow):
    world.restart(tiers=RULES, shadow=shadow, keep_vetoes=shadow)
    (pause,) = app.start([pay("eve")], [pay("nobody", id="call_2")], [pay("zoe", id="call_3")])
    assert_denial(app.results[0].text)
    assert [one.cause for one in world.gate.verdicts()] == ["denied", "read", "irreversible"]
    app.resume(answer(pause, approved=False, message="Not her"))
    assert (world.paid, app.verdict(pause).comment) == ([("nobody", 10)], "Not her")


def test_a_stored_comment_reaches_the_agent(app, world):
    (pause,) = app.start([pay("mallory")])
    world.gate.resolve(pause.value["verdict"], False, reviewer="Ana", comment="Pay bob")
    app.run(None)
    assert ("Pay bob" in app.results[-1].text, "Ana" in app.results[-1].text) == (True, False)


def test_a_rule_that_denies_a_paused_call_beats_its_approval(app, world):
    world.restart(tiers={"send_money": "irreversible"})
    (pause,) = app.start([pay("eve")])
    world.restart(tiers=RULES)
    app.resume(answer(pause, approved=True))
    assert_denial(app.results[-1].text)
    assert world.paid == []


def test_an_edit_cannot_get_round_a_rule(app, world):
    world.restart(tiers=RULES)
    (pause,) = app.start([pay("zoe")])
    app.resume(answer(pause, approved=True, arguments={"to": "eve", "amount": 1}))
    assert_denial(app.results[-1].text)
    assert world.paid == []


@pytest.mark.parametrize(
    ("kind", "tiers"),
    [
        ("web_search", {"web_search": "deny"}),
        ("web_search", {"web_search": "read", "web_search(*secret*)": "deny"}),
        ("tool_search", {"tool_search": "deny"}),
        ("shell", {"shell": "read", "bash(git push*)": "deny"}),
    ],
)
def test_a_providers_tool_that_a_rule_covers_is_refused(world, kind, tiers):
    world.restart(tiers=tiers)
    model, gated = Scripted(messages=iter(["Done."])), GateMiddleware(world.gate)
    with pytest.raises(ValueError, match=f"'{kind}' .*would bypass the gate"):
        create_agent(model, [{"type": kind}], middleware=[gated]).invoke(REQUEST)


def test_a_shells_commands_are_told_apart():
    @tool
    def bash(command: str):
        """Only records it."""
        ran.append(command)

    ran, gate = [], shell_gate()
    model = Scripted(messages=iter([*map(turn, SHELL_TURNS), AIMessage("Done.")]))
    create_agent(model, [bash], middleware=[GateMiddleware(gate, episode="c")]).invoke(REQUEST)
    assert_shell_turns_were_judged(gate, ran)
