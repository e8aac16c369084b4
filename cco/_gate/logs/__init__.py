"""Recorded conversations, and a small reader for each program's logs."""

from cco._gate.logs.conversation import Conversation, calls_in, with_implied_labels
from cco._gate.logs.reading import Log, conversations_of, read_log

__all__ = ["Conversation", "Log", "calls_in", "conversations_of", "read_log", "with_implied_labels"]
