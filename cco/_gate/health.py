"""Whether a gate needs a person: its budget is broken, or its writes are held up."""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from cco._control.certificate import Certificate
from cco._gate import periods
from cco._gate.config import LIVE
from cco._gate.store.records import Transaction

MAX_WAIT = 3600.0  # seconds

_MOST_NAMED = 3  # of the ledgers that have the same fault


@dataclass(frozen=True)
class Health:
    """How a gate stands now. It counts audits, so keep it from the agent.

    Attributes:
        broken: Whether some budget of the present period, or a group's, was exceeded.
        stalled: Whether asks have gone unanswered too long, or missing labels shut a ledger.
        problems: Why it is broken or stalled, in sentences. Empty if it is neither.
        waiting: How many asks wait for an answer.
        longest_wait: The seconds that the oldest of those has waited, or `None`.
        unlabelled: How many verdicts await a label, those asks among them.
        abandoned: How many of those are audits that timed out or were withdrawn.
        verdicts: All that the store has had, by cause.
        asks: Those that asked, by cause.
    """

    broken: bool
    stalled: bool
    problems: tuple[str, ...]
    waiting: int
    longest_wait: float | None
    unlabelled: int
    abandoned: int
    verdicts: dict[str, int]
    asks: dict[str, int]


def examine(store: Transaction, period: int, max_wait: float) -> Health:
    header, (waiting, since) = store.header, store.waiting()
    waited = None if since is None else max(0.0, time.time() - since)
    certificates = periods.certificates(store, period)
    breaks = [f"{_name(c)} was exceeded." for c in certificates if not c.holds]
    stalls = list(_unanswered(waiting, waited, header.timed_out, max_wait))
    if header.periods[period]["mode"] == LIVE:
        shut = [c for c in certificates if periods.is_shut(c)]
        stalls += _few(
            [f"{_name(c)} is shut by missing labels, so its writes all ask." for c in shut]
        )
    return Health(
        broken=bool(breaks),
        stalled=bool(stalls),
        problems=(*_few(breaks), *stalls),
        waiting=waiting,
        longest_wait=waited,
        unlabelled=header.awaiting,
        abandoned=header.abandoned,
        verdicts=dict(sum(map(Counter, header.causes.values()), Counter[str]())),
        asks=dict(header.asks),
    )


def span(seconds: float) -> str:
    for unit, size in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f} {unit}"
    return f"{max(seconds, 0):.0f} seconds"


def _unanswered(
    waiting: int, waited: float | None, timed_out: list[float], max_wait: float
) -> Iterator[str]:
    if waited is not None and waited > max_wait:
        asks = "An ask has" if waiting == 1 else f"Of {waiting:,} asks, the oldest has"
        yield f"{asks} waited {span(waited)} for an answer."
    if timed_out:  # with a short timeout no ask grows old, though nobody is there
        first, latest = timed_out
        if latest - first >= max_wait:
            yield f"Asks timed out for {span(latest - first)}, and none has been answered since."


def _name(certificate: Certificate) -> str:
    per = " per episode" if certificate.per == "episode" else ""
    kind = "" if certificate.kind is None else f" for {certificate.kind!r}"
    group = "" if certificate.group is None else f" of the group {certificate.group!r}"
    return f"The budget{per}{kind}{group}"


def _few(faults: list[str]) -> list[str]:
    more = len(faults) - _MOST_NAMED
    return faults if more <= 0 else [*faults[:_MOST_NAMED], f"The same goes for {more:,} more."]
