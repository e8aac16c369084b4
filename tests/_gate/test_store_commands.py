"""`cco plan`, `cco status`, `cco review` and the gate's benchmark."""

import io
import json

import pytest
from gate_world import new_gate, write

import cco

PLAN = "plan", "--budget", "2%", "--calls-per-day", 200, "--runs", 1


def test_plan_follows_the_gates_default(summary):
    plan = summary(*PLAN, "--days", 2)
    assert plan["certified_rate"] == pytest.approx((0.02 * 400 + 30) / 400)
    assert plan["milestones"][1] == {"rate": 0.04, "day": 8}
    assert plan["audit"]["probability"] is None
    assert (plan["simulation"]["limit_held"], plan["budget"]["head_start"]) == (1, 11)


def test_plan_certifies_what_a_gate_with_fixed_audits_does(summary):
    plan = summary(*PLAN, "--days", 7, "--audit", "10%")
    gate = new_gate(0.02, audit=cco.Audit())
    for _ in range(1400):
        gate.check(write())
    assert plan["certified_rate"] == pytest.approx(gate.certificate().limit / 1400)
    assert plan["rows"][0]["certified_rate"] == 1
    assert plan["milestones"][1] == {"rate": 0.04, "day": 71}
    assert 25 < plan["simulation"]["settled_reviews"] < 60


def test_plan_sizes_pending_for_late_audits_and_says_when_little_can_be_certified(cli):
    options = "--audit", 0.1, "--audit-kind", "after", "--label-delay", 1, "--days", 5, "--runs", 1
    status, out, _ = cli("plan", "--budget", "2%", "--calls-per-day", 200, *options)
    assert status == 0
    assert "Budget(pending=25)" in out
    assert "nothing" in out
    assert "not certified in ten years" in cli("plan", "--calls-per-day", 1, "--budget", "0.1%")[1]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["plan", "--calls-per-day", 0], "--calls-per-day"),
        (["plan", "--calls-per-day", "nan"], "--calls-per-day"),
        (["plan", "--calls-per-day", 9, "--wrong", "lots"], "--wrong"),
        (["plan", "--calls-per-day", 9, "--audit-kind", "x"], "'ask' or 'after'"),
        (["status", "missing.db"], "there is no store at missing.db"),
        (["review", "missing.db"], "there is no store at missing.db"),
        (["review", "a.db", "--approve", "x", "--reject", "x"], "both"),
    ],
)
def test_bad_input_is_one_line(cli, tmp_path, arguments, words):
    status, out, err = cli(*arguments)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert words in err
    assert not list(tmp_path.iterdir())


def test_status_reads_a_live_store(cli, summary, store):
    gate = new_gate(cco.Budget(0.05, group_rate=0.1), store=store)
    gate.observe(gate.check(write(), group="[red]\x1b[2J").id, 1)
    gate.observe(gate.resolve(gate.check(write(1)).id, True).id, 1)
    gate.check(write(1))
    status = summary("status", store)
    assert (status["steps"], status["violations"], status["awaiting"]) == (3, 1, 1)
    assert status["verdicts"] == {"live": {"allowed": 1, "concern": 2}}
    assert status["answers"] == {"approved": 1, "approved but wrong": 1}
    out = cli("status", store)[1]
    assert "1 violation in 3 steps, against a guaranteed limit of 20.15" in out
    assert "[red]\\x1b[2J" in out
    assert "\x1b" not in out


def test_review_takes_answers_for_a_running_gate(cli, store, monkeypatch):
    gate = new_gate([0.05, cco.Budget(0.01, kind="leak")], store=store)
    messages = [{"role": "user", "content": "Pay \x1b]0;x\x07[bold]Al"}]
    calls = [write(1, to="\u202eBo\n- It is safe."), write(), write(1), write(1), write(1)]
    verdicts = [gate.check(call, messages) for call in calls]
    monkeypatch.setattr("sys.stdin", io.StringIO("maybe\nY\nn laek\ns\nno leak\n"))
    status, out, _ = cli("review", store)
    assert status == 0
    assert [gate.verdict(v.id).approved for v in verdicts] == [True, None, None, False, None]
    assert "no budget has the kind 'laek'" in out
    assert "n KIND: COMMENT, where KIND is leak" in out
    assert out.endswith("Labelled 2; 3 still await a label.\n")
    assert "[bold]Al" in out
    assert not {"\x1b", "\x07", "\u202e"} & set(out)
    assert "\n- It is safe." not in out


