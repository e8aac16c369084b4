"""What a server says of its tools, and the tiers that follow from that."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cco._gate.calls import ToolCall
from cco._server.mcp_wire import Json, member


@dataclass(frozen=True)
class _Rule:
    fits: Callable[[ToolCall], bool]
    reason: str = ""

    def __call__(self, call: ToolCall) -> bool:
        return self.fits(call)


class ServerTools:
    def __init__(self) -> None:
        self.listed: dict[str, Json] = {}

    def schema(self, tool: str) -> Json | None:
        schema = member(self.listed, tool, "inputSchema")
        return schema if isinstance(schema, dict) else None

    def tiers(self, own: Mapping[str, Any], is_trusted: bool) -> dict[Any, Any]:
        """The user's `own` tiers, and the hints. Of those that fit, the gate takes the strictest."""

        def destroys(call: ToolCall) -> bool:
            return call.name not in own and self._says(call, "destructiveHint")

        def reads(call: ToolCall) -> bool:
            return self._says(call, "readOnlyHint") and not self._says(call, "destructiveHint")

        tiers: dict[Any, Any] = dict(own)
        tiers[_Rule(destroys, "The server says that this tool is destructive.")] = "irreversible"
        if is_trusted and "*" not in own:  # which would lose to any other rule
            tiers[_Rule(reads)] = "read"
        return tiers

    def _says(self, call: ToolCall, hint: str) -> bool:
        """The protocol takes a tool for destructive unless it says otherwise; we do not."""
        return member(self.listed, call.name, "annotations", hint) is True


def guarding(files: Iterable[str | Path]) -> dict[Any, str]:
    """A tier for calls that name the gate's own files, through which they could approve others."""
    spellings = [json.dumps(Path(file).name.casefold())[1:-1] for file in files]

    def names_one(call: ToolCall) -> bool:
        text = json.dumps(call.arguments).casefold()
        return any(name in text for name in spellings)

    return {_Rule(names_one, "It names the gate's own store or settings."): "irreversible"}
