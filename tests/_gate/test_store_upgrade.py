"""Stores that each release wrote, in SQLite and PostgreSQL. Never rewrite a fixture.

Those named "learning" have 21 labelled payments, and then the conversation "orders", whose calls'
ids tell their fate. The expected figures are those that the release which wrote each gave.
"""

import signal
import sqlite3
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from folders import FIXTURES
from gate_world import restored, stated
from test_store import execute

import cco

ASKED = [{"role": "user", "content": "Cancel my orders."}]
WAITING = cco.ToolCall("waiting", "cancel_order", {"order": 1, "password": "open sesame"})


class Learning:
    def __init__(self):
        self.lessons = []

    def __call__(self, messages, calls):
        return stated(messages, calls)

    def update(self, messages, call, loss):
        self.lessons.append(([message["content"] for message in messages], call.arguments, loss))


@pytest.fixture(params=["sqlite", "postgres"])
def stored(request, tmp_path):
    """Gives the place of the store of a format version."""

    def restore(version, name="learning"):
        if request.param == "sqlite":
            return str(restored(f"gate-{name}-v{version}.sql", tmp_path))
        server = request.getfixturevalue("postgres")
        dump = FIXTURES / f"gate-{name}-v{version}.postgresql.sql"
        server.execute(url := server.new_database(), dump.read_text())
        return url

    return restore


def opened(store, learner=None):
    tiers = {"get_*": "read", "cancel_*": "irreversible"}
    return cco.Gate(0.1, [learner or Learning()], store=store, audit=None, tiers=tiers)


def cancel(gate, id, order, messages=ASKED, episode="orders"):
    return gate.check(cco.ToolCall(id, "cancel_order", {"order": order}), messages, episode)


def rows(store):
    return [
        execute(store, f"SELECT * FROM cco_{table} ORDER BY 1") for table in ("state", "verdicts")
    ]


@pytest.mark.parametrize(
    ("version", "steps", "limit", "asks", "lessons", "risk"),
    [(1, 27, 22.7, 12, 24, 0.374418), (2, 31, 23.1, 16, 27, 0.486903)],
)
def test_a_store_opens_whole(stored, version, steps, limit, asks, lessons, risk):
    gate = opened(stored(version), learner := Learning())
    c = gate.certificate()
    assert (c.steps, c.limit, c.refused, c.pending, c.guaranteed) == (steps, limit, asks, 1, True)
    waiting, unlabelled, second_time = gate.unlabelled()

    assert gate.check(cco.ToolCall("new", "pay", {"score": 0.5})).risk == pytest.approx(risk)
    assert len(learner.lessons) == lessons
    assert learner.lessons[:21] == [
        (["Pay.", f"Bill {n}."], {"n": n, "score": n % 3 == 0}, n % 3 == 0) for n in range(21)
    ]

    assert gate.check(WAITING, ASKED, "orders").id == waiting.id
    assert gate.resolve(waiting.id, True).call == WAITING
    approved = cancel(gate, "approved", 2)
    assert (approved.may_run, gate.claim(approved.id), gate.claim(approved.id)) == (
        True,
        True,
        False,
    )
    assert cancel(gate, "rejected", 3).approved is False
    assert [(v.action, v.cause) for v in (cancel(gate, id, 3) for id in "ab")] == [
        ("ask", "irreversible"),
        ("deny", "retry"),
    ]
    assert cancel(gate, "twice", 4).id == second_time.id  # and not the first time's approval
    gate.observe(unlabelled.id, 1)
    assert gate.certificate().violations == 1


def test_version_2_keeps_claims_denials_and_what_was_forgotten(stored):
    gate, asked = opened(stored(2)), [{"role": "user", "content": "Cancel the rest."}]
    claimed, *_, denied, forgotten = gate.verdicts(5)
    assert (claimed.claimed, gate.claim(claimed.id), denied.action) == (True, False, "deny")
    assert (forgotten.withdrawn, forgotten.call.arguments) == (True, {})
    assert cancel(gate, "claimed", 5, asked, "rest").cause == "already started"
    assert cancel(gate, "again", 6, asked, "rest").action == "deny"


