"""Keeps an OpenAI agent guarded through clones, handoffs and later changes to its tools."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from agents import Agent, Handoff, Tool, UserError

from cco.adapters._openai_listener import Context, Guard, Listener


class _Guarded(Agent[Any]):
    """The SDK asks an agent for its tools at every turn, and a clone keeps the agent's class."""

    async def get_all_tools(self, run_context: Context) -> list[Tool]:
        guard = _listener_of(self).guard
        refuse_mcp_servers(self)
        return guard.offer(self, run_context, await super().get_all_tools(run_context))

    def clone(self, **kwargs: Any) -> Agent[Any]:
        listener, clone = _listener_of(self), super().clone(**kwargs)
        if not isinstance(clone.hooks, Listener):
            clone.hooks = Listener(listener.guard, clone.hooks, listener.is_reached)
        return clone


def attach(agent: Agent[Any], guard: Guard, is_reached: bool) -> None:
    agent.hooks = Listener(guard, agent.hooks, is_reached)
    if not isinstance(agent, _Guarded):
        kind: type = type(agent)
        agent.__class__ = _guarded_class(kind)


def attach_reachable(agent: Agent[Any], guard: Guard) -> list[Agent[Any]]:
    """Guard the agent and all that it passes work to, unless they have a guard. Gives them all."""
    found = [agent]
    for one in found:
        if not isinstance(one.hooks, Listener):
            attach(one, guard, is_reached=True)
        for target in _targets(one):
            if isinstance(target, Agent) and not any(target is known for known in found):
                found.append(target)
    return found


def refuse_mcp_servers(agent: Agent[Any]) -> None:
    if agent.mcp_servers:
        raise ValueError(
            f"tools from the mcp_servers of the agent {agent.name!r} would bypass the gate: list "
            "them as the agent's tools, with agents.mcp.MCPUtil.get_function_tools"
        )


def handoff_names(agent: Agent[Any]) -> set[str]:
    """Those of the functions that the model calls to hand off."""
    return {
        one.tool_name if isinstance(one, Handoff) else Handoff.default_tool_name(one)
        for one in agent.handoffs
    }


def _targets(agent: Agent[Any]) -> Iterator[Any]:
    for handoff in agent.handoffs:
        if not isinstance(handoff, Handoff):
            yield handoff
        elif handoff._agent_ref is not None:
            yield handoff._agent_ref()
    for tool in agent.tools:
        yield getattr(tool, "_agent_instance", None)


def _listener_of(agent: Agent[Any]) -> Listener:
    if not isinstance(agent.hooks, Listener):
        raise UserError(
            f"The hooks of the agent {agent.name!r} were replaced after guard, so the gate would "
            "have no verdict on this call or any other. Set the hooks first, or guard it again."
        )
    return agent.hooks


@cache
def _guarded_class(kind: type) -> type[Agent[Any]]:
    """Under the same name, since a saved run tells agents apart by their types' names."""
    names = {"__module__": kind.__module__, "__qualname__": kind.__qualname__}
    return type(kind.__name__, (_Guarded, kind), names)
