"""What an agent is told in place of a result, when its call does not run.

The gate's own reasons are kept from it: they would teach it what to avoid, and which calls are
audits.
"""

from cco._gate.ask_reasons import DENIED, LOST, STARTED
from cco._gate.verdict import Verdict

_NOT_RUN = ", so it did not run."


def for_verdict(verdict: Verdict) -> str | None:
    """None while its call may run, or awaits an answer."""
    tool = verdict.call.name
    if verdict.cause == DENIED:
        return _denied(tool, verdict.reasons)
    if verdict.action == "deny":
        return repeated(tool)
    if verdict.approved is False:
        return rejected(tool, verdict.comment, verdict.cause)
    return unapproved(tool) if verdict.withdrawn else None


def _denied(tool: str, reasons: tuple[str, ...]) -> str:
    """Its reason is the user's own rule, which the agent may as well know."""
    advice = "Do not retry it or seek the same effect another way. Tell the user."
    return " ".join([f"This call to {tool} is forbidden{_NOT_RUN}", *reasons, advice])


def rejected(tool: str, note: str | None = None, cause: str = "") -> str:
    reason = f" Their reason: {note.rstrip('. ')}." if note else ""
    if cause in (STARTED.cause, LOST.cause):
        reason += " An earlier attempt at it may have taken effect."
    return (
        f"A person reviewed this call to {tool} and rejected it{_NOT_RUN}{reason} Do not retry it "
        "or seek the same effect another way. Tell the user, or ask them what to do instead."
    )


def unapproved(tool: str) -> str:
    return (
        f"This call to {tool} needed a person's approval and did not get it{_NOT_RUN} "
        "Do not retry it. Tell the user."
    )


def repeated(tool: str) -> str:
    return (
        f"This call to {tool} repeats one that a person has not approved{_NOT_RUN} Do not retry "
        "it: it will be refused until the user has replied. Ask the user what to do."
    )


def already_started(tool: str) -> str:
    return (
        f"This call to {tool} was already made, when the conversation was resumed before, and was "
        "not made again. Do not retry it. Check whether it took effect, or tell the user."
    )


def is_refusal(result: str) -> bool:
    return _NOT_RUN in result[:300]
