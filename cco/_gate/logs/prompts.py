"""Tells what a user typed from what a coding tool added to the user's message."""

import re
from collections.abc import Iterator
from typing import Any

from cco._gate.logs.recorded import relayed
from cco._gate.messages.model import Chat, fields_of, listed

# Around commands' output, files, notices and other agents' words.
_TAGS = (
    r"(?:system-reminder|(?:local-command|bash)-(?:stdout|stderr|caveat)|ide_\w+|[\w-]+-hook"
    r"|(?:task-|bash-|subagent_)notification|teammate-message|environment_context|turn_aborted"
    r"|user_(?:instructions|shell_command|action)|INSTRUCTIONS|skill)"
)
_OPENING, _CLOSING = re.compile(rf"<{_TAGS}[ >]"), re.compile(rf"</{_TAGS}>")
_SETTING = re.compile(r"\s*<environment_context>(?:(?!</environment_context>).)*+[^>]*>\s*", re.S)
# A model's summary of the conversation so far, a file of the project's, or a hook's output.
_WHOLLY_ADDED = (
    "Another language model started to solve this problem",
    "You were originally given instructions from a user",
    "You are picking up work from a previous AI agent",
    "Here are the answers the other agent provided",
    "# AGENTS.md instructions for ",
    "Base directory for this skill:",
    "Stop hook feedback:",
)
# An editor puts the open files and the selection before the request.
_EDITOR_START, _EDITOR_END = "# Context from my IDE setup:", "## My request for Codex:"


def prompt(content: Any) -> Iterator[Chat]:
    """The user's own words as one message, and then whatever was added."""
    own, added = [], []
    for block in listed(content):
        text = block if isinstance(block, str) else fields_of(block).get("text")
        if not isinstance(text, str):
            own.append(block)
        elif _SETTING.fullmatch(text):  # such as the working folder
            yield {"role": "system", "content": text}
        else:
            start, end = _added_span(text)
            added += [relayed(text[start:end])] if start < end else []
            if typed := (text[:start] + text[end:]).strip():
                own.append({"type": "text", "text": typed})
    if own:
        yield {"role": "user", "content": own}
    yield from added


def _added_span(text: str) -> tuple[int, int]:
    """To the last closing tag, since a command's output may hold one of its own."""
    if text.lstrip().startswith(_WHOLLY_ADDED):
        return 0, len(text)
    if text.lstrip().startswith(_EDITOR_START):
        return 0, text.rfind(_EDITOR_END) + len(_EDITOR_END) if _EDITOR_END in text else len(text)
    if not (opening := _OPENING.search(text)):
        return 0, 0
    ends = [closing.end() for closing in _CLOSING.finditer(text, opening.end())]
    return opening.start(), ends[-1] if ends else len(text)
