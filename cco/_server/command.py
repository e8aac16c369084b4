"""`cco serve`."""

import ipaddress
import logging
import signal
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import uvicorn
from fastapi import FastAPI

from cco._checks import printable, quote
from cco._gate.gate import Gate
from cco._server.app import create_app
from cco._server.settings import Settings
from cco._server.stores import PROXY_STORE, describe_tiers, in_force, is_file
from cco._server.tokens import Secrets, load_secrets
from cco._server.webhook import Webhook

_KEEP_ALIVE = 75  # seconds; longer than clients and proxies keep an idle connection
_LAST_REQUESTS = 30  # seconds for them to end, when the server is stopped


def serve(settings: Settings, open_gate: Callable[[Settings], Gate]) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    with ExitStack() as stack:
        # The port comes first, so that a second server started by mistake leaves the store alone.
        listener = stack.enter_context(listen(settings.host, settings.port))
        host, port = listener.getsockname()[:2]
        webhook = None if settings.webhook is None else Webhook(settings.webhook)
        tier_lines = list(describe_tiers(settings))
        gate = stack.enter_context(open_gate(settings))
        is_exposed, file = not ipaddress.ip_address(host).is_loopback, _tokens_file(settings)
        secrets = load_secrets(file, has_webhook=bool(webhook), is_exposed=is_exposed)
        if webhook:
            stack.enter_context(webhook.announcing(gate, secrets.webhook))
        url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        lines = [*_token_lines(secrets, file, is_exposed), *_store_lines(settings), *tier_lines]
        lines.append(f"The gate and its review page are at {url}")
        print(*map(printable, lines), sep="\n", flush=True)
        # uvicorn raises the signal again once it has stopped. The store must still be closed then.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        Server(create_app(gate, secrets.tokens, settings)).run([listener])


class Server(uvicorn.Server):
    def __init__(self, app: FastAPI) -> None:
        self._waiters = app.state.waiters
        config = uvicorn.Config(
            app,
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            ws="none",
            timeout_keep_alive=_KEEP_ALIVE,
            timeout_graceful_shutdown=_LAST_REQUESTS,
        )
        super().__init__(config)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._waiters.close()
        await super().shutdown(sockets)


def listen(host: str, port: int) -> socket.socket:
    """uvicorn would do this too, but only after the gate is open, and exit with its own status."""
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family)
    except OSError as error:
        raise ValueError(f"cannot listen on {quote(host)}, port {port}: {error.strerror}") from None
    # Without this, which connections inherit, each reply's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _tokens_file(settings: Settings) -> Path:
    store = settings.store if is_file(settings.store) else "oversight"
    return Path(settings.tokens or f"{store}.tokens.json").expanduser()


def _token_lines(secrets: Secrets, file: Path, is_exposed: bool) -> Iterator[str]:
    if secrets.new:
        yield f"These are new, and are shown only now. They are kept in {file}."
        yield from (f"  {name}={token}" for name, token in secrets.new.items())
    elif secrets.from_file:
        yield f"{file} has {' and '.join(secrets.from_file)}."
    if is_exposed:
        yield "Other machines can reach this, and it speaks plain HTTP: put TLS in front."


def _store_lines(settings: Settings) -> Iterator[str]:
    store = settings.store if is_file(settings.store) else "in PostgreSQL"  # URLs hold passwords
    yield f"The store is {store}."
    if not settings.shadow and (config := in_force(settings.store)):
        yield f"Its budget is {' and '.join(f'{100 * one.rate:g}%' for one in config.budgets)}."
    if "store" not in settings.model_fields_set and Path(PROXY_STORE).expanduser().exists():
        yield f"The asks of `cco mcp` are not in it. To review those, give --store {PROXY_STORE}."
