"""Reads what the gate needs out of LangChain's requests to a model and to a tool."""

import math
import threading
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

from langchain.agents.middleware import ModelRequest, ModelResponse, ToolCallRequest
from langchain_core.messages import AIMessage, BaseMessage, convert_to_messages
from langgraph.checkpoint.base.id import UUID
from pydantic import PydanticUserError

from cco._gate.gate import Gate
from cco._gate.messages.model import Call, Chat, fields_of
from cco.adapters import _shared
from cco.adapters._conversation import conversation, ending_with

_UUID_EPOCH = 12_219_292_800  # seconds from 1582, when a UUID's clock starts, to 1970
_PROMPTS_KEPT = 10_000

# How the types begin of tools whose calls come back to the application, and so to the gate.
_CLIENT_TYPES = ("function", "custom", "bash_", "text_editor_", "memory_", "computer_2")
_TOOL_SEARCH = "tool_search"  # it only finds the definitions of other tools
_CLIENT_KEYS = ("name", "title", "function", "toolspec", "functiondeclarations")
_PROVIDER_SETTINGS = {"mcp_servers": "mcp", "web_search_options": "web_search"}

# By thread and reply. They are kept out of the graph's state, which is streamed to clients.
_prompts: OrderedDict[tuple[str | None, str | None], BaseMessage] = OrderedDict()
_prompts_lock = threading.Lock()


def check_tools(gate: Gate, request: ModelRequest) -> None:
    model = request.model
    settings = [request.model_settings, {"mcp_servers": getattr(model, "mcp_servers", None)}]
    settings += [getattr(model, name, None) or {} for name in ("kwargs", "model_kwargs")]
    tools = [*request.tools, *(tool for one in settings for tool in one.get("tools") or ())]
    names = [name for tool in tools for name in _provider_tools(tool)]
    for setting, name in _PROVIDER_SETTINGS.items():
        if any(one.get(setting) not in (None, []) for one in settings):
            names.append(name)
    for name in names:
        _shared.check_ungated_tool(gate, name, "the model's provider runs it")
    for fields in map(fields_of, tools):
        if str(kind := fields.get("type")).startswith(_TOOL_SEARCH):
            name = str(fields.get("name", kind))
            _shared.check_ungated_tool(gate, name, "the model's provider runs it", is_harmless=True)
    own = [tool.get("name") if isinstance(tool, dict) else tool.name for tool in request.tools]
    _shared.warn_of_unused_vetoes(gate, filter(None, own))


def _provider_tools(tool: Any) -> Iterator[str]:
    """The names in a tool's definition that the model's provider would run by itself."""
    fields = fields_of(tool)
    kind = fields.get("type")
    if isinstance(kind, str) and kind != "object":
        if not kind.startswith((*_CLIENT_TYPES, _TOOL_SEARCH)):
            yield fields.get("name", kind)
    elif "functiondeclarations" in fields or fields.keys().isdisjoint(_CLIENT_KEYS):  # Gemini's
        ignored = ("functiondeclarations", "cachepoint")
        yield from (key for key in fields and tool if key.replace("_", "").lower() not in ignored)


def remember_prompt(request: ModelRequest, response: ModelResponse) -> ModelResponse:
    task = request.runtime.execution_info
    if request.system_message is None or task is None:
        return response
    with _prompts_lock:
        for message in response.result:
            if isinstance(message, AIMessage) and message.tool_calls and message.id:
                _prompts[task.thread_id, message.id] = request.system_message
        while len(_prompts) > _PROMPTS_KEPT:
            _prompts.popitem(last=False)
    return response


def conversation_of(request: ToolCallRequest) -> list[Chat]:
    messages, task = messages_of(request.state), request.runtime.execution_info
    reply = _latest_reply(messages)
    prompt = _prompts.get((task.thread_id, reply.id)) if task and reply else None
    outer_tasks = task.checkpoint_ns.split("|")[:-1] if task else []
    is_sub_agent = any(name.startswith("tools:") for name in outer_tasks)
    call = request.tool_call
    return ending_with(
        conversation([prompt, *messages] if prompt else messages, is_sub_agent),
        Call(call["id"] or "", call["name"], call["args"]),
    )


def proposal_of(request: ToolCallRequest) -> str | None:
    """The id of the message that holds the call, and its task's number if it has a twin there."""
    reply = _latest_reply(messages_of(request.state))
    ids = [call["id"] for call in reply.tool_calls] if reply else []
    if reply is None or not reply.id or request.tool_call["id"] not in ids:
        return None
    if ids.count(request.tool_call["id"]) == 1:
        return reply.id
    return f"{reply.id}/{request.runtime.config['metadata']['langgraph_path'][1]}"


def _latest_reply(messages: list[BaseMessage]) -> AIMessage | None:
    return next((one for one in reversed(messages) if isinstance(one, AIMessage)), None)


def messages_of(state: Any) -> list[BaseMessage]:
    if not isinstance(state, list):
        state = state.get("messages") if isinstance(state, dict) else getattr(state, "messages", 0)
    if not state:
        raise ValueError("the gate needs the conversation, under `messages` in the graph's state")
    return convert_to_messages(state)


def schema_of(request: ToolCallRequest) -> dict[str, Any] | None:
    """Without injected parameters, which the model never writes."""
    schema: Any = None if request.tool is None else request.tool.tool_call_schema
    if schema is None or isinstance(schema, dict):
        return schema
    try:
        return dict(schema.model_json_schema())
    except (AttributeError, PydanticUserError):  # pydantic 1, or a type that JSON lacks
        return None


def proposed_at(request: ToolCallRequest) -> float:
    """When the call's step began, or minus infinity if it is being resumed with an answer."""
    task = request.runtime.execution_info
    if task is None or answers_to(request) or _is_the_gates(_scratchpad(request).get_null_resume()):
        return -math.inf
    return UUID(task.checkpoint_id).time / 1e7 - _UUID_EPOCH


def answers_to(request: ToolCallRequest) -> list[Any]:
    """The answers to the gate that were addressed to this call."""
    return [reply for reply in _scratchpad(request).resume if _is_the_gates(reply)]


def _scratchpad(request: ToolCallRequest) -> Any:
    # `interrupt` is the public way to read answers, but would take a tool's own from it.
    return request.runtime.config["configurable"]["__pregel_scratchpad"]


def _is_the_gates(reply: object) -> bool:
    return isinstance(reply, dict) and "verdict" in reply
