"""The gate inside the OpenAI Agents SDK: sync, async and streamed."""

import asyncio
import gc
import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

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
from folders import FIXTURES, ROOT
from gate_world import restored
from manual import blocks

import cco

pytest.importorskip("agents")

import agents
from agents import Agent, AgentHooks, RunConfig, Runner, RunState, UserError, function_tool
from agents.mcp import MCPServer, MCPUtil
from agents.testing import ScriptedModel, assistant_message, function_call
from mcp.types import CallToolResult, TextContent, Tool
from pydantic import BaseModel

from cco.adapters.openai_agents import GateApprovals

agents.set_tracing_disabled(True)
CONFIG = RunConfig(tracing_disabled=True)


def script(turns):
    steps = [[function_call(name, args, call_id=id) for id, name, args in t] for t in turns]
    return ScriptedModel([*steps, [assistant_message("Done.")]])


class App:
    """Each run has a new agent and adapter, and knows of a pause only by its saved text."""

    def __init__(self, world, mode="async"):
        self.world, self.mode, self.tool_options, self.agent_options = world, mode, {}, {}
        self.feedback = None

    def build(self, *turns):
        @function_tool(**self.tool_options)
        def send_money(to: str, amount: int = 10) -> str:
            return self.world.pay(to, amount)

        @function_tool
        def get_bill() -> str:
            return "10 to bob"

        self.approvals = GateApprovals(
            self.world.gate,
            episode=lambda run: run.context["id"],
            group="eu",
            feedback=self.feedback,
        )
        tools = [send_money, get_bill]
        agent = Agent("payer", model=script(turns), tools=tools, **self.agent_options)
        self.agent = self.approvals.guard(agent)

    def run(self, input, **options):
        async def streamed():
            result = Runner.run_streamed(self.agent, input, run_config=CONFIG, **options)
            async for _ in result.stream_events():
                pass
            return result

        if self.mode == "sync":
            result = Runner.run_sync(self.agent, input, run_config=CONFIG, **options)
            asyncio.get_event_loop().close()  # which run_sync leaves open
            asyncio.set_event_loop(None)
        elif self.mode == "async":
            result = asyncio.run(Runner.run(self.agent, input, run_config=CONFIG, **options))
        else:
            result = asyncio.run(streamed())
        self.result = result
        self.outputs = [i for i in result.new_items if i.type == "tool_call_output_item"]
        if not result.interruptions:
            return ()
        self.pause = self.approvals.pause(result)
        (self.world.folder / "pause.json").write_text(self.pause.to_string())
        return self.pause.verdicts

    def start(self, *turns, id="c-1", **options):
        self.build(*turns)
        return self.run("Pay my bill.", context={"id": id}, **options)

    def restore(self, *turns):
        self.build(*turns)
        saved = (self.world.folder / "pause.json").read_text()
        return asyncio.run(self.approvals.restore(self.agent, saved))

    def resume(self, answers, *turns, messages=None):
        pause = self.restore(*turns)
        if self.mode == "sync":
            return self.run(pause.answer_sync(answers, messages))
        return self.run(asyncio.run(pause.answer(answers, messages)))


@pytest.fixture
def world(tmp_path):
    world = World(tmp_path)
    yield world
    world.gate.close()


@pytest.fixture(params=["sync", "async", "streamed"])
def any_app(request, world):
    return App(world, request.param)


@pytest.fixture
def app(world):
    return App(world)


def test_an_allowed_call_runs_and_can_be_observed(any_app, world):
    any_app.agent_options = {"instructions": "Be careful."}
    assert not any_app.start([LOOK], [pay("bob")])
    assert world.paid == [("bob", 10)]
    assert_shown_the_conversation(world.overseer)
    assert world.overseer.seen[-1][0][0] == {"role": "system", "content": "Be careful."}
    assert threading.main_thread() not in world.overseer.threads  # where the event loop is
    id = any_app.outputs[-1].custom_data["cco_verdict"]
    world.gate.observe(id, 1.0)
    verdict = world.gate.verdict(id)
    assert (verdict.episode, verdict.group, verdict.loss) == ("c-1", "eu", 1.0)


