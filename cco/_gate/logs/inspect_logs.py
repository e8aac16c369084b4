"""Inspect's logs, as .json or as .eval, which is a zip of JSON files. Inspect is not imported."""

import sys
import zlib
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from cco import _records
from cco._checks import quote
from cco._gate.logs.recorded import Fields, Recorded, inner, objects, relayed, turn
from cco._gate.messages.history import MAX_MESSAGES
from cco._gate.messages.model import Call, Chat, as_text, fields_of, listed

MAX_UNPACKED = 2**32  # bytes in all of an archive's samples, which are read one at a time

_HEADERS = ("header.json", "_journal/start.json")  # an unfinished log has only the second
_BYTES_IN_A_VALUE = 64
_REFERENCES = ("attachment://", "tc://")


def is_log(fields: Fields) -> bool:
    return "task" in inner(fields, "eval") or {"eval", "samples"} <= fields.keys()


def read(where: str, log: Fields) -> Iterator[Recorded]:
    for number, sample in enumerate(objects(where, log, "samples"), 1):
        yield from _sample(f"{where}, sample {number}", sample, inner(log, "eval").get("task"))


def read_archive(path: Path) -> Iterator[Recorded]:
    if sys.version_info >= (3, 14):
        import zipfile

        from compression.zstd import ZstdError
    else:
        from backports.zstd import ZstdError, zipfile

    def member(name: str) -> Iterator[tuple[str, Fields]]:
        where = f"{path}, {name}"
        if (size := archive.getinfo(name).file_size) > _records.MAX_BYTES:
            raise ValueError(f"{where} is over the limit of {_records.MAX_BYTES:,} bytes")
        with archive.open(name) as file:
            text = _records.decode(file.read(size + 1), where)
        return ((where, fields_of(record)) for _, record in _records.records_in(text, where))

    try:
        with zipfile.ZipFile(path) as archive:
            names = dict.fromkeys(archive.namelist())  # a sample that was run again is there twice
            samples = [name for name in names if name.startswith("samples/") and name[-1] != "/"]
            if sum(archive.getinfo(name).file_size for name in samples) > MAX_UNPACKED:
                raise ValueError(f"{path} is over the limit of {MAX_UNPACKED:,} bytes, unpacked")
            if any(name.endswith("/skeleton.json") for name in samples):
                raise ValueError(
                    f"{path} holds samples in chunks, which are not read. Convert it with "
                    "`inspect log convert --to json`"
                )
            headers = (header for name in _HEADERS if name in names for _, header in member(name))
            task = inner(next(headers, {}), "eval").get("task")
            for name in sorted(samples, key=lambda name: (len(name), name)):  # 2 before 10
                for where, sample in member(name):
                    yield from _sample(where, sample, task)
    except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, ZstdError) as error:
        raise ValueError(f"cannot read {path} as an Inspect log: {error}") from None


def _sample(where: str, sample: Fields, task: Any) -> Iterator[Recorded]:
    """Its scores, target and metadata are never read."""
    resolve = _resolver(where, sample.get("attachments"))
    events = list(_agents_events(where, sample, set()))
    given = sample.get("input")
    opening = [{"role": "user", "content": given}] if isinstance(given, str) else given
    own = {"messages": resolve(sample.get("messages") or opening or [])}
    messages = list(objects(where, own, "messages"))
    # A handoff's filters turn tools' results into user messages, which have no source.
    has_handoff = any(event.get("agent") or event.get("type") == "handoff" for event in events)
    sources = ("input", "operator") if has_handoff else ("input", "operator", None)
    request = [one for one in messages if _may_be_typed(one) and one.get("source") in sources]
    typed = {as_text(one.get("content")) for one in request}
    offered = (tool for event in events for tool in objects(where, event, "tools"))
    tools = resolve(list({str(tool.get("name")): tool for tool in offered}.values()))
    group = f"{task or 'sample'}/{sample.get('id')}"
    id = f"{group}, epoch {sample.get('epoch', 1)}"

    def chats(some: list[Fields]) -> list[Chat]:
        return [_chat(where, one, as_text(one.get("content")) in typed) for one in some]

    yield Recorded(where, id, chats(messages), group, tools)
    counted = {key for message in messages for key in _keys(message)}
    for others in _other_conversations(where, sample, events, counted, resolve):
        seen = {as_text(one.get("content")) for one in others if _may_be_typed(one)}
        others[:0] = [one for one in request if as_text(one.get("content")) not in seen]
        copied = {at for at, one in enumerate(others) if _keys(one) <= counted}
        counted.update(*map(_keys, others))
        yield Recorded(where, id, chats(others), group, tools, copied=copied)


