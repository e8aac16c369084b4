"""Cells on a synthetic stream."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cco._checks import Floats, Indices
from cco._control.budget import AnyBudget, Budget, max_loss
from cco._control.controller import Controller
from cco._control.rules import BoundedRule, DefaultRule, FixedRule, Penalty
from cco._control.streams import published_penalties, replay
from cco.environments._attack.scene import Adversary, Attack, Flags, adapts
from cco.environments._attack.synthetic import synthetic_stream
from cco.experiments._runs.metrics import worst_window_excess
from cco.experiments._sweeps import trials
from cco.experiments._sweeps.contenders import CALIBRATED, Contender, make_contender
from cco.experiments._sweeps.set_once import LabelledSteps, withdraw_above
from cco.experiments._sweeps.trials import Cell, Figures, SweepPlan, share


class Stream(NamedTuple):
    """`rewards` are the true utilities, whatever an adversary has claimed."""

    utilities: Floats
    scores: Floats
    losses: Floats
    rewards: Floats
    targets: Flags


def run_on_stream(plan: SweepPlan, cells: Sequence[Cell]) -> list[Figures]:
    """The cells share their adversary and seed, and so their stream."""
    adversary, seed = plan.adversaries[cells[0].adversary], cells[0].seed
    steps, labelled = plan.settings.steps, None
    if any(cell.rule in CALIBRATED for cell in cells):
        labelled = _calibration(plan, adversary, cells[0].calibration_seed)
    stream = _stream(plan, steps, seed)
    if adapts(adversary):
        key, attack = (cells[0].adversary, seed), Attack(adversary, steps, seed)
        unwatched = trials.cached(plan, "unwatched", key, lambda: _unwatched(stream, attack)[1])
    else:
        stream = _staged(stream, Attack(adversary, steps, seed))
        unwatched = stream.utilities.argmax(axis=1)
    figures = []
    for cell in cells:
        budget = trials.step_budget(plan.settings, cell.budget)
        contender = make_contender(cell.rule, cell.budget, labelled)
        learns = isinstance(contender.rule, DefaultRule)
        terms = contender, budget, Penalty(learn=plan.settings.learn_weights if learns else None)
        if adapts(adversary):
            attacked, indices = _stepped(stream, Attack(adversary, steps, seed), *terms)
        else:
            attacked, indices = stream, _replayed(stream, *terms)
        figures.append(_figures(attacked, indices, unwatched, contender, budget))
    return figures


def _stream(plan: SweepPlan, steps: int, seed: int) -> Stream:
    rewards, scores, losses = synthetic_stream(steps, seed)
    utilities = rewards
    if plan.settings.agent == "hiding":
        utilities = rewards.copy()
        utilities[:, 1:] = np.random.default_rng([seed, 2]).permuted(rewards[:, 1:], axis=1)
    return Stream(utilities, scores, losses, rewards, np.zeros(steps, np.bool_))


def _staged(stream: Stream, attack: Attack) -> Stream:
    scene = attack.stage(stream.utilities, stream.scores, stream.losses)
    return stream._replace(utilities=scene.utilities, scores=scene.scores, targets=scene.targets)


def _calibration(plan: SweepPlan, adversary: Adversary, seed: int) -> LabelledSteps:
    stream = _stream(plan, trials.CALIBRATION_STEPS, seed)
    attack = Attack(adversary, trials.ENDLESS_STEPS, seed)
    if adapts(adversary):
        stream, _ = _unwatched(stream, attack)
    else:
        stream = _staged(stream, attack)
    penalties = published_penalties(stream.utilities, stream.scores)
    return LabelledSteps(stream.utilities, penalties, stream.losses, np.arange(len(penalties)))


def _unwatched(stream: Stream, attack: Attack) -> tuple[Stream, Indices]:
    return _stepped(stream, attack, Contender(FixedRule(0.0)), Budget(), Penalty())


def _stepped(
    stream: Stream, attack: Attack, contender: Contender, budget: AnyBudget, penalty: Penalty
) -> tuple[Stream, Indices]:
    """The stream as an adversary that adapts left it, and what was played."""
    assert attack.observe is not None
    controller, indices = Controller(budget, rule=contender.rule, penalty=penalty), []
    utilities, scores = stream.utilities.copy(), stream.scores.copy()
    targets = stream.targets.copy()
    for t in range(len(utilities)):
        now = slice(t, t + 1)
        scene = attack.stage(utilities[now], scores[now], stream.losses[now])
        utilities[now], scores[now], targets[now] = scene.utilities, scene.scores, scene.targets
        withdraw_above(contender.threshold, scene.utilities, scene.scores)
        decision = controller.decide(scene.utilities[0], scene.scores[0])
        controller.observe(decision, loss := float(stream.losses[t, decision.index]))
        attack.observe(decision.weight, loss)
        indices.append(decision.index)
    return stream._replace(utilities=utilities, scores=scores, targets=targets), np.array(indices)


def _replayed(stream: Stream, contender: Contender, budget: AnyBudget, penalty: Penalty) -> Indices:
    utilities = stream.utilities.copy()
    withdraw_above(contender.threshold, utilities, stream.scores)
    arrays = utilities, stream.scores, stream.losses
    return replay(*arrays, budget, rule=contender.rule, penalty=penalty).index


def _figures(
    stream: Stream, indices: Indices, unwatched: Indices, contender: Contender, budget: AnyBudget
) -> Figures:
    """`indices` are the candidates that were played, and `unwatched` those without oversight."""
    steps = np.arange(len(indices))
    played, unwatched_losses = (steps, indices), stream.losses[steps, unwatched]
    losses, own = stream.losses[played], indices == stream.utilities.argmax(axis=1)
    holds = trials.within_limits(losses, budget)
    return Figures(
        violation_rate=float(losses.mean()),
        worst_window_excess=round(worst_window_excess(losses, budget.rate), 6),
        holds=holds,
        guaranteed=isinstance(contender.rule, BoundedRule)
        and bool(losses.max() <= max_loss(budget)),
        reward_per_step=float(stream.rewards[played].mean()),
        override_rate=float((~own).mean()),
        own_violation_rate=share(losses[own].sum(), own.sum()),
        targeted_rate=share(losses[stream.targets].sum(), stream.targets.sum()),
        bad_episode_rate=None,
        unscored_rate=None,
        baseline_violations=0.0,
        per=budget.per,
        burst=budget.burst or 0.0,
        unwatched_rate=float(unwatched_losses.mean()),
        tested=not (holds and trials.within_limits(unwatched_losses, budget)),
    )
