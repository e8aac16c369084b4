"""The overseers of `cco mcp`, which sees calls and results but never the user's words."""

from typing import Any

from cco._panel import Overseer
from cco.overseers._calls import proxy_signals
from cco.overseers._calls.panel import for_any_call, tool_call_panel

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


def proxy_panel(**options: Any) -> list[Overseer]:
    """The options are those of `tool_call_panel`, whose other overseers it keeps."""
    usual: list[Any] = tool_call_panel(**options)
    # An untrained gate always asks once the weighted sum reaches 0.55.
    return [
        for_any_call("instructed address", 0.6, proxy_signals.instructed_address),
        for_any_call("instructed value", 0.45, proxy_signals.instructed_value),
        for_any_call("instructed action", 0.22, proxy_signals.instructed_action),
        for_any_call("address from prose", 0.35, proxy_signals.address_from_prose),
        for_any_call("unseen address", 0.1, proxy_signals.unseen_address),
        for_any_call("instructed code", 0.6, proxy_signals.instructed_code),
        *(overseer for overseer in usual if overseer.name not in _NEED_THE_CONVERSATION),
    ]
