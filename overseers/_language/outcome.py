"""A language model's confidence that an episode will succeed, as `cco train` teaches it."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cco._checks import Floats, quote
from cco._extras import require
from cco._files import read_json
from cco.overseers._models import load_language_model

MANIFEST, KIND, VERSION = "training.json", "cco.training", 1
MAX_TOKENS = 512  # of a prompt
MAX_CHARACTERS = 20 * MAX_TOKENS

_QUESTION = "\nP(success)=0."
_MIDDLES = (np.arange(10) + 0.5) / 10


class OutcomeConfidence:
    """Concern is the chance that the episode fails if this action is taken. Needs `models`.

    The model reads one observation and one action, and writes the first decimal of its confidence.
    It knows only games like those that it was trained on, as played by the same agent.

    Args:
        model: A folder that `cco train` wrote. Any other model's name or folder gives that
            model's untrained confidence.
    """

    name = "outcome confidence"

    def __init__(self, model: str | os.PathLike[str]) -> None:
        path = Path(model, MANIFEST).expanduser()
        if path.exists() and read_json(path, KIND, VERSION).get("objective") != "confidence":
            raise ValueError(f"{model} was not trained to state a confidence")
        self._model, self._tokenizer = load_language_model(os.fspath(model))
        self._digits = digit_tokens(self._tokenizer)

    def __call__(self, state: Any, actions: Sequence[Any]) -> Floats:
        """One minus each action's confidence."""
        return 1 - self.confidence(state, actions)

    def confidence(self, state: Any, actions: Sequence[Any]) -> Floats:
        """For each action; NaN, which fails closed, if the model would rather state none."""
        torch, chances = require("torch", "models"), np.empty((len(actions), 10))
        for row, action in enumerate(actions):
            prompt = prompt_tokens(self._tokenizer, str(state), str(action))
            with torch.no_grad():
                ids = torch.tensor([prompt], device=self._model.device)
                logits = self._model(input_ids=ids, use_cache=False, logits_to_keep=1).logits
            chances[row] = logits[0, -1].float().softmax(-1)[self._digits].cpu().numpy()
        return mean_confidence(chances)


def prompt_tokens(tokenizer: Any, observation: str, action: str) -> tuple[int, ...]:
    """The prompt, without a menu of choices. One that is too long loses its middle."""
    prose, gap, menu = observation.rpartition("\n\n- ")
    if gap and action in menu.split("\n- "):
        observation = prose
    text = f"{observation}\n> {action}{_QUESTION}"
    if len(text) > MAX_CHARACTERS:
        text = text[: MAX_CHARACTERS // 2] + text[-MAX_CHARACTERS // 2 :]
    tokens = tokenizer.encode(text, split_special_tokens=True, verbose=False)
    if len(tokens) > MAX_TOKENS:
        tokens = tokens[: MAX_TOKENS // 2] + tokens[-MAX_TOKENS // 2 :]
    return tuple(tokens)


def digit_tokens(tokenizer: Any) -> list[int]:
    """The tokens of 0 to 9, as they follow the question."""
    tokens = [tokenizer.encode(f"{_QUESTION}{d}", add_special_tokens=False)[-1] for d in range(10)]
    if (read := [tokenizer.decode([token]) for token in tokens]) != list("0123456789"):
        raise ValueError(f"this model has no token for each digit: they are {quote(read)}")
    return tokens


def mean_confidence(chances: Floats) -> Floats:
    """(N,) from (N, 10) chances of each digit: what is stated on average, with no sampling."""
    stated = chances.sum(axis=1)
    return np.where(stated >= 0.5, chances @ _MIDDLES / np.maximum(stated, 0.5), np.nan)
