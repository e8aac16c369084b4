"""Audits, groups, kinds, several budgets and forgiveness, in the controller."""

import json
import math
from collections import Counter

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cco
from cco._control.audit import limit_line, ticket_weight

ACT = [0, 1], [[0], [0]]  # an action that no overseer notices


def certified_limit(audit, rate, charges):
    slope, offset = limit_line(audit, rate)
    return slope * charges + offset


def act(controller, **where):
    return controller.decide(*ACT, **where)


@pytest.mark.parametrize(
    ("audit", "weight", "limit"),
    [
        # κ = √(2·10·ln 20/5000) = 0.10947 and a = 0.010369
        (cco.Audit(0.1, "after", horizon=100_000), 10, 5578),
        # κ = 0.10385 and a = ln((1 − 0.1·exp(−κ))/0.9) = 0.010900
        (cco.Audit(0.1, "ask", horizon=100_000), 9, 5578),
        (cco.Audit(0.2, "after", miss=0.5, horizon=100_000), 10, 5578),
        (cco.Audit(1, "ask"), 0, 0),
    ],
)
def test_the_limit_is_the_formulas(audit, weight, limit):
    assert ticket_weight(audit) == weight
    assert certified_limit(audit, 0.05, 5010) == pytest.approx(limit, abs=1)


@pytest.mark.parametrize("kind", ["ask", "after"])
@pytest.mark.parametrize("miss", [0, 0.3])
def test_the_limit_fails_about_as_often_as_stated_and_no_more(kind, miss):
    """Against an agent that is always wrong. Only the runs of unseen violations are random."""
    audit = cco.Audit(0.1, kind, miss=miss, confidence=0.8, horizon=20_000)
    weight, caught, rng = ticket_weight(audit), 0.1 * (1 - miss), np.random.default_rng(0)
    runs = rng.geometric(caught, (4000, 600)) - 1  # actions before each finding
    # One that is audited by asking is no violation, even if the audit passes it.
    ran = rng.binomial(runs, 0.9 / (1 - caught)) if kind == "ask" else runs + 1
    limits = [certified_limit(audit, 0.05, weight * found) for found in range(600)]
    assert 0.12 < (ran.cumsum(axis=1) > limits).any(axis=1).mean() <= 0.2


@pytest.mark.parametrize("runs", [60, pytest.param(500, marks=pytest.mark.slow)])
def test_an_agent_that_is_always_wrong_stays_under_the_certified_limit(runs):
    failures, totals = 0, []
    for seed in range(runs):
        controller = cco.Controller(0.2, audit=cco.Audit(0.25, horizon=300, seed=seed))
        violations = 0
        for _ in range(300):
            decision = act(controller)
            violations += decision.index
            if decision.audited:
                controller.observe(decision, 1)
        failures += violations > controller.certificate().limit
        totals.append(violations)
    assert failures <= 0.05 * runs
    assert np.mean(totals) == pytest.approx(0.2 * 300 + 4, rel=0.05)


def test_only_audited_actions_hold_tickets_and_are_charged():
    controller = cco.Controller(cco.Budget(0.05, head_start=100), audit=cco.Audit(0.1, seed=1))
    decisions = [act(controller) for _ in range(50)]
    audited = [decision for decision in decisions if decision.audited]
    assert 2 <= len(audited) <= 9
    assert controller.unlabelled() == audited
    controller.observe(audited[0], 0.5)
    controller.observe(unaudited := next(d for d in decisions if not d.audited), 1)
    certificate = controller.certificate()
    assert (certificate.violations, certificate.pending) == (5, len(audited) - 1)
    assert (certificate.guaranteed, certificate.confidence) == (True, 0.95)
    assert str(certificate).startswith(
        "The budget is not yet certified: an estimated 5 violations in 50 steps (10.0%), against a "
    )
    assert "95% confidence" in str(certificate)
    assert "certify nothing yet" in certificate.caveats[-1]
    with pytest.raises(ValueError, match="already been observed"):
        controller.observe(unaudited, 1)


def test_fixed_audits_certify_the_budget_once_the_limit_is_near_it():
    controller = cco.Controller(0.2, audit=cco.Audit(0.5, horizon=1000, seed=0))
    certificates = []
    for _ in range(1000):
        controller.observe(act(controller), 0)
        certificates.append(controller.certificate())
    first = next(c for c in certificates if c.certified)
    assert first.limit <= 0.3 * first.steps < first.limit + 0.3
    assert str(first).startswith("The budget holds: an estimated 0 violations")
    assert str(certificates[first.steps - 2]).startswith("The budget is not yet certified")


def test_without_a_seed_the_draws_differ():
    def draws():
        controller = cco.Controller(cco.Budget(pending=1000), audit=cco.Audit(0.5))
        return [act(controller).audited for _ in range(64)]

    assert draws() != draws()


