"""Who answered an ask, and correcting the answer."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from threading import Barrier, Timer

import pytest
from gate_world import new_gate, stated, write

import cco
from cco._control.records import SavedGroup
from cco._gate.verdict import AlreadyAnswered, UnknownVerdict, VerdictConflict

ALWAYS = {"*": "irreversible"}
AUDITS = {"adaptive": cco.AdaptiveAudit(seed=0), "fixed": cco.Audit(0.25, seed=0)}


def next_audit(gate, **names):
    while (verdict := gate.check(write(), **names)).cause != "audit":
        assert verdict.action == "allow"
    return verdict


def figures(gate):
    """All that later verdicts and certificates depend on."""
    with gate._store.transaction(write=False) as store:
        header, ledgers = store.header, store.under("ledgers/", SavedGroup.model_validate)
    kept = [
        (s["debt"], s["charged"], s["reserved"], *s["room"]) for g in ledgers for s in g.ledgers
    ]
    wrong = {kind: amount for kind, amount in header.wrong_by_kind.items() if amount}
    counts = header.answers, header.wrong, wrong, header.awaiting
    return (
        [replace(c, since=None) for c in gate.certificates()],
        counts,
        [round(x, 6) for row in sorted(kept) for x in row],
    )


def test_the_store_records_who_answered_when_and_why(any_store):
    gate, start = new_gate(store=any_store, tiers=ALWAYS), time.time()
    id = gate.check(write(password="open sesame"), episode="e").id
    gate.resolve(id, False, reviewer=" Ana\x00 ", comment="Never send open sesame. \ud800")
    verdict = gate.verdict(id)
    assert (verdict.reviewer, verdict.comment) == ("Ana\x00", "Never send [masked]. \ud800")
    assert start <= verdict.answered_at <= time.time()
    gate.correct(id, False, reviewer="Bo", comment="Ask first.")
    (earlier,) = gate.verdict(id).earlier_answers
    assert (earlier.reviewer, earlier.answered_at) == (verdict.reviewer, verdict.answered_at)
    assert gate.forget(episode="e") == 1
    verdict = gate.verdict(id)
    assert [(a.reviewer, a.comment) for a in (*verdict.earlier_answers, verdict)] == [
        ("Ana\x00", None),
        ("Bo", None),
    ]


@pytest.mark.parametrize(
    ("details", "words"),
    [
        ({"comment": "x" * 2001}, "2,000 characters"),
        ({"reviewer": "x" * 201}, "200 characters"),
        ({"reviewer": " "}, "blank"),
        ({"comment": 3}, "must be a string"),
        ({"kind": ["a"]}, "must be a string"),
        ({"kind": "typo"}, "no budget has the kind"),
    ],
)
def test_a_bad_answer_is_refused_and_the_ask_waits_on(details, words):
    gate = new_gate(tiers=ALWAYS)
    with pytest.raises(ValueError, match=words):
        gate.resolve(id := gate.check(write()).id, True, **details)
    assert gate.verdict(id).waiting


def test_only_the_same_reviewer_or_a_program_can_repeat_an_answer():
    gate = new_gate(tiers=ALWAYS)
    first = gate.resolve(id := gate.check(write()).id, True, reviewer="Ana", comment="Fine.")
    for reviewer in ("Ana", None):
        assert vars(gate.resolve(id, True, reviewer=reviewer, comment="New.")) == vars(first)
    for approved, details in (True, {"reviewer": "Bo"}), (False, {}), (True, {"once": True}):
        with pytest.raises(AlreadyAnswered, match="already been approved by 'Ana'"):
            gate.resolve(id, approved, **details)
    with pytest.raises(UnknownVerdict):
        gate.resolve("none", True)


def race(*attempts):
    """What each gave, or the `VerdictConflict` that it raised."""
    barrier = Barrier(len(attempts))

    def run(attempt):
        barrier.wait()
        try:
            return attempt()
        except VerdictConflict as error:
            return error

    with ThreadPoolExecutor(len(attempts)) as pool:
        return list(pool.map(run, attempts))


def test_of_two_reviewers_or_a_correction_and_a_claim_exactly_one_wins(any_store):
    one = new_gate(store=any_store, tiers=ALWAYS)
    other = new_gate(store=any_store, tiers=ALWAYS) if any_store else one
    for _ in range(8):
        id = one.check(write()).id
        results = race(
            lambda id=id: one.resolve(id, True, reviewer="Ana"),
            lambda id=id: other.resolve(id, True, reviewer="Bo"),
        )
        (winner,) = (result for result in results if not isinstance(result, AlreadyAnswered))
        assert one.verdict(id).reviewer == winner.reviewer
        claimed, corrected = race(
            lambda id=id: one.claim(id), lambda id=id: other.correct(id, False)
        )
        assert claimed == isinstance(corrected, VerdictConflict) == one.verdict(id).approved


@pytest.mark.parametrize("audit", AUDITS)
@pytest.mark.parametrize(
    "answers",
    [
        [(True, None), (False, None)],
        [(False, None), (True, None)],
        [(False, "other"), (False, "leak")],
        [(False, "leak"), (True, None), (False, None), (False, "other")],
    ],
)
def test_a_corrected_audit_leaves_what_the_right_answer_would_have(tmp_path, audit, answers):
    budgets = [
        cco.Budget(0.1, group_rate=0.2),
        cco.Budget(0.05, kind="leak"),
        cco.Budget(0.2, per="episode"),
    ]
    found = []
    for store, given in (None, answers[-1:]), (None, answers), (tmp_path / "a.db", answers):
        gate = new_gate(budgets, audit=AUDITS[audit], store=store)
        id = next_audit(gate, episode="e", group="g").id
        for at, (approved, kind) in enumerate(given):
            (gate.correct if at else gate.resolve)(id, approved, kind=kind)
            gate.end_episode("e")
        found.append(figures(gate))
    assert found[0] == found[1] == found[2]
    assert (gate.certificate().violations > 0) != answers[-1][0]


def test_a_late_correction_takes_the_violation_back_and_banks_no_more_than_the_burst():
    budget = cco.Budget(0.5, burst=4, head_start=4)
    gate = new_gate(budget, audit=cco.Audit(0.25, seed=0))
    gate.resolve(slip := next_audit(gate).id, False)
    assert gate.certificate().violations == 3
    for _ in range(8):  # the debt drains away
        gate.resolve(gate.check(write(1)).id, True)
    gate.resolve(next_audit(gate).id, False)
    gate.correct(slip, True)
    assert gate.certificate().violations == 3
    assert figures(gate)[2][0] == 3e9  # the second finding's debt stays whole


@pytest.mark.parametrize("audit", AUDITS)
def test_the_guarantee_goes_if_what_wrong_approvals_freed_was_spent(audit):
    gate = new_gate(0.02, audit=AUDITS[audit])
    slips = [gate.resolve(next_audit(gate).id, True).id for _ in range(25)]
    gate.correct(slips.pop(), False)
    assert gate.certificate().guaranteed
    for id in slips:
        gate.correct(id, False)
    assert not gate.certificate().guaranteed
    assert gate.check(write()).cause == "budget spent"


def test_a_correction_goes_to_its_own_period_and_on_to_the_next(tmp_path):
    options = {"store": tmp_path / "a.db", "audit": AUDITS["adaptive"]}
    old = new_gate(0.02, **options)
    id = old.resolve(next_audit(old).id, True).id
    whole = (gate := new_gate(0.03, **options)).certificate().limit
    gate.correct(id, False)
    assert gate.certificate(1).violations > 0
    assert gate.certificate().limit < whole
    gate.correct(id, True)
    assert (gate.certificate(1).violations, gate.certificate().limit) == (0, whole)


def test_an_audit_that_expired_stays_charged():
    gate = new_gate(cco.Budget(0.1, expire_after=1), audit=AUDITS["fixed"])
    id = next_audit(gate).id
    for _ in range(2):
        gate.check(write(1))
    gate.resolve(id, False)
    for approved in (True, False):
        gate.correct(id, approved)
        assert gate.certificate().violations == 3


def test_retries_and_learners_follow_the_correction(any_store):
    class Learning:
        __call__, losses = staticmethod(stated), ()

        def update(self, messages, call, loss):
            self.losses += (loss,)

    gate = new_gate(store=any_store, tiers=ALWAYS, overseers=[Learning()])

    def attempt(id):
        return gate.check(cco.ToolCall(id, "pay"), episode="e")

    gate.resolve(id := attempt("a").id, True)
    gate.correct(id, False)
    assert not gate.claim(id)
    new_gate(store=any_store, overseers=[later := Learning()]).check(write())
    assert later.losses == ((1,) if any_store else ())
    assert "was rejected" in attempt("b").reasons[1]
    assert attempt("c").action == "deny"
    gate.resolve(second := attempt("b").id, False)
    assert gate.correct(second, True).may_run
    assert (gate.claim(second), attempt("d").action) == (True, "ask")
    with pytest.raises(VerdictConflict, match="already been started"):
        gate.correct(second, False)


@pytest.mark.parametrize("since", ["secrets", "retried", "ended", "forgotten", "overdue"])
def test_a_rejected_call_that_cannot_run_as_it_was_is_only_relabelled(since, monkeypatch):
    gate = new_gate(tiers=ALWAYS, timeout=600)
    call = write(password="open sesame") if since == "secrets" else write()
    gate.resolve(id := gate.check(call, episode="e").id, False)
    if since == "retried":
        gate.check(replace(call, id="again"), episode="e")
    elif since == "ended":
        gate.end_episode("e")
    elif since == "forgotten":
        gate.forget(episode="e")
    elif since == "overdue":
        monkeypatch.setattr(time, "time", lambda clock=time.time: clock() + 601)
    verdict = gate.correct(id, True)
    assert (verdict.approved, verdict.withdrawn, verdict.may_run) == (True, True, False)
    assert not gate.claim(id)
    again = gate.check(call, episode="e")
    assert (again.id != id, again.action) == (True, "deny" if since == "retried" else "ask")


def test_only_an_answer_can_be_corrected_and_the_same_again_adds_nothing():
    gate = new_gate()
    ask = gate.check(write(1))
    for verdict in (ask, gate.check(write())):
        with pytest.raises(VerdictConflict):
            gate.correct(verdict.id, False)
    gate.resolve(ask.id, True)
    for _ in range(2):
        assert len(gate.correct(ask.id, False, reviewer="Ana").earlier_answers) == 1


def test_wait_ends_with_an_answer_from_elsewhere_a_deadline_or_its_own_timeout(tmp_path):
    gate = new_gate(store=tmp_path / "a.db", tiers=ALWAYS)
    other = new_gate(store=tmp_path / "a.db", tiers=ALWAYS, timeout=0.05)
    id = gate.check(write()).id
    assert gate.wait(id, 0.02).waiting
    (timer := Timer(0.05, other.resolve, (id, False), {"comment": "No."})).start()
    assert gate.wait(id).comment == "No."
    timer.join()
    assert gate.wait(other.check(write()).id).withdrawn
    with pytest.raises(ValueError, match="timeout"):
        gate.wait(id, -1)
