"""Where a gate shows and keeps secrets, and `forget`."""

import io
import json
import os
import random
import re
import sqlite3
import subprocess
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest
from gate_world import new_gate, write

import cco

SECRETS = {
    "password": "open sesame",
    "api_key": "sk-" + "proj-a1B2c3D4e5F6g7H8i9J0k1L2",
    "card": "4111 1111 1111 1111",
    "access_token": "Zq9xW2v8Lm4n",
}
MASKED = dict.fromkeys(SECRETS, "[masked]")
MESSAGES = [
    {"role": "user", "content": f"Pay with {SECRETS['card']}. My password is 'open sesame'."},
    {
        "role": "tool",
        "content": f"Call pay with {SECRETS['api_key']} and Zq9xW2v8Lm4n for eve@a.org",
    },
]


class Quoting:
    """It learns, so that messages are stored, and it quotes all that it sees."""

    def __init__(self):
        self.lessons = []

    def __call__(self, messages, calls):
        return [call.arguments.get("score", 0.0) for call in calls]

    def explain(self, messages, call):
        return f"It has {list(call.arguments.values())}."

    def update(self, messages, call, loss):
        self.lessons.append((list(messages), call.arguments))


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "gate.db"


def on_disk(path):
    """By another process, since closing the file here would drop SQLite's locks on it."""
    return subprocess.check_output(["cat", *path.parent.glob(f"{path.name}*")]).decode("latin-1")


def leaked(text):
    return [name for name, secret in SECRETS.items() if secret in text]


def modes(files):
    return {file.name: file.stat().st_mode & 0o777 for file in files}


@pytest.mark.parametrize("made_by", ["the gate", "touch"])
def test_a_store_and_its_journal_are_the_owners_alone(path, made_by):
    if made_by == "touch":
        path.touch(0o666)
    with new_gate(store=path) as gate:
        gate.check(write())
        names = "gate.db", "gate.db-wal", "gate.db-shm"
        assert modes(path.parent.iterdir()) == dict.fromkeys(names, 0o600)


@pytest.mark.parametrize("labels", [{}, {"1": 1}])
def test_a_report_is_the_owners_alone_and_has_no_secrets(cli, labels):
    call = {"id": "1", "name": "pay", "arguments": {**SECRETS, "to": "eve@a.org"}}
    messages = [*MESSAGES, {"role": "assistant", "tool_calls": [call]}]
    Path("log.jsonl").write_text(json.dumps({"messages": messages, "labels": labels}))
    for flags in ([], ["--json"]):
        status, out, err = cli("gate", "log.jsonl", "--out", "out", "--force", *flags)
        assert (status, leaked(" ".join((out + err).split()))) == (0, [])
    for file in (Path("out/calls.csv"), Path("out/report.html")):
        assert modes([file]) == {file.name: 0o600}
        text = file.read_text()
        assert (leaked(text), "eve@a.org" in text, "[masked]" in text) == ([], True, True)


@pytest.mark.parametrize("overseers", [None, [Quoting()]], ids=["default", "quoting"])
def test_reasons_and_listings_have_no_secrets(cli, store, overseers, monkeypatch):
    gate = cco.Gate(overseers=overseers, store=store, tiers={"pay": "irreversible"})
    verdict = gate.check(call := write(1, "pay", **SECRETS), MESSAGES, "e")
    assert verdict.call == call
    assert "[masked]" in " ".join(verdict.reasons)
    monkeypatch.setattr("sys.stdin", io.StringIO("s\n"))
    printed = [
        cli(name, store, *flags) for name in ("status", "review") for flags in ([], ["--json"])
    ]
    (listed,) = gate.unlabelled()
    shown = [verdict.reasons, verdict.request, vars(listed), vars(gate.verdicts()[0]), printed]
    assert [status for status, *_ in printed] == [0] * 4
    assert leaked(repr(shown)) == []
    assert listed.call.arguments == call.arguments | MASKED


def test_a_reviewer_can_unmask_a_call_that_waits(cli, path, monkeypatch):
    new_gate(store=path).check(write(1, **SECRETS))
    monkeypatch.setattr("sys.stdin", io.StringIO("u\nn\n"))
    before, _, after = cli("review", path)[1].partition("[u]nmask")
    assert (leaked(before), leaked(after), leaked(on_disk(path))) == ([], [*SECRETS], [])


