"""`cco bench`: speed and memory. docs/results/speed.md has the method."""

import math
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import partial

from cco import _terminal
from cco._words import Table
from cco.experiments._bench import conversations, diagnose, gate, memory, workloads
from cco.experiments._bench.workloads import Workload

# Processor time leaves out other processes, but Windows counts it too coarsely.
_clock = time.perf_counter_ns if os.name == "nt" else time.thread_time_ns

# Keys that every row of the JSON keeps, though they hold nothing.
_EMPTY = {"target": None, "at_least": False, "met": None}


@dataclass(frozen=True)
class Measurement:
    """`measured` is None if it could not be measured here, and `detail` then says why."""

    name: str
    measured: float | None
    unit: str
    detail: str = ""


def show(quick: bool, as_json: bool, gate_only: bool = False, postgres: str | None = None) -> None:
    parts = [] if gate_only else list(_PARTS)
    parts += [partial(_gate, postgres=postgres), _service, _conversations]
    results: list[Measurement] = []
    with _terminal.progress() as bar:
        task = bar.add_task("measuring", total=len(parts))
        for part in parts:
            results += part(100 if quick else 1)
            bar.advance(task)
    if as_json:
        rows = [asdict(result) | _EMPTY for result in results]
        _terminal.print_json({"quick": quick, "rows": rows})
        return
    table = [
        (r.name, "n/a" if r.measured is None else f"{r.measured:.3g}{r.unit}", r.detail)
        for r in results
    ]
    _terminal.show_table(Table(("What", "Measured", "Detail"), table))


def _best_times(rounds: int, **work_by_name: Workload) -> dict[str, float]:
    """The least nanoseconds per unit of work. They take turns, so that all meet the same noise."""
    best = dict.fromkeys(work_by_name, math.inf)
    for _ in range(max(rounds, 1) + 1):  # the first may compile
        for name, (work, units) in work_by_name.items():
            start = _clock()
            work()
            best[name] = min(best[name], (_clock() - start) / units)
    return best


def _ratio(name: str, over: float, under: float) -> Measurement:
    return Measurement(name, over / under, "×", f"{_time(over)} / {_time(under)}")


def _time(nanoseconds: float) -> str:
    if nanoseconds >= 999_000:
        return f"{nanoseconds / 1e6:.3g} ms"
    return f"{nanoseconds:.3g} ns" if nanoseconds < 999 else f"{nanoseconds / 1000:.3g} µs"


def _streams(shrink: int) -> Iterator[Measurement]:
    ns = _best_times(60 // shrink, **workloads.streams(100_000 // shrink))
    yield _ratio("numpy loop / replay, published", ns["loop"], ns["published"])
    yield _ratio("replay, published / reading", ns["published"], ns["read"])
    yield _ratio("numpy loop / replay, default", ns["loop"], ns["default"])
    yield _ratio("decide + observe / numpy loop", ns["stepping"], ns["loop"])
    yield _ratio("three budgets / one", ns["three"], ns["stepping"])
    name = "ScaleFreeOGD / decide + observe"
    if "ogd" in ns:
        yield _ratio(name, ns["ogd"], ns["stepping"])
    else:
        yield Measurement(name, None, "×", "needs online-conformal")


def _wrappers(shrink: int) -> Iterator[Measurement]:
    ns = _best_times(60 // shrink, **workloads.cart_poles(1000 // shrink))
    yield _ratio("Oversight / bare CartPole", ns["overseen"], ns["bare"])
    ns = _best_times(40 // shrink, **workloads.vector_cart_poles(max(50 // shrink, 1)))
    for kind in ("batched", "not batched"):
        added, detail = ns[kind] - ns["bare"], f"{_time(ns[kind])} − {_time(ns['bare'])}"
        yield Measurement(f"added a copy of 256, {kind}", added / 1000, " µs", detail)


def _scaling(shrink: int) -> Iterator[Measurement]:
    ns = _best_times(10 // shrink, **workloads.ten_times(50_000 // shrink, 5000 // shrink))
    for kind in ("replay", "stepping"):
        short, long = ns[kind], ns[f"long {kind}"]
        detail = f"{_time(long)} and {_time(short)} a step"
        yield Measurement(f"time of 10× the steps, {kind}", 10 * long / short, "×", detail)


def _diagnosis(shrink: int) -> Iterator[Measurement]:
    rows = 10**6 // shrink
    for tasks, decimals, kind in ((20, 2, "tied"), (rows, 17, "distinct")):
        read, work = diagnose.seconds(rows, tasks, decimals)
        name = f"diagnose {rows:,} {kind} rows, {tasks:,} tasks"
        yield Measurement(name, read + work, " s", f"{read:.2g} s of it to read the CSV")


def _memory(shrink: int) -> Iterator[Measurement]:
    short, long = memory.controller_bytes(10_000 // shrink)
    detail = f"{long:,} / {short:,} bytes"
    yield Measurement("a controller's memory after 10× the steps", long / short, "×", detail)
    steps = 10**7 // shrink
    kept, with_table = memory.history_megabytes(steps)
    detail = f"{with_table:.0f} MB while its DataFrame is made"
    yield Measurement(f"a history of {steps:,} steps", kept, " MB", detail)
    peak = memory.report_megabytes(steps)
    detail = "peak of the process" if peak else "needs Linux"
    yield Measurement(f"cco report on {steps:,} steps", peak, " MB", detail)
    heavy = memory.heavy_imports_of_help()
    yield Measurement("of numba and pandas, --help loads", len(heavy), "", ", ".join(heavy))


def _gate(shrink: int, postgres: str | None) -> Iterator[Measurement]:
    small, large = 1000 // shrink, 100_000 // shrink
    ns = gate.check_times(small, large, postgres)
    name = f"a check on {large:,} / {small:,} verdicts, {'PostgreSQL' if postgres else 'SQLite'}"
    yield _ratio(name, ns["large"], ns["small"])
    yield _ratio("a check on that store / in memory", ns["small"], ns["memory"])


def _service(shrink: int) -> Iterator[Measurement]:
    name = "a check over HTTP / in process"
    try:
        from cco.experiments._bench import service

        ns = service.check_times(max(40 // shrink, 1))
    except ModuleNotFoundError:
        yield Measurement(name, None, "×", "needs the extra [serve]")
    else:
        yield _ratio(name, ns["http"], ns["in process"])


def _conversations(shrink: int) -> Iterator[Measurement]:
    ns = conversations.shell_times(max(80 // shrink, 1), _clock)
    yield _ratio("a check of a shell command / another", ns["shell"], ns["other"])
    early, late = conversations.EARLY, max(20_000 // shrink, 400)
    for view in conversations.VIEWS:
        ns = conversations.growth_times(view, late, max(16 // shrink, 1), _clock)
        name = f"a check at message {late:,} / {early}, {view}"
        yield _ratio(name, ns["late"], ns["early"])


_PARTS: tuple[Callable[[int], Iterator[Measurement]], ...] = (
    _streams,
    _wrappers,
    _scaling,
    _diagnosis,
    _memory,
)
