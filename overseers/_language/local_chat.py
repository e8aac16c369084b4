"""A Hugging Face chat model that runs in this process."""

import json
import os
import random
import threading
from collections.abc import Sequence
from typing import Any

from cco._checks import number, whole_number
from cco._extras import require
from cco._thinking import without_thinking
from cco.overseers._language.replies import (
    ALTERNATIVES,
    ChatError,
    Messages,
    Token,
    Truncated,
    WantsProbabilities,
    checked_messages,
    with_probabilities,
)
from cco.overseers._language.templates import chat_prompt
from cco.overseers._models import ModelName, files_stamp, load_language_model, model_folder

_GENERATING = threading.Lock()  # models, tokenizers and torch's random state are shared


class LocalChat:
    """A Hugging Face chat model that runs in this process. It needs the extra `models`.

    It uses a GPU if there is one. On a CPU it uses float32, but keeps a model over 500 MiB that was
    saved in bfloat16 as it is, if the CPU has AVX-512 instructions for that. Only safetensors
    weights are read, and a model's own code is never run. A prompt that leaves no room for
    `max_tokens` in the model's context raises a `ValueError`.

    A reasoning model's thinking is turned off where its chat template allows, and any that it
    still writes is left out of the reply. To let a model think, serve it and use `OpenAIChat`. If
    the template has no place for a system message, that text goes in front of the user's.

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
        inert = [self._inert(message) for message in checked_messages(messages)]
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
                # A model's own setting would count against the scores that the prompt shows.
                repetition_penalty=1.0,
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
