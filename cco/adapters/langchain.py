"""A gate for LangChain's agents and LangGraph's tool nodes. Needs the extra `langchain`."""

# ruff: noqa: E402  (the framework is imported only once it is known to be there)

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from cco._checks import quote
from cco._extras import require
from cco._gate import refusals, runs
from cco._gate.ask_reasons import LOST
from cco._gate.calls import ToolCall
from cco._gate.gate import Gate
from cco._gate.messages.model import Chat
from cco._gate.verdict import READ, Verdict
from cco._panel import Overseer
from cco.adapters import _shared
from cco.adapters._conversation import tool_running
from cco.adapters._feedback import Feedback

require("langchain.agents", "langchain")

from langchain.agents.middleware import (
    AgentMiddleware,
    ModelRequest,
    ModelResponse,
    ToolCallRequest,
)
from langchain_core.messages import ToolMessage
from langgraph.errors import GraphInterrupt, ParentCommand
from langgraph.graph import END
from langgraph.types import Command, Interrupt, Send, interrupt

from cco.adapters import _langchain_requests as requests

__all__ = ["GateMiddleware", "answer", "route_tool_calls"]

_Result = ToolMessage | Command[Any]
_NOT_UNDERSTOOD = (
    "The last answer was not understood. "
    "Make one with cco.adapters.langchain.answer, or follow response_schema."
)


