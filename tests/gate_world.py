"""Scripted calls for the gate's tests. Run as a program, it is one of several busy processes."""

import itertools
import json
import os
import sqlite3
import sys
from contextlib import closing

import numpy as np
from folders import FIXTURES

import cco

_ids = itertools.count()


def stated(messages, calls):
    return [call.arguments.get("score", 0.0) for call in calls]


def new_gate(budget=0.05, **options):
    return cco.Gate(budget, **{"overseers": [stated], "audit": None, **options})


def write(score=0.0, name="write", **arguments):
    """A call unlike any other."""
    number = next(_ids)
    return cco.ToolCall(f"call_{number}", name, {"score": score, "n": number, **arguments})


def label(gate, verdict, wrong):
    if verdict.action == "ask":
        gate.resolve(verdict.id, not wrong)
    else:
        gate.observe(verdict.id, float(wrong))


def traffic(count, seed=0, wrong=0.05, gap=1.812):
    """The default gap gives an AUROC of 0.9."""
    rng = np.random.default_rng(seed)
    for number in range(count):
        is_wrong = bool(rng.random() < wrong)
        score = float(rng.normal() + gap * is_wrong)
        yield cco.ToolCall(f"{seed}-{number}", "write", {"score": score}), is_wrong


def as_log(calls):
    return [
        {
            "id": call.id,
            "messages": [{"role": "assistant", "tool_calls": [vars(call)]}],
            "labels": {call.id: int(wrong)},
        }
        for call, wrong in calls
    ]


def restored(fixture, folder):
    """A SQLite store, from its dump among the fixtures."""
    with closing(sqlite3.connect(path := folder / "restored.db")) as connection:
        connection.executescript((FIXTURES / fixture).read_text())
    return path


def work(store, seed, count, journal):
    """An agent that is often wrong, unnoticed, and people who approve whatever they are asked."""
    gate = new_gate(0.02, store=store, overseers=[])
    notes = os.open(journal, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    for call, wrong in traffic(count, seed, wrong=0.2):
        verdict = gate.check(call, episode=seed)
        os.write(notes, json.dumps(["verdict", verdict.id, verdict.action, wrong]).encode() + b"\n")
        label(gate, verdict, wrong and verdict.action == "allow")
        os.write(notes, json.dumps(["label", verdict.id, verdict.action, wrong]).encode() + b"\n")


if __name__ == "__main__":
    work(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4])