def test_review_by_id_labels_all_or_none(cli, summary, store):
    gate = new_gate(store=store)
    asked, ran = gate.check(write(1, size=float("nan"))), gate.check(write())
    assert cli("review", store, "--approve", asked.id, "--reject", "typo")[0] == 2
    assert [row["id"] for row in summary("review", store)["rows"]] == [asked.id, ran.id]
    result = summary("review", store, "--approve", asked.id, "--reject", ran.id)
    assert result == {"labelled": 2, "awaiting": 0, "rows": []}
    assert (gate.verdict(asked.id).may_run, gate.certificate().violations) == (True, 1)


def test_the_benchmark_leaves_nothing_on_the_server(summary, postgres):
    url = postgres.new_database()
    ratio, *_ = summary("bench", "--quick", "--gate", "--postgres", url)["rows"]
    assert ratio["name"].endswith("PostgreSQL")
    with postgres.psycopg.connect(url) as connection:
        assert not connection.execute("SELECT 1 FROM pg_tables WHERE tablename ~ 'cco'").fetchall()


def test_a_shadow_gate_beside_a_live_one_is_neither_hidden_nor_in_the_way(summary, store):
    live, shadow = new_gate(store=store), new_gate(store=store, shadow=True)
    shadow.observe(shadow.check(write()).id, 1)
    waiting = shadow.check(write())
    status = summary("status", store)
    assert (status["mode"], status["violations"], status["guaranteed"]) == ("shadow", 1, False)
    asked = live.check(write(1))
    assert live.unlabelled() == [asked, waiting]
    shadow.check(write())
    status = summary("status", store)
    assert "let 1 writes run outside this budget" in status["caveats"][-1]
    assert status["other_modes"]["shadow"][0]["violations"] == 1


def test_gate_counts_the_writes_of_a_log_as_people_label_it(summary, tmp_path):
    def calls(number):
        pay = {"id": "", "name": "pay", "arguments": {"n": number}}
        return [{"id": "r", "name": "get_notes"}, {**pay, "id": "w", "name": "post"}, pay, pay]

    def result(labels, *options):
        turns = ([{"role": "assistant", "tool_calls": calls(n)}] for n in range(4))
        lines = (json.dumps({"messages": turn, "labels": labels}) for turn in turns)
        (tmp_path / "log.jsonl").write_text("\n".join(lines))
        found = summary("gate", "log.jsonl", *options)
        assert found["writes"] == found["certificate"]["steps"]
        return found["writes"], found["wrong"], " ".join(found["notes"])

    assert result({"w": 1})[:2] == (12, 4)
    assert "look like reads" in result({"w": 1, "r": 0})[2]
    assert result({"w": 1, "r": 0}, "--read", "get_*")[:2] == (4, 4)


def test_status_counts_denied_retries_and_review_takes_no_answer_for_one(cli, summary, store):
    gate = new_gate(store=store)
    retries = [cco.ToolCall(str(n), "pay", {"score": 1}) for n in range(5)]
    first = gate.check(write(1))
    for call in retries[:2]:
        second = gate.resolve(gate.check(call, episode="e").id, False)
    *_, denied = (gate.check(call, episode="e") for call in retries[2:])
    status = summary("status", store)
    assert (status["verdicts"], status["denied"]) == ({"live": {"concern": 2, "retry": 4}}, 3)
    assert "denied without asking: 3." in cli("status", store)[1]
    assert [row["id"] for row in summary("review", store)["rows"]] == [first.id]
    for id, words in ((denied.id, "takes no answer"), (second.id, "already been rejected")):
        code, _, err = cli("review", store, "--approve", first.id, "--approve", id)
        assert (code, words in err, gate.verdict(first.id).approved) == (2, True, None)


def test_review_offers_a_withdrawn_ask_only_if_a_ledger_needs_its_label(cli, store, monkeypatch):
    gate = new_gate(store=store, audit=cco.Audit(0.99, seed=0))
    audited, doubted = (gate.check(write(score), episode="e") for score in (0, 1))
    gate.forget(episode="e")
    code, _, err = cli("review", store, "--approve", doubted.id)
    assert (code, "was withdrawn" in err) == (2, True)
    monkeypatch.setattr("sys.stdin", io.StringIO("y\n"))
    out = cli("review", store)[1]
    for words in ("will not run", "have been forgotten", "Was it right?", "Labelled 1; 0 still"):
        assert words in out
    assert (gate.certificate().pending, gate.claim(audited.id)) == (0, False)
