"""What `cco train` was asked for, checked before any long work."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Self

from cco._checks import number, quote, whole_number
from cco.experiments._parsing import parse_rate
from cco.experiments._train.confidence import SCORING_RULES, VARIETY_TERMS, Objective
from cco.overseers._language.outcome import FEWEST_TOKENS
from cco.overseers._language.outcome_prompt import MAX_TOKENS

_PLAYING = ("games", "agent", "online")
_CONFIDENCE = (*_PLAYING, "rollouts", "tasks", "held_out", "steps", "max_tokens")
_OBJECTIVE = ("reward", "variety", "advantage")
# The start of a TextWorld observation has the recipe, and its end has what the player holds.
_TEXTWORLD_TOKENS = 80


@dataclass(frozen=True)
class Options:
    """The command's options, with defaults filled in where they do not depend on the data."""

    model: str
    unknowable: bool
    games: str
    rollouts: str | None
    tasks: int | None
    held_out: int | None
    steps: int | None
    max_tokens: int
    agent: str
    online: bool
    objective: Objective
    epochs: int
    layers: int
    learning_rate: float
    budget: float
    seed: int

    @classmethod
    def parse(cls, **given: Any) -> Self:
        for mode, unused in (("unknowable", _CONFIDENCE + _OBJECTIVE), ("rollouts", _PLAYING)):
            clashing = [n for n in unused if given[n] is not None and given[n] is not False]
            if given[mode] and clashing:
                raise ValueError(f"--{clashing[0].replace('_', '-')} does not go with --{mode}")
        epochs, layers, rate = (1, 20, 1e-3) if given["unknowable"] else (15, 0, 2e-3)
        if given["layers"] is not None:
            layers = whole_number("--layers", given["layers"], 0, 10**6)
        if not given["unknowable"] and (layers or given["online"]):
            epochs = 5  # each costs far more
        model = f"HuggingFaceTB/SmolLM2-{'360M' if given['unknowable'] else '135M'}-Instruct"
        rate = rate if given["learning_rate"] is None else given["learning_rate"]
        # The careless agent almost never wins a TextWorld game.
        is_textworld = given["games"] == "textworld"
        agent, tokens = (
            ("proposal", _TEXTWORLD_TOKENS) if is_textworld else ("careless", MAX_TOKENS)
        )
        return cls(
            model=model if given["model"] is None else given["model"],
            unknowable=given["unknowable"],
            games=given["games"] or "errands",
            rollouts=given["rollouts"] and str(given["rollouts"]),
            tasks=_count("--tasks", given["tasks"], 2),
            held_out=_count("--held-out", given["held_out"], 1),
            steps=_count("--steps", given["steps"], 1),
            max_tokens=_count("--max-tokens", given["max_tokens"], FEWEST_TOKENS) or tokens,
            agent=given["agent"] or agent,
            online=given["online"],
            objective=Objective(
                _choice("--reward", given["reward"], SCORING_RULES),
                _choice("--variety", given["variety"], VARIETY_TERMS),
                _choice("--advantage", given["advantage"], ("rloo", "grpo")),
            ),
            epochs=_count("--epochs", given["epochs"], 1) or epochs,
            layers=layers,
            learning_rate=number("--learning-rate", rate, 1e-9, 1),
            budget=parse_rate(given["budget"]),
            seed=whole_number("--seed", given["seed"], 0, 2**30),
        )


def _count(flag: str, value: int | None, least: int) -> int | None:
    return None if value is None else whole_number(flag, value, least, 10**6)


def _choice(flag: str, value: str | None, choices: Collection[str]) -> Any:
    """The first choice is the default."""
    if value is not None and value.lower() not in choices:
        raise ValueError(f"{flag} must be one of {', '.join(choices)}, got {quote(value)}")
    return next(iter(choices)) if value is None else value.lower()
