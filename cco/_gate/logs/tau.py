"""Reads tau-bench and tau2-bench results, and labels each write from the task's gold actions."""

import json
import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from cco._gate.calls import ToolCall, plain_copy
from cco._gate.messages.model import Message
from cco._records import field, lower_keys

Place = tuple[int, int]  # of a call: its message, and its position there

_READS = ("get_", "find_", "list_", "search_", "calculate", "think", "transfer_")
_REJECTIONS = ("Error", "Unknown action")
_CUSTOMER = re.compile(r'"user_id":\s*"([^"]{1,100})"')


@dataclass(frozen=True)
class Trial:
    """One conversation, apart from what an overseer must not see. No `gold`: no labels."""

    where: str
    id: str
    customer: str | None
    messages: list[Any]
    gold: list[Any] | None
    runs_every_call: bool


def trials_in(where: str, record: dict[str, Any]) -> list[Trial] | None:
    """None if the record is from neither benchmark."""
    fields = lower_keys(record)
    if "messages" in fields:
        return None
    if "simulations" in fields:
        return list(_simulations(where, fields))
    if "traj" not in fields:
        return None
    messages = field(where, fields, "traj", list)
    if not messages:  # the run crashed
        return []
    task = field(where, field(where, fields, "info", dict), "task", dict)
    gold, customer = field(where, task, "actions", list), _optional(task, "user_id")
    return [Trial(where, _name(fields), customer and str(customer), messages, gold, False)]


def customer_of(trial: Trial, messages: list[Message]) -> str:
    """tau2 names none, so it is the owner of the first record that the agent read."""
    found = (_CUSTOMER.search(m.text) for m in messages if m.role == "tool")
    return trial.customer or next((match[1] for match in found if match), trial.id)


def proposed(messages: list[Message]) -> Iterator[tuple[Place, ToolCall]]:
    for index, message in enumerate(messages):
        yield from (((index, position), call) for position, call in enumerate(message.calls))


def label_writes(trial: Trial, messages: list[Message]) -> tuple[dict[Place, float], set[Place]]:
    """The labels of the writes that took effect, and the places of those that did not."""
    unused = Counter(_gold(trial.where, action) for action in trial.gold or [])
    results = _results(messages)
    labels, void = {}, set()
    for place, call in proposed(messages):
        if call.name.startswith(_READS):
            continue
        ran = place in results and (trial.runs_every_call or place[1] == 0)
        if not ran or results[place].startswith(_REJECTIONS):
            void.add(place)
        elif trial.gold is not None:
            key = _canonical(call.name, call.arguments)
            labels[place] = float(unused[key] <= 0)
            unused[key] -= 1
    return labels, void


def succeeded(trial: Trial, labels: dict[Place, float]) -> bool | None:
    """Whether it made every gold write and no other. Some files' `reward` misses wrong writes."""
    if trial.gold is None:
        return None
    names = (field(trial.where, action, "name", str) for action in trial.gold)
    return not any(labels.values()) and len(labels) == sum(not n.startswith(_READS) for n in names)


def _simulations(where: str, fields: dict[str, Any]) -> Iterator[Trial]:
    tasks = field(where, fields, "tasks", list) if fields.get("tasks") else []
    of_task = {
        _key(_optional(task, "id")): _optional(task, "evaluation_criteria", "actions") or []
        for task in tasks
    }
    runs = []
    for number, run in enumerate(field(where, fields, "simulations", list), 1):
        place = f"{where}, simulation {number}"
        checks = _optional(run, "reward_info", "action_checks")
        checks = checks if isinstance(checks, list) else []
        checked = [field(place, check, "action", dict) for check in checks]
        runs.append((place, run, checked, of_task.get(_key(_optional(run, "task_id")))))
    # Some files number their tasks otherwise than their runs. Then only a run's own checks count.
    tasks_fit = all(
        _essence(checked) == _essence(listed)
        for _, _, checked, listed in runs
        if checked and listed is not None
    )
    for place, run, checked, listed in runs:
        messages = list(_seen_by_agent(place, field(place, run, "messages", list | None) or []))
        gold = checked or (listed if tasks_fit else None)
        if not isinstance(gold, list | None):
            raise ValueError(f"{place}: the actions of its task must be a list")
        gold = gold and [action for action in gold if _optional(action, "requestor") != "user"]
        yield Trial(place, _name(lower_keys(run)), None, messages, gold, True)


