"""A gate for mini-swe-agent's commands. Needs the extra `mini-swe-agent`."""

# ruff: noqa: E402  (the framework is imported only once it is known to be there)

import logging
import sys
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from inspect import signature
from typing import Any, Literal, TypeAlias, TypeVar, cast

from cco._checks import quote
from cco._extras import require
from cco._gate.calls import ToolCall
from cco._gate.gate import Gate
from cco._gate.privacy import masked_verdict
from cco._gate.verdict import StoreError, Verdict
from cco.adapters import _shared
from cco.adapters._conversation import conversation, ending_with, tool_running
from cco.adapters._mini_conversation import REFUSAL_KEY, TOOL, call_of, chat_messages, is_typed

require("minisweagent", "mini-swe-agent")

from minisweagent import global_config_dir
from minisweagent.agents.default import DefaultAgent
from minisweagent.agents.interactive import InteractiveAgent
from minisweagent.exceptions import Submitted
from minisweagent.models.utils.actions_toolcall import BASH_TOOL

__all__ = ["GatedAgent", "guard"]

_Agent = TypeVar("_Agent", bound=DefaultAgent)
_Ask: TypeAlias = Literal["terminal", "store"] | Callable[[Verdict], bool | str | None]

_SCHEMA = cast(dict[str, Any], BASH_TOOL)["function"]["parameters"]
_FINISH = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
_GUARD = "_cco_guard"  # an attribute of a guarded agent
_logger = logging.getLogger("cco")
_terminal_lock = threading.Lock()  # agents in a batch share one terminal


def guard(
    agent: _Agent,
    gate: Gate,
    *,
    ask: _Ask = "terminal",
    episode: _shared.Name = None,
    group: _shared.Name = None,
) -> _Agent:
    """Put the agent's commands behind the gate, and return the same agent.

    The gate sees each command as a call to the tool `bash`, with the argument `command`. A refused
    command gets the refusal as its output, and the return code -1. A result's message has the
    verdict's id in `extra["cco_verdict"]`. A command that gets no answer is withdrawn, because
    the run cannot return to it.

    Overseers trust only the task, with its template, and what a person types at the interactive
    agent's prompts, as the user's words. These commands are not checked:

    - the finishing command, if it stands alone;
    - commands that a person types in human mode;
    - commands that your program gives `agent.env` outside `run`, `step` and `execute_actions`.

    Args:
        agent: A `DefaultAgent`, or an agent of a subclass.
        gate: The gate.
        ask: Who answers. `"terminal"` prompts for `y`, `n` or a reason to reject. `"store"` waits
            for `cco review` or `gate.resolve`, until the gate's `timeout` if it has one. A function
            gets the verdict with its secrets masked, and returns `True` to approve, `False` or a
            reason to reject, or `None` if nobody answered.
        episode: The conversation's name, or a function that gets the agent and returns the name.
            By default each `run` is an episode. If you name the episode, you must also end it.
        group: The group for a budget with a `group_rate`, as a name or such a function.
    """
    if not isinstance(agent, DefaultAgent):
        raise ValueError(f"agent must be one of mini-swe-agent's, got {quote(agent)}")
    if not callable(ask) and ask not in ("terminal", "store"):
        raise ValueError(f"ask must be 'terminal', 'store' or a function, got {quote(ask)}")
    if hasattr(agent, _GUARD):
        raise ValueError("the agent is guarded already")
    guarded = _Guard(agent, _shared.checked_gate(gate), ask, episode, group)
    _shared.warn_of_unused_vetoes(gate, [TOOL])
    setattr(agent, _GUARD, guarded)
    for name in ("run", "step", "execute_actions"):  # a user's own loop may call any of them
        setattr(agent, name, guarded.acting(is_run=name == "run")(getattr(agent, name)))
    return agent


class GatedAgent(InteractiveAgent):
    """mini's interactive agent behind a gate. Name it as the `agent_class` in mini's settings.

    mini's batch runners ignore `agent_class`. For a batch, call `guard` in your own script.

    Args:
        *args: Passed to `InteractiveAgent`.
        gate: The arguments of `cco.Gate`. The default `store` is `oversight.db` in mini's
            configuration folder, so the budget carries over from run to run.
        ask: Who answers, as in `guard`.
        group: The group, as in `guard`.
        **kwargs: Passed to `InteractiveAgent`.
    """

    def __init__(
        self,
        *args: Any,
        gate: Mapping[str, Any] | None = None,
        ask: _Ask = "terminal",
        group: _shared.Name = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)  # type: ignore[no-untyped-call]
        known = list(signature(Gate).parameters)
        if gate is not None and not (isinstance(gate, Mapping) and set(gate) <= set(known)):
            given = list(gate) if isinstance(gate, Mapping) else gate  # a URL may hold a password
            raise ValueError(f"gate may have the keys {', '.join(known)}; got {quote(given)}")
        # Not in the working folder, where the agent would find it among its own files.
        options: dict[str, Any] = {"store": global_config_dir / "oversight.db", **(gate or {})}
        self.gate = Gate(**options)
        guard(self, self.gate, ask=ask, group=group)


