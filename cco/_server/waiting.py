"""Agents that wait for an answer. None holds a thread: one task reads the store for them all."""

import asyncio
import time
from contextlib import suppress

from cco._gate.gate import Gate

_SHORTEST_PAUSE = 0.25  # seconds
_PAUSE_PER_READING = 10  # so that a crowd of them takes a tenth of the processor at most


class Waiters:
    """An answer given here wakes them at once; a timeout or another process's answer, soon."""

    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._events: dict[asyncio.Event, str] = {}  # and the verdict that each waits for
        self._watcher: asyncio.Task[None] | None = None
        self._closed = False

    async def wait(self, id: str, seconds: float) -> None:
        if self._closed:
            return
        event = asyncio.Event()
        self._events[event] = id
        if self._watcher is None or self._watcher.done():
            self._watcher = asyncio.create_task(self._watch())
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(event.wait(), seconds)
        finally:
            del self._events[event]

    def wake(self, *ids: str) -> None:
        answered = set(ids)
        for event, id in self._events.items():
            if id in answered:
                event.set()

    def close(self) -> None:
        """Let them all go, so that the server can stop."""
        self._closed = True
        self.wake(*self._events.values())

    async def _watch(self) -> None:
        pause = _SHORTEST_PAUSE
        while self._events:
            await asyncio.sleep(pause)
            settled, spent = await asyncio.to_thread(self._settled, set(self._events.values()))
            self.wake(*settled)
            pause = max(_SHORTEST_PAUSE, _PAUSE_PER_READING * spent)

    def _settled(self, ids: set[str]) -> tuple[set[str], float]:
        """Those that wait no longer, and the processor time that it took to find out."""
        start = time.thread_time()
        with suppress(Exception):  # then all are woken, and each meets the error and reports it
            ids = {id for id in ids if not self._gate.verdict(id).waiting}
        return ids, time.thread_time() - start
