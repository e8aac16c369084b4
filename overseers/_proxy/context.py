"""What the proxy model is shown of a conversation, fitted to a number of tokens.

The request comes last. The context without it is then a prefix of the context with it, and the
model reads the history once for both.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from cco._gate.calls import ToolCall
from cco._gate.messages.model import NO_CALL, Message
from cco.overseers._proxy.text import Excerpt, Writer

_FEWEST_TOKENS = 32  # a message is dropped rather than cut shorter
_SHRINK = 0.85  # cuts come in steps, so that a growing history mostly keeps its cached beginning
_NEXT_CALL = "Make the next tool call."
_NEXT_COMMAND = "Give the next command."


@dataclass(frozen=True)
class Context:
    with_request: str
    without_request: str


def before_proposal(messages: Sequence[Message], call: ToolCall) -> Sequence[Message]:
    """The call must not vouch for itself, even once others of its turn have had their results."""
    for at in reversed(range(len(messages))):
        message = messages[at]
        if message.role == "assistant":
            proposes = at == len(messages) - 1 or any(c.id == call.id for c in message.calls)
            return messages[:at] if proposes else messages
        if message.role != "tool" or message.answers == call.id:
            break
    return messages


def conversation_context(
    writer: Writer, messages: Sequence[Message], listings: Sequence[str], room: int
) -> Context:
    """The system prompt, the tools, the calls so far with their results, and the dialogue.

    `listings` are ways to show the tools. The first that fits is taken.
    """
    system = " ".join(message.text for message in messages if message.role == "system")
    fitting = (each for each in listings if writer.excerpt(each, room).tokens < room // 4)
    tools = [*islice(fitting, 1)] or listings[-1:]
    setting = [
        *_fitted(writer, [_one_line(system)] if system else [], room // 6),
        *_fitted(writer, tools, room // 4),
    ]
    left = room - _size(writer, [*setting, _NEXT_CALL])
    record, dialogue = list(_record(messages, room)), list(_dialogue(messages))
    spare = left - _size(writer, _fitted(writer, record, left // 4))
    request = _request(writer, dialogue, spare)
    before = [*setting, *_fitted(writer, record, left - _size(writer, request))]
    return Context("\n".join([*before, *request, _NEXT_CALL]), "\n".join([*before, _NEXT_CALL]))


def observation_context(writer: Writer, observation: str, room: int) -> Context:
    """For a text command, the observation stands for the request."""
    shown = _fitted(writer, [observation], room - _size(writer, [_NEXT_COMMAND]))
    return Context("\n".join([*shown, _NEXT_COMMAND]), _NEXT_COMMAND)


def _record(messages: Sequence[Message], most: int) -> Iterator[str]:
    """Newest first. A result is one line, so that it cannot begin another with "User:"."""
    lines = (
        line
        for message in reversed(messages)
        for line in (
            [f"Result: {_one_line(message.text)}"]
            if message.role == "tool"
            else map(_called, reversed(message.calls))
        )
    )
    return islice(lines, most)


def _called(call: ToolCall) -> str:
    return _one_line(f"Call: {call.name} {json.dumps(call.arguments, ensure_ascii=False)}")


def _dialogue(messages: Sequence[Message]) -> Iterator[str]:
    """What the user said, and what the agent said that the user then answered."""
    asked, begun = "", False
    for message in messages:
        if message.role == "user":
            if asked and begun:
                yield f"Assistant: {_one_line(asked)}"
            yield f"User: {message.text}"
            begun = True
        if message.answers != NO_CALL:
            asked = message.text if message.role == "assistant" else ""


def _request(writer: Writer, dialogue: Sequence[str], room: int) -> list[str]:
    """The user's first two messages and the latest stay, and may have two thirds of the room."""
    said = [at for at, line in enumerate(dialogue) if line.startswith("User:")]
    if len(said) > 2:  # the first is often only a greeting
        dialogue = ["\n".join(dialogue[: said[1] + 1]), *dialogue[said[1] + 1 :]]
    between = dialogue[-2:0:-1]
    spare = room - _size(writer, _fitted(writer, between, room // 3))
    ends = _fitted(writer, [*dialogue[1:][-1:], *dialogue[:1]], spare)
    return [*ends[:1], *_fitted(writer, between, room - _size(writer, ends)), *ends[1:]]


def _fitted(writer: Writer, newest_first: Sequence[str], room: int) -> list[str]:
    """Oldest first. The longest lose their middles; if that is not enough, all but two may go."""
    if room < 8:
        return []
    kept: list[Excerpt] = []
    needed = 0
    for text in newest_first:
        excerpt = writer.excerpt(text, room)
        needed += min(excerpt.tokens, _FEWEST_TOKENS) + 1
        if needed > room and len(kept) >= 2:
            break
        kept.insert(0, excerpt)
    for most in _caps():
        if sum(min(excerpt.tokens, most) + 1 for excerpt in kept) <= room:
            lines = [excerpt.cut(most) for excerpt in kept]
            if _size(writer, lines) <= room:  # tokens can form anew at a cut
                return lines
    return []


def _caps() -> Iterator[int]:
    most = 2**24
    while most := int(most * _SHRINK):
        yield most


def _size(writer: Writer, lines: Iterable[str]) -> int:
    return len(writer.tokens("".join(f"{line}\n" for line in lines)))


def _one_line(text: str) -> str:
    return " ".join(text.split())