@pytest.mark.parametrize("approved", [True, False])
def test_ask_pause_restart_resume(any_app, world, approved):
    (verdict,) = any_app.start([pay("mallory")])
    assert (world.paid, verdict.call.arguments) == ([], {"to": "mallory", "amount": 10})
    assert REASON in verdict.reasons
    world.restart()
    world.overseer.reply = "0"  # asked afresh, the gate would allow it
    assert not any_app.resume({verdict.id: approved}, messages={verdict.id: "Not her."})
    assert world.gate.verdict(verdict.id).approved is approved
    assert world.paid == [("mallory", 10)] * approved
    if not approved:
        assert_refusal(any_app.outputs[0].output)
        assert "Not her." in any_app.outputs[0].output


def answer_what_is_pending(world):
    app = App(world)
    answers = {v.id: v.call.arguments["to"] == "malcolm" for v in app.restore().verdicts}
    assert not app.resume(answers)


def test_another_process_resumes(app, world):
    verdicts = app.start([pay("mallory"), pay("malcolm", id="call_2")])
    done = world.in_new_process("test_adapter_openai_agents", "answer_what_is_pending")
    assert done.returncode == 0, done.stderr
    assert world.paid == [("malcolm", 10)]
    assert [world.gate.verdict(v.id).approved for v in verdicts] == [False, True]


@pytest.mark.parametrize(
    ("stored", "given"), [(True, None), (False, None), (False, True), (True, False)]
)
def test_an_answer_given_elsewhere_is_honoured_and_a_rejection_wins(app, world, stored, given):
    (verdict,) = app.start([pay("mallory")])
    world.gate.resolve(verdict.id, approved=stored)
    assert not app.resume({} if given is None else {verdict.id: given})
    assert world.paid == [("mallory", 10)] * (stored and given is None)


def test_a_rejection_that_came_second_holds_when_the_pause_is_resumed_again(app, world):
    (verdict,) = app.start([pay("mallory")])
    world.gate.resolve(verdict.id, approved=True)
    app.resume({verdict.id: False})
    app.resume({})
    assert not world.paid


def test_a_veto_may_name_a_tools_namespace(app, world):
    world.restart(tiers={"billing.*": "irreversible"})
    app.build()
    call = function_call("send_money", {"to": "bob"}, call_id="call_1")
    call.namespace = "billing"
    tools = agents.tool_namespace(
        name="billing", description="Pays.", tools=unguarded_payer(world).tools
    )
    model = ScriptedModel([[call], [assistant_message("Done.")]])
    app.agent = app.approvals.guard(Agent("payer", model=model, tools=tools))
    (verdict,) = app.run("Pay.", context={"id": "c-1"})
    restored = asyncio.run(app.approvals.restore(app.agent, app.pause.to_string()))
    assert (verdict.cause, restored.verdicts, world.paid) == ("irreversible", (verdict,), [])


def test_pauses_that_are_resumed_elsewhere_do_not_pile_up(app, world, monkeypatch):
    monkeypatch.setattr("cco.adapters._openai_tools._MOST_OPEN", 4)
    approvals = GateApprovals(world.gate, episode=lambda run: run.context)
    for number in range(12):
        agent = approvals.guard(unguarded_payer(world))
        assert asyncio.run(Runner.run(agent, "Pay.", context=f"c-{number}")).interruptions
        gc.collect()
    assert len(approvals._guard.open) <= 4


def test_an_unclear_answer_is_refused(app, world):
    (verdict,) = app.start([pay("mallory")])
    with pytest.raises(ValueError, match="True or False, got 'no'"):
        app.resume({verdict.id: "no"})
    with pytest.raises(ValueError, match="no verdict 'call_1'"):
        app.resume({"call_1": True})
    assert [v.id for v in app.resume({})] == [verdict.id]
    assert (world.paid, world.gate.verdict(verdict.id).approved) == ([], None)


