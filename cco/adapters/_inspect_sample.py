"""Reads what the gate needs out of Inspect's running sample."""

from collections.abc import Iterator
from typing import Any, TypeGuard

from inspect_ai.event import Event, ModelEvent, SpanBeginEvent
from inspect_ai.log import transcript
from inspect_ai.model import ChatMessage
from inspect_ai.solver._task_state import sample_state
from inspect_ai.tool import ToolCall
from inspect_ai.util import current_span_id

from cco._gate.messages.model import Call, Chat, as_text, chat_call, untrusted
from cco.adapters._conversation import conversation, ending_with

_Spans = dict[str | None, SpanBeginEvent]


def conversation_of(history: list[ChatMessage], call: ToolCall) -> list[Chat]:
    """A sub-agent's follows the sample's own."""
    spans: _Spans = {e.id: e for e in transcript().events if isinstance(e, SpanBeginEvent)}
    has_delegated = any(
        span.type == "agent" and _is_in_a_tool(span.parent_id, spans) for span in spans.values()
    )
    outer, inner = history, []
    if _is_in_a_tool(current_span_id(), spans):
        outer = list(state.messages) if (state := sample_state()) else []
        known = {message.id for message in outer}
        inner = [message for message in history if message.id not in known]
    # A handoff's filters turn tools' results into user messages, which have no source.
    sources = {"operator", "input"} if has_delegated else {"operator", "input", None}
    messages = [chat for one in outer for chat in _chat(one, one.source in sources)]
    messages += [chat for one in inner for chat in _chat(one, one.source == "operator")]
    return ending_with(conversation(messages), _call(call))


def offered_tools(name: str) -> dict[str, Any]:
    """The schemas that the model was last shown with this tool: an approver is given no tools."""

    def offers(event: Event) -> TypeGuard[ModelEvent]:
        return isinstance(event, ModelEvent) and any(info.name == name for info in event.tools)

    event = transcript().history.find_last(offers)
    tools = event.tools if event else []
    return {info.name: info.parameters.model_dump(exclude_none=True) for info in tools}


def run_by_the_provider(history: list[ChatMessage]) -> set[str]:
    """The names of tools whose calls Inspect shows to no approver."""
    replies = (message for message in history if message.role == "assistant")
    used = (part for reply in replies for part in reply.content_list if part.type == "tool_use")
    return {part.name if part.tool_type == "mcp_call" else part.tool_type for part in used}


def _is_in_a_tool(id: str | None, spans: _Spans) -> bool:
    while id in spans and spans[id].type != "tool":
        id = spans[id].parent_id
    return id in spans


def _call(call: ToolCall) -> Call:
    return Call(call.id, call.function, call.arguments)


def _chat(message: ChatMessage, may_be_the_users: bool) -> Iterator[Chat]:
    for part in message.content_list:
        if part.type == "tool_use":  # which the provider ran
            yield untrusted(part.result)
        elif part.type == "data":
            yield untrusted(as_text(part.model_dump(mode="json")["data"]))
    documents = [part.model_dump() for part in message.content_list if part.type == "document"]
    content = [{"type": "text", "text": message.text}, *documents] if documents else message.text
    chat: Chat = {"role": message.role, "content": content}
    if message.role == "user":
        is_relayed = message.tool_call_id or (message.metadata or {}).get("summary")
        if is_relayed or not may_be_the_users:
            chat = untrusted("") | {"content": content}
    elif message.role == "tool":
        chat["tool_call_id"] = message.tool_call_id
        if message.error:
            chat["content"] = f"Error: {message.error.message}"
    elif message.role == "assistant" and message.tool_calls:
        chat["tool_calls"] = [chat_call(_call(call)) for call in message.tool_calls]
    yield chat
