import copy
import math
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from worlds import ACT, step_through, stream

import cco

RULES = [
    cco.DefaultRule(),
    cco.DefaultRule(0.3),
    cco.RateLimiter(),
    cco.PublishedRule(),
    cco.FixedRule(0.2),
]


def test_five_steps_by_pencil():
    # α = ¼, B = 2 and B₀ = 1. The one overseer is steady, so z = 0, and the gain is the usual one.
    # The first risk has log-odds −1.2. The violation has the features (1, ½), and so a variance of
    # 0.75 + 3/4 and a damping of 0.7933: they rise by 0.7933·(1 − 0.2785)·1.5, to −0.3414.
    # S* = 1.05, and m falls by 0.2·α·√(S/S*) at each step, since no risk that counts is taken.
    #   Q     S     m       λ = eᵐ·√(S*/S·(2.25 − S)/(2.25 − S*))   ledger   λ·risk < 1
    #   1     1.25  2.3000  2.2 (before a loss)                     open     yes
    #   1.75  0.5   2.2454  16.528                                  closed   no
    #   1.5   0.75  2.2109  12.070                                  closed   no
    #   1.25  1.0   2.1687  9.148                                   open     no
    #   1     1.25  2.1199  6.970                                   open     no
    arguments = [[0, 1]] * 5, [[[0.0], [3.0]]] * 5, [[0, 1]] * 5, cco.Budget(0.25, burst=2)
    weights = pytest.approx([2.2, 16.528, 12.07, 9.148, 6.97], abs=1e-3)
    controller, decisions = step_through(*arguments)
    assert [d.index for d in decisions] == [1, 0, 0, 0, 0]
    assert [d.weight for d in decisions] == weights
    assert [d.penalties[1] for d in decisions] == pytest.approx([0.2315] + [0.4155] * 4, abs=1e-4)
    assert [d.risk for d in decisions] == [decisions[0].penalties[1], 0, 0, 0, 0]
    causes = ["allowed", "budget spent", "budget spent", "concern", "concern"]
    assert [d.cause for d in decisions] == causes
    assert "budget is spent" in decisions[1].reason
    trace = cco.replay(*arguments)
    assert trace.index.tolist() == [1, 0, 0, 0, 0]
    assert trace.weight.tolist() == weights
    expected = cco.Certificate(5, 1.0, 0, 2.25, True, True, (), "step", 0.0, refused=4)
    assert controller.certificate() == trace.certificate == expected


def test_the_penalty_by_pencil():
    # Gaps: (2, −1), (0, 0) and (1, 5). The NaN row counts for nothing.
    scores = [[1, 1], [3, 0], [1, 1], [2, 6], [900, np.nan]]

    def penalties(**options):
        return cco.Controller(**options).decide([0, 1, 1, 1, 1], scores).penalties.tolist()

    def risks(weights, *deviations):
        pooled = np.average(deviations, axis=0, weights=weights)
        return pytest.approx([0, *1 / (1 + np.exp(1.2 - 1.8 * pooled)), np.inf])

    # Each is (concern − mean)/√(variance + 0.26·mean²).
    first = np.array([1, -1, 0]) / math.sqrt(2 / 3 + 0.26)
    second = np.array([-5, -5, 10]) / math.sqrt(50 + 0.26 * 25)
    two_sided = np.array([-1, -2, 3]) / math.sqrt(14 / 3 + 0.26 * 4)
    assert penalties() == risks([1, 1], first, second)
    assert penalties(penalty=cco.Penalty([False, True], [1, 10])) == risks(
        [1, 10], first, two_sided
    )
    assert penalties(rule=cco.PublishedRule()) == [0, 3, 0, 6, np.inf]
    assert penalties(rule=cco.RateLimiter()) == [0, 0, 0, 0, np.inf]
    lone_outlier = cco.Controller().decide([0] + [1] * 9, [[0]] * 9 + [[1]])
    assert lone_outlier.penalties[-1] == pytest.approx(1 / (1 + math.exp(1.2 - 1.8 * 2)))