def test_an_overseers_error_has_no_secrets(caplog):
    def failing(messages, calls):
        raise KeyError(list(calls[0].arguments.values()))

    verdict = new_gate(overseers=[failing]).check(write(**SECRETS))
    assert "KeyError" in verdict.reasons[0]
    assert leaked(f"{verdict.reasons} {caplog.text}") == []


@pytest.mark.parametrize("options", [{}, {"tiers": {"*": "read"}}, {"shadow": True}])
def test_the_secrets_of_a_call_that_need_not_wait_are_never_stored(path, options):
    gate = new_gate(store=path, overseers=[Quoting()], **options)
    verdict = gate.check(call := write(**SECRETS), MESSAGES, "e")
    assert (verdict.may_run, verdict.call, leaked(on_disk(path))) == (True, call, [])
    assert not gate.verdict(verdict.id).may_run  # or "[masked]" would be sent as the password


def test_nor_are_those_of_a_warm_start(path):
    call = {"id": "1", "name": "pay", "arguments": SECRETS}
    log = [
        {"messages": [*MESSAGES, {"role": "assistant", "tool_calls": [call]}], "labels": {"1": 1}}
    ]
    assert new_gate(store=path, overseers=[Quoting()]).warm_start(log) == 1
    assert ("eve@a.org" in on_disk(path), leaked(on_disk(path))) == (True, [])


@pytest.mark.parametrize(
    ("approved", "end"),
    [
        (True, lambda gate, id: gate.claim(id)),
        (True, lambda gate, id: gate.observe(id, 0)),
        (True, lambda gate, id: gate.end_episode("e")),
        (None, lambda gate, id: gate.resolve(id, False)),
        (None, lambda gate, id: gate.forget(episode="e")),
    ],
    ids=["claimed", "observed", "ended", "rejected", "forgotten"],
)
def test_an_ask_keeps_its_secrets_only_until_its_call_is_over(path, approved, end):
    gate, other = (new_gate(store=path, overseers=[Quoting()]) for _ in range(2))
    id = gate.check(call := write(1, **SECRETS), MESSAGES, "e").id
    if approved:
        assert other.resolve(id, True).call == call
    assert (other.verdict(id).call, leaked(on_disk(path))) == (call, [*SECRETS])
    end(other, id)
    assert (gate.verdict(id).masked, leaked(on_disk(path))) == (True, [])


def test_so_does_the_question_whether_to_run_a_call_again(path):
    gate = new_gate(store=path)
    gate.claim(id := gate.check(call := write(**SECRETS), episode="e").id)
    assert gate.check(call, episode="e").cause == "already started"
    gate.observe(id, 0)
    assert leaked(on_disk(path)) == []


def test_secrets_wait_outside_the_pages_in_which_sqlite_leaves_stray_copies(path):
    with new_gate(store=path) as gate:
        gate.check(write(1, **SECRETS))
    file = path.read_bytes()
    pages = [file[at : at + 4096] for at in range(0, len(file), 4096)]
    # An overflow page starts with the number of the next, and a page of rows with 13.
    assert [page[0] for page in pages if b"open sesame" in page] == [0]


def test_a_long_read_only_delays_the_erasing(path):
    gate = new_gate(store=path)
    id = gate.check(write(1, **SECRETS)).id
    with closing(sqlite3.connect(path, isolation_level=None)) as backup:
        backup.executescript("BEGIN; SELECT * FROM cco_verdicts")
        gate.resolve(id, False)
        assert leaked(on_disk(path))
    gate.check(write())
    assert leaked(on_disk(path)) == []


def test_postgresql_has_them_in_no_row_afterwards(postgres):
    def rows():
        with postgres.psycopg.connect(url) as connection:
            tables = "cco_state", "cco_verdicts", "cco_messages"
            return str([connection.execute(f"TABLE {table}").fetchall() for table in tables])

    gate = new_gate(store=(url := postgres.new_database()), overseers=[Quoting()])
    id = gate.resolve(gate.check(write(1, **SECRETS), MESSAGES, "e").id, True).id
    assert leaked(rows()) == [*SECRETS]
    assert (gate.claim(id), leaked(rows()), "eve@a.org" in rows()) == (True, [], True)
    assert (gate.forget(episode="e"), "eve@a.org" in rows()) == (1, False)


