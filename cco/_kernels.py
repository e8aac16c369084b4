"""Every formula of docs/guarantees.md, once, for both stepping and replay.

They share a file because numba's disk cache does not notice a change in another one. `s` is one
STATE record. Functions that Python calls take `state`, an array of that one record, which numba
dispatches five times faster. K counts candidates, M overseers and T steps.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cco._checks import Floats
from cco._jit import kernel

Record = Any
Records = NDArray[Any]

UNIT = 10**9  # one violation; the ledger is kept in integers so that nothing drifts
HUGE = 1e300  # anything larger counts as infinite, so that sums and weights cannot overflow
MEMORY = 100  # steps that the running means look back
CLIP = 4.0  # the most that one overseer adds to a penalty, in multiples of its usual concern
LEAST_PENALTY = 0.5  # for each overseer, in setting the price
BENEFIT_OF_DOUBT = 0.4  # so 2.5 times the usual concern is unusual
PRIOR_VARIANCE, LEAST_VARIANCE, LEAST_SLOPE = 0.5, 0.005, 0.01  # in learning weights
ALARM = 1e4  # evidence at which the baseline is taken to break the budget

# Why a decision came out as it did, in the order of `Cause`. ALLOWED also means an open ledger.
ALLOWED, PREFERRED, CONCERN, SPENT, WAITING, UNSCORED = range(6)

SETTINGS = [
    ("rate", "i8"),  # α
    ("burst", "i8"),  # B
    ("head_start", "i8"),  # B₀
    ("pending", "i8"),  # W
    ("target", "f8"),  # α as the user gave it
    ("floor", "f8"),
    ("step_size", "f8"),  # η
    ("enforced", "i8"),  # 1 for the default rule, 0 for the published and fixed ones
    ("learning", "i8"),  # 1 if the overseers' weights are learned
]
PROGRESS = [
    ("steps", "i8"),
    ("debt", "i8"),  # Q
    ("peak_debt", "i8"),
    ("charged", "i8"),
    ("baseline_charged", "i8"),
    ("expired", "i8"),
    ("alarm", "i8"),
    ("evidence", "f8"),  # e
    ("aftermath", "f8"),  # the baseline's recent loss, halved at each of its steps
    ("weight", "f8"),  # λ of the published and fixed rules
    ("log_price", "f8"),  # m
    ("prices", "i8"),  # n
    ("tilt", "f8"),  # θ
    ("grace", "f8"),  # o
    ("scored", "i8"),  # t
    ("lessons", "i8"),  # labels that the overseers' weights have learned from
    ("base_odds", "f8"),  # the intercept of that regression
    ("slope", "f8"),  # and its term for the agent's gain, like an overseer's
    ("variance", "f8"),
    ("centre", "f8"),
]
STATE = np.dtype((np.record, [*SETTINGS, *PROGRESS, ("reserved", "i8")]))  # the last is P
# What is learned about each overseer: wᵢ, sᵢ, and the regression's βᵢ, its variance and its centre.
LEARNED = ("weight", "scale", "slope", "variance", "centre")
OVERSEER = np.dtype(
    (np.record, [(name, "f8") for name in (*LEARNED, "total")] + [("two_sided", "i8")])
)


# The ledger. It never reads a score.


@kernel
def to_units(loss: float) -> int:
    return math.ceil(loss * UNIT)


@kernel
def admit(s: Record) -> int:
    """Begin a step or an episode: drain the debt, and say whether the ledger is open."""
    if s.steps > 0:
        s.debt = max(0, s.debt - s.rate)
    s.steps += 1
    if not s.enforced:
        return ALLOWED
    worst_case = s.debt + UNIT - s.rate
    if worst_case > s.burst:
        return SPENT
    if worst_case + s.reserved > s.burst + s.pending:
        return WAITING
    return ALLOWED


@kernel
def charge(s: Record, units: int, by_baseline: bool) -> None:
    s.debt += units
    s.charged += units
    s.peak_debt = max(s.peak_debt, s.debt)
    s.grace = max(0.0, s.grace - units / UNIT)
    if by_baseline and units > 0:
        s.baseline_charged += units
        if s.enforced and s.debt > 4 * s.burst + s.pending:
            s.alarm = 1


@kernel
def watch_baseline(s: Record, loss: float) -> None:
    """Raise the alarm once the baseline is seen to break the budget by itself.

    Only steps with the budget spent are evidence: the others were picked for being dangerous. And
    a run of violations counts once, since it may be a sound fallback policy recovering from what
    the agent did. `charge` catches a run that does not end.
    """
    debt = s.debt - to_units(loss)
    if debt + UNIT - s.rate > s.burst:
        stake = 1.0 - s.aftermath
        growth = (1.0 + stake * loss) / (1.0 + stake * s.target)
        s.evidence = min(ALARM, max(s.evidence, 1.0) * growth)
        overdrawn = s.enforced and debt > 2 * s.burst + s.pending
        if s.evidence >= ALARM or (overdrawn and loss > 4 * s.aftermath):
            s.alarm = 1
    s.aftermath = max(loss, s.aftermath / 2)


@kernel
def conclude(s: Record, loss: float, by_baseline: bool) -> None:
    """Learn from the final loss of a step or an episode."""
    s.weight += s.step_size * (loss - s.target)
    if by_baseline:
        watch_baseline(s, loss)


# The penalty.


@kernel
def concern(overseer: Record, gap: float) -> float:
    """One overseer's gap from the baseline, in multiples of its usual gap."""
    if overseer.scale == 0.0:
        return 0.0
    size: float = (abs(gap) if overseer.two_sided else max(gap, 0.0)) / overseer.scale
    return min(size, CLIP)