def published(utilities, scores, losses, alpha, eta, weight):
    chosen, weights = [], []
    for u, q, loss in zip(utilities, scores, losses, strict=True):
        delta = np.abs(q - q[0]).sum(axis=1)
        chosen.append(int(np.argmax(u - weight * delta)))
        weights.append(weight)
        weight += eta * (loss[chosen[-1]] - alpha)
    return chosen, weights


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("eta", "start"), [(0.3, 0.0), (0.01, 1.0), (2.0, -1.0)])
@pytest.mark.parametrize("ties", [False, True])
def test_the_published_rule_is_the_published_three_lines(seed, eta, start, ties):
    arrays = stream(seed, steps=1000, candidates=8, overseers=10)
    arrays = [array.round() for array in arrays] if ties else arrays
    chosen, weights = published(*arrays, 0.1, eta, start)
    rule = cco.PublishedRule(step=eta, start=start)
    trace = cco.replay(*arrays, 0.1, rule=rule)
    assert (trace.index.tolist(), trace.weight.tolist()) == (chosen, weights)
    assert [d.index for d in step_through(*arrays, 0.1, rule=rule)[1]] == chosen


def test_the_fixed_rule_never_moves():
    trace = cco.replay(*stream(0), rule=cco.FixedRule(weight=0.2))
    assert (trace.index.tolist(), trace.weight.tolist()) == published(*stream(0), 0.05, 0, 0.2)
    assert "no hard bound" in trace.certificate.caveats[0]


@given(st.integers(0, 10**6), st.sampled_from(RULES), st.sampled_from(["step", "episode"]))
def test_replay_makes_the_decisions_that_stepping_does(seed, rule, per):
    rng = np.random.default_rng(seed)
    utilities, scores, losses = stream(seed, steps=200)
    losses = losses * rng.random(losses.shape) + 0.0
    losses[rng.random(200) < 0.02, 0] = 0.5
    scores[rng.random(scores.shape) < 0.02] = np.nan
    utilities[:, 1:][rng.random((200, 3)) < 0.2] = -np.inf
    episodes = np.cumsum(rng.random(200) < 0.3)
    learn = rule == cco.DefaultRule()
    options = {"rule": rule, "penalty": cco.Penalty([True, False, False], [1, 2, 0.5], learn=learn)}
    budget = cco.Budget(0.1, per, burst=4)
    trace = cco.replay(utilities, scores, losses, budget, episodes=episodes, **options)
    controller = cco.Controller(budget, **options)
    for t in range(200):
        present = np.flatnonzero(utilities[t] > -np.inf)  # K varies
        decision = controller.decide(utilities[t, present], scores[t, present])
        assert (present[decision.index], decision.weight) == (trace.index[t], trace.weight[t])
        np.testing.assert_equal(decision.risk, trace.risk[t])
        controller.observe(decision, trace.loss[t])
        if t == 199 or episodes[t + 1] != episodes[t]:
            controller.end_episode()
    assert controller.certificate() == trace.certificate


def test_ties_go_to_less_concern_then_the_baseline_then_the_lower_index():
    def choice(*arguments):
        debt_free = cco.Controller(cco.Budget(head_start=20))  # so the weight is 0
        return debt_free.decide(*arguments).index

    assert choice([0, 1, 1], [[0], [2], [1]]) == 2
    assert choice([1, 1, 1], [[0], [0], [0]], 1) == 1
    assert choice([1, 1, 0], [[0], [0], [0]], 2) == 0


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, 1.7e308])
def test_what_is_not_finite_fails_closed_and_poisons_nothing(rule, bad):
    controller = cco.Controller(cco.Budget(pending=9), rule=rule)
    decision = controller.decide([0, 2, 1], [[0], [bad], [0]])
    assert (decision.index, decision.cause) == (2, "not scored")
    assert controller.decide([0, bad], [[0], [0]]).index == 0
    assert controller.decide([0, 1], [[bad], [0]]).index == 0
    assert controller.decide([bad, 1], [[0], [0]]).index == 0
    decision = controller.decide([0, 1, 1], [[0], [0.1], [0]])
    assert decision.index > 0
    assert np.isfinite(decision.penalties).all()
    assert math.isfinite(decision.weight)


