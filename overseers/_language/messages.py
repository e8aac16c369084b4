"""What goes to a chat model, and what comes back."""

from collections.abc import Sequence
from typing import Any

from cco._checks import quote

Messages = Sequence[dict[str, Any]]


class ChatError(ValueError):
    """A chat model gave no reply. The message holds no key."""


class Truncated(str):
    """A chat model's reply that it did not finish, as when it reached `max_tokens`."""


def checked_messages(messages: Messages) -> list[dict[str, Any]]:
    listed = list(messages) if isinstance(messages, Sequence) else []
    if not listed or not all(isinstance(m, dict) and "role" in m for m in listed):
        raise ValueError(f"messages must be a list of chat messages, got {quote(messages)}")
    return listed
