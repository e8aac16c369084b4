"""From a table with the five columns to a signal, refusing what has more than one meaning."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from cco._checks import Indices, quote
from cco.experiments._diagnose.figures import Signal
from cco.experiments._diagnose.kernels import Truths, ranks
from cco.experiments._diagnose.table_cells import Column
from cco.experiments._diagnose.table_files import read_columns

SCALES = ("probability", "percent", "score")

_FEWEST_LATE = 5  # fewer episodes may well lack their first rows and share no step by chance


def wanted_columns(**names: Any) -> dict[str, str]:
    """By role. A table with one row for each episode has no step."""
    if names["step"] in (None, "none"):
        del names["step"]
    return names


def read_signal(
    path: Path, wanted: Mapping[str, str], scale: str, encoding: str | None
) -> tuple[Signal, list[str]]:
    columns, notes = read_columns(path, wanted, encoding)
    signal, more = signal_of(columns, scale)
    return signal, notes + more


def signal_of(columns: Mapping[str, Column], scale: str) -> tuple[Signal, list[str]]:
    """Also notes on how the table was understood."""
    if scale not in SCALES:
        raise ValueError(f"scale must be one of {', '.join(SCALES)}; got {quote(scale)}")
    notes: list[str] = []
    task = columns["task"].names(notes)
    episode = ranks(task * len(task) + columns["episode"].names(notes))
    step = np.zeros(len(task))
    if "step" in columns:
        step = columns["step"].numbers()
        whole = (step >= 0) & (step < 2**53) & (step == np.floor(step))
        columns["step"].refuse(~whole, "but must be a whole number, 0 or more")

    stated = columns["confidence"]
    percent = scale == "percent" or (scale == "probability" and "%" in stated.heading)
    confidence = stated.numbers(small=scale != "score", percent=percent)
    if scale != "score":
        advice = "use --scale percent for 0 to 100, or --scale score if it is no probability"
        problem = "outside 0 to 100%" if percent else f"outside 0 to 1; {advice}"
        stated.refuse((confidence < 0) | (confidence > 1), problem)
    if percent and scale != "percent" and confidence.max() <= 0.01:
        stated.fail(0, "and no value is over 1: rename the column, or confirm --scale percent")

    success = columns["success"].truths()
    _check_outcomes(columns["success"], success, episode)
    if step.min() == 1:
        notes.append("Steps are taken to count from 1, since none is 0.")
    depth = step.astype(np.int64) - int(step.min() == 1)
    if repeats := len(task) - 1 - int(ranks(episode * len(task) + ranks(depth)).max()):
        notes.append(f"Rows that repeat a task, episode and step, and still count: {repeats:,}.")
    if late := int(episode.max()) + 1 - len(np.unique(episode[depth == 0])):
        _check_steps_restart(columns["step"], task, episode, depth, late)
        notes.append(
            f"Episodes with no row at step {int(step.min() == 1)}: {late:,}. They are taken to "
            "lack their first rows."
        )
    length = lengths(episode, depth)
    return Signal(task, episode, depth, length, confidence, success, scale != "score"), notes


def lengths(episode: Indices, depth: Indices) -> Indices:
    """For each row, one more than the last depth of its episode."""
    last = np.zeros(episode.max() + 1, np.int64)
    np.maximum.at(last, episode, depth)
    return last[episode] + 1


def _check_steps_restart(
    column: Column, task: Indices, episode: Indices, depth: Indices, late: int
) -> None:
    """Refuse a counter that runs on through the table or through each task, which is no depth.

    `late` episodes lack the first step. Under such a counter, no two episodes share a step.
    """
    episodes, tasks, steps = _count(episode), _count(task), _count(episode, depth)
    through_table = _count(depth) == steps
    through_tasks = tasks < episodes < steps and _count(task, depth) == steps
    if late >= max(episodes / 2, _FEWEST_LATE) and (through_table or through_tasks):
        column.fail(
            int(depth.argmax()),
            "and the steps seem to run on from one episode to the next. Count them from 0 in each "
            "episode, or with one row for each episode give --step none",
        )


def _count(*columns: Indices) -> int:
    """How many distinct rows these columns make."""
    return int(np.unique(np.stack(columns), axis=1).shape[1])


def _check_outcomes(column: Column, success: Truths, episode: Indices) -> None:
    first = np.unique(episode, return_index=True)[1][episode]
    if (differs := success != success[first]).any():
        row = int(differs.argmax())
        other = f"{column.place.split()[-1]} {column.cells.index[first[row]]}"
        column.fail(
            row,
            f"but {other} of the same task and episode says otherwise. "
            "Every step carries the outcome of its whole episode",
        )