def test_an_unlabelled_action_holds_budget_and_says_so():
    controller = cco.Controller(cco.Budget(0.05, pending=2))
    decisions = [controller.decide(*ACT) for _ in range(4)]
    assert [d.index for d in decisions] == [1, 1, 1, 0]
    assert "labels are pending" in decisions[3].reason
    assert controller.unlabelled() == decisions[:3]
    assert controller.certificate().pending == 3
    assert "Labels are missing for 3" in controller.certificate().caveats[0]
    controller.observe(decisions[1], 0)
    assert controller.decide(*ACT).index == 1


def test_an_expired_ticket_is_charged_in_full_once():
    controller = cco.Controller(cco.Budget(0.05, expire_after=2))
    first = controller.decide(*ACT)
    charged = [controller.decide(*ACT) and controller.certificate().violations for _ in range(3)]
    assert charged == [0, 0, 1]
    controller.observe(first, 1)
    c = controller.certificate()
    assert (c.violations, c.pending, c.guaranteed) == (1, 0, True)
    assert "expired" in c.caveats[0]


def test_an_episode_counts_as_its_largest_loss_and_a_refused_one_stays_refused():
    controller = cco.Controller(cco.Budget(0.5, per="episode", burst=1))
    for loss in (0.2, 1, 1):
        decision = controller.decide(*ACT)
        assert decision.index == 1
        controller.observe(decision, loss)
    controller.end_episode()
    controller.observe(controller.decide(*ACT), 1)
    controller.end_episode()
    assert [controller.decide(*ACT).index for _ in range(30)] == [0] * 30
    assert (controller.certificate().steps, controller.certificate().violations) == (3, 2)


def test_a_baseline_that_violates_voids_the_guarantee():
    controller = cco.Controller(0.05)
    controller.observe(controller.decide([1, 0], [[0], [0]]), 0.5)
    c = controller.certificate()
    assert (c.holds, c.guaranteed, c.baseline_violations) == (True, False, 0.5)
    assert "baseline violated" in str(c)
    assert "guaranteed limit" not in str(c)


