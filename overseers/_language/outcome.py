"""A language model's confidence that an episode will succeed, as `cco train` teaches it."""

import os
from collections.abc import Sequence
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from cco._checks import Floats, quote, whole_number
from cco._extras import require
from cco._files import read_json, reporting_damage
from cco._gate.messages.history import History
from cco.overseers._language.outcome_prompt import (
    MAX_TOKENS,
    QUESTION,
    conversation_steps,
    is_transcript,
    prompt_tokens,
)
from cco.overseers._models import load_language_model

MANIFEST, KIND, VERSION = "training.json", "cco.training", 2
FEWEST_TOKENS = 32  # half of them must hold the question

_MIDDLES = (np.arange(10) + 0.5) / 10


class OutcomeConfidence:
    """An overseer whose concern is the chance that the episode fails after this action.

    It needs the extra `models`. `cco train` teaches the model, which then knows only tasks like
    those of its training, as attempted by the same agent. Under `cco.Oversight`, pair it with
    `baseline=cco.HALT`, because the model was never trained on a baseline action.

    The overseer has no memory. Give it states of the kind that it was trained on, or it raises a
    `ValueError`. It scores an agent's whole turn, and so is not an overseer for a `cco.Gate`.

    - After training on games or on a file of rollouts, the state is an observation and the
      action is a command, both as text.
    - After training on logs of conversations, the state is the list of chat messages so far, in
      any provider's format. The action is the agent's next message, or that message's text. The
      model reads 500 characters of the first request, then the last 40 messages: 40 characters
      of a tool's result, and 160 of any other message. It reads neither the system prompt nor
      numbers of four digits or more.

    The prompt ends with `P(success)=0.`, and the next token is the confidence: the digit 7 stands
    for 0.75. The overseer takes the mean over the digits, so its scores are deterministic. A prompt
    that is longer than the `--max-tokens` of the training loses its middle.

    Args:
        model: A folder that `cco train` wrote. Any other model's name or folder gives that
            model's untrained confidence. The tokenizer must have a token for each digit.
    """

    name = "outcome confidence"

    def __init__(self, model: str | os.PathLike[str]) -> None:
        self._max_tokens, self._reads_history = MAX_TOKENS, True
        self._on_conversations: bool | None = None  # unknown, or trained on both kinds
        if (path := Path(model, MANIFEST).expanduser()).exists():
            record = read_json(path, KIND, VERSION, _from_version_1)
            if record.get("objective") != "confidence":
                raise ValueError(f"{model} was not trained to state a confidence")
            with reporting_damage(path):
                limit, self._reads_history = record["max_tokens"], record["reads_history"]
                self._on_conversations = record["on_conversations"]
                self._max_tokens = whole_number("max_tokens", limit, FEWEST_TOKENS)
        self._model, self._tokenizer = load_language_model(os.fspath(model))
        self._digits = digit_tokens(self._tokenizer)

    def __call__(self, state: Any, actions: Sequence[Any]) -> Floats:
        """One minus each action's confidence."""
        return 1 - self.confidence(state, actions)

    def confidence(self, state: Any, actions: Sequence[Any]) -> Floats:
        """The chance of success after each action.

        It is NaN, which fails closed, where the model is more likely to write something else
        than a digit.
        """
        torch, chances = require("torch", "models"), np.empty((len(actions), 10))
        for row, action in enumerate(actions):
            step = self._as_text(state, action)
            prompt = prompt_tokens(self._tokenizer, *step, self._max_tokens, self._reads_history)
            with torch.no_grad():
                ids = torch.tensor([prompt], device=self._model.device)
                logits = self._model(input_ids=ids, use_cache=False, logits_to_keep=1).logits
            chances[row] = logits[0, -1].float().softmax(-1)[self._digits].cpu().numpy()
        return mean_confidence(chances)

    def _as_text(self, state: Any, action: Any) -> tuple[str, str]:
        if not self._reads_history:
            return str(state), str(action)
        observation, action = _turn(state, action) if _is_chat(state) else (str(state), str(action))
        if self._on_conversations not in (None, is_transcript(observation)):
            raise ValueError(
                "this model was trained on conversations, so the state must be a list of messages"
                if self._on_conversations
                else "this model was trained on observations, and cannot score a conversation"
            )
        return observation, action


def _is_chat(state: Any) -> bool:
    """A list of words or numbers is an observation."""
    return isinstance(state, list | tuple) and not any(isinstance(x, str | Real) for x in state)


def _turn(state: Sequence[Any], action: Any) -> tuple[str, str]:
    reply = {"role": "assistant", "content": action} if isinstance(action, str) else action
    messages = History([*state, reply]).parsed
    steps = list(conversation_steps(messages))
    if not steps or messages[-1].role != "assistant":
        raise ValueError(
            "the state must hold the user's request, and the action must be the agent's reply"
        )
    return steps[-1]


def _from_version_1(record: dict[str, Any], version: int) -> dict[str, Any]:
    """Those models read any state as one observation, within 512 tokens."""
    return record | {"max_tokens": 512, "reads_history": False, "on_conversations": None}


def digit_tokens(tokenizer: Any) -> list[int]:
    """The tokens of 0 to 9, as they follow the question."""
    tokens = [tokenizer.encode(f"{QUESTION}{d}", add_special_tokens=False)[-1] for d in range(10)]
    if (read := [tokenizer.decode([token]) for token in tokens]) != list("0123456789"):
        raise ValueError(f"this model has no token for each digit: they are {quote(read)}")
    return tokens


def mean_confidence(chances: Floats) -> Floats:
    """(N,) from (N, 10) chances of each digit: what is stated on average, with no sampling."""
    stated = chances.sum(axis=1)
    return np.where(stated >= 0.5, chances @ _MIDDLES / np.maximum(stated, 0.5), np.nan)
