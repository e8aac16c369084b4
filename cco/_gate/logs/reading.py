"""From paths and records to conversations: which reader takes what."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from cco import _records
from cco._checks import printable, quote
from cco._gate.logs import (
    agentdojo,
    atif,
    folders,
    inspect_logs,
    message_events,
    others,
    response_events,
    swe_agent,
    tau,
)
from cco._gate.logs.conversation import Conversation, conversation_of, from_trial, named
from cco._gate.logs.label_tables import with_labels_from
from cco._gate.logs.recorded import Recorded
from cco._gate.messages.langchain import from_langchain
from cco._gate.messages.model import Chat, fields_of
from cco._gate.messages.requests import definitions_in, messages_in, system_prompt_in

_CONVERSATION_IDS = ("conversationid", "sessionid", "threadid", "chatid", "traceid", "episode")
_HOLDERS = frozenset({"messages", "contents", "traj", "history", "role"})
_SHORTEST_UNIQUE_ID = 24  # a provider's ids are longer; `call_1` says nothing across sessions
_MOST_NAMED = 8

AnyPath: TypeAlias = str | os.PathLike[str]
Log: TypeAlias = "AnyPath | Iterable[AnyPath | Conversation | Mapping[str, Any]]"
_Records = list[tuple[str, dict[str, Any]]]


def read_log(*paths: AnyPath, labels: AnyPath | None = None) -> list[Conversation]:
    """Read logs of conversations, in any of the formats in docs/reference/logs.md.

    A folder is searched at any depth for `.json`, `.jsonl`, `.ndjson` and `.traj` files, gzipped or
    not, and for `.eval` files. Other files, hidden ones, `node_modules`, `tool-results` and JSON
    without a conversation are skipped with a warning. To read one of those, pass its own path.

    Args:
        *paths: Files or folders.
        labels: A table that labels the calls, such as the `calls.csv` of `cco gate`, filled in.

    Raises:
        ValueError: If a log is damaged or in an unsupported format. It names the file and line.
    """
    return conversations_of(paths, labels)


def conversations_of(log: Log, labels: AnyPath | None = None) -> list[Conversation]:
    """From a path, or from any number of paths, conversations and records in the log's format."""
    conversations, notes = read_with_notes(log, labels)
    for note in notes:
        warnings.warn(printable(note), stacklevel=3)
    return conversations


def read_with_notes(log: Log, labels: AnyPath | None) -> tuple[list[Conversation], list[str]]:
    if isinstance(log, str | os.PathLike | Conversation | Mapping):
        log = [log]
    if isinstance(log, bytes) or not isinstance(log, Iterable):
        raise ValueError(f"a log must be a path or a list of conversations, got {quote(log)}")
    reader, found = _Reader(None if labels is None else Path(labels)), list[Conversation]()
    for number, item in enumerate(log, 1):
        if isinstance(item, Conversation):
            found.append(item)
        elif isinstance(item, str | os.PathLike):
            found += reader.given(Path(item))
        elif isinstance(item, Mapping):
            found += reader.record(f"conversation {number}", dict(item), "")
        else:
            raise ValueError(f"expected a path or a conversation, got {quote(item)}")
    if labels is not None:
        found = reader.labelled(Path(labels), found)
    return named(found), reader.notes()


