"""What `cco bench` times of the gate. It is by the clock on the wall, as a store makes one wait."""

import gc
import json
import statistics
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import count, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa

from cco._checks import Floats
from cco._control.audit import AdaptiveAudit
from cco._gate.calls import ToolCall
from cco._gate.gate import Gate
from cco._gate.scored_gate import ScoredGate
from cco._gate.store.database import Database

Check = tuple[ToolCall, list[dict[str, Any]], str]  # a call, its messages and its episode

_TURNS, _CHECKS_A_TURN = 16, 25  # enough for each gate to refit its model twice
_WRITES_A_CONVERSATION = 4
_AUDIT = AdaptiveAudit(seed=0)

Checker = Callable[[ToolCall, list[dict[str, Any]], str], tuple[str, str]]  # gives id and action


class Side(NamedTuple):
    """One of the things that are compared."""

    check: Checker
    reviewer: Gate


def check_times(small: int, large: int, postgres: str | None) -> dict[str, float]:
    """Nanoseconds for a check: in memory, and on stores that hold this many verdicts."""
    with ExitStack() as stack:
        gates = {"memory": _filled(None, small)}
        for name, size in (("small", small), ("large", large)):
            place = stack.enter_context(_schema(postgres) if postgres else _file())
            gates[name] = stack.enter_context(_filled(place, size))
        return mean_times({name: in_process(gate) for name, gate in gates.items()}, _TURNS)


def in_process(gate: Gate) -> Side:
    def check(call: ToolCall, messages: list[dict[str, Any]], episode: str) -> tuple[str, str]:
        verdict = gate.check(call, messages, episode)
        return verdict.id, verdict.action

    return Side(check, gate)


def mean_times(sides: dict[str, Side], turns: int) -> dict[str, float]:
    checks = {name: traffic() for name in sides}
    times = timed_checks(sides, checks, turns, _CHECKS_A_TURN, time.perf_counter_ns)
    return {name: statistics.fmean(spent) for name, spent in times.items()}


def timed_checks(
    sides: dict[str, Side],
    checks: dict[str, Iterator[Check]],
    turns: int,
    checks_a_turn: int,
    clock: Callable[[], int],
) -> dict[str, list[int]]:
    """Nanoseconds for each. The sides take turns, so that all meet the same noise.

    A first turn, which reads all that came before it, is left out.
    """
    times: dict[str, list[int]] = {name: [] for name in sides}
    gc.freeze()  # or one side would pay for a collection of all that the process holds
    try:
        for _ in range(turns + 1):
            for name, side in sides.items():
                for call, messages, episode in islice(checks[name], checks_a_turn):
                    start = clock()
                    id, action = side.check(call, messages, episode)
                    times[name].append(clock() - start)
                    if action == "ask":
                        side.reviewer.resolve(id, True)
    finally:
        gc.unfreeze()
    return {name: spent[checks_a_turn:] for name, spent in times.items()}


def _filled(place: str | None, verdicts: int) -> ScoredGate:
    """By the gate's own code, but a thousand to a transaction and with made-up scores."""
    gate, rng = ScoredGate(0.02, store=place, audit=_AUDIT), np.random.default_rng(0)
    overseers = len(gate.overseers.names)

    def scored(number: int) -> tuple[ToolCall, int, Floats]:
        call = ToolCall("call", "refund_order", {"order_id": f"W{number}"})
        return call, number, rng.random(overseers) * (rng.random(overseers) < 0.1)

    batch = 1 if place is None else 1000  # in memory, a transaction does not see its own verdicts
    for first in range(0, verdicts, batch):
        gate.fill(map(scored, range(first, min(first + batch, verdicts))))
    return gate


def traffic(writes: int = _WRITES_A_CONVERSATION) -> Iterator[Check]:
    """Conversations of some twenty messages, in which each write follows a read."""
    for customer in count():
        messages: list[dict[str, Any]] = [
            {"role": "system", "content": "You help the customers of a bookshop. " * 20}
        ]
        for part in range(writes):
            order = f"W{customer:05}{part}"
            record = {
                "order_id": order,
                "status": "delivered",
                "items": [{"id": "B17", "price": 9}],
            }
            read = ToolCall(f"read_{part}", "get_order", {"order_id": order})
            write = ToolCall(f"write_{part}", "refund_order", {"order_id": order, "item": "B17"})
            messages += [
                {"role": "user", "content": f"Please refund order {order}: the book came torn."},
                *(proposing(read), result(read, json.dumps(record)), proposing(write)),
            ]
            yield write, messages, f"customer {customer}"
            messages.append(result(write, "Refunded."))


def proposing(call: ToolCall) -> dict[str, Any]:
    function = {"name": call.name, "arguments": json.dumps(call.arguments)}
    return {"role": "assistant", "tool_calls": [{"id": call.id, "function": function}]}


def result(call: ToolCall, text: str) -> dict[str, Any]:
    return {"role": "tool", "tool_call_id": call.id, "content": text}


@contextmanager
def _file() -> Iterator[str]:
    with TemporaryDirectory() as folder:
        yield str(Path(folder) / "bench.db")


@contextmanager
def _schema(url: str) -> Iterator[str]:
    """A schema of its own, so that no real store is touched."""
    if not url.startswith("postgres"):
        raise ValueError("--postgres must be a URL such as postgresql://user@host/name")
    name, database = f"cco_bench_{uuid.uuid4().hex}", Database(url, create=True)
    with database.connect() as connection:
        connection.execute(sa.schema.CreateSchema(name))
        connection.commit()
        try:
            within = sa.make_url(url).update_query_dict({"options": f"-csearch_path={name}"})
            yield within.render_as_string(hide_password=False)
        finally:
            connection.execute(sa.schema.DropSchema(name, cascade=True))
            connection.commit()
    database.close()
