"""A new budget or audit on a store begins a new period."""

import pytest
from gate_world import label, new_gate, stated, traffic, write

import cco

SETTINGS = [None, cco.AdaptiveAudit(seed=0), cco.Audit(0.5, seed=0)]


def wrong_calls_that_run(gate, count, **where):
    ran = 0
    for _ in range(count):
        verdict = gate.check(write(), **where)
        ran += verdict.action == "allow"
        if verdict.action == "ask" or gate._config.audit is None:
            label(gate, verdict, wrong=verdict.cause in ("allowed", "audit"))
    return ran


def test_the_default_gate_keeps_its_budget_against_an_agent_that_is_always_wrong():
    c = cco.Gate(0.02).certificate()
    assert (c.limit, c.confidence, c.certified) == (30, 0.95, True)
    gate = cco.Gate(0.02, [], audit=cco.AdaptiveAudit(seed=0))
    assert 0 < wrong_calls_that_run(gate, 200) <= gate.certificate().limit == 34


def test_a_new_budget_begins_a_period_and_the_old_one_stays_readable(store, cli):
    old = new_gate(0.05, store=store)
    verdicts = [old.check(write(), episode="a") for _ in range(3)]
    for verdict in verdicts[:2]:
        old.observe(verdict.id, 0)
    new = new_gate(0.1, store=store)
    new.observe(new.check(write()).id, 0)
    new.observe(verdicts[2].id, 1)  # it belongs to the old period
    assert [(c.period, c.steps, c.violations) for c in map(new.certificate, (1, 2))] == [
        (1, 3, 1),
        (2, 1, 0),
    ]
    assert new.certificate() == old.certificate() == new.certificates(period=2)[0]
    assert "Period 1. The budget holds: 1 violation in 3 steps" in cli("status", store)[1]
    with pytest.raises(ValueError, match="period must be at most 2"):
        new.certificate(period=3)


def test_a_worker_with_the_old_settings_gets_a_clear_error_and_can_still_take_answers(store):
    old = new_gate(0.05, store=store, tiers={"drop": "irreversible"})
    asked = old.check(write(name="drop"))
    new_gate(0.1, store=store)
    for attempt in (lambda: old.check(write()), lambda: old.forgive(1)):
        with pytest.raises(ValueError, match=r"new period .* rate=0.1, not 0.05.* restart it"):
            attempt()
    assert old.resolve(asked.id, True).may_run


def test_rejections_open_asks_and_learning_carry_over(store):
    old = new_gate(0.05, store=store, tiers={"drop": "irreversible"})
    for call, wrong in traffic(60, wrong=0.3):
        label(old, old.check(call), wrong)
    old.resolve(old.check(rejected := write(5), episode="a").id, False)
    waiting, risk = old.check(write(name="drop")), old.check(write(1, name="drop")).risk
    new = cco.Gate(0.1, [stated], store=store)
    assert new.check(cco.ToolCall("x", "write", rejected.arguments), episode="a").cause == "retry"
    assert new.unlabelled()[0] == waiting
    assert new.check(write(1)).risk == pytest.approx(risk, rel=0.1)
    assert abs(cco.Gate(0.1, [stated]).check(write(1)).risk - risk) > 0.1


def test_a_period_that_is_not_in_debt_leaves_the_next_its_whole_head_start(tmp_path):
    gate = new_gate(0.05, store=tmp_path / "a.db")
    gate.observe(gate.check(write()).id, 0)
    c = cco.Gate(0.05, store=tmp_path / "a.db").certificate()
    assert (c.period, c.limit, c.caveats) == (2, 30, ())


def test_the_next_period_gets_the_share_of_its_head_start_that_was_left(tmp_path):
    gate = new_gate(cco.Budget(0.05, pending=0), store=tmp_path / "a.db")
    gate.observe(gate.check(write()).id, 1)  # a quarter of 4
    for head_start in (20, 8):  # a period without a call is replaced
        budget = cco.Budget(0.05, head_start=head_start, pending=0)
        c = new_gate(budget, store=tmp_path / "a.db").certificate()
        assert (c.period, c.limit) == (2, 0.75 * head_start)
    assert "ended in debt, so this one has 2 less to spend" in c.caveats[0]


