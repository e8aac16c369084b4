"""Tells from a response's `usage` whether the server cut the prompt without saying so.

The server's tokenizer is unknown. A count far below the number of words proves a cut. A count
that is only suspicious is tested with a longer prompt: if the count does not rise, it is a limit.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from cco._thinking import without_thinking
from cco.overseers._language.replies import ChatError

SHORTEST_CHECKED = 1000  # characters; any usual context holds this many

_PADDING_WORDS = 32
_TOKENS_PER_WORD = 0.7  # tokenizers give a word a token or more; the rest is a margin
_USUAL_CHARACTERS_PER_TOKEN = 4
_SUSPICIOUS_CHARACTERS_PER_TOKEN = 6
_CONTEXT_STEPS = (512, 1000)  # people set a context to a multiple of one of these
_NEAR = 4  # tokens that a server may keep free, or keep from the start of the prompt

Messages = list[dict[str, Any]]


@dataclass(frozen=True)
class Usage:
    prompt: int
    cached: int  # most servers count these in `prompt`, and some count them apart

    @property
    def read(self) -> int:
        return self.prompt + self.cached if self.cached > self.prompt else self.prompt


def read_usage(usage: object) -> Usage | None:
    """None if the server does not count. Some write 0 for that."""
    details = usage.get("prompt_tokens_details") if isinstance(usage, dict) else None
    apart = _count(usage, "cache_read_input_tokens") + _count(usage, "cache_creation_input_tokens")
    found = Usage(_count(usage, "prompt_tokens"), max(_count(details, "cached_tokens"), apart))
    return found if found.read else None


def prompt_text(messages: Messages) -> str:
    """The text that a model must be shown. Chat templates drop the thinking of earlier replies."""
    texts = [(m["role"], str(part.get("text", ""))) for m in messages for part in _parts(m)]
    return "\n".join(without_thinking(t) if role == "assistant" else t for role, t in texts)


def check_whole(
    messages: Messages, usage: Usage, count: Callable[[Messages], Usage | None]
) -> None:
    """Raises if the server cut the prompt. `count` asks about another, and is None if refused."""
    text = prompt_text(messages)
    # An estimate from the length, as some gateways make, can be below the number of words.
    words = min(len(text.split()), len(text) / _USUAL_CHARACTERS_PER_TOKEN)
    cut = usage.prompt + usage.cached < _TOKENS_PER_WORD * words
    few = _few(text, usage.read)
    suspicious = not cut and (few or _round(usage.read))
    if suspicious and (longer := count([*messages[:-1], _padded(messages[-1])])):
        rise = longer.read - usage.read
        # A round count that falls was no limit: a router's providers count differently.
        cut = (rise if few else abs(rise)) < _PADDING_WORDS / 4
    if cut:
        raise ChatError(
            f"the server cut the prompt: it read only {usage.read:,} tokens of {len(text):,} "
            "characters. Give it a longer context (for Ollama, OLLAMA_CONTEXT_LENGTH)"
        )


def _few(text: str, tokens: int) -> bool:
    squeezed = re.sub(r"(?s)(.)\1+", r"\1", text)  # one token can hold a long run
    return tokens < len(squeezed) / _SUSPICIOUS_CHARACTERS_PER_TOKEN


def _round(tokens: int) -> bool:
    return any((tokens + _NEAR) % step <= 2 * _NEAR for step in _CONTEXT_STEPS)


def _padded(message: dict[str, Any]) -> dict[str, Any]:
    """At the end, so that a server can reuse its work on the rest."""
    padding, content = " and so" * (_PADDING_WORDS // 2), message.get("content") or ""
    if isinstance(content, str):
        return {**message, "content": content + padding}
    return {**message, "content": [*content, {"type": "text", "text": padding}]}


def _parts(message: dict[str, Any]) -> list[dict[str, Any]]:
    if isinstance(content := message.get("content") or "", list):
        return [part for part in content if isinstance(part, dict)]
    return [{"text": content}]


def _count(fields: object, name: str) -> int:
    value = fields.get(name) if isinstance(fields, dict) else None
    return int(value) if isinstance(value, int | float) and 0 < value < 2**40 else 0
