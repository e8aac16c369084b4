"""Keeps an endpoint's keys out of errors, replies and the HTTP libraries' logs."""

import logging
import re
import traceback
from collections.abc import Iterable

HIDDEN = "[hidden]"

_FRAGMENT = 8
_LIBRARIES = ("openai", "httpx", "httpcore")


class Secrets(logging.Filter):
    """Hides any word that holds eight characters of a key: servers cut and escape their echoes."""

    def __init__(self) -> None:
        super().__init__()
        self._fragments: frozenset[str] = frozenset()
        self._short: frozenset[str] = frozenset()

    def add(self, secrets: Iterable[str]) -> None:
        for secret in filter(None, secrets):
            self._fragments |= _fragments(secret)
            if len(secret) < _FRAGMENT:
                self._short |= {secret}

    def hide_long(self, text: str) -> str:
        """For replies, which hiding a placeholder such as "1" or "none" would garble."""
        if not any(fragment in text for fragment in self._fragments):
            return text
        return re.sub(
            r"[^\s\"',]+",
            lambda word: HIDDEN if self._fragments & _fragments(word[0]) else word[0],
            text,
        )

    def hide(self, text: str) -> str:
        text = self.hide_long(text)
        for secret in self._short:
            text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", HIDDEN, text)
        return text

    def filter(self, record: logging.LogRecord) -> bool:
        message = record.getMessage()
        if record.exc_info:
            message += "\n" + "".join(traceback.format_exception(*record.exc_info))
        if (hidden := self.hide(message)) != message:
            record.msg, record.args, record.exc_info, record.exc_text = hidden, (), None, None
        return True


_IN_LOGS = Secrets()


def hide_from_logs(secrets: Iterable[str]) -> None:
    """The HTTP client logs each URL. A filter serves only its own logger, not those below it."""
    _IN_LOGS.add(secrets)
    for name in list(logging.root.manager.loggerDict):
        if name.startswith(_LIBRARIES):
            logging.getLogger(name).addFilter(_IN_LOGS)


def _fragments(text: str) -> set[str]:
    return {text[start : start + _FRAGMENT] for start in range(len(text) - _FRAGMENT + 1)}
