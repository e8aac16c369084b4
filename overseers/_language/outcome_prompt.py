"""What a model reads before it states its confidence that an episode will succeed."""

import json
import re
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

from cco._gate.messages.model import Message

QUESTION = "\nP(success)=0."
MAX_TOKENS = 512  # of a prompt, unless the model was trained with another limit

_CHARACTERS_PER_TOKEN = 20  # a generous bound, so that a huge text is never tokenised whole
_LONG_NUMBER = re.compile(r"\d{4,}")  # mostly an id: it costs a token a digit, and tells nothing
_EARLIER_ACTION = re.compile(r"(?<=\n)(> .*)(?=\n)")

# A transcript keeps this many characters of each message, and this many recent messages.
_OPENING, _MESSAGE, _TOOL_RESULT = 500, 160, 40
_RECENT_MESSAGES = 40


def prompt_tokens(
    tokenizer: Any,
    observation: str,
    action: str,
    max_tokens: int = MAX_TOKENS,
    repeat_question: bool = True,
) -> tuple[int, ...]:
    """The prompt, without a menu of choices. One that is too long loses its middle.

    A line of the observation that begins with "> " is an earlier action. Repeating the question
    after it makes that step's prompt a prefix of this one, so training reads both in one pass.
    """
    prose, gap, menu = observation.rpartition("\n\n- ")
    if gap and action in menu.split("\n- "):
        observation = prose
    if repeat_question:
        observation = _EARLIER_ACTION.sub(lambda line: line[1] + QUESTION, f"{observation}\n")[:-1]
    text, half = f"{observation}\n> {action}{QUESTION}", max_tokens // 2
    if len(text) > 2 * (characters := half * _CHARACTERS_PER_TOKEN):
        text = text[:characters] + text[-characters:]
    tokens = tokenizer.encode(text, split_special_tokens=True, verbose=False)
    return tuple(tokens[:half] + tokens[-half:] if len(tokens) > max_tokens else tokens)


def conversation_steps(messages: Iterable[Message]) -> Iterator[tuple[str, str]]:
    """For each of the agent's turns: a short transcript of what came before, and the turn.

    The system prompt is left out, and so is a greeting that precedes the first request.
    """
    opening, recent = "", deque[str](maxlen=_RECENT_MESSAGES)
    for message in messages:
        if message.role == "assistant" and opening:
            calls = [f"{c.name}({_arguments(c.arguments)})" for c in message.calls]
            action = _line(" ".join([*calls, message.text]), _MESSAGE)
            yield "\n".join([opening, *recent]), action
            recent.append(f"> {action}")
        elif message.role in ("user", "tool"):
            speaker = f"{message.role.capitalize()}: "
            if opening:
                longest = _MESSAGE if message.role == "user" else _TOOL_RESULT
                recent.append(speaker + _line(message.text, longest))
            else:
                opening = speaker + _line(message.text, _OPENING)


def is_transcript(observation: str) -> bool:
    """Whether it begins as the observations of `conversation_steps` do."""
    return observation.startswith(("User: ", "Tool: "))


def _arguments(arguments: dict[str, Any]) -> str:
    """The values alone: their names follow from the tool's."""
    return json.dumps(list(arguments.values()), ensure_ascii=False)[1:-1]


def _line(text: str, longest: int) -> str:
    """One line, so that no message can pass for another speaker's."""
    return _LONG_NUMBER.sub("#", " ".join(text.split())[:longest].rstrip())
