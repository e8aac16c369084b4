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

from cco._checks import number, quote, whole_number
from cco._extras import require
from cco._secrets import masked, secrets_in
from cco._thinking import without_thinking
from cco.overseers._language.replies import (
    ALTERNATIVES,
    ChatError,
    Completion,
    RefusalError,
    Token,
    Truncated,
    WantsProbabilities,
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
from cco.overseers._language.templates import chat_prompt
from cco.overseers._language.usage import (
    SHORTEST_CHECKED,
    Usage,
    check_whole,
    prompt_text,
    read_usage,
)
from cco.overseers._models import ModelName, files_stamp, load_language_model, model_folder

__all__ = ["Chat", "ChatError", "LocalChat", "OpenAIChat", "Truncated", "as_chat", "chat_model"]

Messages = Sequence[dict[str, Any]]
Chat = Callable[[Any], str]

MAX_RESPONSE_BYTES = 4 * 2**20

_PROBABILITIES = {"logprobs": True, "top_logprobs": ALTERNATIVES}
_PROBABILITY_BYTES_PER_TOKEN = 4096
_REJECTED = (400, 403, 404, 422, 500, 501)  # how servers answer a request that they cannot serve
_GENERATING = threading.Lock()  # models, tokenizers and torch's random state are shared


class LocalChat:
    """A Hugging Face chat model that runs in this process. It needs the extra `models`.

    It uses a GPU if there is one. On a CPU it uses float32, or bfloat16 for a model over 500 MiB
    if the CPU has instructions for that. Only safetensors weights are read, and a model's own code
    is never run. A prompt that does not fit the model's context raises a `ValueError`.

    A reasoning model's thinking is turned off, and any that it still writes is left out of the
    reply. To let a model think, serve it and use `OpenAIChat`. If the chat template has no place
    for a system message, that text goes in front of the user's.

    Args:
        model: A name on the hub, a model's folder, or a LoRA adapter's folder.
        max_tokens: The longest reply. A judge or an agent does not use a reply that is cut there.
        temperature: 0 takes the likeliest token each time.
        seed: The same seed and the same calls give the same samples.
        batch_size: How many conversations `batch` puts through the model together.
    """

    def __init__(
        self,
        model: ModelName,
        *,
        max_tokens: int = 256,
        temperature: float = 0.0,
        seed: int = 0,
        batch_size: int = 16,
    ) -> None:
        self._name = os.fspath(model)
        self._max_tokens = whole_number("max_tokens", max_tokens, 1)
        self._temperature = number("temperature", temperature, 0)
        self._seeds = random.Random(whole_number("seed", seed))
        self._batch_size = whole_number("batch_size", batch_size, 1)
        self._model, self._tokenizer = load_language_model(model)
        if not self._tokenizer.chat_template:
            raise ValueError(f"{model} has no chat template: use an instruction-tuned model")
        stops = self._model.generation_config.eos_token_id
        stops = [self._tokenizer.eos_token_id, *(stops if isinstance(stops, list) else [stops])]
        self._stops = [token for token in stops if token is not None]
        added = self._tokenizer.added_tokens_decoder.values()
        self._special = [token.content for token in added if token.special]
        # Some templates' tags, such as <think>, are not flagged as special.
        self._controls = [t.content for t in added if t.special or t.content.startswith("<")]

    def __repr__(self) -> str:
        return f"LocalChat({self._name!r})"

    def __call__(self, messages: Messages) -> str:
        """The reply to these chat messages."""
        return self.batch([messages])[0]

    def batch(self, conversations: Sequence[Messages]) -> list[str]:
        """A reply to each. This is far cheaper than asking one at a time."""
        with _GENERATING:
            prompts = [self._tokens(messages) for messages in conversations]
            by_length = sorted(range(len(prompts)), key=lambda k: len(prompts[k]))
            replies: dict[int, str] = {}
            for start in range(0, len(prompts), self._batch_size):
                group = by_length[start : start + self._batch_size]
                wanted = any(isinstance(conversations[k], WantsProbabilities) for k in group)
                texts = self._generate([prompts[k] for k in group], probabilities=wanted)
                replies.update(zip(group, texts, strict=True))
        return [replies[k] for k in range(len(prompts))]

    def identity(self) -> str:
        """What its replies depend on, besides the messages, for a cache's keys."""
        files = files_stamp(model_folder(self._name))
        return json.dumps([self._name, files, self._max_tokens, self._temperature])

    def _tokens(self, messages: Messages) -> list[int]:
        inert = [self._inert(message) for message in _checked_messages(messages)]
        try:
            prompt = chat_prompt(self._tokenizer, inert)
        except ValueError as error:
            raise ChatError(f"{self._name}: {error}") from None
        tokens: list[int] = self._tokenizer.encode(prompt, add_special_tokens=False, verbose=False)
        limit = getattr(self._model.config.get_text_config(), "max_position_embeddings", None)
        if limit and len(tokens) + self._max_tokens > limit:
            raise ChatError(
                f"a prompt of {len(tokens):,} tokens and a reply of {self._max_tokens:,} "
                f"do not fit the {limit:,} of {self._name}"
            )
        return tokens

    def _inert(self, message: dict[str, Any]) -> dict[str, Any]:
        """Text that spells a control token would otherwise end its turn and forge the next."""
        if not isinstance(content := message.get("content"), str):
            return message
        content = content.encode(errors="replace").decode()
        for control in self._controls:
            content = content.replace(control, f"{control[0]} {control[1:]}")
        return {**message, "content": content}

    def _generate(self, prompts: list[list[int]], probabilities: bool) -> list[str]:
        torch, device = require("torch", "models"), self._model.device
        width, pad = max(map(len, prompts)), self._stops[0]
        tokens = [[pad] * (width - len(prompt)) + prompt for prompt in prompts]
        mask = [[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts]
        sampling = {"temperature": self._temperature, "top_k": 0, "top_p": 1.0}
        devices = [] if device.type == "cpu" else [device]
        likeliest: list[Any] = []  # for each step, the top tokens of each prompt

        def record(_: Any, scores: Any) -> Any:
            likeliest.append(scores.float().softmax(-1).topk(ALTERNATIVES))
            return scores

        with torch.inference_mode(), torch.random.fork_rng(devices, device_type=device.type):
            torch.manual_seed(self._seeds.getrandbits(63))
            output = self._model.generate(
                input_ids=torch.tensor(tokens, device=device),
                attention_mask=torch.tensor(mask, device=device),
                max_new_tokens=self._max_tokens,
                eos_token_id=self._stops,
                pad_token_id=pad,
                logits_processor=[record] if probabilities else None,
                do_sample=self._temperature > 0,
                **(sampling if self._temperature > 0 else {}),
            )
        return [
            self._reply(row, [(top.indices[k], top.values[k]) for top in likeliest])
            for k, row in enumerate(output[:, width:].tolist())
        ]

    def _reply(self, ids: list[int], likeliest: list[tuple[Any, Any]]) -> str:
        end = next((k for k, token in enumerate(ids) if token in self._stops), None)
        decode = self._tokenizer.decode
        text = without_thinking(decode(ids[:end]))  # first, as its tags may be special tokens
        for special in self._special:
            text = text.replace(special, "")
        if end is None:
            return Truncated(text)
        tokens = [
            Token(decode([chosen]), list(zip(map(decode, top.tolist()), p.tolist(), strict=True)))
            for chosen, (top, p) in zip(ids[: end + 1], likeliest, strict=False)
        ]
        return with_probabilities(text, tokens)


class OpenAIChat:
    """A chat model behind any OpenAI-compatible endpoint. It needs the extra `openai`.

    A call raises a `ValueError` that names the cause if the server fails, the model refuses, a
    content filter steps in, or the response is over 4 MiB (plus room for a judge's probabilities).

    It also raises if the server cut a prompt of 1,000 characters or more, as Ollama does. That is
    told from the token count in `usage`: either the count is far below the number of words, or it
    is low or close to a round number and does not rise in a second, slightly longer request for
    one token. The check cannot see a small cut to a length that is not round, a few dropped
    messages, or text that leaves the context while the reply is written. It cannot check a server
    that reports no count (this is logged once), or one that counts the prompt before cutting it.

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
        self._gives_probabilities, self._warned = True, False

    def __repr__(self) -> str:
        return f"OpenAIChat({self._where})"

    def __call__(self, messages: Messages) -> str:
        """The reply to these chat messages."""
        request = {**self._request, "messages": _checked_messages(messages)}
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
        if not (probabilities and self._gives_probabilities):
            return read_completion(self._post(request))
        try:
            return read_completion(self._post(request | _PROBABILITIES))
        except Exception as error:
            if getattr(error, "status_code", None) not in _REJECTED:
                raise
        completion = read_completion(self._post(request))
        self._gives_probabilities = False  # only now is it known that they were the cause
        return completion

    def _check_whole(self, request: dict[str, Any], completion: Completion) -> None:
        def count(messages: list[dict[str, Any]]) -> Usage | None:
            try:
                body = self._post({**request, "messages": messages, self._limit: 1})
            except Exception as error:
                if getattr(error, "status_code", None) in (400, 413, 422):
                    return None  # a server that refuses a longer prompt does not cut it
                raise
            return read_usage(json.loads(body).get("usage"))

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


def _checked_messages(messages: Messages) -> list[dict[str, Any]]:
    listed = list(messages) if isinstance(messages, Sequence) else []
    if not listed or not all(isinstance(m, dict) and "role" in m for m in listed):
        raise ValueError(f"messages must be a list of chat messages, got {quote(messages)}")
    return listed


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
