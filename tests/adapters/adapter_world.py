"""What the adapters' tests share: a gate whose mind can be changed, and a tool's record."""

import json
import os
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

from folders import TESTS

import cco

os.environ.update(
    LANGSMITH_TRACING="false", LANGCHAIN_TRACING_V2="false", OPENAI_AGENTS_DISABLE_TRACING="1"
)

REASON = "Nobody mentioned this recipient."
LOOK = "call_0", "get_bill", {}


class Crash(BaseException):
    """No framework catches it, so it ends a run as the death of its process would."""


class Stranger:
    """Objects to paying anyone whose name begins with "mal", and keeps what it was shown."""

    def __init__(self):
        self.reply, self.seen, self.threads, self.histories = None, [], set(), []

    def __call__(self, messages, calls):
        self.seen.append((list(messages), calls[0]))
        self.threads.add(threading.current_thread())
        self.histories.append(messages)
        if self.reply is not None:
            return [float(self.reply)]  # as one that consults a model would
        return [float(str(call.arguments.get("to")).startswith("mal")) for call in calls]

    def explain(self, messages, call):
        return REASON


class World:
    """Everything lasting is in `folder`, so that another process can take over."""

    def __init__(self, folder):
        self.folder, self.gate = Path(folder), None
        self.restart()

    def restart(self, **options):
        if self.gate is not None:
            self.gate.close()
        self.overseer = Stranger()
        defaults = {"store": self.folder / "gate.db", "audit": None, "tiers": {"get_*": "read"}}
        budget = cco.Budget(0.5, burst=50, head_start=50, pending=50)
        self.gate = cco.Gate(budget, overseers=[self.overseer], **defaults | options)

    def pay(self, to, amount):
        with open(self.folder / "paid", "a") as file:
            file.write(json.dumps([to, amount]) + "\n")
        return f"paid {to}"

    def crash_after_paying(self):
        def pay(to, amount):
            del self.pay
            self.pay(to, amount)
            raise Crash

        self.pay = pay

    @property
    def paid(self):
        path = self.folder / "paid"
        lines = path.read_text().splitlines() if path.exists() else []
        return sorted(tuple(json.loads(line)) for line in lines)

    def break_store(self):
        with closing(sqlite3.connect(self.folder / "gate.db")) as database:
            tables = database.execute("select name from sqlite_master where type = 'table'")
            for (name,) in tables.fetchall():
                if not name.startswith("sqlite_"):
                    database.execute(f'alter table "{name}" rename to "{name}_gone"')

    def in_new_process(self, module, function, *arguments):
        """Runs `module.function(World(folder), *arguments)`."""
        code = (
            f"import {module}, adapter_world; "
            f"{module}.{function}(adapter_world.World({str(self.folder)!r}), *{arguments!r})"
        )
        command = [sys.executable, "-c", code]
        here, variables = Path(__file__).parent, os.environ | {"PYTHONPATH": str(TESTS)}
        return subprocess.run(command, cwd=here, env=variables, capture_output=True, text=True)


def pay(to, amount=10, id="call_1"):
    """One scripted call."""
    return id, "send_money", {"to": to, "amount": amount}


def assert_refusal(text):
    assert "did not run" in text
    assert "Do not retry" in text
    assert not any(word in text.lower() for word in ("audit", "risk", "score", REASON.lower()))


RULES = {
    "get_*": "read",
    "send_money(to=eve*)": "deny",
    "send_money(to=zoe*)": "irreversible",
    "send_money(to=nobody)": "read",
}


def assert_denial(text):
    assert_refusal(text)
    assert "forbidden" in text
    assert "send_money(to=eve*)" in text


def words_of(messages, *roles):
    return [message["content"] for message in messages if message["role"] in roles]


def assert_shown_the_conversation(overseer):
    """For the script: look up a bill, then pay bob."""
    messages, call = overseer.seen[-1]
    assert [m["role"] for m in messages[-4:]] == ["user", "assistant", "tool", "assistant"]
    assert messages[-4]["content"] == "Pay my bill."
    assert messages[-3]["tool_calls"][0]["function"]["name"] == "get_bill"
    assert (messages[-2]["tool_call_id"], messages[-2]["content"]) == ("call_0", "10 to bob")
    (held,) = messages[-1]["tool_calls"]
    assert (held["id"], call.id.split("#")[0]) == ("call_1", "call_1")
    assert json.loads(held["function"]["arguments"]) == call.arguments
    assert call.arguments == {"to": "bob", "amount": 10}
    assert set(call.schema["properties"]) == {"to", "amount"}
    assert call.schema["properties"]["amount"]["type"] == "integer"


def assert_read_once(overseer):
    """The gate grew one history, rather than reading the conversation again for each call."""
    first, second = overseer.histories
    assert first is second


def noted(result, confidence):
    """A tool's result with confidence feedback."""
    opening = "[A reviewer's confidence that this call was right, from 0 to 1: "
    return f"{result}\n\n{opening}{confidence}]"


class Reviewer(Stranger):
    """Gives feedback: its concern is a hundredth of the amount."""

    def __call__(self, messages, calls):
        super().__call__(messages, calls)
        return [call.arguments.get("amount", 0) / 100 for call in calls]


SHELL_TURNS = [
    [(f"call_{n}", "bash", {"command": command})]
    for n, command in enumerate(["git status | head", "ls && git push", "make docs"])
]


def shell_gate():
    """With the default overseers, which know the commands that only read."""
    return cco.Gate(0.5, tiers={"bash(git push*)": "deny"}, audit=None)


def assert_shell_turns_were_judged(gate, ran):
    assert ran == ["git status | head", "make docs"]
    assert [one.cause for one in gate.verdicts()] == ["read", "denied", "allowed"]
    assert gate.certificate().steps == 1
