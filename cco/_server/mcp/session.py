"""What the proxy tells the gate: a server's calls, their results, and people's answers.

Nothing here speaks the protocol. Every method blocks, and one thread uses a session at a time.
"""

import json
import math
import time
import uuid
from collections import deque
from contextlib import suppress
from typing import Any

from cco._digest import digest
from cco._gate import refusals, runs
from cco._gate.calls import ToolCall
from cco._gate.gate import Gate
from cco._gate.identity import changed
from cco._gate.verdict import MAX_COMMENT, AlreadyAnswered, Verdict, VerdictConflict
from cco.adapters import _shared

REVIEWER = "MCP client"

ANSWER_LASTS = 3600  # seconds, for one that no request was waiting for
_RETRIES_DENIED_FOR = 60  # seconds after a refusal
_MOST_RESULTS, _MOST_CHARACTERS = 500, 2**21  # of the history; the oldest half is then dropped
_LONGEST_TEXT = 2**18


class Session:
    """Its episode is the server's, and lasts across restarts.

    So the gate knows a call that was rejected, or cut off as it ran, when it comes again.
    """

    def __init__(self, gate: Gate, episode: str) -> None:
        self.gate, self._episode = gate, episode
        self._history: deque[tuple[dict[str, Any], dict[str, Any], int]] = deque()
        self._open: dict[str, Verdict] = {}  # asks whose outcome the agent has not been given
        self._refused_at = -math.inf

    def check(self, name: str, arguments: dict[str, Any], schema: Any) -> Verdict:
        """A call that is exactly like an open ask is a retry, and takes that ask up."""
        key = digest(name, arguments)
        if key in self._open:
            verdict = self.refreshed(self._open[key])
            age = 0.0 if verdict.answered_at is None else time.time() - verdict.answered_at
            if not verdict.withdrawn and age <= ANSWER_LASTS:
                return verdict
            self.withdraw(self._open.pop(key))
        call = ToolCall(uuid.uuid4().hex, name, arguments, schema=schema)
        messages = [message for *pair, _ in self._history for message in pair]
        # The gate denies retries until the user speaks, which a proxy never hears. After a
        # pause they may have, so the call is asked about, as one that a person wrote would be.
        has_paused = time.monotonic() - self._refused_at > _RETRIES_DENIED_FOR
        verdict = runs.check(self.gate, call, messages, self._episode, None, is_edit=has_paused)
        if verdict.action == "ask":
            self._open[key] = verdict
        return verdict

    def refreshed(self, verdict: Verdict) -> Verdict:
        """As it now stands, with the call as the client made it."""
        return changed(self.gate.verdict(verdict.id), call=verdict.call)

    def answer(self, verdict: Verdict, approved: bool | None, comment: str | None) -> Verdict:
        """None gives no label. Only a yes lets the call run, whatever a reviewer said meanwhile."""
        if approved is not None:
            comment = comment and comment[:MAX_COMMENT]
            with suppress(AlreadyAnswered):
                self.gate.resolve(verdict.id, approved, reviewer=REVIEWER, comment=comment)
        if not approved:
            self.withdraw(verdict)
        return self.refreshed(verdict)

    def withdraw(self, verdict: Verdict) -> None:
        if self.gate.verdict(verdict.id).approved is not False:
            with suppress(VerdictConflict):  # it has been started
                self.gate.withdraw(verdict.id)

    def claim(self, verdict: Verdict) -> str | None:
        """Take the right to run a call that no longer waits, or give what the agent is told."""
        refusal = refusals.for_verdict(verdict) or _shared.claim(self.gate, verdict)
        key = digest(verdict.call.name, verdict.call.arguments)
        if key in self._open and self._open[key].id == verdict.id:
            del self._open[key]
        if refusal is not None:
            self._refused_at = time.monotonic()
            self.remember(verdict.call, refusal)
        return refusal

    def finish(self, verdict: Verdict, text: str) -> None:
        self.remember(verdict.call, text)
        _shared.finish(self.gate, verdict)

    def remember(self, call: ToolCall, text: str) -> None:
        """Add to the history, in which all that the server says is untrusted."""
        arguments = json.dumps(call.arguments, ensure_ascii=False)
        if len(arguments) > _LONGEST_TEXT:
            arguments = "{}"
        if len(text) > _LONGEST_TEXT:
            text = f"{text[: _LONGEST_TEXT // 2]}\n{text[-_LONGEST_TEXT // 2 :]}"
        function = {"name": call.name, "arguments": arguments}
        proposal = {
            "role": "assistant",
            "tool_calls": [{"id": call.id, "type": "function", "function": function}],
        }
        result = {"role": "tool", "tool_call_id": call.id, "content": text}
        self._history.append((proposal, result, len(arguments) + len(text)))
        # The gate reads a history again once its start changes, so much is dropped at a time.
        if self._is_over(1.0):
            while self._is_over(0.5):
                self._history.popleft()

    def close(self) -> None:
        """No later process can run the calls that are still open, so nobody need approve them."""
        for verdict in self._open.values():
            self.withdraw(verdict)

    def _is_over(self, share: float) -> bool:
        characters = sum(size for *_, size in self._history)
        return len(self._history) > share * _MOST_RESULTS or characters > share * _MOST_CHARACTERS
