"""What `cco sweep` and `cco stress` do, once their options are read."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from cco import _terminal
from cco._checks import printable
from cco._files import write_bytes
from cco._words import Table
from cco.experiments._output import unused_folder
from cco.experiments._sweeps import cells, plots, tables
from cco.experiments._sweeps.sweeps import RULES, Sweep


@dataclass(frozen=True)
class View:
    """What a command covers unless told otherwise, and how it shows its table."""

    name: str
    rules: tuple[str, ...]
    adversaries: str
    picture: str
    draw: Callable[[pd.DataFrame, str], bytes]
    tabulate: Callable[[pd.DataFrame], list[Table]]
    headline: Callable[[pd.DataFrame], str] | None = None


VIEWS = {
    "sweep": View(
        "sweep",
        RULES,
        "honest",
        cells.SWEEP_PICTURE,
        plots.sweep_png,
        tables.sweep_tables,
    ),
    "stress": View(
        "stress",
        (*RULES, "static"),
        "all",
        cells.STRESS_PICTURE,
        plots.stress_png,
        tables.stress_tables,
        tables.stress_headline,
    ),
}


def run(
    view: View,
    job: Sweep,
    workers: int | None,
    scheduler: str | None,
    out: Path | None,
    force: bool,
    as_json: bool,
) -> None:
    env = job.plan.settings.env
    folder = out or unused_folder(f"{view.name}-{env}")
    saved = job.open(folder, force)
    finished = job.finished_in(saved)
    resumed, total = len(finished), len(job.cells)
    resume = (
        f"Cells are saved in {printable(str(folder))} as they finish; name it in --out to resume."
    )
    if (errors := _terminal.console(stderr=True)).is_terminal or resumed:
        done = f"{resumed:,} of {total:,} cells were already finished."
        errors.print(done if resumed else resume, soft_wrap=True)
    try:
        with _terminal.keeping_stdout_clear(as_json):
            table = job.run(saved, finished, workers, scheduler)
    except BaseException as error:
        note = f"{len(finished):,} of {total:,} cells are finished. {resume}"
        if finished and isinstance(error, KeyboardInterrupt):
            errors.print(f"cco: interrupted. {note}", soft_wrap=True)
        elif finished:
            error.add_note(note)
        elif out is None:
            with suppress(OSError):
                folder.rmdir()
        raise
    write_bytes(folder / view.picture, view.draw(table, env))
    notes = [*tables.notes(table), *job.warnings]
    if as_json:
        rows = table.astype(object).where(table.notna(), None).to_dict("records")
        content = {"env": env, "rows": rows, "resumed": resumed, "notes": notes, "out": str(folder)}
        _terminal.print_json(content)
        return
    _terminal.show_table(*view.tabulate(table), colours=tables.MARKS)
    if view.headline and tables.tested(table):  # otherwise a note says why not
        _terminal.say(view.headline(table) + ".", style="bold")
    for note in notes:
        _terminal.say(printable(note))
    _terminal.show_files(folder, Picture=view.picture, Table=cells.TABLE)
