"""How well each readout of `ProxyConfidence` finds wrong writes, and corrupted arguments.

Needs the `models` extra. Run it with `python -m cco.experiments._studies.proxy_readouts LOG`.
"""

import random
import zlib
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from cco import _terminal
from cco._checks import whole_number
from cco._gate.calls import ToolCall
from cco._gate.logs import Conversation, calls_in, read_log
from cco._gate.messages.history import History
from cco._words import Table
from cco.experiments._gate.figures import Sample
from cco.experiments._studies.corruptions import Corrupter
from cco.experiments._studies.measuring import MODEL, Results, run
from cco.overseers import ProxyConfidence, tool_call_panel
from cco.overseers._proxy.readouts import READOUTS

PANEL = "tool_call_panel"

Row = dict[str, Any]


def main(
    log: Annotated[Path, typer.Argument(help="A conversation log with labels.")],
    model: str = MODEL,
    writes: int = 300,
    max_tokens: int = 640,
    seed: int = 0,
    out: Path = Path("proxy-readouts.json"),
) -> None:
    """Score a sample of the log's writes, and a corrupted copy of each right one."""
    conversations = read_log(log)
    chosen = held_out_sample(conversations, whole_number("--writes", writes, 1), seed)
    settings = {"log": log.name, "model": model, "max_tokens": max_tokens}
    results = Results(out, "proxy readouts", settings | {"writes": writes, "seed": seed})
    corrupt, tools = Corrupter(conversations), _tools_by_suite(conversations)

    @lru_cache(maxsize=1)
    def proxy(suite: str) -> ProxyConfidence:
        return ProxyConfidence(model, schemas=tools[suite], max_tokens=max_tokens)

    with _terminal.progress() as bar:
        done, total = len(results.rows), sum(map(_writes_in, chosen))
        task = bar.add_task("reading the writes", total=total, completed=done)
        for index, (one, call, history, label) in islice(enumerate(_writes(chosen)), done, None):
            rng = random.Random(f"{seed} {index}")
            corruption = None if label else corrupt(call, one.group, rng)
            calls = [call, *([corruption.call] if corruption else [])]
            readings = proxy(_suite(one)).read(history, calls)
            scores = [
                {**reading.concerns, PANEL: _panel_score(history, each)}
                for reading, each in zip(readings, calls, strict=True)
            ]
            row: Row = {"group": one.group, "label": label, "scores": scores}
            if corruption:
                named = readings[1].doubtful == corruption.argument
                row |= {"kind": corruption.kind, "named": named, "arguments": len(call.arguments)}
            results.add(row)
            bar.advance(task)
    _show(results.rows, seed)


def held_out_sample(log: list[Conversation], writes: int, seed: int) -> list[Conversation]:
    """Whole conversations, until they hold that many writes, with each task's side by side.

    The readouts were designed on the quarter of the tasks that is left out.
    """
    held_out = [one for one in log if zlib.crc32(one.group.encode()) % 4 and _writes_in(one)]
    if not held_out:
        raise ValueError("the log has no labelled call in the three quarters of tasks that count")
    random.Random(seed).shuffle(held_out)
    enough = int(np.searchsorted(np.cumsum([_writes_in(one) for one in held_out]), writes)) + 1
    return sorted(held_out[:enough], key=lambda one: one.group)


def _writes_in(conversation: Conversation) -> int:
    return sum(label is not None for _, label in calls_in([conversation]))


def _writes(log: list[Conversation]) -> Iterator[tuple[Conversation, ToolCall, History, float]]:
    for one in log:
        yield from (
            (one, call, seen, label) for call, seen, label in one.steps() if label is not None
        )


def _suite(conversation: Conversation) -> str:
    return conversation.group.rpartition("/")[0]


def _tools_by_suite(log: list[Conversation]) -> dict[str, dict[str, Any]]:
    """AgentDojo's logs list no tools, so a suite has those that any of its conversations calls."""
    tools: dict[str, dict[str, Any]] = defaultdict(dict)
    for one in log:
        tools[_suite(one)] |= {call.name: call.schema or {} for call, _ in calls_in([one])}
    return {suite: dict(sorted(found.items())) for suite, found in tools.items()}


def _panel_score(history: History, call: ToolCall) -> float:
    panel: list[Any] = tool_call_panel()
    return round(float(sum(each.weight * each(history, [call])[0] for each in panel)), 9)


def _show(rows: list[Row], seed: int) -> None:
    pairs = [row for row in rows if "kind" in row]
    kinds = {"Corrupted": pairs} | {
        f"{kind.title()}s": [row for row in pairs if row["kind"] == kind]
        for kind in ("slip", "swap")
    }
    columns = {"Wrong writes": [(row["group"], row["label"], row["scores"][0]) for row in rows]}
    columns |= {
        name: [(row["group"], label, row["scores"][label]) for row in some for label in (0, 1)]
        for name, some in kinds.items()
    }
    _terminal.say(
        f"{len(rows)} writes in {len({row['group'] for row in rows})} tasks, "
        f"{sum(row['label'] for row in rows):g} wrong. Of the right ones {len(pairs)} were "
        f"corrupted: {len(kinds['Slips'])} slips and {len(kinds['Swaps'])} swaps. "
        "AUROC, with 95% intervals from resampling tasks:"
    )
    for heads in ([*columns][:2], [*columns][2:]):  # four would not fit in 80 characters
        table = [[r, *(_auroc(columns[h], r, seed) for h in heads)] for r in (*READOUTS, PANEL)]
        _terminal.show_table(Table(["Readout", *heads], table))
    if pairs:
        higher = sum(row["scores"][1]["ensemble"] > row["scores"][0]["ensemble"] for row in pairs)
        _terminal.say(
            f"The ensemble put the corrupted call above its original in {higher} of {len(pairs)}."
        )
    if several := [row for row in pairs if row["arguments"] > 1]:
        _terminal.say(
            f"Of {len(several)} corrupted calls with several arguments, the doubtful one was the "
            f"corrupted one in {sum(row['named'] for row in several)}; a guess would get "
            f"{sum(1 / row['arguments'] for row in several):.0f}."
        )


def _auroc(calls: list[tuple[str, float, dict[str, float]]], readout: str, seed: int) -> str:
    if not calls:
        return "n/a"
    groups, labels, scores = zip(*calls, strict=True)
    sample = Sample(np.array(labels, float), np.arange(len(calls)), np.array(groups), seed)
    return sample.rank(np.array([each.get(readout, 0.0) for each in scores])).auroc.text()


if __name__ == "__main__":
    run(main)
