"""What `cco train` does, once its options are read."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from cco import _terminal
from cco._extras import require
from cco._files import write_json
from cco.environments._text.rollouts import write_rollouts
from cco.environments._unknowable.cases import unknowable_cases
from cco.experiments._cli.options import Output
from cco.experiments._output import claim_folder, unused_folder
from cco.experiments._train import report
from cco.experiments._train.baselines import baseline_tables
from cco.experiments._train.confidence import evaluate, train_confidence
from cco.experiments._train.lora import CONFIG, WEIGHTS, Adapter
from cco.experiments._train.options import Options
from cco.experiments._train.supervised import check_saved, count_updates, fine_tune
from cco.experiments._train.tasks import Tasks
from cco.overseers._language.outcome import KIND, MANIFEST, VERSION
from cco.overseers._language.outcome_prompt import is_transcript

TRAINING, HELD_OUT = "rollouts.jsonl", "held-out.jsonl"
TABLES = {stage: f"{stage}.jsonl" for stage in ("before", "control", "after")}
FILES = (MANIFEST, WEIGHTS, CONFIG, TRAINING, HELD_OUT, *TABLES.values())


def run(options: Options, output: Output) -> None:
    folder, began = output.out or unused_folder("train"), time.process_time()
    source = options.rollouts and Path(options.rollouts).resolve()
    if source in [(folder / name).resolve() for name in FILES]:
        raise ValueError(f"this would replace {options.rollouts}; choose another --out")
    with _terminal.keeping_stdout_clear(output.as_json):
        require("peft", "train")
        claim_folder(folder, FILES, output.force)
        found = (_supervised if options.unknowable else _confidence)(options, folder)
    found |= {"options": asdict(options), "cpu_seconds": time.process_time() - began}
    write_json(folder / MANIFEST, KIND, VERSION, found)
    if output.as_json:
        _terminal.print_json(found | {"out": str(folder)})
    else:
        report.show(found)
        _terminal.show_files(folder, Model="", Record=MANIFEST)


def _supervised(options: Options, folder: Path) -> dict[str, Any]:
    cases = unknowable_cases(seed=options.seed)
    adapter = Adapter(options.model, options.layers, options.seed)
    total = count_updates(len(cases), options.epochs)
    adapter.start(total, options.learning_rate)
    with _terminal.progress() as bar:
        updates = fine_tune(adapter, cases, options.epochs, options.seed)
        losses = list(bar.track(updates, total, description="fine-tuning"))
    _save(adapter, folder)
    del adapter  # the check loads the saved model, and two may not fit in memory
    checked = check_saved(folder, options.seed)
    return {"objective": "unknowable", "cases": len(cases), "losses": losses, **checked}


def _confidence(options: Options, folder: Path) -> dict[str, Any]:
    with _stage("gathering rollouts") as advance:
        tasks = Tasks(options, advance)
    adapter = Adapter(options.model, options.layers, options.seed)
    control = replace(options.objective, reward="format")
    tables, rewards = {}, {}
    for stage, objective in (("before", None), ("control", control), ("after", options.objective)):
        if objective:
            adapter.start(tasks.update_count, options.learning_rate)
            doing = f"training with the {objective.reward} reward"
            with _terminal.progress() as bar:
                updates = bar.track(tasks.updates(), tasks.update_count, description=doing)
                rewards[stage] = train_confidence(
                    adapter, updates, objective, options.seed, options.max_tokens
                )
        with _stage(f"scoring the held-out tasks ({stage})") as advance:
            tables[stage] = evaluate(adapter, tasks.held_out, options.max_tokens, advance)
    _save(adapter, folder)
    write_rollouts(folder / TRAINING, tasks.trained_on)
    write_rollouts(folder / HELD_OUT, tasks.held_out)
    for stage, table in tables.items():
        report.write_table(table, folder / TABLES[stage])
    with _terminal.status("fitting the baselines, and replaying triage"):
        baselines = baseline_tables(tasks.trained_on, tasks.held_out)
        findings = report.findings(tables, baselines, tasks.held_out, options)
    kinds = {is_transcript(step.observation) for one in tasks.trained_on for step in one.steps}
    return {
        "objective": "confidence",
        "max_tokens": options.max_tokens,
        "reads_history": True,
        "on_conversations": kinds.pop() if len(kinds) == 1 else None,
        "training_tasks": len({one.task for one in tasks.trained_on}),
        "held_out_tasks": len({one.task for one in tasks.held_out}),
        "updates": tasks.update_count,
        **findings,
        "rewards": rewards,
    }


def _save(adapter: Adapter, folder: Path) -> None:
    for name in FILES:  # nothing of an earlier run may pass for this one's
        (folder / name).unlink(missing_ok=True)
    adapter.save(folder)


@contextmanager
def _stage(name: str) -> Iterator[Callable[[float], None]]:
    """A bar that is advanced by shares of the whole."""
    with _terminal.progress() as bar:
        task = bar.add_task(name, total=100)
        yield lambda share: bar.advance(task, 100 * share)
