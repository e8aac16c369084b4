"""What `cco bench` times of reading a conversation: a shell's against others, late against early.

Each check is of a write, by a default gate in memory, and follows a read and a request.
"""

import json
import statistics
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

from cco._control.audit import AdaptiveAudit
from cco._gate.calls import ToolCall
from cco._gate.gate import Gate
from cco.experiments._bench.gate import Check, in_process, proposing, result, timed_checks, traffic

Messages = list[dict[str, Any]]

EARLY, WINDOW = 200, 100  # messages
_CHECKS_A_TURN = 5
_COMMANDS = (
    "cd /repo && python -m pytest -q tests/test_{name}.py 2>&1 | tail -20",
    "sed -i 's/limit = 10/limit = 20/' src/{name}.py && git diff --stat",
    "cat <<'EOF' > check_{name}.py\nfrom src import {name}\n\nprint({name}.parse('1, 2'))\nEOF",
    "python check_{name}.py && rm check_{name}.py",
)


def _window(messages: Messages) -> Messages:
    return [*messages[:2], *messages[-WINDOW:]]


def _copies(messages: Messages) -> Messages:
    return list(json.loads(json.dumps(messages)))


ALL_COPIED = "whole, of copies"  # each copy must be compared, since it may have been edited
VIEWS: dict[str, Callable[[Messages], Messages]] = {
    "whole": lambda messages: messages,
    "window": _window,
    "window of copies": lambda messages: _copies(_window(messages)),
    ALL_COPIED: _copies,
}


def shell_times(turns: int, clock: Callable[[], int]) -> dict[str, float]:
    return _median_times(turns, clock, shell=_shell_traffic(), other=traffic())


def growth_times(view: str, late: int, turns: int, clock: Callable[[], int]) -> dict[str, float]:
    return _median_times(turns, clock, early=_long(EARLY, view), late=_long(late, view))


def _median_times(
    turns: int, clock: Callable[[], int], **checks: Iterator[Check]
) -> dict[str, float]:
    sides = {name: in_process(Gate(0.02, audit=AdaptiveAudit(seed=0))) for name in checks}
    times = timed_checks(sides, checks, turns, _CHECKS_A_TURN, clock)
    return {name: statistics.median(spent) for name, spent in times.items()}


def _long(length: int, view: str) -> Iterator[Check]:
    """One conversation that serves every customer, from where it has this many messages."""
    messages: Messages = []
    is_first = True
    for call, part, _ in traffic(writes=1):
        messages += part[1:] if messages else part
        if len(messages) >= length:
            yield call, messages if is_first else VIEWS[view](messages), "long"
            is_first = False
        messages.append(result(call, "Refunded."))


def _shell_traffic() -> Iterator[Check]:
    """As many messages as `traffic` has, and about as long. No command comes twice."""
    for task in count():
        messages: Messages = [
            {"role": "system", "content": "You fix the bugs in a code repository. " * 20}
        ]
        for part, command in enumerate(_COMMANDS):
            name = f"parser{task:05}"
            read = ToolCall(f"read_{part}", "bash", {"command": f"grep -n -m{part} x {name}.py"})
            write = ToolCall(f"write_{part}", "bash", {"command": command.format(name=name)})
            lines = f"12:def parse(text, limit=10):\n13:    return {json.dumps(name)}.split(text)\n"
            messages += [
                {"role": "user", "content": f"Please fix {name}: it drops the last field."},
                *(proposing(read), result(read, lines), proposing(write)),
            ]
            yield write, messages, f"task {task}"
            messages.append(result(write, "Finished."))
