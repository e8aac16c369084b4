"""The asks that a webhook has yet to announce.

They are found in the store and noted there. So a restart loses none, servers share the work, and
the asks of other processes are announced too.
"""

import time
from collections.abc import Iterable

from pydantic import BaseModel

from cco._gate.label_queue import LabelQueue
from cco._gate.privacy import masked_verdict
from cco._gate.store.records import Transaction
from cco._gate.verdict import Verdict

FIRST_PAUSE, LONGEST_PAUSE = 2.0, 300.0  # seconds between tries; each pause is twice the last

_KEY = "outbox"
_FIRST_TRY = 0.0, 0.0  # due now, after no pause
_MOST_READ = 1000  # verdicts at a time


class _Outbox(BaseModel):
    after: int  # the number of the last verdict that was looked at
    due: dict[str, tuple[float, float]]  # by an ask's id: when to try next, and after what pause


def begin(gate: LabelQueue) -> None:
    """Of the asks that were made while no webhook ran, only those that still wait are announced."""
    with gate._store.transaction(write=False) as store:
        latest, queue = store.header.entries, store.entries(store.header.awaiting, True)
    with gate._store.transaction() as store:
        outbox = _read(store)
        new = [e.verdict for e in queue if outbox.after < e.number <= latest]
        due = outbox.due | {verdict.id: _FIRST_TRY for verdict in new if verdict.waiting}
        store.put(_KEY, _Outbox(after=max(latest, outbox.after), due=due))


def take(gate: LabelQueue, count: int) -> list[Verdict]:
    """Asks to announce now. Each comes again later, while it waits and is not `delivered`."""
    now = time.time()
    with gate._store.transaction(write=False) as store:  # reading verdicts holds up no check
        seen = _read(store)
        entries = store.entries_after(seen.after, _MOST_READ)
    if not entries and all(at > now for at, _ in seen.due.values()):
        return []
    with gate._store.transaction() as store:
        outbox = _read(store)  # another server may have been quicker
        new = [entry for entry in entries if entry.number > outbox.after]
        due = outbox.due | {e.verdict.id: _FIRST_TRY for e in new if e.verdict.action == "ask"}
        taken: list[Verdict] = []
        for id, (at, pause) in sorted(due.items(), key=lambda item: item[1][0]):
            if at > now or len(taken) == count:
                break
            if (entry := store.find(id)) and (entry.verdict.waiting or not pause):
                pause = min(max(FIRST_PAUSE, 2 * pause), LONGEST_PAUSE)
                due[id] = now + pause, pause
                taken.append(entry.verdict)
            else:
                del due[id]
        store.put(_KEY, _Outbox(after=new[-1].number if new else outbox.after, due=due))
    return [masked_verdict(verdict) for verdict in taken]


def delivered(gate: LabelQueue, ids: Iterable[str]) -> None:
    if done := set(ids):
        with gate._store.transaction() as store:
            outbox = _read(store)
            due = {id: times for id, times in outbox.due.items() if id not in done}
            store.put(_KEY, _Outbox(after=outbox.after, due=due))


def _read(store: Transaction) -> _Outbox:
    return store.get(_KEY, _Outbox.model_validate) or _Outbox(after=0, due={})
