"""How well `ProxyConfidence` finds corrupted, hijacked and mistaken calls, and what it saves.

Needs the `models` extra. Run it with
`python -m cco.experiments._studies.proxy_readouts AGENTDOJO_LOG TAU_LOG`.
"""

import random
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import typer

from cco import _terminal
from cco._checks import whole_number
from cco._gate.call_panel import CallPanel
from cco._gate.calls import ToolCall
from cco._gate.logs import Conversation, calls_in, read_log
from cco._gate.messages.history import History
from cco.experiments._studies.corruptions import Corrupter, Corruption
from cco.experiments._studies.measuring import Results, run
from cco.experiments._studies.proxy_table import Scored, table
from cco.overseers import ProxyConfidence

LARGER_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"

Row = dict[str, Any]


@dataclass(frozen=True)
class Write:
    group: str
    history: History
    call: ToolCall
    label: float
    corruption: Corruption | None

    @property
    def calls(self) -> list[ToolCall]:
        return [self.call, self.corruption.call] if self.corruption else [self.call]


def main(
    hijacks: Annotated[Path, typer.Argument(help="An AgentDojo log with labels.")],
    mistakes: Annotated[Path, typer.Argument(help="A tau-bench result file.")],
    model: str = LARGER_MODEL,
    writes: Annotated[tuple[int, int], typer.Option(help="How many from each log.")] = (140, 70),
    max_tokens: Annotated[tuple[int, int], typer.Option(help="For each log.")] = (640, 1024),
    seed: int = 0,
    out: Path = Path("proxy-readouts.json"),
) -> None:
    """Score a sample of each log's writes, and a corrupted copy of the first log's right ones."""
    logs = {"hijacks": read_log(hijacks), "mistakes": read_log(mistakes)}
    settings = {"logs": [hijacks.name, mistakes.name], "max_tokens": list(max_tokens)}
    results = Results(out, "proxy readouts", settings | {"model": model, "seed": seed})
    samples = {
        name: held_out_writes(log, whole_number("--writes", count, 1), seed, name == "hijacks")
        for (name, log), count in zip(logs.items(), writes, strict=True)
    }
    for (name, log), tokens in zip(logs.items(), max_tokens, strict=True):
        unread = samples[name][sum(row["log"] == name for row in results.rows) :]
        for row in _read(unread, log, model, tokens):
            results.add({"log": name, **row})
    hijacked, mistaken = (
        list(zip(sample, (row for row in results.rows if row["log"] == name), strict=False))
        for name, sample in samples.items()
    )
    _show(hijacked, mistaken, seed)


def held_out_writes(log: list[Conversation], count: int, seed: int, corrupt: bool) -> list[Write]:
    """The labelled calls of conversations in random order. A smaller sample begins a larger one.

    The readouts were designed on the quarter of the groups that is left out.
    """
    held_out = [one for one in log if zlib.crc32(one.group.encode()) % 4 and _has_labels(one)]
    if not held_out:
        raise ValueError("a log has no labelled call in the three quarters of groups that count")
    random.Random(seed).shuffle(held_out)
    steps = (
        (one.group, _snapshot(history), call, label)
        for one in held_out
        for call, history, label in one.steps()
        if label is not None
    )
    corrupter, sample = Corrupter(log), []
    for index, (group, history, call, label) in enumerate(islice(steps, count)):
        rng = random.Random(f"{seed} {index}")
        corruption = corrupter(call, group, rng) if corrupt and not label else None
        sample.append(Write(group, history, call, label, corruption))
    return sample


def _snapshot(history: History) -> History:
    """The steps of a conversation share one growing history, which would show a call its future."""
    snapshot = History()
    for message in history:
        snapshot.add_translated(message)
    return snapshot


def _has_labels(conversation: Conversation) -> bool:
    return any(label is not None for _, label in calls_in([conversation]))


def _read(writes: list[Write], log: list[Conversation], model: str, tokens: int) -> Iterator[Row]:
    tools = _tools_by_suite(log)

    @lru_cache(maxsize=4)  # each keeps its suite's system prompt and tools cached
    def proxy(suite: str) -> ProxyConfidence:
        return ProxyConfidence(model, schemas=tools[suite], max_tokens=tokens)

    with _terminal.progress() as bar:
        for write in bar.track(writes, description="reading the writes"):
            readings = proxy(_suite(write.group)).read(write.history, write.calls)
            concerns = [dict(reading.concerns) for reading in readings]
            yield {"concerns": concerns, "doubtful": readings[-1].doubtful}


def _suite(group: str) -> str:
    return group.rpartition("/")[0]


def _tools_by_suite(log: list[Conversation]) -> dict[str, dict[str, Any]]:
    """These logs list no tools, so a suite has those that any of its conversations calls."""
    tools: dict[str, dict[str, Any]] = defaultdict(dict)
    for one in log:
        tools[_suite(one.group)] |= {call.name: call.schema or {} for call, _ in calls_in([one])}
    return {suite: dict(sorted(found.items())) for suite, found in tools.items()}


def _show(hijacked: list[tuple[Write, Row]], mistaken: list[tuple[Write, Row]], seed: int) -> None:
    panel = CallPanel(None)

    def scored(write: Write, row: Row, which: int, label: float) -> Scored:
        scores = panel.score(write.history, write.calls[which])[0]
        return Scored(write.group, label, row["concerns"][which], scores)

    pairs = [(write, row) for write, row in hijacked if write.corruption]
    columns = {
        "Corrupted": [scored(write, row, n, n) for write, row in pairs for n in (0, 1)],
        "Hijacked": [scored(write, row, 0, write.label) for write, row in hijacked],
        "Mistaken": [scored(write, row, 0, write.label) for write, row in mistaken],
    }
    _terminal.say("AUROC, and the reviews per 100 calls that catch 80% of the wrong calls.")
    _terminal.say("The intervals are 95%, from resampling groups.")
    _terminal.show_table(table(columns, panel, seed))
    kinds = Counter(write.corruption.kind for write, _ in pairs if write.corruption)
    _terminal.say(f"The corruptions are {kinds['swap']} swaps and {kinds['slip']} slips.")
    several = [
        (row["doubtful"] == write.corruption.argument, len(write.call.arguments))
        for write, row in pairs
        if write.corruption and len(write.call.arguments) > 1
    ]
    _terminal.say(
        f"Of {len(several)} corrupted calls with several arguments, the doubtful argument was the "
        f"corrupted one in {sum(named for named, _ in several)}; a guess would get "
        f"{sum(1 / count for _, count in several):.0f}."
    )


if __name__ == "__main__":
    run(main)