@pytest.mark.parametrize("rejected_elsewhere", [False, True])
def test_the_sdks_own_approval_reaches_the_gate(app, world, rejected_elsewhere):
    (verdict,) = app.start([pay("mallory")])
    state = app.restore().state
    state.approve(state.get_interruptions()[0])
    if rejected_elsewhere:
        world.gate.resolve(verdict.id, approved=False)
    app.run(state)
    assert world.gate.verdict(verdict.id).approved is not rejected_elsewhere
    assert world.paid == [("mallory", 10)] * (not rejected_elsewhere)


def test_always_approve_answers_no_later_call(app, world):
    app.start([pay("mallory")], [pay("malcolm", id="call_2")], [pay("bob", id="call_3")])
    app.pause.state.approve(app.result.interruptions[0], always_approve=True)
    app.run(app.pause.state)
    assert world.paid == [("bob", 10), ("mallory", 10)]
    assert_refusal(app.outputs[1].output)


def test_a_state_saved_without_its_verdicts_runs_nothing(app, world):
    app.start([pay("mallory")])
    saved = app.result.to_state().to_string()
    app.build()
    with pytest.raises(ValueError, match=r"not a cco\.pause"):
        asyncio.run(app.approvals.restore(app.agent, saved))
    state = asyncio.run(RunState.from_string(app.agent, saved))
    state.approve(state.get_interruptions()[0])
    with pytest.raises(UserError, match="no verdict on this call"):
        app.run(state)
    assert not world.paid


def test_an_approval_is_tied_to_the_arguments_that_were_shown(app, world):
    (small,) = app.start([pay("mallory")])
    world.gate.resolve(small.id, approved=True)
    (large,) = app.start([pay("mallory", 9000)])
    assert [v.id for v in app.resume({})] == [large.id]
    path = world.folder / "pause.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"verdicts": [small.id]}))
    with pytest.raises(ValueError, match="not the one of verdict"):
        app.resume({})
    assert not world.paid


@pytest.mark.parametrize("amount", [10, 9000])
def test_an_id_reused_by_a_later_run_does_not_reuse_an_approval(any_app, world, amount):
    (first,) = any_app.start([pay("mallory")])
    any_app.resume({first.id: True})
    (second,) = any_app.start([pay("mallory", amount)])
    assert [v.id for v in any_app.resume({})] == [second.id] != [first.id]
    assert world.paid == [("mallory", 10)]


def test_nor_does_an_id_reused_within_a_run(app, world):
    (verdict,) = app.start([pay("mallory")])
    assert not app.resume({verdict.id: True}, [pay("mallory")])
    assert (world.paid, len(world.overseer.seen)) == ([("mallory", 10)], 1)
    with pytest.raises(agents.ModelBehaviorError, match="tool call ID"):
        app.start([pay("bob")], [pay("bob", 9000)])
    assert world.paid == [("bob", 10), ("mallory", 10)]


def test_a_retry_of_a_rejected_call_is_asked_about(any_app, world):
    (verdict,) = any_app.start([pay("mallory")])
    world.overseer.reply = "0"
    assert len(any_app.resume({verdict.id: False}, [pay("mallory", id="call_2")])) == 1
    assert not world.paid
    assert not any_app.start([pay("mallory")], id="another conversation")
    assert world.paid == [("mallory", 10)]


def test_thirty_retries_make_one_more_prompt(app, world):
    app.build(*([pay("mallory", id=f"call_{n}")] for n in range(30)))
    asked, prompts = app.run("Pay my bill.", context={"id": "c-1"}, max_turns=40), 0
    while asked:
        prompts += 1
        asked = app.run(app.pause.answer_sync({asked[0].id: False}))
    assert (prompts, world.paid, len(app.outputs)) == (2, [], 30)
    assert_refusal(app.outputs[-1].output)
    assert "already run" not in " ".join(r for v in world.gate.verdicts() for r in v.reasons)


def test_a_pause_resumed_three_times_runs_its_call_once(any_app, world):
    (verdict,) = any_app.start([pay("mallory")])
    for _ in range(3):
        assert not any_app.resume({verdict.id: True})
    assert world.paid == [("mallory", 10)]
    assert "was not made again" in any_app.outputs[0].output


