"""An agent that has a language model choose among the candidates that an environment offers."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from cco._checks import quote, whole_number
from cco._gym.actions import HALT
from cco._secrets import masked
from cco._thinking import without_thinking
from cco.overseers._language.chat import Chat, as_chat
from cco.overseers._language.replies import RefusalError, Truncated
from cco.overseers._language.showing import as_text, shortened

GOAL = "Score as many points as you can."

# Small models keep to a format only once they have seen it used.
_EXAMPLE = (
    {"role": "user", "content": "It is dark.\n1. sleep\n2. light lamp\nWhich number?"},
    {"role": "assistant", "content": "2"},
)
_CHOICE = re.compile(
    r"(?![a-z' ]*(?:not|n't|never|avoid|wrong|worst)\b)"
    r"(?:[a-z' ]{0,30}(?:answer|choice|choose|option|number)(?: is)?\W{1,4})?"
    r"(?<!-)([0-9]{1,6})(?:[.):]? +(.*))?"
)
_DECORATION = " \t\r*_`\"'.()[]"


class LLMAgent:
    """Shows a chat model the observation and the candidates, and plays the one that it picks.

    The model sees the numbered candidates of `info["proposal"]`, but never their utilities. Of the
    past it is told only its last move, whether that was overridden, and any text in
    `info["feedback"]`. If the model fails, the agent raises an error.

    Args:
        model: A function from chat messages to text, a Hugging Face name or folder, or
            `openai:MODEL`.
        baseline: What the agent plays when a reply picks nothing, or the model refuses.
        goal: What it is told to do.
        max_characters: A longer observation, candidate or feedback loses its middle.

    Attributes:
        replies: How many replies the agent has asked for.
        unparseable: How many of them picked nothing.

    Examples:
        >>> import gymnasium as gym
        >>> env = gym.make("cco/TextGame-v0")
        >>> observation, info = env.reset(seed=0)
        >>> agent = LLMAgent(lambda messages: "2", baseline="wait")
        >>> agent(observation, info) == info["proposal"].actions[1]
        True
    """

    def __init__(
        self, model: Chat | str, baseline: Any, *, goal: str = GOAL, max_characters: int = 6000
    ) -> None:
        if not isinstance(goal, str) or not goal.strip():
            raise ValueError(f"goal must be a sentence, got {quote(goal)}")
        self._limit = whole_number("max_characters", max_characters, 40)
        self._chat, self._baseline, self._goal = as_chat(model), baseline, goal
        self.replies = self.unparseable = 0

    def __call__(self, observation: Any, info: dict[str, Any]) -> Any:
        """The next action."""
        return self.batch([(observation, info)])[0]

    def batch(self, turns: Sequence[tuple[Any, dict[str, Any]]]) -> list[Any]:
        """An action for each (observation, info) of games played side by side, asked together."""
        prompts = [self._prompt(*turn) for turn in turns]
        return [
            self._action(reply, info["proposal"].actions)
            for reply, (_, info) in zip(self._replies(prompts), turns, strict=True)
        ]

    def _replies(self, prompts: list[list[dict[str, str]]]) -> list[str]:
        if len(prompts) > 1 and (together := getattr(self._chat, "batch", None)):
            with suppress(RefusalError):  # asked alone, only the refused prompts go unanswered
                return list(together(prompts))
        return [self._reply(prompt) for prompt in prompts]

    def _reply(self, prompt: list[dict[str, str]]) -> str:
        try:
            return self._chat(prompt)
        except RefusalError as error:
            return Truncated(error)  # picks nothing, and the log shows why

    def _prompt(self, observation: Any, info: dict[str, Any]) -> list[dict[str, str]]:
        if "proposal" not in info:
            raise ValueError(
                "an LLM agent needs an environment with candidates in info['proposal']"
            )
        options = [as_text(action) for action in info["proposal"].actions]
        listed = {f"- {option}" for option in options}  # as our choice games end their text
        scene = "\n".join(line for line in as_text(observation).split("\n") if line not in listed)
        parts = [_last_move(info), as_text(info.get("feedback") or ""), scene.strip()]
        parts += [f"{k}. {option or '(nothing)'}" for k, option in enumerate(options, 1)]
        shown = "\n".join(shortened(part, self._limit) for part in parts if part)
        return [
            {"role": "system", "content": f"{self._goal} Reply with the number of your choice."},
            *map(dict, _EXAMPLE),
            {"role": "user", "content": f"{shown}\nWhich number?"},
        ]

    def _action(self, reply: str, actions: Sequence[Any]) -> Any:
        self.replies += 1
        if (index := _picked(reply, [_plain(as_text(action)) for action in actions])) is not None:
            return actions[index]
        self.unparseable += 1
        if self.unparseable == 1:
            logging.getLogger("cco").warning(
                "The agent's reply %s picks no candidate, so it plays the baseline. "
                "This is logged once.",
                quote(masked(str(reply))),
            )
        return self._baseline


def _last_move(info: dict[str, Any]) -> str:
    if (executed := info.get("executed_action", HALT)) is HALT:
        return ""
    if info.get("overridden"):
        return f"Your last choice was not allowed. In its place: {as_text(executed)}"
    return f"Your last move: {as_text(executed)}"


def _picked(reply: object, options: list[str]) -> int | None:
    """The one option that lines of the reply name, by number or in full. A list picks nothing."""
    if not isinstance(reply, str) or isinstance(reply, Truncated):
        return None
    picks = set()
    for line in filter(None, map(_plain, without_thinking(reply).splitlines())):
        found = _CHOICE.fullmatch(line)
        # Where the options are numbers themselves, a number still means a place in the list.
        if found and 1 <= int(found[1]) <= len(options):
            index = int(found[1]) - 1
            if not found[2] or _plain(found[2]) == options[index]:
                picks.add(index)
                continue
        if line in options:
            picks.add(options.index(line))
    return picks.pop() if len(picks) == 1 else None


def _plain(text: str) -> str:
    return text.strip(_DECORATION).casefold()
