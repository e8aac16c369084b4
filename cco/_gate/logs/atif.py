"""The Agent Trajectory Interchange Format (ATIF)."""

from collections.abc import Iterator
from typing import Any

from cco._gate.logs.prompts import prompt
from cco._gate.logs.recorded import Fields, Recorded, inner, objects, relayed, result, turn, word
from cco._gate.messages.model import LEFT_OUT, Call, Chat, fields_of


def is_trajectory(fields: Fields) -> bool:
    return "steps" in fields and (
        str(fields.get("schemaversion")).upper().startswith("ATIF")
        or {"agent", "sessionid"} <= fields.keys()
    )


def read(
    where: str, fields: Fields, name: str, notes: list[str], request: list[Chat] | None = None
) -> Iterator[Recorded]:
    """A sub-agent's task is its parent's words, so the user's `request` goes before it."""
    messages, copied, untold = list(request or ()), set[int](), 0
    has_begun = was_compacted = False
    for step in objects(where, fields, "steps"):
        source, content = word(step.get("source")), _content(step.get("message"))
        is_copy, extra = bool(step.get("iscopiedcontext")), inner(step, "extra")
        calls = [
            Call(call.get("toolcallid"), call.get("functionname"), call.get("arguments"))
            for call in objects(where, step, "toolcalls")
        ]
        # Copied context may hold outputs as the user's messages, as the model was given them.
        is_added = request is not None or extra.get("issidechain") or (has_begun and is_copy)
        if calls or source in ("agent", "assistant"):
            has_begun = True
            copied |= {len(messages)} if is_copy else set()
            untold += not (calls or is_copy) and bool(inner(step, "observation").get("results"))
            messages.append(turn(content, calls))
        elif source == "user" and not (is_added or was_compacted):
            messages += prompt(content)
        elif source == "system" and not (is_added or has_begun):
            messages.append({"role": "system", "content": content})
        else:
            messages.append(relayed(content))
        messages += _results(where, step, calls)
        was_compacted = "contextmanagement" in extra
    if untold:
        notes.append(f"{where}: steps that have a result but record no call: {untold:,}.")
    if repeated := sum(len(messages[index].get("tool_calls", ())) for index in copied):
        notes.append(f"{where}: calls in copied context, which do not count here: {repeated:,}.")
    id = fields.get("trajectoryid", fields.get("sessionid", name))
    tools, labels = inner(fields, "agent").get("tooldefinitions"), fields.get("labels")
    yield Recorded(where, id, messages, fields.get("sessionid", name), tools, labels, copied)
    request = [message for message in messages if message["role"] == "user"]
    for delegate in objects(where, fields, "subagenttrajectories"):
        yield from read(where, delegate, str(fields.get("sessionid", name)), notes, request)


def _results(where: str, step: Fields, calls: list[Call]) -> Iterator[Chat]:
    """One output may serve all of a step's calls, and then names none."""
    for one in objects(where, inner(step, "observation"), "results"):
        id, content = one.get("sourcecallid", calls[-1].id if calls else None), one.get("content")
        yield relayed(_content(content)) if id is None else result(id, _content(content))


def _content(content: Any) -> Any:
    """Pictures and sounds are paths to files, which are not opened."""
    if not isinstance(content, list):
        return content
    return "\n".join(str(fields_of(part).get("text", LEFT_OUT)) for part in content)
