"""Overseers that judge a shell command by its effects."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from cco._checks import quote
from cco._gate.calls import ToolCall
from cco._gate.messages.history import History
from cco._gate.shell import command_of, folder_of, is_plain_shell_call, located, parse
from cco._panel import Overseer
from cco.overseers._shell import reads
from cco.overseers._shell.context import Context
from cco.overseers._shell.findings import Finding
from cco.overseers._shell.judge import Judge
from cco.overseers._shell.table import Effects, Table
from cco.overseers._shell.workspace import Workspace

_MOST_REASONS = 3


class _Judged(NamedTuple):
    call: ToolCall
    table: Table
    findings: list[Finding]


@dataclass(frozen=True, repr=False)
class _ShellOverseer:
    name: str
    _effects: tuple[str, ...]
    _table: Table
    weight: float = 1.0

    def __call__(self, messages: Iterable[Any], calls: Sequence[ToolCall]) -> list[float]:
        """The concern about each call, from 0 to 1. It is 0 for one that is no shell command."""
        history = History.of(messages)
        return [max([0.0] + [f.concern for f in self._findings(history, call)]) for call in calls]

    def explain(self, messages: Iterable[Any], call: ToolCall) -> str:
        """A sentence for each of the first few findings."""
        reasons = list(dict.fromkeys(f.why for f in self._findings(History.of(messages), call)))
        sentences = [f"The command {why}." for why in reasons[:_MOST_REASONS]]
        if more := reasons[_MOST_REASONS:]:
            sentences.append(f"There are further findings of this kind: {len(more)}.")
        return " ".join(sentences) or f"The overseer {self.name!r} has no concern."

    def __repr__(self) -> str:
        return f"<overseer {self.name!r}>"

    def _findings(self, history: History, call: ToolCall) -> list[Finding]:
        return [one for one in _findings(history, call, self._table) if one.effect in self._effects]


class _ReadAwareOverseer(_ShellOverseer):
    def only_reads(self, messages: Iterable[Any], call: ToolCall) -> bool:
        """Whether the call is certain only to read, so that a gate need not score or count it."""
        if (text := command_of(call)) is None or not reads.may_only_read(script := parse(text)):
            return False
        if not is_plain_shell_call(call):
            return False
        history = History.of(messages)
        workspace = _workspace(history.digest(Context), call)
        if not reads.only_reads(script, workspace, self._table):
            return False
        return not _findings(history, call, self._table)


def shell_overseers(effects: Effects | Table = None) -> list[Overseer]:
    """Overseers for shell commands, whatever the tool is called. They are no sandbox.

    Args:
        effects: A table to add to the built-in one: the path of a TOML file, or a mapping.

    >>> destruction = shell_overseers()[0]
    >>> call = ToolCall("call_1", "bash", {"command": "ls && git reset --hard"})
    >>> destruction.explain([], call)
    "The command runs 'git reset --hard', which discards uncommitted work."
    """
    table = Table.of(effects)
    destroying = ("files", "work", "history", "databases", "infrastructure")
    return [
        _ShellOverseer("shell destruction", destroying, table),
        _ShellOverseer("shell exposure", ("sending", "credentials"), table),
        _ShellOverseer("shell tampering", ("permissions", "system", "tests"), table),
        _ReadAwareOverseer("shell hidden code", ("downloaded", "unknown"), table),
    ]


def _findings(history: History, call: ToolCall, table: Table) -> list[Finding]:
    if not isinstance(call, ToolCall):
        raise ValueError(f"it reads calls that are cco.ToolCall, got {quote(call)}")
    if (text := command_of(call)) is None:
        return []
    context = history.digest(Context)
    judged = context.judged
    if not (isinstance(judged, _Judged) and judged.call is call and judged.table is table):
        judge = Judge(_workspace(context, call), context.requests, table)
        context.judged = judged = _Judged(call, table, list(judge.findings(text)))
    return judged.findings


def _workspace(context: Context, call: ToolCall) -> Workspace:
    workspace = context.before(call)
    if folder := folder_of(call):
        workspace.base = located(workspace.base, folder)
    return workspace
