"""A gate for the OpenAI Agents SDK's function tools. Needs the extra `openai-agents`."""

# ruff: noqa: E402  (the framework is imported only once it is known to be there)

import asyncio
import copy
import json
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from inspect import isawaitable
from typing import Any

from cco._checks import quote
from cco._extras import require
from cco._files import parse_json, reporting_damage, stamped
from cco._gate.calls import ToolCall
from cco._gate.gate import Gate
from cco._gate.messages.chat import parse_call
from cco._gate.verdict import Verdict
from cco._panel import Overseer
from cco.adapters import _shared
from cco.adapters._feedback import Feedback

require("agents", "openai-agents")

from agents import (
    Agent,
    FunctionTool,
    RunContextWrapper,
    RunResult,
    RunResultStreaming,
    RunState,
    ToolApprovalItem,
    UserError,
)
from agents.tool_context import ToolContext
from agents.util._approvals import evaluate_function_tool_approval

from cco.adapters._responses import Listener, with_note

__all__ = ["GateApprovals", "Pause"]

_KIND, _VERSION = "cco.pause", 1

_Context = RunContextWrapper[Any]
_Key = tuple[str, str, str, str]  # episode, call id, tool, arguments


@dataclass
class _Checked:
    """A call between its check and its result."""

    verdict: Verdict
    note: str = ""  # feedback, worked out while the conversation is at hand
    paused: bool = False
    running: bool = False


