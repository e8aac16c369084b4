"""How often each group's calls have lately been wrong, which counts in the risk of its next."""

from pydantic import BaseModel, NonNegativeFloat

from cco._checks import Key
from cco._digest import digest
from cco._gate.config import WARM_START
from cco._gate.store.records import Entry, Transaction

_KEPT = 0.98  # of a record at each label, so that a group that mends its ways is trusted again
_BENEFIT_OF_DOUBT = 2  # right calls that every group is credited with


class _Record(BaseModel):
    labels: NonNegativeFloat = 0.0
    wrong: NonNegativeFloat = 0.0


def share_wrong(store: Transaction, group: Key) -> float:
    """From 0 to 1, and 0 for a group with no wrong call."""
    record = _record(store, group)
    return record.wrong / (record.labels + _BENEFIT_OF_DOUBT)


def note(store: Transaction, entry: Entry, before: float | None, after: float | None) -> None:
    """A verdict's label has come, or has changed from `before`."""
    group = entry.verdict.group
    if group is None or after is None or entry.scores is None or entry.mode == WARM_START:
        return
    record = _record(store, group)
    if before is None:
        labels, wrong = _KEPT * record.labels + 1, _KEPT * record.wrong + after
    else:
        labels, wrong = record.labels, min(max(record.wrong + after - before, 0), record.labels)
    store.put(_key(group), _Record(labels=labels, wrong=wrong))


def _record(store: Transaction, group: Key) -> _Record:
    stored = None if group is None else store.get(_key(group), _Record.model_validate)
    return stored or _Record()


def _key(group: Key) -> str:
    return f"record/{digest(group)}"
