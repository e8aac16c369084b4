"""The routes that answer, label and show reasons. An agent's token opens none of them."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import HTTPException, Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from cco._control.certificate import Certificate
from cco._gate.gate import Gate
from cco._gate.health import Health
from cco._gate.tracking import Point
from cco._gate.verdict import MAX_COMMENT, MAX_REVIEWER, Verdict
from cco._server import access, metrics
from cco._server.agent_routes import Body
from cco._server.views import PRIVATE, Reply, ReviewerVerdict, for_reviewer

Loss = Annotated[float, Field(ge=0, le=1)]
Period = Annotated[int | None, Query(ge=1, description="An earlier period, counted from 1.")]

reviewers = access.router(access.REVIEWER)
monitors = access.router(access.REVIEWER, access.METRICS)


class Signed(Body):
    reviewer: str | None = Field(
        None, max_length=MAX_REVIEWER, description="Who answers, if the token is shared."
    )


class Review(Signed):
    approved: bool
    comment: str | None = Field(None, max_length=MAX_COMMENT, description="The agent reads it.")
    kind: str | None = Field(None, description="With budgets for kinds: what kind of wrong.")


class Label(Signed):
    loss: Loss | dict[str, Loss]


class Filters(BaseModel):
    model_config = ConfigDict(extra="forbid")

    group: str | None = None
    tool: str | None = None
    episode: str | None = None
    limit: int = Field(50, ge=1, le=1000)

    def given(self) -> dict[str, Any]:
        """A form sends an empty field for a filter that is not in use."""
        return {name: one for name, one in self.model_dump(exclude={"limit"}).items() if one}


class QueueFilters(Filters):
    after: str | None = Field(None, description="The last id of the page before.")


class HistoryFilters(Filters):
    before: str | None = Field(None, description="The last id of the page before.")


@dataclass(frozen=True)
class Verdicts:
    verdicts: list[ReviewerVerdict]


@dataclass(frozen=True)
class Queue(Verdicts):
    total: int


@dataclass(frozen=True)
class Details:
    verdict: ReviewerVerdict
    conversation: list[dict[str, Any]] | None


@dataclass(frozen=True)
class ShownCertificate(Certificate):
    """The fields of `cco.Certificate`, and the same in words."""

    text: str = ""


@dataclass(frozen=True)
class Certificates:
    certificates: list[ShownCertificate]


@dataclass(frozen=True)
class Tracking:
    points: list[Point]


@dataclass(frozen=True)
class Me:
    reviewer: str | None
    kinds: list[str]


@reviewers.post("/v1/verdicts/{id}/resolve", response_model=ReviewerVerdict)
async def resolve(id: str, body: Review, request: Request) -> Reply:
    """Answer an ask. Only the first answer counts, and a later one gets 409."""
    answer = _answer(body, request)
    once = answer["reviewer"] is None  # a repeat may then be another person's
    return await _settle(request, lambda gate: gate.resolve(id, **answer, once=once))


@reviewers.post("/v1/verdicts/{id}/correct", response_model=ReviewerVerdict)
async def correct(id: str, body: Review, request: Request) -> Reply:
    """Replace an answer, until the call is claimed."""
    answer = _answer(body, request)
    return await _settle(request, lambda gate: gate.correct(id, **answer))


@reviewers.post("/v1/verdicts/{id}/withdraw", response_model=ReviewerVerdict)
async def withdraw(id: str, request: Request) -> Reply:
    """Give up on an ask, whose call can then never run.

    An agent may not, since it could take its attempts out of the reviewers' sight.
    """
    return await _settle(request, lambda gate: gate.withdraw(id))


@reviewers.post("/v1/verdicts/{id}/observe", response_model=ReviewerVerdict)
async def observe(id: str, body: Label, request: Request) -> Reply:
    """Label a call that ran: 0 if it was right, and 1 if it was wrong."""
    label = _answer(body, request)
    return await _settle(request, lambda gate: gate.observe(id, **label))


@reviewers.get("/v1/queue", response_model=Queue)
def queue(filters: Annotated[QueueFilters, Query()], request: Request) -> Reply:
    """The verdicts that await an answer or a label, in the order to take them."""
    gate, given = gate_of(request), filters.given()
    found = gate.unlabelled(filters.limit, **given)
    given.pop("after", None)
    return Reply(Queue([for_reviewer(one) for one in found], gate.count_unlabelled(**given)))


@reviewers.get("/v1/verdicts", response_model=Verdicts)
def verdicts(filters: Annotated[HistoryFilters, Query()], request: Request) -> Reply:
    """All verdicts, the newest first."""
    found = gate_of(request).verdicts(filters.limit, **filters.given())
    return Reply(Verdicts([for_reviewer(one) for one in reversed(found)]))


@reviewers.get("/v1/verdicts/{id}/details", response_model=Details)
def details(id: str, request: Request, unmask: bool = False) -> Reply:
    """A verdict with its reasons and conversation. `unmask` shows a waiting call's secrets."""
    gate = gate_of(request)
    found = gate.verdict(id, masked=not unmask)
    return Reply(Details(for_reviewer(found), gate.conversation(id)))


@reviewers.get("/v1/me", response_model=Me)
def me(request: Request) -> Reply:
    """The token's holder, if it has a name, and the kinds of wrong that have budgets."""
    kinds = {one.kind for one in gate_of(request).certificates() if one.kind}
    return Reply(Me(request.state.caller.name, sorted(kinds)))


@monitors.get("/v1/certificates", response_model=Certificates)
def certificates(request: Request, period: Period = None) -> Reply:
    """One for each budget, and then one for each group."""
    found = gate_of(request).certificates(period)
    return Reply(Certificates([ShownCertificate(**vars(one), text=str(one)) for one in found]))


@monitors.get("/v1/tracking", response_model=Tracking)
def tracking(request: Request, period: Period = None) -> Reply:
    """The first budget's violations and limit, as the steps went by."""
    return Reply(Tracking(gate_of(request).tracking(period)))


@monitors.get("/v1/health", response_model=Health)
def health(request: Request) -> Reply:
    """Whether a budget is broken or the gate is stalled, and why."""
    return Reply(gate_of(request).health(request.app.state.max_wait))


@monitors.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def prometheus(request: Request) -> Response:
    """The store's counts, in Prometheus's text format."""
    text = metrics.exposition(gate_of(request), request.app.state.max_wait)
    return Response(text, headers=PRIVATE, media_type=metrics.MEDIA_TYPE)


def gate_of(request: Request) -> Gate:
    gate: Gate = request.app.state.gate
    return gate


def _answer(body: Signed, request: Request) -> dict[str, Any]:
    """A token's own name is proof of who answered, so no other token may give that name."""
    own, given = request.state.caller.name, (body.reviewer or "").strip() or None
    if own is None and given in request.app.state.tokens.names:
        raise HTTPException(403, "that reviewer has a token of their own, and must use it")
    return body.model_dump() | {"reviewer": own or given}


async def _settle(request: Request, change: Callable[[Gate], Verdict]) -> Reply:
    gate = gate_of(request)
    verdict = await asyncio.to_thread(lambda: gate.verdict(change(gate).id, masked=True))
    request.app.state.waiters.wake(verdict.id)
    return Reply(for_reviewer(verdict))
