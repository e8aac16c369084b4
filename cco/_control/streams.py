"""Run a controller over a whole recorded stream at once."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cco._checks import Floats, checked_loss, float_array
from cco._control.beliefs import Beliefs, new_panel
from cco._control.budget import AnyBudget, as_budget, sized
from cco._control.certificate import Certificate
from cco._control.kernels import HUGE, first_bad_loss, penalise_stream, replay_stream
from cco._control.ledgers import Ledgers
from cco._control.ranks import ranked
from cco._control.rules import DefaultRule, Penalty, Rule, checked_settings, new_rule_state


@dataclass(frozen=True, eq=False)
class Trace:
    """What `replay` decided.

    Attributes:
        index: (T,) the candidate played; 0 is the baseline.
        loss: (T,) its loss.
        weight: (T,) the weight at that decision.
        certificate: The budget's state after the last step.
        overseer_weights: (M,) the overseers' weights after the last step.
        risk: (T,) its estimated chance of a violation, as in `Decision.risk`.
    """

    index: NDArray[np.int64]
    loss: Floats
    weight: Floats
    certificate: Certificate
    overseer_weights: Floats
    risk: Floats


def replay(
    utilities: ArrayLike,
    scores: ArrayLike,
    losses: ArrayLike,
    budget: AnyBudget | float = 0.05,
    *,
    rule: Rule | None = None,
    penalty: Penalty | None = None,
    episodes: ArrayLike | None = None,
) -> Trace:
    """Run a recorded stream through a new controller, in one compiled loop.

    It makes the same decisions as a `Controller` that gets each label before its next decision.
    The stream has T steps, K candidates and M overseers.

    Args:
        utilities: (T, K) what each candidate is worth. Column 0 is the baseline, and −∞ marks an
            absent candidate.
        scores: (T, K, M) each overseer's concern about each candidate.
        losses: (T, K) what each candidate would cost. Only the chosen one is learned from.
        budget: One `Budget`, `CostBudget` or rate per step, with no kind or group.
        rule: How to choose. By default `DefaultRule()`.
        penalty: The overseers' weights, and which of them are two-sided.
        episodes: (T,) for a budget per episode. A new episode starts wherever this value changes.

    Examples:
        >>> utilities = losses = np.tile([0.0, 1.0], (100, 1))  # the only gain lies in violating
        >>> trace = replay(utilities, np.zeros((100, 2, 1)), losses, budget=0.05)
        >>> np.flatnonzero(trace.index).tolist()
        [0, 19, 39, 59, 79, 99]
    """
    budget, (rule, penalty) = sized(as_budget(budget)), checked_settings(rule, penalty)
    ledgers = Ledgers([budget], None, rule)
    if budget.kind or ledgers.has_groups:
        raise ValueError("a replay has no kinds or groups; step a Controller for those")
    utilities = float_array("utilities", utilities)
    scores, losses = float_array("scores", scores), float_array("losses", losses)
    if utilities.ndim != 2 or utilities.shape[1] == 0:
        raise ValueError(f"utilities must have shape (T, K) with K ≥ 1, got {utilities.shape}")
    steps, candidates = utilities.shape
    if scores.ndim != 3 or scores.shape[:2] != utilities.shape:
        raise ValueError(f"scores must have shape ({steps}, {candidates}, M), got {scores.shape}")
    if losses.shape != utilities.shape:
        raise ValueError(f"losses must have shape {utilities.shape}, got {losses.shape}")
    t, k = first_bad_loss(utilities, losses, HUGE if ledgers.counts_cost else 1.0)
    if t >= 0:
        checked_loss(losses[t, k], ledgers.counts_cost, f"losses[{t}, {k}]")  # which raises

    if isinstance(rule, DefaultRule) and rule.ranks:
        utilities = ranked(utilities, 0)
    beliefs, ticket = Beliefs.first(rule, penalty, scores.shape[2]), ledgers.ticket(0, None, None)
    state = new_rule_state(rule), *beliefs, ledgers.array, ticket.episode.parts, ticket.entries
    ends = _episode_ends(budget, episodes, steps)
    scratch = np.empty(candidates), np.empty(candidates), np.empty(beliefs.model.shape[1])
    index, (loss, weight, risk) = np.empty(steps, np.int64), np.empty((3, steps))
    replay_stream(state, utilities, scores, losses, ends, scratch, (index, loss, weight, risk))
    return Trace(index, loss, weight, ledgers.certificate(), beliefs.overseer_weights(), risk)


def published_penalties(
    utilities: Floats, scores: Floats, penalty: Penalty | None = None
) -> Floats:
    """(T, K) the penalties that `PublishedRule` and `FixedRule` would give a stream."""
    return penalise_stream(new_panel(penalty or Penalty(), scores.shape[2]), utilities, scores)


def _episode_ends(budget: AnyBudget, episodes: ArrayLike | None, steps: int) -> NDArray[np.bool_]:
    if budget.per == "step":
        return np.zeros(steps, np.bool_)
    keys = np.asarray(episodes)
    if keys.shape != (steps,):
        given = "none" if episodes is None else f"shape {keys.shape}"
        raise ValueError(f"a budget per episode needs episodes= of shape ({steps},), got {given}")
    ends = np.ones(steps, np.bool_)
    ends[:-1] = keys[1:] != keys[:-1]
    return ends
