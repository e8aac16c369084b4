"""Asks that time out or are withdrawn."""

import time

import pytest
from gate_world import new_gate, write

import cco

TIERS = {"drop": "irreversible"}


@pytest.fixture
def clock(monkeypatch):
    """Moves the time on by this many seconds."""
    real, ahead = time.time, []
    monkeypatch.setattr(time, "time", lambda: real() + sum(ahead))
    return ahead.append


def first_audit(gate):
    return next(v for v in iter(lambda: gate.check(write()), None) if v.audited)


@pytest.mark.parametrize("look", ["check", "verdict", "resolve", "unlabelled"])
def test_an_ask_that_times_out_can_never_run(any_store, clock, look):
    gate = new_gate(store=any_store, tiers=TIERS, timeout=600)
    verdict = gate.check(call := write(name="drop"), episode="a")
    clock(599)
    assert not gate.verdict(verdict.id).withdrawn
    clock(2)
    if look == "unlabelled":
        assert gate.unlabelled() == []
    else:
        arguments = {"check": (call, (), "a"), "resolve": (verdict.id, True)}.get(
            look, [verdict.id]
        )
        seen = getattr(gate, look)(*arguments)
        assert (seen.id, seen.withdrawn, seen.may_run) == (verdict.id, True, False)
    assert not gate.resolve(verdict.id, True).may_run
    assert not gate.claim(verdict.id)


def test_an_answer_in_time_stands(any_store, clock):
    gate = new_gate(store=any_store, tiers=TIERS, timeout=600)
    verdict = gate.resolve(gate.check(write(name="drop")).id, True)
    clock(601)
    assert gate.claim(verdict.id)


def test_a_retry_of_an_ask_that_got_no_answer_is_asked_about():
    gate = new_gate(audit=cco.AdaptiveAudit(seed=0))
    audit = gate.withdraw(first_audit(gate).id)
    again = gate.check(cco.ToolCall("again", "write", audit.call.arguments))
    assert (again.cause, "got no answer" in again.reasons[0]) == ("retry", True)


@pytest.mark.parametrize("audit", [cco.AdaptiveAudit(seed=0), cco.Audit(seed=0)], ids=repr)
@pytest.mark.parametrize("way", ["timeout", "withdrawal"])
def test_an_audit_that_ends_so_goes_to_the_head_of_the_queue(any_store, clock, audit, way):
    gate = new_gate(store=any_store, tiers=TIERS, audit=audit, timeout=600)
    older = gate.check(write(name="drop")) if way == "withdrawal" else None
    verdict = first_audit(gate)
    clock(601) if way == "timeout" else gate.withdraw(verdict.id)
    newer = gate.check(write(name="drop"))
    assert gate.unlabelled() == [one for one in (verdict, older, newer) if one is not None]
    assert gate.certificate().pending == 1
    gate.resolve(verdict.id, True)
    assert (gate.certificate().pending, gate.claim(verdict.id)) == (0, False)


def test_it_says_when_such_audits_hold_the_gate_shut(store, cli, summary):
    gate = new_gate(0.001, store=store, audit=cco.AdaptiveAudit(seed=0))
    while (verdict := gate.check(write())).cause != "labels pending":
        if verdict.action == "ask":
            gate.withdraw(verdict.id)
    words = "4 timed out or were withdrawn, so nobody else will answer them"
    assert words in verdict.reasons[0]
    assert "Missing labels hold the gate shut" in gate.certificate().caveats[-1]
    assert words in " ".join(cli("status", store)[1].split())
    listed = summary("review", store)["rows"]
    assert [row["withdrawn"] for row in listed] == [True] * 4 + [False]
    summary("review", store, *(word for row in listed for word in ("--approve", row["id"])))
    assert gate.check(write()).cause in ("allowed", "audit")
    assert (summary("status", store)["abandoned"], gate.certificate().guaranteed) == (0, True)


def test_a_groups_certificate_says_so_too():
    gate = new_gate(cco.Budget(0.5, head_start=1, pending=0, group_rate=0.01))
    gate.check(write(), group="eu")
    gate.observe(gate.check(write(), group="us").id, 0)
    assert ["hold the gate shut" in str(c) for c in gate.certificates()][1:] == [True, False]


def test_only_an_ask_whose_call_has_not_started_can_be_withdrawn():
    gate = new_gate(tiers=TIERS)
    with pytest.raises(ValueError, match="did not ask"):
        gate.withdraw(gate.check(write()).id)
    gate.claim((verdict := gate.resolve(gate.check(write(name="drop")).id, True)).id)
    with pytest.raises(ValueError, match="already been started"):
        gate.withdraw(verdict.id)
    with pytest.raises(ValueError, match="timeout must be"):
        new_gate(timeout=-1)
