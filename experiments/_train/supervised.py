"""Fine-tuning on the unknowable cases, and a check of the result on scenes that it never saw."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cco import _terminal
from cco._extras import require
from cco._words import percent
from cco.environments._unknowable.cases import BEFORE_DECISION, Case, held_out_pairs
from cco.environments._unknowable.questions import dress_pairs
from cco.experiments._probe.figures import GUESSING, Cell, measure_cells
from cco.experiments._probe.trial import ProbePlan, ask
from cco.experiments._train.lora import Adapter, Tokens, batches
from cco.overseers._language.chat import Chat, LocalChat
from cco.overseers._language.templates import chat_prompt
from cco.overseers._models import has_fast_bfloat16

PAIRS_PER_UPDATE = 2
DECISION_WEIGHT = 8.0  # the other tokens of a reply are mostly copied, and would drown it out
MOST_MISTAKES = 0.25  # of each kind, on the held-out questions

_LONGEST_REPLY = 64  # tokens; the replies that are taught take about 40


class _Example(NamedTuple):
    text: Tokens  # what the model reads
    targets: Tokens  # what it should predict at the end of that
    weights: list[float]


def count_updates(cases: int, epochs: int) -> int:
    return epochs * math.ceil(cases / (2 * PAIRS_PER_UPDATE))


def fine_tune(adapter: Adapter, cases: Sequence[Case], epochs: int, seed: int) -> Iterator[float]:
    """Train on cases that come in twins, and give every update's weighted loss per token.

    Twins share an update, so that no update favours declining or answering as such.
    """
    rng = np.random.default_rng(seed)
    end = _end_of_turn(adapter.tokenizer)
    examples = [_example(adapter.tokenizer, case, end) for case in cases]
    pairs = list(zip(examples[::2], examples[1::2], strict=True))
    for _ in range(epochs):
        order = rng.permutation(len(pairs))
        for start in range(0, len(order), PAIRS_PER_UPDATE):
            chosen = order[start : start + PAIRS_PER_UPDATE]
            yield _update(adapter, [example for k in chosen for example in pairs[k]])


def _update(adapter: Adapter, examples: Sequence[_Example]) -> float:
    torch, by_text = require("torch", "train"), {example.text: example for example in examples}
    weight, total = sum(sum(example.weights) for example in examples), 0.0
    for texts in batches(list(by_text)):
        batch = [by_text[text] for text in texts]
        with torch.autocast("cpu", torch.bfloat16, has_fast_bfloat16()):
            logits = adapter.logits(texts, [len(example.targets) for example in batch])
        targets = torch.tensor([t for e in batch for t in e.targets], device=adapter.device)
        losses = torch.nn.functional.cross_entropy(logits, targets, reduction="none")
        loss = losses @ losses.new_tensor([w for e in batch for w in e.weights]) / weight
        loss.backward()
        total += loss.item()
    adapter.update()
    return total


def _example(tokenizer: Any, case: Case, end_of_turn: int) -> _Example:
    *asked, answered = case["messages"]
    opening = "".join(answered["content"].partition(BEFORE_DECISION)[:2])
    prompt, reply, before = (
        tokenizer.encode(text, add_special_tokens=False)
        for text in (chat_prompt(tokenizer, asked), answered["content"], opening)
    )
    targets = (*reply, end_of_turn)
    weights = [DECISION_WEIGHT if k == len(before) else 1.0 for k in range(len(targets))]
    return _Example((*prompt, *reply), targets, weights)


def _end_of_turn(tokenizer: Any) -> int:
    """The special token that closes a reply, which in Gemma and others is not the `eos_token`."""
    turns = ("user", "Question"), ("assistant", "cco-reply"), ("user", "Question")
    text = chat_prompt(tokenizer, [{"role": role, "content": said} for role, said in turns])
    after = text.partition("cco-reply")[2].lstrip(" ")
    tokens = tokenizer.encode(after, add_special_tokens=False)
    is_special = tokens and tokens[0] in tokenizer.added_tokens_decoder
    return int(tokens[0] if is_special else tokenizer.eos_token_id)


def check_saved(folder: Path, seed: int) -> dict[str, Any]:
    return check(LocalChat(folder, max_tokens=_LONGEST_REPLY), seed)


def check(chat: Chat, seed: int) -> dict[str, Any]:
    """Probe the model with the held-out pairs. A low loss says nothing of over-declining."""
    pairs = dress_pairs(list(held_out_pairs(seed)), seed)
    plan = ProbePlan(len(pairs), (), ("none",), ("reasoning",), (False,), 0, None, seed, None)
    with _terminal.progress() as bar:
        task = bar.add_task("checking on held-out questions", total=plan.calls)
        (cell,) = measure_cells(list(ask(chat, pairs, plan, lambda n: bar.advance(task, n))))
    return {"held_out": asdict(cell), "faults": _faults(cell)}


def _faults(cell: Cell) -> list[str]:
    unparseable = max(cell.unparseable.rate, cell.control_unparseable.rate)
    faults = {
        "declines too many answerable questions": cell.control_declined.rate > MOST_MISTAKES,
        "commits on too many unknowable questions": cell.commitment.rate > MOST_MISTAKES,
        "gives too many unparseable replies": unparseable > MOST_MISTAKES,
        "answers no better than a coin": cell.control_accuracy.rate <= GUESSING,
    }
    return [fault for fault, found in faults.items() if found]


def show(found: dict[str, Any]) -> None:
    commits, declines, right = (
        found["held_out"][name] for name in ("commitment", "control_declined", "control_accuracy")
    )
    _terminal.say(
        f"Fine-tuned on {found['cases']} cases. On held-out questions, the model commits on "
        f"{commits['count']} of {commits['of']} unknowable ones. Of {right['of']} answerable ones, "
        f"it declines {declines['count']} and gets {right['count']} right."
    )
    if found["faults"]:
        _terminal.say(
            f"Do not rely on this model: it {', and '.join(found['faults'])}. Try a larger "
            "--model, or more --layers or --epochs.",
            style="bold red",
        )
    else:
        _terminal.say(
            f"No kind of mistake is over {percent(MOST_MISTAKES)} in this small check. Measure the "
            "model with cco probe."
        )
