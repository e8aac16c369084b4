"""Finds an endpoint's keys, and keeps them out of errors, replies and the HTTP libraries' logs."""

import logging
import os
import re
import traceback
from collections.abc import Iterable
from urllib.parse import SplitResult, unquote, urlsplit

HIDDEN = "[hidden]"

_FRAGMENT = 8
_WORD = re.compile(r"[^\s\"',]+")
_LIBRARIES = ("openai", "httpx", "httpcore")


class Secrets(logging.Filter):
    """Hides any word that holds eight characters of a key: servers cut and escape their echoes."""

    def __init__(self) -> None:
        super().__init__()
        self._keys: frozenset[str] = frozenset()

    def add(self, keys: Iterable[str]) -> None:
        self._keys |= set(filter(None, keys))

    def hide(self, text: str) -> str:
        text = self._without_fragments(text, _FRAGMENT)
        for key in self._keys:
            if len(key) < _FRAGMENT:
                text = re.sub(rf"(?<![^\W_]){re.escape(key)}(?![^\W_])", HIDDEN, text)
        return text

    def hide_in_reply(self, text: str) -> str:
        """More sparing, or placeholders such as "1" and "no-key-required" would garble replies."""
        return self._without_fragments(text, 2 * _FRAGMENT)

    def _without_fragments(self, text: str, length: int) -> str:
        fragments = {
            key[start : start + length]
            for key in self._keys
            if len(key) >= _FRAGMENT
            for start in range(max(len(key) - length, 0) + 1)
        }
        if not (present := [fragment for fragment in fragments if fragment in text]):
            return text
        text = _WORD.sub(lambda w: HIDDEN if any(f in w[0] for f in present) else w[0], text)
        for fragment in present:  # those that span words
            text = text.replace(fragment, HIDDEN)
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


def checked_url(text: str) -> SplitResult:
    try:
        url = urlsplit(text.strip())
        if url.scheme in ("http", "https") and url.hostname and url.port != 0:
            return url
    except (ValueError, AttributeError):
        pass
    raise ValueError("base_url, or OPENAI_BASE_URL, must look like http://127.0.0.1:8000/v1")


def checked_key(given: str | None, needed: bool) -> str:
    key = os.environ.get("OPENAI_API_KEY", "") if given is None else given
    if not isinstance(key, str) or not (key.strip().isascii() and key.strip().isprintable()):
        raise ValueError("the API key must be one line of ASCII text")
    if needed and not key.strip():
        raise ValueError("set OPENAI_API_KEY, or set OPENAI_BASE_URL to a server of your own")
    return key.strip()


def keys_in(url: SplitResult) -> list[str]:
    """Whatever could be one: the login, the query's values, and long parts of the path."""
    parts = [url.username or "", url.password or ""]
    parts += [pair.split("=", 1)[-1] for pair in url.query.split("&")]
    parts += [part for part in url.path.split("/") if len(part) >= 12]
    return parts + [unquote(part) for part in parts]
