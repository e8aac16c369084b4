"""What the gate said about a call, and why."""

from dataclasses import dataclass, field
from typing import Literal

from cco._gate.calls import ToolCall

READ = "read"  # the cause of a verdict on a tool that only reads

MAX_REVIEWER, MAX_COMMENT = 200, 2000  # characters


class StoreError(RuntimeError):
    """The gate's store cannot be reached, read or written. The call must not run."""


class UnknownVerdict(ValueError):
    """The store has no verdict with this id."""


class VerdictConflict(ValueError):
    """The verdict's state does not allow this, as when its call has been claimed."""


class AlreadyAnswered(VerdictConflict):
    """The ask has an answer, and it stands. `Gate.correct` changes one."""


@dataclass(frozen=True)
class Answer:
    """A person's answer to an ask. Its fields are as in `Verdict`."""

    approved: bool
    kind: str | None = None
    reviewer: str | None = None
    comment: str | None = None
    answered_at: float | None = None


@dataclass(frozen=True)
class Verdict:
    """What the gate decided about a call. Run it only if `may_run`, once `Gate.claim` says so.

    Attributes:
        id: Names it to `resolve`, `claim` and `observe`, in any process that shares the store.
        action: `"allow"`, `"ask"`, or `"deny"`, which refuses without asking. It never changes.
        risk: The estimated chance that the call is wrong; rough until the gate has had answers.
            0 for a read, and 1 if an overseer failed or the call was denied.
        reasons: Why it asks, in sentences for the person. Do not show them to the agent.
        cause: The same as a short label: `allowed`, `read`, `irreversible`, `retry`,
            `already started`, `verdict lost`, `not scored`, `budget spent`, `labels pending`,
            `concern`, `audit`, or `denied`, for a call that a rule of the tier `deny` refuses.
        audited: Whether it was drawn for an audit. If it was allowed, it needs an `observe`.
        would_ask: Whether the gate holds the call back, or in shadow mode would have.
        call: The call that it is about, and no other. A store keeps no schema or resamples.
        episode: The conversation.
        group: The group, if one was given.
        request: The start of the user's latest message, for whoever reviews the call.
        time: When it was made, in seconds since 1970.
        approved: The person's answer, or `None`.
        loss: What the call turned out to be, or `None`.
        claimed: Whether someone has taken the right to run the call.
        withdrawn: Whether it timed out, or was withdrawn, replaced or forgotten, before its call
            ran. That call can no longer run.
        masked: Whether this copy of `call` lacks secrets, or arguments that were forgotten.
        deadline: When an ask times out, in seconds since 1970; `None` if it waits for ever.
        kind: What kind of wrong the answer named, or `None`.
        reviewer: Who answered, if they gave a name.
        comment: What they wrote for the agent, or `None`.
        answered_at: When they answered, in seconds since 1970, or `None`.
        earlier_answers: Those that were corrected, oldest first.
    """

    id: str
    action: Literal["allow", "ask", "deny"]
    risk: float
    reasons: tuple[str, ...]
    cause: str
    audited: bool
    would_ask: bool
    call: ToolCall = field(hash=False)
    episode: str | int | None
    group: str | int | None
    request: str = field(repr=False)
    time: float = field(repr=False)
    approved: bool | None = field(default=None, compare=False)
    loss: float | None = field(default=None, compare=False)
    claimed: bool = field(default=False, compare=False)
    withdrawn: bool = field(default=False, compare=False)
    masked: bool = field(default=False, compare=False)
    deadline: float | None = field(default=None, repr=False)
    kind: str | None = field(default=None, compare=False, repr=False)
    reviewer: str | None = field(default=None, compare=False)
    comment: str | None = field(default=None, compare=False)
    answered_at: float | None = field(default=None, compare=False, repr=False)
    earlier_answers: tuple[Answer, ...] = field(default=(), compare=False, repr=False)

    @property
    def waiting(self) -> bool:
        """Whether it asks, and is neither answered nor withdrawn."""
        return self.action == "ask" and self.approved is None and not self.withdrawn

    @property
    def may_run(self) -> bool:
        """Whether the call was allowed or approved, and is neither withdrawn nor masked."""
        return is_permitted(self) and not (self.withdrawn or self.masked)

    def __bool__(self) -> bool:
        raise TypeError("a verdict is neither true nor false; test verdict.may_run")


def is_permitted(verdict: Verdict) -> bool:
    return verdict.action == "allow" or verdict.approved is True


def answer_of(verdict: Verdict) -> Answer | None:
    if verdict.approved is None:
        return None
    return Answer(
        verdict.approved, verdict.kind, verdict.reviewer, verdict.comment, verdict.answered_at
    )
