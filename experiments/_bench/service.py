"""What `cco bench` times of the service: a check over HTTP, and the same one in this process."""

import json
import os
import secrets
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from cco._extras import require
from cco._gate.calls import ToolCall
from cco._server.settings import Settings
from cco._server.tokens import AGENT_TOKEN, REVIEWER_TOKEN
from cco.experiments._bench.gate import Checker, Side, in_process, mean_times
from cco.experiments._cli.serve import open_gate

_MAIN = "import sys; from cco.experiments._cli.main import main; sys.exit(main())"


def check_times(turns: int = 32) -> dict[str, float]:
    """Nanoseconds for a check, by the clock on the wall, with `cco serve`'s default settings.

    Each side has a SQLite file of its own. The time over HTTP includes the client's, which keeps
    its connection open. It raises `ModuleNotFoundError` without the extra.
    """
    require("fastapi", "serve")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        own, served = (Settings(store=str(folder / name)) for name in ("own.db", "served.db"))
        gate = stack.enter_context(open_gate(own))
        check = stack.enter_context(_over_http(served.store))
        http = Side(check, reviewer=stack.enter_context(open_gate(served)))
        return mean_times({"in process": in_process(gate), "http": http}, turns)


@contextmanager
def _over_http(store: str) -> Iterator[Checker]:
    tokens = {name: secrets.token_hex() for name in (AGENT_TOKEN, REVIEWER_TOKEN)}
    headers = {"Authorization": f"Bearer {tokens[AGENT_TOKEN]}"}

    def check(call: ToolCall, messages: list[dict[str, Any]], episode: str) -> tuple[str, str]:
        given = {"id": call.id, "name": call.name, "arguments": call.arguments}
        body = json.dumps({"call": given, "messages": messages, "episode": episode})
        connection.request("POST", "/v1/check", body.encode(), headers)
        verdict = json.load(connection.getresponse())
        return verdict["id"], verdict["action"]

    command = [sys.executable, "-c", _MAIN, "serve", "--store", store, "--port", "0"]
    with subprocess.Popen(command, env=os.environ | tokens, stdout=subprocess.PIPE) as server:
        try:
            address = next((line for line in server.stdout or () if b"http://" in line), None)
            if address is None:
                raise RuntimeError("cco serve did not start")
            port = int(address.rpartition(b":")[2])
            with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
                yield check
        finally:
            server.kill()