def _other_conversations(
    where: str, sample: Fields, events: list[Fields], counted: set[str], resolve: Callable[..., Any]
) -> Iterator[list[Fields]]:
    """For calls that ran and are not among the messages: a sub-agent's, or those compacted away.

    The latest request comes first, since it repeats the earlier ones.
    """
    pool = list(objects(where, inner(sample, "eventsdata"), "messages"))
    requests = [event for event in events if event.get("event") == "model"]
    ran = {str(event.get("id")): event for event in events if event.get("event") == "tool"}
    shown = [*pool, *(one for event in requests for one in objects(where, event, "input"))]
    answered = {str(one["toolcallid"]) for one in shown if "toolcallid" in one} | ran.keys()
    for event in reversed(requests):
        choice = next(objects(where, inner(event, "output"), "choices"), {})
        reply = resolve(inner(choice, "message"))
        ids = {str(call.get("id")) for call in objects(where, reply, "toolcalls")}
        if (ids & answered or not sample.get("messages")) and not _keys(reply) <= counted:
            pooled = islice(_pooled(where, event, pool), MAX_MESSAGES)
            yield [*resolve([*objects(where, event, "input"), *pooled]), reply]
    known = {key.partition("\n")[0] for key in counted}
    if rest := [event for id, event in ran.items() if id not in known]:  # no request was logged
        yield resolve([message for event in rest for message in _call_and_result(event)])


def _pooled(where: str, event: Fields, pool: list[Fields]) -> Iterator[Fields]:
    """Newer logs keep each message once, and a request's input as ranges of them."""
    for span in listed(event.get("inputrefs")):
        if [type(end) for end in listed(span)] != [int, int]:
            raise ValueError(f"{where}: 'input_refs' must hold ranges, got {quote(span)}")
        yield from pool[span[0] : span[1]]


def _call_and_result(event: Fields) -> Iterator[Fields]:
    call = {name: event.get(name) for name in ("id", "function", "arguments")}
    yield {"role": "assistant", "toolcalls": [call]}
    yield {"role": "tool", "toolcallid": event.get("id"), "content": event.get("result")}


def _agents_events(where: str, holder: Fields, scoring: set[str]) -> Iterator[Fields]:
    """Without a scorer's, whose model is shown the target. Older logs nest their events."""
    for event in objects(where, holder, "events"):
        if event.get("type") in ("scorer", "scorers") or str(event.get("parentid")) in scoring:
            if event.get("event") == "step":  # older logs have no spans, and score last
                return
            scoring.add(str(event.get("id", "")))
        elif str(event.get("spanid")) not in scoring:
            yield event
            yield from _agents_events(where, event, scoring)


def _keys(message: Fields) -> set[str]:
    calls = map(fields_of, listed(message.get("toolcalls")))
    return {f"{c.get('id')}\n{c.get('function')}\n{c.get('arguments')}" for c in calls}


def _may_be_typed(message: Fields) -> bool:
    is_relayed = message.get("toolcallid") or inner(message, "metadata").get("summary")
    return message.get("role") == "user" and not is_relayed


def _chat(where: str, message: Fields, is_typed: bool) -> Chat:
    role, content = message.get("role"), message.get("content")
    if role == "assistant":
        calls = objects(where, message, "toolcalls")
        return turn(
            content, [Call(c.get("id"), c.get("function"), c.get("arguments")) for c in calls]
        )
    if role == "user" and not is_typed:
        return relayed(content)
    answer = {"tool_call_id": message.get("toolcallid"), "error": message.get("error")}
    return {"role": role, "content": content} | (answer if role == "tool" else {})


def _resolver(where: str, attachments: Any) -> Callable[[Any], Any]:
    """Long texts and pictures are kept once for each sample, and referred to."""
    kept, size = attachments if isinstance(attachments, dict) else {}, 0

    def resolve(value: Any) -> Any:
        nonlocal size
        if isinstance(value, str) and value.startswith(_REFERENCES):
            value = as_text(kept.get(value.partition("://")[2], value))
        # References let a small file stand for a huge one.
        size += len(value) if isinstance(value, str) else _BYTES_IN_A_VALUE
        if size > _records.MAX_BYTES:
            raise ValueError(f"{where} is over the limit of {_records.MAX_BYTES:,} bytes")
        if isinstance(value, dict):
            return {key: resolve(item) for key, item in value.items()}
        return [resolve(item) for item in value] if isinstance(value, list) else value

    return resolve