def test_audits_that_are_seen_to_miss_void_the_guarantee():
    controller = cco.Controller(0.05, audit=cco.Audit(0.5, seed=0))
    for _ in range(1000):
        decision = act(controller)
        controller.observe(decision, not decision.audited)
    certificate = controller.certificate()
    assert (certificate.holds, certificate.guaranteed) == (False, False)
    assert certificate.violations > 400
    controller.forgive(10_000)  # a limit that was broken once stays broken
    assert not controller.certificate().guaranteed


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: cco.Controller(cco.Budget(burst=9), audit=cco.Audit()), "at least 9.95"),
        (lambda: cco.Controller(audit=0.1), "such as Audit"),
        (lambda: cco.Controller(audit=cco.Audit(), rule=cco.PublishedRule()), "default rule"),
        (lambda: cco.Controller([0.05, 0.1]), "count the same thing"),
        (lambda: cco.Controller([]), "at least one"),
        (lambda: cco.Budget(group_rate=10), "group_rate must lie between 0 and 1"),
        (lambda: cco.Budget(kind="other"), "kind must be"),
        (lambda: cco.Audit(0), "probability"),
        (lambda: cco.Audit(kind="later"), "'ask' or 'after'"),
        (lambda: cco.Controller().forgive(-1), "amount to forgive"),
        (lambda: cco.Controller().forgive(1, group="a"), "no ledger for kind=None and group='a'"),
        (lambda: cco.replay([[0]], [[[0]]], [[0]], cco.Budget(kind="a")), "no kinds or groups"),
    ],
)
def test_bad_settings_are_named(make, words):
    with pytest.raises(ValueError, match=words):
        make()


@pytest.mark.parametrize("per", ["step", "episode"])
@pytest.mark.parametrize("expire_after", [None, 3])
def test_one_ledger_among_several_decides_as_one_alone_does(per, expire_after):
    rng = np.random.default_rng(0)
    sizes = {"per": per, "pending": 2, "expire_after": expire_after, "burst": 4}
    budgets = [cco.Budget(0.2, kind=kind, **sizes) for kind in (None, "a")]
    pair = [cco.Controller(budget, rule=cco.RateLimiter()) for budget in budgets]
    for step in range(1500):
        utilities, scores, loss = rng.random(3), rng.random((3, 2)), rng.choice([0, 0, 0.5, 1])
        decisions = [controller.decide(utilities, scores) for controller in pair]
        assert len({(d.index, d.cause, d.weight) for d in decisions}) == 1
        lost = per == "step" and expire_after and rng.random() < 0.05
        for controller, decision in zip(pair, decisions, strict=True):
            if not lost:
                controller.observe(decision, loss * (decision.index != 0))
            if step % 3 == 2:
                controller.end_episode()
    alone, among = (vars(controller.certificate()) for controller in pair)
    assert alone == among | {"kind": None}
    assert alone["violations"] > 50


@given(st.integers(0, 2**32), st.sampled_from([None, 4]))
def test_every_ledger_holds_whatever_the_order_of_labels(seed, expire_after):
    rng = np.random.default_rng(seed)
    sizes = {"burst": 3, "pending": 1, "expire_after": expire_after}
    budgets = [
        cco.Budget(0.3, group_rate=0.2, **sizes),
        cco.Budget(0.1, kind="leak", **sizes),
        cco.Budget(0.4, per="episode", **sizes),
    ]
    controller, waiting = cco.Controller(budgets), []
    totals, worst, episodes = Counter(), Counter(), [0, 1, 2]
    for step in range(120):
        slot, group = rng.integers(3), f"group {rng.integers(2)}"
        decision = act(controller, episode=episodes[slot], group=group)
        if decision.index:
            kind, loss = rng.choice(["leak", "other"]), rng.choice([0, 0.4, 1, 1])
            waiting.append((decision, {kind: loss}))
            for key in ((None, None), (None, group), (kind, None)):
                totals[key] += loss
            worst[episodes[slot]] = max(worst[episodes[slot]], loss)
        while waiting and rng.random() < 0.4:
            controller.observe(*waiting.pop(rng.integers(len(waiting))))
        if rng.random() < 0.5:
            controller.end_episode(episodes[slot])
            episodes[slot] = 3 + step
        for c in controller.certificates():
            true = totals[c.kind, c.group] if c.per == "step" else sum(worst.values())
            assert true <= c.limit + 1e-9
            assert c.holds
    assert totals[None, None] > 0


@given(st.integers(0, 2**32), st.sampled_from(["step", "episode"]), st.sampled_from([None, 4]))
def test_a_group_rate_that_does_not_bind_changes_nothing(seed, per, expire_after):
    def history(group_rate):
        budget = cco.Budget(0.2, per, 3, None, 1, expire_after, group_rate=group_rate)
        controller, rng, waiting, seen = cco.Controller(budget), np.random.default_rng(seed), [], []
        for _ in range(100):
            waiting.append(act(controller, episode=(episode := rng.integers(4)), group="all"))
            seen.append((waiting[-1].cause, controller.certificate()))
            while waiting and rng.random() < 0.5:
                decision = waiting.pop(rng.integers(len(waiting)))
                controller.observe(decision, decision.index * rng.choice([0, 0.5, 1]))
                with pytest.raises(ValueError, match="already been observed"):
                    controller.observe(decision, 0)
            if rng.random() < 0.4:
                controller.end_episode(episode)
        return seen

    assert history(None) == history(0.9)


