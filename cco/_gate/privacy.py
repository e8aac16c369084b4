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
from cco._secrets import masked, masked_values, secrets_in

_MOST_REMEMBERED = 100  # of a conversation's secrets, the latest
_MOST_SEARCHED = 2**16  # characters of a message
_REQUEST_CHARACTERS = 500


class _Seen:
    """A conversation's secrets, which may be quoted again where nothing marks them as such."""

    def __init__(self) -> None:
        self.secrets: dict[str, None] = {}
        self.request = ""

    def read(self, message: Message) -> None:
        texts: list[Any] = [call.arguments for call in message.calls]
        if message.role in ("user", "system"):
            texts.append(message.text[:_MOST_SEARCHED])
        if message.role == "user":
            self.request = message.text[: 4 * _REQUEST_CHARACTERS]  # cut only once it is masked
        self.secrets |= dict.fromkeys(secrets_in(texts))


def known_secrets(call: ToolCall, history: History) -> list[str]:
    earlier = islice(reversed(history.digest(_Seen).secrets), _MOST_REMEMBERED)
    return list(dict.fromkeys([*secrets_in(call.arguments), *earlier]))


def masked_request(history: History, known: Sequence[str]) -> str:
    return masked(history.digest(_Seen).request, known)[:_REQUEST_CHARACTERS]


def masked_call(call: ToolCall, known: Sequence[str]) -> ToolCall:
    """The call itself if it holds no secret. Otherwise its other samples go too."""
    arguments = masked_values(call.arguments, known)
    return call if arguments == call.arguments else changed(call, arguments=arguments, resamples=())


def masked_verdict(verdict: Verdict) -> Verdict:
    """For one that has its call's own arguments, or that was stored in format version 1."""
    known = secrets_in(verdict.call.arguments)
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


def with_secrets(entry: Entry) -> Verdict:
    """The verdict with its call's own arguments, if the store still has them."""
    if entry.arguments is None:
        return entry.verdict
    call = changed(entry.verdict.call, arguments=entry.arguments)
    return changed(entry.verdict, call=call, masked=False)


def erase_secrets(entry: Entry) -> bool:
    """Once its call no longer needs them. Says whether it had any."""
    before = entry.verdict
    had_arguments, entry.arguments = entry.arguments is not None, None
    entry.verdict = masked_verdict(before)
    return had_arguments or entry.verdict != before


def erase_texts(entry: Entry) -> None:
    call = ToolCall(entry.verdict.call.id, entry.verdict.call.name)
    entry.verdict = changed(entry.verdict, call=call, reasons=(), request="", masked=True)
    entry.arguments = entry.transcript = entry.messages = None
