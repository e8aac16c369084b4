"""What a gate learns from its labels: how much each overseer counts, and whatever they can."""

import logging
import threading
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from cco._checks import Floats, Key, quote
from cco._digest import digest
from cco._gate import group_records, transcripts
from cco._gate.call_panel import CallPanel
from cco._gate.fitted import FittedPanel
from cco._gate.identity import copied
from cco._gate.messages.history import History
from cco._gate.risk import untrained
from cco._gate.risk_snapshot import RECENT_CALLS, RECENT_LABELS, RiskSnapshot, is_stale
from cco._gate.store.records import Entry, Store, Transaction
from cco._gate.verdict import StoreError
from cco._panel import Overseer

logger = logging.getLogger("cco")


class RiskTrainer:
    """Gates with the same overseers learn together. Others start afresh, on the same budget."""

    def __init__(
        self, overseers: Iterable[Overseer] | None, fitted: FittedPanel | None, by_group: bool
    ) -> None:
        self.panel = CallPanel(overseers)
        if fitted and fitted.names not in (self.panel.names, self.panel.stored_names):
            raise ValueError(
                f"the panel was fitted for the overseers {quote(list(fitted.names))}, "
                f"but the gate has {quote(list(self.panel.names))}"
            )
        self._by_group = by_group
        self.start = untrained([*self.panel.weights, 1.0] if by_group else self.panel.weights)
        if fitted:
            unfitted = self.start.slopes[len(fitted.slopes) :]
            self.start = replace(fitted._model, slopes=(*fitted.slopes, *unfitted))
        self.key = digest(self.panel.stored_names)
        self._earlier = fitted.recent if fitted else ()
        self._snapshot_key = f"snapshot/{digest(self.key, vars(self.start))}"
        self._kept: tuple[list[int], RiskSnapshot] | None = None
        self._taught = 0
        self._teaching = threading.Lock()

    def with_group_record(self, store: Transaction, scores: Floats, group: Key) -> Floats:
        """The overseers' scores, and under a budget for groups, one more for the group's record."""
        return np.append(scores, group_records.score(store, group)) if self._by_group else scores

    def snapshot(self, store: Transaction, afresh: bool = False) -> RiskSnapshot:
        header, key = store.header, self._snapshot_key
        made, now = header.snapshots.get(key), [header.scored, header.labels]
        if made is not None and not (afresh or is_stale(made, now)):
            if self._kept is not None and self._kept[0] == made:
                return self._kept[1]
            if (snapshot := store.get(key, RiskSnapshot.model_validate)) is not None:
                self._kept = made, snapshot
                return snapshot
        recent = store.recent(self.key, RECENT_CALLS)
        labelled = store.labelled(self.key, RECENT_LABELS)
        store.put(key, snapshot := RiskSnapshot.of(self.start, self._earlier, recent, labelled))
        header.snapshots[key] = now
        return snapshot

    def attach(self, entry: Entry, scores: Floats, typical: bool) -> None:
        """Keep with a verdict what it takes to learn from its label."""
        entry.panel, entry.scores, entry.typical = self.key, scores.tolist(), typical

    def catch_up(self, store: Store) -> None:
        """Give overseers that have an `update` the labels that are new to them, from anywhere."""
        if not self.panel.learns:
            return
        with self._teaching:
            try:
                with store.transaction(write=False) as transaction:
                    entries = transaction.labelled_after(self.key, self._taught, RECENT_LABELS)
                for entry in entries:
                    self._teach(store, entry)
            except StoreError as error:  # the label itself is stored, and can be learned later
                logger.warning("The overseers could not learn for now: %s", error)

    def _teach(self, store: Store, entry: Entry) -> None:
        with store.transaction(write=False) as transaction:
            messages = transcripts.load(transaction, entry)
        self._taught = entry.label_number or 0
        if messages is not None and entry.label is not None:
            self.panel.teach(History(messages), copied(entry.verdict.call), entry.label)
