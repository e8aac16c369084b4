"""Announces each ask to a URL, from a thread of its own."""

import hmac
import logging
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from itertools import compress

import httpx

from cco._errors import describe
from cco._gate import outbox
from cco._gate.gate import Gate
from cco._gate.verdict import Verdict
from cco._server.views import as_json, for_reviewer

_AT_ONCE = 8
_PAUSE, _PATIENCE = 0.5, 10  # seconds: between looks at the store, and for the receiver

_log = logging.getLogger("cco")


class Webhook:
    """No message quotes the URL, which often holds a secret."""

    def __init__(self, url: str) -> None:
        self._url = _checked(url)
        # Made here, so that a bad proxy or certificate setting stops the server from starting.
        self._client = httpx.Client(timeout=_PATIENCE, follow_redirects=False)

    @contextmanager
    def announcing(self, gate: Gate, secret: str) -> Iterator[None]:
        outbox.begin(gate)
        stop = threading.Event()
        thread = threading.Thread(target=self._run, args=(gate, secret.encode(), stop))
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def _run(self, gate: Gate, key: bytes, stop: threading.Event) -> None:
        with self._client, ThreadPoolExecutor(_AT_ONCE) as threads:
            pause = 0.0
            while not stop.wait(pause):
                try:
                    asks = outbox.take(gate, _AT_ONCE)
                    arrived = list(threads.map(partial(self._send, key), asks))
                    outbox.delivered(gate, (ask.id for ask in compress(asks, arrived)))
                    pause = 0 if len(asks) == _AT_ONCE else _PAUSE
                except Exception as error:  # the asks stay in the outbox
                    _log.error("The webhook will try again: %s", describe(error))
                    pause = _PATIENCE

    def _send(self, key: bytes, ask: Verdict) -> bool:
        body, now = as_json({"type": "ask", "verdict": for_reviewer(ask)}), str(int(time.time()))
        signature = hmac.new(key, f"{now}.".encode() + body, "sha256").hexdigest()
        headers = {
            "Content-Type": "application/json",
            "CCO-Timestamp": now,
            "CCO-Signature": f"sha256={signature}",
        }
        try:  # as a stream, so that the reply's body is never read
            with self._client.stream("POST", self._url, content=body, headers=headers) as reply:
                if reply.is_success:
                    return True
                cause = f"status {reply.status_code}"
        except httpx.HTTPError as error:
            cause = type(error).__name__
        _log.warning("The webhook did not take ask %s (%s).", ask.id, cause)
        return False


def _checked(text: str) -> httpx.URL:
    with suppress(httpx.InvalidURL):
        if (url := httpx.URL(text)).scheme in ("http", "https") and url.host:
            return url
    raise ValueError("the webhook must be an http:// or https:// URL")
