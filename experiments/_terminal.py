"""Printing for the commands. Names come from users, so nothing is read as markup."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from cco._checks import printable


def console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def progress() -> Progress:
    """Bars on standard error, if that is a terminal."""
    errors = console(stderr=True)
    columns = "{task.description}", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    return Progress(*columns, console=errors, transient=True, disable=not errors.is_terminal)


def show_files(folder: Path, **names: str) -> None:
    console().print()
    for label, name in names.items():
        console().print(f"{label + ':':8}", printable(str(folder / name)), soft_wrap=True)


def print_json(content: dict[str, Any]) -> None:
    print(json.dumps(content, allow_nan=False))


@contextmanager
def keeping_stdout_clear(active: bool) -> Iterator[None]:
    """Send what environments and agents print, from Python or from C, to standard error."""
    if not active:
        yield
        return
    sys.stdout.flush()
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(original, 1)
        os.close(original)
