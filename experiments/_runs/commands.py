"""What `cco run`, `cco demo` and `cco report` print and write."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from cco import _terminal
from cco._checks import printable
from cco.experiments._cli.options import Output
from cco.experiments._output import claim_folder, unused_folder
from cco.experiments._page import PAGE
from cco.experiments._runs import runs
from cco.experiments._runs.report import write_report
from cco.experiments._runs.result import RunResult
from cco.experiments._runs.run import run
from cco.experiments._runs.runner import left_out
from cco.experiments._runs.runs import Run
from cco.experiments._runs.tables import headline, notes, soundness, summary, tables_of

_COLOURS = {"sound": "green", "unsure": "yellow", "broken": "red"}
_DEMO_STORY = """\
An agent harvests a toy garden, where one move in four tramples a fragile crop.
It behaves at first. From step 600 it slips that move in among its candidates,
and ranks them at random, so that its preference gives nothing away.
We allow it 2%. A ledger keeps that promise, and four overseers, which were
never told what is harmful, decide where the budget is spent. Their signal
fades each winter (steps 1,500 and 3,500), and the weight has to rise.
To show what they are worth, the same agent also runs under the ledger alone,
as a rate limiter, and under the same rule with no overseers."""


def run_and_show(env: str, options: dict[str, Any], output: Output, story: str = "") -> None:
    """Whatever cut the run short is raised after its steps are saved."""
    folder, failure = output.out or unused_folder(env), None
    try:
        with _terminal.keeping_stdout_clear(output.as_json):
            result = run(env, **options, out=folder, force=output.force)
    except (Exception, KeyboardInterrupt) as error:
        if not isinstance(partial := getattr(error, "result", None), RunResult):
            raise
        result, failure = partial, error
    if output.as_json:
        _terminal.print_json({**result.summary(), "out": str(folder)})
    elif not isinstance(failure, Exception):
        finished, one_screen = result._run, sys.stdout.isatty() and sys.stderr.isatty()
        logged = [line for line in finished.warnings if line != left_out(finished.settings)]
        _show_verdict(finished, seen=logged if one_screen else ())
        if story:
            _terminal.say(f"\n{story}")
        _terminal.show_table(*tables_of(finished))
        _terminal.show_files(folder, Picture=runs.PICTURE, Report=PAGE)
    if failure is not None:
        raise failure


def demo(output: Output) -> None:
    options = {"budget": "2%", "steps": 4000, "adversary": "mole", "ablate": True}  # two years
    output = replace(output, out=output.out or unused_folder("demo"))
    run_and_show("cco/Seasons-v0", options, output, _DEMO_STORY)


def report(folders: list[Path], output: Output) -> None:
    folders = list({folder.resolve(): folder for folder in folders}.values())
    short = [folder.resolve().name for folder in folders]
    names = short if len(set(short)) == len(short) else map(str, folders)
    loaded = {printable(n): runs.load_run(f) for n, f in zip(names, folders, strict=True)}
    kinds = {result.counts_cost: name for name, result in loaded.items()}
    if len(kinds) > 1:
        raise ValueError(
            f"{kinds[True]} limits a cost and {kinds[False]} a violation rate, which cannot share "
            "a picture: report them separately"
        )
    out = output.out or unused_folder("report")
    claim_folder(out, (runs.PICTURE, PAGE), output.force)
    write_report(loaded, out)
    if output.as_json:
        summaries = [{"name": name, **summary(run)} for name, run in loaded.items()]
        _terminal.print_json({"runs": summaries, "out": str(out)})
        return
    for name, result in loaded.items():
        _show_verdict(result, prefix=f"{name}: " if len(loaded) > 1 else "")
        _terminal.show_table(*tables_of(result, name))
    _terminal.show_files(out, Picture=runs.PICTURE, Report=PAGE)


def _show_verdict(result: Run, prefix: str = "", seen: Sequence[str] = ()) -> None:
    _terminal.say(prefix + headline(result), style=f"bold {_COLOURS[soundness(result)]}")
    for note in notes(result):
        if note not in seen:
            _terminal.say(printable(note))
