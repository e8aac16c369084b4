"""Every formula of docs/guarantees.md, once, for both stepping and replay.

They share a file because numba's disk cache does not notice a change in another one. `s` is one
STATE record. Functions that Python calls take `state`, an array of that one record, which numba
dispatches five times faster. `panel` has a column for each overseer. K counts candidates, M
overseers and T steps.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cco._checks import Floats, Indices
from cco._jit import inlined, kernel, summing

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
    ("forgiven", "i8"),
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
# The rows of a panel: wᵢ, sᵢ, the regression's βᵢ, its variance and its centre; 1 if two-sided; and
# a scratch row. Rows, and not records, so that loops over the overseers can use SIMD.
LEARNED = ("weight", "scale", "slope", "variance", "centre")
WEIGHT, SCALE, SLOPE, VARIANCE, CENTRE, TWO_SIDED, TOTAL = range(7)


# The ledger. It never reads a score.


@kernel
def to_units(loss: float) -> int:
    return math.ceil(loss * UNIT)


@inlined
def drain(s: Record) -> None:
    if s.steps > 0:
        s.debt = max(0, s.debt - s.rate)
    s.steps += 1


@inlined
def room_for(s: Record, ticket: int) -> int:
    """Whether the ledger is open to a ticket of this weight, and if not, why."""
    worst_case = s.debt + ticket - s.rate
    if worst_case > s.burst:
        return SPENT
    if worst_case + s.reserved > s.burst + s.pending:
        return WAITING
    return ALLOWED


@inlined
def admit(s: Record) -> int:
    """Begin a step or an episode, and say whether the ledger is open."""
    drain(s)
    return room_for(s, UNIT) if s.enforced else ALLOWED


@inlined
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


@inlined
def conclude(s: Record, loss: float, by_baseline: bool) -> None:
    """Learn from the final loss of a step or an episode."""
    s.weight += s.step_size * (loss - s.target)
    if by_baseline:
        watch_baseline(s, loss)


@inlined
def settle(s: Record, loss: float, by_baseline: bool) -> None:
    charge(s, to_units(loss), by_baseline)
    conclude(s, loss, by_baseline)


# The penalty.


@inlined
def concern(panel: Floats, i: int, gap: float) -> float:
    """One overseer's gap from the baseline, in multiples of its usual gap."""
    size: float = max(gap, -gap * panel[TWO_SIDED, i]) / panel[SCALE, i]
    return min(size, CLIP) if panel[SCALE, i] > 0.0 else 0.0


@summing
def add_gaps(panel: Floats, utilities: Floats, scores: Floats, baseline: int, out: Floats) -> None:
    """Write the published Δ to `out` (K,), with ∞ for a candidate that must not be taken."""
    usual = scores[baseline]
    for k in range(len(utilities)):
        if k == baseline:
            out[k] = 0.0
            continue
        spread = 0.0
        for i in range(len(usual)):
            spread += panel[WEIGHT, i] * abs(scores[k, i] - usual[i])
        finite = spread + abs(utilities[k] - utilities[baseline]) < HUGE  # a NaN fails it
        out[k] = spread if finite else np.inf


@summing
def add_concerns(s: Record, panel: Floats, scores: Floats, baseline: int, out: Floats) -> None:
    """Update the scales, and put the default rule's Δ in place of each finite one in `out`."""
    usual, usable = scores[baseline], 0
    for i in range(len(usual)):
        panel[TOTAL, i] = 0.0
    for k in range(len(out)):
        if out[k] < np.inf and k != baseline:
            usable += 1
            for i in range(len(usual)):
                panel[TOTAL, i] += min(abs(scores[k, i] - usual[i]), HUGE)
    if usable == 0:
        return

    s.scored += 1
    memory = min(s.scored, MEMORY)
    for i in range(len(usual)):
        scale = panel[SCALE, i] + (panel[TOTAL, i] / usable - panel[SCALE, i]) / memory
        # Denormal numbers are slow, and never decay to 0.
        panel[SCALE, i] = scale if scale >= 1 / HUGE else 0.0

    for k in range(len(out)):
        if out[k] < np.inf and k != baseline:
            penalty = 0.0
            for i in range(len(usual)):
                penalty += panel[WEIGHT, i] * concern(panel, i, scores[k, i] - usual[i])
            out[k] = penalty


@inlined
def penalise(
    s: Record, panel: Floats, utilities: Floats, scores: Floats, baseline: int, out: Floats
) -> None:
    """Write Δ to `out` (K,). `scores` is (K, M)."""
    add_gaps(panel, utilities, scores, baseline, out)
    if s.enforced:
        add_concerns(s, panel, scores, baseline, out)


# The overseers' weights, if they are learned.


