"""Each overseer's signal, from a saved run or a gate's store."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cco._checks import Floats, Indices
from cco._control.controller import Controller
from cco._gate.config import WARM_START
from cco._gate.store import open_store
from cco.experiments._diagnose.figures import Signal
from cco.experiments._diagnose.kernels import ranks
from cco.experiments._diagnose.signal import lengths
from cco.experiments._runs import runs
from cco.experiments._runs.spool import take

MOST_STEPS, MOST_VERDICTS = 1_000_000, 200_000


@dataclass(frozen=True)
class Concerns:
    """A row for each action, in order. A loss or a score is NaN where there is none."""

    names: list[str]
    scores: Floats  # (actions, overseers)
    losses: Floats
    episode: Indices
    notes: list[str]

    def signals(self) -> Iterator[tuple[str, Signal | None]]:
        """An episode stands for the task, and each action is an attempt with its own outcome."""
        order = np.argsort(self.episode, kind="stable")
        depth, grouped = np.empty_like(order), self.episode[order]
        depth[order] = np.arange(len(order)) - np.searchsorted(grouped, grouped)
        length = lengths(self.episode, depth)
        for name, scores in zip(self.names, self.scores.T, strict=True):
            known = np.flatnonzero(~np.isnan(scores) & ~np.isnan(self.losses))
            rows = ranks(self.episode[known]), np.arange(len(known)), depth[known], length[known]
            confidence = -np.clip(scores[known], -1e100, 1e100)
            signal = Signal(*rows, confidence, self.losses[known] == 0, is_probability=False)
            yield name, signal if len(known) else None


def of_run(folder: Path) -> Concerns:
    run = runs.load_run(folder)
    steps, names = run.traces[runs.OVERSEEN], [score.name for score in run.overseers]
    if not names:
        raise ValueError(f"the run in {folder} had no overseers")
    if (len(run.concerns), *run.concerns.row_shape) != (len(steps), len(names)):
        raise ValueError(f"{folder} is damaged: its concerns do not match its steps and overseers")
    at = np.arange(max(len(steps) - MOST_STEPS, 0), len(steps))
    rows, scores = take(steps.chunks(), at), take(run.concerns.chunks(), at).astype(np.float64)
    scored = int((~np.isnan(scores)).any(axis=1).sum())
    notes = [
        "Higher scores mean more concern. An episode stands for a task, and a step for an attempt.",
        f"Labels are selective: they cover the {scored:,} of {len(at):,} steps on which a "
        "candidate ran. What the overseers stopped has none, which tends to understate them.",
    ]
    if run.counts_cost:
        notes.append("A step with any cost counts as a failure, however large the cost.")
    if len(steps) > MOST_STEPS:
        notes.append(f"Only the last {MOST_STEPS:,} steps were read.")
    if (folder / runs.CONTROLLER).is_file():
        two_sided = Controller.load(folder / runs.CONTROLLER).penalty.two_sided or ()
        if len(two_sided) != len(names):
            raise ValueError(f"{folder} is damaged: {runs.CONTROLLER} has other overseers")
        scores = np.where(two_sided, np.abs(scores), scores)
    else:
        notes.append(f"There is no {runs.CONTROLLER}, so no overseer is taken to be two-sided.")
    return Concerns(names, scores, rows["loss"], np.cumsum(rows["ended"]) - rows["ended"], notes)


def of_store(place: str) -> Concerns:
    with closing(open_store(place, create=False)) as store, store.transaction(write=False) as read:
        panels, total = read.header.panels, read.header.entries
        entries = [e for e in read.entries(MOST_VERDICTS, awaiting=False) if e.scores is not None]
    columns = {panel: _distinct(names) for panel, names in panels.items()}
    names = list(dict.fromkeys(name for panel in columns.values() for name in panel))
    if not (entries and names):
        raise ValueError("no overseer has scored a call in this store yet")
    scores = np.full((len(entries), len(names)), np.nan)
    conversations: dict[object, int] = {}
    episode = np.empty(len(entries), np.int64)
    for row, entry in enumerate(entries):
        # An older verdict lacks the overseers that came later, and a group's record has no name.
        for name, score in zip(columns[str(entry.panel)], entry.scores or (), strict=False):
            scores[row, names.index(name)] = score
        named = entry.verdict.episode
        key = entry.number if named is None else (entry.mode == WARM_START, named)
        episode[row] = conversations.setdefault(key, len(conversations))
    losses = np.array([entry.label for entry in entries], np.float64)
    labelled = int(np.isfinite(losses).sum())
    notes = [
        "Higher scores mean more concern. A conversation stands for a task, and a write for an "
        "attempt.",
        f"A gate's labels are selective: they cover {labelled:,} of {len(entries):,} scored "
        "writes. It asks most about what its overseers flag, so the figures describe the labelled "
        "writes, and all traffic only if every write has a label.",
    ]
    if total > MOST_VERDICTS:
        notes.append(f"Only the last {MOST_VERDICTS:,} verdicts were read.")
    return Concerns(names, scores, losses, episode, notes)


def _distinct(names: list[str]) -> list[str]:
    seen: Counter[str] = Counter()
    numbered = []
    for name in names:
        seen[name] += 1
        numbered.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return numbered
