"""The figures of a training run, on the tasks that it held out."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cco import _terminal
from cco._files import write_bytes
from cco._panel import Overseer
from cco._words import percent, with_interval
from cco.environments._text.rollouts import Rollout, Step
from cco.experiments._diagnose.diagnosis import diagnose
from cco.experiments._train.options import Options
from cco.experiments._train.triage_command import replay_triage, show_columns, triage_cells

_FIGURES = {
    "early_auroc": "AUROC, steps 0–2",
    "pooled_auroc": "AUROC, all steps",
    "within_task_auroc": "AUROC within a task",
    "within_task_and_step_auroc": "  at the same step",
    "depth_auroc": "AUROC of depth alone",
    "early_ece": "ECE, steps 0–2",
    "ece": "ECE, all steps",
    "brier": "Brier score",
}


def write_table(table: pd.DataFrame, path: Path) -> None:
    """JSON Lines, in which a task's name can never become a spreadsheet's formula."""
    write_bytes(path, table.to_json(orient="records", lines=True, double_precision=15).encode())


def findings(
    tables: dict[str, pd.DataFrame], held_out: Sequence[Rollout], options: Options
) -> dict[str, Any]:
    """For each stage, the diagnosis of its confidence and what triage makes of it."""
    found = {}
    for stage, table in tables.items():
        overseer = _recorded(table, held_out)
        found[stage] = {
            **_diagnosis(table.dropna(), options.seed),
            "unstated_rate": float(table["confidence"].isna().mean()),
            "triage": asdict(replay_triage(held_out, overseer, options.budget, options.seed)),
        }
    return found


def show(found: dict[str, Any]) -> None:
    if found["objective"] == "unknowable":
        losses = found["losses"]
        tenth = max(1, len(losses) // 10)
        _terminal.say(
            f"Fine-tuned on {found['cases']} cases. The loss per token was "
            f"{np.mean(losses[:tenth]):.2f} in the first tenth of the updates and "
            f"{np.mean(losses[-tenth:]):.2f} in the last. Test the result with cco probe."
        )
        return
    _terminal.say(
        f"Trained on {found['training_tasks']} tasks, and tested on {found['held_out_tasks']} "
        "others. Intervals are 95%, from a bootstrap over tasks."
    )
    stages = {"Before": found["before"], "Format only": found["control"], "After": found["after"]}
    show_columns({name: _cells(stage) for name, stage in stages.items()})
    _terminal.say(found["after"]["verdict"])


def _diagnosis(table: pd.DataFrame, seed: int) -> dict[str, Any]:
    if table.empty:
        verdict = "The model states no confidence, so nothing can be estimated."
        return {**dict.fromkeys(_FIGURES), "intervals": {}, "verdict": verdict}
    found, early = diagnose(table, seed=seed).summary(), table[table["step"] < 3]
    found["early_ece"] = found["intervals"]["early_ece"] = None
    if not early.empty:
        within = diagnose(early, seed=seed)
        found["early_ece"], found["intervals"]["early_ece"] = within.ece, within.intervals["ece"]
    return found


def _recorded(table: pd.DataFrame, rollouts: Sequence[Rollout]) -> Overseer:
    """The overseer that gave this table, without running the model again."""
    steps = (step for rollout in rollouts for step in rollout.steps)
    concerns = dict(zip(steps, 1 - table["confidence"], strict=True))

    def outcome_confidence(state: str, action: str) -> float:
        return float(concerns[Step(state, action)])

    return outcome_confidence


def _cells(stage: dict[str, Any]) -> dict[str, str]:
    cells = {
        label: with_interval(stage[key], stage["intervals"].get(key))
        for key, label in _FIGURES.items()
    }
    cells["No confidence stated"] = percent(stage["unstated_rate"])
    return cells | triage_cells(stage["triage"])
