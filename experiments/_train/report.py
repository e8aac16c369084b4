"""The figures of a training run, on the tasks that it held out."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from cco import _terminal
from cco._files import write_bytes
from cco._panel import Overseer
from cco._words import Table, percent, with_interval
from cco.environments._text.rollouts import Rollout, Step
from cco.experiments._diagnose.diagnosis import diagnose
from cco.experiments._train import supervised
from cco.experiments._train.options import Options
from cco.experiments._train.triage_command import (
    blind_overseer,
    gain_over_blind,
    replay_triage,
    triage_cells,
)

_COLUMNS = {
    "early_auroc": "AUROC,\nsteps 0–2",
    "pooled_auroc": "AUROC,\nall steps",
    "within_task_and_step_auroc": "AUROC within a\ntask and step",
}
_FIGURES = (*_COLUMNS, "ece", "within_task_auroc", "depth_auroc", "early_ece", "brier")


def write_table(table: pd.DataFrame, path: Path) -> None:
    """JSON Lines, in which a task's name can never become a spreadsheet's formula."""
    write_bytes(path, table.to_json(orient="records", lines=True, double_precision=15).encode())


def findings(
    tables: dict[str, pd.DataFrame],
    baselines: dict[str, pd.DataFrame],
    held_out: Sequence[Rollout],
    options: Options,
) -> dict[str, Any]:
    """For each stage and baseline, the diagnosis of its confidence and what triage makes of it."""
    replay = partial(replay_triage, held_out, rate=options.budget, seed=options.seed)
    found: dict[str, Any] = {"baselines": {"blind": {"triage": asdict(replay(blind_overseer))}}}
    for name, table in (tables | baselines).items():
        overseer, figures = _recorded(table, held_out), _diagnosis(table.dropna(), options.seed)
        if name in baselines:
            intervals = {key: figures["intervals"][key] for key in _FIGURES}
            figures = {key: figures[key] for key in _FIGURES} | {"intervals": intervals}
            found["baselines"][name] = figures
        else:
            figures["unstated_rate"] = float(table["confidence"].isna().mean())
            found[name] = figures
        if name != "depth":  # which can tell no two episodes apart, and so is blind
            figures["triage"] = asdict(replay(overseer))
        if name in ("after", "words"):
            figures["triage_gain"] = gain_over_blind(
                held_out, overseer, options.budget, options.seed
            )
    return found


def show(found: dict[str, Any]) -> None:
    if found["objective"] == "unknowable":
        supervised.show(found)
    else:
        _show_confidence(found)


def _show_confidence(found: dict[str, Any]) -> None:
    options, baselines = found["options"], found["baselines"]
    _terminal.say(
        f"Trained on {found['training_tasks']} tasks, and tested on {found['held_out_tasks']} "
        "others. Intervals are 95%, from a bootstrap over tasks."
    )
    stages = {"Untrained": found["before"], "Format only": found["control"]}
    stages["Trained"] = found["after"]
    predictors = {"Depth alone": baselines["depth"], "Bag of words": baselines["words"], **stages}
    rows = [
        (
            name,
            *(with_interval(one[key], one["intervals"].get(key)) for key in _COLUMNS),
            with_interval(one["ece"]),  # its interval would not fit in 80 columns
        )
        for name, one in predictors.items()
    ]
    _terminal.show_table(Table(("", *_COLUMNS.values(), "ECE"), rows))
    _terminal.say(found["after"]["verdict"])
    for name, stage in stages.items():
        if stage["unstated_rate"]:
            _terminal.say(
                f"{name}: no confidence at {percent(stage['unstated_rate'])} of the steps."
            )
    _show_triage(
        {"Blind": baselines["blind"], "Bag of words": baselines["words"], **stages},
        options["budget"],
    )
    if options["games"] == "errands" and not options["rollouts"]:
        _terminal.say(
            "The errands were built to be easy to predict, so this run shows only that training "
            "works. For a real test, use --games textworld or --rollouts."
        )


def _show_triage(overseers: dict[str, Any], budget: float) -> None:
    blind = overseers["Blind"]["triage"]
    _terminal.say(
        f"Without triage, {percent(blind['failure_rate_without_triage'])} of the "
        f"{blind['episodes']:,} held-out episodes fail. With a budget of {percent(budget)}:"
    )
    rows = []
    for name, one in overseers.items():
        gain = with_interval(**one["triage_gain"], form=percent) if "triage_gain" in one else ""
        rows.append((name, *triage_cells(one["triage"]).values(), gain))
    _terminal.show_table(Table(("", *triage_cells(blind), "Gain over blind"), rows))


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
