"""Follows an OpenAI agent's conversation, which the SDK shows to hooks but not to approvals."""

from typing import Any, Protocol
from weakref import WeakKeyDictionary

from agents import (
    AgentHooks,
    FunctionTool,
    ItemHelpers,
    ModelResponse,
    RunContextWrapper,
    RunState,
    Tool,
    ToolOutputText,
)
from agents.tool import _is_programmatic_tool_context
from agents.tool_context import ToolContext

from cco._gate.messages.model import Chat
from cco.adapters._conversation import after_handoff, conversation

Context = RunContextWrapper[Any]

_APPROVAL = "tool_approval_item"  # the model never sees one

# By run, whose agents have a listener each.
conversations = WeakKeyDictionary[Context, list[Chat]]()  # as of the latest call
said_before_handoff = WeakKeyDictionary[Context, list[Chat]]()  # the user's messages


class Guard(Protocol):
    """What a guarded agent reports to."""

    def offer(self, agent: Any, context: Context, tools: list[Tool]) -> list[Tool]:
        """The tools of an agent's turn, behind the gate."""

    def reach(self, agent: Any) -> object:
        """Guard an agent that a guarded one passes work to."""

    async def heard(self, context: Context, call: Any, messages: list[Chat]) -> None:
        """The model has proposed a function call."""


class Listener(AgentHooks[Any]):
    """Gives the guard each new function call with the conversation, and runs the agent's hooks.

    Attributes:
        is_reached: Whether the agent is guarded only because a guarded one passes work to it.
    """

    def __init__(self, guard: Guard, own: AgentHooks[Any] | None, is_reached: bool) -> None:
        self.guard, self.is_reached = guard, is_reached
        self._own: AgentHooks[Any] = own._own if isinstance(own, Listener) else own or AgentHooks()
        self._runs: WeakKeyDictionary[Context, tuple[str | None, list[Any]]] = WeakKeyDictionary()
        for name in set(dir(self._own)) - set(vars(Listener)):
            if name.startswith("on_"):
                setattr(self, name, getattr(self._own, name))

    async def on_handoff(self, context: Context, agent: Any, source: Any) -> None:
        self.guard.reach(agent)  # a handoff of the user's own may choose any agent
        if context in conversations:
            said = [message for message in conversations[context] if message["role"] == "user"]
            said_before_handoff.setdefault(context, said)
        await self._own.on_handoff(context, agent=agent, source=source)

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
        if not calls.keys() - done:
            return
        system = [{"role": "system", "content": instructions}] if instructions else []
        messages = conversations[context] = _conversation(context, [*system, *items])
        for id, call in calls.items():
            if id not in done:
                await self.guard.heard(context, call, messages)


def saved_conversation(state: RunState[Any]) -> list[Chat]:
    """That of the first agent's run. The SDK does not save the instructions."""
    items = ItemHelpers.input_to_new_input_list(state._original_input)
    items += [one.to_input_item() for one in state._generated_items if one.type != _APPROVAL]
    return _conversation(state._context, items)


def _conversation(context: Context | None, items: list[Any]) -> list[Chat]:
    messages = conversation(items, is_sub_agent=isinstance(context, ToolContext))
    said = None if context is None else said_before_handoff.get(context)
    return messages if said is None else after_handoff(messages, said)


def with_note(output: Any, note: str, tool: FunctionTool, context: ToolContext[Any]) -> Any:
    """A tool's output with feedback after it, unless a schema or a program expects its shape."""
    if tool.output_json_schema is not None or _is_programmatic_tool_context(context):
        return output
    if isinstance(shown := ItemHelpers._convert_tool_output(output), str):
        return shown + note
    return [*(output if isinstance(output, list | tuple) else [output]), ToolOutputText(text=note)]


def _continues(items: list[Any]) -> bool:
    """Whether these answer calls that they lack, as when the server keeps the conversation."""
    calls = {item.get("call_id") for item in items if item.get("type") == "function_call"}
    results = {item.get("call_id") for item in items if item.get("type") == "function_call_output"}
    return bool(results - calls)
