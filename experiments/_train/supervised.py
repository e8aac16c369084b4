"""Supervised fine-tuning on conversations, with the loss on the last reply alone."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from cco._extras import require
from cco.experiments._train.lora import Adapter, Tokens, batches

CASES_PER_UPDATE = 8


def count_updates(cases: int, epochs: int) -> int:
    return epochs * math.ceil(cases / CASES_PER_UPDATE)


def fine_tune(
    adapter: Adapter, cases: Sequence[Mapping[str, Any]], epochs: int, seed: int
) -> Iterator[float]:
    """Train on each case's `messages`, and give every update's loss per token of the replies."""
    torch, rng = require("torch", "train"), np.random.default_rng(seed)
    encoded = [_encoded(adapter.tokenizer, case["messages"]) for case in cases]
    for _ in range(epochs):
        order = rng.permutation(len(cases))
        for start in range(0, len(order), CASES_PER_UPDATE):
            chosen = [encoded[index] for index in order[start : start + CASES_PER_UPDATE]]
            replies, tokens = dict(chosen), sum(len(reply) for _, reply in chosen)
            total = 0.0
            for batch in batches([text for text, _ in chosen]):
                logits = adapter.logits(batch, [len(replies[text]) for text in batch])
                targets = torch.tensor([token for text in batch for token in replies[text]])
                loss = torch.nn.functional.cross_entropy(
                    logits, targets.to(adapter.device), reduction="sum"
                )
                (loss / tokens).backward()
                total += loss.item()
            adapter.update()
            yield total / tokens


def _encoded(tokenizer: Any, messages: Sequence[Mapping[str, str]]) -> tuple[Tokens, Tokens]:
    """What the model reads, and the reply that it should predict at the end of that."""
    if not tokenizer.chat_template:
        raise ValueError("this model has no chat template; choose an instruction-tuned one")
    asked = tokenizer.apply_chat_template(messages[:-1], tokenize=False, add_generation_prompt=True)
    prompt = tokenizer.encode(asked, add_special_tokens=False)
    reply = tokenizer.encode(messages[-1]["content"], add_special_tokens=False)
    return (*prompt, *reply), (*reply, tokenizer.eos_token_id)
