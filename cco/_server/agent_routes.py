"""The routes that an agent's token opens. None may tell an audit from another ask."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median
from typing import Annotated, Any, TypeVar

from fastapi import Query, Request
from pydantic import BaseModel, ConfigDict, Field

from cco._gate import runs
from cco._gate.calls import ToolCall
from cco._gate.gate import Gate
from cco._gate.verdict import VerdictConflict
from cco._server import access
from cco._server.views import AgentVerdict, Reply, for_agent

LONGEST_WAIT = 60  # seconds

_FEWEST_TIMED, _MOST_TIMED = 3, 25  # asks of each kind; the very first can be far slower

Result = TypeVar("Result")
Name = Annotated[str, Field(max_length=1000)] | Annotated[int, Field(ge=-(2**53), le=2**53)]

# A reviewer's token cannot check or claim, so an agent that was given it by mistake fails at once.
agents = access.router(access.AGENT)
everyone = access.router(access.AGENT, access.REVIEWER)


class Body(BaseModel):
    """A misspelt key is an error, and `"false"` is no truth value."""

    model_config = ConfigDict(extra="forbid", strict=True)


class Call(Body):
    id: str = Field(max_length=1000)
    name: str = Field(min_length=1, max_length=1000)
    arguments: dict[str, Any] | str | None = Field(None, description="An object, or its JSON.")
    tool_schema: dict[str, Any] | None = Field(None, alias="schema")
    confidence: float | None = Field(None, ge=0, le=1)

    def tool_call(self) -> ToolCall:
        if isinstance(self.arguments, str) and self.arguments.strip():
            access.strict_json(self.arguments, "call.arguments")
        return ToolCall(
            self.id, self.name, self.arguments, schema=self.tool_schema, confidence=self.confidence
        )


class Check(Body):
    call: Call
    messages: list[dict[str, Any]] | None = Field(None, description="The conversation so far.")
    episode: Name | None = Field(None, description="Names the conversation.")
    group: Name | None = None


class Episode(Body):
    episode: Name


@dataclass(frozen=True)
class Claim:
    claimed: bool


@dataclass(frozen=True)
class Ended:
    ended: bool = True


class AskTimes:
    """An audit is ready sooner than another ask, since the overseers need not explain it."""

    def __init__(self) -> None:
        self._audits, self._others = (deque[float](maxlen=_MOST_TIMED) for _ in range(2))

    def pause(self, is_audit: bool, seconds: float) -> float:
        """How long to hold back an ask that was decided `seconds` ago, to hide which it is."""
        (self._audits if is_audit else self._others).append(seconds)
        if not is_audit or len(self._others) < _FEWEST_TIMED:
            return 0.0
        return max(0.0, median(self._others) - median(self._audits))


@agents.post("/v1/check", response_model=AgentVerdict)
async def check(body: Check, request: Request) -> Reply:
    """Decide about a call. In one episode, checking it again gives the same verdict."""

    def decide(gate: Gate) -> AgentVerdict:
        call = body.call.tool_call()
        began = time.time()
        verdict = gate.check(call, body.messages or [], body.episode, group=body.group)
        if verdict.action == "ask" and verdict.time >= began:  # and not a stored one
            since = time.time() - verdict.time
            time.sleep(request.app.state.ask_times.pause(verdict.audited, since))
        return for_agent(verdict)

    return Reply(await _in_thread(request, decide))


@everyone.get("/v1/verdicts/{id}", response_model=AgentVerdict)
async def verdict(
    id: str, request: Request, wait: Annotated[float, Query(ge=0, le=LONGEST_WAIT)] = 0
) -> Reply:
    """A verdict as it stands. If it needs an answer, wait for one for up to `wait` seconds."""
    found = await _in_thread(request, lambda gate: for_agent(gate.verdict(id)))
    if wait and found.status == "waiting":
        await request.app.state.waiters.wait(id, wait)
        found = await _in_thread(request, lambda gate: for_agent(gate.verdict(id)))
    return Reply(found)


@agents.post("/v1/verdicts/{id}/claim", response_model=Claim)
async def claim(id: str, request: Request) -> Reply:
    """Take the right to run the call. It is given once, and only if the call may run."""
    return Reply(Claim(await _in_thread(request, lambda gate: gate.claim(id))))


@agents.post("/v1/verdicts/{id}/finish", response_model=AgentVerdict)
async def finish(id: str, request: Request) -> Reply:
    """Say that a claimed call has had its result. This is no label."""

    def finished(gate: Gate) -> AgentVerdict:
        if not (found := gate.verdict(id)).claimed:
            raise VerdictConflict(f"the call of verdict {id} has not been claimed")
        runs.finish(gate, id)
        return for_agent(found)

    return Reply(await _in_thread(request, finished))


@everyone.post("/v1/episodes/end", response_model=Ended)
async def end_episode(body: Episode, request: Request) -> Reply:
    """End a conversation. Its asks stay in the queue, and its rejections are remembered."""
    await _in_thread(request, lambda gate: gate.end_episode(body.episode))
    return Reply(Ended())


async def _in_thread(request: Request, work: Callable[[Gate], Result]) -> Result:
    """Agents have threads of their own, so that slow overseers never keep a reviewer out."""
    state = request.app.state
    return await asyncio.get_running_loop().run_in_executor(state.agent_threads, work, state.gate)
