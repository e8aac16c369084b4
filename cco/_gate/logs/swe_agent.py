"""SWE-agent's and mini-swe-agent's trajectories.

In their text modes, a command stands in the agent's reply and its output in a user's message.
"""

import re
from collections.abc import Iterator
from itertools import pairwise, takewhile
from typing import Any

from cco._gate.logs.recorded import Fields, Recorded, inner, objects, relayed, result, text_of, turn
from cco._gate.messages.model import Call, Chat, fields_of, listed, unreadable_call
from cco._gate.messages.requests import system_prompt_in

_OUTPUT_TAGS = ("<returncode>", "<exception>")
# A block that is never closed matches too, so that the text is read only once.
_COMMAND = re.compile(
    r"```(?:mswea_bash_command|bash)\s*\n(.*?)(\n```|\Z)"
    r"|<(?:mswea_bash_command|bash_code)>(.*?)(</(?:mswea_bash_command|bash_code)>|\Z)",
    re.DOTALL,
)
# How mini-swe-agent 1 begins what a person typed during a run.
_INTERRUPTIONS = ("The user added a new task:", "Interrupted by user:", "Command not executed.")
# SWE-agent's own commands, which are tools of these names when it calls functions.
_OWN_COMMAND = re.compile(
    r"(open|goto|scroll_up|scroll_down|search_dir|search_file|find_file|create|submit)"
    r"""(?: ((?:[\w ./:*,=@+-]|"[^"$`\\]*"|'[^']*')*+))?"""
)
_EDIT = re.compile(r"edit (\d{1,9}):(\d{1,9})\n(.*)", re.DOTALL)


def is_trajectory(fields: Fields) -> bool:
    if "attempts" in fields and isinstance(fields["attempts"], list):
        return any("history" in fields_of(attempt) for attempt in fields["attempts"])
    steps = [fields_of(step) for step in listed(fields.get("trajectory"))[:1]]
    history = [fields_of(message) for message in listed(fields.get("history"))[:1]]
    return (
        {"trajectory", "history"} <= fields.keys()
        or any({"action", "observation"} <= step.keys() for step in steps)
        or any({"role", "agent"} <= message.keys() for message in history)
    )


def read(where: str, fields: Fields, name: str) -> Iterator[Recorded]:
    """A run that was retried holds each attempt, and a copy of the best."""
    for attempt in objects(where, fields, "attempts") if fields.get("attempts") else [fields]:
        history = [one for one in objects(where, attempt, "history") if not one.get("isdemo")]
        if not any(one.get("action") or one.get("toolcalls") for one in history):
            history = list(takewhile(lambda one: one.get("role") != "assistant", history))
            for step in objects(where, attempt, "trajectory"):
                history.append(step | {"role": "assistant", "content": step.get("response")})
                history.append({"role": "user", "content": step.get("observation")})
        yield Recorded(where, name, list(_history(history)), labels=fields.get("labels"))


def _history(history: list[Fields]) -> Iterator[Chat]:
    count, waiting, has_begun = 0, None, False
    for message in history:
        role, content = message.get("role"), message.get("content")
        has_begun |= role == "assistant"
        if not has_begun:
            yield {"role": role, "content": content}
        elif role != "assistant":
            id = next(iter(listed(message.get("toolcallids"))), message.get("toolcallid", waiting))
            yield result(id, content) if id else relayed(content)
            waiting = None
        elif message.get("toolcalls"):
            yield {"role": role, "content": content, "tool_calls": message["toolcalls"]}
        else:
            action = str(message.get("action", "")).strip()
            count += bool(action)
            waiting = f"call_{count}" if action else None
            yield turn(content, [Call(waiting, *_tool_of(action))] if action else [])


def _tool_of(action: str) -> tuple[str, dict[str, Any]]:
    """Whatever could hold another command is left to be read as a shell's."""
    if own := _OWN_COMMAND.fullmatch(action):
        return own[1], {"arguments": own[2]} if own[2] else {}
    body, end, rest = action.partition("\nend_of_edit")
    if end and not rest and (edit := _EDIT.fullmatch(body)):
        lines = {"start_line": int(edit[1]), "end_line": int(edit[2])}
        return "edit", lines | {"replacement_text": edit[3]}
    return "bash", {"command": action}


def is_mini(fields: Fields) -> bool:
    """Its first versions saved only the messages, which the form of a result gives away."""
    if str(fields.get("trajectoryformat")).startswith("mini-swe-agent"):
        return True
    messages = [fields_of(message) for message in listed(fields.get("messages"))]
    if any("actions" in inner(message, "extra") for message in messages):
        return True
    return not any(message.get("toolcalls") for message in messages) and any(
        one.get("role") == "assistant" and reply.get("role") == "user" and _is_output(reply)
        for one, reply in pairwise(messages)
    )


def read_mini(where: str, fields: Fields, name: str) -> Iterator[Recorded]:
    messages = [one for one in objects(where, fields, "messages") if one.get("role") != "exit"]
    id = fields.get("id", fields.get("instanceid", name))
    chats = [*listed(system_prompt_in(fields)), *_mini_messages(where, messages)]
    yield Recorded(where, id, chats, fields.get("group"), labels=fields.get("labels"))


def _mini_messages(where: str, messages: list[Fields]) -> Iterator[Chat]:
    is_tagged = any(map(_is_output, messages))  # or else an output could pass for anything
    waiting: list[Call] = []
    count, has_begun = 0, False
    for message, reply in pairwise([*messages, {}]):
        role, content = message.get("role"), message.get("content")
        if role == "assistant" or message.get("object") == "response":
            has_begun, waiting = True, []
            if "output" in message:  # the Responses API's items
                yield from listed(message["output"])
            elif message.get("toolcalls"):
                yield {"role": role, "content": content, "tool_calls": message["toolcalls"]}
            else:
                waiting = list(_commands(where, message, reply, count))
                count += len(waiting)
                yield turn(content, waiting)
        elif id := message.get("toolcallid", message.get("callid")):
            yield result(id, message.get("output", content))
        elif not has_begun or _is_typed(message, is_tagged):
            yield {"role": role, "content": content}
        else:
            yield result(waiting.pop(0).id, content) if waiting else relayed(content)


def _commands(where: str, message: Fields, reply: Fields, count: int) -> Iterator[Call]:
    extra, text = inner(message, "extra"), text_of(message)
    if "actions" in extra:
        commands = [action.get("command") for action in objects(where, extra, "actions")]
    else:
        blocks = _COMMAND.findall(text)
        commands = [(one or other).strip() for one, a, other, b in blocks if a or b]
        if len(commands) != 1 and not _is_output(reply):  # the agent was told to try again
            return
        if not commands:  # something ran, which was written in a form of the user's own
            yield unreadable_call(f"call_{count + 1}", "bash", text)
    for number, command in enumerate(commands, count + 1):
        yield Call(f"call_{number}", "bash", {"command": command})


def _is_output(message: Fields) -> bool:
    return text_of(message).lstrip().startswith(_OUTPUT_TAGS)


def _is_typed(message: Fields, is_tagged: bool) -> bool:
    """Whether a person wrote it, in an interactive run."""
    if extra := inner(message, "extra"):
        return "actions" in extra or str(extra.get("interrupttype")).startswith("User")
    return is_tagged and text_of(message).startswith(_INTERRUPTIONS)
