"""Puts the OpenAI Agents SDK's tools behind a gate, and holds each verdict until its call ends."""

import asyncio
import copy
import json
import uuid
import weakref
from dataclasses import dataclass
from inspect import isawaitable
from typing import Any

from agents import (
    Agent,
    FunctionTool,
    ProgrammaticToolCallingTool,
    Tool,
    ToolGuardrailFunctionOutput,
    ToolOutputGuardrail,
    ToolOutputGuardrailData,
    ToolSearchTool,
    UserError,
)
from agents.tool_context import ToolContext
from agents.util._approvals import evaluate_function_tool_approval

from cco._gate import runs
from cco._gate.ask_reasons import LOST, STARTED
from cco._gate.calls import ToolCall
from cco._gate.gate import Gate
from cco._gate.messages.model import Call, Chat, tool_call
from cco._gate.verdict import Verdict
from cco.adapters import _shared
from cco.adapters._conversation import ending_with, tool_running
from cco.adapters._feedback import Feedback
from cco.adapters._openai_agent_graph import attach_reachable, handoff_names
from cco.adapters._openai_listener import Context, Listener, conversations, with_note

Key = tuple[str, str, str, str]  # episode, call id, tool, arguments

_MOST_OPEN = 2000
_GUARD = "_cco_guard"  # an attribute of a guarded tool, which the SDK's copies of it keep


@dataclass
class Checked:
    """A call between its check and its result."""

    verdict: Verdict
    run: weakref.ref[Context]
    note: str = ""  # feedback, worked out while the conversation is at hand
    paused: bool = False
    entered: bool = False  # whether it is an agent that has begun, and may pause


