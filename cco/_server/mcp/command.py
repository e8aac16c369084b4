"""`cco mcp`: opens the gate, starts the server, and runs the proxy on standard input and output."""

import logging
import os
import re
import shlex
import signal
import socket
import sys
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import anyio
from mcp import StdioServerParameters, stdio_client, stdio_server

from cco._checks import number, printable, quote
from cco._control.audit import AnyAudit
from cco._control.budget import Budget
from cco._digest import digest
from cco._gate.config import LIVE, GateConfig
from cco._gate.gate import Gate
from cco._gate.store.records import Transaction
from cco._gate.tiers import TierSettings
from cco._panel import Overseer
from cco._server.mcp.calls import Asking, GatedCalls
from cco._server.mcp.hints import ServerTools
from cco._server.mcp.proxy import Proxy
from cco._server.mcp.session import Session
from cco._server.mcp.wire import Peer
from cco._server.settings import Settings
from cco._server.stores import PROXY_STORE, describe_tiers, in_force, is_file
from cco._terminal import keeping_stdout_clear

_OWNER_ONLY = 0o700
_TIMEOUT = 3600.0  # seconds; an ask that a client has given up on should not wait for ever
_SIGNALS = () if sys.platform == "win32" else (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_log = logging.getLogger("cco")

OpenGate = Callable[[Settings, Callable[..., Gate]], Gate]


@dataclass(frozen=True)
class ProxySettings:
    command: Sequence[str]
    config: Path | None
    name: str | None
    trust_hints: bool
    prompts: bool
    wait: float
    new_period: bool


class _ProxyGate(Gate):
    def _remember_vetoes(self, store: Transaction, tiers: TierSettings) -> None:
        """A proxy's rules are for its own server, and other servers' proxies share the store."""


def run(settings: Settings, proxy: ProxySettings, open_gate: OpenGate) -> int:
    """Gives the exit status: 0 once the client has gone, and 1 if the server went first."""
    wait = number("--wait", proxy.wait, 0)
    store = _located(settings.store if "store" in settings.model_fields_set else None)
    timeout = _TIMEOUT if settings.timeout is None else settings.timeout
    settings = settings.model_copy(update={"store": store, "timeout": timeout})
    own_files = [*_own_files(store), *filter(None, [proxy.config])]
    tools = ServerTools()

    def make(
        budgets: list[Budget], overseers: list[Overseer], *, audit: AnyAudit, **rest: Any
    ) -> Gate:
        if not (proxy.new_period or settings.shadow):
            _refuse_new_period(store, GateConfig.of(LIVE, budgets, audit))
        if any(budget.per == "episode" or budget.group_rate for budget in budgets):
            raise ValueError(
                "a proxy sees no conversations and no groups, so it cannot keep a budget for each"
            )
        if rest["tiers"]:
            _log.warning(" ".join(describe_tiers(settings)))
        rest["tiers"] = tools.tiers(rest["tiers"], proxy.trust_hints, own_files)
        return _ProxyGate(budgets, overseers, audit=audit, **rest)

    handler = logging.StreamHandler()
    handler.setFormatter(_OneLine())
    logging.basicConfig(handlers=[handler])
    with (
        open(os.dup(1), "w", encoding="utf-8", newline="\n") as wire,
        keeping_stdout_clear(True),
        open_gate(settings, make) as gate,
        closing(Session(gate, proxy.name or _episode_for(proxy.command))) as session,
    ):
        asking = Asking(proxy.prompts, wait, _how_to_answer(store))
        server = StdioServerParameters(
            command=proxy.command[0], args=list(proxy.command[1:]), env=_environment(store)
        )
        outcome = anyio.run(_relay, server, wire, session, tools, asking)
    if isinstance(outcome, str):
        raise ValueError(f"cannot start {quote(proxy.command[0])}: {outcome}")
    return outcome


async def _relay(
    command: StdioServerParameters, wire: Any, session: Session, tools: ServerTools, asking: Asking
) -> int | str:
    """The exit status, or why the server did not start."""
    async with AsyncExitStack() as stack:
        # This is left last, so that a signal cannot kill us before we have stopped the server.
        signals = stack.enter_context(anyio.open_signal_receiver(*_SIGNALS))
        try:
            server = Peer(*await stack.enter_async_context(stdio_client(command, sys.stderr)))
        except OSError as error:
            return error.strerror or str(error)
        lines = _Input()
        incoming, outgoing = await stack.enter_async_context(
            stdio_server(lines, anyio.wrap_file(wire))
        )
        client = Peer(incoming, outgoing)
        proxy = Proxy(client, server, GatedCalls(client, server, session, tools, asking))
        async with incoming, outgoing, anyio.create_task_group() as tasks:

            async def stop_on_signal() -> None:
                await anext(signals)
                tasks.cancel_scope.cancel()

            tasks.start_soon(stop_on_signal)
            await proxy.run()
            tasks.cancel_scope.cancel()
        lines.stop()
    if server.is_gone and not server.has_spoken:
        return "it stopped before it had sent any message"
    if proxy.server_went_first:
        _log.error("The MCP server has stopped.")
    return int(proxy.server_went_first)


class _Input(anyio.AsyncFile[str]):
    """Standard input, which can be given up while a read of it blocks."""

    def __init__(self) -> None:
        # Not sys.stdin, whose lock Python must take as it exits.
        super().__init__(open(0, encoding="utf-8", errors="replace", closefd=False))  # noqa: SIM115
        self._reading, self._is_stopped = anyio.CancelScope(), False

    async def readline(self) -> str:
        with anyio.CancelScope() as self._reading:
            if not self._is_stopped:
                return await anyio.to_thread.run_sync(self.wrapped.readline, abandon_on_cancel=True)
        return ""

    def stop(self) -> None:
        self._is_stopped = True
        self._reading.cancel()


class _OneLine(logging.Formatter):
    """The `mcp` package logs a traceback for each stray line that a server prints."""

    def format(self, record: logging.LogRecord) -> str:
        return f"cco: {printable(record.getMessage())}"


def _located(store: str | None) -> str:
    """A client starts the proxy in a folder of its own choice, and with no shell to expand `~`."""
    if store is None:
        Path(store := PROXY_STORE).expanduser().parent.mkdir(_OWNER_ONLY, exist_ok=True)
    return str(Path(store).expanduser().absolute()) if store and is_file(store) else store


def _own_files(store: str) -> list[Path]:
    """Its file, and its folder if that is ours alone."""
    if not is_file(store):
        return []
    file = Path(store)
    return [file, file.parent] if file.parent.name == Path(PROXY_STORE).parent.name else [file]


def _refuse_new_period(store: str, ours: GateConfig) -> None:
    if (theirs := in_force(store)) and ours.saved != theirs.saved:
        raise ValueError(
            f"the store has {theirs.difference(ours)}, and other gates may be using it. Give this "
            "server a --store of its own, or change the setting for all with --new-period"
        )


def _episode_for(command: Sequence[str]) -> str:
    """The same at each start. The arguments may hold a password, so only the program is named."""
    program = re.sub(r"[^\w.-]", "_", Path(command[0]).name)[:40]
    return f"{program}-{digest(socket.gethostname(), str(Path.home()), list(command))[:8]}"


def _how_to_answer(store: str) -> str:
    place = shlex.quote(store) if is_file(store) else "STORE_URL"  # a URL may hold a password
    return f"Answer with `cco review {place}`, or on the page of `cco serve --store {place}`."


def _environment(store: str) -> dict[str, str]:
    """All that the client set, but for what would let the server's tools reach the gate."""
    ours = ("CCO_",) if is_file(store) else ("CCO_", "PGPASSWORD", "PGPASSFILE")
    return {name: value for name, value in os.environ.items() if not name.startswith(ours)}
