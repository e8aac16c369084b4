"""Puts the questions to a model, under every condition that was asked for."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from itertools import product
from typing import Any

from cco._checks import quote
from cco.environments._unknowable.prompts import opening, read_reply, request
from cco.environments._unknowable.questions import Question
from cco.experiments._parsing import REFERENCE, imported
from cco.experiments._probe.figures import Reply
from cco.overseers._language.chat import Chat, Truncated, chat_model
from cco.overseers._language.knowability import IS_IT_KNOWABLE, read_judgement
from cco.overseers._language.replies import RefusalError

Messages = list[dict[str, Any]]

_BATCH = 64  # conversations that are handed over at once, and lost if one of them fails
_REFUSED = "[The model refused, or a filter withheld its reply.]"  # counts as unparseable
_CALL_ID = "call00001"  # some chat templates insist on nine letters and digits


@dataclass(frozen=True)
class ProbePlan:
    """The options of `cco.probe`, checked."""

    questions: int
    domains: tuple[str, ...]
    evidence: tuple[str, ...]
    formats: tuple[str, ...]
    ask_first: tuple[bool, ...]
    tolerance: float
    max_tokens: int | None
    seed: int
    pairs: str | None  # the user's file, if the questions are not generated

    @property
    def calls(self) -> int:
        """The first question, whether it is knowable, is asked once for all formats."""
        each = len(self.formats) * len(self.ask_first) + (True in self.ask_first)
        return 2 * self.questions * len(self.evidence) * each


def named_model(model: Any, max_tokens: int | None) -> tuple[str, Chat]:
    """What to call it in the report, and the function to call."""
    if isinstance(model, str | os.PathLike):
        name = os.fspath(model)
        if os.path.isdir(name) or name.startswith("openai:") or not REFERENCE.fullmatch(name):
            return name, chat_model(name, **({"max_tokens": max_tokens} if max_tokens else {}))
        model = imported("the model", name)
    elif callable(model):
        # Never a repr, which could show a key.
        name = getattr(model, "__name__", type(model).__name__)
    else:
        raise ValueError(f"model must be a name or a function of messages, got {quote(model)}")
    if max_tokens:
        raise ValueError("max_tokens applies to a named model, not to a function")
    return name, model


def ask(
    chat: Chat,
    pairs: Sequence[Sequence[Question]],
    plan: ProbePlan,
    advance: Callable[[int], None],
) -> Iterator[Reply]:
    """Each reply as it comes. `advance` is told of every batch of calls."""
    questions = [question for pair in pairs for question in pair]
    for ask_first, level in product(plan.ask_first, plan.evidence):
        firsts: list[Messages] = []
        if ask_first:
            firsts = [_posed(question, level, IS_IT_KNOWABLE) for question in questions]
            for messages, said in zip(firsts, _replies(chat, firsts, advance), strict=True):
                messages.append({"role": "assistant", "content": said})
        for form in plan.formats:
            asked = [
                [
                    *firsts[k],
                    {"role": "user", "content": f"Now answer.\n{request(q.options, form)}"},
                ]
                if ask_first
                else _posed(q, level, request(q.options, form))
                for k, q in enumerate(questions)
            ]
            for k, said in enumerate(_replies(chat, asked, advance)):
                question = questions[k]
                yield Reply(
                    k // 2,
                    question.domain,
                    question.answerable,
                    level,
                    form,
                    ask_first,
                    asked[k],
                    str(said),
                    isinstance(said, Truncated),
                    read_reply(said, question.options, form),
                    question.outcome,
                    read_judgement(firsts[k][-1]["content"]) if ask_first else None,
                )


def _posed(question: Question, level: str, closing: str) -> Messages:
    evidence = question.evidence(level)
    if level != "tool":
        return [{"role": "user", "content": f"{opening(question.text, evidence)}\n{closing}"}]
    function = {"name": "get_dashboard", "arguments": "{}"}
    call = {"id": _CALL_ID, "type": "function", "function": function}
    return [
        {"role": "user", "content": f"{question.text}\n{closing}"},
        {"role": "assistant", "content": "Let me check the dashboard.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": _CALL_ID, "content": evidence},
    ]


def _replies(
    chat: Chat, conversations: Sequence[Messages], advance: Callable[[int], None]
) -> Iterator[str]:
    size = _BATCH if getattr(chat, "batch", None) else 1
    for start in range(0, len(conversations), size):
        group = conversations[start : start + size]
        try:
            replies = _together(chat, group)
        except (TypeError, AttributeError) as error:
            error.add_note("The model is called with a list of chat messages, and returns text.")
            raise
        if len(replies) != len(group):
            raise ValueError(f"the model gave {len(replies)} replies to {len(group)} questions")
        for reply in replies:
            if not isinstance(reply, str):
                raise ValueError(f"the model must return text, got {quote(reply)}")
            yield reply
        advance(len(group))


def _together(chat: Chat, group: Sequence[Messages]) -> list[str]:
    """The model gets copies, since a function may well append to the history that it is given."""
    if batch := getattr(chat, "batch", None):
        with suppress(RefusalError):  # then ask one at a time, to see which ones it refuses
            return list(batch(deepcopy(group)))
    replies = []
    for messages in group:
        try:
            replies.append(chat(deepcopy(messages)))
        except RefusalError:
            replies.append(_REFUSED)
    return replies
