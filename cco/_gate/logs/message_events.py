"""A coding tool's transcript in which events hold Anthropic's messages, as Claude Code writes it.

Each event names its parent. Rewinding a session starts a branch, and a sub-agent a side chain.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from cco._gate.logs.prompts import prompt
from cco._gate.logs.recorded import Fields, Recorded, inner, relayed, word
from cco._gate.messages.model import Chat, fields_of, listed

MAX_COPIED = 2_000_000  # messages that a file's branches may repeat

_LINKS = frozenset({"uuid", "leafuuid", "sessionid", "messageid"})
_SAID = ("message", "messages", "role", "parts")
_NOT_TYPED = ("ismeta", "iscompactsummary", "sourcetooluseid", "tooluseresult", "issynthetic")


@dataclass
class _Thread:
    session: str
    agent: str | None  # a sub-agent's
    messages: list[Chat] = field(default_factory=list)
    copied: int = 0
    starts: list[int] = field(default_factory=list)  # where each prompt and each reply begins
    reply: Any = None  # the id of the latest, which comes as an event for each block
    calls: set[str] = field(default_factory=set)  # the ids of that reply's calls
    has_calls: bool = False


def is_transcript(events: list[Fields]) -> bool:
    return "messages" not in events[0] and any(map(_role, events))


def is_bookkeeping(event: Fields) -> bool:
    """A session in which nothing was said still leaves a file of these."""
    return "type" in event and event.keys().isdisjoint(_SAID) and not _LINKS.isdisjoint(event)


def read(
    path: str, events: list[Fields], name: str, requests: dict[str, list[Chat]]
) -> Iterator[Recorded]:
    """`requests` keeps each session's prompts, for sub-agents that have files of their own."""
    threads = _threads(path, events, name, requests)
    active = {thread.session for thread in threads if thread.has_calls}
    for thread in threads:
        if thread.messages and (thread.has_calls or thread.session not in active):
            id = thread.session if thread.agent is None else f"{thread.session}/{thread.agent}"
            yield Recorded(path, id, thread.messages, thread.session, copied=range(thread.copied))


def _threads(
    path: str, events: list[Fields], name: str, requests: dict[str, list[Chat]]
) -> list[_Thread]:
    threads: list[_Thread] = []
    latest: dict[tuple[str, str | None], _Thread] = {}
    after: dict[str, tuple[_Thread, int]] = {}  # each event's thread, and its length by then
    copied = 0
    for event in _without_repeats(events):
        session, agent = str(event.get("sessionid", name)), _agent(event)
        parent = after.get(str(event.get("parentuuid", event.get("logicalparentuuid", ""))))
        is_prompt = _is_prompt(event)
        if parent and parent[0].agent == agent:
            thread, length = parent
        elif (last := latest.get((session, agent))) and not (is_prompt and _is_root(event)):
            thread, length = last, len(last.messages)
        else:
            request = [] if agent is None else _before(event, requests.get(session, []))
            thread, length = _Thread(session, agent, request), len(request)
            threads.append(thread)
            copied += length
        begins = is_prompt or (_role(event) == "assistant" and not _continues(event, thread))
        if begins and thread.starts and length <= thread.starts[-1]:
            threads.append(thread := _branch(thread, length))
            copied += thread.copied
        if copied > MAX_COPIED:
            raise ValueError(f"{path}: its branches repeat over {MAX_COPIED:,} messages, the limit")
        before = len(thread.messages)
        thread.starts += [before] if begins else []
        _add(event, thread)
        if _role(event) or len(thread.messages) > before:
            length, latest[session, agent] = len(thread.messages), thread
        latest.setdefault((session, agent), thread)
        if "uuid" in event:
            after[str(event["uuid"])] = thread, length
        typed = [one for one in thread.messages[before:] if is_prompt and one["role"] == "user"]
        requests.setdefault(session, []).extend(one | _time(event) for one in typed)
    return threads