class _Guard:
    def __init__(
        self, agent: DefaultAgent, gate: Gate, ask: _Ask, episode: _shared.Name, group: _shared.Name
    ) -> None:
        self._agent, self._gate, self._episode, self._group = agent, gate, episode, group
        self._ask = _ask_in_terminal if ask == "terminal" else ask
        self._run = _new_name()

    @contextmanager
    def acting(self, is_run: bool) -> Iterator[None]:
        """Meanwhile the agent's environment is gated. Outside, the user's own commands are not."""
        agent = self._agent
        if is_outermost := not isinstance(agent.env, _GatedEnvironment):
            agent.env = _GatedEnvironment(agent.env, self)
        try:
            yield
        finally:
            if is_outermost and isinstance(agent.env, _GatedEnvironment):
                agent.env = agent.env.ungated
            if is_run and self._episode is None:
                self._end_run()

    def execute(self, action: dict[str, Any], run: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        agent, gate = self._agent, self._gate
        last = agent.messages[-1] if agent.messages else {}
        actions = (last.get("extra") or {}).get("actions", [])
        number = next((n for n, one in enumerate(actions) if one is action), len(actions))
        # The bare finishing command has no effect, and no rule or spent budget may trap the agent.
        is_finish = str(action.get("command")).strip(" \n") == _FINISH
        if is_finish or (is_typed(last) and number < len(actions)):
            return run()

        proposed = call_of(action, len(agent.messages) - 1, number)
        messages = ending_with(conversation(chat_messages(agent.messages)), proposed)
        # The agent never resumes a call, so each is a new one, though its id may have been used.
        id = f"{proposed.id}#{uuid.uuid4().hex[:12]}"
        verdict = gate.check(
            ToolCall(id, TOOL, proposed.arguments, schema=_SCHEMA),
            messages,
            _shared.name_of("episode", self._episode, agent) or self._run,
            group=_shared.name_of("group", self._group, agent),
        )
        mark = {_shared.VERDICT_KEY: verdict.id}
        if refusal := self._answered(verdict) or _shared.claim(gate, verdict):
            extra = mark | {REFUSAL_KEY: refusal}
            return {"output": refusal, "returncode": -1, "exception_info": "", "extra": extra}
        try:
            with tool_running(messages):
                output = run()
        except Submitted:  # after any other exception, it is not known how the command ended
            _shared.finish(gate, verdict)
            raise
        _shared.finish(gate, verdict)
        return output | {"extra": output.get("extra", {}) | mark}

    def _answered(self, verdict: Verdict) -> str | None:
        """Ask if the gate does, and give what the agent is told if the command may not run."""
        gate, reply = self._gate, None
        if verdict.action != "ask":
            return _shared.settle(gate, verdict, None)
        try:
            if callable(self._ask):
                if gate.verdict(verdict.id).waiting:  # the gate's `on_ask` may have answered
                    reply = self._ask(masked_verdict(verdict))
            else:
                _logger.warning("Waiting for an answer to verdict %s: run cco review.", verdict.id)
                gate.wait(verdict.id)
            if not isinstance(reply, bool | str | None):
                raise ValueError(f"ask must give True, False, a reason or None, got {quote(reply)}")
            if isinstance(reply, str):
                return _shared.settle(gate, verdict, False, reply)
            return _shared.settle(gate, verdict, reply)
        finally:
            with suppress(StoreError):
                if gate.verdict(verdict.id).waiting:  # a later answer could no longer run it
                    gate.withdraw(verdict.id)

    def _end_run(self) -> None:
        ended, self._run = self._run, _new_name()
        try:
            self._gate.end_episode(ended)
        except StoreError as error:  # it must not cost the user the run's result
            _logger.warning("The end of episode %s is not stored: %s", ended, error)


class _GatedEnvironment:
    """An environment in all but `execute`."""

    ungated: Any
    _guard: _Guard

    def __init__(self, ungated: Any, guard: _Guard) -> None:
        vars(self).update(ungated=ungated, _guard=guard)

    def execute(self, action: dict[str, Any], *args: Any, **kwargs: Any) -> dict[str, Any]:
        return self._guard.execute(action, lambda: self.ungated.execute(action, *args, **kwargs))

    def get_template_vars(self, **kwargs: Any) -> Any:
        return self.ungated.get_template_vars(**kwargs)

    def serialize(self) -> Any:
        return self.ungated.serialize()

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "ungated"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.ungated, name, value)


def _new_name() -> str:
    return f"mini-{uuid.uuid4().hex[:12]}"


def _ask_in_terminal(verdict: Verdict) -> bool | str | None:
    with _terminal_lock:
        print(f"\nThe gate asks about {_shared.describe(verdict)}", file=sys.stderr)
        reply = ""
        while not reply:
            try:
                reply = input("Run it? Type y, n, or why not: ").strip()
            except EOFError:
                _logger.warning("Nobody is at the terminal. For unattended runs, give ask='store'.")
                return None
    return {"y": True, "yes": True, "n": False, "no": False}.get(reply.lower(), reply)