class ToolGuard:
    """The SDK shows a call's conversation, its approval and its run to three different callbacks.

    Attributes:
        open: What those callbacks share.
        reentries: By episode, the agents that a restored run was inside, and will call again.
    """

    def __init__(
        self, gate: Gate, episode: _shared.Name, group: _shared.Name, feedback: Feedback | None
    ) -> None:
        self.gate, self._episode, self._group, self._feedback = gate, episode, group, feedback
        self.open: dict[Key, Checked] = {}
        self.reentries = weakref.WeakKeyDictionary[Context, tuple[str, list[Checked]]]()
        self._offered = weakref.WeakKeyDictionary[Context, dict[str, FunctionTool]]()
        self._handoffs = weakref.WeakKeyDictionary[Context, set[str]]()

    def episode_of(self, context: Context) -> str:
        return str(_shared.name_of("episode", self._episode, context))

    def group_of(self, context: Context) -> str | None:
        return _shared.name_of("group", self._group, context)

    def reach(self, agent: Agent[Any]) -> list[Agent[Any]]:
        agents = attach_reachable(agent, self)
        for one in agents:
            hooks = one.hooks
            is_anothers = (
                isinstance(hooks, Listener) and hooks.is_reached and hooks.guard is not self
            )
            if one.tools and is_anothers:
                raise ValueError(
                    f"the agent {one.name!r} is reached from agents of two GateApprovals, so "
                    "its calls would count in the wrong conversation. Guard it yourself, or "
                    "use one GateApprovals with a function as its episode."
                )
        return agents

    def offer(self, agent: Agent[Any], context: Context, tools: list[Tool]) -> list[Tool]:
        reachable = [tool for one in self.reach(agent) for tool in one.tools]
        names = (getattr(tool, "qualified_name", tool.name) for tool in [*reachable, *tools])
        _shared.warn_of_unused_vetoes(self.gate, names)
        tools = [self.guarded(tool) for tool in tools]
        functions = [tool for tool in tools if isinstance(tool, FunctionTool)]
        self._offered[context] = {tool.name: tool for tool in functions}
        self._offered[context] |= {tool.qualified_name: tool for tool in functions}
        self._handoffs[context] = handoff_names(agent)
        return tools

    async def heard(self, context: Context, call: Any, messages: list[Chat]) -> None:
        offered, proposed = self._offered[context], Call(call.call_id, call.name, call.arguments)
        if tool := offered.get(f"{call.namespace}.{call.name}") or offered.get(call.name):
            await asyncio.to_thread(self._check, context, tool, proposed, messages)
        elif call.name in self._handoffs[context]:
            await asyncio.to_thread(self._check_handoff, proposed)

    def _check_handoff(self, proposed: Call) -> None:
        """The SDK can neither pause nor decline one, so a rule that stops it ends the run."""
        tier = self.gate.tier(tool_call(proposed))
        if tier == "deny" or tier == "irreversible" != self.gate.tier(proposed.name):
            raise UserError(
                f"The handoff {proposed.name} has the tier {tier!r}, but the gate cannot hold a "
                "handoff back. Take it away from the agent, or give it the tier 'write'."
            )

    def guarded(self, tool: Tool) -> Tool:
        if not isinstance(tool, FunctionTool):
            # These two only find or call other tools, whose calls come to the gate.
            is_harmless = isinstance(tool, ToolSearchTool | ProgrammaticToolCallingTool)
            what = f"only function tools can be gated, not a {type(tool).__name__}"
            _shared.check_ungated_tool(self.gate, tool.name, what, is_harmless)
            return tool
        if getattr(tool, _GUARD, None) is self:
            return tool

        async def needs_approval(context: Context, arguments: Any, call_id: str) -> bool:
            checked = self._find(tool, context, call_id, arguments)
            if checked and checked.verdict.action != "allow":
                checked.paused = checked.verdict.action == "ask"
                return checked.paused
            text = json.dumps(arguments)
            own = await evaluate_function_tool_approval(tool, context, text, call_id)
            return own.outcome != "invoke"

        async def invoke(context: ToolContext[Any], arguments: str) -> Any:
            return await self._invoke(tool, context, arguments)

        async def mark(done: Any) -> dict[str, Any]:
            own = tool.custom_data_extractor(done) if tool.custom_data_extractor else None
            data = dict((await own if isawaitable(own) else own) or {})
            context = done.tool_context
            call = Call(context.tool_call_id, tool.name, context.tool_arguments)
            checked = self.open.pop(key_of(self.episode_of(context), call), None)
            return data | ({_shared.VERDICT_KEY: checked.verdict.id} if checked else {})

        guarded = copy.copy(tool)
        guarded.needs_approval, guarded.on_invoke_tool = needs_approval, invoke
        guarded.custom_data_extractor = mark
        if tool.output_json_schema is not None:
            own = tool.tool_output_guardrails or ()
            guarded.tool_output_guardrails = [ToolOutputGuardrail(_pass_refusal), *own]
        setattr(guarded, _GUARD, self)
        return guarded

    def _check(
        self, context: Context, tool: FunctionTool, proposed: Call, messages: list[Chat]
    ) -> None:
        # Every response is a new proposal, though another run may have used its ids.
        id = f"{proposed.id}#{uuid.uuid4().hex[:12]}"
        name = runs.name_to_check(self.gate, tool.name, tool.qualified_name)
        call = ToolCall(id, name, tool_call(proposed).arguments, schema=tool.params_json_schema)
        episode, messages = self.episode_of(context), ending_with(messages, proposed)
        verdict = self.gate.check(call, messages, episode=episode, group=self.group_of(context))
        note = "" if self._feedback is None else self._feedback.note(messages, call)
        self.open[key_of(episode, proposed)] = Checked(verdict, weakref.ref(context), note)
        if len(self.open) > _MOST_OPEN:  # pauses that were resumed elsewhere, or never
            for key, old in [*self.open.items()][: _MOST_OPEN // 2]:
                if old.run() is None:
                    self.open.pop(key, None)

    def _find(
        self, tool: FunctionTool, context: Context, id: str, arguments: Any
    ) -> Checked | None:
        """None for an agent that is called again, and whose verdict has been lost."""
        episode = self.episode_of(context)
        key = key_of(episode, Call(id, tool.name, arguments))
        if key in self.open:
            return self.open[key]
        reentries = [entered for name, entered in self.reentries.values() if name == episode]
        if not (tool._is_agent_tool and reentries):
            raise UserError(
                f"The gate has no verdict on this call to {tool.name}. Keep the agent's hooks "
                "as guard set them, and save a paused run with GateApprovals.pause."
            )
        for checked in (one for entered in reentries for one in entered):
            if checked.verdict.call.id.rpartition("#")[0] == id:
                return self.open.setdefault(key, checked)
        return None

    async def _invoke(self, tool: FunctionTool, context: ToolContext[Any], arguments: str) -> Any:
        checked = self._find(tool, context, context.tool_call_id, arguments)
        if checked and not checked.entered:
            if refusal := await asyncio.to_thread(self._claim, checked):
                return _Refusal(refusal) if tool.output_json_schema else refusal
            checked.entered = tool._is_agent_tool
        run = checked and checked.run()
        with tool_running(conversations.get(run, []) if run else []):
            output = await tool.on_invoke_tool(context, arguments)
        if checked is None:
            return output
        await asyncio.to_thread(_shared.finish, self.gate, checked.verdict)
        return with_note(output, checked.note, tool, context) if checked.note else output

    def _claim(self, checked: Checked) -> str | None:
        """What the agent is told if the call must not run."""
        verdict = checked.verdict
        # Without a pause the SDK's approval is `always_approve`, which says nothing of this call.
        # And where a call is asked about again, it may be the answer to the first time.
        is_answer = checked.paused and verdict.cause not in (STARTED.cause, LOST.cause)
        if verdict.action != "allow" and (
            refusal := _shared.settle(self.gate, verdict, True if is_answer else None)
        ):
            return refusal
        return _shared.claim(self.gate, verdict)


class _Refusal(str):
    """What the agent is told in place of a result that has a schema."""


def _pass_refusal(data: ToolOutputGuardrailData) -> ToolGuardrailFunctionOutput:
    """The SDK holds a tool's output to its schema, but not a guardrail's."""
    if isinstance(data.output, _Refusal):
        return ToolGuardrailFunctionOutput.reject_content(str(data.output))
    return ToolGuardrailFunctionOutput.allow()


def key_of(episode: str, call: Call) -> Key:
    return episode, call.id, call.name, json.dumps(tool_call(call).arguments, sort_keys=True)
