"""What a server says of its tools, and the tiers that follow from that."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cco._gate.call_panel import CallPanel
from cco._gate.calls import ToolCall
from cco._gate.messages.history import History
from cco._gate.tiers import TierFunction, Tiers
from cco._server.mcp.wire import Json, member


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

    def tiers(
        self, own: Mapping[str, str | TierFunction], is_trusted: bool, files: Iterable[Path] = ()
    ) -> dict[Any, Any]:
        """The user's `own` tiers, the hints, and a guard on the gate's own `files`.

        Of the rules that fit, the gate takes the strictest. But any rule beats "*", so ours must
        not fit where that would make a call less strict.
        """
        theirs, no_overseers = Tiers(own), CallPanel([])
        names = [json.dumps(file.name.casefold())[1:-1] for file in files]

        def is_denied(call: ToolCall) -> bool:
            return theirs.rule_for(call, History(), no_overseers).tier == "deny"

        def destroys(call: ToolCall) -> bool:
            return self._says(call, "destructiveHint") and not (call.name in own or is_denied(call))

        def names_a_file(call: ToolCall) -> bool:
            text = json.dumps(call.arguments).casefold()
            return any(name in text for name in names) and not is_denied(call)

        def reads(call: ToolCall) -> bool:
            return is_trusted and "*" not in own and self._says(call, "readOnlyHint")

        ours: dict[Any, str] = {
            _Rule(destroys, "The server says that this tool is destructive."): "irreversible",
            _Rule(names_a_file, "It names the gate's own store or settings."): "irreversible",
            _Rule(reads): "read",
        }
        return {**own, **ours}

    def _says(self, call: ToolCall, hint: str) -> bool:
        """The protocol takes a tool for destructive unless it says otherwise; we do not."""
        return member(self.listed, call.name, "annotations", hint) is True