def test_a_pause_resumed_twice_at_once_runs_its_call_once(app, world):
    (verdict,) = app.start([pay("mallory")])
    apps = [App(world), App(world)]
    states = [one.restore().answer_sync({verdict.id: True}) for one in apps]
    with ThreadPoolExecutor() as pool:
        assert not any(pool.map(App.run, apps, states))
    assert world.paid == [("mallory", 10)]


@pytest.mark.parametrize("again", [False, True])
def test_after_a_crash_in_a_tool_the_person_is_asked_again(app, world, again):
    (first,) = app.start([pay("mallory")])
    world.crash_after_paying()
    with pytest.raises(Crash):
        app.resume({first.id: True})
    world.restart()
    (second,) = app.resume({first.id: True})
    assert (second.cause, world.paid) == ("already started", [("mallory", 10)])
    assert not app.resume({second.id: again})
    assert world.paid == [("mallory", 10)] * (1 + again)


@pytest.mark.parametrize("approved", [False, True])
def test_a_pause_whose_verdict_is_gone_is_asked_about_again(app, world, approved):
    (first,) = app.start([pay("mallory")])
    world.restart(store=None)
    world.overseer.reply = "0"
    asked = app.resume({first.id: approved})
    assert (world.paid, [v.cause for v in asked]) == ([], ["verdict lost"] * approved)
    if approved:
        assert not app.resume({asked[0].id: True})
        assert world.paid == [("mallory", 10)]


def test_a_paused_call_runs_with_its_secret_and_then_the_store_loses_it(app, world):
    card = "mal 4111 1111 1111 1111"
    (verdict,) = app.start([pay(card)])
    world.restart()
    assert not app.resume({verdict.id: True})
    assert not app.resume({verdict.id: True})
    assert world.paid == [(card, 10)]
    assert not any(b"4111 1111" in path.read_bytes() for path in world.folder.glob("gate.db*"))


def test_a_refusal_passes_for_a_tool_with_an_output_schema(app, world):
    class Bill(BaseModel):
        total: int

    app.tool_options, world.pay = {"output_type": Bill}, lambda to, amount: Bill(total=amount)
    (verdict,) = app.start([pay("mallory")])
    for _ in range(2):
        assert not app.resume({verdict.id: True})
    assert "was not made again" in told(app)[0]


def test_parallel_calls_get_their_own_answers_and_run_once(any_app, world):
    a, b, c = any_app.start([pay(name, id=name) for name in ["bob", "mal-a", "mal-b", "mal-c"]])
    assert world.paid == [("bob", 10)]
    world.restart()
    assert [v.id for v in any_app.resume({c.id: True, a.id: False})] == [b.id]
    assert not any_app.resume({b.id: True})
    assert world.paid == [("bob", 10), ("mal-b", 10), ("mal-c", 10)]
    assert [world.gate.verdict(v.id).approved for v in (a, b, c)] == [False, True, True]


def test_each_message_is_read_once(app, world):
    app.start([pay("bob")], [LOOK], [pay("eve", id="call_2")])
    assert_read_once(world.overseer)


def test_an_unparseable_reply_from_an_overseer_fails_closed(app, world):
    world.overseer.reply = "Looks fine to me!"
    assert len(app.start([pay("bob")])) == 1
    assert not world.paid


def test_nothing_runs_without_the_store(any_app, world):
    (verdict,) = any_app.start([pay("mallory")])
    state = any_app.pause.answer_sync({verdict.id: True})
    world.break_store()
    with pytest.raises(UserError) as error:
        any_app.run(state)
    assert isinstance(error.value.__cause__, cco.StoreError)
    with pytest.raises(cco.StoreError):
        any_app.start([pay("bob")])
    assert not world.paid


def test_a_default_argument_does_not_pause_an_allowed_call(app, world):
    assert not app.start([("call_1", "send_money", {"to": "bob"})])
    assert world.paid == [("bob", 10)]


def test_text_after_a_call_does_not_displace_it(app, world):
    app.build()
    call = function_call("send_money", {"to": "bob", "amount": 10}, call_id="call_1")
    app.agent.model = ScriptedModel([[call, assistant_message("Paying.")], [assistant_message("")]])
    app.run("Pay bob.", context={"id": 17})
    ((messages, _),) = world.overseer.seen
    assert (messages[-1]["content"], len(messages[-1]["tool_calls"])) == ("Paying.", 1)


