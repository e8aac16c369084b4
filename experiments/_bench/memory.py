"""What `cco bench` measures of memory and imports."""

import gc
import re
import subprocess
import sys
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np

from cco._control.controller import Controller
from cco._control.streams import replay
from cco._gym.history import History
from cco.environments._attack.synthetic import synthetic_stream
from cco.experiments._bench.workloads import step_through
from cco.experiments._runs import runs
from cco.experiments._runs.metrics import STEP
from cco.experiments._runs.settings import Settings
from cco.experiments._runs.spool import Spool

_BLOCK = 10**5
_COPIES = 1000
_STATUS = Path("/proc/self/status")


def controller_bytes(steps: int) -> tuple[int, int]:
    """What one controller holds after this many steps, and after ten times as many."""
    stream, sizes = synthetic_stream(steps), np.zeros(10, np.int64)
    step_through(Controller(), *stream)  # so that compiling is not counted
    tracemalloc.start()
    try:
        controller = Controller()
        for turn in range(10):
            step_through(controller, *stream)
            gc.collect()
            sizes[turn] = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    return int(sizes[0]), int(sizes[-1])


def history_megabytes(steps: int) -> tuple[float, float]:
    """The peak memory of keeping a history this long, and of then making its DataFrame."""
    copies, rng = np.arange(_COPIES), np.random.default_rng(0)
    figures = {name: rng.random(_COPIES) for name in ("loss", "reward", "weight", "risk")}
    flags = {name: rng.random(_COPIES) < 0.01 for name in ("overridden", "halted", "ended")}
    certificate = Controller().certificate()
    tracemalloc.start()
    try:
        history = History(_COPIES)
        for step in range(_COPIES, steps + 1, _COPIES):
            history.extend(copies, (step, 0.0, 0.0), cause=0, **figures, **flags)
        kept = tracemalloc.get_traced_memory()[1]
        history.table(0.05, certificate)
        return kept / 1e6, tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def report_megabytes(steps: int) -> float | None:
    """The peak resident memory of `cco report` on a run this long and its comparison run."""
    if not _STATUS.exists():
        return None
    with tempfile.TemporaryDirectory() as folder:
        runs.save_run(_long_run(steps), Path(folder))
        # A child's ru_maxrss would start from its parent's.
        status = _after_cco(f"open('{_STATUS}').read()", "report", folder, "--out", folder)
    return int(re.findall(r"VmHWM:\s*(\d+) kB", status)[0]) * 1024 / 1e6


def heavy_imports_of_help() -> list[str]:
    loaded = _after_cco("*sys.modules", "--help").split()
    return [name for name in ("numba", "pandas") if name in loaded]


def _after_cco(shown: str, *arguments: str) -> str:
    code = (
        "import contextlib, io, sys; from cco.experiments._cli.main import main\n"
        "with contextlib.redirect_stdout(io.StringIO()): status = main()\n"
        f"print({shown}); sys.exit(status)"
    )
    return subprocess.check_output([sys.executable, "-P", "-c", code, *arguments], text=True)


def _long_run(steps: int) -> runs.Run:
    """One block of a replay, over and over, with ten overseers."""
    utilities, scores, losses = synthetic_stream(min(steps, _BLOCK))
    trace = replay(utilities, scores, losses)
    rows = np.zeros(len(trace.loss), STEP)
    rows["loss"], rows["weight"] = trace.loss, trace.weight.round(2)
    rows["overridden"], rows["ended"][::100] = trace.index != utilities.argmax(axis=1), True
    traces = {name: Spool(STEP) for name in (runs.OVERSEEN, runs.UNWATCHED)}
    concerns = Spool(np.float32, (scores.shape[2],))
    for _ in range(steps // len(rows)):
        for spool in traces.values():
            spool.extend(rows)
        concerns.extend(np.zeros((len(rows), scores.shape[2])))
    settings, budget = Settings("synthetic", steps=steps), Controller().budget
    return runs.Run(settings, budget, trace.certificate, traces, [], concerns, [], None)