class GateMiddleware(AgentMiddleware[Any, Any]):
    """Check every tool call with a gate, and interrupt the graph when the gate asks.

    List it last, so that it sees the final prompt, tools and arguments. A retry by middleware that
    comes after it is not checked again. Give every agent its own, including an agent that runs
    inside a tool.

    Each call that needs an answer gets its own interrupt, whose value has `name`, `args`,
    `tool_call_id`, `verdict`, `reasons` and `description`. Resume with `answer`. Resume with `None`
    to use answers that were given elsewhere; unanswered calls then stay paused. After a restart,
    find the interrupts in `agent.get_state(config).interrupts`. If the gate has no store, a
    restart loses its verdicts and it asks again. A rejection of the lost verdict still counts, but
    an approval does not.

    A result's `response_metadata["cco_verdict"]` is the verdict's id, for `Gate.observe`.

    Overseers read the system prompt and the state's `messages`. Summaries and a sub-agent's task
    count as untrusted text. The prompt is kept only in memory, because the state is streamed to
    clients, so a call that is first checked after a restart is judged without it.

    A tool that the model's provider runs raises `ValueError` before the model is called, unless
    its tier is `read` whatever its arguments. The provider's tool search need only not be denied.

    Args:
        gate: The gate. Give it a store if the checkpointer outlives the process.
        episode: The conversation's name, or a function that gets the `ToolRuntime` and returns
            the name. The default is the thread id. A fixed name suits only one conversation.
        group: The group for a budget with a `group_rate`, as a name or such a function.
        feedback: An overseer whose confidence is appended to the result of each call that runs,
            including reads. The confidence is one minus its concern, clipped to [0, 1], or
            `unknown` if it fails. No overseer sees these notes. A tool's result can imitate a
            note, but the real one comes last.
    """

    def __init__(
        self,
        gate: Gate,
        *,
        episode: _shared.Name = None,
        group: _shared.Name = None,
        feedback: Overseer | None = None,
    ) -> None:
        super().__init__()
        self._gate, self._episode, self._group = _shared.checked_gate(gate), episode, group
        self._feedback = None if feedback is None else Feedback(feedback)

    def wrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], ModelResponse]
    ) -> ModelResponse:
        """Refuse tools that the provider would run, and note the system prompt for overseers."""
        requests.check_tools(self._gate, request)
        return requests.remember_prompt(request, handler(request))

    async def awrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], Awaitable[ModelResponse]]
    ) -> ModelResponse:
        """The async form of `wrap_model_call`."""
        requests.check_tools(self._gate, request)
        return requests.remember_prompt(request, await handler(request))

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], _Result]
    ) -> _Result:
        """Check a call, and run it if it may run. A `ToolNode` takes this as `wrap_tool_call`."""
        messages = requests.conversation_of(request)
        verdict, refusal = self._decide(request, messages)
        if refusal:
            return _marked(_error(request, refusal), request, verdict)
        note = self._note(messages, verdict)
        with self._running(verdict, messages):
            result = handler(_as_checked(request, verdict))
        _shared.finish(self._gate, verdict)
        return _marked(result, request, verdict, note)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[_Result]]
    ) -> _Result:
        """The async form of `wrap_tool_call`. The gate runs in a worker thread."""
        messages = await asyncio.to_thread(requests.conversation_of, request)
        verdict, refusal = await asyncio.to_thread(self._decide, request, messages)
        if refusal:
            return _marked(_error(request, refusal), request, verdict)
        note = await asyncio.to_thread(self._note, messages, verdict)
        with self._running(verdict, messages):
            result = await handler(_as_checked(request, verdict))
        await asyncio.to_thread(_shared.finish, self._gate, verdict)
        return _marked(result, request, verdict, note)

    @contextmanager
    def _running(self, verdict: Verdict, messages: list[Chat]) -> Iterator[None]:
        """After any other exception the call may have taken effect, so it stays claimed."""
        try:
            with tool_running(messages):
                yield
        except GraphInterrupt:  # the tool has paused, and LangGraph will start it again
            if verdict.cause != READ:
                runs.release(self._gate, verdict.id)
            raise
        except ParentCommand:  # a result, addressed to the parent graph
            _shared.finish(self._gate, verdict)
            raise

    def _note(self, messages: list[Chat], verdict: Verdict) -> str:
        return "" if self._feedback is None else self._feedback.note(messages, verdict.call)

    def _decide(self, request: ToolCallRequest, messages: list[Chat]) -> tuple[Verdict, str | None]:
        """The verdict, and either its claim or what the agent is told in place of a result."""
        name, edits = request.tool_call["name"], 0
        verdict = self._check(request, messages, request.tool_call["args"])
        if verdict.action == "allow" and not verdict.claimed and requests.answers_to(request):
            return verdict, refusals.unapproved(name)  # its answer was for a verdict that is gone
        while verdict.action == "ask":
            reply = _ask(request, verdict)
            arguments = reply.get("args") if reply.get("type") == "edit" else None
            if arguments is None or arguments == verdict.call.arguments:
                approved = reply["type"] != "reject" if reply else None
                refusal = _shared.settle(self._gate, verdict, approved, reply.get("message"))
                return verdict, refusal or _shared.claim(self._gate, verdict)
            _shared.settle(self._gate, verdict, False, reply.get("message"))
            edits += 1
            verdict = self._check(request, messages, arguments, edits)
        refusal = refusals.for_verdict(verdict) if verdict.action == "deny" else None
        return verdict, refusal or _shared.claim(self._gate, verdict)

    def _check(
        self, request: ToolCallRequest, messages: list[Chat], arguments: Any, edits: int = 0
    ) -> Verdict:
        runtime, proposed = request.runtime, request.tool_call
        task = runtime.execution_info
        path = runtime.config.get("metadata", {}).get("langgraph_path", ())
        if task is None or "__pregel_push" not in path:
            raise ValueError(
                "a gated ToolNode must be reached by route_tool_calls: calls that share a task "
                "would run again whenever one of them is resumed"
            )
        episode = _shared.name_of("episode", self._episode, runtime) or task.thread_id
        if not episode:
            raise ValueError(
                "the gate cannot tell conversations apart: give the graph a checkpointer and a "
                "thread_id, or give GateMiddleware an episode"
            )
        episode, group = str(episode), _shared.name_of("group", self._group, runtime)
        # Models reuse ids, and a trimmed history hides that, so the id names the proposal too.
        # A store of format version 1 names it by its task, which a replay of the pause changes.
        schema = requests.schema_of(request)
        for proposal in (task.task_id, requests.proposal_of(request) or task.task_id):
            id = f"{proposed['id']}#{proposal}" + (f"#{edits}" if edits else "")
            call = ToolCall(id, proposed["name"], arguments, schema=schema)
            if runs.is_known(self._gate, call, episode, group):
                break
        if edits:
            return runs.check(self._gate, call, messages, episode, group, is_edit=True)
        return runs.check(self._gate, call, messages, episode, group, requests.proposed_at(request))