@pytest.mark.parametrize("first", SETTINGS, ids=repr)
@pytest.mark.parametrize("second", SETTINGS, ids=repr)
@pytest.mark.slow
def test_changing_back_and_forth_gains_a_bad_agent_nothing(first, second, tmp_path):
    ran = []
    for turn in range(8):
        rate, audit = (0.002, second) if turn % 2 else (0.001, first)
        with new_gate(rate, store=tmp_path / "a.db", audit=audit, overseers=[]) as gate:
            gate._decider.trainer.snapshot = lambda store: None  # so that only ledgers hold back
            ran.append(wrong_calls_that_run(gate, 40))
    assert ran[0] > 0
    assert sum(ran[2:]) <= 3


@pytest.mark.parametrize("calls", [0, 1])
@pytest.mark.parametrize(
    "between",
    [{"audit": cco.Audit(1)}, {"budget": cco.Budget(0.001, head_start=0, pending=0)}],
    ids=["asking about everything", "no head start"],
)
def test_a_period_in_between_does_not_erase_the_debt(between, calls, tmp_path):
    def opened(**settings):
        return new_gate(**{"budget": 0.001, "store": tmp_path / "a.db", **settings})

    gate = opened()
    for verdict in [gate.check(write()) for _ in range(4)]:
        gate.observe(verdict.id, 1)
    for _ in range(calls):
        opened(**between).check(write())
    opened(**between)
    assert opened().check(write()).cause == "budget spent"


def test_a_gate_that_was_opened_by_mistake_leaves_no_trace(tmp_path):
    worker = new_gate(0.02, store=tmp_path / "a.db")
    worker.check(write())
    cco.Gate(store=tmp_path / "a.db").close()
    new_gate(0.02, store=tmp_path / "a.db").check(write())
    worker.check(write())
    assert (worker.certificate().period, worker.certificate().steps) == (1, 3)


@pytest.mark.parametrize("audit", SETTINGS[:2], ids=repr)
@pytest.mark.parametrize("wrong", [False, True])
def test_calls_without_labels_are_a_debt_only_until_they_turn_out_right(audit, wrong, store):
    old = new_gate(cco.Budget(0.02, group_rate=0.02), store=store)
    waiting = [old.check(write(), group="eu") for _ in range(12)]
    new_gate(cco.Budget(0.025, group_rate=0.02), store=store).check(write(), group="eu")
    gate = new_gate(cco.Budget(0.03, group_rate=0.02), store=store, audit=audit)
    assert "began in debt" in gate.check(write(), group="eu").reasons[0]
    for verdict in waiting:
        gate.observe(verdict.id, wrong)
    assert (gate.check(write(), group="eu").cause == "budget spent") == wrong
    assert ["ended in debt" in str(c) for c in gate.certificates()] == [wrong, wrong]


def test_new_settings_restore_the_guarantee_only_if_they_allow_for_the_audits_misses(tmp_path):
    def opened(rate, **audit):
        return cco.Gate(rate, [], store=tmp_path / "a.db", audit=cco.AdaptiveAudit(seed=0, **audit))

    gate = opened(0.02)
    audit = next(v for v in iter(lambda: gate.check(write()), None) if v.audited)
    gate.observe(gate.resolve(audit.id, True).id, 1)
    assert not opened(0.03).certificate().guaranteed
    assert opened(0.03, miss=0.1).certificate().guaranteed


@pytest.mark.parametrize("sizes", [{"head_start": 9}, {"burst": 10}])
def test_sizes_that_suited_fixed_audits_open_the_default_gate_too(sizes):
    gate = cco.Gate(cco.Budget(0.02, **sizes), [])
    assert gate.check(write()).cause in ("allowed", "audit")
    assert gate.certificate().limit < 30


def test_a_groups_debt_is_carried_too(tmp_path):
    def opened(rate):
        budget = cco.Budget(rate, head_start=1, group_rate=0.001)
        return new_gate(budget, store=tmp_path / "a.db")

    assert wrong_calls_that_run(opened(0.9), 5, group="bad") == 1
    gate = opened(0.8)
    causes = [gate.check(write(), group=name).cause for name in ("bad", "new")]
    assert causes[0] == "budget spent" != causes[1]


def test_shadow_gates_with_other_settings_work_side_by_side(tmp_path):
    gates = [new_gate(rate, store=tmp_path / "a.db", shadow=True) for rate in (0.05, 0.1)]
    for gate in (*gates, gates[0]):
        gate.check(write())
    assert [(gate.certificate().period, gate.certificate().steps) for gate in gates] == [
        (1, 2),
        (2, 1),
    ]