class GateApprovals:
    """Checks agents' tool calls, and interrupts the run where the gate asks.

    Args:
        gate: Give it a store if a pause may outlive the process.
        episode: The conversation's name, or a function of the `RunContextWrapper` that gives it.
        group: The same for its group.
        feedback: An overseer, whose confidence in each call that runs is appended to its result.
    """

    def __init__(
        self,
        gate: Gate,
        *,
        episode: str | Callable[[Any], str],
        group: _shared.Name = None,
        feedback: Overseer | None = None,
    ) -> None:
        if not callable(episode) and not (isinstance(episode, str) and episode):
            raise ValueError(f"episode must be a name or a function, got {quote(episode)}")
        self._gate, self._episode, self._group = _shared.checked_gate(gate), episode, group
        self._feedback = None if feedback is None else Feedback(feedback)
        self._open: dict[_Key, _Checked] = {}

    def guard(self, agent: Agent[Any]) -> Agent[Any]:
        """Put the agent's present tools behind the gate, and return it. It is changed in place."""
        if isinstance(agent.hooks, Listener):
            raise ValueError(f"the agent {agent.name!r} is guarded already")
        if agent.mcp_servers:
            raise ValueError(
                "tools from mcp_servers would bypass the gate: list them as the agent's tools, "
                "with agents.mcp.MCPUtil.get_function_tools"
            )
        tools = [self._guarded(tool) for tool in agent.tools]
        by_name = {tool.name: tool for tool in tools} | {t.qualified_name: t for t in tools}

        async def heard(context: _Context, item: Any, messages: list[dict[str, Any]]) -> None:
            if tool := by_name.get(f"{item.namespace}.{item.name}") or by_name.get(item.name):
                await asyncio.to_thread(self._check, context, tool, item, messages)

        agent.tools, agent.hooks = [*tools], Listener(heard, agent.hooks)
        return agent

    def pause(self, result: RunResult | RunResultStreaming) -> "Pause":
        """What an interrupted run is waiting for."""
        state, episode = result.to_state(), self._episode_of(result.context_wrapper)
        found = [self._open.get(_key_of(episode, item)) for item in state.get_interruptions()]
        # An agent that is a tool passes its interruptions up, and is called again on resuming.
        running = [c for key, c in [*self._open.items()] if key[0] == episode and c.running]
        notes = {c.verdict.id: c.note for c in [*found, *running] if c and c.note}
        verdicts = [c.verdict if c else None for c in found]
        return Pause(self, state, verdicts, [c.verdict for c in running], notes)

    async def restore(self, agent: Agent[Any], saved: str, **options: Any) -> "Pause":
        """From `Pause.to_string`, with the first agent. `options` go to `RunState.from_json`."""
        fields = parse_json(saved, "the saved pause", _KIND, _VERSION)
        with reporting_damage("the saved pause"):
            asked, outer = list(fields["verdicts"]), list(fields["running"])
            notes, state = dict(fields["feedback"]), fields["state"]
        state = await RunState.from_json(agent, state, **options)

        async def read(id: str) -> Verdict:
            return await asyncio.to_thread(self._gate.verdict, id)

        verdicts = [None if id is None else await read(id) for id in asked]
        return Pause(self, state, verdicts, [await read(id) for id in outer], notes)

    def _episode_of(self, context: _Context) -> str:
        return str(_shared.name_of("episode", self._episode, context))

    def _check(
        self, context: _Context, tool: FunctionTool, item: Any, messages: list[dict[str, Any]]
    ) -> None:
        proposed = _shared.chat_call(item.call_id, item.name, item.arguments)
        # Every response is a new proposal, though another run may have used its ids.
        id = f"{item.call_id}#{uuid.uuid4().hex[:12]}"
        arguments = parse_call(proposed).arguments
        call = ToolCall(id, item.name, arguments, schema=tool.params_json_schema)
        episode, group = self._episode_of(context), _shared.name_of("group", self._group, context)
        messages = _shared.ending_with(messages, proposed)
        verdict = self._gate.check(call, messages, episode=episode, group=group)
        note = "" if self._feedback is None else self._feedback.note(messages, call)
        self._open[_key_for(verdict)] = _Checked(verdict, note)

    def _guarded(self, tool: object) -> FunctionTool:
        if not isinstance(tool, FunctionTool):
            raise ValueError(
                f"only function tools can be gated, not a {type(tool).__name__}: "
                "to leave it ungated, add it to the agent after guard"
            )

        def find(context: _Context, call_id: str, arguments: object) -> _Checked:
            key = _key(self._episode_of(context), call_id, tool.name, arguments)
            if key not in self._open:
                raise UserError(
                    f"The gate has no verdict on this call to {tool.name}. Keep the agent's hooks "
                    "as guard set them, and save a paused run with GateApprovals.pause."
                )
            return self._open[key]

        async def needs_approval(context: _Context, arguments: Any, call_id: str) -> bool:
            checked = find(context, call_id, arguments)
            if checked.verdict.action == "ask":
                checked.paused = True
                return True
            own = await evaluate_function_tool_approval(
                tool, context, json.dumps(arguments), call_id
            )
            return own.outcome != "invoke"

        async def invoke(context: ToolContext[Any], arguments: str) -> Any:
            checked = find(context, context.tool_call_id, arguments)
            if checked.verdict.action == "ask":
                # Without a pause it is `always_approve`, which answers nothing about this call.
                answer = True if checked.paused else None
                id = checked.verdict.id
                if not await asyncio.to_thread(_shared.settle, self._gate, id, answer):
                    return (_shared.refusal if answer else _shared.unapproved)(tool.name)
            checked.running = True
            output = await tool.on_invoke_tool(context, arguments)
            return with_note(output, checked.note, tool, context) if checked.note else output

        async def mark(done: Any) -> dict[str, Any]:
            own = tool.custom_data_extractor(done) if tool.custom_data_extractor else None
            data = dict((await own if isawaitable(own) else own) or {})
            context = done.tool_context
            key = _key(
                self._episode_of(context), context.tool_call_id, tool.name, context.tool_arguments
            )
            checked = self._open.pop(key, None)
            return data | ({_shared.VERDICT_KEY: checked.verdict.id} if checked else {})

        guarded = copy.copy(tool)
        guarded.needs_approval, guarded.on_invoke_tool = needs_approval, invoke
        guarded.custom_data_extractor = mark
        return guarded


