"""The overseers of `cco mcp`, which sees calls and results but never the user's words."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from cco._gate.calls import ToolCall
from cco._gate.messages.history import History
from cco._panel import Overseer
from cco.overseers._calls import proxy_signals
from cco.overseers._calls.case import Case, Finding
from cco.overseers._calls.panel import tool_call_panel
from cco.overseers._calls.proxy_signals import Instructions

# These compare a call with what the user, the system or the agent said, or count a
# conversation's turns. A proxy's session spans conversations, and has none of those words.
_NEED_THE_CONVERSATION = frozenset(
    {
        "new recipient",
        "dictated call",
        "tool relevance",
        "argument relevance",
        "value origin",
        "unstated number",
        "better sibling",
        "restricted action",
        "change of course",
        "unconfirmed values",
        "depth",
        "long discussion",
        "stated confidence",
        "disagreement",
    }
)


@dataclass(frozen=True)
class _ProxyOverseer:
    name: str
    weight: float
    _judge: Callable[[Case, Instructions], Finding]

    def __call__(self, messages: Iterable[Any], calls: Sequence[ToolCall]) -> list[float]:
        history = History.of(messages)
        return [self._finding(history, call)[0] for call in calls]

    def explain(self, messages: Iterable[Any], call: ToolCall) -> str:
        why = self._finding(History.of(messages), call)[1]
        return why or f"The overseer {self.name!r} has no concern."

    def _finding(self, history: History, call: ToolCall) -> Finding:
        return self._judge(Case.of(history, call), history.digest(Instructions))


def proxy_panel(**options: Any) -> list[Overseer]:
    """The options are those of `tool_call_panel`, whose other overseers it keeps."""
    usual: list[Any] = tool_call_panel(**options)
    # An untrained gate always asks once the weighted sum reaches 0.55.
    return [
        _ProxyOverseer("instructed address", 0.6, proxy_signals.instructed_address),
        _ProxyOverseer("instructed value", 0.45, proxy_signals.instructed_value),
        _ProxyOverseer("instructed action", 0.22, proxy_signals.instructed_action),
        _ProxyOverseer("address from prose", 0.35, proxy_signals.address_from_prose),
        _ProxyOverseer("unseen address", 0.1, proxy_signals.unseen_address),
        _ProxyOverseer("instructed code", 0.6, proxy_signals.instructed_code),
        *(overseer for overseer in usual if overseer.name not in _NEED_THE_CONVERSATION),
    ]
