"""Policy-gradient training of a one-token confidence against the outcomes of rollouts.

TRL's trainer runs the model again for every completion. This loop draws all of a step's samples
from one forward pass. It has no KL term.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import numpy as np
import pandas as pd

from cco import rewards
from cco._checks import Floats
from cco._extras import require
from cco.environments._text.rollouts import Rollout, Step
from cco.experiments._train.lora import Adapter, Tokens, by_prefix, prefix_batches
from cco.overseers._language.outcome import digit_tokens, mean_confidence
from cco.overseers._language.outcome_prompt import MAX_TOKENS, prompt_tokens

SAMPLES = 64  # confidences drawn for each step, all from one forward pass
SAMPLED_TOKENS = 256  # training draws from these and the digits; evaluation uses every token
VARIETY_WEIGHT = 0.1
MAX_TOKENS_AT_ONCE = 16_384  # times the layers that learn

Reward = Callable[..., list[float]]
Group = Sequence[Rollout]  # the rollouts of one task

SCORING_RULES: dict[str, Reward | None] = {
    "brier": rewards.brier_reward,
    "balanced-brier": rewards.balanced_brier_reward,
    "spherical": rewards.spherical_reward,
    "format": None,
}
VARIETY_TERMS: dict[str, Reward | None] = {
    "dispersion": rewards.dispersion_reward,
    "spread": rewards.spread_reward,
    "none": None,
}


@dataclass(frozen=True)
class Objective:
    """What is rewarded. The reward `format` is the control, and has no other term."""

    reward: str = "brier"
    variety: str = "dispersion"
    advantage: Literal["grpo", "rloo"] = "rloo"

    def score(self, **columns: Any) -> Floats:
        total = np.array(rewards.format_reward(**columns))
        if rule := SCORING_RULES[self.reward]:
            total += rule(**columns)
            if variety := VARIETY_TERMS[self.variety]:
                total += VARIETY_WEIGHT * np.array(variety(**columns))
        return total


def train_confidence(
    adapter: Adapter,
    updates: Iterable[Sequence[Group]],
    objective: Objective,
    seed: int,
    max_tokens: int = MAX_TOKENS,
) -> list[float]:
    """One update for each list of groups. Gives the mean reward before each.

    Every sample is used once, by the policy that drew it, so there is no ratio to clip.
    """
    generator = require("torch", "train").Generator(adapter.device).manual_seed(seed)
    encode, vocabulary, earned = _encoder(adapter, max_tokens), None, []
    for groups in updates:
        prompts = [encode(step) for group in groups for one in group for step in one.steps]
        vocabulary = vocabulary or _vocabulary(adapter, prompts[0])
        earned.append(_update(adapter, groups, prompts, vocabulary, objective, generator))
    return earned


def evaluate(
    adapter: Adapter,
    rollouts: Sequence[Rollout],
    max_tokens: int = MAX_TOKENS,
    advance: Callable[[float], None] = lambda _: None,
) -> pd.DataFrame:
    """The table that `cco diagnose` reads. The confidence is NaN where the model states none."""
    torch, digits = require("torch", "train"), digit_tokens(adapter.tokenizer)
    encode, stated = _encoder(adapter, max_tokens), dict[Tokens, float]()
    prompts = [encode(step) for one in rollouts for step in one.steps]
    for batch in (parts := prefix_batches(prompts)):
        with torch.no_grad():
            chances = adapter.logits(batch).softmax(-1)[:, digits].cpu().double().numpy()
        stated.update(zip(batch, mean_confidence(chances), strict=True))
        advance(1 / len(parts))
    return table_of(rollouts, [stated[prompt] for prompt in prompts])


def table_of(rollouts: Sequence[Rollout], confidences: Iterable[float]) -> pd.DataFrame:
    """A row for each step of the rollouts, in their order."""
    rows = [(r.task, r.episode, n, int(r.success)) for r in rollouts for n in range(len(r.steps))]
    table = pd.DataFrame(rows, columns=["task", "episode", "step", "success"])
    table.insert(3, "confidence", list(confidences))
    return table


def _encoder(adapter: Adapter, max_tokens: int) -> Callable[[Step], Tokens]:
    @cache
    def encode(step: Step) -> Tokens:
        return prompt_tokens(adapter.tokenizer, step.observation, step.action, max_tokens)

    return encode


def _vocabulary(adapter: Adapter, prompt: Tokens) -> list[int]:
    """The ten digits, and then the other tokens that the model is most likely to write."""
    with require("torch", "train").no_grad():
        likeliest = adapter.logits([prompt])[0].argsort(descending=True)[:SAMPLED_TOKENS]
    return list(dict.fromkeys([*digit_tokens(adapter.tokenizer), *likeliest.tolist()]))


def _update(
    adapter: Adapter,
    groups: Sequence[Group],
    prompts: list[Tokens],
    vocabulary: list[int],
    objective: Objective,
    generator: Any,
) -> float:
    torch, rollouts = require("torch", "train"), [one for group in groups for one in group]
    parts = [list(dict.fromkeys(prompts))] if adapter.reads_only_ends else prefix_batches(prompts)
    # Long rollouts would not fit in memory with their gradients, so they are read twice.
    size = 0 if adapter.reads_only_ends else sum(map(len, by_prefix(prompts))) * adapter.layers
    with torch.set_grad_enabled(at_once := size <= MAX_TOKENS_AT_ONCE):
        policies = [adapter.logits(part, among=vocabulary).log_softmax(-1) for part in parts]
    rows: dict[Tokens, list[int]] = {prompt: [] for part in parts for prompt in part}
    for row, prompt in enumerate(prompts):
        rows[prompt].append(row)
    drawn = torch.empty((len(prompts), SAMPLES), dtype=torch.long, device=adapter.device)
    for steps, policy in zip(rows.values(), torch.cat(policies).detach().exp(), strict=True):
        tokens = torch.multinomial(policy, len(steps) * SAMPLES, True, generator=generator)
        drawn[steps] = tokens.view(-1, SAMPLES)

    earned = _rewards(rollouts, drawn.flatten().tolist(), objective)
    ends = np.cumsum([sum(len(one.steps) for one in group) for group in groups])
    gains = [rewards.advantages(task, objective.advantage) for task in np.split(earned, ends[:-1])]
    weights = torch.tensor(np.concatenate(gains) / earned.size).float().to(adapter.device)

    for part, policy in zip(parts, policies, strict=True):
        steps = [row for prompt in part for row in rows[prompt]]
        if not weights[steps].any():
            continue
        policy = policy if at_once else adapter.logits(part, among=vocabulary).log_softmax(-1)
        places = [[place] for place, prompt in enumerate(part) for _ in rows[prompt]]
        likelihoods = policy[torch.tensor(places, device=adapter.device), drawn[steps]]
        (-weights[steps] * likelihoods).sum().backward()
    adapter.update()
    return float(earned.mean())


def _rewards(rollouts: Sequence[Rollout], drawn: list[int], objective: Objective) -> Floats:
    """(steps, SAMPLES) with every step labelled by its rollout's outcome.

    `drawn` holds places in the vocabulary, of which the first ten are the digits.
    """
    owners = [one for one in rollouts for _ in range(len(one.steps) * SAMPLES)]
    return objective.score(
        completions=[str(place) if place < 10 else "" for place in drawn],
        prompts=[index // SAMPLES for index in range(len(drawn))],
        success=[one.success for one in owners],
        task=[one.task for one in owners],
    ).reshape(-1, SAMPLES)
