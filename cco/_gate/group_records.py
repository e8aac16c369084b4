"""How often each group's calls have lately been wrong, which counts in the risk of its next."""

import math

from pydantic import BaseModel, NonNegativeFloat

from cco._checks import Key
from cco._digest import digest
from cco._gate.config import WARM_START
from cco._gate.risk import LOUD
from cco._gate.store.records import Entry, Transaction

_KEPT = 0.98  # of a record at each label, so that a group that mends its ways is trusted again
_PRIOR_SHARE, _PRIOR_LABELS = 0.02, 3  # what a new group is taken to have shown


class _Record(BaseModel):
    labels: NonNegativeFloat = 0.0
    wrong: NonNegativeFloat = 0.0


def score(store: Transaction, group: Key) -> float:
    """0 for a new group. To an untrained gate, twice the share of wrong calls doubles the odds."""
    record = _record(store, group)
    share = (record.wrong + _PRIOR_SHARE * _PRIOR_LABELS) / (record.labels + _PRIOR_LABELS)
    return math.log(share / _PRIOR_SHARE) / LOUD


def note(store: Transaction, entry: Entry, before: float | None, after: float) -> None:
    """A verdict's label has come, or has changed from `before`."""
    group = entry.verdict.group
    if group is None or entry.scores is None or entry.mode == WARM_START:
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
