"""What the service sends: a verdict as its agent may see it, and as a reviewer does."""

import json
from dataclasses import dataclass, fields
from typing import Any, Literal

from fastapi.responses import JSONResponse

from cco._gate import refusals
from cco._gate.identity import changed
from cco._gate.verdict import Answer, Verdict

Status = Literal["allowed", "waiting", "approved", "rejected", "denied", "withdrawn"]
Action = Literal["allow", "ask", "deny"]

PRIVATE = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


class Reply(JSONResponse):
    """JSON of dataclasses and plain values, which no cache may keep."""

    def __init__(self, content: Any, status_code: int = 200) -> None:
        super().__init__(content, status_code, PRIVATE)

    def render(self, content: Any) -> bytes:
        return as_json(content)


def as_json(content: Any) -> bytes:
    """In ASCII, since an agent's text may hold half a surrogate pair, which UTF-8 cannot."""
    try:
        return json.dumps(content, default=vars, allow_nan=False).encode()
    except ValueError:  # a gate in Python stored a NaN or an infinity, which JSON lacks
        return as_json(json.loads(json.dumps(content, default=vars), parse_constant=str))


@dataclass(frozen=True)
class Problem:
    detail: str


@dataclass(frozen=True)
class AgentVerdict:
    """It has no reasons, and is the same for an audit as for any other ask.

    Run the call only once a claim succeeds. `message` is what to tell the agent if it may not run.
    """

    id: str
    action: Action
    status: Status
    may_run: bool
    claimed: bool
    approved: bool | None
    comment: str | None
    message: str | None
    deadline: float | None


@dataclass(frozen=True)
class ShownCall:
    id: str
    name: str
    arguments: dict[str, Any]


@dataclass(frozen=True)
class ReviewerVerdict:
    """The fields of `cco.Verdict`, and its status."""

    id: str
    action: Action
    status: Status
    may_run: bool
    risk: float
    reasons: tuple[str, ...]
    cause: str
    audited: bool
    would_ask: bool
    call: ShownCall
    episode: str | int | None
    group: str | int | None
    request: str
    time: float
    deadline: float | None
    approved: bool | None
    kind: str | None
    reviewer: str | None
    comment: str | None
    answered_at: float | None
    earlier_answers: tuple[Answer, ...]
    loss: float | None
    claimed: bool
    withdrawn: bool
    masked: bool


def for_agent(verdict: Verdict) -> AgentVerdict:
    if verdict.withdrawn:  # only audits are still answered then, so an answer would mark one
        verdict = changed(verdict, approved=None, comment=None)
    return AgentVerdict(
        id=verdict.id,
        action=verdict.action,
        status=status_of(verdict),
        may_run=_may_run(verdict),
        claimed=verdict.claimed,
        approved=verdict.approved,
        comment=verdict.comment,
        message=refusals.for_verdict(verdict),
        deadline=verdict.deadline,
    )


def for_reviewer(verdict: Verdict) -> ReviewerVerdict:
    call = ShownCall(verdict.call.id, verdict.call.name, verdict.call.arguments)
    known: dict[str, Any] = {**vars(verdict), "call": call}
    known |= {"status": status_of(verdict), "may_run": _may_run(verdict)}
    return ReviewerVerdict(**{field.name: known[field.name] for field in fields(ReviewerVerdict)})


def _may_run(verdict: Verdict) -> bool:
    """The agent holds the call itself, so it does not matter that this copy is masked."""
    return status_of(verdict) in ("allowed", "approved")


def status_of(verdict: Verdict) -> Status:
    if verdict.withdrawn:
        return "withdrawn"
    if verdict.action != "ask":
        return "allowed" if verdict.action == "allow" else "denied"
    if verdict.approved is None:
        return "waiting"
    return "approved" if verdict.approved else "rejected"
