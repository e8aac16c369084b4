"""A gate for the OpenAI Agents SDK's function tools. Needs the extra `openai-agents`."""

# ruff: noqa: E402  (the framework is imported only once it is known to be there)

import asyncio
import json
import math
import weakref
from collections.abc import Callable, Mapping
from typing import Any

from cco._checks import quote
from cco._extras import require
from cco._files import parse_json, reporting_damage, stamped
from cco._gate import runs
from cco._gate.calls import ToolCall
from cco._gate.gate import Gate
from cco._gate.messages.model import Call, tool_call
from cco._gate.verdict import Verdict
from cco._panel import Overseer
from cco.adapters import _shared
from cco.adapters._conversation import conversation, ending_with
from cco.adapters._feedback import Feedback

require("agents", "openai-agents")

from agents import Agent, RunResult, RunResultStreaming, RunState, ToolApprovalItem

from cco.adapters._openai_agent_graph import attach, attach_reachable, refuse_mcp_servers
from cco.adapters._openai_listener import (
    Context,
    Listener,
    conversations,
    said_before_handoff,
    saved_conversation,
)
from cco.adapters._openai_tools import Checked, Key, ToolGuard, key_of

__all__ = ["GateApprovals", "Pause"]

_KIND, _VERSION = "cco.pause", 2


