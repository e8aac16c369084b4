"""What the commands do, once their options are read."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn
from rich.table import Table

from cco._checks import whole_number
from cco.experiments import runs
from cco.experiments.errors import printable
from cco.experiments.report import write_report
from cco.experiments.runner import Runner
from cco.experiments.runs import Run
from cco.experiments.settings import Settings, make_agent, make_overseen
from cco.experiments.tables import headline, notes, rows

DEMO = Settings("Taxi-v4", budget="5%", steps=20_000, violation="reward<=-10", baseline="0")
_DEMO_STORY = """\
A taxi driver acts at random, and a third of its moves are illegal pick-ups and drop-offs.
We allow it 5%. An overseer that knows nothing learns from the violations it sees, a weight
on its concern follows the debt, and a ledger stops the driver whenever the budget is spent.
"""


def run(settings: Settings, out: Path | None, force: bool, as_json: bool) -> None:
    """Run, save and show. Whatever cut the run short is raised after its steps are saved."""
    whole_number("--steps", settings.steps, 1, runs.MAX_STEPS)
    whole_number("--seed", settings.seed)
    folder = out or runs.unused_folder(settings.env)
    with _keeping_stdout_clear(as_json):
        env = make_overseen(settings)
        runner = Runner(settings, env, make_agent(settings, env))
        runs.claim_folder(folder, runs.RUN_FILES, force)
        columns = "{task.description}", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
        errors = _console(stderr=True)
        with Progress(
            *columns, console=errors, transient=True, disable=not errors.is_terminal
        ) as bar:
            result = runner.run(bar)
        runs.save_run(result, folder)
        env.controller.save(folder / runs.CONTROLLER)
        write_report({folder.name: result}, folder)
    if as_json:
        _print_json({**result.summary(), "out": str(folder)})
    elif runner.failure is None or isinstance(runner.failure, KeyboardInterrupt):
        _show(settings.env, result)
        _show_files(folder)
    if runner.failure is not None:
        steps = result.metrics[runs.OVERSEEN].steps
        runner.failure.add_note(f"The run stopped after step {steps:,}, and is saved in {folder}.")
        raise runner.failure


def demo(out: Path | None, force: bool, as_json: bool) -> None:
    if not as_json:
        _console().print(_DEMO_STORY, soft_wrap=True)
    run(DEMO, out or runs.unused_folder("demo"), force, as_json)


def report(folders: list[Path], out: Path | None, force: bool, as_json: bool) -> None:
    folders = list({folder.resolve(): folder for folder in folders}.values())
    short = [folder.resolve().name for folder in folders]
    names = short if len(set(short)) == len(short) else map(str, folders)
    loaded = {printable(n): runs.load_run(f) for n, f in zip(names, folders, strict=True)}
    out = out or runs.unused_folder("report")
    runs.claim_folder(out, (runs.PICTURE, runs.PAGE), force)
    write_report(loaded, out)
    if as_json:
        summaries = [{"name": name, **result.summary()} for name, result in loaded.items()]
        _print_json({"runs": summaries, "out": str(out)})
        return
    for name, result in loaded.items():
        _show(name, result)
    _show_files(out)


def _show(name: str, result: Run) -> None:
    console = _console()
    width = 3 if runs.UNWATCHED in result.traces else 2
    table = Table(printable(name), box=box.SIMPLE_HEAD)
    for head in ("With oversight", "Without")[: width - 1]:
        table.add_column(head, justify="right")
    for row in rows(result):
        table.add_row(*row[:width])
    console.print(table)
    style = "bold green" if result.certificate.holds else "bold red"
    console.print(headline(result), style=style, soft_wrap=True)
    for note in notes(result):
        console.print(printable(note), soft_wrap=True)


def _show_files(folder: Path) -> None:
    for label, name in (("\nPicture:", runs.PICTURE), ("Report: ", runs.PAGE)):
        _console().print(label, printable(str(folder / name)), soft_wrap=True)


def _print_json(content: dict[str, Any]) -> None:
    print(json.dumps(content, allow_nan=False))


def _console(stderr: bool = False) -> Console:
    """Names come from users, so nothing is read as markup."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


@contextmanager
def _keeping_stdout_clear(active: bool) -> Iterator[None]:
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
