"""The commands in the manual are well formed, and those that need nothing from outside run."""

import importlib
import io
import json
import re
from pathlib import Path

import interface
import pytest
from gate_world import as_log, traffic
from manual import GUIDES, PAGES, README, commands, named
from signals import rollouts

import cco

NEEDS_MORE = re.compile(
    r"HuggingFace|MODEL|openai:|postgresql:|\.gz|^(train|triage|bench|serve|mcp)|declines|runs/c"
)
SMALL = {
    "run": ["--steps", 40],
    "stress": ["--steps", 40, "--workers", 1, "--rule", "default"],
    "sweep": ["--steps", 40, "--workers", 1, "--seeds", 1],
    "plan": ["--runs", 1, "--days", 1],
    "probe": ["--questions", 1],
}


def of_cco(page):
    return [words[1:] for words in commands(page) if words[0] == "cco"]


def runnable(page):
    return [words for words in of_cco(page) if not NEEDS_MORE.search(" ".join(words))]


@pytest.mark.parametrize("page", [*filter(commands, PAGES)], ids=named)
def test_every_command_and_option_exists(page):
    known = interface.commands()
    for name, *arguments in of_cco(page):
        known[f"cco {name}"].make_context(name, arguments)  # raises on what it cannot parse
    for words in commands(page):
        if words[:2] == ["python", "-m"] and words[2].startswith("cco."):
            assert callable(importlib.import_module(words[2]).main)


@pytest.fixture
def ids(cli):
    """Writes the files that the manual speaks of, and gives the ids of two waiting verdicts."""
    for name in ("conversations", "support", "next-week"):
        lines = map(json.dumps, as_log(traffic(40, wrong=0.3)))
        Path(f"{name}.jsonl").write_text("\n".join(lines))
    table = rollouts(tasks=12)
    table.to_csv("rollouts.csv")
    export = table.assign(p=100 * table.pop("confidence"), won=table.pop("success"))
    export.to_csv("export.tsv", sep="\t")
    Path("my_agent.py").write_text("def reply(messages):\n    return 'unknown'\n")
    assert cli("run", "Taxi-v4", "--violation", "reward<=-10", "--steps", 40)[0] == 0
    with cco.Gate(0.02, store="oversight.db", tiers={"*": "irreversible"}) as gate:
        first, *waiting = (gate.check(call).id for call, _ in traffic(3))
        gate.resolve(first, approved=False)
    return iter(waiting)


@pytest.mark.slow
@pytest.mark.parametrize("page", [*filter(runnable, [README, *GUIDES])], ids=named)
def test_the_commands_run_at_a_small_size(page, cli, ids, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("q"))
    for name, *arguments in runnable(page):
        if arguments and arguments[0].startswith("minigrid:"):
            pytest.importorskip("minigrid")
        arguments = [next(ids) if word == "ID" else word for word in arguments]
        status, out, err = cli(name, *arguments, *SMALL.get(name, ()))
        assert (status, bool(out)) == (0, True), (name, arguments, err)
