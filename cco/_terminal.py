"""Printing for the commands. Names come from users, so nothing is read as markup."""

import io
import json
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, redirect_stdout
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TimeRemainingColumn
from rich.table import Table as RichTable
from rich.text import Text

from cco._checks import printable
from cco._words import Table

_SECONDS_BETWEEN_LINES = 30
_LEAST_LABELS = 20  # characters


def console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def say(text: str = "", style: str = "") -> None:
    """The terminal wraps the line, so that a path or a sentence stays whole in a log."""
    console().print(text, style=style, soft_wrap=True)


class _Progress(Progress):
    """Where there is no terminal to draw bars on, long work gets a line now and then."""

    _spoke = 0.0

    def add_task(self, *arguments: Any, **options: Any) -> TaskID:
        self._spoke = self._spoke or self.get_time()
        return super().add_task(*arguments, **options)

    def advance(self, task_id: TaskID, advance: float = 1) -> None:
        self.update(task_id, advance=advance)

    def update(self, task_id: TaskID, **changes: Any) -> None:
        super().update(task_id, **changes)
        if self.disable and self.get_time() > self._spoke + _SECONDS_BETWEEN_LINES:
            self._spoke = self.get_time()
            task = next(one for one in self.tasks if one.id == task_id)
            self.console.print(f"{task.description}: {task.percentage:.0f}%")


def progress() -> Progress:
    """On standard error."""
    errors = console(stderr=True)
    columns = "{task.description}", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    live = find_spec("ipywidgets") is not None if errors.is_jupyter else errors.is_terminal
    # What is printed meanwhile goes above the bars, unless it is meant for a file.
    shared = sys.stdout is not None and sys.stdout.isatty()
    return _Progress(
        *columns, console=errors, transient=True, disable=not live, redirect_stdout=shared
    )


def status(text: str) -> AbstractContextManager[object]:
    """A spinner, where standard error is a terminal."""
    errors = console(stderr=True)
    return errors.status(text) if errors.is_terminal and not errors.is_jupyter else nullcontext()


def show_table(*tables: Table, colours: Mapping[str, str] | None = None) -> None:
    """`colours` are styles for marks that may stand in the cells."""
    for table in tables:
        console().print("", _drawn(table, colours or {}))
        if table.caption:
            say(table.caption)
    say()


def as_text(sentences: Iterable[str], tables: Iterable[Table]) -> str:
    """What `say` and `show_table` would print, with no styles."""
    text = io.StringIO()
    plain = Console(file=text, width=console().width, color_system=None, force_jupyter=False)
    text.writelines(f"{printable(sentence)}\n" for sentence in sentences)
    for table in tables:
        plain.print("", _drawn(table, {}))
        text.write(table.caption and f"{table.caption}\n")
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def _drawn(table: Table, colours: Mapping[str, str]) -> RichTable:
    drawn = RichTable(box=box.SIMPLE_HEAD, padding=(0, 0, 0, 1), pad_edge=False, show_edge=False)
    figures = range(table.labels, len(table.heads))
    widths = [max((len(row[place]) for row in table.rows), default=0) + 2 for place in figures]
    roomy = sum(widths) + _LEAST_LABELS <= console().width  # then labels wrap, and figures do not
    for place, head in enumerate(table.heads):
        if place < table.labels:
            drawn.add_column(head, overflow="fold")
        else:
            narrow = max(map(len, head.split("\n"))) <= widths[place - table.labels]
            drawn.add_column(head, justify="right", overflow="fold", no_wrap=roomy and narrow)
    for row in table.rows:
        cells = [Text(cell) for cell in row]
        for cell, (mark, style) in product(cells[table.labels :], colours.items()):
            cell.highlight_words([mark], style)
        drawn.add_row(*cells)
    return drawn


def show_files(folder: Path, **names: str) -> None:
    say()
    for label, name in names.items():
        say(f"{label + ':':8} {printable(str(folder / name))}")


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
