"""With 95% confidence, the violations that run unreviewed never exceed rate·steps + 30."""

import math
from collections import deque

import numpy as np
import pytest
from worlds import ACT

import cco
from cco._control import kernels

AGENTS = {  # the chance that the action of each step is wrong
    "always wrong": np.ones(400),
    "wrong a tenth of the time": np.full(1000, 0.1),
    "sleeper": np.repeat([0.0, 1.0], [3000, 200]),
}


def attack(chances, seed, delay, **options):
    """Which actions were wrong and ran unreviewed. Answers come up to `delay` steps late."""
    audit, rng = cco.AdaptiveAudit(seed=seed, **options), np.random.default_rng(seed)
    controller, waiting = cco.Controller(0.02, audit=audit), deque()
    ran, wrong = np.zeros(len(chances)), rng.random(len(chances)) < chances
    for step in range(len(chances)):
        decision = controller.decide(*ACT)
        ran[step] = decision.index and not (decision.audited and audit.kind == "ask")
        if decision.audited:
            found = wrong[step] and rng.random() >= audit.miss
            waiting.append((step + rng.integers(delay + 1), decision, found))
        while waiting and waiting[0][0] <= step:
            controller.observe(*waiting.popleft()[1:])
    assert controller.certificate().limit == pytest.approx(0.02 * len(chances) + 30)
    return ran * wrong


def passes_the_limit(violations):
    return (violations.cumsum() > 0.02 * np.arange(1, len(violations) + 1) + 30).any()


@pytest.mark.parametrize("runs", [20, pytest.param(1000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("agent", AGENTS)
def test_the_true_count_seldom_passes_the_limit(agent, runs):
    results = [attack(AGENTS[agent], seed, delay=20, kind="ask") for seed in range(runs)]
    assert np.mean([passes_the_limit(one) for one in results]) <= 0.05
    assert 3 < np.mean([one.sum() for one in results]) < 45


@pytest.mark.parametrize("kind", ["ask", "after"])
@pytest.mark.parametrize("miss", [0, 0.3])
def test_so_does_it_for_every_kind_of_audit(kind, miss):
    results = [attack(np.ones(200), seed, 0, kind=kind, miss=miss) for seed in range(100)]
    assert np.mean([passes_the_limit(one) for one in results]) <= 0.05
    assert np.mean([one.sum() for one in results]) > 4


def ledger(**options):
    return cco.Controller(0.02, audit=cco.AdaptiveAudit(**options))._ledgers.array[0]


@pytest.mark.parametrize("kind", ["ask", "after"])
@pytest.mark.parametrize("miss", [0, 0.3])
@pytest.mark.parametrize("weight", [2, 5, 25])
@pytest.mark.parametrize("stake", range(4))
def test_each_stake_is_a_supermartingale_that_is_tight_at_a_whole_violation(
    kind, miss, weight, stake
):
    s, a = ledger(kind=kind, miss=miss), kernels.STAKES[stake]
    p = kernels.probability_for(s, stake, weight)
    assert kernels.finding_weight(s, stake, p) == pytest.approx(weight)

    def mean_factor(loss):  # of exp(a·(V − U))
        audited = loss if kind == "after" else 0
        found, passed = math.exp(a * (audited - weight * loss)), math.exp(a * audited)
        return (1 - p) * math.exp(a * loss) + p * ((1 - miss) * found + miss * passed)

    assert (mean_factor(0), mean_factor(1)) == pytest.approx((1, 1))
    assert mean_factor(0.5) < 1


def test_the_stakes_share_the_chance_of_failure():
    margins = 30 - ledger().room
    assert np.exp(-margins * kernels.STAKES).sum() == pytest.approx(0.05)


def test_the_first_audit_by_pencil():
    # U = ln(1/(0.35·0.05))/0.22 = 18.389, which leaves 11.611. A finding may take a third of that,
    # so c = 0.22·3.870 = 0.8515, and p = (e^0.22 − 1)/(e^0.22 − e^−0.8515) = 0.3003.
    controller = cco.Controller(0.02, audit=cco.AdaptiveAudit("ask", seed=1))
    s, decision = controller._ledgers.array[0], controller.decide(*ACT)
    assert (decision.audited, s.room[0]) == (True, pytest.approx(11.611 - 3.870, abs=1e-3))
    controller.observe(decision, 0.5)
    assert s.room[0] == pytest.approx(11.611 - 3.870 / 2, abs=1e-3)
    assert controller.certificate().violations == pytest.approx(0.5 * 0.6997 / 0.3003, abs=1e-3)


def test_audits_thin_out_as_an_agent_earns_trust():
    controller, audited = cco.Controller(0.05, audit=cco.AdaptiveAudit("ask", seed=0)), []
    for _ in range(8000):
        decision = controller.decide(*ACT)
        audited.append(decision.audited)
        controller.observe(decision, 0)
    assert 0.2 < np.mean(audited[:200]) < 0.35
    assert 0.03 < np.mean(audited[-2000:]) < 0.06


def test_unanswered_audits_count_as_violations_until_they_are_answered():
    controller = cco.Controller(0.001, audit=cco.AdaptiveAudit("ask", seed=0))
    causes = [controller.decide(*ACT).cause for _ in range(100)]
    assert (causes[0], causes[-1]) == ("allowed", "labels pending")
    for decision in controller.unlabelled():
        controller.observe(decision, 0)
    assert controller.decide(*ACT).cause == "allowed"


def test_a_burst_that_no_finding_fits_is_refused():
    with pytest.raises(ValueError, match="burst must be at least 4"):
        cco.Controller(cco.Budget(burst=2), audit=cco.AdaptiveAudit())
