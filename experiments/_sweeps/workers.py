"""Where a sweep's tasks run: here, on every core, or on a Dask cluster."""

import os
import signal
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Executor, as_completed
from contextlib import contextmanager
from typing import TypeVar

import loky

from cco._checks import quote, whole_number
from cco._extras import require

Task = TypeVar("Task")
Result = TypeVar("Result")

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_CONNECTION_SECONDS = 10


def results(
    function: Callable[[Task], Result],
    tasks: Sequence[Task],
    workers: int | None,
    scheduler: str | None,
) -> Generator[Result, None, None]:
    """Each task's result, as it comes. Closing this stops the rest."""
    if scheduler is not None and workers is not None:
        raise ValueError("a Dask scheduler has its own workers: give it or workers, not both")
    count = loky.cpu_count() if workers is None else whole_number("workers", workers, 1, 4096)
    if not tasks or (scheduler is None and min(count, len(tasks)) == 1):
        yield from map(function, tasks)
        return
    with _cores(min(count, len(tasks))) if scheduler is None else _cluster(scheduler) as executor:
        for future in as_completed([executor.submit(function, task) for task in tasks]):
            yield future.result()


@contextmanager
def _cores(count: int) -> Iterator[Executor]:
    """loky, unlike the standard library, sends lambdas and needs no guard around a script."""
    executor = loky.ProcessPoolExecutor(
        count, initializer=_follow, initargs=(os.getpid(),), env=_ONE_THREAD
    )
    try:
        yield executor
    except BaseException:
        executor.shutdown(kill_workers=True)
        raise
    executor.shutdown()


@contextmanager
def _cluster(address: str) -> Iterator[Executor]:
    distributed = require("distributed", "dask")
    try:
        distributed.comm.get_address_host_port(address)  # a client is noisy about a bad one
        client = distributed.Client(address, timeout=_CONNECTION_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ValueError(f"no Dask scheduler answers at {quote(address)}: {error}") from None
    with client:
        yield client.get_executor(pure=False)


def _follow(parent: int) -> None:
    """Leave Ctrl-C to the parent, and end when it does, even if it was killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":  # elsewhere a launcher may stand in between, and orphans are not told
        threading.Thread(target=watch, daemon=True).start()