def test_reading_version_1_masks_its_secrets_and_leaves_it_to_older_workers(stored, summary):
    before = rows(store := stored(1))
    listed = summary("review", store)["rows"]
    assert [row["call"]["arguments"].get("password") for row in listed] == ["[masked]"] * 2 + [None]
    assert summary("status", store)["steps"] == 27
    assert opened(None).warm_start(store) == 24
    assert rows(store) == before
    assert summary("review", store, "--approve", listed[0]["id"])["awaiting"] == 2
    assert opened(store).check(WAITING, ASKED, "orders").may_run


def test_gates_that_start_together_upgrade_it_once(stored):
    with ThreadPoolExecutor(4) as pool:
        gates = list(pool.map(opened, [stored(1)] * 4))
    assert [gate.certificate().refused for gate in gates] == [12] * 4


KILLED = """
import os, sys, signal, itertools, sqlalchemy as sa, cco
statements = itertools.count()
def die(statement):
    if statement.startswith(("ALTER", "CREATE", "DELETE", "INSERT", "UPDATE")):
        if next(statements) == int(sys.argv[2]):
            os.kill(os.getpid(), signal.SIGKILL)
if "://" in sys.argv[1]:
    sa.event.listen(sa.Engine, "after_cursor_execute", lambda _, __, text, *rest: die(text))
else:  # some statements go straight to the driver
    sa.event.listen(sa.Engine, "connect", lambda driver, _: driver.set_trace_callback(die))
cco.Gate(0.1, [], store=sys.argv[1], audit=None)
"""


@pytest.mark.parametrize(("version", "moments"), [(1, (1, 7, 40)), (2, (33,)), (3, (11,))])
def test_an_upgrade_that_is_killed_midway_loses_nothing(stored, version, moments):
    before = rows(store := stored(version, "periods" if version == 3 else "learning"))
    for moment in moments:
        killed = subprocess.run([sys.executable, "-c", KILLED, store, str(moment)])
        assert (killed.returncode, rows(store)) == (-signal.SIGKILL, before)
    assert opened(store).certificate(period=1).steps == {1: 27, 2: 31, 3: 3}[version]


def test_a_store_with_the_first_releases_defaults_opens_under_todays(stored, summary):
    """60 writes with audits of a tenth, one of which found a wrong call, and one is unanswered."""
    gate = cco.Gate(0.02, [stated], store=(store := stored(1, "defaults")))
    old, new = gate.certificate(period=1), gate.certificate()
    assert (old.steps, old.violations, old.pending, old.certified) == (60, 9, 1, False)
    assert (new.period, new.steps, new.certified) == (2, 0, True)
    assert new.limit == pytest.approx(18.39, abs=0.01)  # the old period's debt takes all the room
    (audit,) = gate.unlabelled()
    assert gate.resolve(audit.id, True).may_run
    assert gate.certificate(period=1).pending == 0
    assert gate.certificate().limit == pytest.approx(30 - (9 - 59 * 0.02))
    rejected = next(one for one in gate.verdicts() if one.approved is False)
    again = cco.ToolCall("again", rejected.call.name, rejected.call.arguments)
    assert gate.check(again, episode=rejected.episode).cause == "retry"
    assert [c["steps"] for c in summary("status", store)["earlier_periods"]] == [60]


def test_version_3_keeps_periods_and_abandoned_audits(stored):
    gate = cco.Gate(cco.Budget(0.1, "episode"), [stated], store=stored(3, "periods"))
    assert [(c.period, c.steps, c.pending) for c in map(gate.certificate, (1, 2))] == [
        (1, 3, 1),
        (2, 2, 1),
    ]
    assert [(v.withdrawn, v.audited) for v in gate.unlabelled()] == [(True, True), (False, False)]
    gate.check(cco.ToolCall("next", "pay"), episode="running")
    assert gate.certificate().steps == 2


