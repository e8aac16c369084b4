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
    """The ask already has an answer. Use `Gate.correct` to change it."""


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
    """What the gate decided about a call. Run the call only when `Gate.claim` returns `True`.

    | `cause` | `action` | When |
    |---|---|---|
    | `allowed` | allow | Nothing below applies. |
    | `read` | allow | The call only reads, and is not counted. |
    | `denied` | deny | Its tier is `deny`. The call is not counted. |
    | `already started` | ask | It was claimed before, and no result came back. |
    | `verdict lost` | ask | An adapter resumed a call that the store does not know. |
    | `irreversible` | ask | Its tier is `irreversible`. |
    | `retry` | ask | The same call was rejected or is unanswered in this conversation. |
    | `retry` | deny | A rejected call is retried again, and the user has not spoken since. |
    | `not scored` | ask | An overseer raised, or returned no number. |
    | `budget spent` | ask | A budget has no room left. |
    | `labels pending` | ask | The room that is left is reserved for unlabelled calls. |
    | `concern` | ask | The overseers warn clearly, or the budget has no room for this much risk. |
    | `audit` | ask | It would have been allowed, and was drawn at random. |

    Changing the case, spacing or order of lists in the arguments does not disguise a retry.

    Attributes:
        id: Identifies the verdict in any process that shares the store.
        action: `"allow"`, `"ask"`, or `"deny"`, which refuses without asking. It never changes.
        risk: The estimated chance that the call is wrong. The gate refits the estimate to its
            latest 2,000 labels, once it has 20. The risk is 0 for a read, and 1 if an overseer
            failed or the call was denied.
        reasons: Why the gate asks, in sentences for the reviewer. Do not show them to the agent.
        cause: The main reason, from the table above.
        audited: Whether the call was drawn for an audit. An allowed audit needs `Gate.observe`.
        would_ask: Whether the gate holds the call back, or in shadow mode would have.
        call: The call. A stored verdict lacks its schema and resamples.
        episode: The conversation's name.
        group: The group, if one was given.
        request: The start of the user's latest message, for the reviewer.
        time: When the verdict was made, in seconds since 1970.
        approved: The reviewer's answer, or `None`.
        loss: The label given to `Gate.observe`, or `None`.
        claimed: Whether someone has taken the right to run the call.
        withdrawn: Whether the ask timed out, or was withdrawn, replaced or forgotten, before its
            call ran. That call can no longer run.
        masked: Whether this copy of `call` lacks secrets, or arguments that were forgotten.
        deadline: When the ask times out, in seconds since 1970, or `None` if it waits for ever.
        kind: The kind of wrong that the answer named, or `None`.
        reviewer: Who answered, if they gave a name.
        comment: What the reviewer wrote for the agent, or `None`.
        answered_at: When the reviewer answered, in seconds since 1970, or `None`.
        earlier_answers: The answers that were corrected, oldest first.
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