class GateApprovals:
    """Check agents' tool calls with a gate, and interrupt the run when the gate asks.

    It works with `Runner.run`, `run_sync` and `run_streamed`. A `ToolCallOutputItem` has the
    verdict's id in `custom_data["cco_verdict"]`, for `Gate.observe`.

    The gate judges arguments as the model wrote them, before defaults and validators. If the
    server keeps the conversation (`conversation_id` or `previous_response_id`), overseers see only
    the present run. With a `Session`, they see all that the model sees. A sub-agent's task, and
    anything that a handoff turns into a user message, counts as untrusted text.

    Args:
        gate: The gate. Give it a store if a pause may outlive the process.
        episode: The conversation's name, or a function that gets the `RunContextWrapper` and
            returns the name. A fixed name suits only one conversation.
        group: The group for a budget with a `group_rate`, as a name or such a function.
        feedback: An overseer whose confidence (one minus its concern) is appended to the result of
            each call that runs, even if that result is the run's final output. A tool with an
            output schema, or one that a hosted program calls, gets no note.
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
        notes = None if feedback is None else Feedback(feedback)
        self._guard = ToolGuard(_shared.checked_gate(gate), episode, group, notes)

    def guard(self, agent: Agent[Any]) -> Agent[Any]:
        """Put the agent's tools behind the gate, and return the same agent.

        The agent keeps its hooks. The gate also covers tools that are added later, the agent's
        clones, and every agent that it hands off to or has as a tool. An agent that your own tool
        starts with `Runner.run` needs its own `guard`.

        A handoff cannot be paused. If a rule denies it, or a rule on its arguments makes it
        irreversible, the run ends with an error before the handoff.

        Raises:
            ValueError: The agent is already guarded, or has tools that would bypass the gate.
                Only function tools can be gated, so any other tool must have the tier `read`.
                Replace `mcp_servers` with the tools from `MCPUtil.get_function_tools`.
        """
        if isinstance(agent.hooks, Listener) and not agent.hooks.is_reached:
            raise ValueError(f"the agent {agent.name!r} is guarded already")
        refuse_mcp_servers(agent)
        agent.tools = [self._guard.guarded(tool) for tool in agent.tools]
        attach(agent, self._guard, is_reached=False)
        attach_reachable(agent, self._guard)
        return agent

    def pause(self, result: RunResult | RunResultStreaming) -> "Pause":
        """Return the `Pause` of a run that has interruptions, to answer it or save it."""
        guard, state = self._guard, result.to_state()
        episode = guard.episode_of(result.context_wrapper)
        found = [guard.open.get(key_of(episode, _call(item))) for item in state.get_interruptions()]
        # An agent that is a tool passes its interruptions up, and is called again on resuming.
        entered = [one for key, one in [*guard.open.items()] if key[0] == episode and one.entered]
        notes = {one.verdict.id: one.note for one in [*found, *entered] if one and one.note}
        verdicts = [one.verdict if one else None for one in found]
        if (said := said_before_handoff.get(result.context_wrapper)) is not None:
            said_before_handoff[_context(state)] = said
        outer = {one.verdict.id: one.verdict for one in entered}
        return Pause(guard, state, verdicts, {**outer}, notes, {})

    async def restore(self, agent: Agent[Any], saved: str, **options: Any) -> "Pause":
        """Load a saved pause, in this process or another.

        The gate asks again about a call whose verdict is lost, or that started and never ended.
        Only `Pause.answer` or an answer in the store can then approve that call.

        Args:
            agent: The guarded agent with which the run began.
            saved: The text from `Pause.to_string`.
            **options: Passed to `RunState.from_json`.
        """
        fields = parse_json(saved, "the saved pause", _KIND, _VERSION, _upgraded)
        with reporting_damage("the saved pause"):
            ids, outer = list(fields["verdicts"]), list(fields["running"])
            notes, state = dict(fields["feedback"]), fields["state"]
            said = fields["user_before_handoff"]
            said = None if said is None else conversation(said)
        self._guard.reach(agent)
        state = await RunState.from_json(agent, state, **options)
        if said is not None:
            said_before_handoff[_context(state)] = said
        return await asyncio.to_thread(self._restored, state, ids, outer, notes)

    def _restored(
        self, state: RunState[Any], ids: list[str | None], outer: list[str], notes: dict[str, str]
    ) -> "Pause":
        items = zip(ids, state.get_interruptions(), strict=True)
        verdicts = [None if id is None else self._current(state, id, item) for id, item in items]
        pairs = zip(ids, verdicts, strict=True)
        now = {id: one.id for id, one in pairs if id is not None and one is not None}
        notes = {now.get(id, id): note for id, note in notes.items()}
        earlier = {new: old for old, new in now.items() if new != old}
        entered = {id: runs.stored(self._guard.gate, id) for id in outer}
        return Pause(self._guard, state, verdicts, entered, notes, earlier)

    def _current(self, state: RunState[Any], id: str, item: ToolApprovalItem) -> Verdict:
        """The verdict that stands now for a call that was paused with this one."""
        guard, paused = self._guard, tool_call(_call(item))
        stored, full_name = runs.stored(guard.gate, id), item.qualified_name or paused.name
        if stored is None:  # under an id that is the same whenever this pause is restored
            name = runs.name_to_check(guard.gate, paused.name, full_name)
            call = ToolCall(f"{paused.id}#{id[:12]}", name, paused.arguments)
            context = _context(state)
            episode, group = guard.episode_of(context), guard.group_of(context)
        else:
            call = ToolCall(stored.call.id, stored.call.name, paused.arguments)
            is_same = call.name in (paused.name, full_name) and (
                stored.masked or call == stored.call
            )
            if not is_same or call.id.rpartition("#")[0] != paused.id:
                raise ValueError(f"the paused call is not the one of verdict {id}")
            if stored.action == "ask" and not (stored.claimed or stored.withdrawn):
                return stored
            episode, group = (
                str(stored.episode),
                None if stored.group is None else str(stored.group),
            )
        messages = ending_with(saved_conversation(state), _call(item))
        return runs.check(guard.gate, call, messages, episode, group, -math.inf)


class Pause:
    """An interrupted run, from `GateApprovals.pause` or `GateApprovals.restore`.

    Answer with `answer`. The SDK's `state.approve(item)` also reaches the gate, but later calls
    that rely on `always_approve` are refused. `state.reject(item)` stops the call without telling
    the gate, so its verdict stays unanswered.

    Attributes:
        state: The SDK's `RunState`. A new process cannot resume from this alone.
        verdicts: The calls that the gate asks about, each with its `id`, `call` and `reasons`.
        others: The interruptions that are not the gate's, to be answered on `state`. They come
            from a tool's own `needs_approval`, or from arguments that are not a JSON object.
    """

    def __init__(
        self,
        guard: ToolGuard,
        state: RunState[Any],
        verdicts: list[Verdict | None],
        entered: dict[str, Verdict | None],
        notes: dict[str, str],
        earlier: dict[str, str],
    ) -> None:
        self.state, self._guard, self._notes = state, guard, notes
        self._earlier = earlier  # for a call that is asked about anew, its saved verdict's id
        self._ids = {"verdicts": [None if one is None else one.id for one in verdicts]}
        self._ids["running"] = [*entered]
        context = _context(state)
        conversations.setdefault(context, saved_conversation(state))
        if entered:
            known = [
                self._checked(one, entered=True) for one in entered.values() if one is not None
            ]
            guard.reentries[context] = guard.episode_of(context), known
        self._asked: list[tuple[ToolApprovalItem, Verdict]] = []
        self.others: list[ToolApprovalItem] = []
        for item, verdict in zip(state.get_interruptions(), verdicts, strict=True):
            if verdict is not None and verdict.action == "ask":
                self._asked.append((item, verdict))
            else:
                self.others.append(item)
            if verdict is not None:
                guard.open[_key(item, verdict)] = self._checked(verdict, paused=True)
        self.verdicts = tuple(verdict for _, verdict in self._asked)

    def to_string(self, **options: Any) -> str:
        """Save the pause as JSON text. `options` are passed to `RunState.to_json`."""
        content: dict[str, Any] = {
            **self._ids,
            "feedback": self._notes,
            "state": self.state.to_json(**options),
        }
        content["user_before_handoff"] = said_before_handoff.get(_context(self.state))
        return json.dumps(stamped(_KIND, _VERSION, content))

    async def answer(
        self, answers: Mapping[str, bool] | None = None, messages: Mapping[str, str] | None = None
    ) -> RunState[Any]:
        """Record the answers, add those given elsewhere, and return the state to resume from.

        Args:
            answers: `True` or `False` for each verdict id. A call with no answer stays paused.
            messages: A comment for each verdict id. The agent reads it after a rejection.
        """
        return await asyncio.to_thread(self.answer_sync, answers, messages)

    def answer_sync(
        self, answers: Mapping[str, bool] | None = None, messages: Mapping[str, str] | None = None
    ) -> RunState[Any]:
        """The blocking form of `answer`, for use with `Runner.run_sync`."""
        answers, messages, gate = answers or {}, messages or {}, self._guard.gate
        known = {verdict.id for verdict in self.verdicts} | {*self._earlier.values()}
        if unknown := {*answers, *messages} - known:
            raise ValueError(f"this pause has no verdict {quote(unknown.pop())}")
        for approved in answers.values():
            if not isinstance(approved, bool):
                raise ValueError(f"an answer must be True or False, got {quote(approved)}")
        for item, verdict in self._asked:
            earlier = self._earlier.get(verdict.id, verdict.id)
            reply = answers.get(verdict.id, gate.verdict(verdict.id).approved)
            if answers.get(earlier) is False:  # unlike an approval, it outlives its verdict
                reply = False
            if reply is None:
                continue
            # A comment on an earlier verdict goes only with its rejection.
            note = messages.get(verdict.id) or (None if reply else messages.get(earlier))
            if refusal := _shared.settle(gate, verdict, reply, note):
                self._guard.open.pop(_key(item, verdict), None)
                self.state.reject(item, rejection_message=refusal)
            else:
                self._guard.open[_key(item, verdict)] = self._checked(verdict, paused=True)
                self.state.approve(item)
        return self.state

    def _checked(self, verdict: Verdict, **progress: bool) -> Checked:
        run = weakref.ref(_context(self.state))
        return Checked(verdict, run, self._notes.get(verdict.id, ""), **progress)


def _upgraded(old: dict[str, Any], version: int) -> dict[str, Any]:
    """Version 1 did not keep the user's words from before a handoff."""
    return old | {"user_before_handoff": None}


def _call(item: ToolApprovalItem) -> Call:
    return Call(item.call_id or "", item.name or item.type, item.arguments)


def _key(item: ToolApprovalItem, verdict: Verdict) -> Key:
    return key_of(str(verdict.episode), _call(item))


def _context(state: RunState[Any]) -> Context:
    if state._context is None:
        raise ValueError("the saved run has no context")
    return state._context