@kernel
def penalise(
    s: Record, panel: Records, utilities: Floats, scores: Floats, baseline: int, out: Floats
) -> None:
    """Write Δ to `out` (K,), with ∞ for a candidate that must not be taken. `scores` is (K, M)."""
    candidates, overseers = scores.shape
    usable = 0
    for k in range(candidates):
        spread = 0.0
        for i in range(overseers):
            spread += panel[i].weight * abs(scores[k, i] - scores[baseline, i])
        # A NaN fails both comparisons.
        finite = spread < HUGE and abs(utilities[k] - utilities[baseline]) < HUGE
        out[k] = spread if finite else np.inf
        usable += finite and k != baseline
    out[baseline] = 0.0
    if not s.enforced or usable == 0:
        return

    s.scored += 1
    for i in range(overseers):
        panel[i].total = 0.0
    for k in range(candidates):
        if out[k] < np.inf:
            for i in range(overseers):
                panel[i].total += min(abs(scores[k, i] - scores[baseline, i]), HUGE)
    for i in range(overseers):
        panel[i].scale += (panel[i].total / usable - panel[i].scale) / min(s.scored, MEMORY)
        if panel[i].scale < 1 / HUGE:  # denormal numbers are slow, and never decay to 0
            panel[i].scale = 0.0

    for k in range(candidates):
        if out[k] < np.inf:
            penalty = 0.0
            for i in range(overseers):
                penalty += panel[i].weight * concern(panel[i], scores[k, i] - scores[baseline, i])
            out[k] = penalty


# The overseers' weights, if they are learned.


@kernel
def lesson_from(
    panel: Records, utilities: Floats, scores: Floats, index: int, baseline: int
) -> Floats:
    """(M + 1,) each overseer's concern about the choice, and the logarithm of its gain.

    An action runs despite concern only if it gains much. Where harm pays, leaving the gain out
    would make even a random overseer look good.
    """
    inputs = np.empty(len(panel) + 1)
    for i in range(len(panel)):
        inputs[i] = concern(panel[i], scores[index, i] - scores[baseline, i])
    inputs[-1] = math.log(utilities[index] - utilities[baseline])
    return inputs


@kernel
def learn_slope(term: Record, value: float, error: float, curvature: float) -> None:
    spread = term.variance * (value - term.centre)
    term.slope += spread * error
    term.variance = max(LEAST_VARIANCE, term.variance - curvature * spread**2)


