"""Rewards for a stated confidence that an episode will succeed (arXiv 2610.18614).

Each is a function that TRL's `GRPOTrainer` takes in `reward_funcs`. `success`, and `task` if there
is one, are columns of the data set. A completion is text, or a list of chat messages.

>>> brier_reward(["0.8", "80%", "<confidence>0.8</confidence>", "maybe"], success=[1, 0, 1, 1])
[0.96, 0.36, 0.96, 0.0]
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from cco._checks import Floats, float_array, quote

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
    The digit d stands for the middle of the tenth that begins at 0.d.

    >>> [stated_confidence(text) for text in ("0.7", "70%", "7", "1.0", "1", "1.5")]
    [0.7, 0.7, 0.75, 1.0, 0.15, None]
    """
    if not isinstance(completion, str):
        completion = (completion[-1].get("content") or "") if completion else ""
    return _parsed(completion) if isinstance(completion, str) else None


def brier_reward(
    completions: Sequence[Completion], success: Sequence[float], **columns: Any
) -> list[float]:
    """1 − (confidence − success)², and 0 for a reply that states none. Strictly proper."""
    return _scored(completions, success, lambda stated, won: 1 - (stated - won) ** 2)


def balanced_brier_reward(
    completions: Sequence[Completion], success: Sequence[float], **columns: Any
) -> list[float]:
    """Brier's, weighted so that the batch's successes count as much as its failures.

    That keeps a rare outcome from being ignored, and calibrates to even odds, not the true ones.
    """
    rewards, counts = brier_reward(completions, success), Counter(success)
    shares = [len(success) / (len(counts) * counts[won]) for won in success]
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
    rewards = [0.0] * len(completions)
    for group in _groups(completions, task):
        mean = sum(group.values()) / len(group)
        for index, stated in group.items():
            rewards[index] = abs(stated - mean)
    return rewards


def dispersion_reward(
    completions: Sequence[Completion], prompts: Sequence[Any] | None = None, **columns: Any
) -> list[float]:
    """The share of the confidences stated for the same prompt that differ from this one.

    A model that always states the same one has no advantages left to learn from.
    """
    rewards = [0.0] * len(completions)
    for group in _groups(completions, prompts):
        counts = Counter(group.values())
        for index, stated in group.items():
            rewards[index] = 1 - counts[stated] / len(group)
    return rewards


def advantages(rewards: ArrayLike, method: Literal["grpo", "rloo"] = "grpo") -> Floats:
    """(steps, samples) how much better each of a task's completions did than the step's others.

    RLOO takes off the mean of the others. GRPO takes off the mean of all, and divides by one
    standard deviation for the whole task. One for each step would leave only the sign of its
    outcome, and drive every confidence to 0 or 1.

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
    stated = _TAGGED.findall(text) or [text]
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
    completions: Sequence[Completion], keys: Sequence[Any] | None
) -> list[dict[int, float]]:
    """For each key, the confidences that were stated, by their place in the batch."""
    keys = [None] * len(completions) if keys is None else keys
    _check_length("the column to group by", keys, completions)
    groups: defaultdict[str, dict[int, float]] = defaultdict(dict)
    for index, (completion, key) in enumerate(zip(completions, keys, strict=True)):
        if (stated := stated_confidence(completion)) is not None:
            groups[str(key)][index] = stated  # a prompt may be a list of messages
    return list(groups.values())


def _check_length(name: str, column: Sequence[Any], completions: Sequence[Completion]) -> None:
    if len(column) != len(completions):
        raise ValueError(f"{name} has {len(column)} entries for {len(completions)} completions")
