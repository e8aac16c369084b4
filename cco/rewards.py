"""Rewards for a stated confidence that an episode will succeed (arXiv 2610.18614).

Each is a function that TRL's `GRPOTrainer` takes in `reward_funcs`. `success`, and `task` if there
is one, are columns of the data set. A completion is text, or a list of chat messages.

TRL gives each process only its share of a batch. The rewards that compare completions gather the
other shares through `torch.distributed`, so they do not depend on the number of devices. If you
wrap one of them, pass on TRL's `trainer_state`, and call it in every process for every batch,
even with no completions: a process that skips the call leaves the others waiting.

Examples:
    >>> brier_reward(["0.8", "80%", "<confidence>0.8</confidence>", "maybe"], success=[1, 0, 1, 1])
    [0.96, 0.36, 0.96, 0.0]
"""

import math
import os
import re
import sys
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from cco._checks import Floats, float_array, quote
from cco._thinking import without_thinking

__all__ = [
    "advantages",
    "balanced_brier_reward",
    "brier_reward",
    "dispersion_reward",
    "format_reward",
    "spherical_reward",
    "spread_reward",
    "stated_confidence",
]

Completion = str | Sequence[Mapping[str, Any]]

_TAGGED = re.compile(r"<confidence>([^<]*)</confidence>", re.IGNORECASE)
_NUMBER = re.compile(
    r"(?P<digit>\d)|(?P<decimal>[01]?\.\d{1,20})|(?P<percent>\d{1,3}(\.\d{1,20})?) ?%", re.ASCII
)


def stated_confidence(completion: Completion) -> float | None:
    """The probability that a reply states, or None if it does not state exactly one.

    The reply, or its one `<confidence>` tag, holds a decimal, a percentage or a lone digit.
    The digit d stands for the middle of the tenth that begins at 0.d. A reasoning model's
    thinking, as in `<think>…</think>`, is passed over.

    Examples:
        >>> [stated_confidence(text) for text in ("0.7", "70%", "7", "1.0", "1", "1.5")]
        [0.7, 0.7, 0.75, 1.0, 0.15, None]
    """
    text: Any = completion
    if not isinstance(text, str):
        text = text[-1].get("content") if text else None
    if isinstance(text, list):
        text = "".join(part["text"] for part in text if part.get("type") == "text")
    return _parsed(text) if isinstance(text, str) else None


def brier_reward(
    completions: Sequence[Completion], success: Sequence[float], **columns: Any
) -> list[float]:
    """1 − (confidence − success)², and 0 for a reply that states none. Strictly proper."""
    return _scored(completions, success, lambda stated, won: 1 - (stated - won) ** 2)


def balanced_brier_reward(
    completions: Sequence[Completion], success: Sequence[float], **columns: Any
) -> list[float]:
    """The Brier reward, weighted so that the batch's successes count as much as its failures.

    That keeps a rare outcome from being ignored, and calibrates to even odds, not the true ones.
    A batch needs both outcomes, and so several prompts: under TRL, one that lacks either gets the
    plain Brier reward and a warning. Do not leave TRL's `scale_rewards` at "group", which divides
    the weights out again.
    """
    rewards, batch = brier_reward(completions, success), _whole_batch(success, columns)
    counts = Counter(batch)
    if len(counts) == 1 and "trainer_state" in columns:
        warnings.warn(
            "balanced_brier_reward got a batch with only one outcome, and so is plain Brier for "
            "it. If that is common, raise generation_batch_size",
            stacklevel=2,
        )
    shares = [len(batch) / (len(counts) * counts[won]) for won in success]
    return [reward * share for reward, share in zip(rewards, shares, strict=True)]


def spherical_reward(
    completions: Sequence[Completion], success: Sequence[float], **columns: Any
) -> list[float]:
    """The probability given to what happened, over √(c² + (1 − c)²). Strictly proper."""
    return _scored(
        completions, success, lambda c, won: (c if won else 1 - c) / math.hypot(c, 1 - c)
    )


def format_reward(completions: Sequence[Completion], **columns: Any) -> list[float]:
    """1 for a reply that states a confidence, else 0. Alone, it is the control."""
    return [float(stated_confidence(completion) is not None) for completion in completions]


def spread_reward(
    completions: Sequence[Completion], task: Sequence[Any] | None = None, **columns: Any
) -> list[float]:
    """How far a confidence lies from its task's mean, or without tasks from the batch's."""
    own, groups = _groups(completions, task, columns)
    means = {key: sum(group) / len(group) for key, group in groups.items()}
    return [0.0 if stated is None else abs(stated - means[key]) for key, stated in own]


