"""Handles a `tools/call`: check it, ask a person if need be, claim it, and send it on."""

import asyncio
import logging
import math
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import anyio
from mcp.types import (
    CONNECTION_CLOSED,
    INTERNAL_ERROR,
    INVALID_PARAMS,
    PARSE_ERROR,
    REQUEST_TIMEOUT,
    JSONRPCError,
    JSONRPCRequest,
    JSONRPCResponse,
)

from cco._checks import printable
from cco._digest import digest
from cco._errors import describe
from cco._gate.calls import OverLimitError, ToolCall
from cco._gate.verdict import Verdict
from cco._server.mcp import content
from cco._server.mcp.hints import ServerTools
from cco._server.mcp.session import Session
from cco._server.mcp.wire import CANCELLED, Json, Peer, Reply, error, member, own_request, result
from cco.adapters._shared import warn_of_unused_vetoes

Returned = TypeVar("Returned")

_POLL, _PROGRESS_EVERY = 0.2, 5.0  # seconds
_MOST_PAGES = _MOST_PAUSED = 1000
_PROMPT_KEY = "cco_approval"
_OUTCOME_UNKNOWN = CONNECTION_CLOSED, REQUEST_TIMEOUT, PARSE_ERROR  # as transports report it

_STOPPED = "The MCP server has stopped, so this call to {} did not run."
_CUT_OFF = (
    "The MCP server stopped during this call to {}, which may have taken effect. "
    "Check whether it did, or tell the user, before you make it again."
)
# It has no path and no id, with which an agent that has a shell could answer for itself.
_STILL_WAITING = (
    "This call to {} awaits a person's approval, so it did not run. Ask the user to answer on the "
    "review page, or in a terminal with `cco review`: this MCP server's log has the whole command. "
    "Only they may answer. Once they have, make exactly the same call again."
)
_log = logging.getLogger("cco")


@dataclass(frozen=True)
class Asking:
    """How a person is reached."""

    prompts: bool  # whether in the client, where it can show a form
    wait: float  # the seconds for which a request is held, where it cannot
    how_to_answer: str


class _Paused(NamedTuple):
    """A call that the client will send again with input, for the gate or else for the server."""

    verdict: Verdict
    is_running: bool = False
    server_state: Any = None


class _NotRun(Exception):
    """With the code and the message of an error for the client."""


