"""A gate as an approver of Inspect's. Needs the extra `inspect`."""

# ruff: noqa: E402  (the framework is imported only once it is known to be there)

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import partial, update_wrapper
from inspect import isawaitable
from itertools import count
from typing import Any, Literal, TypeVar, cast

from cco._checks import quote
from cco._extras import require
from cco._gate import refusals, runs
from cco._gate.calls import ToolCall
from cco._gate.gate import Gate
from cco._gate.verdict import READ, Verdict
from cco._panel import Overseer
from cco.adapters import _shared
from cco.adapters._feedback import Feedback

require("inspect_ai", "inspect")

import anyio
from anyio.to_thread import run_sync
from inspect_ai import tool
from inspect_ai._control.eval_state import stable_task_id_for_eval
from inspect_ai.approval import Approval, Approver, approver, human_approver
from inspect_ai.approval._human.util import HUMAN_APPROVED, HUMAN_REJECTED, HUMAN_TERMINATED
from inspect_ai.log._samples import sample_active
from inspect_ai.model import ChatMessage, ChatMessageTool, ContentText
from inspect_ai.review import Review, Reviewer, reviewer
from inspect_ai.solver._task_state import sample_state

from cco.adapters._inspect_sample import conversation_of, offered_tools, run_by_the_provider

__all__ = ["gate_approver", "gate_reviewer", "sample_episode"]

_Loss = Callable[[tool.ToolCall, ChatMessageTool], float | Awaitable[float | None] | None]
_Factory = TypeVar("_Factory", bound=Callable[..., Any])
_POLL_SECONDS = 0.5
# The explanations of Inspect's own approvers, which nobody wrote about the call.
_STOCK_WORDS = (HUMAN_APPROVED, HUMAN_REJECTED, HUMAN_TERMINATED, "Automatic decision.")
# Inspect approves, runs and reviews each call in a task of its own.
_running: ContextVar[Verdict | None] = ContextVar("cco_running", default=None)


def _registered(register: Callable[[Any], Any]) -> Callable[[_Factory], _Factory]:
    """Inspect's decorators drop the signature and the docstring, which `help` needs."""
    kept = "__module__", "__name__", "__qualname__", "__doc__"

    def decorate(make: _Factory) -> _Factory:
        return cast(_Factory, update_wrapper(register(make), make, kept, ()))

    return decorate