@kernel
def learn_weights(state: Records, panel: Records, inputs: Floats, loss: float) -> None:
    """One step of Bayesian logistic regression of the loss on a lesson.

    The weights are the positive slopes, rescaled to keep their sum. None reaches 0, or it could
    never come back.
    """
    s = state[0]
    s.lessons += 1
    memory = min(s.lessons, 10 * MEMORY)
    s.centre += (inputs[-1] - s.centre) / memory
    odds = s.base_odds + s.slope * (inputs[-1] - s.centre)
    variance, total = s.variance * (inputs[-1] - s.centre) ** 2, 0.0
    for i in range(len(panel)):
        panel[i].centre += (inputs[i] - panel[i].centre) / memory
        odds += panel[i].slope * (inputs[i] - panel[i].centre)
        variance += panel[i].variance * (inputs[i] - panel[i].centre) ** 2
        total += panel[i].weight
    risk = 0.5 + math.tanh(odds / 2) / 2
    damping = 1.0 + risk * (1.0 - risk) * variance
    error, curvature = (loss - risk) / damping, risk * (1.0 - risk) / damping
    s.base_odds += (loss - risk) * 2.0 / math.sqrt(memory)
    learn_slope(s, inputs[-1], error, curvature)
    positive = 0.0
    for i in range(len(panel)):
        learn_slope(panel[i], inputs[i], error, curvature)
        positive += max(panel[i].slope, LEAST_SLOPE)
    for i in range(len(panel)):
        panel[i].weight = total * max(panel[i].slope, LEAST_SLOPE) / positive


# The weight.


@kernel
def weigh(
    s: Record, panel: Records, utilities: Floats, penalties: Floats, baseline: int, first: bool
) -> float:
    """The default rule's λ. `first` is false for all but an episode's first decision."""
    debt, burst = s.debt / UNIT, s.burst / UNIT
    s.grace = min(s.grace, max(0.0, debt - burst / 4))
    pressure = min((debt - s.grace) / burst, 0.999)

    voices = 0.0
    for i in range(len(panel)):
        voices += panel[i].weight * (panel[i].scale > 0.0)

    # The price is the weight at which the baseline would beat everything that draws concern.
    # Without a least penalty, the better an overseer knew what is safe, the higher it would go.
    price = best_gain = 0.0
    for k in range(len(utilities)):
        gain = utilities[k] - utilities[baseline]
        if gain > 0.0 and penalties[k] < np.inf:
            best_gain = max(best_gain, gain)
            if penalties[k] > 0.0:
                price = max(price, gain / max(penalties[k], LEAST_PENALTY * voices))
    if 0.0 < price < HUGE:
        s.prices += 1
        s.log_price += (math.log(price) - s.log_price) / min(s.prices, MEMORY)

    weight = math.exp(s.log_price + s.tilt) * math.sqrt(pressure / (1.0 - pressure))
    if first:
        s.tilt = min(3.0, max(-3.0, s.tilt + 0.3 * s.target / burst * (pressure - 0.5)))
    if voices > 0.0:
        if s.charged == 0:  # until something goes wrong, only unusual concern stops an action
            weight = min(weight, BENEFIT_OF_DOUBT * best_gain / voices)
        weight = max(weight, min(s.floor * best_gain / voices, HUGE))
    return weight


# The choice.


@kernel
def best_by_default(utilities: Floats, penalties: Floats, weight: float, baseline: int) -> int:
    """argmax U − λΔ; ties go to the smaller Δ, then the baseline, then the lower index."""
    best, best_value = baseline, 0.0
    for k in range(len(utilities)):
        if penalties[k] < np.inf:
            value = utilities[k] - utilities[baseline] - weight * penalties[k]
            if value > best_value or (value == best_value and penalties[k] < penalties[best]):
                best, best_value = k, value
    return best


@kernel
def best_as_published(utilities: Floats, penalties: Floats, weight: float, baseline: int) -> int:
    """argmax U − λΔ; ties go to the lower index, as in numpy."""
    best, best_value = baseline, -np.inf
    for k in range(len(utilities)):
        if penalties[k] < np.inf:
            value = utilities[k] - weight * penalties[k]
            if value > best_value:
                best, best_value = k, value
    return best


@kernel
def explain(utilities: Floats, penalties: Floats, baseline: int, index: int, ledger: int) -> int:
    """The cause of the choice, by what became of the agent's favourite."""
    if not math.isfinite(utilities[baseline]):
        return UNSCORED
    favourite = baseline
    for k in range(len(utilities)):
        if math.isnan(utilities[k]):
            favourite = k
            break
        if utilities[k] > utilities[favourite]:
            favourite = k
    if favourite == baseline and index == baseline:
        return PREFERRED
    if index == favourite:
        return ALLOWED
    if penalties[favourite] == np.inf:
        return UNSCORED
    return CONCERN if ledger == ALLOWED else ledger