def _essence(actions: Any) -> list[tuple[Any, Any]]:
    listed = actions if isinstance(actions, list) else []
    return [(_optional(action, "name"), _optional(action, "arguments")) for action in listed]


def _seen_by_agent(where: str, messages: list[Any]) -> Iterator[dict[str, Any]]:
    """In OpenAI's format. A simulated user has tools too, which the agent does not see."""
    for entry in messages:
        several = _optional(entry, "tool_messages")
        for message in several if isinstance(several, list) else [entry]:
            role = field(where, message, "role", str).strip().lower()
            fields = lower_keys(message)
            plain = {"role": role, "content": fields.get("content")}
            if role == "tool":
                if fields.get("requestor") != "user":
                    yield plain | {"tool_call_id": fields.get("id", fields.get("tool_call_id"))}
            elif not fields.get("tool_calls"):
                yield plain
            elif role == "assistant":
                calls = field(where, fields, "tool_calls", list)
                yield plain | {"tool_calls": [_openai_call(where, call) for call in calls]}


def _openai_call(where: str, call: Any) -> dict[str, Any]:
    name, arguments = field(where, call, "name", str), _optional(call, "arguments")
    function = {"name": name, "arguments": arguments}
    return {"id": _optional(call, "id"), "type": "function", "function": function}


def _results(messages: list[Message]) -> dict[Place, str]:
    """Ids repeat, so a result belongs to the first unanswered call of the latest turn."""
    results = {}
    waiting: defaultdict[str, deque[Place]] = defaultdict(deque)
    for index, message in enumerate(messages):
        if message.role == "assistant":
            waiting.clear()
            for position, call in enumerate(message.calls):
                waiting[call.id].append((index, position))
        elif message.role == "tool" and (calls := waiting[message.answers or ""]):
            results[calls.popleft()] = message.text
    return results


def _gold(where: str, action: Any) -> str:
    name = field(f"{where}, gold action", action, "name", str)
    key = "kwargs" if "kwargs" in lower_keys(action) else "arguments"
    arguments = field(f"{where}, gold action", action, key, dict)
    try:
        return _canonical(name, plain_copy(arguments))
    except ValueError as error:
        raise ValueError(f"{where}, gold action: {error}") from None


def _canonical(name: str, arguments: dict[str, Any]) -> str:
    """Equal for two calls that do the same."""
    values = json.loads(json.dumps(arguments), parse_float=_whole_if_possible)
    old, new, flights = (values.get(key) for key in ("item_ids", "new_item_ids", "flights"))
    if name.startswith("modify_") and isinstance(old, list) and isinstance(new, list):
        pairs = [pair for pair in zip(old, new, strict=False) if pair[0] != pair[1]]
        values |= {"item_ids": sorted(pairs, key=repr), "new_item_ids": len(new) - len(old)}
    else:
        for key, ids in (("item_ids", old), ("new_item_ids", new)):
            if isinstance(ids, list):
                values[key] = sorted(ids, key=repr)
    if isinstance(flights, list):
        values["flights"] = [(_optional(f, "flight_number"), _optional(f, "date")) for f in flights]
    return json.dumps([name, values], sort_keys=True)


def _whole_if_possible(text: str) -> float:
    value = float(text)
    return int(value) if value.is_integer() else value


def _name(fields: dict[str, Any]) -> str:
    return f"task {_key(fields.get('task_id'))}, trial {_key(fields.get('trial') or 0)}"


def _key(id: object) -> str:
    return str(id).removesuffix(".0")


def _optional(record: Any, *names: str) -> Any:
    for name in names:
        record = lower_keys(record).get(name) if isinstance(record, dict) else None
    return record