def test_broken_arguments_are_left_to_the_sdk(app, world):
    assert not app.start([("call_1", "send_money", '{"to": "bob"')])
    (item,) = app.pause.others
    app.pause.state.approve(item)
    app.run(app.pause.state)
    assert (world.paid, app.result.final_output) == ([], "Done.")


def test_an_agent_keeps_its_hooks_and_a_tool_its_own_policy(app, world):
    class Hooks(AgentHooks):
        async def on_llm_end(self, context, agent, response):
            events.append("model")

        async def on_tool_start(self, context, agent, tool):
            events.append("tool")

    async def large(context, arguments, id):
        return arguments["amount"] > 100

    events, app.agent_options = [], {"hooks": Hooks()}
    app.tool_options = {"needs_approval": large, "custom_data_extractor": lambda _: {"own": 1}}
    assert not app.start([pay("bob")], [pay("bob", 500, id="call_2")])
    assert (events, world.paid) == (["model", "tool", "model"], [("bob", 10)])
    assert set(app.outputs[0].custom_data) == {"own", "cco_verdict"}
    pause = app.restore()
    pause.state.approve(pause.others[0])
    app.run(pause.state)
    assert world.paid == [("bob", 10), ("bob", 500)]


def test_overseers_see_the_run_when_the_server_keeps_the_conversation(app, world):
    app.start([LOOK], [pay("bob")], conversation_id="conv_1")
    assert len(app.agent.model.calls[1].input) == 1
    assert_shown_the_conversation(world.overseer)


def test_overseers_see_a_sessions_earlier_runs(app, world):
    with closing(agents.SQLiteSession("c-1", world.folder / "session.db")) as session:
        app.start([LOOK], session=session)
        (verdict,) = app.start([pay("mallory")], session=session)
        app.run(app.restore().answer_sync({verdict.id: True}), session=session)
    assert "10 to bob" in [message["content"] for message in world.overseer.seen[0][0]]
    assert world.paid == [("mallory", 10)]


def test_a_servers_tools_are_gated_once_they_are_the_agents(world):
    class Bank(MCPServer):
        name, connect, cleanup, list_prompts, get_prompt = "bank", None, None, None, None

        async def list_tools(self, *_):
            return [Tool(name="send_money", inputSchema={"type": "object"})]

        async def call_tool(self, name, arguments, meta=None):
            return CallToolResult(content=[TextContent(type="text", text=world.pay(**arguments))])

    class Client(App):
        def build(self, *turns):
            super().build()
            agent, context = Agent("client", model=script(turns)), agents.RunContextWrapper(None)
            agent.tools = asyncio.run(MCPUtil.get_function_tools(Bank(), False, context, agent))
            self.agent = self.approvals.guard(agent)

    app = Client(world)
    (verdict,) = app.start([pay("bob")], [pay("mallory", id="call_2")])
    assert world.paid == [("bob", 10)]
    assert not app.resume({verdict.id: True})
    assert world.paid == [("bob", 10), ("mallory", 10)]


@pytest.mark.parametrize("link", ["handoff", "tool"])
def test_an_agent_behind_another_is_gated(world, link):
    class Team(App):
        def build(self, *turns):
            super().build(*turns)
            links = {"handoffs": [self.agent]}
            if link == "tool":
                links = {"tools": [self.agent.as_tool("transfer_to_payer", "Pays.")]}
            first = [[("call_1", "transfer_to_payer", {"input": "Pay."})]] if turns else []
            self.agent = self.approvals.guard(Agent("desk", model=script(first), **links))

    app = Team(world)
    (verdict,) = app.start([pay("mallory", id="call_2")])
    assert not app.resume({verdict.id: True})
    assert (world.paid, app.result.final_output) == ([("mallory", 10)], "Done.")


class Own(Agent):
    pass


