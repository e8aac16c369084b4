"""What `cco sweep` and `cco stress` print, once their options are read."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from cco import _terminal
from cco._checks import printable, quote, whole_number
from cco._control.budget import AnyBudget
from cco.experiments._cli.options import Grid, Output, Setup
from cco.experiments._output import unused_folder
from cco.experiments._runs.settings import cost_budget
from cco.experiments._sweeps import cells, tables
from cco.experiments._sweeps.result import SWEEP, StressResult
from cco.experiments._sweeps.stress import stress
from cco.experiments._sweeps.sweeps import BUDGETS, Sweep

Budgets = Sequence[AnyBudget | str]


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
    return [cost_budget(amount, setup.given()) for amount in amounts]


def run_sweep(
    env: str, budgets: Budgets, steps: int, seeds: int, setup: Setup, grid: Grid, output: Output
) -> None:
    def sweep(out: Path) -> StressResult:
        rules, adversaries = items(grid.rules) or None, items(grid.adversaries) or "honest"
        axes = budgets or BUDGETS, rules, _seeds(seeds, grid), adversaries
        job = Sweep(env, *axes, steps, setup.given(), grid.simulator)
        return job.complete(SWEEP, out, output.force, grid.workers, grid.scheduler)

    _show(sweep, f"sweep-{env}", output)


def run_stress(
    env: str, budgets: Budgets, steps: int, seeds: int, setup: Setup, grid: Grid, output: Output
) -> None:
    options = {name: value for name, value in setup.given().items() if name != "max_cost"}
    options |= {
        "adversaries": items(grid.adversaries) or "all",
        "rules": items(grid.rules) or None,
        "steps": steps,
        "seeds": _seeds(seeds, grid),
        "simulator": grid.simulator,
        "force": output.force,
        "workers": grid.workers,
        "scheduler": grid.scheduler,
    }
    _show(partial(stress, env, budgets, **options), f"stress-{env}", output)  # type: ignore[arg-type]


def _seeds(count: int, grid: Grid) -> range:
    return range(grid.seed, grid.seed + whole_number("--seeds", count, 1))


def _show(job: Callable[..., StressResult], name: str, output: Output) -> None:
    folder = output.out or unused_folder(name)
    try:
        with _terminal.keeping_stdout_clear(output.as_json):  # the user's code may print
            result = job(out=folder)
    except BaseException:
        if output.out is None:
            with suppress(OSError):  # unless it has cells in it
                folder.rmdir()
        raise
    if output.as_json:
        _terminal.print_json({**result.summary(), "out": str(folder)})
        return
    _terminal.show_table(*result._tables(), colours=tables.MARKS)
    for line in result._headline():
        _terminal.say(line, style="bold")
    for note in result._notes():
        _terminal.say(printable(note))
    _terminal.show_files(folder, Picture=result._view.picture, Table=cells.TABLE)