def _add(event: Fields, thread: _Thread) -> None:
    message, attachment = inner(event, "message"), inner(event, "attachment")
    content = message.get("content")
    if _role(event) == "assistant":
        _add_reply(event, thread)
    elif _role(event) == "user":
        results = [block for block in listed(content) if _is_result(block)]
        rest = [block for block in listed(content) if not _is_result(block)]
        thread.messages += [{"role": "user", "content": results}] if results else []
        is_typed = not results and thread.agent is None and _is_from_a_person(event)
        thread.messages += prompt(rest) if is_typed else map(relayed, [rest] if rest else [])
    elif attachment.get("commandmode") == "prompt" and thread.agent is None:  # typed mid-turn
        thread.messages += prompt(attachment.get("prompt"))
    elif attachment.get("type") == "file":
        thread.messages.append(relayed(attachment.get("content")))
    elif message.get("role") == "system":
        thread.messages.append({"role": "system", "content": content})
    elif "role" in message:  # so that it is refused, and not passed over
        thread.messages.append(event["message"])


def _add_reply(event: Fields, thread: _Thread) -> None:
    message = inner(event, "message")
    if not (continues := _continues(event, thread)):
        thread.reply, thread.calls = message.get("id"), set()
    if not continues or thread.messages[-1]["role"] != "assistant":
        thread.messages.append({"role": "assistant", "content": []})
    reply = thread.messages[-1]
    for block in listed(message.get("content")):
        is_call = str(fields_of(block).get("type")).endswith(("tool_use", "toolCall"))
        if is_call and repr(block) in thread.calls:  # a stream may give a block again
            continue
        reply["content"].append(block)
        thread.calls |= {repr(block)} if is_call else set()
    if calls := listed(message.get("toolcalls")):
        reply["tool_calls"] = [*reply.get("tool_calls", ()), *calls]
    thread.has_calls |= bool(thread.calls or calls)


def _branch(thread: _Thread, length: int) -> _Thread:
    """It keeps all the results of the reply that it goes back to."""
    end = next(start for start in thread.starts if start >= length)
    return _Thread(thread.session, thread.agent, thread.messages[:end], end)


def _without_repeats(events: Iterable[Fields]) -> Iterator[Fields]:
    """A resumed or compacted session may write earlier events again."""
    seen: dict[tuple[str, str], Any] = {}
    for event in events:
        key = str(event.get("sessionid")), str(event.get("uuid"))
        content = inner(event, "message").get("content")
        if "uuid" not in event or key not in seen or seen[key] != content:
            seen[key] = content
            yield event


def _before(event: Fields, request: list[Chat]) -> list[Chat]:
    now = _time(event)["timestamp"]
    return [one for one in request if one["timestamp"] <= now]


def _time(event: Fields) -> dict[str, str]:
    return {"timestamp": str(event.get("timestamp", ""))}


def _role(event: Fields) -> str | None:
    message = inner(event, "message")
    role = word(message.get("role", event.get("type", event.get("role"))))
    return role if "content" in message and role in ("user", "assistant") else None


def _agent(event: Fields) -> str | None:
    if event.get("issidechain") or (_role(event) and "parenttooluseid" in event):
        return str(event.get("agentid", event.get("parenttooluseid", "sub-agent")))
    return None


def _is_root(event: Fields) -> bool:
    """A parent that is null is no field, so the format that has parents is told by another."""
    return "issidechain" in event and "parentuuid" not in event


def _continues(event: Fields, thread: _Thread) -> bool:
    return thread.reply is not None and inner(event, "message").get("id") == thread.reply


def _is_result(block: Any) -> bool:
    return str(fields_of(block).get("type")).endswith("tool_result")


def _is_prompt(event: Fields) -> bool:
    content = listed(inner(event, "message").get("content"))
    is_text = _role(event) == "user" and not any(map(_is_result, content))
    return is_text and _is_from_a_person(event)


def _is_from_a_person(event: Fields) -> bool:
    origin = inner(event, "origin").get("kind", "human")
    return origin == "human" and not any(event.get(mark) for mark in _NOT_TYPED)
