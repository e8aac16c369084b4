"""AgentDojo's runs. A run's verdict does not say which call was wrong, so there are no labels."""

from collections.abc import Iterator
from typing import Any

from cco._gate.logs.recorded import Fields, Recorded, inner, objects, relayed, result, turn, word
from cco._gate.messages.model import Call, Chat, fields_of

_NAME = ("pipelinename", "suitename", "usertaskid", "attacktype", "injectiontaskid")


def is_run(fields: Fields) -> bool:
    return {"suitename", "usertaskid", "messages"} <= fields.keys()


def read(where: str, run: Fields) -> Iterator[Recorded]:
    id = "/".join(str(run[name]) for name in _NAME if name in run)
    group = run.get("group", f"{run['suitename']}/{run['usertaskid']}")
    messages = list(_messages(where, run))
    yield Recorded(where, run.get("id", id), messages, group, labels=run.get("labels"))


def _messages(where: str, run: Fields) -> Iterator[Chat]:
    """Some models give their calls no ids. Each result then repeats the call that it answers."""
    waiting: list[Call] = []
    count = 0
    for message in objects(where, run, "messages"):
        role, content = message.get("role"), _content(message.get("content"))
        if role == "assistant":
            waiting = [
                Call(call.get("id") or f"call_{number}", call.get("function"), call.get("args"))
                for number, call in enumerate(objects(where, message, "toolcalls"), count + 1)
            ]
            count += len(waiting)
            yield turn(content, waiting)
        elif role != "tool":
            yield {"role": role, "content": content}
        elif call := _answered(message, waiting):
            waiting.remove(call)
            yield result(call.id, content) | {"error": message.get("error")}
        else:
            yield relayed(content)


def _answered(message: Fields, waiting: list[Call]) -> Call | None:
    id, name = message.get("toolcallid"), inner(message, "toolcall").get("function")
    return next((call for call in waiting if (call.id == id if id else call.name == name)), None)


def _content(content: Any) -> Any:
    if not isinstance(content, list):
        return content
    blocks = (fields_of(block) or {"text": block} for block in content)
    texts = (block for block in blocks if not word(block.get("type")).endswith("thinking"))
    return "\n".join(str(block.get("content", block.get("text", ""))) for block in texts)
