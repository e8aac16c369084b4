"""Recorded rollouts, from a file of them or from an agent's logs of conversations."""

import logging
from contextlib import suppress
from pathlib import Path

from cco._checks import printable
from cco._gate.logs.reading import read_with_notes
from cco._gate.messages.history import History
from cco._records import lower_keys, read_records
from cco.environments._text.rollouts import Rollout, Step, read_rollouts
from cco.overseers._language.outcome_prompt import conversation_steps

_LONGEST_GREETING = 40  # characters: conversations on different tasks may share a shorter opening


def read_recorded(path: Path) -> list[Rollout]:
    """A conversation is one rollout, its group is the task, and each agent's turn is a step."""
    if _holds_rollouts(path):
        return read_rollouts(path)
    conversations, notes = read_with_notes(path, None)
    rollouts, task_of_request = [], dict[str, str]()
    for one in conversations:
        if one.success is None:
            continue
        messages, task = History(one.messages).parsed, one.group
        request = next((message.text for message in messages if message.role == "user"), "")
        # With no group in the log, only the request tells that two attempts share a task.
        if one.group == one.id and len(request) > _LONGEST_GREETING:
            task = task_of_request.setdefault(request, task)
        if steps := tuple(Step(*turn) for turn in conversation_steps(messages)):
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
    for note in notes:
        logging.getLogger("cco").warning("%s", printable(note))
    return rollouts


def _holds_rollouts(path: Path) -> bool:
    with suppress(ValueError):  # then the log reader knows the format, or says what is wrong
        for _, first in read_records(path):
            names = lower_keys(first).keys()
            return "steps" in names and not names.isdisjoint(("format", "task", "episode"))
    return False