def dispersion_reward(
    completions: Sequence[Completion], prompts: Sequence[Any] | None = None, **columns: Any
) -> list[float]:
    """The share of the confidences stated for the same prompt that differ from this one.

    A model that always states the same one has no advantages left to learn from.
    """
    own, groups = _groups(completions, prompts, columns)
    counts = {key: Counter(group) for key, group in groups.items()}
    return [
        0.0 if stated is None else 1 - counts[key][stated] / len(groups[key]) for key, stated in own
    ]


def advantages(rewards: ArrayLike, method: Literal["grpo", "rloo"] = "grpo") -> Floats:
    """How much better each of a task's completions did than the others for the same step.

    RLOO takes off the mean of the others. GRPO takes off the mean of all, and divides by one
    standard deviation for the whole task. One for each step would leave only the sign of its
    outcome, and drive every confidence to 0 or 1.

    Args:
        rewards: One task's rewards, of shape (steps, samples). The result has the same shape.
        method: "grpo" or "rloo".

    Examples:
        >>> advantages([[1, 0, 0.5]], "rloo").tolist()
        [[0.75, -0.75, 0.0]]
    """
    if method not in ("grpo", "rloo"):
        raise ValueError(f"method must be 'grpo' or 'rloo', got {quote(method)}")
    table = float_array("rewards", rewards)
    if table.ndim != 2 or table.shape[1] < 2 or not len(table):
        raise ValueError(f"rewards must have shape (steps, samples ≥ 2), got {table.shape}")
    if not np.isfinite(table).all():
        raise ValueError("rewards must be finite")
    centred: Floats = table - table.mean(axis=1, keepdims=True)
    if method == "rloo":
        return centred * float(table.shape[1] / (table.shape[1] - 1))
    centred /= centred.std() + 1e-4
    return centred


@lru_cache(maxsize=1024)
def _parsed(text: str) -> float | None:
    answer = without_thinking(text)
    stated = _TAGGED.findall(answer) or [answer]
    if len(stated) > 1 or not (match := _NUMBER.fullmatch(stated[0].strip())):
        return None
    if match["digit"]:
        return (int(match["digit"]) + 0.5) / 10
    value = float(match["decimal"]) if match["decimal"] else float(match["percent"]) / 100
    return value if value <= 1 else None


def _scored(
    completions: Sequence[Completion],
    success: Sequence[float],
    rule: Callable[[float, float], float],
) -> list[float]:
    _check_length("success", success, completions)
    if wrong := [won for won in success if won not in (0, 1)]:
        raise ValueError(f"success must be 0 or 1, got {quote(wrong[0])}")
    pairs = zip(map(stated_confidence, completions), success, strict=True)
    return [0.0 if stated is None else round(rule(stated, float(won)), 12) for stated, won in pairs]


def _groups(
    completions: Sequence[Completion], keys: Sequence[Any] | None, columns: Mapping[str, Any]
) -> tuple[list[tuple[str, float | None]], dict[str, list[float]]]:
    """Each completion's key and confidence, and the whole batch's confidences for each key."""
    keys = [None] * len(completions) if keys is None else keys
    _check_length("the column to group by", keys, completions)
    # A prompt may be a list of messages.
    own = list(zip(map(str, keys), map(stated_confidence, completions), strict=True))
    groups: defaultdict[str, list[float]] = defaultdict(list)
    for key, stated in _whole_batch(own, columns):
        if stated is not None:
            groups[key].append(stated)
    return own, groups


def _whole_batch(share: Sequence[Any], columns: Mapping[str, Any]) -> Sequence[Any]:
    """This process's share of a trainer's batch, joined with every other process's."""
    split = os.environ.get("WORLD_SIZE", "1") not in ("", "1")
    # Only a trainer calls in all its processes at once. Any other caller would wait for ever.
    if "trainer_state" not in columns:
        if split:
            warnings.warn(
                "this reward compares a whole batch, but sees only this process's share: pass on "
                "the trainer's trainer_state, so that the shares are joined",
                stacklevel=3,
            )
        return share
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        shares: list[Any] = [None] * distributed.get_world_size()
        distributed.all_gather_object(shares, list(share))
        return [item for each in shares for item in each]
    if split:
        raise ValueError(
            "this reward compares a whole batch, but the batch is split over WORLD_SIZE processes "
            "that torch.distributed does not connect: train in one process, or use brier_reward"
        )
    return share


def _check_length(name: str, column: Sequence[Any], completions: Sequence[Completion]) -> None:
    if len(column) != len(completions):
        raise ValueError(f"{name} has {len(column)} entries for {len(completions)} completions")
