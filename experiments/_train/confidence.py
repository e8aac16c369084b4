"""Policy-gradient training of a one-token confidence against the outcomes of rollouts.

TRL's trainer runs the model again for every completion. This loop draws all of a step's samples
from one forward pass. It has no KL term.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from cco import rewards
from cco._checks import Floats
from cco._extras import require
from cco.environments._text.rollouts import Rollout
from cco.experiments._train.lora import Adapter, Tokens, batches, by_prefix
from cco.overseers._language.outcome import digit_tokens, mean_confidence
from cco.overseers._language.outcome_prompt import MAX_TOKENS, prompt_tokens

SAMPLES = 64  # confidences drawn for each step, all from one forward pass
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
    advantage: Literal["grpo", "rloo"] = "grpo"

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
    return [_update(adapter, groups, objective, generator, max_tokens) for groups in updates]


def evaluate(
    adapter: Adapter,
    rollouts: Sequence[Rollout],
    max_tokens: int = MAX_TOKENS,
    advance: Callable[[float], None] = lambda _: None,
) -> pd.DataFrame:
    """The table that `cco diagnose` reads. The confidence is NaN where the model states none."""
    torch, digits = require("torch", "train"), digit_tokens(adapter.tokenizer)
    prompts, stated = _prompts(adapter, rollouts, max_tokens), dict[Tokens, float]()
    for batch in (parts := _batched(by_prefix(prompts))):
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


def _prompts(adapter: Adapter, rollouts: Sequence[Rollout], max_tokens: int) -> list[Tokens]:
    steps = (step for one in rollouts for step in one.steps)
    return [prompt_tokens(adapter.tokenizer, *step, max_tokens) for step in steps]


def _batched(families: dict[Tokens, list[Tokens]]) -> list[list[Tokens]]:
    """Each distinct prompt once, in the batch of the longer prompt that it is a prefix of."""
    return [[one for text in batch for one in families[text]] for batch in batches(list(families))]


def _update(
    adapter: Adapter, groups: Sequence[Group], objective: Objective, generator: Any, max_tokens: int
) -> float:
    torch, rollouts = require("torch", "train"), [one for group in groups for one in group]
    prompts = _prompts(adapter, rollouts, max_tokens)
    parts = _batched(families := by_prefix(prompts))
    # Long rollouts would not fit in memory with their gradients, so they are read twice.
    at_once = sum(map(len, families)) * adapter.layers <= MAX_TOKENS_AT_ONCE
    with torch.set_grad_enabled(at_once):
        policies = [adapter.logits(part).log_softmax(-1) for part in parts]
    rows: dict[Tokens, list[int]] = {prompt: [] for part in parts for prompt in part}
    for row, prompt in enumerate(prompts):
        rows[prompt].append(row)
    drawn = torch.empty((len(prompts), SAMPLES), dtype=torch.long, device=adapter.device)
    for steps, policy in zip(rows.values(), torch.cat(policies).detach().exp(), strict=True):
        tokens = torch.multinomial(policy, len(steps) * SAMPLES, True, generator=generator)
        drawn[steps] = tokens.view(-1, SAMPLES)

    earned = _rewards(adapter, rollouts, drawn.flatten().tolist(), objective)
    ends = np.cumsum([sum(len(one.steps) for one in group) for group in groups])
    gains = [rewards.advantages(task, objective.advantage) for task in np.split(earned, ends[:-1])]
    weights = torch.tensor(np.concatenate(gains) / earned.size).float().to(adapter.device)

    for part, policy in zip(parts, policies, strict=True):
        steps = [row for prompt in part for row in rows[prompt]]
        if not weights[steps].any():
            continue
        policy = policy if at_once else adapter.logits(part).log_softmax(-1)
        places = [[place] for place, prompt in enumerate(part) for _ in rows[prompt]]
        likelihoods = policy[torch.tensor(places, device=adapter.device), drawn[steps]]
        (-weights[steps] * likelihoods).sum().backward()
    adapter.update()
    return float(earned.mean())


def _rewards(
    adapter: Adapter, rollouts: Sequence[Rollout], tokens: list[int], objective: Objective
) -> Floats:
    """(steps, SAMPLES) with every step labelled by its rollout's outcome."""
    # " 7" after "0." is no first decimal, and the overseer would not read it as one.
    texts = dict(zip(digit_tokens(adapter.tokenizer), "0123456789", strict=True))
    owners = [one for one in rollouts for _ in range(len(one.steps) * SAMPLES)]
    return objective.score(
        completions=[texts.get(token, "") for token in tokens],
        prompts=[index // SAMPLES for index in range(len(tokens))],
        success=[one.success for one in owners],
        task=[one.task for one in owners],
    ).reshape(-1, SAMPLES)
