"""From a table to a signal, refusing what has more than one meaning."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from cco._checks import Floats, Indices, quote
from cco._tables import SeveralSheets, heading_key, read_table
from cco.experiments._diagnose.columns import GROUPING, LABELS, Wanted
from cco.experiments._diagnose.figures import Signal
from cco.experiments._diagnose.kernels import Truths, ranks
from cco.experiments._diagnose.table_cells import Column

SCALES = ("probability", "percent", "score")

_FEWEST_LATE = 5  # fewer episodes may well lack their first rows and share no step by chance
_FEWEST_SPLIT = 10  # in fewer rows, a half may part the two predicted classes by chance


def read_signal(
    path: Path, wanted: Wanted, scale: str, encoding: str | None = None, sheet: str | None = None
) -> tuple[Signal, list[str]]:
    try:
        table = read_table(path, wanted.names(), wanted.choose, encoding=encoding, sheet=sheet)
    except SeveralSheets as error:
        raise ValueError(f"{error}, or name it with --sheet (in Python, sheet=)") from None
    index = pd.Index(np.asarray(table.numbers))
    columns = {
        role: Column(pd.Series(table.columns.pop(role), index, object), heading, table.place)
        for role, heading in table.headings.items()
    }
    signal, notes = signal_of(columns, wanted, scale)
    return signal, table.notes + notes


def signal_of(
    columns: Mapping[str, Column], wanted: Wanted, scale: str
) -> tuple[Signal, list[str]]:
    """Also notes on how the table was understood."""
    if scale not in SCALES:
        raise ValueError(f"scale must be one of {', '.join(SCALES)}; got {quote(scale)}")
    notes = [
        f"{quote(column.heading)} is taken for the column {role!r}."
        for role, column in columns.items()
        if role not in (*wanted.given, *LABELS, heading_key(column.heading))
    ]
    stated = ~columns["confidence"].blanks()
    if not stated.any():
        columns["confidence"].fail(0, "and no other row has a confidence either")
    if blank := int((~stated).sum()):
        first = _row_name(columns["confidence"], int(stated.argmin()))
        notes.append(
            f"Rows with no confidence, left out: {blank:,} of {len(stated):,}, from {first}."
        )

    # A step with no confidence still shows where its episode starts and how long it is.
    grouping = {role: columns[role] for role in GROUPING if role in columns}
    placed = stated | ~np.any([column.empty() for column in grouping.values()], axis=0)
    grouping = {role: column.only(placed) for role, column in grouping.items()}
    task, episode, depth = _positions(grouping, int(placed.sum()), wanted, notes)
    task, episode, depth, length = (
        values[stated[placed]] for values in (task, episode, depth, lengths(episode, depth))
    )
    if blank:
        task, episode = ranks(task), ranks(episode)

    kept = {role: column.only(stated) for role, column in columns.items()}
    confidence = _confidences(kept["confidence"], scale)
    if "success" in kept:
        if "predicted" in kept:
            _check_is_no_label(kept["success"], kept["predicted"])
        success = kept["success"].truths()
    else:
        success = _agreement(kept["predicted"], kept["label"], confidence, notes)
    _check_outcomes(kept.get("success") or kept["predicted"], success, episode)
    return Signal(task, episode, depth, length, confidence, success, scale != "score", blank), notes


def _positions(
    columns: Mapping[str, Column], rows: int, wanted: Wanted, notes: list[str]
) -> tuple[Indices, Indices, Indices]:
    """Each row's task, episode and depth, from whichever of these columns there are."""
    names = {role: columns[role].names(notes) for role in ("task", "episode") if role in columns}
    attempt = names.get("episode")
    if attempt is None:  # steps are those of the task's one attempt; without, each row is one
        attempt = names["task"] if "step" in columns else np.arange(rows)
    task = names.get("task", attempt)
    episode = ranks(task * rows + attempt)
    if "task" not in names and "task" not in wanted.given:
        notes.append(
            f"Each {'episode' if names else 'row'} is taken for a task of its own. If some share a "
            "task, name its column with --task, or the intervals are too narrow."
        )
    step = np.zeros(rows)
    if "step" in columns:
        step = columns["step"].numbers()
        whole = (step >= 0) & (step < 2**53) & (step == np.floor(step))
        columns["step"].refuse(~whole, "but must be a whole number, 0 or more")
    if step.min() == 1:
        notes.append("Steps are taken to count from 1, since none is 0.")
    depth = step.astype(np.int64) - int(step.min() == 1)

    position = ranks(episode * rows + ranks(depth))
    if repeats := rows - 1 - int(position.max()):
        if absent := [role for role in GROUPING if role not in (*columns, *wanted.given)]:
            (columns.get("episode") or columns["task"]).fail(
                int(pd.Series(position).duplicated().argmax()),
                f"as in an earlier row, and there is no column {absent[0]!r} to tell them apart. "
                f"Name it with --{absent[0]}, or give --{absent[0]} none",
            )
        notes.append(f"Rows that repeat a task, episode and step, and still count: {repeats:,}.")
    if late := int(episode.max()) + 1 - len(np.unique(episode[depth == 0])):
        _check_steps_restart(columns["step"], task, episode, depth, late)
        notes.append(
            f"Episodes with no row at step {int(step.min() == 1)}: {late:,}. They are taken to "
            "lack their first rows."
        )
    return task, episode, depth


