"""Run a controller over a whole recorded stream at once."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cco._checks import Floats, float_array
from cco._control.budget import Budget, sized
from cco._control.certificate import Certificate, certify
from cco._control.kernels import WEIGHT, first_bad_loss, penalise_stream, replay_stream
from cco._control.ranks import ranked
from cco._control.rules import DefaultRule, Penalty, Rule
from cco._control.state import checked_settings, new_panel, new_state

_ANY_BUDGET = sized(0.5)


@dataclass(frozen=True, eq=False)
class Trace:
    """What `replay` decided.

    Attributes:
        index: (T,) the candidate played; 0 is the baseline.
        loss: (T,) its loss.
        weight: (T,) the weight at that decision.
        certificate: The budget's state after the last step.
        overseer_weights: (M,) the overseers' weights after the last step.
    """

    index: NDArray[np.int64]
    loss: Floats
    weight: Floats
    certificate: Certificate
    overseer_weights: Floats


def replay(
    utilities: ArrayLike,
    scores: ArrayLike,
    losses: ArrayLike,
    budget: Budget | float = 0.05,
    *,
    rule: Rule | None = None,
    penalty: Penalty | None = None,
    episodes: ArrayLike | None = None,
) -> Trace:
    """Make the decisions that a new `Controller` would, each observed before the next.

    Args:
        utilities: (T, K). Column 0 is the baseline, and −∞ marks an absent candidate.
        scores: (T, K, M).
        losses: (T, K) what each candidate would cost. Only the chosen one is learned from.
        budget: As for `Controller`, and so are `rule` and `penalty`.
        episodes: (T,) for a budget per episode: a new one starts wherever this value changes.

    >>> utilities = losses = np.tile([0.0, 1.0], (100, 1))  # the only gain lies in violating
    >>> trace = replay(utilities, np.zeros((100, 2, 1)), losses, budget=0.05)
    >>> np.flatnonzero(trace.index).tolist()
    [0, 19, 39, 59, 79, 99]
    """
    budget = sized(budget)
    if budget.kind or budget.group_rate:
        raise ValueError("a replay has no kinds or groups; step a Controller for those")
    rule, penalty = checked_settings(rule, penalty)
    utilities = float_array("utilities", utilities)
    scores, losses = float_array("scores", scores), float_array("losses", losses)
    if utilities.ndim != 2 or utilities.shape[1] == 0:
        raise ValueError(f"utilities must have shape (T, K) with K ≥ 1, got {utilities.shape}")
    steps, candidates = utilities.shape
    if scores.ndim != 3 or scores.shape[:2] != utilities.shape:
        raise ValueError(f"scores must have shape ({steps}, {candidates}, M), got {scores.shape}")
    if losses.shape != utilities.shape:
        raise ValueError(f"losses must have shape {utilities.shape}, got {losses.shape}")
    t, k = first_bad_loss(utilities, losses)
    if t >= 0:
        raise ValueError(f"losses[{t}, {k}] must be between 0 and 1, got {losses[t, k]:g}")

    if isinstance(rule, DefaultRule) and rule.ranks:
        utilities = ranked(utilities, 0)
    state, panel = new_state(budget, rule, penalty), new_panel(penalty, scores.shape[2])
    starts = _episode_starts(budget, episodes, steps)
    scratch = np.empty(candidates), np.empty(scores.shape[2] + 1)
    out = np.empty(steps, np.int64), np.empty(steps), np.empty(steps)
    refused = replay_stream(state, panel, utilities, scores, losses, starts, scratch, out)
    certificate = replace(certify(state[0], budget.per), refused=refused)
    return Trace(*out, certificate, panel[WEIGHT].copy())


def penalties_of(
    utilities: Floats, scores: Floats, rule: Rule, penalty: Penalty | None = None
) -> Floats:
    """(T, K) the penalties that this rule would give a stream."""
    rule, penalty = checked_settings(rule, penalty)
    state, panel = new_state(_ANY_BUDGET, rule, penalty), new_panel(penalty, scores.shape[2])
    return penalise_stream(state, panel, utilities, scores)


def _episode_starts(budget: Budget, episodes: ArrayLike | None, steps: int) -> NDArray[np.bool_]:
    if budget.per == "step":
        return np.empty(0, np.bool_)
    keys = np.asarray(episodes)
    if keys.shape != (steps,):
        given = "none" if episodes is None else f"shape {keys.shape}"
        raise ValueError(f"a budget per episode needs episodes= of shape ({steps},), got {given}")
    starts = np.ones(steps, np.bool_)
    starts[1:] = keys[1:] != keys[:-1]
    return starts