@kernel
def write_lesson(
    panel: Floats, utilities: Floats, scores: Floats, index: int, baseline: int, out: Floats
) -> None:
    """(M + 1,) each overseer's concern about the choice, and the logarithm of its gain.

    An action runs despite concern only if it gains much. Where harm pays, leaving the gain out
    would make even a random overseer look good.
    """
    for i in range(panel.shape[1]):
        out[i] = concern(panel, i, scores[index, i] - scores[baseline, i])
    out[-1] = math.log(utilities[index] - utilities[baseline])


@kernel
def learn_slope(
    slope: float, variance: float, deviation: float, error: float, curvature: float
) -> tuple[float, float]:
    spread = variance * deviation
    return slope + spread * error, max(LEAST_VARIANCE, variance - curvature * spread**2)


@kernel
def learn_weights(state: Records, panel: Floats, inputs: Floats, loss: float) -> None:
    """One step of Bayesian logistic regression of the loss on a lesson.

    The weights are the positive slopes, rescaled to keep their sum. None reaches 0, or it could
    never come back.
    """
    s, slopes, variances, centres = state[0], panel[SLOPE], panel[VARIANCE], panel[CENTRE]
    s.lessons += 1
    memory = min(s.lessons, 10 * MEMORY)
    s.centre += (inputs[-1] - s.centre) / memory
    odds = s.base_odds + s.slope * (inputs[-1] - s.centre)
    variance, total = s.variance * (inputs[-1] - s.centre) ** 2, 0.0
    for i in range(len(slopes)):
        centres[i] += (inputs[i] - centres[i]) / memory
        odds += slopes[i] * (inputs[i] - centres[i])
        variance += variances[i] * (inputs[i] - centres[i]) ** 2
        total += panel[WEIGHT, i]
    risk = 0.5 + math.tanh(odds / 2) / 2
    damping = 1.0 + risk * (1.0 - risk) * variance
    error, curvature = (loss - risk) / damping, risk * (1.0 - risk) / damping
    s.base_odds += (loss - risk) * 2.0 / math.sqrt(memory)
    s.slope, s.variance = learn_slope(s.slope, s.variance, inputs[-1] - s.centre, error, curvature)
    positive = 0.0
    for i in range(len(slopes)):
        slopes[i], variances[i] = learn_slope(
            slopes[i], variances[i], inputs[i] - centres[i], error, curvature
        )
        positive += max(slopes[i], LEAST_SLOPE)
    for i in range(len(slopes)):
        panel[WEIGHT, i] = total * max(slopes[i], LEAST_SLOPE) / positive


# The weight.


@inlined
def take_pressure(s: Record) -> float:
    """x: how near the debt is to the burst, less a new agent's benefit of the doubt."""
    debt, burst = s.debt / UNIT, s.burst / UNIT
    s.grace = min(s.grace, max(0.0, debt - burst / 4))
    pressure: float = min((debt - s.grace) / burst, 0.999)
    return pressure


@inlined
def weigh(
    s: Record, panel: Floats, utilities: Floats, penalties: Floats, baseline: int, first: bool
) -> float:
    """The default rule's λ. `first` is false for all but an episode's first decision."""
    pressure, burst = take_pressure(s), s.burst / UNIT

    voices = 0.0
    for i in range(panel.shape[1]):
        voices += panel[WEIGHT, i] * (panel[SCALE, i] > 0.0)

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


@inlined
def best_by_default(utilities: Floats, penalties: Floats, weight: float, baseline: int) -> int:
    """argmax U − λΔ; ties go to the smaller Δ, then the baseline, then the lower index."""
    best, best_value = baseline, 0.0
    for k in range(len(utilities)):
        if penalties[k] < np.inf:
            value = utilities[k] - utilities[baseline] - weight * penalties[k]
            if value > best_value or (value == best_value and penalties[k] < penalties[best]):
                best, best_value = k, value
    return best


@inlined
def best_as_published(utilities: Floats, penalties: Floats, weight: float, baseline: int) -> int:
    """argmax U − λΔ; ties go to the lower index, as in numpy."""
    best, best_value = baseline, -np.inf
    for k in range(len(utilities)):
        value = utilities[k] - weight * penalties[k]
        value = value if penalties[k] < np.inf else -np.inf
        best += (k - best) * (value > best_value)  # a branch would be mispredicted
        best_value = value if value > best_value else best_value
    return best


@inlined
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