@pytest.mark.parametrize(
    ("version", "name", "waiting"), [(1, "learning", 2), (2, "learning", 2), (3, "periods", 0)]
)
def test_earlier_versions_can_be_filtered_and_watched(stored, summary, version, name, waiting):
    before = rows(store := stored(version, name))
    health = summary("status", store)["health"]
    assert rows(store) == before
    gate = opened(store)
    verdicts = gate.verdicts()
    assert health["waiting"] == gate.health().waiting == sum(v.waiting for v in verdicts) == waiting
    assert health["asks"] == Counter(v.cause for v in verdicts if v.action == "ask")
    episode, tool = verdicts[-1].episode, verdicts[-1].call.name
    assert gate.verdicts(episode=episode) == [v for v in verdicts if v.episode == episode]
    assert gate.verdicts(tool=tool) == [v for v in verdicts if v.call.name == tool]


def test_an_audit_that_an_earlier_release_answered_cannot_be_corrected(stored):
    gate = cco.Gate(0.02, [stated], store=stored(1, "defaults"))
    rejected = next(one for one in gate.verdicts() if one.approved is False)
    with pytest.raises(ValueError, match="earlier release"):
        gate.correct(rejected.id, True)
    (unanswered,) = gate.unlabelled()
    gate.resolve(unanswered.id, True)
    gate.correct(unanswered.id, False)
    assert gate.certificate(period=1).violations == 18


def test_version_4_keeps_answers_conversations_and_the_plot(stored):
    gate = cco.Gate(0.1, [stated], store=stored(4, "answers"), audit=cco.Audit(0.5))
    (audit,), (waiting,) = gate.answered(group="acme"), gate.unlabelled(tool="cancel_order")
    assert [(a.reviewer, a.approved, a.comment) for a in (*audit.earlier_answers, audit)] == [
        ("Ana", True, None),
        ("Bo", False, "It is paid already."),
    ]
    assert (gate.conversation(waiting.id), gate.verdict(waiting.id).call) == (ASKED, WAITING)
    assert gate.health().asks == {"audit": 1, "irreversible": 1}
    assert gate.correct(audit.id, True).may_run
    assert [(p.steps, p.violations) for p in gate.tracking()] == [(0, 0), (1, 1), (2, 0)]


def test_an_upgrade_that_fails_changes_nothing(stored):
    execute(store := stored(1), "UPDATE cco_verdicts SET body = '{}' WHERE number = 25")
    before = rows(store)
    with pytest.raises(cco.StoreError, match="damaged"):
        opened(store)
    assert rows(store) == before


def test_it_can_be_read_and_upgraded_behind_pgbouncer(postgres, summary):
    dump = FIXTURES / "gate-learning-v1.postgresql.sql"
    postgres.execute(direct := postgres.new_database(), dump.read_text())
    with postgres.pooled(direct, connections=1) as url:
        assert summary("status", url)["steps"] == 27
        with opened(url) as gate:
            assert cancel(gate, "approved", 2).may_run


@pytest.mark.parametrize(("before", "after"), [(0o644, 0o600), (0o664, 0o660)])
def test_an_old_file_is_closed_to_all_but_those_who_write_to_it(tmp_path, before, after):
    (path := restored("gate-learning-v1.sql", tmp_path)).chmod(before)
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA journal_mode=WAL")
    with opened(path):
        assert [file.stat().st_mode & 0o777 for file in tmp_path.iterdir()] == [after] * 3


def test_forget_erases_the_secrets_that_version_1_kept(tmp_path):
    path = restored("gate-learning-v1.sql", tmp_path)
    assert b"Zq9xW2v8Lm4n" in path.read_bytes()
    with opened(path) as gate:
        assert gate.forget(episode="orders") == 7
    assert b"Zq9xW2v8Lm4n" not in path.read_bytes()


def test_an_old_store_inside_an_applications_file_still_opens(tmp_path):
    (path := restored("gate-learning-v1.sql", tmp_path)).chmod(0o644)
    execute(path, "CREATE TABLE orders (id)")
    assert (opened(path).certificate().steps, path.stat().st_mode & 0o777) == (27, 0o644)
