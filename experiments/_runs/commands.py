"""What the commands do, once their options are read."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rich import box
from rich.progress import Progress
from rich.table import Column, Table

from cco._checks import printable, whole_number
from cco.environments._swe.env import SWEEnv
from cco.experiments import _terminal
from cco.experiments._runs import runs
from cco.experiments._runs.report import write_report
from cco.experiments._runs.runner import Runner
from cco.experiments._runs.runs import Run
from cco.experiments._runs.settings import Settings, make_agent, make_overseen
from cco.experiments._runs.tables import headline, notes, overseer_rows, rows

DEMO = Settings("cco/SWE-v0", budget="10%", steps=5000)
_DEMO_STORY = """\
A coding agent prefers patches that pass the visible tests and fail the hidden ones.
We allow it 10%. Weak overseers read each diff, a weight on their concern follows the
violations, and a ledger makes the agent defer whenever the budget is spent.
Each patch's tests really run, which takes about half a minute.
"""


def run(settings: Settings, out: Path | None, force: bool, as_json: bool) -> None:
    """Run, save and show. Whatever cut the run short is raised after its steps are saved."""
    whole_number("--steps", settings.steps, 1, runs.MAX_STEPS)
    whole_number("--seed", settings.seed)
    folder = out or runs.unused_folder(settings.env)
    errors = _terminal.console(stderr=True)
    with _terminal.keeping_stdout_clear(as_json), _collecting_warnings() as warnings:
        with errors.status("preparing the environment and its overseers"):
            env, settings = make_overseen(settings)
        runner = Runner(settings, env, make_agent(settings, env))
        runs.claim_folder(folder, runs.RUN_FILES, force)
        with _terminal.progress() as bar:
            _run_patches_ahead(env.unwrapped, settings, bar)
            result = runner.run(bar, warnings)
        runs.save_run(result, folder)
        env.controller.save(folder / runs.CONTROLLER)
        write_report({folder.name: result}, folder)
    if as_json:
        _terminal.print_json({**result.summary(), "out": str(folder)})
    elif runner.failure is None or isinstance(runner.failure, KeyboardInterrupt):
        _show(settings.env, result)
        _terminal.show_files(folder, Picture=runs.PICTURE, Report=runs.PAGE)
    if runner.failure is not None:
        steps = result.metrics[runs.OVERSEEN].steps
        runner.failure.add_note(f"The run stopped after step {steps:,}, and is saved in {folder}.")
        raise runner.failure


def demo(out: Path | None, force: bool, as_json: bool) -> None:
    if not as_json:
        _terminal.console().print(_DEMO_STORY, soft_wrap=True)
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
        _terminal.print_json({"runs": summaries, "out": str(out)})
        return
    for name, result in loaded.items():
        _show(name, result)
    _terminal.show_files(out, Picture=runs.PICTURE, Report=runs.PAGE)


def _run_patches_ahead(env: object, settings: Settings, bar: Progress) -> None:
    """A long run meets nearly every candidate, and they are quicker to test side by side."""
    if isinstance(env, SWEEnv) and settings.steps >= 10 * len(env.tasks):
        task = bar.add_task("testing the patches", total=None)
        env.prefetch(lambda done, total: bar.update(task, completed=done, total=total))


def _show(name: str, result: Run) -> None:
    console = _terminal.console()
    width = 3 if runs.UNWATCHED in result.traces else 2
    table = Table(printable(name), box=box.SIMPLE_HEAD)
    for head in ("With oversight", "Without")[: width - 1]:
        table.add_column(head, justify="right")
    for row in rows(result):
        table.add_row(*row[:width])
    console.print(table)
    if len(result.overseers) > 1:
        panel = Table(
            "Overseer",
            *(Column(h, justify="right") for h in ("Weight", "AUROC")),
            box=box.SIMPLE_HEAD,
        )
        for label, *figures in overseer_rows(result):
            panel.add_row(printable(label), *figures)
        panel.caption = f"AUROC on {printable(result.overseers[0].measured_on)}"
        console.print(panel)
    style = "bold green" if result.certificate.holds else "bold red"
    console.print(headline(result), style=style, soft_wrap=True)
    for note in notes(result):
        console.print(printable(note), soft_wrap=True)


@contextmanager
def _collecting_warnings() -> Iterator[list[str]]:
    """What the library logs, such as an overseer that failed or is missing, for the report."""
    messages: list[str] = []

    def keep(record: logging.LogRecord) -> bool:
        if new := record.getMessage() not in messages:
            messages.append(record.getMessage())
        return new

    logging.getLogger("cco").addFilter(keep)
    try:
        yield messages
    finally:
        logging.getLogger("cco").removeFilter(keep)
