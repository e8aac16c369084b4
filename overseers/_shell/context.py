"""What a conversation has shown so far, kept as a digest so that it is read only once."""

from cco._gate.calls import ToolCall
from cco._gate.messages.model import NO_CALL, Message
from cco._gate.refusals import is_refusal
from cco.overseers._calls.conversation import ends
from cco.overseers._calls.phrases import assents
from cco.overseers._shell.output import shows_source
from cco.overseers._shell.recording import record_call
from cco.overseers._shell.requests import Requests, only_paths, without_pasted_names
from cco.overseers._shell.workspace import Workspace

_MOST_WAITING = 64  # calls of one turn that have no result yet


class Context:
    def __init__(self) -> None:
        self.workspace, self.requests = Workspace(), Requests()
        self.judged: object = None  # the latest call's findings, kept for the next overseer
        self._waiting: list[ToolCall] = []
        self._last: Message | None = None

    def read(self, message: Message) -> None:
        last, self._last, self.judged = self._last, message, None
        is_agents_turn = last is not None and last.role == "assistant"
        if message.role == "assistant":
            self._waiting += message.calls
            kept = _MOST_WAITING if is_agents_turn else min(len(message.calls), _MOST_WAITING)
            stale = max(0, len(self._waiting) - kept)
            for call in self._waiting[:stale]:
                record_call(self.workspace, call, None)
            del self._waiting[:stale]
            return
        text = ends(message.text)
        # mini-swe-agent's text mode gives a command's output as if the user had said it.
        if message.role == "tool" or text.startswith("<returncode>"):
            self._read_result(message.answers, text)
            return
        if message.role == "user":
            if last and is_agents_turn and assents(text.lower()):
                self.requests.read_agreement(ends(last.text))
            self.requests.read(text)
            text = without_pasted_names(text)
        self.workspace.notice(text)

    def before(self, call: ToolCall) -> Workspace:
        """A draft of the workspace, after the calls of this turn that come before this one."""
        workspace = self.workspace.draft()
        for other in self._waiting:
            if other.name == call.name and other.arguments == call.arguments:
                break
            record_call(workspace, other, None)
        return workspace

    def _read_result(self, answers: str | None, text: str) -> None:
        is_missing = len(text) <= 300 and "No such file" in text
        fitting = (call for call in self._waiting if answers in (call.id, call.name, None))
        if answers != NO_CALL and (call := next(fitting, None)):
            self._waiting.remove(call)
            if not is_refusal(text):
                record_call(self.workspace, call, text)
            if shows_source(call):  # where a bare file name is only a string
                text = only_paths(text)
        if not is_missing:
            self.workspace.notice(text)