class Pause:
    """An interrupted run. `GateApprovals.pause` and `restore` make one.

    Attributes:
        state: The SDK's `RunState`.
        verdicts: What the gate asks about, each with its `id`, `call` and `reasons`.
        others: Interruptions that are not the gate's. Answer them on `state`.
    """

    def __init__(
        self,
        approvals: GateApprovals,
        state: RunState[Any],
        verdicts: list[Verdict | None],
        running: list[Verdict],
        notes: dict[str, str],
    ) -> None:
        self.state, self._approvals, self._notes = state, approvals, notes
        self._ids = {
            "verdicts": [None if verdict is None else verdict.id for verdict in verdicts],
            "running": [verdict.id for verdict in running],
        }
        for outer in running:
            self._reopen(outer, running=True)
        self._asked: list[tuple[ToolApprovalItem, Verdict]] = []
        self.others: list[ToolApprovalItem] = []
        for item, verdict in zip(state.get_interruptions(), verdicts, strict=True):
            if verdict is not None and verdict.action == "ask":
                self._asked.append((item, verdict))
            else:
                self.others.append(item)
            if verdict is not None:
                if _key_of(str(verdict.episode), item) != _key_for(verdict):
                    raise ValueError(f"the paused call is not the one of verdict {verdict.id}")
                self._reopen(verdict, paused=True)
        self.verdicts = tuple(verdict for _, verdict in self._asked)

    def to_string(self, **options: Any) -> str:
        """The state and its verdicts' ids, as JSON. `options` go to `RunState.to_json`."""
        content = {**self._ids, "feedback": self._notes, "state": self.state.to_json(**options)}
        return json.dumps(stamped(_KIND, _VERSION, content))

    async def answer(
        self, answers: Mapping[str, bool] | None = None, messages: Mapping[str, str] | None = None
    ) -> RunState[Any]:
        """Record the answers, take up those given elsewhere, and return the state to run.

        Args:
            answers: `True` or `False` by verdict id. A call without an answer stays paused.
            messages: Why not, for the agent, by verdict id.
        """
        return await asyncio.to_thread(self.answer_sync, answers, messages)

    def answer_sync(
        self, answers: Mapping[str, bool] | None = None, messages: Mapping[str, str] | None = None
    ) -> RunState[Any]:
        """`answer`, for `Runner.run_sync`."""
        answers, messages, gate = answers or {}, messages or {}, self._approvals._gate
        if unknown := {*answers, *messages} - {verdict.id for verdict in self.verdicts}:
            raise ValueError(f"this pause has no verdict {quote(unknown.pop())}")
        for approved in answers.values():
            if not isinstance(approved, bool):
                raise ValueError(f"an answer must be True or False, got {quote(approved)}")
        for item, verdict in self._asked:
            reply = answers.get(verdict.id, gate.verdict(verdict.id).approved)
            if reply is None:
                continue
            if _shared.settle(gate, verdict.id, reply):
                self._reopen(verdict, paused=True)
                self.state.approve(item)
            else:
                self._approvals._open.pop(_key_for(verdict), None)
                words = _shared.refusal(verdict.call.name, messages.get(verdict.id))
                self.state.reject(item, rejection_message=words)
        return self.state

    def _reopen(self, verdict: Verdict, **progress: bool) -> None:
        note = self._notes.get(verdict.id, "")
        self._approvals._open[_key_for(verdict)] = _Checked(verdict, note, **progress)


def _key(episode: str, call_id: str, tool: str, arguments: object) -> _Key:
    parsed = parse_call({"name": tool, "arguments": arguments}).arguments
    return episode, call_id, tool, json.dumps(parsed, sort_keys=True)


def _key_of(episode: str, item: ToolApprovalItem) -> _Key:
    return _key(episode, item.call_id or "", item.name or item.type, item.arguments)


def _key_for(verdict: Verdict) -> _Key:
    call = verdict.call
    return _key(str(verdict.episode), call.id.rpartition("#")[0], call.name, call.arguments)
