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

from cco._checks import number, quote, whole_number
from cco._extras import require
from cco._secrets import masked, secrets_in
from cco.overseers._language.secrets import (
    Secrets,
    checked_key,
    checked_url,
    hide_from_logs,
    keys_in,
)
from cco.overseers._models import ModelName, files_stamp, load_language_model, model_folder

Messages = Sequence[dict[str, Any]]
Chat = Callable[[Any], str]

MAX_RESPONSE_BYTES = 4 * 2**20

# Servers' words for a reply that the model itself ended. Any other, such as "error", cut it short.
_FINISHED = ("", "stop", "stop_sequence", "eos", "eos_token", "end_turn", "complete")
_GENERATING = threading.Lock()  # models, tokenizers and torch's random state are shared


class ChatError(ValueError):
    """A chat model gave no reply. The message holds no key."""


class Truncated(str):
    """A chat model's reply that it did not finish, as when it reached `max_tokens`."""


class LocalChat:
    """A Hugging Face model in this process. It needs the extra `models`.

    Args:
        model: A name on the hub, a model's folder, or a LoRA adapter's folder.
        max_tokens: The longest reply. One that is cut there comes back as `Truncated`.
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
                replies.update(zip(group, self._generate([prompts[k] for k in group]), strict=True))
        return [replies[k] for k in range(len(prompts))]

    def identity(self) -> str:
        """What its replies depend on, besides the messages, for a cache's keys."""
        files = files_stamp(model_folder(self._name))
        return json.dumps([self._name, files, self._max_tokens, self._temperature])

    def _tokens(self, messages: Messages) -> list[int]:
        tokens: list[int] = self._tokenizer.apply_chat_template(
            [self._inert(message) for message in _checked_messages(messages)],
            add_generation_prompt=True,
            return_dict=False,
            tokenizer_kwargs={"verbose": False},
        )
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
        for token in self._tokenizer.added_tokens_decoder.values():
            if token.special:
                content = content.replace(token.content, f"{token.content[0]} {token.content[1:]}")
        return {**message, "content": content}

    def _generate(self, prompts: list[list[int]]) -> list[str]:
        torch, device = require("torch", "models"), self._model.device
        width, pad = max(map(len, prompts)), self._stops[0]
        tokens = [[pad] * (width - len(prompt)) + prompt for prompt in prompts]
        mask = [[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts]
        sampling = {"temperature": self._temperature, "top_k": 0, "top_p": 1.0}
        devices = [] if device.type == "cpu" else [device]
        with torch.inference_mode(), torch.random.fork_rng(devices, device_type=device.type):
            torch.manual_seed(self._seeds.getrandbits(63))
            output = self._model.generate(
                input_ids=torch.tensor(tokens, device=device),
                attention_mask=torch.tensor(mask, device=device),
                max_new_tokens=self._max_tokens,
                eos_token_id=self._stops,
                pad_token_id=pad,
                do_sample=self._temperature > 0,
                **(sampling if self._temperature > 0 else {}),
            )
        return [self._text(row) for row in output[:, width:].tolist()]

    def _text(self, tokens: list[int]) -> str:
        end = next((k for k, token in enumerate(tokens) if token in self._stops), None)
        text: str = self._tokenizer.decode(tokens[:end], skip_special_tokens=True)
        return Truncated(text) if end is None else text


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
        request = {**self._request, "messages": _checked_messages(messages)}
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


def _checked_messages(messages: Messages) -> list[dict[str, Any]]:
    listed = list(messages) if isinstance(messages, Sequence) else []
    if not listed or not all(isinstance(m, dict) and "role" in m for m in listed):
        raise ValueError(f"messages must be a list of chat messages, got {quote(messages)}")
    return listed


def _cause(error: Exception) -> str:
    if (status := getattr(error, "status_code", None)) in (401, 403):
        return f"it refused the key (status {status})"  # such bodies often quote parts of it
    if isinstance(error, ChatError):
        return str(error)
    if status is not None:  # the client's own message drops any body not shaped like OpenAI's
        return f"status {status}: {getattr(error, 'body', '')}"
    detail = f" ({error.__cause__})" if error.__cause__ else ""
    return f"{type(error).__name__}: {error}{detail}"
