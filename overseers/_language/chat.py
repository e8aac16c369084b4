"""Chat models. A chat model is any `function(messages) -> str`, with OpenAI's chat messages."""

import base64
import hashlib
import json
import logging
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
from cco.overseers._language.replies import (
    ALTERNATIVES,
    ChatError,
    Completion,
    Messages,
    RefusalError,
    Truncated,
    WantsProbabilities,
    checked_messages,
    read_completion,
    with_probabilities,
)
from cco.overseers._language.secrets import (
    Secrets,
    checked_key,
    checked_url,
    hide_from_logs,
    keys_in,
)
from cco.overseers._language.usage import (
    SHORTEST_CHECKED,
    Usage,
    check_whole,
    prompt_text,
    read_usage,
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

_PROBABILITIES = {"logprobs": True, "top_logprobs": ALTERNATIVES}
_PROBABILITY_BYTES_PER_TOKEN = 4096
_REJECTED = (400, 403, 404, 422, 500, 501)  # how servers answer a request that they cannot serve


class OpenAIChat:
    """A chat model behind any OpenAI-compatible endpoint. It needs the extra `openai`.

    A call raises a `ValueError` that names the cause if the server fails, the model refuses, a
    content filter steps in, or the response is over 4 MiB (plus room for a judge's probabilities).

    A call also raises if the server cut a prompt of 1,000 characters or more, as Ollama does. A
    token count in `usage` that is far below the number of words shows a cut. A count that is only
    low, or close to a round number, costs a second request with a slightly longer prompt, to see
    whether the count is a limit. About 3% of whole prompts have such a round count by chance.

    The check cannot see a small cut to a length that is not round, a few dropped messages, or text
    that leaves the context while the reply is written. It cannot check a server that reports no
    count (this is logged once), or one that counts the prompt before cutting it.

    Keys are hidden in errors and in the HTTP libraries' logs, and in replies if they have at least
    8 characters. That covers `api_key`, a URL's login, its query's values, and any part of its
    path with 12 characters or more.

    Args:
        model: The model's name at the endpoint.
        base_url: By default `OPENAI_BASE_URL`, or else OpenAI's own.
        api_key: By default `OPENAI_API_KEY`. A server of your own may need none.
        max_tokens: The longest reply, thinking included, so a reasoning model needs more. A judge
            or an agent does not use a reply that is cut there.
        temperature: None leaves it to the endpoint, as some reasoning models demand.
        seed: Makes samples repeat, where the endpoint honours it.
        timeout: Seconds for a response to start, and as many again for it to finish.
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
        self._limit = "max_completion_tokens" if official else "max_tokens"
        self._request: dict[str, Any] = {
            "model": model,
            self._limit: whole_number("max_tokens", max_tokens, 1),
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
        self._takes_logprobs: bool | None = None  # until a request shows it
        self._warned = False

    def __repr__(self) -> str:
        return f"OpenAIChat({self._where})"

    def __call__(self, messages: Messages) -> str:
        """The reply to these chat messages."""
        request = {**self._request, "messages": checked_messages(messages)}
        if self._seeds is not None and self._request.get("temperature") != 0:
            request["seed"] = self._seeds.getrandbits(31)  # one seed would give one sample
        try:
            with self._slots:
                completion = self._complete(request, isinstance(messages, WantsProbabilities))
                self._check_whole(request, completion)
        except Exception as error:
            filtered = getattr(error, "code", None) == "content_filter"
            kind = RefusalError if filtered or isinstance(error, RefusalError) else ChatError
            cause = "a content filter blocked the prompt" if filtered else _cause(error)
            # A server's error may quote the request, and so the secrets in the messages.
            cause = masked(self._secrets.hide(cause), secrets_in(request["messages"]))
        else:
            text = self._secrets.hide_in_reply(completion.text)
            if not completion.finished:
                return Truncated(text)
            return with_probabilities(text, completion.tokens)
        # Raised out here, it carries no earlier exception, and so no request or response.
        raise kind(f"{self._where} gave no reply: {' '.join(cause.split())[:300]}")

    def batch(self, conversations: Sequence[Messages]) -> list[str]:
        """A reply to each, asked for concurrently."""
        with ThreadPoolExecutor(self.concurrency) as pool:
            return list(pool.map(self, conversations))

    def identity(self) -> str:
        """What its replies depend on, besides the messages, for a cache's keys."""
        return json.dumps([self._where, self._route, self._request])

    def _complete(self, request: dict[str, Any], probabilities: bool) -> Completion:
        if not probabilities or self._takes_logprobs is False:
            return read_completion(self._post(request))
        try:
            completion = read_completion(self._post(request | _PROBABILITIES))
        except Exception as error:
            if getattr(error, "status_code", None) not in _REJECTED:
                raise
            completion = read_completion(self._post(request))
            if self._takes_logprobs is None:  # only now is it known that they were the cause
                self._takes_logprobs = False
        else:
            self._takes_logprobs = True
        return completion

    def _check_whole(self, request: dict[str, Any], completion: Completion) -> None:
        def count(messages: list[dict[str, Any]]) -> Usage | None:
            try:
                body = self._post({**request, "messages": messages, self._limit: 1})
            except Exception as error:
                if getattr(error, "status_code", None) in (400, 413, 422):
                    return None  # a server that refuses a longer prompt does not cut it
                raise
            if not (longer := read_usage(json.loads(body).get("usage"))):
                raise ChatError("the server may have cut the prompt, and gave no second count")
            return longer

        if len(prompt_text(request["messages"])) < SHORTEST_CHECKED:
            return
        if usage := read_usage(completion.usage):
            check_whole(request["messages"], usage, count)
        elif not self._warned:
            self._warned = True
            logging.getLogger("cco").warning(
                "%r reports no token counts, so a prompt that it cuts would go unnoticed.", self
            )

    def _post(self, request: dict[str, Any]) -> bytes:
        """The client's time-out restarts at each byte, and some servers send spaces for ever."""
        body, most = bytearray(), MAX_RESPONSE_BYTES
        if "logprobs" in request:
            most += _PROBABILITY_BYTES_PER_TOKEN * request[self._limit]
        with self._client.chat.completions.with_streaming_response.create(**request) as response:
            deadline = time.monotonic() + self._timeout
            for chunk in response.iter_bytes():
                body += chunk
                if time.monotonic() > deadline:
                    raise ChatError("the response timed out")
                if len(body) > most:
                    raise ChatError(f"the response is over {most:,} bytes")
        return bytes(body)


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
    if (status := getattr(error, "status_code", None)) == 401:
        return "it refused the key (status 401)"  # such bodies often quote parts of it
    if status == 403:  # the key may be fine, and the model, the region or the text not allowed
        return f"it forbade the request (status 403): {getattr(error, 'body', '')}"
    if isinstance(error, ChatError):
        return str(error)
    if status is not None:  # the client's own message drops any body not shaped like OpenAI's
        return f"status {status}: {getattr(error, 'body', '')}"
    detail = f" ({error.__cause__})" if error.__cause__ else ""
    return f"{type(error).__name__}: {error}{detail}"