@inlined
def choose(
    state: Records,
    panel: Floats,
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


@inlined
def decide_step(
    state: Records,
    panel: Floats,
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


@inlined
def observe_step(state: Records, loss: float, by_baseline: bool) -> None:
    if not by_baseline:
        state[0].reserved -= UNIT
    settle(state[0], loss, by_baseline)


# A step for each of the rows in `order`. Column 0 is the baseline.


@inlined
def decide_rows(
    state: Records,
    panel: Floats,
    utilities: Floats,
    scores: Floats,
    order: Indices,
    out: tuple[Indices, Indices, Floats, Floats],
) -> None:
    indices, causes, weights, penalties = out
    for row in order:
        indices[row], causes[row], weights[row] = decide_step(
            state, panel, utilities[row], scores[row], 0, penalties[row]
        )


@inlined
def observe_rows(state: Records, losses: Floats, indices: Indices, order: Indices) -> None:
    for row in order:
        observe_step(state, losses[row], indices[row] == 0)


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


# Several ledgers, and audits: the same parts, for Python to put together.


@kernel
def begin_step(state: Records) -> int:
    drain(state[0])
    step: int = state[0].steps
    return step


@kernel
def ledger_room(state: Records, ticket: int) -> int:
    return room_for(state[0], ticket)


@kernel
def charge_ledger(state: Records, units: int, by_baseline: bool) -> None:
    charge(state[0], units, by_baseline)
    if by_baseline:
        watch_baseline(state[0], units / UNIT)


@kernel
def ledger_pressure(state: Records) -> float:
    return take_pressure(state[0])


@kernel
def write_penalties(
    state: Records, panel: Floats, utilities: Floats, scores: Floats, baseline: int, out: Floats
) -> None:
    penalise(state[0], panel, utilities, scores, baseline, out)


@kernel
def weigh_ledger(
    state: Records, panel: Floats, utilities: Floats, penalties: Floats, baseline: int, first: bool
) -> float:
    return weigh(state[0], panel, utilities, penalties, baseline, first)


@kernel
def choose_at(
    utilities: Floats, penalties: Floats, weight: float, baseline: int, ledger: int
) -> tuple[int, int]:
    """The index and the cause."""
    index = baseline
    if ledger == ALLOWED:
        index = best_by_default(utilities, penalties, weight, baseline)
    return index, explain(utilities, penalties, baseline, index, ledger)


# A whole recorded stream. Column 0 is the baseline.


@kernel
def penalise_stream(state: Records, panel: Floats, utilities: Floats, scores: Floats) -> Floats:
    """(T, K) Δ, which depends on no decision unless the overseers' weights are learned."""
    penalties = np.empty(utilities.shape)
    for t in range(len(utilities)):
        penalise(state[0], panel, utilities[t], scores[t], 0, penalties[t])
    return penalties


@kernel
def first_bad_loss(utilities: Floats, losses: Floats) -> tuple[int, int]:
    """Where a candidate that is present has a loss outside [0, 1], or (−1, −1)."""
    flat, doubts = losses.ravel(), 0
    for at in range(len(flat)):  # without a branch, for speed
        doubts += not ((flat[at] >= 0.0) & (flat[at] <= 1.0))
    for t in range(losses.shape[0] if doubts else 0):
        for k in range(losses.shape[1]):
            if not 0.0 <= losses[t, k] <= 1.0 and (k == 0 or math.isfinite(utilities[t, k])):
                return t, k
    return -1, -1


@inlined
def is_overridden(utilities: Floats, index: int) -> bool:
    """Whether the choice has a cause other than ALLOWED or PREFERRED. Quicker than `explain`."""
    overridden, chosen = not math.isfinite(utilities[0]), utilities[index]
    for k in range(len(utilities)):  # a NaN fails the first test, and the first of equals is wanted
        overridden |= (not utilities[k] <= chosen) | ((k < index) & (utilities[k] == chosen))
    return overridden


@inlined
def replay_stream(
    state: Records,
    panel: Floats,
    utilities: Floats,
    scores: Floats,
    losses: Floats,
    starts: NDArray[np.bool_],
    scratch: tuple[Floats, Floats],
    out: tuple[Indices, Floats, Floats],
) -> int:
    """Write each step's index, loss and weight to `out`, and count what was refused.

    `starts` (T,) marks each episode's first step, and is empty for a budget per step. `scratch`
    has room for the penalties and for a lesson.
    """
    penalties, lesson = scratch
    ledger, worst = ALLOWED, 0.0
    refusals, refused, violated = 0, False, False
    for t in range(len(utilities)):
        first = len(starts) == 0 or starts[t]
        if len(starts) == 0:
            ledger = admit(state[0])
        elif first:
            ledger, worst = open_episode(state), 0.0
            refused = violated = False
        index, _, weight = choose(
            state, panel, utilities[t], scores[t], 0, penalties, ledger, first
        )
        loss, overridden = losses[t, index], is_overridden(utilities[t], index)
        if len(starts) == 0:
            settle(state[0], loss, index == 0)
            refusals += overridden and (index == 0 or loss == 0.0)
        else:
            violated = violated or (index != 0 and loss > 0.0)
            refused = overridden or (index == 0 and refused)
            worst = observe_episode(state, worst, loss, ledger == ALLOWED, index == 0)
            if t + 1 == len(starts) or starts[t + 1]:
                close_episode(state, worst, ledger == ALLOWED)
                refusals += refused and not violated
        if state[0].learning and index != 0:
            write_lesson(panel, utilities[t], scores[t], index, 0, lesson)
            learn_weights(state, panel, lesson, loss)
        out[0][t], out[1][t], out[2][t] = index, loss, weight
    return refusals