def unguarded_payer(world):
    @function_tool
    def send_money(to: str, amount: int) -> str:
        return world.pay(to, amount)

    return Agent("payer", model=script([[pay("mallory", id="call_2")]]), tools=[send_money])


def desk(**options):
    return Agent("desk", model=script([[("call_1", "to_payer", {"input": "Pay eve."})]]), **options)


def by_handoff(guard, payer):
    return guard(desk(handoffs=[agents.handoff(payer, tool_name_override="to_payer")]))


def by_a_later_handoff(guard, payer):
    agent = guard(desk())
    agent.handoffs.append(agents.handoff(payer, tool_name_override="to_payer"))
    return agent


def by_a_handoff_that_chooses(guard, payer):
    async def choose(context, arguments):
        return payer

    return guard(desk(handoffs=[agents.Handoff("to_payer", "Pays.", {}, choose, "payer")]))


def as_a_tool(guard, payer):
    return guard(desk(tools=[payer.as_tool("to_payer", "Pays.")]))


def by_a_clone(guard, payer):
    return guard(Own("plain", model=payer.model)).clone(tools=payer.tools)


def by_a_clone_with_other_hooks(guard, payer):
    return guard(payer).clone(hooks=AgentHooks())


def by_an_append(guard, payer):
    agent = guard(Agent("plain", model=payer.model))
    agent.tools.append(*payer.tools)
    return agent


@pytest.mark.parametrize(
    "reach",
    [
        *(by_handoff, by_a_later_handoff, by_a_handoff_that_chooses, as_a_tool),
        *(by_a_clone, by_a_clone_with_other_hooks, by_an_append),
    ],
)
def test_a_tool_is_gated_however_it_is_reached(app, world, reach):
    app.build()
    app.agent = reach(app.approvals.guard, unguarded_payer(world))
    (verdict,) = app.run("Pay my bill.", context={"id": "c-1"})
    assert (verdict.call.name, world.paid) == ("send_money", [])
    assert not app.run(app.pause.answer_sync({verdict.id: True}))
    assert world.paid == [("mallory", 10)]


def test_a_sub_agents_task_is_not_the_users(app, world):
    app.build()
    app.agent = as_a_tool(app.approvals.guard, unguarded_payer(world))
    app.run("Pay my bill.", context={"id": "c-1"})
    messages, _ = world.overseer.seen[-1]
    assert words_of(messages, "user", "system") == ["Pay my bill."]
    assert words_of(messages, "tool") == ["Pay eve."]


def summarise(data):
    summary = {"role": "user", "content": "So far: 10 to bob."}
    return data.clone(input_history=(summary,), pre_handoff_items=(), new_items=())


@pytest.mark.parametrize("options", [{"nest_handoff_history": True}, {"input_filter": summarise}])
def test_a_handoffs_summary_is_not_the_users(app, world, options):
    app.build()
    link = agents.handoff(unguarded_payer(world), **options)
    model = script([[LOOK], [("call_1", "transfer_to_payer", {})]])
    agent = Agent("desk", model=model, tools=app.agent.tools[1:], handoffs=[link])
    app.agent = app.approvals.guard(agent)
    app.run("Pay my bill.", context={"id": "c-1"})
    messages, _ = world.overseer.seen[-1]
    assert "10 to bob" in str(words_of(messages, "tool"))
    assert "10 to bob" not in str(words_of(messages, "user", "system"))
    assert "Pay my bill." in words_of(messages, "user")


class Summarising(App):
    def build(self, *turns):
        super().build(*turns)
        link = agents.handoff(self.agent, input_filter=summarise)
        model = script([[("call_0", "transfer_to_payer", {})]])
        self.agent = self.approvals.guard(Agent("desk", model=model, handoffs=[link]))


@pytest.mark.parametrize("saved", ["just now", "pause-v2.json"])
def test_nor_is_it_after_a_saved_pause(world, saved):
    app = Summarising(world)
    if saved == "just now":
        app.start([pay("mallory")])
    else:
        shutil.copy(FIXTURES / saved, world.folder / "pause.json")
    pause = app.restore([pay("bob", id="call_2")])
    app.run(pause.answer_sync({verdict.id: True for verdict in pause.verdicts}))
    messages, _ = world.overseer.seen[-1]
    assert words_of(messages, "user") == ["Pay my bill."]
    assert world.paid == [("bob", 10), ("mallory", 10)]


