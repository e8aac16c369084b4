"""What a chat model takes, returns and raises, and how a server's chat completion is read."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cco._checks import quote

Messages = Sequence[dict[str, Any]]

ALTERNATIVES = 11  # for each token: enough for the scores from 0 to 10

# Servers' words for a reply that the model itself ended. Any other, such as "error", cut it short.
_FINISHED = ("", "stop", "stop_sequence", "eos", "eos_token", "end_turn", "complete")
_FILTERED = ("content_filter", "content_filtered", "safety", "guardrail_intervened")


class ChatError(ValueError):
    """A chat model gave no reply. The message holds no key."""


class RefusalError(ChatError):
    """The model declined to reply, or a content filter withheld its reply."""


class Truncated(str):
    """A chat model's reply that it did not finish, as when it reached `max_tokens`."""


@dataclass(frozen=True)
class Token:
    text: str
    alternatives: Sequence[tuple[str, float]]  # the likeliest texts here, with their probabilities


class WantsProbabilities(list[dict[str, Any]]):
    """Messages whose reply should be `WithProbabilities`. Other chat models see a plain list."""


class WithProbabilities(str):
    """A finished reply, with the tokens that the model chose among."""

    tokens: Sequence[Token] = ()


def checked_messages(messages: Messages) -> list[dict[str, Any]]:
    listed = list(messages) if isinstance(messages, Sequence) else []
    if not listed or not all(isinstance(m, dict) and "role" in m for m in listed):
        raise ValueError(f"messages must be a list of chat messages, got {quote(messages)}")
    return listed


def with_probabilities(text: str, tokens: Sequence[Token]) -> str:
    if not tokens:
        return text
    reply = WithProbabilities(text)
    reply.tokens = tokens
    return reply


@dataclass(frozen=True)
class Completion:
    text: str
    finished: bool
    tokens: Sequence[Token]
    usage: object


def read_completion(body: bytes) -> Completion:
    """From a server's response. Thinking that comes in a field or part of its own is left out."""
    try:
        response = json.loads(body)
        choice = response["choices"][0]
        finish = str(choice.get("finish_reason") or "").lower()
        if finish in _FILTERED:
            raise RefusalError("a content filter withheld the reply")
        content = choice["message"].get("content") or ""
        parts = content if isinstance(content, list) else [{"type": "text", "text": content}]
        refusal = choice["message"].get("refusal") or _joined(parts, "refusal")
        if refusal or finish == "refusal":
            raise RefusalError(f"the model refused: {refusal or 'it gave no reason'}")
        text = _joined(parts, "text")
    except RefusalError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise ChatError(f"it sent no chat completion: {body[:2000]!r}") from None
    return Completion(text, finish in _FINISHED, _tokens(choice), response.get("usage"))


def _joined(parts: list[Any], kind: str) -> str:
    return "".join(part[kind] for part in parts if part["type"] in (kind, f"output_{kind}"))


def _tokens(choice: dict[str, Any]) -> list[Token]:
    try:
        return [_token(entry) for entry in choice["logprobs"]["content"]]
    except (LookupError, TypeError, ValueError, OverflowError):  # the reply stands without them
        return []


def _token(entry: dict[str, Any]) -> Token:
    listed = entry["top_logprobs"]
    if all(other["token"] != entry["token"] for other in listed):  # a sample may be an unlikely one
        listed = [*listed, entry]
    # JSON has no minus infinity, so some servers write null for it.
    possible = [other for other in listed if other["logprob"] is not None]
    return Token(str(entry["token"]), [(str(o["token"]), math.exp(o["logprob"])) for o in possible])
