"""The gate's store, on SQLite and on a real PostgreSQL."""

import json
import multiprocessing
import os
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import gate_world
import pytest
import sqlalchemy as sa
from folders import TESTS
from gate_world import as_log, label, new_gate, stated, traffic, write

import cco
from cco._gate.store import database as _database
from cco._gate.store import statements

HOSTILE = "'); DROP TABLE cco_verdicts; -- \x00 \ud800 %s %(a)s :b é" + "x" * 9000


def execute(store, statement):
    with closing(_database.Database(store, False)) as database, database.connect() as connection:
        result = connection.exec_driver_sql(statement)
        rows = result.all() if result.returns_rows else None
        connection.commit()
        return rows


def test_a_gate_that_keeps_restarting_decides_as_one_in_memory_does(store):
    budgets = [
        cco.Budget(0.1, group_rate=0.2, expire_after=9),
        cco.Budget(0.3, per="episode", kind="a"),
    ]
    for audit in (cco.Audit(0.3, seed=0), None):
        gates, late = [new_gate(budgets, audit=audit), None], []
        for step, (call, wrong) in enumerate(traffic(150, wrong=0.2)):
            if step % 13 == 0:
                gates[1] = new_gate(budgets, audit=audit, store=store)
            verdicts = [gate.check(call, episode=step // 4, group=step % 2) for gate in gates]
            assert len({(v.id, v.action, v.risk, v.reasons, v.audited) for v in verdicts}) == 1
            late += [(verdicts[0], wrong)] * (step % 17 != 0)
            due = late.pop(step % 3) if len(late) > 3 else None
            for gate in gates:
                if due:
                    label(gate, *due)
                if step % 8 == 7:
                    gate.end_episode(step // 4)
        assert [replace(c, since=None) for c in gates[0].certificates()] == gates[1].certificates()
        assert gates[0].certificate().violations > 3
        for listing in ("unlabelled", "verdicts"):
            kept, stored = ([v.id for v in getattr(gate, listing)(7)] for gate in gates)
            assert kept == stored != []
        gates[1].close()
        for table in ("cco_state", "cco_verdicts", "cco_messages"):
            execute(store, f"DROP TABLE {table}")


def test_a_restart_grants_no_allowance_and_neither_do_new_settings(store):
    budget = cco.Budget(0.01, head_start=1)
    new_gate(0.5, store=store).close()  # settings that nothing was checked under may change
    with new_gate(budget, store=store) as gate:
        first = gate.check(call := write())
        gate.observe(first.id, 1)
    with new_gate(budget, store=store, overseers=[]) as gate:
        assert gate.check(write()).cause == "budget spent"
        assert (gate.check(call), gate.check(call).loss) == (first, 1)
    assert new_gate(cco.Budget(0.02, head_start=1), store=store).check(write()).action == "ask"
    assert new_gate(budget, store=store, audit=cco.Audit()).check(write()).action == "ask"


def test_an_overseer_explains_itself_without_holding_the_store(store):
    class Explaining:
        def __call__(self, messages, calls):
            return [1.0]

        def explain(self, messages, call):
            other.resolve(other.unlabelled()[0].id, False)
            return "Because."

    other = new_gate(store=store)
    verdict = new_gate(store=store, overseers=[Explaining()]).check(write())
    assert (verdict.reasons[0], verdict.approved) == ("Because.", False)
    assert other.verdict(verdict.id) == verdict


def test_any_text_is_stored_as_it_is(store):
    budget = cco.Budget(0.05, per="episode", group_rate=0.1)
    call = cco.ToolCall(HOSTILE, HOSTILE, {HOSTILE: [HOSTILE, 10**30, float("inf")]})
    messages = [{"role": "user", "content": HOSTILE}]
    verdict = new_gate(budget, store=store).check(call, messages, HOSTILE, group=HOSTILE)
    gate = new_gate(budget, store=store)
    assert gate.verdict(verdict.id) == verdict
    assert gate.certificates()[1].group == HOSTILE
    with pytest.raises(ValueError, match="no verdict"):
        gate.verdict(HOSTILE)


def test_the_seed_of_the_audits_is_not_stored(store):
    new_gate(store=store, audit=cco.Audit(seed=987654321)).check(write())
    assert "987654321" not in str(execute(store, "SELECT * FROM cco_state"))


def test_overseers_learn_from_labels_given_elsewhere_and_again_after_a_restart(store):
    class Learning:
        def __init__(self):
            self.lessons = []

        def __call__(self, messages, calls):
            return stated(messages, calls)

        def update(self, messages, call, loss):
            self.lessons.append((messages[0]["content"], call.name, loss))

    here, there, later = Learning(), Learning(), Learning()
    gate, other = (new_gate(store=store, overseers=[one]) for one in (here, there))
    first = gate.check(write(1, "pay"), [{"role": "user", "content": "one"}])
    second = gate.check(write(0, "post"), [{"role": "user", "content": "two"}])
    other.observe(second.id, 0.5)
    gate.resolve(first.id, False)
    gate.resolve(first.id, False)
    other.check(write())
    new_gate(store=store, overseers=[later]).check(write())
    assert (
        here.lessons == there.lessons == later.lessons == [("two", "post", 0.5), ("one", "pay", 1)]
    )


def test_a_shadow_run_warms_its_own_store_or_another_and_spends_nothing(store, tmp_path):
    with new_gate(0.1, store=store, shadow=True) as shadow:
        for call, wrong in traffic(120):
            shadow.observe(shadow.check(call).id, wrong)
        shadow.check(risky := write(9))
    elsewhere = new_gate(0.02)
    unspent = replace(elsewhere.certificate(), since=None)
    assert (elsewhere.warm_start(store), elsewhere.warm_start(store)) == (120, 0)
    for gate in (new_gate(0.02, store=store), elsewhere):
        assert replace(gate.certificate(), since=None) == unspent
        assert gate.check(write(1)).risk < 0.3  # untrained, 0.88
        assert gate.check(risky).action == "ask"
    with pytest.raises(ValueError, match="other overseers"):
        cco.Gate().warm_start(store)


def test_a_warm_start_is_kept(store):
    log = as_log(traffic(250))
    assert new_gate(store=store).warm_start(log) == 250
    assert new_gate(store=store).check(write(1)).risk < 0.3
    assert new_gate(store=store).warm_start(log) == 0
    assert new_gate(store=store).warm_start(store) == 0


def test_threads_share_a_store(store):
    gate, calls = new_gate(cco.Budget(0.05, pending=3), store=store), [write() for _ in range(60)]
    with ThreadPoolExecutor(20) as pool:
        verdicts = set(pool.map(gate.check, [call for call in calls for _ in range(3)]))
    assert len(verdicts) == gate.certificate().steps == 60
    assert sum(verdict.may_run for verdict in verdicts) == 10


def test_one_thread_of_several_gates_gets_each_claim(store):
    gates = [new_gate(store=store) for _ in range(3)]  # so that they share no lock in Python
    ids = [gates[0].check(write()).id for _ in range(4)]
    ids += [gates[0].resolve(gates[0].check(write(1)).id, True).id for _ in range(12)]
    with ThreadPoolExecutor(6) as pool:
        for id in ids:
            assert sum(pool.map(lambda gate, id=id: gate.claim(id), gates * 2)) == 1


CLAIMER = """
import sys, gate_world
gate = gate_world.new_gate(store=sys.argv[1])
for id in sys.stdin:
    print(gate.claim(id.strip()), flush=True)
"""


def test_one_of_several_processes_gets_each_claim(store):
    gate = new_gate(store=store, tiers={"*": "irreversible"})
    command = [sys.executable, "-c", CLAIMER, store]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with ExitStack() as stack:
        workers = [
            stack.enter_context(subprocess.Popen(command, cwd=TESTS, **pipes)) for _ in range(3)
        ]
        for _ in range(30):
            id = gate.resolve(gate.check(write(1)).id, True).id
            for worker in workers:
                print(id, file=worker.stdin, flush=True)
            answers = sorted(worker.stdout.readline().strip() for worker in workers)
            assert answers == ["False", "False", "True"]


def test_gates_work_behind_pgbouncer_in_transaction_mode(postgres, summary):
    def work(seed):
        with new_gate(store=url) as gate:
            verdicts = [gate.check(call, episode=seed) for call, _ in traffic(20, seed)]
            for verdict in verdicts:
                label(gate, verdict, False)
            return verdicts

    with postgres.pooled(postgres.new_database(), connections=2) as url:
        with ThreadPoolExecutor(4) as pool:
            assert len({v.id for verdicts in pool.map(work, range(4)) for v in verdicts}) == 80
        status = summary("status", url)
        assert (status["steps"], status["awaiting"]) == (80, 0)


def test_a_gate_leaves_nothing_in_a_session_that_pgbouncer_gives_to_others(postgres):
    def seen_by_another_client():
        with postgres.psycopg.connect(url) as other:
            return [
                other.execute(query).fetchall()
                for query in (
                    "SELECT pg_backend_pid()",
                    "SELECT name, setting FROM pg_settings",
                    "SELECT name FROM pg_prepared_statements",
                    "SELECT 1 FROM pg_locks WHERE locktype = 'advisory'",
                )
            ]

    with postgres.pooled(postgres.new_database(), connections=1) as url:
        before = seen_by_another_client()
        with new_gate(store=url) as gate:
            for call, wrong in traffic(10):
                label(gate, gate.check(call), wrong)
            assert seen_by_another_client() == before


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_shares_a_store_but_cannot_use_a_gate_in_memory(store):
    def exit_status(gate):
        child = multiprocessing.get_context("fork").Process(target=gate.check, args=[write()])
        child.start()
        child.join()
        return child.exitcode

    gate = new_gate(store=store)
    gate.check(write())
    assert (exit_status(gate), gate.certificate().steps) == (0, 2)
    assert exit_status(new_gate()) == 1


@pytest.mark.parametrize("each", [240, pytest.param(3000, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_four_processes_lose_nothing_when_one_is_killed(store, each, tmp_path):
    journals = [tmp_path / f"{seed}.jsonl" for seed in range(4)]
    program = [sys.executable, gate_world.__file__, store]
    workers = [
        subprocess.Popen([*program, str(seed), str(each), journal])
        for seed, journal in enumerate(journals)
    ]
    try:
        while workers[0].poll() is None:
            if journals[0].exists() and journals[0].read_bytes().count(b"verdict") >= each * 5 / 12:
                workers[0].kill()
            time.sleep(0.05)
        assert [worker.wait() for worker in workers] == [-9, 0, 0, 0]
    finally:
        for worker in workers:
            worker.kill()

    notes = [json.loads(line) for journal in journals for line in journal.read_text().splitlines()]
    gate = new_gate(0.02, store=store)
    stored = {verdict.id: verdict for verdict in gate.verdicts(20_000)}
    checks = sum(what == "verdict" for what, *_ in notes)
    violations = 0
    for what, id, action, wrong in notes:
        assert stored[id].action == action
        if what == "label":
            assert stored[id].approved if action == "ask" else stored[id].loss == wrong
        else:
            violations += wrong and action == "allow"
    certificate = gate.certificate()
    assert each * 10 / 3 <= checks <= certificate.steps == len(stored) <= checks + 1
    assert certificate.violations == sum(verdict.loss or 0 for verdict in stored.values())
    assert each / 20 < violations <= certificate.limit
    assert (certificate.holds, certificate.guaranteed) == (True, True)
    assert certificate.pending <= 1


def test_a_check_that_cannot_be_written_raises_and_leaves_no_trace(store, monkeypatch):
    gate, call = new_gate(store=store), write()
    with monkeypatch.context() as patch:  # the last statement of the transaction fails
        broken = statements.Statement(sa.text("UPDATE nowhere SET value = :value"))
        patch.setattr(statements, "CHANGE", broken)
        with pytest.raises(cco.StoreError, match="nowhere"):
            gate.check(call)
    assert (gate.verdicts(), gate.certificate().steps) == ([], 0)
    assert gate.check(call).action == "allow"


def test_a_store_that_stays_locked_allows_nothing(store, monkeypatch):
    monkeypatch.setattr(_database, "PATIENCE", 2)
    gate, other = new_gate(store=store), new_gate(store=store)
    with closing(_database.Database(store, False)) as database, database.connect() as connection:
        if "://" in store:
            connection.exec_driver_sql("SET idle_in_transaction_session_timeout = 0")
            connection.exec_driver_sql("SELECT * FROM cco_state FOR UPDATE")
        database.begin(connection, write=True)
        with pytest.raises(cco.StoreError, match="lock"):
            gate.check(write())
        assert other.certificate().steps == 0  # readers do not wait
    assert gate.check(write()).action == "allow"


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("DROP TABLE cco_verdicts", "cco_verdicts"),
        ("DELETE FROM cco_state", "damaged"),
        ("DELETE FROM cco_state WHERE key = 'ledgers/0/'", "damaged"),
        ("UPDATE cco_state SET value = '{}' WHERE key = 'ledgers/0/'", "damaged"),
        (
            """UPDATE cco_state SET value = replace(value, '"version":4', '"version":5')""",
            "upgrade",
        ),
    ],
)
def test_a_damaged_store_allows_nothing(store, statement, words):
    gate = new_gate(store=store)
    gate.check(write())
    execute(store, statement)
    for attempt in (lambda: gate.check(write()), lambda: new_gate(store=store).check(write())):
        with pytest.raises(cco.StoreError, match=words):
            attempt()


def test_a_stored_risk_model_with_a_negative_slope_is_damage(store):
    new_gate(store=store).check(write())
    execute(store, """UPDATE cco_state SET value = replace(value, '"slopes":[', '"slopes":[-')""")
    execute(store, """UPDATE cco_state SET value = replace(value, '"scored":1', '"scored":0')""")
    with pytest.raises(cco.StoreError, match=r"damaged: .*slopes must be finite and at least 0"):
        new_gate(store=store).check(write())


@pytest.mark.parametrize("ruin", [os.remove, lambda path: Path(path).write_bytes(b"nonsense")])
def test_a_file_that_is_lost_under_a_running_gate_allows_nothing(tmp_path, ruin):
    gate = new_gate(store=(path := tmp_path / "a.db"))
    gate.check(write())
    ruin(path)
    with pytest.raises(cco.StoreError, match=r"a\.db"):
        gate.check(write())


def test_what_is_no_store_is_refused_and_left_alone(tmp_path):
    (path := tmp_path / "notes.txt").write_text("my notes\n" * 100)
    for place, words in [(path, "not a database"), (tmp_path / "a" / "b.db", "folder")]:
        with pytest.raises(cco.StoreError, match=words):
            new_gate(store=place)
    assert path.read_text() == "my notes\n" * 100


@pytest.mark.parametrize("journal", ["DELETE", "WAL"])
def test_another_applications_database_is_refused_and_left_alone(tmp_path, journal):
    with closing(sqlite3.connect(path := tmp_path / "shop.db")) as shop:
        shop.executescript(f"PRAGMA journal_mode={journal}; CREATE TABLE orders (id)")
    path.chmod(0o644)
    before = path.read_bytes(), path.stat().st_mode, path.stat().st_mtime_ns
    with pytest.raises(cco.StoreError, match=r"another application's database.*'orders'"):
        new_gate(store=path)
    assert (path.read_bytes(), path.stat().st_mode, path.stat().st_mtime_ns) == before
    assert list(tmp_path.iterdir()) == [path]


def test_while_the_server_is_down_nothing_is_allowed_and_afterwards_nothing_is_lost(postgres):
    gate = new_gate(store=(url := postgres.new_database()))
    verdict = gate.check(write())
    postgres.stop()
    try:
        for attempt in (lambda: gate.check(write()), lambda: new_gate(store=url)):
            with pytest.raises(cco.StoreError, match="cannot use the store") as caught:
                attempt()
            assert "hunter2" not in str(caught.value)
    finally:
        postgres.start()
    assert gate.verdicts() == [verdict]


def test_no_query_of_a_check_a_label_or_a_listing_scans_the_verdicts(tmp_path):
    gate, texts = new_gate(store=(path := tmp_path / "a.db")), set()
    with gate._store._database.connect() as connection:  # one thread always gets this one
        _database.driver(connection).set_trace_callback(texts.add)
    for call, wrong in traffic(30):
        label(gate, last := gate.check(call, episode="e", group="g"), wrong)
    gate.health()
    gate.answered(tool="write")
    names = {"episode": "e", "group": "g", "tool": "write"}
    while names:
        gate.verdicts(**names, before=last.id)
        gate.unlabelled(**names, after=last.id)
        gate.count_unlabelled(**names)
        del names[next(iter(names))]
    with closing(sqlite3.connect(path)) as connection:
        plans = {
            step
            for text in texts
            if "cco_verdicts" in text
            for *_, step in connection.execute(f"EXPLAIN QUERY PLAN {text}")
        }
    for index in ("keys", "twins", "queues", "waiting", "episode_names", "tool_names"):
        assert any(f"cco_{index}" in step for step in plans), index
    assert all("USING" in step and "TEMP" not in step for step in plans), plans