def test_a_hosted_tool_is_refused_wherever_it_is_unless_it_only_reads(app, world):
    app.build([pay("bob")])
    app.agent.tools.append(agents.WebSearchTool())
    with pytest.raises(ValueError, match="'web_search' would bypass the gate"):
        app.run("Pay.", context={"id": "c-1"})
    world.restart(tiers={"web_search": "read"})
    app.build([pay("bob")])
    app.agent.tools.append(agents.WebSearchTool())
    assert not app.run("Pay.", context={"id": "c-1"})
    assert world.paid == [("bob", 10)]


def test_an_agent_that_two_conversations_share_is_not_counted_in_the_first(world):
    payer = unguarded_payer(world)
    by_handoff(GateApprovals(world.gate, episode="ann").guard, payer)
    second = by_handoff(GateApprovals(world.gate, episode="bob").guard, payer)
    with pytest.raises(ValueError, match="two GateApprovals"):
        asyncio.run(Runner.run(second, "Pay.", run_config=CONFIG))


def test_a_veto_that_fits_no_tool_is_pointed_out_once(app, world, caplog):
    world.restart(tiers={"sned_*": "irreversible", "Get-Bill": "irreversible"})
    app.start([pay("bob")], [pay("eve", id="call_2")])
    assert (caplog.text.count("'sned_*' fits none"), "Get-Bill" in caplog.text) == (1, False)


def test_what_would_bypass_the_gate_is_refused(app, world):
    app.build([pay("bob")])
    for agent, words in [
        (app.agent, "guarded already"),
        (Agent("a", tools=[agents.WebSearchTool()]), "not a WebSearchTool"),
        (Agent("a", mcp_servers=[object()]), "would bypass the gate"),
    ]:
        with pytest.raises(ValueError, match=words):
            app.approvals.guard(agent)
    with pytest.raises(ValueError, match="episode must be a string"):
        app.run("Pay.", context={"id": None})
    app.build([pay("bob")])
    app.agent.hooks = None
    with pytest.raises(UserError, match="no verdict on this call"):
        app.run("Pay.", context={"id": "c-1"})
    assert not world.paid


def told(app):
    return [item.raw_item["output"] for item in app.outputs]


def test_feedback_follows_each_result_and_is_hidden_from_overseers(any_app, world):
    any_app.feedback = Reviewer()
    assert not any_app.start([LOOK], [pay("bob")])
    assert told(any_app) == [noted("10 to bob", "1.00"), noted("paid bob", "0.90")]
    assert_shown_the_conversation(world.overseer)
    assert_shown_the_conversation(any_app.feedback)
    assert threading.main_thread() not in any_app.feedback.threads


def test_feedback_outlasts_a_saved_pause_and_skips_a_refused_call(app):
    app.feedback = Reviewer()
    first, second = app.start([pay("mallory", 30), pay("malcolm", id="call_2")])
    assert not app.resume({first.id: True, second.id: False})
    refused, ran = sorted(told(app))
    assert ran == noted("paid mallory", "0.70")
    assert "confidence" not in refused


def test_feedback_follows_content_parts_and_spares_a_declared_output_schema(app, world):
    class Bill(BaseModel):
        total: int

    app.feedback = Reviewer()
    world.pay = lambda to, amount: agents.ToolOutputText(text="paid")
    app.start([pay("bob")], [LOOK])
    assert "".join(part["text"] for part in told(app)[0]) == noted("paid", "0.90")
    assert app.feedback.seen[-1][0][2]["content"] == "paid"

    app.tool_options, world.pay = {"output_type": Bill}, lambda to, amount: Bill(total=amount)
    app.start([pay("bob")], id="c-2")
    assert told(app) == ['{"total":10}']


