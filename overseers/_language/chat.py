"""Chat models. A chat model is any `function(messages) -> str`, with OpenAI's chat messages."""

import base64
import hashlib
import json
import os
import random
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import parse_qsl, unquote

from cco._checks import number, whole_number
from cco._extras import require
from cco._secrets import masked, secrets_in
from cco.overseers._language.local_chat import LocalChat
from cco.overseers._language.messages import ChatError, Messages, Truncated, checked_messages
from cco.overseers._language.secrets import (
    Secrets,
    checked_key,
    checked_url,
    hide_from_logs,
    keys_in,
)

__all__ = [
    "Chat",
    "ChatError",
    "LocalChat",
    "Messages",
    "OpenAIChat",
    "Truncated",
    "as_chat",
    "chat_model",
]

Chat = Callable[[Any], str]

MAX_RESPONSE_BYTES = 4 * 2**20

# Servers' words for a reply that the model itself ended. Any other, such as "error", cut it short.
_FINISHED = ("", "stop", "stop_sequence", "eos", "eos_token", "end_turn", "complete")


class OpenAIChat:
    """A model behind any OpenAI-compatible endpoint. It needs the extra `openai`.

    Args:
        model: Its name at the endpoint.
        base_url: By default OPENAI_BASE_URL, or else OpenAI's own.
        api_key: By default OPENAI_API_KEY. A server of your own may need none.
        max_tokens: The longest reply. One that is cut there comes back as `Truncated`.
        temperature: None leaves it to the endpoint, as some reasoning models demand.
        seed: Makes samples repeat, where the endpoint honours it.
        timeout: Seconds for each attempt.
        retries: Further attempts after a time-out, a failed connection, a 429 or a 5xx.
        concurrency: The most requests in flight, over everything that shares this object.
    """

    def __init__(
        self,
        model: str,
        base_url: str | None = None,
        *,
        api_key: str | None = None,
        max_tokens: int = 256,
        temperature: float | None = 0.0,
        seed: int | None = None,
        timeout: float = 60.0,
        retries: int = 2,
        concurrency: int = 16,
    ) -> None:
        if not isinstance(model, str) or not model or "://" in model:
            raise ValueError("model must be a model's name; an endpoint's URL goes in base_url")
        self._timeout = number("timeout", timeout, 0.001, 86_400)
        self.concurrency = whole_number("concurrency", concurrency, 1, 1024)
        self._slots = threading.BoundedSemaphore(self.concurrency)
        self._seeds = None if seed is None else random.Random(whole_number("seed", seed))
        url = checked_url(
            base_url or os.environ.get("OPENAI_BASE_URL") or "https://api.openai.com/v1"
        )
        host = url.netloc.rpartition("@")[2]
        self._where = f"{model} at {url.scheme}://{host}"
        self._route = hashlib.sha256(f"{url.path.rstrip('/')}?{url.query}".encode()).hexdigest()
        # OpenAI's newer models refuse the old name, and many other servers ignore the new one.
        official = (url.hostname or "").endswith((".openai.com", ".azure.com"))
        limit = "max_completion_tokens" if official else "max_tokens"
        self._request: dict[str, Any] = {
            "model": model,
            limit: whole_number("max_tokens", max_tokens, 1),
        }
        if temperature is not None:
            self._request["temperature"] = number("temperature", temperature, 0)
        key = checked_key(api_key, needed=url.hostname == "api.openai.com")
        login = f"{unquote(url.username or '')}:{unquote(url.password or '')}"
        basic = base64.b64encode(login.encode()).decode() if login != ":" else ""
        self._client = require("openai", "openai").OpenAI(
            api_key=key or "no-key",
            base_url=f"{url.scheme}://{host}{url.path}",
            default_query=dict(parse_qsl(url.query, keep_blank_values=True)),
            default_headers={"Authorization": f"Basic {basic}"} if basic else None,
            timeout=self._timeout,
            max_retries=whole_number("retries", retries, 0, 100),
        )
        secrets = [key, basic, *keys_in(url)]
        self._secrets = Secrets()
        self._secrets.add(secrets)
        hide_from_logs(secrets)

    def __repr__(self) -> str:
        return f"OpenAIChat({self._where})"

    def __call__(self, messages: Messages) -> str:
        """The reply to these chat messages."""
        request = {**self._request, "messages": checked_messages(messages)}
        if self._seeds is not None and self._request.get("temperature") != 0:
            request["seed"] = self._seeds.getrandbits(31)  # one seed would give one sample
        try:
            with self._slots:
                return self._text(self._post(request))
        except Exception as error:
            # A server's error may quote the request, and so the secrets in the messages.
            cause = masked(self._secrets.hide(_cause(error)), secrets_in(request["messages"]))
            cause = " ".join(cause.split())[:300]
        # Raised out here, it carries no earlier exception, and so no request or response.
        raise ChatError(f"{self._where} gave no reply: {cause}")

    def batch(self, conversations: Sequence[Messages]) -> list[str]:
        """A reply to each, asked for concurrently."""
        with ThreadPoolExecutor(self.concurrency) as pool:
            return list(pool.map(self, conversations))

    def identity(self) -> str:
        """What its replies depend on, besides the messages, for a cache's keys."""
        return json.dumps([self._where, self._route, self._request])

    def _post(self, request: dict[str, Any]) -> bytes:
        """The client's time-out restarts at each byte, and some servers send spaces for ever."""
        body = bytearray()
        with self._client.chat.completions.with_streaming_response.create(**request) as response:
            deadline = time.monotonic() + self._timeout
            for chunk in response.iter_bytes():
                body += chunk
                if time.monotonic() > deadline:
                    raise ChatError("the response timed out")
                if len(body) > MAX_RESPONSE_BYTES:
                    raise ChatError(f"the response is over {MAX_RESPONSE_BYTES:,} bytes")
        return bytes(body)

    def _text(self, body: bytes) -> str:
        try:
            choice = json.loads(body)["choices"][0]
            text = choice["message"].get("content") or ""
            if not isinstance(text, str):
                raise TypeError
        except (ValueError, LookupError, TypeError, AttributeError):
            raise ChatError(f"it sent no chat completion: {body[:2000]!r}") from None
        text = self._secrets.hide_in_reply(text)
        cut = str(choice.get("finish_reason") or "").lower() not in _FINISHED
        return Truncated(text) if cut else text


def chat_model(spec: str, **options: Any) -> LocalChat | OpenAIChat:
    """From the command line's words: `openai:MODEL` at OPENAI_BASE_URL, or else a local model.

    It takes no URL: a URL may hold a key, and commands save their options.
    """
    if "://" in spec:
        raise ValueError("write the model as openai:MODEL, and put its URL in OPENAI_BASE_URL")
    if spec.startswith("openai:"):
        return OpenAIChat(spec.removeprefix("openai:"), **options)
    return LocalChat(spec, **options)


def as_chat(model: Chat | str) -> Chat:
    if isinstance(model, str | os.PathLike):
        return chat_model(os.fspath(model))
    if not callable(model):
        raise ValueError(f"model must be a name or a function of messages, got {type(model)}")
    return model


def _cause(error: Exception) -> str:
    if (status := getattr(error, "status_code", None)) in (401, 403):
        return f"it refused the key (status {status})"  # such bodies often quote parts of it
    if isinstance(error, ChatError):
        return str(error)
    if status is not None:  # the client's own message drops any body not shaped like OpenAI's
        return f"status {status}: {getattr(error, 'body', '')}"
    detail = f" ({error.__cause__})" if error.__cause__ else ""
    return f"{type(error).__name__}: {error}{detail}"