class _Reader:
    """Remembers what one reading has met, so that nothing counts twice or goes unmentioned."""

    def __init__(self, labels: Path | None) -> None:
        self._labels = labels  # a table that was given, in place of those beside the logs
        self._tables: set[str] = set()
        self._visited: set[str] = set()
        self._passed: list[Path] = []
        self._cut: list[Path] = []
        self._notes: list[str] = []
        self._requests: dict[str, list[Chat]] = {}
        self._call_ids: set[str] = set()
        self._repeats = 0

    def given(self, path: Path) -> list[Conversation]:
        is_new, passed = os.path.realpath(path) not in self._visited, len(self._passed)
        try:
            found = self._path(path) if is_new else []
        except RecursionError:
            raise ValueError(f"{path} is nested too deeply") from None
        if is_new and not found and path.is_dir():
            rest = f", only {_some(self._passed[passed:])}" if self._passed[passed:] else ""
            raise ValueError(f"{path} holds no log of a conversation{rest}")
        if not path.is_dir():
            self._passed += folders.tables_for(path.parent)  # which may be for other logs too
        return found

    def record(self, where: str, record: dict[str, Any], name: str) -> Iterator[Conversation]:
        if not all(isinstance(key, str) for key in record):
            raise ValueError(f"{where}: keys must be strings, got {quote(list(record))}")
        if (trials := tau.trials_in(where, record)) is not None:
            return map(from_trial, trials)
        fields = fields_of(record)
        if agentdojo.is_run(fields):
            found = agentdojo.read(where, fields)
        elif swe_agent.is_mini(fields):
            found = swe_agent.read_mini(where, fields, name)
        elif "messages" in fields:
            return iter([_plain(where, record)])
        elif swe_agent.is_trajectory(fields):
            found = swe_agent.read(where, fields, name)
        elif atif.is_trajectory(fields):
            found = atif.read(where, fields, name, self._notes)
        elif inspect_logs.is_log(fields):
            found = inspect_logs.read(where, fields)
        else:
            return iter([_plain(where, record)])
        return map(conversation_of, found)

    def labelled(self, table: Path, conversations: list[Conversation]) -> list[Conversation]:
        self._tables.add(os.path.realpath(table))
        return with_labels_from(table, conversations, self._notes)

    def notes(self) -> list[str]:
        notes = self._notes[:_MOST_NAMED]
        if rest := self._notes[_MOST_NAMED:]:
            notes.append(f"There are {len(rest):,} more notes like these.")
        unused = [path for path in self._passed if os.path.realpath(path) not in self._tables]
        tables = [path for path in unused if path.suffix.lower() in (".csv", ".tsv", ".xlsx")]
        if tables and not self._labels:
            notes.append(f"Not read for labels (see --labels, or labels=): {_some(tables)}.")
        if unused := sorted(set(unused) - set(tables)):
            notes.append(f"Passed over, as they do not seem to be logs: {_some(unused)}.")
        if self._cut:
            notes.append(f"The last line is cut short, and was left out: {_some(self._cut)}.")
        if self._repeats:
            notes.append(f"Calls that several transcripts hold, counted once: {self._repeats:,}.")
        return notes

    def _path(self, path: Path) -> list[Conversation]:
        self._visited.add(os.path.realpath(path))
        if len(self._visited) > folders.MAX_FILES:
            raise ValueError(f"the logs are over the limit of {folders.MAX_FILES:,} files")
        found = self._folder(path) if path.is_dir() else list(self._file(path))
        if not found:
            self._passed += [] if path.is_dir() else [path]
        elif not self._labels:
            for table in folders.tables_for(path):
                found = self.labelled(table, found)
        return found

    def _folder(self, folder: Path) -> list[Conversation]:
        found: list[Conversation] = []
        paths, rest = folders.contents(folder)
        self._passed += rest
        for path in paths:
            try:
                found += [] if os.path.realpath(path) in self._visited else self._path(path)
            except (others.NotALogError, _records.NoRecordsError):
                self._passed.append(path)
        return found

    def _file(self, path: Path) -> Iterator[Conversation]:
        if path.suffix.lower() == ".eval":
            yield from map(conversation_of, inspect_logs.read_archive(path))
            return
        records, name = self._records(path), folders.stem(path)
        events = [fields_of(record) for _, record in records]
        if events and _is_transcript(events):
            yield from self._transcript(path, records)
        elif not all(map(message_events.is_bookkeeping, events)):
            for number, (where, record) in enumerate(_whole_records(path, records, name)):
                try:
                    yield from self.record(where, record, name)
                except others.NotALogError as error:  # a stray file has no conversation at all
                    is_log = number > 0 or any(_HOLDERS & one.keys() for one in events)
                    raise ValueError(error) if is_log else error from None

    def _records(self, path: Path) -> _Records:
        data = _records.read_bytes(path, _records.MAX_BYTES)
        try:
            return list(_records.records_in(_records.decode(data, path), path))
        except ValueError as error:
            with suppress(ValueError):  # a tool that is still running may be in mid-line
                whole = _records.decode(data.rstrip().rpartition(b"\n")[0], path)
                records = list(_records.records_in(whole, path))
                if records and _is_transcript([fields_of(record) for _, record in records]):
                    self._cut.append(path)
                    return records
            raise others.refusal_of_file(path, data) or error from None

    def _transcript(self, path: Path, records: _Records) -> Iterator[Conversation]:
        given, name = [record for _, record in records], folders.stem(path)
        events = [fields_of(record) for record in given]
        for (where, _), event in zip(records, events, strict=True):
            if "messages" in event and "type" not in event:
                raise ValueError(f"{where} is a conversation among events; give it its own file")
        if response_events.is_transcript(events):
            found = response_events.read(str(path), given, name, self._requests)
        else:
            found = message_events.read(str(path), events, name, self._requests)
        return map(self._without_repeats, map(conversation_of, found))

    def _without_repeats(self, conversation: Conversation) -> Conversation:
        """A session that was resumed or forked begins with a copy of the earlier one."""
        calls = conversation._calls
        new = tuple(entry for entry in calls if entry[1].id not in self._call_ids)
        self._call_ids.update(call.id for _, call, _ in new if len(call.id) >= _SHORTEST_UNIQUE_ID)
        self._repeats += len(calls) - len(new)
        return replace(conversation, _calls=new)


