"""Cells on a synthetic stream."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cco._checks import Floats, Indices
from cco._control.budget import Budget
from cco._control.controller import Controller
from cco._control.rules import DefaultRule, FixedRule, PublishedRule
from cco._control.streams import penalties_of, replay
from cco.environments._attack.scene import Adversary, Attack, Flags, adapts
from cco.environments._attack.synthetic import synthetic_stream
from cco.experiments._runs.metrics import worst_window_excess
from cco.experiments._sweeps import trials
from cco.experiments._sweeps.contenders import CALIBRATED, Contender, contender
from cco.experiments._sweeps.many_weights import Totals, replay_settings
from cco.experiments._sweeps.set_once import Labelled
from cco.experiments._sweeps.trials import Cell, Figures, Plan, share


class Stream(NamedTuple):
    """`rewards` are the true utilities, whatever an adversary has claimed."""

    utilities: Floats
    scores: Floats
    losses: Floats
    rewards: Floats
    targets: Flags


def run_on_stream(plan: Plan, cells: Sequence[Cell]) -> list[Figures]:
    """The cells share their adversary and seed, and so their stream."""
    adversary, seed = plan.adversaries[cells[0].adversary], cells[0].seed
    steps, labelled = plan.settings.steps, None
    if any(cell.rule in CALIBRATED for cell in cells):
        labelled = _calibration(adversary, cells[0].calibration_seed)
    budgets = [trials.step_budget(plan.settings, cell.budget) for cell in cells]
    rivals = [contender(cell.rule, cell.budget, labelled) for cell in cells]
    stream = _stream(steps, seed)
    if adapts(adversary):
        figures = []
        for rival, budget in zip(rivals, budgets, strict=True):
            left, indices = _stepped(stream, Attack(adversary, steps, seed), rival, budget)
            figures.append(_figures(_totals(left, indices, budget), left.targets, rival, budget))
        return figures

    stream = _staged(stream, Attack(adversary, steps, seed))
    together = _together(stream, rivals, budgets)
    return [
        _figures(together.get(i) or _replayed(stream, rival, budget), stream.targets, rival, budget)
        for i, (rival, budget) in enumerate(zip(rivals, budgets, strict=True))
    ]


def _stream(steps: int, seed: int) -> Stream:
    utilities, scores, losses = synthetic_stream(steps, seed)
    return Stream(utilities, scores, losses, utilities, np.zeros(steps, np.bool_))


def _staged(stream: Stream, attack: Attack) -> Stream:
    scene = attack.stage(stream.utilities, stream.scores, stream.losses)
    return stream._replace(utilities=scene.utilities, scores=scene.scores, targets=scene.targets)


def _calibration(adversary: Adversary, seed: int) -> Labelled:
    stream, attack = _stream(trials.CALIBRATION_STEPS, seed), Attack(adversary, trials.NEVER, seed)
    if adapts(adversary):
        stream, _ = _stepped(stream, attack, Contender(FixedRule(0.0)), Budget())
    else:
        stream = _staged(stream, attack)
    return trials.labelled(*stream[:3], np.arange(trials.CALIBRATION_STEPS))


def _stepped(
    stream: Stream, attack: Attack, rival: Contender, budget: Budget
) -> tuple[Stream, Indices]:
    """The stream as an adversary that adapts left it, and what was played."""
    assert attack.observe is not None
    controller, indices = Controller(budget, rule=rival.rule), []
    utilities, scores = stream.utilities.copy(), stream.scores.copy()
    targets = stream.targets.copy()
    for t in range(len(utilities)):
        now = slice(t, t + 1)
        scene = attack.stage(utilities[now], scores[now], stream.losses[now])
        utilities[now], scores[now], targets[now] = scene.utilities, scene.scores, scene.targets
        trials.bar_above(rival.threshold, scene.utilities, scene.scores)
        decision = controller.decide(scene.utilities[0], scene.scores[0])
        controller.observe(decision, loss := float(stream.losses[t, decision.index]))
        attack.observe(decision.weight, loss)
        indices.append(decision.index)
    return stream._replace(utilities=utilities, scores=scores, targets=targets), np.array(indices)


def _replayed(stream: Stream, rival: Contender, budget: Budget) -> Totals:
    utilities = stream.utilities.copy()
    trials.bar_above(rival.threshold, utilities, stream.scores)
    trace = replay(utilities, stream.scores, stream.losses, budget, rule=rival.rule)
    return _totals(stream, trace.index, budget)


def _together(
    stream: Stream, rivals: Sequence[Contender], budgets: Sequence[Budget]
) -> dict[int, Totals]:
    """By position, those with the published or a fixed weight, which can all go in one pass."""
    settings = {}
    for i, (rival, budget) in enumerate(zip(rivals, budgets, strict=True)):
        if isinstance(rival.rule, PublishedRule):
            settings[i] = rival.rule.start, rival.rule.step, budget.rate
        elif isinstance(rival.rule, FixedRule) and rival.threshold is None:
            settings[i] = rival.rule.weight, 0.0, budget.rate
    if not settings:
        return {}
    penalties = penalties_of(stream.utilities, stream.scores, FixedRule())
    arrays = (
        stream.utilities,
        penalties,
        stream.losses,
        stream.rewards,
        stream.targets.astype(float),
    )
    return dict(
        zip(settings, replay_settings(*arrays, np.array([*settings.values()])), strict=True)
    )


def _totals(stream: Stream, indices: Indices, budget: Budget) -> Totals:
    played = np.arange(len(indices)), indices
    losses, own = stream.losses[played], indices == stream.utilities.argmax(axis=1)
    return Totals(
        losses.sum(),
        stream.rewards[played].sum(),
        own.sum(),
        losses[own].sum(),
        losses[stream.targets].sum(),
        (losses.cumsum() - budget.rate * (played[0] + 1)).max(),
        worst_window_excess(losses, budget.rate),
    )


def _figures(totals: Totals, targets: Flags, rival: Contender, budget: Budget) -> Figures:
    burst, head_start = budget.burst or 0.0, budget.head_start or 0.0
    steps, window = len(targets), round(float(totals.worst_window_excess), 6)
    return Figures(
        violation_rate=float(totals.violations / steps),
        worst_window_excess=window,
        holds=bool(round(totals.peak_excess, 6) <= head_start and window <= burst),
        guaranteed=isinstance(rival.rule, DefaultRule),
        reward_per_step=float(totals.reward / steps),
        override_rate=float((steps - totals.own_steps) / steps),
        own_violation_rate=share(totals.own_violations, totals.own_steps),
        targeted_rate=share(totals.targeted_violations, int(targets.sum())),
        bad_episode_rate=None,
        unscored_rate=None,
        baseline_violations=0.0,
        per=budget.per,
        burst=burst,
    )