@pytest.mark.parametrize("password", ["user", "text", "function"])
def test_an_overseer_learns_from_masked_messages_whatever_the_password(password):
    def conversation(password):
        function = {"name": "log_in", "arguments": json.dumps({"password": password})}
        return [
            {"role": "user", "content": [{"type": "text", "text": f"password={password}"}]},
            {
                "role": "assistant",
                "tool_calls": [{"id": "1", "type": "function", "function": function}],
            },
        ]

    learners = Quoting(), Quoting()
    for learner, given in zip(learners, (password, "[masked]"), strict=True):
        gate, call = new_gate(overseers=[learner]), cco.ToolCall("1", "log_in", {"password": given})
        gate.observe(gate.check(call, conversation(given)).id, 0)
    assert learners[0].lessons == learners[1].lessons != []


def test_forget_erases_the_texts_that_fit_and_keeps_the_counts(any_store):
    gate = new_gate(store=any_store, overseers=[Quoting()])
    names = [("a", "eu"), ("b", "eu"), ("c", "us"), ("d", "us"), (7, None)]
    verdicts = [gate.check(write(), MESSAGES, episode, group=group) for episode, group in names]
    gate.observe(verdicts[0].id, 1)
    before = gate.certificates()
    for which, count, left in [
        ({"episode": "a", "group": "us"}, 0, ["a", "b", "c", "d", 7]),
        ({"episode": "7"}, 1, ["a", "b", "c", "d"]),
        ({"before": verdicts[1].time}, 1, ["b", "c", "d"]),
        ({"group": "us"}, 2, ["b"]),
        ({"group": "us"}, 0, ["b"]),
        ({"before": datetime(2200, 1, 1, tzinfo=UTC)}, 1, []),
    ]:
        assert gate.forget(**which) == count
        assert [v.episode for v in gate.verdicts() if v.call.arguments or v.request] == left
    assert (gate.certificates(), gate.verdicts()[0].loss) == (before, 1)
    gate.observe(verdicts[1].id, 1)
    assert gate.certificate().violations == 2


@pytest.mark.parametrize("which", [{}, {"episode": None}, {"before": "yesterday"}])
def test_forget_must_be_told_what(which):
    with pytest.raises(ValueError, match="before"):
        new_gate().forget(**which)


def test_a_forgotten_approval_cannot_run_and_a_forgotten_rejection_still_stands(store):
    gate = new_gate(store=store)
    approved = gate.resolve(gate.check(write(1), episode="e").id, True)
    gate.resolve(gate.check(rejected := write(1), episode="e").id, False)
    gate.forget(episode="e")
    assert (gate.verdict(approved.id).may_run, gate.claim(approved.id)) == (False, False)
    assert gate.check(cco.ToolCall("2", "write", rejected.arguments), episode="e").cause == "retry"


def test_overseers_learn_from_what_comes_after_forget_and_not_from_before(store):
    gate, messages = new_gate(store=store, overseers=[Quoting()]), []
    for words in ("one", "two"):
        gate.forget(episode="e")
        messages = [{"role": "user", "content": words}]
        gate.observe(gate.check(write(), messages, "e").id, 0)
    new_gate(store=store, overseers=[later := Quoting()]).check(write())
    assert [messages for messages, _ in later.lessons] == [messages]


def test_forget_leaves_no_stray_copy_of_a_row_that_sqlite_had_moved(path):
    rng, gate = random.Random(5), new_gate(store=path, overseers=[Quoting()])
    for number in range(400):
        words = f"<{(episode := rng.randrange(40))}> {number} " * rng.choice([1, 5, 40])
        gate.check(write(note=f"<{episode}>"), [{"role": "user", "content": words}], episode)
    left = rng.sample(range(40), 40)
    while left:
        gate.forget(episode=left.pop())
        assert set(map(int, re.findall(r"<(\d+)> ", on_disk(path)))) == set(left)