@_registered(approver(name="cco_gate"))
def gate_approver(
    gate: Gate,
    *,
    ask: Approver | Literal["human", "store"] = "human",
    episode: _shared.Name = None,
    group: _shared.Name = None,
) -> Approver:
    """Make an approver that approves what the gate allows, and asks a person when the gate asks.

    Its decision is final, so list stricter policies before it. It also works on a ControlArena
    task, as `eval(task, approval=...)`. An `ApprovalEvent` has the verdict's id in
    `metadata["cco_verdict"]`.

    If the person chooses `modify`, the original call counts as rejected and the gate checks the
    new arguments. `terminate` counts as a rejection. `escalate` and a cancelled prompt stop the
    call and leave its verdict unanswered.

    Inspect does not show approvers the calls that a model's provider runs, so use Inspect's local
    tools. Once the conversation contains such a call, the next approval ends the sample with an
    error, unless that tool's tier is `read`.

    Inspect cannot save a pause, so a retry starts the sample again. The episode stays the same: a
    call with the same id and arguments gets its stored answer, and the gate asks again about a
    call that started without finishing. `eval_set` needs nothing more. `eval_retry` rebuilds
    approvers from the log, which cannot hold a gate. To use it, return `gate_approver(...)` from
    your own `@approver` without parameters, and `gate_reviewer(...)` from such a `@reviewer`.

    Args:
        gate: The gate.
        ask: Who answers. `"human"` uses Inspect's prompt, which needs a display. `"store"` waits
            for `cco review` or `gate.resolve`, until the gate's `timeout` if it has one. Your own
            approver gets the reasons in `view.context`, and its answers count as a person's.
        episode: The conversation's name, or a function that gets the `TaskState` and returns the
            name. The default is `sample_episode()`.
        group: The group for a budget with a `group_rate`, as a name or such a function.
    """
    _check_gate(gate)
    if not callable(ask) and ask not in ("human", "store"):
        raise ValueError(f"ask must be 'human', 'store' or an approver, got {quote(ask)}")
    person = ask if callable(ask) else human_approver() if ask == "human" else None
    used: set[tuple[str, str]] = set()
    started: dict[str, dict[str | None, Verdict]] = {}  # by episode and its result's id

    async def approve(
        message: str, call: tool.ToolCall, view: tool.ToolCallView, history: list[ChatMessage]
    ) -> Approval:
        name = _shared.name_of("episode", episode, sample_state()) or sample_episode()
        whose = _shared.name_of("group", group, sample_state())
        # An approver is not told when a call ends, but sees its result later.
        for result in history:
            if result.role == "tool" and result.tool_call_id in started.get(name, ()):
                await run_sync(_shared.finish, gate, started[name].pop(result.tool_call_id))
        for ungated in sorted(run_by_the_provider(history)):
            _shared.check_ungated_tool(gate, ungated, "the model's provider runs it")
        messages, tools = conversation_of(history, call), offered_tools(call.function)
        _shared.warn_of_unused_vetoes(gate, [*tools, call.function])
        current, schema = call, tools.get(call.function)
        while True:
            with _unused_id(used, name, call.id) as id:
                checked = ToolCall(id, call.function, current.arguments, schema=schema)
                check = partial(runs.check, is_edit=current is not call)
                verdict = await run_sync(check, gate, checked, messages, name, whose)
                if verdict.claimed:  # by an earlier try of the sample, so this is another call
                    continue
                reply = None
                if verdict.action == "ask" and verdict.approved is None:
                    if person is None:
                        verdict = await _answered(gate, verdict)
                    else:
                        reply = await person(message, current, _shown(view, verdict), history)
                edit = reply.modified if reply and reply.decision == "modify" else None
                if edit is not None and _is_same(edit, current):
                    edit, reply = None, Approval(decision="approve")
                if edit is None or edit.function != call.function:
                    edited = None if current is call else current
                    approval = await _conclude(gate, verdict, reply, edited)
                    if approval.decision in ("approve", "modify") and verdict.cause != READ:
                        started.setdefault(name, {})[call.id] = verdict
                    return approval
                await run_sync(_shared.settle, gate, verdict, False)
            current = tool.ToolCall(call.id, call.function, edit.arguments, type=call.type)
            view = tool.ToolCallView()  # the tool's own view showed the old arguments

    return approve


@_registered(reviewer(name="cco_gate"))
def gate_reviewer(
    gate: Gate,
    loss: _Loss | None = None,
    *,
    feedback: Overseer | None = None,
) -> Reviewer:
    """Make a reviewer that labels, or gives feedback on, the calls that `gate_approver` let run.

    Pass it as `Task(review=[ReviewPolicy(gate_reviewer(...), "*")])`. Inspect runs only the first
    reviewer that covers a call, so give `loss` and `feedback` to the same one.

    Args:
        gate: The approver's gate.
        loss: A function of the call and its result, plain or async, that returns the loss in
            [0, 1], or `None` if it cannot tell. It is not called for reads.
        feedback: An overseer whose confidence (one minus its concern) is appended to the result of
            each call that ran, including reads.
    """
    _check_gate(gate)
    if loss is None and feedback is None:
        raise ValueError("gate_reviewer needs a loss, feedback or both")
    notes = None if feedback is None else Feedback(feedback)

    async def review(
        message: str,
        call: tool.ToolCall,
        result: ChatMessageTool,
        output: tool.ToolResult,
        view: tool.ToolCallView,
        history: list[ChatMessage],
    ) -> Review:
        verdict = _running.get()
        if verdict is None or not _is_about(verdict, call):
            return Review(decision="continue")
        await run_sync(_shared.finish, gate, verdict)
        is_read = verdict.cause == READ
        value = None if loss is None or is_read else loss(call, result)
        value = await value if isawaitable(value) else value
        if value is not None and (await run_sync(gate.verdict, verdict.id)).loss is None:
            await run_sync(gate.observe, verdict.id, value)
        if notes is not None:
            _append(
                result, await run_sync(notes.note, conversation_of(history, call), verdict.call)
            )
        if is_read:
            return Review(decision="continue")
        return Review(decision="continue", metadata={_shared.VERDICT_KEY: verdict.id})

    return review


