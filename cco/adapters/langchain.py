"""A gate for LangChain's agents and LangGraph's tool nodes. Needs the extra `langchain`."""

# ruff: noqa: E402  (the framework is imported only once it is known to be there)

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from cco._checks import quote
from cco._extras import require
from cco._gate.calls import ToolCall
from cco._gate.gate import Gate
from cco._gate.verdict import Verdict
from cco._panel import Overseer
from cco.adapters import _shared
from cco.adapters._feedback import Feedback

require("langchain.agents", "langchain")

from langchain.agents.middleware import AgentMiddleware, ToolCallRequest
from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    ToolMessage,
    convert_to_messages,
)
from langchain_core.tools import BaseTool
from langgraph.errors import GraphInterrupt
from langgraph.graph import END
from langgraph.types import Command, Interrupt, Send, interrupt
from pydantic import PydanticUserError

__all__ = ["GateMiddleware", "answer", "route_tool_calls"]

_Result = ToolMessage | Command[Any]
_ROLES = {"human": "user", "ai": "assistant", "system": "system", "tool": "tool"}
_NOT_IN_STORE = (
    "A paused call to %r was resumed, but the gate's store has no verdict for it. Unless its "
    "arguments changed, this is another store than before, with another ledger."
)
_NOT_UNDERSTOOD = (
    "The last answer was not understood, or was for another call. "
    "Make one with cco.adapters.langchain.answer, or follow response_schema."
)


class GateMiddleware(AgentMiddleware[Any, Any]):
    """Checks every tool call, and interrupts the graph where the gate asks.

    List it last, so that it sees the arguments that will run.

    Args:
        gate: Give it a store if the checkpointer outlives the process.
        episode: The conversation's name, or a function of the `ToolRuntime` that gives it.
            By default the thread id.
        group: The same for its group.
        feedback: An overseer, whose confidence in each call that runs is appended to its result.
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

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], _Result]
    ) -> _Result:
        """Run the call if it may. A `ToolNode` takes this as its `wrap_tool_call`."""
        verdict, refused = self._decide(request)
        note = "" if refused else self._note(request, verdict)
        return _marked(refused or handler(_as_checked(request, verdict)), request, verdict, note)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[_Result]]
    ) -> _Result:
        """The same for async graphs."""
        verdict, refused = await asyncio.to_thread(self._decide, request)
        note = "" if refused else await asyncio.to_thread(self._note, request, verdict)
        result = refused or await handler(_as_checked(request, verdict))
        return _marked(result, request, verdict, note)

    def _note(self, request: ToolCallRequest, verdict: Verdict) -> str:
        if self._feedback is None:
            return ""
        call = _shared.with_schema(verdict.call, _schema(request.tool))
        return self._feedback.note(_conversation(request), call)

    def _decide(self, request: ToolCallRequest) -> tuple[Verdict, ToolMessage | None]:
        """The verdict, and the message that takes the tool's place if it must not run."""
        name, began = request.tool_call["name"], time.time()
        verdict = self._check(request, request.tool_call["args"])
        if verdict.time > began and _was_paused(request):
            logging.getLogger("cco").warning(_NOT_IN_STORE, name)
        if verdict.action == "allow" and _was_paused(request):
            # The arguments changed during the pause, or the gate has lost its verdict.
            return verdict, _error(request, _shared.unapproved(name))
        edits = 0
        while verdict.action == "ask":
            reply = _ask(request, verdict)
            arguments = reply.get("args") if reply.get("type") == "edit" else None
            if arguments is None or arguments == verdict.call.arguments:
                approved = reply["type"] != "reject" if reply else None
                if _shared.settle(self._gate, verdict.id, approved):
                    break
                return verdict, _error(request, _shared.refusal(name, reply.get("message")))
            _shared.settle(self._gate, verdict.id, False)
            edits += 1
            verdict = self._check(request, arguments, edits)
        return verdict, None

    def _check(self, request: ToolCallRequest, arguments: Any, edits: int = 0) -> Verdict:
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
        # Models reuse ids, and a trimmed history hides that. A task is one proposal of one call,
        # and keeps its id when it is resumed.
        id = f"{proposed['id']}#{task.task_id}" + (f"#{edits}" if edits else "")
        call = ToolCall(id, proposed["name"], arguments, schema=_schema(request.tool))
        group = _shared.name_of("group", self._group, runtime)
        return self._gate.check(call, _conversation(request), episode=str(episode), group=group)