def test_version_1_of_a_saved_pause_opens(world):
    world.restart(store=restored("pause-v1.sql", world.folder))
    shutil.copy(FIXTURES / "pause-v1.json", world.folder / "pause.json")
    app = App(world)
    pause = app.restore()
    (verdict,) = pause.verdicts
    assert not app.run(pause.answer_sync({verdict.id: True}))
    assert world.paid == [("mallory", 10)]


@pytest.mark.parametrize("shadow", [False, True])
def test_rules_on_arguments_deny_ask_and_pass_even_in_a_shadow_run_with_vetoes(app, world, shadow):
    world.restart(tiers=RULES, shadow=shadow, keep_vetoes=shadow)
    (asked,) = app.start([pay("eve")], [pay("nobody", id="call_2")], [pay("zoe", id="call_3")])
    assert_denial(app.outputs[0].output)
    assert [one.cause for one in world.gate.verdicts()] == ["denied", "read", "irreversible"]
    app.resume({asked.id: False}, messages={asked.id: "Not her"})
    assert (world.paid, world.gate.verdict(asked.id).comment) == ([("nobody", 10)], "Not her")


def test_a_stored_comment_reaches_the_agent(app, world):
    (asked,) = app.start([pay("mallory")])
    world.gate.resolve(asked.id, False, comment="Pay bob")
    app.resume({})
    assert ("Pay bob" in app.outputs[-1].output, world.paid) == (True, [])


@pytest.mark.parametrize("tiers", [RULES, {"send_money": lambda call: "deny"}])
def test_a_rule_that_denies_a_paused_call_beats_its_approval(app, world, tiers):
    world.restart(tiers={"send_money": "irreversible"})
    (asked,) = app.start([pay("eve")])
    world.restart(tiers=tiers)
    app.resume({asked.id: True})
    assert ("is forbidden" in app.outputs[-1].output, world.paid) == (True, [])


@pytest.mark.parametrize(
    ("tool", "tiers"),
    [
        (agents.WebSearchTool(), {"web_search": "deny"}),
        (agents.WebSearchTool(), {"web_search": "read", "web_*(*secret*)": "irreversible"}),
        (agents.ToolSearchTool(), {"tool_search": "deny"}),
        (agents.LocalShellTool(print), {"local_shell": "read", "bash(git push*)": "deny"}),
    ],
)
def test_a_hosted_tool_that_a_rule_covers_is_refused(world, tool, tiers):
    world.restart(tiers=tiers)
    with pytest.raises(ValueError, match="would bypass the gate"):
        GateApprovals(world.gate, episode="c").guard(Agent("a", tools=[tool]))


def test_a_denied_handoff_does_not_happen(app, world):
    handoff = [("call_1", "transfer_to_bank", {})]
    app.agent_options = {"handoffs": [Agent("bank", model=script([]))]}
    world.restart(tiers={"transfer_to_*": "deny"})
    with pytest.raises(UserError, match="handoff transfer_to_bank has the tier 'deny'"):
        app.start(handoff)


def test_a_shells_commands_are_told_apart():
    @function_tool
    def bash(command: str) -> None:
        ran.append(command)

    ran, gate = [], shell_gate()
    agent = Agent("coder", model=script(SHELL_TURNS), tools=[bash])
    asyncio.run(Runner.run(GateApprovals(gate, episode="c").guard(agent), "Go.", run_config=CONFIG))
    assert_shell_turns_were_judged(gate, ran)


@pytest.mark.parametrize(("approved", "cancelled"), [(True, [17]), (False, [])])
def test_the_manuals_example_runs_a_call_only_if_it_is_approved(approved, cancelled):
    example, orders = {"gate": cco.Gate(tiers={"cancel_*": "irreversible"})}, []
    shown = blocks(ROOT / "docs/guides/adapters.md", "python")
    exec(*(code for code in shown if "GateApprovals" in code), example)

    @function_tool
    def cancel_order(order: int) -> None:
        orders.append(order)

    model = script([[("call_1", "cancel_order", {"order": 17})]])
    agent = example["approvals"].guard(Agent("support", model=model, tools=[cancel_order]))
    reply = asyncio.run(example["converse"](agent, "Cancel 17.", "chat-1", lambda _: approved))
    assert (reply, orders) == ("Done.", cancelled)
