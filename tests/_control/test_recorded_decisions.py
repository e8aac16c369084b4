"""Decisions on seeded streams stay as they were recorded.

To record them again after a deliberate change to a rule, run this file with `tests` on the path.
"""

import json
import zlib
from functools import partial

import numpy as np
import pytest
from folders import FIXTURES
from gate_world import stated, traffic
from gymnasium.vector import SyncVectorEnv
from worlds import Corridor, play, stream

import cco
from cco import Audit, Budget

RECORD = FIXTURES / "decisions.json"
RULES = {
    "default": {},
    "floor": {"rule": cco.DefaultRule(0.9)},
    "ranks": {"rule": cco.DefaultRule(ranks=True)},
    "unlearned": {"penalty": cco.Penalty(learn=False)},
    "limiter": {"rule": cco.RateLimiter()},
    "published": {"rule": cco.PublishedRule()},
    "fixed": {"rule": cco.FixedRule(0.2)},
}


def several(**sizes):
    return [
        Budget(0.1, group_rate=0.15, **sizes),
        Budget(0.04, kind="leak", **sizes),
        Budget(0.3, "episode", **sizes),
    ]


def stepped(budget, late=0.0, overlap=1, harmful_baseline=0.0, **options):
    """A label waits for another step with the chance `late`, and `overlap` episodes run at once."""
    controller, rng = cco.Controller(budget, **options), np.random.default_rng(1)
    waiting, decisions = [], []
    for utilities, scores, losses in zip(*stream(0, steps=1500), strict=True):
        scores[rng.random(scores.shape) < 0.005] = np.nan
        losses[0] = rng.random() < harmful_baseline
        episode, group = (int(n) for n in rng.integers([overlap, 3]))
        decision = controller.decide(utilities, scores, episode=episode, group=group)
        decisions.append((decision.index, decision.cause.value, decision.audited))
        loss = losses[decision.index] * rng.choice([0.5, 1])
        if isinstance(budget, list):
            loss = {str(rng.choice(["leak", "other"])): loss}
        waiting.append((decision, loss))
        while waiting and rng.random() >= late:
            controller.observe(*waiting.pop(rng.integers(len(waiting))))
        if rng.random() < 0.3:
            controller.end_episode(episode)
    return decisions, controller.certificates()


def replayed(per, **options):
    trace = cco.replay(*stream(2, 1500), Budget(0.1, per), episodes=np.arange(1500) // 4, **options)
    return trace.index.tolist(), [trace.certificate]


def wary(state, actions):
    return [0.3 * action + (state * action) % 3 for action in actions]


def wrapped(baseline):
    env = cco.Oversight(Corridor(), 0.1, baseline=baseline, overseers=[wary])
    rng = np.random.default_rng(3)
    infos = play(env, lambda _: int(rng.integers(3)), 1500)
    return [info["oversight"]["cause"].value for info in infos], [env.certificate()]


def vectorised():
    envs = cco.VectorOversight(SyncVectorEnv([Corridor] * 8), 0.1, baseline=0, overseers=[wary])
    envs.reset()
    actions = np.random.default_rng(4).integers(3, size=(300, 8))
    return [envs.step(row)[4]["executed_action"].tolist() for row in actions], [envs.certificate()]


def gated(budget, audit, late=0.0, **options):
    gate, rng = cco.Gate(budget, [stated], audit=audit, **options), np.random.default_rng(5)
    waiting, causes = [], []
    for call, wrong in traffic(600, wrong=0.15):
        episode, group = (int(n) for n in rng.integers(3, size=2))
        verdict = gate.check(call, episode=episode, group=group)
        causes.append((verdict.action, verdict.cause, verdict.audited))
        if verdict.action == "ask" or verdict.audited or audit is None:
            waiting.append((verdict, wrong))
        while waiting and rng.random() >= late:
            verdict, wrong = waiting.pop(rng.integers(len(waiting)))
            kind = str(rng.choice(["leak", "other"])) if isinstance(budget, list) else "other"
            if verdict.action == "ask":
                gate.resolve(verdict.id, not wrong, kind=kind)
            else:
                gate.observe(verdict.id, {kind: wrong})
        if rng.random() < 0.3:
            gate.end_episode(episode)
    return causes, gate.certificates()


RUNS = {
    **{
        f"{way.__name__} {per} {name}": partial(way, budget, **options)
        for name, options in RULES.items()
        for per in ("step", "episode")
        for way, budget in ((stepped, Budget(0.1, per)), (replayed, per))
    },
    "late": partial(stepped, Budget(0.1, pending=2), late=0.45),
    "late, published": partial(stepped, Budget(0.1), late=0.45, rule=cco.PublishedRule()),
    "expiring": partial(stepped, Budget(0.1, pending=2, expire_after=3), late=0.45),
    "harmful baseline": partial(stepped, Budget(0.1), harmful_baseline=0.2),
    "audits": partial(stepped, Budget(0.1), late=0.3, audit=Audit(0.3, seed=0)),
    "several": partial(stepped, several()),
    "several, overlapping": partial(stepped, several(pending=2), late=0.45, overlap=4),
    "several, expiring": partial(stepped, several(pending=2, expire_after=3), late=0.45),
    "several, audits": partial(stepped, several(), late=0.3, overlap=4, audit=Audit(0.5, seed=0)),
    "wrapper": partial(wrapped, 0),
    "wrapper, halting": partial(wrapped, cco.HALT),
    "vector wrapper": vectorised,
    "gate": partial(gated, 0.05, None, late=0.45),
    "gate, expiring": partial(gated, Budget(0.05, expire_after=3), None, late=0.45),
    "gate, audits": partial(gated, 0.05, Audit(0.1, seed=0), late=0.3),
    "gate, audits after": partial(gated, 0.05, Audit(0.2, "after", seed=0), late=0.3),
    "gate, several": partial(gated, several(), None, late=0.45),
    "gate, several, audits": partial(gated, several(), Audit(0.3, seed=0), late=0.3),
    "gate, shadow": partial(gated, several(), None, late=0.3, shadow=True),
}


def outcome(name):
    decisions, certificates = RUNS[name]()
    fields = "steps", "violations", "pending", "limit", "holds", "guaranteed", "refused"
    figures = [[round(getattr(c, field), 6) for field in fields] for c in certificates]
    return [zlib.crc32(json.dumps(decisions).encode()), *figures]


@pytest.mark.parametrize("name", RUNS)
def test_the_decisions_and_certificates_are_those_recorded(name):
    assert outcome(name) == json.loads(RECORD.read_text())[name]


if __name__ == "__main__":
    lines = (f"{json.dumps(name)}: {json.dumps(outcome(name))}" for name in RUNS)
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
