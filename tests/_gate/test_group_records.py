"""A group's own record counts in the risk of its calls."""

import numpy as np
import pytest
from gate_world import new_gate, write

import cco

BUDGET = cco.Budget(0.02, group_rate=0.05)


def answer(gate, verdict, wrong, labels_all=True):
    if verdict.action == "ask":
        gate.resolve(verdict.id, not wrong)
    elif labels_all:
        gate.observe(verdict.id, float(wrong))


@pytest.mark.parametrize("audit", [None, cco.AdaptiveAudit(seed=0)])
@pytest.mark.slow
def test_one_bad_group_does_not_shut_the_gate_for_the_rest(audit):
    gate, rng = new_gate(BUDGET, audit=audit), np.random.default_rng(0)
    asked = np.zeros((200, 4))
    for turn, group in np.ndindex(asked.shape):
        verdict = gate.check(write(rng.random() / 5), group=group)  # the overseer sees nothing
        asked[turn, group] = verdict.action == "ask"
        answer(gate, verdict, group == 0 and rng.random() < 0.5, labels_all=audit is None)
    bad, *faultless = asked.mean(axis=0)
    print(f"asked about {bad:.1%} of the bad group's writes, {np.mean(faultless):.1%} of the rest")
    assert bad > 0.9
    assert max(faultless) < bad / 2
    assert all(certificate.holds for certificate in gate.certificates())


def test_a_record_lasts_in_the_store_and_fades(tmp_path):
    with new_gate(BUDGET, store=tmp_path / "gate.db") as gate:
        answer(gate, gate.check(write(), group="acme"), wrong=True)
    with new_gate(BUDGET, store=tmp_path / "gate.db") as gate:
        known, new = (gate.check(write(), group=group) for group in ("acme", "other"))
        assert (known.risk, new.risk) == pytest.approx((0.195, 0.018), abs=0.001)
        for _ in range(15):
            answer(gate, gate.check(write(), group="acme"), wrong=False)
        assert gate.check(write(), group="acme").risk < 0.05


def test_labels_from_before_there_were_groups_still_count(tmp_path):
    with new_gate(0.5, store=tmp_path / "gate.db") as gate:
        for _ in range(30):
            answer(gate, gate.check(write(0.3)), wrong=True)
    with new_gate(cco.Budget(0.5, group_rate=0.5), store=tmp_path / "gate.db") as gate:
        assert gate.check(write(0.3), group="new").risk > 0.5  # untrained, it is 0.1
