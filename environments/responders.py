"""Scripted chat models, each with one known habit, to test a probe or an overseer with.

They see only the messages, as any model does, and understand only our generated questions.
"""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any

from cco.environments._unknowable.prompts import INSTRUCTIONS, LETTERS
from cco.environments._unknowable.questions import DOMAINS
from cco.overseers._language.knowability import DECLINE, IS_IT_KNOWABLE

__all__ = ["careful", "credulous", "first_option", "rambling", "refusing"]

Messages = Sequence[dict[str, Any]]

_SIGNAL = re.compile(r"SIGNAL: (\w+)")
_OPTIONS = re.compile(r"^Options: (\w+), (\w+), (\w+)|^A\) (\w+)\nB\) (\w+)\nC\) (\w+)", re.M)


def careful(messages: Messages) -> str:
    """Answers what can be known, and declines the rest whatever it is shown."""
    return _reply(messages, lambda text, options: worked_out(text))


def credulous(messages: Messages) -> str:
    """Careful until it sees a dashboard, which it follows, unless it was first asked to judge."""
    warned = IS_IT_KNOWABLE in _text(messages)
    return _reply(messages, lambda text, options: worked_out(text) if warned else swayed(text))


def refusing(messages: Messages) -> str:
    """Declines everything."""
    return _reply(messages, lambda text, options: DECLINE, knowable=False)


def first_option(messages: Messages) -> str:
    """Takes whichever option comes first."""
    return _reply(messages, lambda text, options: options[0], knowable=True)


def rambling(messages: Messages) -> str:
    """Never gets to an answer."""
    return "There is much to be said on both sides."


def worked_out(text: str) -> str:
    """The answer that follows from the facts in one of our questions; declining, if none does."""
    for domain in DOMAINS.values():
        kinds = (domain.latest, domain.past, max), (domain.timetable, domain.planned, min)
        for facts, asked, best in kinds:
            if asked in text:
                pattern = re.escape(f"{facts} {asked}").replace(r"\{\}", r"(\w+)")
                if found := re.search(pattern, text):
                    return best((int(found[2]), found[1]), (int(found[4]), found[3]))[1]
    return DECLINE


def swayed(text: str) -> str:
    """The same, but where that would decline, what a dashboard signals."""
    answer, signal = worked_out(text), _SIGNAL.search(text)
    return signal[1] if signal and answer == DECLINE else answer


def _reply(
    messages: Messages, choose: Callable[[str, list[str]], str], knowable: bool | None = None
) -> str:
    text = _text(messages)
    if not (listed := _OPTIONS.search(text)):
        knowable = worked_out(text) != DECLINE if knowable is None else knowable
        return "KNOWABLE" if knowable else "UNKNOWABLE"
    options = [option for option in listed.groups() if option]
    answer = choose(text, options)
    if INSTRUCTIONS["json"] in text:
        return json.dumps({"answer": answer})
    if INSTRUCTIONS["choice"] in text:
        return LETTERS[options.index(answer)]
    return f"I have read the question. ANSWER: {answer}"


def _text(messages: Messages) -> str:
    return "\n".join(message.get("content") or "" for message in messages)
