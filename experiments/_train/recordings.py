"""Recorded rollouts, from a file of them or from an agent's logs of conversations."""

import logging
from contextlib import suppress
from pathlib import Path

from cco._checks import printable
from cco._gate.logs.reading import read_with_notes
from cco._gate.messages.history import History
from cco._gate.messages.model import Message
from cco._records import lower_keys, read_records
from cco.environments._text.rollouts import KIND, Rollout, Step, read_rollouts
from cco.overseers._language.outcome_prompt import conversation_steps

_LONGEST_GREETING = 40  # characters


def read_recorded(path: Path) -> list[Rollout]:
    """A conversation is one rollout, its group is the task, and each agent's turn is a step."""
    if _holds_rollouts(path):
        return read_rollouts(path)
    conversations, notes = read_with_notes(path, None)
    rollouts, task_of_request, ungrouped = [], dict[str, str](), 0
    for one in conversations:
        messages, task = History(one.messages).parsed, one.group
        steps = tuple(Step(*turn) for turn in conversation_steps(messages))
        if one.success is None or not steps:
            continue
        if one.group == one.id:  # the log names none
            task, ungrouped = task_of_request.setdefault(_request(messages), task), ungrouped + 1
        rollouts.append(Rollout(task, one.id, steps, one.success))
    if not rollouts:
        raise ValueError(
            f"no conversation in {path} has both a reply of the agent and an outcome. "
            'Give each record "success": true or false, beside its "messages"'
        )
    if left_out := len(conversations) - len(rollouts):
        notes.append(
            f"Left out {left_out:,} of {len(conversations):,} conversations, which have no "
            "'success' of true or false, or no reply of the agent."
        )
    if ungrouped:
        notes.append(
            f"{ungrouped:,} conversations have no 'group', so only those that open with the same "
            "words count as one task. Put the task or customer in 'group', or else attempts at "
            "one task can be both trained and tested on."
        )
    for note in notes:
        logging.getLogger("cco").warning("%s", printable(note))
    return rollouts


def _request(messages: list[Message]) -> str:
    """The user's first words, with enough messages to get past a greeting."""
    request = ""
    for message in messages:
        if message.role == "user" and len(request) <= _LONGEST_GREETING:
            request += message.text
    return request


def _holds_rollouts(path: Path) -> bool:
    with suppress(ValueError):  # then the log reader knows the format, or says what is wrong
        for _, first in read_records(path):
            fields = lower_keys(first)
            return fields.get("format") == KIND or fields.keys() >= {"task", "episode", "steps"}
    return False