class GatedCalls:
    def __init__(
        self, client: Peer, server: Peer, session: Session, tools: ServerTools, asking: Asking
    ) -> None:
        self._client, self._server, self._session = client, server, session
        self._tools, self._asking = tools, asking
        self.handshake: Json = {}
        self._thread = anyio.CapacityLimiter(1)
        self._paused: dict[str, _Paused] = {}  # by the `requestState` that the client was given
        self._waiters: dict[str, JSONRPCRequest] = {}  # the latest for each ask
        self._tasks: dict[str, Verdict] = {}

    async def reply_to(self, request: JSONRPCRequest) -> Reply:
        try:
            admitted = await self._admit(request)
        except _NotRun as refusal:
            return error(request.id, *refusal.args)
        except Exception as failure:
            # The cause may name the store, so the agent is not told it.
            _log.error("A call did not run, since the gate failed: %s", describe(failure))
            return error(request.id, INTERNAL_ERROR, "The gate failed, so this call did not run.")
        return admitted if isinstance(admitted, Reply) else await self._run(*admitted)

    async def remember(self, call: ToolCall, text: str) -> None:
        await self._in_thread(self._session.remember, call, text)

    async def note_task(self, request: JSONRPCRequest, reply: Reply) -> None:
        """A call that became a task is over when its result comes."""
        id = str(member(request.params, "taskId"))
        has_result = request.method == "tasks/result" or member(_result(reply), "result")
        if id in self._tasks and has_result and isinstance(reply, JSONRPCResponse):
            await self._in_thread(self._session.finish, self._tasks.pop(id), content.text_of(reply))

    async def _admit(self, request: JSONRPCRequest) -> Reply | tuple[JSONRPCRequest, Verdict]:
        """A reply in the server's place, or the request to send on, whose call is claimed."""
        params = request.params or {}
        try:
            name, arguments = content.named_call(params)
        except ValueError as problem:
            raise _NotRun(INVALID_PARAMS, f"This call did not run: {problem}.") from None
        if params.get("requestState") is None:
            verdict = await self._check(name, arguments, params)
            if verdict.waiting:
                _log.warning("%s", self._notice(verdict))
                prompts = self._asking.prompts and content.shows_forms(params, self.handshake)
                if prompts and content.is_modern(params):
                    return self._prompt_in_result(request, verdict)
                verdict = await (self._prompt if prompts else self._wait)(request, verdict)
        else:
            verdict, is_running, state = self._resume(params["requestState"], name, arguments)
            if is_running:
                return _with(request, requestState=state), verdict
            answer = content.answer_in(member(params, "inputResponses", _PROMPT_KEY))
            verdict = await self._in_thread(self._session.answer, verdict, *answer)
            request = _with(request, requestState=None, inputResponses=None)

        if self._server.is_gone:
            raise _NotRun(CONNECTION_CLOSED, _STOPPED.format(name))
        if verdict.waiting:
            return _refusal(request, _STILL_WAITING.format(name))
        refusal = await self._in_thread(self._session.claim, verdict)
        return (request, verdict) if refusal is None else _refusal(request, refusal)

    async def _check(self, name: str, arguments: Json, params: Json) -> Verdict:
        """The tools are listed for every call: not every server says when its hints change."""
        tools = await self._list_tools(name, content.envelope(params))

        def check() -> Verdict:
            self._tools.listed = tools
            warn_of_unused_vetoes(self._session.gate, tools)
            return self._session.check(name, arguments, self._tools.schema(name))

        try:
            return await self._in_thread(check)
        except OverLimitError as problem:
            raise _NotRun(INVALID_PARAMS, f"This call did not run: {problem}.") from None

    async def _list_tools(self, name: str, envelope: Json) -> dict[str, Json]:
        tools: dict[str, Json] = {}
        page: Json = {}
        for _ in range(_MOST_PAGES):
            reply = await self._server.ask(own_request("tools/list", envelope | page))
            if reply is None:
                raise _NotRun(CONNECTION_CLOSED, _STOPPED.format(name))
            if isinstance(reply, JSONRPCError):
                why = f"This call did not run, as listing the tools failed: {reply.error.message}"
                raise _NotRun(reply.error.code, why)
            tools |= {tool["name"]: tool for tool in reply.result["tools"]}
            if not reply.result.get("nextCursor"):
                return tools
            page = {"cursor": reply.result["nextCursor"]}
        raise ValueError(f"the server's tools fill more than {_MOST_PAGES:,} pages")

    def _prompt_in_result(self, request: JSONRPCRequest, verdict: Verdict) -> Reply:
        form = {
            "method": "elicitation/create",
            "params": content.prompt(verdict) | {"mode": "form"},
        }
        inputs = {
            "inputRequests": {_PROMPT_KEY: form},
            "requestState": self._pause(_Paused(verdict)),
        }
        return result(request.id, {"resultType": "input_required", **inputs})

    async def _prompt(self, request: JSONRPCRequest, verdict: Verdict) -> Verdict:
        """A reviewer may answer first, and takes over if the client fails to show the form."""
        prompt = own_request("elicitation/create", content.prompt(verdict))
        with self._client.expecting(prompt.id) as reply:
            try:
                await self._client.send(prompt)
                verdict = await self._wait(request, verdict, reply)
            finally:
                if not reply.done():
                    with anyio.move_on_after(1, shield=True):
                        await self._client.notify(CANCELLED, {"requestId": prompt.id})
        if reply.done() and isinstance(response := reply.result(), JSONRPCResponse):
            answer = content.answer_in(response.result)
            return await self._in_thread(self._session.answer, verdict, *answer)
        return verdict

    async def _wait(
        self,
        request: JSONRPCRequest,
        verdict: Verdict,
        prompt: asyncio.Future[Reply | None] | None = None,
    ) -> Verdict:
        """Until there is an answer, the time is up, or a retry has taken this request's place."""
        self._waiters[verdict.id] = request
        token, reports = member(request.params, "_meta", "progressToken"), 0
        began = anyio.current_time()
        try:
            while verdict.waiting and not (self._client.is_gone or self._server.is_gone):
                waited, limit = anyio.current_time() - began, self._asking.wait
                if prompt and not prompt.done():
                    limit = math.inf  # the ask has a deadline of its own
                elif prompt and isinstance(prompt.result(), JSONRPCResponse):
                    break
                if waited >= limit:
                    break
                if token is not None and waited >= reports * _PROGRESS_EVERY:
                    reports += 1
                    # Progress must rise, so this stays below what the server may report later.
                    report = {"progress": reports / 1e6, "message": self._notice(verdict)}
                    await self._client.notify(
                        "notifications/progress", {"progressToken": token, **report}
                    )
                await anyio.sleep(_POLL)
                verdict = await self._in_thread(self._session.refreshed, verdict)
                if self._waiters.get(verdict.id) is not request:
                    raise _NotRun(
                        REQUEST_TIMEOUT, "This call did not run: the same call has taken its place."
                    )
        finally:
            if self._waiters.get(verdict.id) is request:
                del self._waiters[verdict.id]
        return verdict

    async def _run(self, request: JSONRPCRequest, verdict: Verdict) -> Reply:
        """Until its result comes the call is unfinished, and the gate asks before any repeat."""
        reply = await self._server.ask(request)
        if reply is None:
            return error(request.id, CONNECTION_CLOSED, _CUT_OFF.format(verdict.call.name))
        said = _result(reply)
        if said.get("resultType") == "input_required":
            state = self._pause(_Paused(verdict, True, said.get("requestState")))
            return result(request.id, said | {"requestState": state})
        if task := content.task_in(said):
            self._tasks[task] = verdict
        elif not (isinstance(reply, JSONRPCError) and reply.error.code in _OUTCOME_UNKNOWN):
            await self._in_thread(self._session.finish, verdict, content.text_of(reply))
        return reply

    def _pause(self, paused: _Paused) -> str:
        """The client gets a random name for it, which works once, and for this call alone."""
        self._paused[state := secrets.token_urlsafe()] = paused
        if len(self._paused) > _MOST_PAUSED:
            del self._paused[next(iter(self._paused))]
        return state

    def _resume(self, state: object, name: str, arguments: Json) -> _Paused:
        paused = self._paused.pop(state, None) if isinstance(state, str) else None
        if paused is not None:
            call = paused.verdict.call
            if digest(call.name, call.arguments) == digest(name, arguments):
                return paused
        why = "This call did not run: its requestState is unknown, used, or another call's."
        raise _NotRun(INVALID_PARAMS, why)

    def _notice(self, verdict: Verdict) -> str:
        tool = printable(verdict.call.name)
        return f"A call to {tool} awaits approval. {self._asking.how_to_answer}"

    async def _in_thread(self, work: Callable[..., Returned], *arguments: Any) -> Returned:
        """Other messages keep flowing while the overseers and the store are at work."""
        return await anyio.to_thread.run_sync(work, *arguments, limiter=self._thread)


def _result(reply: Reply) -> Json:
    return reply.result if isinstance(reply, JSONRPCResponse) else {}


def _with(request: JSONRPCRequest, **changes: Any) -> JSONRPCRequest:
    """None takes a parameter out."""
    params = {key: value for key, value in (request.params or {}).items() if key not in changes}
    params |= {key: value for key, value in changes.items() if value is not None}
    return request.model_copy(update={"params": params})


def _refusal(request: JSONRPCRequest, text: str) -> Reply:
    """As a tool's own error, which clients show to the agent."""
    params = request.params or {}
    if params.get("task") is not None:  # the client expects a task, or an error
        return error(request.id, INVALID_PARAMS, text)
    kind = {"resultType": "complete"} if content.is_modern(params) else {}
    return result(
        request.id, {"content": [{"type": "text", "text": text}], "isError": True, **kind}
    )
