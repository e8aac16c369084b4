"""Labelled calls from before a gate's time, filed to be learned from. They touch no ledger."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cco._checks import quote
from cco._digest import digest
from cco._gate import transcripts
from cco._gate.config import WARM_START
from cco._gate.decider import Case
from cco._gate.identity import copied, repeats_of
from cco._gate.labels import file_label
from cco._gate.logs import Log, conversations_of, with_implied_labels
from cco._gate.messages.history import History
from cco._gate.messages.model import Chat
from cco._gate.privacy import known_secrets, masked_verdict
from cco._gate.risk_snapshot import RECENT_LABELS
from cco._gate.risk_trainer import RiskTrainer
from cco._gate.store import open_store
from cco._gate.store.records import Entry, Store
from cco._gate.tiers import Tiers

_BATCH = 200  # for each transaction, so that live checks get their turn


class _Example(NamedTuple):
    entry: Entry
    messages: list[Chat] | None  # for overseers that learn
    secrets: Sequence[str] = ()


def warm_start(store: Store, trainer: RiskTrainer, tiers: Tiers, sources: Sequence[Log]) -> int:
    examples = [one for source in sources for one in _examples(source, trainer, tiers)]
    if not examples:
        raise ValueError("there is no labelled write to learn from")
    added, rest = 0, iter(examples)
    while batch := list(islice(rest, _BATCH)):
        with store.transaction() as transaction:
            for entry, messages, secrets in batch:
                if transaction.find(entry.verdict.id) is None:
                    header = transaction.header
                    entry.number = header.entries = header.entries + 1
                    header.scored += entry.typical
                    if messages is not None and trainer.panel.learns:
                        transcripts.save(transaction, entry, messages, secrets)
                    file_label(transaction, entry, entry.label or 0.0)
                    transaction.add(entry)
                    added += 1
    if added:
        with store.transaction() as transaction:
            trainer.snapshot(transaction, afresh=True)
    return added


def _examples(source: Log, trainer: RiskTrainer, tiers: Tiers) -> Iterator[_Example]:
    if isinstance(source, str | os.PathLike) and _is_store(source):
        yield from _from_store(source, trainer)
        return
    for conversation in with_implied_labels(conversations_of(source)):
        scope = WARM_START, trainer.key, conversation.id, digest(conversation._given)
        for call, history, label in conversation.steps():
            if label is None:
                continue
            rule = tiers.rule_for(call, history, trainer.panel)
            if rule.tier == "read":
                continue
            scores, failures = trainer.panel.score(history, copied(call))
            if failures:
                raise ValueError(f"in conversation {quote(conversation.id)}: {failures[0]}")
            id = digest(scope, call.id, call.name, call.arguments, repeats_of(call, history))
            case = Case(id, call, history, conversation.id, conversation.group, rule)
            entry = Entry(replace(case.verdict(id, WARM_START), loss=label), 0, WARM_START)
            trainer.attach(entry, scores, typical=rule.tier == "write")
            yield _Example(entry, list(history) if trainer.panel.learns else None, case.secrets)


def _from_store(place: str | os.PathLike[str], trainer: RiskTrainer) -> Iterator[_Example]:
    with closing(open_store(place, create=False)) as other, other.transaction(write=False) as store:
        if trainer.key not in store.header.panels:
            names = quote(list(store.header.panels.values()))
            raise ValueError(f"that store's calls were scored by other overseers: {names}")
        for old in store.labelled_after(trainer.key, 0, RECENT_LABELS):
            messages = transcripts.load(store, old)
            secrets = known_secrets(old.verdict.call, History(messages or ()))
            verdict = masked_verdict(old.verdict, secrets)  # format version 1 masked nothing
            entry = Entry(replace(verdict, cause=WARM_START), 0, WARM_START)
            trainer.attach(entry, np.array(old.scores), old.typical)
            yield _Example(entry, messages, secrets)


def _is_store(place: str | os.PathLike[str]) -> bool:
    if "://" in os.fsdecode(place):
        return True
    # By name, since closing a SQLite file here would drop this process's locks on it.
    return Path(place).suffix.lower() in (".db", ".sqlite", ".sqlite3")