def answer(
    pause: Interrupt[Any],
    *,
    approved: bool,
    message: str | None = None,
    arguments: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """A person's answer, for `Command(resume=...)`. Join several with `|`.

    Args:
        pause: One of the run's interrupts.
        approved: `True` or `False`, and nothing else.
        message: Why not, for the agent.
        arguments: What to run in the call's place. The gate checks it as a new call.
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
    """In place of `tools_condition`: sends each call to the tool node as a task of its own."""
    calls = getattr(_messages(state)[-1], "tool_calls", ())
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
        if _answers(reply, verdict):
            return dict(reply)
        question["error"] = _NOT_UNDERSTOOD


def _answers(reply: object, verdict: Verdict) -> bool:
    return (
        isinstance(reply, dict)
        and reply.get("verdict") == verdict.id
        and reply.get("type") in ("approve", "reject", "edit")
        and isinstance(reply.get("args"), dict) == (reply["type"] == "edit")
        and isinstance(reply.get("message"), str | None)
    )


def _was_paused(request: ToolCallRequest) -> bool:
    # `interrupt` is the public way to read these, but would take a tool's own answers from it.
    answers = request.runtime.config["configurable"]["__pregel_scratchpad"].resume
    return any(isinstance(reply, dict) and "verdict" in reply for reply in answers)


def _as_checked(request: ToolCallRequest, verdict: Verdict) -> ToolCallRequest:
    if not _edited(request, verdict):
        return request
    return request.override(tool_call={**request.tool_call, "args": verdict.call.arguments})


def _edited(request: ToolCallRequest, verdict: Verdict) -> bool:
    return ToolCall("", "proposed", request.tool_call["args"]).arguments != verdict.call.arguments


def _error(request: ToolCallRequest, text: str) -> ToolMessage:
    call = request.tool_call
    return ToolMessage(text, name=call["name"], tool_call_id=call["id"], status="error")


def _marked(result: _Result, request: ToolCallRequest, verdict: Verdict, feedback: str) -> _Result:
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


def _schema(tool: BaseTool | None) -> dict[str, Any] | None:
    """Without injected parameters, which the model never writes."""
    schema: Any = None if tool is None else tool.tool_call_schema
    if schema is None or isinstance(schema, dict):
        return schema
    try:
        return dict(schema.model_json_schema())
    except (AttributeError, PydanticUserError):  # pydantic 1, or a type that JSON lacks
        return None


def _conversation(request: ToolCallRequest) -> list[dict[str, Any]]:
    proposed = request.tool_call
    return _shared.ending_with(
        [_chat_message(message) for message in _messages(request.state)],
        _shared.chat_call(proposed["id"] or "", proposed["name"], proposed["args"]),
    )


def _messages(state: Any) -> list[BaseMessage]:
    if not isinstance(state, list):
        state = state.get("messages") if isinstance(state, dict) else getattr(state, "messages", 0)
    if not state:
        raise ValueError("the gate needs the conversation, under `messages` in the graph's state")
    return convert_to_messages(state)


def _chat_message(message: BaseMessage) -> dict[str, Any]:
    # LangChain's own converter raises on some providers' blocks, and overseers read only text.
    kind = "ai" if isinstance(message, AIMessage) else message.type
    role = _ROLES.get(kind) or getattr(message, "role", "tool")
    chat: dict[str, Any] = {"role": role, "content": message.content}
    if isinstance(message, ToolMessage):
        chat["tool_call_id"] = message.tool_call_id
    if isinstance(message, AIMessage):
        chat["content"] = str(message.text)
        calls = [_shared.chat_call(c["id"] or "", c["name"], c["args"]) for c in message.tool_calls]
        chat |= {"tool_calls": calls} if calls else {}
    return chat