def answer(
    pause: Interrupt[Any],
    *,
    approved: bool,
    message: str | None = None,
    arguments: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Build a person's answer to an interrupt, for `Command(resume=...)`.

    Join the answers to several interrupts with `|`. A client in another language sends
    `{"type": "approve", "verdict": id}`, as the interrupt's `response_schema` describes. Any
    other reply, even `True`, interrupts again with an `error`, because only a reply that names
    the verdict is tied to the call that the person saw.

    Args:
        pause: One of the gate's interrupts.
        approved: Whether the call may run. An approval after the gate's `timeout` does not count.
        message: The person's comment. It is stored, and the agent reads it after a rejection.
        arguments: With an approval, edited arguments to use instead. The original call counts as
            rejected, and the gate checks the edited call as a new one.
    """
    if not isinstance(approved, bool):
        raise ValueError(f"approved must be True or False, got {quote(approved)}")
    if not isinstance(pause.value, dict) or "verdict" not in pause.value:
        raise ValueError(f"this interrupt is not the gate's: {quote(pause.value)}")
    reply = {"type": "approve" if approved else "reject", "verdict": pause.value["verdict"]}
    if approved and arguments is not None:
        reply |= {"type": "edit", "args": ToolCall("", "edited", arguments).arguments}
    if message is not None:
        reply["message"] = message
    return {pause.id: reply}


def route_tool_calls(state: Any, *, to: str = "tools") -> list[Send] | str:
    """Send each tool call to the tool node as its own task. Use it instead of `tools_condition`.

    If calls shared a task, LangGraph would run the allowed ones again at every resume. The
    middleware therefore refuses a tool node that is reached in any other way.

    In your own graph the middleware does not see the model. Put the system prompt in `messages`
    for the overseers to read, and bind no tool that the provider runs.

    Args:
        state: The graph's state, with its `messages`.
        to: The tool node's name. Set it with `functools.partial`.

    Examples:
        ```python
        gated = GateMiddleware(gate)
        node = ToolNode(
            tools, wrap_tool_call=gated.wrap_tool_call, awrap_tool_call=gated.awrap_tool_call
        )
        graph.add_node("tools", node)
        graph.add_conditional_edges("model", route_tool_calls)
        graph.add_edge("tools", "model")
        ```
    """
    calls = getattr(requests.messages_of(state)[-1], "tool_calls", ())
    return [Send(to, [call]) for call in calls] or END


def _ask(request: ToolCallRequest, verdict: Verdict) -> dict[str, Any]:
    """The answer that the run was resumed with; empty if only the store has one."""
    question = {
        "type": "tool_approval",
        "tool_call_id": request.tool_call["id"],
        "name": verdict.call.name,
        "args": verdict.call.arguments,
        "description": _shared.describe(verdict),
        "verdict": verdict.id,
        "reasons": list(verdict.reasons),
    }
    schema = {
        "type": "object",
        "required": ["type", "verdict"],
        "properties": {
            "type": {"enum": ["approve", "reject", "edit"]},
            "verdict": {"const": verdict.id, "default": verdict.id},
            "message": {"type": "string"},
            "args": {"type": "object"},
        },
    }
    # A bad answer is asked for again. Raising would lose the record of siblings that have run.
    while True:
        try:
            reply = interrupt(question, response_schema=schema)
        except GraphInterrupt:
            if verdict.approved is False or (verdict.approved and "error" not in question):
                return {}
            raise
        if not _is_answer(reply):
            question["error"] = _NOT_UNDERSTOOD
        elif reply["verdict"] == verdict.id:
            return dict(reply)
        elif reply["type"] == "reject" and verdict.cause == LOST.cause:
            return dict(reply)  # unlike an approval, a rejection outlives its verdict


def _is_answer(reply: object) -> bool:
    return (
        isinstance(reply, dict)
        and isinstance(reply.get("verdict"), str)
        and reply.get("type") in ("approve", "reject", "edit")
        and isinstance(reply.get("args"), dict) == (reply["type"] == "edit")
        and isinstance(reply.get("message"), str | None)
    )


def _as_checked(request: ToolCallRequest, verdict: Verdict) -> ToolCallRequest:
    if not _edited(request, verdict):
        return request
    return request.override(tool_call={**request.tool_call, "args": verdict.call.arguments})


def _edited(request: ToolCallRequest, verdict: Verdict) -> bool:
    return ToolCall("", "proposed", request.tool_call["args"]).arguments != verdict.call.arguments


def _error(request: ToolCallRequest, text: str) -> ToolMessage:
    call = request.tool_call
    return ToolMessage(text, name=call["name"], tool_call_id=call["id"], status="error")


def _marked(
    result: _Result, request: ToolCallRequest, verdict: Verdict, feedback: str = ""
) -> _Result:
    """Put the verdict's id on the tool's message, and tell the agent of an edit and feedback."""
    for message in _tool_messages(result):
        if message.tool_call_id == request.tool_call["id"]:
            message.response_metadata[_shared.VERDICT_KEY] = verdict.id
            if _edited(request, verdict):
                note = f"A person changed the arguments to {verdict.call.arguments}.\n"
                text = message.content
                message.content = note + text if isinstance(text, str) else [note, *text]
            if feedback and isinstance(message.content, str):
                message.content += feedback
            elif feedback:
                message.content = [*message.content, {"type": "text", "text": feedback}]
    return result


def _tool_messages(result: object) -> list[ToolMessage]:
    if isinstance(result, Command):
        update = result.update
        return _tool_messages(update.get("messages") if isinstance(update, dict) else update)
    if isinstance(result, list):
        return [message for part in result for message in _tool_messages(part)]
    return [result] if isinstance(result, ToolMessage) else []