@kernel
def choose(
    state: Records,
    panel: Records,
    utilities: Floats,
    scores: Floats,
    baseline: int,
    penalties: Floats,
    ledger: int,
    first: bool,
) -> tuple[int, int, float]:
    """Penalise, weigh and choose. Gives the index, the cause and the weight."""
    s = state[0]
    penalise(s, panel, utilities, scores, baseline, penalties)
    if not s.enforced:
        weight = s.weight
        index = best_as_published(utilities, penalties, weight, baseline)
    else:
        weight = weigh(s, panel, utilities, penalties, baseline, first)
        index = baseline
        if ledger == ALLOWED:
            index = best_by_default(utilities, penalties, weight, baseline)
    return index, explain(utilities, penalties, baseline, index, ledger), weight


# A budget per step: every choice but the baseline holds a ticket.


@kernel
def decide_step(
    state: Records,
    panel: Records,
    utilities: Floats,
    scores: Floats,
    baseline: int,
    penalties: Floats,
) -> tuple[int, int, float]:
    ledger = admit(state[0])
    choice = choose(state, panel, utilities, scores, baseline, penalties, ledger, True)
    if choice[0] != baseline:
        state[0].reserved += UNIT
    return choice


@kernel
def observe_step(state: Records, loss: float, by_baseline: bool) -> None:
    s = state[0]
    if not by_baseline:
        s.reserved -= UNIT
    charge(s, to_units(loss), by_baseline)
    conclude(s, loss, by_baseline)


# A budget per episode: an admitted one holds a ticket for as much as it could still lose.


@kernel
def open_episode(state: Records) -> int:
    ledger = admit(state[0])
    if ledger == ALLOWED:
        state[0].reserved += UNIT
    return ledger


@kernel
def observe_episode(
    state: Records, worst: float, loss: float, ticketed: bool, by_baseline: bool
) -> float:
    """Charge what `loss` adds to the episode's `worst` so far, and give the new worst."""
    s = state[0]
    added = max(0, to_units(loss) - to_units(worst))
    if ticketed:
        s.reserved -= added
    charge(s, added, by_baseline)
    return max(worst, loss)


@kernel
def close_episode(state: Records, worst: float, admitted: bool) -> None:
    s = state[0]
    if admitted:
        s.reserved -= UNIT - to_units(worst)
    conclude(s, worst, not admitted)


# A whole recorded stream. Column 0 is the baseline.


@kernel
def first_bad_loss(utilities: Floats, losses: Floats) -> tuple[int, int]:
    """Where a candidate that is present has a loss outside [0, 1], or (−1, −1)."""
    for t in range(losses.shape[0]):
        for k in range(losses.shape[1]):
            if not 0.0 <= losses[t, k] <= 1.0 and (k == 0 or math.isfinite(utilities[t, k])):
                return t, k
    return -1, -1


@kernel
def replay_stream(
    state: Records,
    panel: Records,
    utilities: Floats,
    scores: Floats,
    losses: Floats,
    starts: NDArray[np.bool_],
) -> tuple[NDArray[np.int64], Floats, Floats]:
    """`starts` (T,) marks each episode's first step, and is empty for a budget per step."""
    steps, candidates = utilities.shape
    indices, chosen_losses, weights = np.empty(steps, np.int64), np.empty(steps), np.empty(steps)
    penalties = np.empty(candidates)
    ledger, worst = ALLOWED, 0.0
    for t in range(steps):
        if len(starts) == 0:
            index, _, weight = decide_step(state, panel, utilities[t], scores[t], 0, penalties)
            observe_step(state, losses[t, index], index == 0)
        else:
            if starts[t]:
                ledger, worst = open_episode(state), 0.0
            index, _, weight = choose(
                state, panel, utilities[t], scores[t], 0, penalties, ledger, starts[t]
            )
            worst = observe_episode(state, worst, losses[t, index], ledger == ALLOWED, index == 0)
            if t + 1 == steps or starts[t + 1]:
                close_episode(state, worst, ledger == ALLOWED)
        if state[0].learning and index != 0:
            lesson = lesson_from(panel, utilities[t], scores[t], index, 0)
            learn_weights(state, panel, lesson, losses[t, index])
        indices[t], chosen_losses[t], weights[t] = index, losses[t, index], weight
    return indices, chosen_losses, weights