def _confidences(stated: Column, scale: str) -> Floats:
    percent = scale == "percent" or (scale == "probability" and "%" in stated.heading)
    confidence = stated.numbers(small=scale != "score", percent=percent)
    if scale != "score":
        advice = "use --scale percent for 0 to 100, or --scale score if it is no probability"
        problem = "outside 0 to 100%" if percent else f"outside 0 to 1; {advice}"
        stated.refuse((confidence < 0) | (confidence > 1), problem)
    if percent and scale != "percent" and confidence.max() <= 0.01:
        stated.fail(0, "and no value is over 1: rename the column, or confirm --scale percent")
    return confidence


def _agreement(predicted: Column, label: Column, confidence: Floats, notes: list[str]) -> Truths:
    """Whether each prediction is its true label."""
    guesses, truths = predicted.labels(), label.labels()
    classes = set(guesses)
    if classes.isdisjoint(truths):
        predicted.fail(0, f"and no value of it is ever in {quote(label.heading)}: write both alike")
    if len(classes) == 2 and len(guesses) >= _FEWEST_SPLIT:
        is_surest = guesses == guesses[confidence.argmax()]
        low, high = confidence[~is_surest].max(), confidence[is_surest].min()
        is_large = min(is_surest.sum(), (~is_surest).sum()) >= _FEWEST_SPLIT
        if low <= high and confidence.min() < min(high, 0.5) and (is_large or low <= 0.5 <= high):
            predicted.fail(
                int(confidence.argmin()),
                "as it is wherever the confidence is low. That looks like the probability "
                "of one class: give that of the predicted class, max(p, 1 - p)",
            )
    notes.append(f"A row succeeds if {quote(predicted.heading)} equals {quote(label.heading)}.")
    return np.asarray(guesses == truths, bool)


def _check_is_no_label(outcome: Column, predicted: Column) -> None:
    if set(predicted.only(~predicted.empty()).labels()) == set(outcome.labels()):
        outcome.fail(
            0,
            f"which may be the true label for {quote(predicted.heading)}, or say whether that was "
            "right. Name the column with --label or with --success",
        )


def _row_name(column: Column, row: int) -> str:
    return f"{column.place.split()[-1]} {column.cells.index[row]}"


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
        other = _row_name(column, first[row])
        column.fail(
            row,
            f"but {other} of the same task and episode says otherwise. "
            "Every step carries the outcome of its whole episode",
        )