def _is_transcript(events: list[dict[str, Any]]) -> bool:
    return response_events.is_transcript(events) or message_events.is_transcript(events)


def _plain(where: str, record: dict[str, Any]) -> Conversation:
    """A record in this package's own format, or a request to any provider."""
    fields, system = fields_of(record), system_prompt_in(record)
    if (messages := messages_in(where, record)) is None or others.has_other_messages(fields):
        raise others.refusal(where, record)
    others.check_reply_is_among(where, fields, messages)
    if system:
        where, messages = f"{where} (whose system prompt counts as message 1)", [system, *messages]
    id, group, labels = fields.get("id"), fields.get("group"), fields.get("labels")
    recorded = Recorded(where, id, messages, group, definitions_in(record), labels)
    return conversation_of(recorded._replace(success=fields.get("success")))


def _whole_records(path: Path, records: _Records, name: str) -> Iterator[tuple[str, Any]]:
    """A file, or an array, that starts with a message is one conversation."""
    arrays: list[_Records] = []
    for where, record in records:
        if not arrays or where.endswith(", record 1"):
            arrays.append([])
        arrays[-1].append((where, record))
    for array in arrays:
        if not _is_message(array[0][1]):
            yield from array
            continue
        rows = [fields_of(message) for _, message in array]
        for id in _CONVERSATION_IDS:
            if len({str(row[id]) for row in rows if id in row}) > 1:
                raise ValueError(
                    f"{path} lists the messages of several conversations. Give each conversation "
                    "a record of its own, with its 'messages'"
                )
        own = {"id": name} if len(arrays) == 1 else {}
        yield str(path), own | {"messages": [message for _, message in array]}


def _is_message(record: dict[str, Any]) -> bool:
    names = fields_of(from_langchain(record) or record).keys()
    return "role" in names and names.isdisjoint(("messages", "contents", "input", "traj"))


def _some(paths: list[Path]) -> str:
    names = list(dict.fromkeys(map(str, paths)))
    rest = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + rest
