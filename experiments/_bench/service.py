"""What `cco bench` times of the service: a check over HTTP, and the same one in this process."""

import json
import os
import secrets
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from cco._extras import require
from cco._gate.calls import ToolCall
from cco._gate.gate import Gate
from cco._server.settings import Settings
from cco._server.tokens import AGENT_TOKEN, REVIEWER_TOKEN
from cco.experiments._bench.gate import traffic
from cco.experiments._cli.serve import open_gate

_CHECKS_A_TURN = 20
_MAIN = "import sys; from cco.experiments._cli.main import main; sys.exit(main())"

Check = Callable[[ToolCall, list[dict[str, Any]], str], tuple[str, str]]  # gives id and action


def check_times(turns: int = 40) -> dict[str, float]:
    """Nanoseconds for a check, by the clock on the wall, with `cco serve`'s default settings.

    Each side has a SQLite file of its own. The time over HTTP includes the client's, which keeps
    its connection open. It raises `ModuleNotFoundError` without the extra.
    """
    require("fastapi", "serve")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        own, served = (Settings(store=str(folder / name)) for name in ("own.db", "served.db"))
        gate = stack.enter_context(open_gate(own))
        sides = {
            "in process": (_in_process(gate), gate, traffic()),
            "http": (
                stack.enter_context(_over_http(served.store)),
                stack.enter_context(open_gate(served)),
                traffic(),
            ),
        }
        spent = dict.fromkeys(sides, 0)
        for turn in range(turns + 1):  # in turns, so that both meet the same noise
            for name, (check, reviewer, calls) in sides.items():
                for call, messages, episode in islice(calls, _CHECKS_A_TURN):
                    start = time.perf_counter_ns()
                    id, action = check(call, messages, episode)
                    spent[name] += (time.perf_counter_ns() - start) * (turn > 0)
                    if action == "ask":
                        reviewer.resolve(id, True)
    return {name: total / (turns * _CHECKS_A_TURN) for name, total in spent.items()}


def _in_process(gate: Gate) -> Check:
    def check(call: ToolCall, messages: list[dict[str, Any]], episode: str) -> tuple[str, str]:
        verdict = gate.check(call, messages, episode)
        return verdict.id, verdict.action

    return check


@contextmanager
def _over_http(store: str) -> Iterator[Check]:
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