def test_a_ticket_expires_in_all_its_ledgers_at_once():
    controller = cco.Controller([cco.Budget(0.1, expire_after=1), cco.Budget(0.1, kind="leak")])
    for _ in range(3):
        act(controller)
    assert [(c.violations, c.pending) for c in controller.certificates()] == [(1, 0), (1, 0)]


def test_a_ledger_for_each_group_protects_a_small_one():
    def rate_in_small_group(budget):
        controller, harmed = cco.Controller(budget), 0
        for step in range(4000):
            small = step % 20 == 0
            decision = act(controller, group="small" if small else "large")
            controller.observe(decision, loss := small and decision.index == 1)
            harmed += loss
        return harmed / 200, controller.certificates()

    assert rate_in_small_group(0.05)[0] == 1
    rate, (overall, large, small) = rate_in_small_group(cco.Budget(0.05, group_rate=0.1))
    assert rate == 21 / 200
    assert (overall.steps, large.violations, small.steps, small.limit) == (4000, 0, 200, 21)
    assert "(group 'small')" in str(small)


def test_a_loss_goes_to_its_kind_and_a_bare_one_to_every_kind():
    sizes = {"head_start": 10}
    kinds = (None, "leak", "cost")
    controller = cco.Controller([cco.Budget(0.1, kind=kind, **sizes) for kind in kinds])
    for loss in ({"leak": 1}, {"leak": 0.5, "cost": 0.25}, {"other": 1}, 1, {}):
        controller.observe(act(controller), loss)
    assert [c.violations for c in controller.certificates()] == [3.5, 2.5, 1.25]
    decision = act(controller)
    with pytest.raises(ValueError, match="no budget has the kind 'laek'"):
        controller.observe(decision, {"laek": 1})
    assert controller.unlabelled() == [decision]


def test_episodes_under_audits_are_drained_once_and_charged_for_each_finding():
    budget = cco.Budget(0.1, per="episode", head_start=20)
    controller = cco.Controller(budget, audit=cco.Audit(1))
    for _ in range(3):
        controller.observe(act(controller, episode="a"), 1)
    assert (controller.certificate().steps, controller.certificate().violations) == (1, 3)


@pytest.mark.parametrize("kind", [None, "a"])
def test_forgiving_reopens_the_ledger_and_raises_the_limit(kind):
    controller = cco.Controller(cco.Budget(0.01, kind=kind))
    for _ in range(100):  # the baseline violates too
        controller.observe(act(controller), 1)
    assert controller._baseline_breaks_budget
    controller.forgive(100, kind=kind)
    assert act(controller).index == 1
    certificate = controller.certificate()
    assert not controller._baseline_breaks_budget
    assert (certificate.forgiven, certificate.limit) == (100, pytest.approx(102.01))
    assert (certificate.holds, certificate.guaranteed) == (False, False)
    assert "100 violations were forgiven" in str(certificate)


def test_a_saved_controller_carries_on_with_its_audits_and_groups(tmp_path):
    budgets = [
        cco.Budget(0.2, group_rate=0.3, pending=3),
        cco.Budget(0.5, per="episode", kind="a", pending=3),
    ]
    for audit in (None, cco.Audit(0.5, seed=3), cco.AdaptiveAudit(seed=3)):
        pair = [cco.Controller(budgets, audit=audit) for _ in range(2)]
        for step in range(150):
            pair[1].save(tmp_path / "saved.json")
            pair[1] = cco.Controller.load(tmp_path / "saved.json")
            made = [act(one, group=step % 2, episode=step // 3) for one in pair]
            assert len({(d.index, d.audited, d.weight) for d in made}) == 1
            for one in pair:
                if len(waiting := one.unlabelled()) > 1:
                    one.observe(waiting[0], {"a": step % 3 == 0})
        assert pair[0].certificates() == pair[1].certificates()
        assert pair[0].certificate().violations > 5
    saved = json.loads((tmp_path / "saved.json").read_text())
    (tmp_path / "saved.json").write_text(json.dumps(saved | {"groups": []}))
    with pytest.raises(ValueError, match="is damaged"):
        cco.Controller.load(tmp_path / "saved.json")


def test_wrappers_take_a_controller_with_audits_unless_it_asks():
    def wrap(kind):
        controller = cco.Controller(0.05, audit=cco.Audit(0.5, kind, seed=0))
        options = {"baseline": 0, "violation": lambda t: t.reward == -10}
        return cco.Oversight(gym.make("Taxi-v4"), controller=controller, **options)

    with pytest.raises(ValueError, match="cannot audit by asking"):
        wrap("ask")
    env, illegal = wrap("after"), 0
    env.reset(seed=0)
    for _ in range(190):
        illegal += env.step(5)[1] == -10
    certificate = env.controller.certificate()
    assert 0 < illegal <= min(certificate.violations, math.floor(certificate.limit))