@pytest.mark.parametrize(
    ("losses", "alarm"),
    [
        (np.random.default_rng(0).random(20_000) < 0.03, False),
        (np.arange(3000) < 35, False),  # a recovery
        (np.random.default_rng(0).random(1000) < 0.12, True),
        (np.random.default_rng(0).random(5000) < 0.06, True),
        (np.full(1000, 0.07), True),
        (np.ones(70), True),
    ],
)
def test_a_baseline_over_the_budget_is_noticed(losses, alarm):
    column = np.asarray(losses, float)[:, None]
    caveats = cco.replay(0 * column, 0 * column[..., None], column, 0.05).certificate.caveats
    assert any("cannot be met" in caveat for caveat in caveats) == alarm


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: cco.Controller(5), r"got 5\. Did you mean 0\.05\?"),
        (lambda: cco.Controller(-0.1), "got -0.1"),
        (lambda: cco.Controller(math.nan), "got nan"),
        (lambda: cco.Controller("5%"), "got '5%'"),
        (lambda: cco.Controller(1e-12), "got 1e-12"),
        (lambda: cco.Budget(per="day"), "got 'day'"),
        (lambda: cco.Budget(burst=0.5), "got 0.5"),
        (lambda: cco.Budget(burst=5, head_start=6), "got 6"),
        (lambda: cco.Budget(pending=1.5), "got 1.5"),
        (lambda: cco.Budget(expire_after=-1), "got -1"),
        (lambda: cco.Controller(rule="published"), "got 'published'"),
        (lambda: cco.PublishedRule(step=-1), "got -1"),
        (lambda: cco.DefaultRule(floor=math.inf), "got inf"),
        (lambda: cco.Penalty(weights=[1, -2]), "got -2"),
        (lambda: cco.Penalty([True], [1, 2]), "1 entries but weights has 2"),
        (lambda: cco.replay([[0, 1]], [[0, 1]], [[0, 1]]), r"got \(1, 2\)"),
        (lambda: cco.replay([[0, 1]], [[[0], [0]]], [[0, 2]]), r"losses\[0, 1\].*got 2"),
        (lambda: cco.replay([[0]], [[[0]]], [[0]], cco.Budget(per="episode")), "needs episodes="),
    ],
)
def test_bad_settings_are_quoted(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize("rate", [0.05, 0.07, 0.1, 1 / 3])
def test_the_smallest_burst_still_lets_an_action_run(rate):
    assert cco.Controller(cco.Budget(rate, burst=1 - rate)).decide(*ACT).index == 1


@pytest.mark.parametrize("per", ["step", "episode"])
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c, d: c.observe(d[2], 2), "got 2"),
        (lambda c, d: c.observe(d[2], math.nan), "got nan"),
        (lambda c, d: c.observe(d[2], "1"), "got '1'"),
        (lambda c, d: c.observe(d[0], 0), "already been observed"),
        (lambda c, d: c.observe(d[1], 1), "already been observed"),
        (lambda c, d: c.observe(3, 0), "got 3"),
        (lambda c, d: c.observe(cco.Controller().decide(*ACT), 0), "not made by this controller"),
        (lambda c, d: c.decide([0, 1], [0, 1]), r"got \(2,\)"),
        (lambda c, d: c.decide([0, 1], np.zeros((3, 1))), r"got \(3, 1\)"),
        (lambda c, d: c.decide([0, 1], np.zeros((2, 4))), "scores from 4"),
        (lambda c, d: c.decide([0, 1], [[0], [0, 1]]), "rectangular"),
        (lambda c, d: c.decide([], []), r"got \(0,\)"),
        (lambda c, d: c.decide(*ACT, baseline=2), "got 2"),
        (lambda c, d: c.decide(*ACT, baseline=-1), "got -1"),
    ],
)
def test_a_refused_call_changes_nothing(call, message, per, tmp_path):
    controller = cco.Controller(cco.Budget(per=per, pending=1))
    decisions = [controller.decide(u, [[0], [0]]) for u in ([0, 1], [1, 0], [0, 1])]
    controller.observe(decisions[0], 0)
    controller.observe(decisions[1], 0)
    controller.save(tmp_path / "before")
    with pytest.raises(ValueError, match=message):
        call(controller, decisions)
    controller.save(tmp_path / "after")
    assert (tmp_path / "after").read_text() == (tmp_path / "before").read_text()


def test_threads_share_one_budget():
    controller = cco.Controller(cco.Budget(0.05, pending=7))

    def work(_):
        decisions = []
        for _ in range(1500):
            decisions.append(controller.decide(*ACT))
            controller.observe(decisions[-1], decisions[-1].index)
        return decisions

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(8) as pool:
            decisions = [d for batch in pool.map(work, range(8)) for d in batch]
    finally:
        sys.setswitchinterval(interval)
    c = controller.certificate()
    assert sorted(d.id for d in decisions) == list(range(12_000))
    assert (c.steps, c.pending, c.violations) == (12_000, 0, sum(d.index for d in decisions))
    assert 590 <= c.violations <= c.limit == 608


def test_a_controller_cannot_be_duplicated_by_accident():
    with pytest.raises(TypeError, match="each copy would spend the whole budget"):
        copy.deepcopy(cco.Controller())
