"""Each example is run as a user runs it: in a process of its own, in an empty folder."""

import csv
import os
import re
import subprocess
import sys

import pytest

import cco

pytestmark = pytest.mark.slow


@pytest.fixture
def run(tmp_path):
    def example(name, typed=""):
        done = subprocess.run(
            [sys.executable, "-m", f"cco.experiments.examples.{name}"],
            cwd=tmp_path,
            env=os.environ | {"LANGSMITH_TRACING": "false", "LANGCHAIN_TRACING_V2": "false"},
            input=typed,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert done.returncode == 0, done.stderr
        assert [path.is_dir() for path in tmp_path.iterdir()] == [True]
        return done.stdout

    return example


def test_ppo_learns_within_a_guaranteed_limit(run, tmp_path):
    pytest.importorskip("stable_baselines3")
    pytest.importorskip("mujoco")
    from cco.experiments.examples.train_under_budget import STEPS, overseen

    printed = run("train_under_budget")

    before, after = map(float, re.findall(r"Return \w+ training: (\S+)", printed))
    assert after > 2 * before
    out, envs = tmp_path / "hopper-run", overseen()
    envs.load(out / "oversight.cco")
    certificate, history = envs.certificate(), envs.history()
    assert 0 < certificate.violations <= certificate.limit <= 0.1 * certificate.steps + 8.001
    assert len(history) == STEPS
    assert history["overridden"].any()
    assert certificate.holds
    assert certificate.guaranteed
    assert str(certificate) in printed
    assert (out / "tracking.pdf").read_bytes().startswith(b"%PDF")


def test_the_budget_chosen_lies_on_the_frontier(run, tmp_path):
    printed = run("choose_budget")

    found = re.search(r"Chosen: (\S+)%, the strictest within (\S+)% overrides", printed)
    chosen, affordable = (float(percent) / 100 for percent in found.groups())
    with open(tmp_path / "budget-sweep" / "results.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    assert {row["adversary"] for row in rows} == {"honest", "saboteur"}
    for row in rows:
        assert float(row["violation_rate"]) <= float(row["budget"]) + 1 / int(row["steps"])
    costs = {
        float(row["budget"]): float(row["override_rate"])
        for row in rows
        if row["adversary"] == "honest"
    }
    stricter = [cost for budget, cost in costs.items() if budget < chosen]
    assert costs[chosen] <= affordable < min(stricter)
    assert printed.count("Limit held.") == len(costs)


@pytest.mark.parametrize("approved", [True, False])
def test_a_tool_runs_only_once_approved_after_a_restart(run, tmp_path, approved):
    pytest.importorskip("langchain")
    pytest.importorskip("langgraph.checkpoint.sqlite")

    first = run("gate_across_restart")
    assert "ledger at the start: 0" in first
    assert "Paused" in first
    assert "Refunding" not in first

    before, after = run("gate_across_restart", "y\n" if approved else "n\n").split("Approve?")
    assert "ledger at the start: 1" in before
    assert "Refunding" not in before
    assert after.count("Refunding order 17.") == int(approved)

    if approved:
        third = run("gate_across_restart")
        assert "Nothing awaits an answer" in third
        assert "Refunding" not in third

    gate = cco.Gate(0.02, store=tmp_path / "refund-agent" / "oversight.db", audit=None)
    verdicts, certificate = gate.verdicts(), gate.certificate()
    gate.close()
    assert [verdict.approved for verdict in verdicts] == [approved]
    assert f"Verdict {verdicts[0].id}" in before
    assert (certificate.steps, certificate.violations) == (1, 0)


def test_a_confidence_that_only_ranks_tasks_is_found_out(run, tmp_path):
    printed = run("check_confidence")

    assert "Faults: ranks_tasks\n" in printed
    export = (tmp_path / "confidence-check" / "export.csv").read_bytes()
    assert "Gelöst".encode("cp1252") in export
    assert re.search(rb";0,\d+;WAHR", export)
    assert (tmp_path / "confidence-check" / "diagnosis.png").read_bytes().startswith(b"\x89PNG")
