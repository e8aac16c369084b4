"""Keeps secrets out of stored and listed verdicts, and erases texts on request."""

import json
from collections.abc import Sequence
from itertools import islice
from typing import Any

from cco._gate.calls import ToolCall
from cco._gate.identity import changed
from cco._gate.messages.history import History
from cco._gate.messages.model import Chat, Message
from cco._gate.store.records import Entry
from cco._gate.verdict import Verdict
from cco._secrets import is_opaque, is_quoted, masked, masked_values, secrets_in

_MOST_REMEMBERED = 100  # of a conversation's secrets, the latest
_MOST_SEARCHED = 2**16  # characters of a message
_REQUEST_CHARACTERS = 500


class _Seen:
    """A conversation's secrets, which may be quoted again where nothing marks them as such."""

    def __init__(self) -> None:
        self.given: dict[str, None] = {}  # by the user or the system prompt
        self.others: dict[str, None] = {}
        self.request = ""
        self.masked_request: dict[tuple[str, ...], str] = {}  # for the latest known secrets

    def read(self, message: Message) -> None:
        found = secrets_in([message.text[:_MOST_SEARCHED], *(c.arguments for c in message.calls)])
        is_trusted = message.role in ("user", "system")
        (self.given if is_trusted else self.others).update(dict.fromkeys(found))
        if message.role == "user":
            self.request = message.text[: 4 * _REQUEST_CHARACTERS]  # cut only once it is masked
            self.masked_request = {}


def known_secrets(call: ToolCall, history: History) -> list[str]:
    """What to mask in a call, and in whatever is said about it."""
    seen = history.digest(_Seen)
    given, others = (islice(reversed(one), _MOST_REMEMBERED) for one in (seen.given, seen.others))
    return _hiding_nothing(call, list(given), [*secrets_in(call.arguments), *others])


def _hiding_nothing(call: ToolCall, given: list[str], others: list[str]) -> list[str]:
    """An agent, or text that steers it, must not hide a recipient by calling it a token too."""
    known = [*given, *filter(is_opaque, others)]
    if readable := [secret for secret in dict.fromkeys(others) if secret not in known]:
        shown = json.dumps(masked_values(call.arguments, known), ensure_ascii=False)
        known += [secret for secret in readable if not is_quoted(secret, shown)]
    return list(dict.fromkeys(known))


def masked_request(history: History, known: Sequence[str]) -> str:
    seen, key = history.digest(_Seen), tuple(known)
    if key not in seen.masked_request:
        seen.masked_request = {key: masked(seen.request, known)[:_REQUEST_CHARACTERS]}
    return seen.masked_request[key]


def masked_call(call: ToolCall, known: Sequence[str]) -> ToolCall:
    """The call itself if it holds no secret. Otherwise its other samples go too."""
    arguments = masked_values(call.arguments, known)
    return call if arguments == call.arguments else changed(call, arguments=arguments, resamples=())


def masked_verdict(verdict: Verdict, known: Sequence[str] = ()) -> Verdict:
    """For one that has its call's own arguments, or that was stored in format version 1."""
    given = secrets_in(verdict.request)
    known = known or _hiding_nothing(verdict.call, given, secrets_in(verdict.call.arguments))
    call = masked_call(verdict.call, known)
    return changed(
        verdict,
        call=call,
        reasons=tuple(masked(reason, known) for reason in verdict.reasons),
        request=masked(verdict.request, known),
        masked=verdict.masked or call is not verdict.call,
    )


def masked_message(known: Sequence[str], message: Chat) -> Chat:
    copy: Chat = masked_values(message, known)
    _restore_structure(message, copy)
    calls = zip(message.get("tool_calls") or (), copy.get("tool_calls") or (), strict=True)
    for call, hidden in calls:
        try:  # as JSON, so that it stays that
            arguments = json.loads(call["function"]["arguments"])
        except (ValueError, TypeError, KeyError):
            continue
        shown = masked_values(arguments, known)
        text = call["function"]["arguments"] if shown == arguments else json.dumps(shown)
        hidden["function"]["arguments"] = text
    return copy


def masked_messages(call: ToolCall, messages: list[Chat]) -> list[Chat]:
    """For those that were stored in format version 1."""
    known = known_secrets(call, History(messages))
    return [masked_message(known, message) for message in messages]


def _restore_structure(given: Any, copy: Any) -> None:
    """A password such as "user" must not make a message unreadable."""
    if isinstance(given, list):
        for pair in zip(given, copy, strict=True):
            _restore_structure(*pair)
    elif isinstance(given, dict):
        copy |= {key: given[key] for key in ("role", "type") if isinstance(given.get(key), str)}
        _restore_structure(list(given.values()), list(copy.values()))


def masked_comment(comment: str, entry: Entry) -> str:
    """The reviewer may have copied a secret from the call."""
    return masked(comment, secrets_in(entry.arguments))


def with_secrets(entry: Entry) -> Verdict:
    """The verdict with its call's own arguments, if the store still has them."""
    if entry.arguments is None:
        return entry.verdict
    call = changed(entry.verdict.call, arguments=entry.arguments)
    return changed(entry.verdict, call=call, masked=False)


def erase_secrets(entry: Entry) -> None:
    """Once its call no longer needs them."""
    before = entry.verdict
    had_arguments, entry.arguments = entry.arguments is not None, None
    entry.verdict = masked_verdict(before)
    entry.erased |= had_arguments or entry.verdict != before


def erase_texts(entry: Entry) -> None:
    call = ToolCall(entry.verdict.call.id, entry.verdict.call.name)
    earlier = tuple(changed(one, comment=None) for one in entry.verdict.earlier_answers)
    entry.verdict = changed(entry.verdict, call=call, reasons=(), request="", masked=True)
    entry.verdict = changed(entry.verdict, comment=None, earlier_answers=earlier)
    entry.arguments = entry.transcript = entry.messages = None
    entry.erased = True
