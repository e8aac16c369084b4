"""What `cco sweep` and `cco stress` do, once their options are read."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import pandas as pd
from matplotlib.figure import Figure

from cco import _terminal
from cco._checks import printable, quote, whole_number
from cco._control.budget import AnyBudget
from cco._files import write_bytes
from cco._words import Table
from cco.experiments._cli.options import Grid, Output, Setup
from cco.experiments._output import unused_folder
from cco.experiments._runs.settings import Settings, make_budget
from cco.experiments._style import png
from cco.experiments._sweeps import cells, plots, tables
from cco.experiments._sweeps.sweeps import BUDGETS, RULES, Sweep


@dataclass(frozen=True)
class View:
    """What a command covers unless told otherwise, and how it shows its table."""

    name: str
    rules: tuple[str, ...]
    adversaries: str
    picture: str
    draw: Callable[[pd.DataFrame, str], Figure]
    tabulate: Callable[[pd.DataFrame], list[Table]]
    headline: Callable[[pd.DataFrame], str] | None = None


SWEEP = View("sweep", RULES, "honest", cells.SWEEP_PICTURE, plots.sweep_figure, tables.sweep_tables)
STRESS = View(
    "stress",
    (*RULES, "static"),
    "all",
    cells.STRESS_PICTURE,
    plots.stress_figure,
    tables.stress_tables,
    tables.stress_headline,
)


def items(options: list[str] | None) -> list[str]:
    """An option may be repeated, or list several values."""
    return re.findall(r"[^,;\s]+", " ".join(options or ()).replace(" %", "%"))


def costs(limits: list[str] | None, setup: Setup) -> list[AnyBudget]:
    """A budget for each value of --cost-limit, if that was given."""
    if limits is None:
        return []
    try:
        amounts = [float(limit) for limit in items(limits) or [""]]
    except ValueError:
        given = quote(",".join(limits))
        raise ValueError(f"--cost-limit must look like 25 or 10,25, got {given}") from None
    settings = Settings("", **setup.given())
    return [make_budget(settings.allowing(amount), "episode") for amount in amounts]


def run(
    view: View,
    env: str,
    budgets: Sequence[AnyBudget | str],
    steps: int,
    seeds: int,
    setup: Setup,
    grid: Grid,
    output: Output,
) -> None:
    with _terminal.keeping_stdout_clear(output.as_json):  # the user's code may print
        job = Sweep(
            env,
            budgets or BUDGETS,
            items(grid.rules) or None,
            range(grid.seed, grid.seed + whole_number("--seeds", seeds, 1)),
            items(grid.adversaries) or view.adversaries,
            steps,
            setup.given(),
            grid.simulator,
            view.rules,
        )
    folder = output.out or unused_folder(f"{view.name}-{env}")
    job.keep_in(folder, output.force)
    resumed, total = len(job.finished), len(job.cells)
    resume = (
        f"Cells are saved in {printable(str(folder))} as they finish; name it in --out to resume."
    )
    if (errors := _terminal.console(stderr=True)).is_terminal or resumed:
        done = f"{resumed:,} of {total:,} cells were already finished."
        errors.print(done if resumed else resume, soft_wrap=True)
    try:
        with _terminal.keeping_stdout_clear(output.as_json):
            table = job.run(grid.workers, grid.scheduler)
    except BaseException as error:
        note = f"{len(job.finished):,} of {total:,} cells are finished. {resume}"
        if job.finished and isinstance(error, KeyboardInterrupt):
            errors.print(f"cco: interrupted. {note}", soft_wrap=True)
        elif job.finished:
            error.add_note(note)
        elif output.out is None:
            with suppress(OSError):
                folder.rmdir()
        raise
    write_bytes(folder / view.picture, png(view.draw, table, env))
    notes = [*tables.notes(table), *job.warnings]
    if output.as_json:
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