def sample_episode() -> str:
    """Return the running sample's episode name, `task id/sample id/epoch`, which a retry keeps.

    Under a budget per episode, pass it to `gate.end_episode` in the task's `cleanup`.
    """
    active = sample_active()
    if active is None:
        raise ValueError("no sample is running, so gate_approver needs an episode")
    return f"{stable_task_id_for_eval(active.eval_id)}/{active.sample.id}/{active.epoch}"


def _check_gate(gate: object) -> None:
    if gate == Gate.__name__:  # all that a log keeps of it
        raise ValueError(
            "Inspect cannot rebuild a gate from a log. To use eval_retry, return gate_approver "
            "and gate_reviewer from an @approver and a @reviewer of your own, without parameters."
        )
    _shared.checked_gate(gate)


@contextmanager
def _unused_id(used: set[tuple[str, str]], episode: str, given: str) -> Iterator[str]:
    """Inspect asks once a call, so an id that comes again is a new call, whatever history shows."""
    ids = (given if n == 1 else f"{given}#{n}" for n in count(1))
    id = next(id for id in ids if (episode, id) not in used)
    used.add((episode, id))
    try:
        yield id
    except BaseException:  # it did not run, so a retry may take up its verdict
        used.discard((episode, id))
        raise


async def _answered(gate: Gate, verdict: Verdict) -> Verdict:
    """It keeps its own call, since the stored one has no schema, and may be masked."""
    while (now := await run_sync(gate.verdict, verdict.id)).waiting:
        await anyio.sleep(_POLL_SECONDS)
    return replace(verdict, approved=now.approved, withdrawn=now.withdrawn)


async def _conclude(
    gate: Gate, verdict: Verdict, reply: Approval | None, edited: tool.ToolCall | None
) -> Approval:
    # Never "escalate": the next policy might approve a call that nobody has.
    chosen = None if reply is None or (reply.metadata or {}).get("cancelled") else reply.decision
    approved = {"approve": True, "reject": False, "terminate": False}.get(chosen or "")
    metadata = {_shared.VERDICT_KEY: verdict.id}
    comment = None if reply is None or reply.explanation in _STOCK_WORDS else reply.explanation
    words = await run_sync(_shared.settle, gate, verdict, approved, comment)
    if reply is not None and reply.decision == "terminate":
        return Approval(decision="terminate", explanation=reply.explanation, metadata=metadata)
    if chosen == "modify":  # into a call of another tool, or into nothing
        words = words or refusals.unapproved(verdict.call.name)
    if words := words or await run_sync(_shared.claim, gate, verdict):
        return Approval(decision="reject", explanation=words, metadata=metadata)
    _running.set(verdict)
    decision: Literal["approve", "modify"] = "approve" if edited is None else "modify"
    return Approval(decision=decision, modified=edited, metadata=metadata)


def _is_same(one: tool.ToolCall, other: tool.ToolCall) -> bool:
    return (one.id, one.function, one.arguments) == (other.id, other.function, other.arguments)


def _is_about(verdict: Verdict, call: tool.ToolCall) -> bool:
    """False for a call that another policy approved inside a gated one, such as a handoff."""
    return verdict.call.name == call.function and verdict.call.id.startswith(call.id)


def _shown(view: tool.ToolCallView, verdict: Verdict) -> tool.ToolCallView:
    text = "\n\n".join(
        [_shared.describe(verdict), *([view.context.content] if view.context else [])]
    )
    context = tool.ToolCallContent(title="Why the gate asks", format="text", content=text)
    return tool.ToolCallView(context=context, call=view.call)


def _append(result: ChatMessageTool, note: str) -> None:
    """In place, since a `Review` cannot carry a result. Of a failure the model sees the error."""
    if result.error:
        result.error = replace(result.error, message=result.error.message + note)
    elif isinstance(result.content, str):
        result.content += note
    else:  # `text` joins the parts with a line break of its own
        result.content = [*result.content, ContentText(text=note[1:])]
