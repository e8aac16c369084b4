"""Follows an OpenAI agent's conversation, which the SDK shows to hooks but not to approvals."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any
from weakref import WeakKeyDictionary

from agents import (
    AgentHooks,
    FunctionTool,
    ItemHelpers,
    ModelResponse,
    RunContextWrapper,
    ToolOutputText,
)
from agents.tool import _is_programmatic_tool_context
from agents.tool_context import ToolContext

from cco._gate.calls import plain_copy
from cco.adapters._shared import chat_call

Context = RunContextWrapper[Any]


class Listener(AgentHooks[Any]):
    """Gives `heard` each new function call with the conversation, and runs the agent's hooks."""

    def __init__(
        self,
        heard: Callable[[Context, Any, list[dict[str, Any]]], Awaitable[None]],
        own: AgentHooks[Any] | None,
    ) -> None:
        self._heard, self._own = heard, own or AgentHooks()
        self._runs: WeakKeyDictionary[Context, tuple[str | None, list[Any]]] = WeakKeyDictionary()
        for name in set(dir(self._own)) - set(vars(Listener)):
            if name.startswith("on_"):
                setattr(self, name, getattr(self._own, name))

    async def on_llm_start(
        self, context: Context, agent: Any, system_prompt: str | None, input_items: list[Any]
    ) -> None:
        await self._own.on_llm_start(context, agent, system_prompt, input_items)
        earlier = self._runs.get(context, (None, context.turn_input))[1]
        if not _continues(input_items) or input_items[: len(earlier)] == earlier:
            earlier = []
        self._runs[context] = system_prompt, [*earlier, *input_items]

    async def on_llm_end(self, context: Context, agent: Any, response: ModelResponse) -> None:
        await self._own.on_llm_end(context, agent, response)
        instructions, items = self._runs.get(context, (None, context.turn_input))
        items = [*items, *response.to_input_items()]
        self._runs[context] = instructions, items
        # Within a run the SDK takes an id once: it skips an exact repeat and raises on any other.
        done = {id for id, record in context._tool_invocations.items() if record.completed}
        calls = {item.call_id: item for item in response.output if item.type == "function_call"}
        messages = _chat_messages(instructions, items) if calls else []
        for id, call in calls.items():
            if id not in done:
                await self._heard(context, call, messages)


def with_note(output: Any, note: str, tool: FunctionTool, context: ToolContext[Any]) -> Any:
    """A tool's output with feedback after it, unless a schema or a program expects its shape."""
    if tool.output_json_schema is not None or _is_programmatic_tool_context(context):
        return output
    if isinstance(shown := ItemHelpers._convert_tool_output(output), str):
        return shown + note
    return [*(output if isinstance(output, list | tuple) else [output]), ToolOutputText(text=note)]


def _chat_messages(instructions: str | None, items: Iterable[Any]) -> list[dict[str, Any]]:
    # The SDK's own converter raises on what chat models lack, such as a web search.
    messages: list[dict[str, Any]] = []
    if instructions:
        messages.append({"role": "system", "content": instructions})
    for item in map(plain_copy, items):
        kind = item.get("type") or "message"
        if kind == "message":
            message = {"role": item.get("role", "user"), "content": item.get("content")}
            same_turn = message["role"] == "assistant" and messages and "tool_calls" in messages[-1]
            messages.insert(-1 if same_turn else len(messages), message)  # the calls stay last
        elif kind == "function_call":
            if not messages or messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant", "content": None})
            call = chat_call(item["call_id"], item["name"], item["arguments"])
            messages[-1].setdefault("tool_calls", []).append(call)
        elif "output" in item or "results" in item:
            text = item.get("output", item.get("results"))
            messages.append({"role": "tool", "tool_call_id": item.get("call_id"), "content": text})
    return messages


def _continues(items: list[Any]) -> bool:
    """Whether these answer calls that they lack, as when the server keeps the conversation."""
    calls = {item.get("call_id") for item in items if item.get("type") == "function_call"}
    results = {item.get("call_id") for item in items if item.get("type") == "function_call_output"}
    return bool(results - calls)
