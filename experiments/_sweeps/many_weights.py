"""The published rule under many settings at once, with a setting in each SIMD lane.

At one step all settings face the same lines U − λΔ, and the choice changes with λ at only a few
turning points. Those are found once, and each setting then needs a few comparisons.
"""

from typing import NamedTuple

import numpy as np

from cco._checks import Floats, Indices
from cco._jit import inlined, kernel

_TILE = 256  # settings that go through the stream together, and so stay in the nearest cache
# Where each quantity starts in one array, whose parts the compiler thus knows not to overlap.
_WEIGHT, _STEP, _RATE, _LOSS, _REWARD, _OWN, _OWN_LOSS, _AIMED, _PEAK, _WINDOW, _WORST, _END = (
    range(0, 12 * _TILE, _TILE)
)


class Totals(NamedTuple):
    """What one setting came to over a stream."""

    violations: float
    reward: float
    own_steps: float  # on which the agent's first choice ran
    own_violations: float
    targeted_violations: float
    peak_excess: float  # over budget, counted from the start
    worst_window_excess: float


def replay_settings(
    utilities: Floats,
    penalties: Floats,
    losses: Floats,
    rewards: Floats,
    targets: Floats,
    settings: Floats,
) -> list[Totals]:
    """What `replay` comes to, up to rounding, under (N, 3) settings: first weight, step and rate.

    The stream's arrays are (T, K), but for `targets` (T,). A step of 0 is the fixed rule.
    """
    turns, winners, counts = _turning_points(utilities, penalties)
    own = (winners == utilities.argmax(axis=1)[:, None]).astype(np.float64)
    loss, reward = (np.take_along_axis(values, winners, axis=1) for values in (losses, rewards))
    most = (0,) * max(utilities.shape[1], 4)  # the compiler knows a tuple's length, and unrolls
    totals = _replay((turns, loss, reward, own), counts, targets, settings, most)
    return [Totals(*row) for row in totals.tolist()]


@kernel
def _turning_points(utilities: Floats, penalties: Floats) -> tuple[Floats, Indices, Indices]:
    """At each step, `winners[j]` is played once λ exceeds `turns[j]`, for j below `counts`."""
    steps, candidates = utilities.shape
    turns = np.full((steps, max(candidates, 4)), np.inf)
    winners, counts = np.zeros(turns.shape, np.int64), np.zeros(steps, np.int64)
    for t in range(steps):
        u, d, current = utilities[t], penalties[t], 0
        for k in range(candidates):  # as λ falls without end, the largest penalty wins
            if d[current] < d[k] < np.inf or (d[k] == d[current] and u[k] > u[current]):
                current = k
        while current >= 0:
            winners[t, counts[t]], following, soonest = current, -1, np.inf
            counts[t] += 1
            for k in range(candidates):
                if d[k] < d[current]:
                    turn = (u[current] - u[k]) / (d[current] - d[k])
                    if k < current and turn <= soonest:  # a tie goes to the lower index
                        turn = np.nextafter(turn, -np.inf)
                    if turn < soonest:
                        following, soonest = k, turn
            if following >= 0:
                turns[t, counts[t]] = soonest
            current = following
    return turns, winners, counts


@kernel
def _replay(
    stream: tuple[Floats, ...],
    counts: Indices,
    targets: Floats,
    settings: Floats,
    most: tuple[int, ...],
) -> Floats:
    totals = np.empty((len(settings), 7))
    for start in range(0, len(settings), _TILE):
        count, lane = min(_TILE, len(settings) - start), np.zeros(_END)
        for s in range(count):
            lane[_WEIGHT + s], lane[_STEP + s], lane[_RATE + s] = settings[start + s]
        for t in range(len(counts)):
            if counts[t] <= 4:
                _step(stream, t, targets[t], lane, count, (0, 0, 0, 0))
            else:
                _step(stream, t, targets[t], lane, count, most)
        for total, at in enumerate((_LOSS, _REWARD, _OWN, _OWN_LOSS, _AIMED, _PEAK, _WORST)):
            for s in range(count):
                totals[start + s, total] = lane[at + s]
    return totals


@inlined
def _step(
    stream: tuple[Floats, ...],
    t: int,
    aimed: float,
    lane: Floats,
    count: int,
    winners: tuple[int, ...],
) -> None:
    turns, losses, rewards, owns = stream
    for s in range(count):
        weight, loss, reward, own = lane[_WEIGHT + s], losses[t, 0], rewards[t, 0], owns[t, 0]
        for j in range(1, len(winners)):
            past = weight > turns[t, j]
            loss, reward = _pick(past, losses[t, j], loss), _pick(past, rewards[t, j], reward)
            own = _pick(past, owns[t, j], own)
        over = loss - lane[_RATE + s]
        lane[_WEIGHT + s] = weight + lane[_STEP + s] * over
        lane[_LOSS + s] += loss
        lane[_REWARD + s] += reward
        lane[_OWN + s] += own
        lane[_OWN_LOSS + s] += own * loss
        lane[_AIMED + s] += aimed * loss
        excess, window = lane[_LOSS + s] - lane[_RATE + s] * (t + 1), lane[_WINDOW + s] + over
        lane[_PEAK + s] = _pick(excess > lane[_PEAK + s], excess, lane[_PEAK + s])
        lane[_WORST + s] = _pick(window > lane[_WORST + s], window, lane[_WORST + s])
        lane[_WINDOW + s] = _pick(window > 0.0, window, 0.0)


@inlined
def _pick(condition: bool, one: float, other: float) -> float:
    """Both are read before the choice, so that no branch stands in the way of SIMD."""
    return one if condition else other
