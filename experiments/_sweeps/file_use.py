"""Sees which files Python code reads and writes while a sweep runs, through an audit hook."""

import importlib.util
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from cco.experiments._sweeps.imports import in_library

_NOT_DATA = ("/proc/", "/sys/", "/dev/")
_NUMBA_CACHES = (".nbi", ".nbc")
_WRITING = os.O_WRONLY | os.O_APPEND | os.O_TRUNC | os.O_CREAT


@dataclass(eq=False)
class FileUse:
    """Absolute paths. `read` has files and listed folders, and when each was last modified."""

    read: dict[str, int] = field(default_factory=dict)
    written: set[str] = field(default_factory=set)
    edited: set[str] = field(default_factory=set)  # by something else, after it was read


_open_records: list[FileUse] = []


@contextmanager
def recording(earlier: FileUse | None = None) -> Iterator[FileUse]:
    """Files that are gone by the end, such as temporary ones, are left out."""
    _install_hook()
    _open_records.append(use := earlier or FileUse())
    try:
        yield use
    finally:
        _open_records.remove(use)
    use.written = set(filter(os.path.exists, list(use.written)))
    use.read = {path: time for path, time in list(use.read.items()) if os.path.exists(path)}
    files = filter(os.path.isfile, use.read.keys() - use.written)
    use.edited = {path for path in files if os.stat(path).st_mtime_ns != use.read[path]}


@cache
def _install_hook() -> None:
    in_library("")  # it imports modules on its first call, which the hook must not do
    sys.addaudithook(_note)


def _note(event: str, arguments: tuple[Any, ...]) -> None:
    if not _open_records:
        return
    if event == "open":
        _add(arguments[0], written=bool(arguments[2] & _WRITING))
    elif event in ("os.mkdir", "os.rename"):
        _add(arguments[1] if event == "os.rename" else arguments[0], written=True)
    elif event == "sqlite3.connect":
        _add(arguments[0], written=False)
    elif event in ("os.listdir", "os.scandir"):
        caller = sys._getframe(1).f_code.co_filename
        if "importlib" not in caller:  # an import lists every folder that it searches
            _add(arguments[0] or os.curdir, written=False)


def _add(name: Any, written: bool) -> None:
    with suppress(OSError, TypeError, ValueError):  # a descriptor, or no such file
        path = os.path.abspath(os.fsdecode(name))
        if "__pycache__" in path:
            if written:
                return
            path = importlib.util.source_from_cache(path)
        if in_library(path) or path.startswith(_NOT_DATA) or path.endswith(_NUMBA_CACHES):
            return
        for use in list(_open_records):
            if written:
                use.written.add(path)
            elif path not in use.read:
                use.read[path] = os.stat(path).st_mtime_ns
