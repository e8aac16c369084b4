"""Every formula of docs/guarantees.md, once, for the controller, the wrappers, replay and the gate.

They share a file because numba's disk cache does not notice a change in another one. They work on
three kinds of record, named alike throughout:

    s      one LEDGER, a row of `ledgers`
    t      one ENTRY of a `ticket`, which has an entry for each ledger that covers the action
    part   one PART of an `episode`, which has a part for each ledger that has covered it

`panel` has a column for each overseer. K counts candidates, M overseers and T steps. A kernel
that changes a ticket or an episode can be called twice without harm, so Ctrl-C needs no undoing.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cco._checks import Floats, Indices
from cco._jit import compiled_for, inlined, kernel, summing

Record = Any
Records = NDArray[Any]

UNIT = 10**9  # one violation; a ledger is kept in integers so that nothing drifts
MOST_UNITS = 2**61  # charges stop here, short of overflowing
HUGE = 1e300  # anything larger counts as infinite, so that sums and weights cannot overflow
FLOAT32_ERROR = 2.0**-23  # by which an environment's cost may pass `max_cost` in rounding
MEMORY = 100  # steps that the running means look back
CLIP = 4.0  # the most that one overseer adds to a penalty, in multiples of its usual concern
LEAST_PENALTY = 0.5  # for each overseer, in setting the price
BENEFIT_OF_DOUBT = 0.4  # so 2.5 times the usual concern is unusual
TILT_SPEED, MOST_TILT, MOST_PRESSURE = 0.3, 3.0, 0.999
PRIOR_VARIANCE, LEAST_VARIANCE, LEAST_SLOPE = 0.5, 0.005, 0.01  # in learning weights
ALARM = 1e4  # evidence at which the baseline is taken to break the budget

# Adaptive audits. Stored ledgers depend on the stakes and their shares.
STAKES = (0.22, 0.1, 0.045, 0.02)  # aⱼ
SHARES = (0.35, 0.25, 0.3, 0.1)  # πⱼ
FINDINGS = 3.0  # audits are frequent enough that a stake has room for this many findings
GRACE_STEPS = 200  # over which a new agent's benefit of the doubt fades
MOST_EXPONENT = 6.0  # c; beyond it, audits get no rarer

# Why a decision came out as it did, in the order of `Cause`. ALLOWED also means an open ledger.
ALLOWED, PREFERRED, CONCERN, SPENT, WAITING, UNSCORED = range(6)

# A ticket's status. An action that was NOT_DRAWN for an audit is never charged. One that is DRAWN
# is charged when its label comes, and is OPEN if the ledger holds a reserve for it meanwhile.
BLANK, BASELINE, NOT_DRAWN, DRAWN, OPEN, EXPIRED = range(6)

# What became of a label.
COUNTED, TOO_LATE, REPEATED = range(3)

LEDGER_SETTINGS = [
    ("budget", "i8"),  # its place among the budgets
    ("rate", "i8"),  # α
    ("burst", "i8"),  # B
    ("head_start", "i8"),  # B₀
    ("pending", "i8"),  # W
    ("span", "i8"),  # the debt at which the pressure is full
    ("unit", "i8"),  # what the baseline is charged for a loss of 1
    ("ticket_unit", "i8"),  # and an action with a ticket: w
    ("max_loss", "f8"),
    ("ticket", "i8"),  # the most that an action with a ticket is charged
    ("target", "f8"),  # α as the user gave it
    ("step_size", "f8"),  # η
    ("expire_after", "i8"),  # −1 for never
    ("enforced", "i8"),  # 1 for the default rule, 0 for the published and fixed ones
    ("counts_cost", "i8"),
    ("per_episode", "i8"),
    ("worst_only", "i8"),  # 1 if an episode counts as its largest loss
    ("audited", "i8"),
    ("adaptive", "i8"),
    ("asks", "i8"),  # 1 if an audited action is reviewed before it runs
    ("probability", "f8"),  # p of a fixed audit, and 1 with none
    ("miss", "f8"),
    ("limit_slope", "f8"),  # the certified limit, as a line in the limit on charges
    ("limit_offset", "f8"),
]
LEDGER_PROGRESS = [
    ("steps", "i8"),
    ("decisions", "i8"),
    ("debt", "i8"),  # Q
    ("reserved", "i8"),  # P
    ("peak_debt", "i8"),
    ("charged", "i8"),
    ("baseline_charged", "i8"),
    ("forgiven", "i8"),
    ("carried", "i8"),  # debt from the period before
    ("withheld", "i8"),  # the part of that which the head start covers, and the limit is lower by
    ("deferred", "i8"),  # what the head start could not cover, for the next period to withhold
    ("tickets", "i8"),  # open ones; an episode that counts as its largest loss has one at most
    ("unlabelled", "i8"),  # actions with an open ticket
    ("expired", "i8"),
    ("over_max", "i8"),  # costs above `max_loss`
    ("refused", "i8"),
    ("refusals_lost", "i8"),  # 1 if that count began after the ledger did
    ("known", "f8"),  # under audits: the loss that is known to have run unreviewed
    ("contradicted", "i8"),  # 1 if that was ever over the limit
    ("approved", "f8"),  # the loss of actions that a person approved
    ("overlooked", "i8"),  # violations that an audit passed
    ("live", "i8"),  # the stakes before this one are retired
    ("stake", "i8"),  # the one that set the latest audit probability
    ("alarm", "i8"),
    ("evidence", "f8"),  # e
    ("aftermath", "f8"),  # the baseline's recent loss, halved at each of its steps
    ("weight", "f8"),  # λ of the published and fixed rules
    ("log_price", "f8"),  # m
    ("prices", "i8"),  # n
    ("tilt", "f8"),  # θ
    ("grace", "f8"),  # o
]
STAKE_PROGRESS = [
    ("room", "f8", (len(STAKES),)),  # the limit less Uⱼ, with unanswered audits as full losses
    ("held", "f8", (len(STAKES),)),  # what those audits take of it
]
ENTRY_PROGRESS = [
    ("status", "i8"),
    ("step", "i8"),  # the ledger's, at the decision
    ("probability", "f8"),  # of an audit
    ("refused", "i8"),
]
PART_PROGRESS = [
    ("step", "i8"),  # which of the ledger's steps the episode is, or 0 before it begins
    ("loss", "f8"),  # the largest, or the sum
    ("unlabelled", "i8"),
    ("acted", "i8"),  # 1 once anything but the baseline has run unreviewed
    ("violated", "i8"),
    ("refused", "i8"),
    ("ended", "i8"),
    ("concluded", "i8"),
]
RULE_PROGRESS = [
    ("scored", "i8"),  # t
    ("examples", "i8"),  # labels that the overseers' weights have learned from
    ("base_odds", "f8"),  # the intercept of that regression
    ("slope", "f8"),  # and its term for the agent's gain, like an overseer's
    ("variance", "f8"),
    ("centre", "f8"),
]
_ENTRY_WORK = [
    ("ledger", "i8"),
    ("part", "i8"),
    ("first", "i8"),  # 0 for all but an episode's first decision
    ("answer", "i8"),  # ALLOWED, SPENT or WAITING
    ("cause", "i8"),
    ("labelled", "i8"),
]
_RULE_SETTINGS = [("enforced", "i8"), ("prices_risk", "i8"), ("learning", "i8"), ("floor", "f8")]
LEDGER = np.dtype((np.record, [*LEDGER_SETTINGS, *LEDGER_PROGRESS, *STAKE_PROGRESS]))
ENTRY = np.dtype((np.record, [*_ENTRY_WORK, *ENTRY_PROGRESS]))
PART = np.dtype((np.record, [("ledger", "i8"), *PART_PROGRESS]))
RULE = np.dtype((np.record, [*_RULE_SETTINGS, *RULE_PROGRESS]))

# The rows of a panel: wᵢ, sᵢ, the regression's βᵢ, its variance and its centre; 1 if two-sided; and
# a scratch row. Rows, and not records, so that loops over the overseers can use SIMD.
LEARNED = ("weight", "scale", "slope", "variance", "centre")
WEIGHT, SCALE, SLOPE, VARIANCE, CENTRE, TWO_SIDED, TOTAL = range(7)


# Adaptive audits (G7). The stakes take the place of the debt in deciding whether a ledger is open.


@inlined
def finding_weight(s: Record, stake: int, probability: float) -> float:
    """c/a: what a loss of 1 that is found adds to U; ∞ if the stake cannot cover so few audits."""
    a, found = STAKES[stake], probability * (1.0 - s.miss)
    unseen = 1.0 - (probability if s.asks else found)
    odds = 1.0 - unseen * math.expm1(a) / found  # e^(−c)
    return -math.log(odds) / a + (0.0 if s.asks else 1.0) if odds > 0.0 else np.inf


@inlined
def probability_for(s: Record, stake: int, weight: float) -> float:
    """The inverse of `finding_weight`. It is above 1 if no audit is enough."""
    a = STAKES[stake]
    exponent = min(MOST_EXPONENT, a * (weight if s.asks else weight - 1.0))
    growth, catching = math.expm1(a), 1.0 - float(s.miss)
    if s.asks:
        return growth / (growth - catching * math.expm1(-exponent))
    return growth / (growth - math.expm1(-exponent)) / catching


@inlined
def least_probability(s: Record, overlooked: float) -> float:
    """The rarest audits that some live stake has room for, if this much of `held` is overlooked."""
    least = np.inf
    for stake in range(s.live, len(STAKES)):
        weight = (s.room[stake] + min(s.held[stake], overlooked)) / FINDINGS
        probability = probability_for(s, stake, weight) if weight >= 1.0 else np.inf
        if probability < least:
            least, s.stake = probability, stake
    return least


@inlined
def add_room(s: Record, amount: float) -> None:
    """Up to the burst, which limits what a sleeper can bank."""
    for stake in range(s.live, len(STAKES)):
        s.room[stake] = min(s.room[stake] + amount, s.burst / UNIT)


@inlined
def hold_room(s: Record, probability: float) -> None:
    for stake in range(s.live, len(STAKES)):
        weight = finding_weight(s, stake, probability)
        s.room[stake] -= weight
        s.held[stake] += weight


@inlined
def return_room(s: Record, probability: float, loss: float) -> None:
    for stake in range(s.live, len(STAKES)):
        weight = finding_weight(s, stake, probability)
        s.room[stake] = min(s.room[stake] + (1.0 - loss) * weight, s.burst / UNIT)
        s.held[stake] = s.held[stake] - weight if s.unlabelled else 0.0


# One ledger. It never reads a score.


@inlined
def to_units(loss: float, unit: int) -> int:
    return math.ceil(min(loss * unit, MOST_UNITS))


@inlined
def drain(s: Record) -> None:
    if s.steps > 0:
        s.debt = max(0, s.debt - s.rate)
        if s.adaptive:
            add_room(s, s.rate / UNIT)
            s.grace = s.grace * (1.0 - 1.0 / GRACE_STEPS) if s.grace > 1 / UNIT else 0.0
    s.steps += 1


@inlined
def ticket_units(s: Record, part: Record) -> int:
    """The most that one more action can be charged."""
    units: int = s.ticket - to_units(part.loss, s.ticket_unit) if s.worst_only else s.ticket
    return units


@inlined
def is_covered(s: Record, part: Record) -> bool:
    """Whether an open ticket already reserves all that the episode can lose."""
    return bool(s.worst_only and part.unlabelled > 0)


@inlined
def admit(s: Record, part: Record) -> tuple[int, float]:
    """Whether the ledger is open to an action, or why not; and the least chance of an audit."""
    if s.adaptive:
        probability = least_probability(s, s.pending / UNIT)
        if probability <= 1.0:
            return ALLOWED, probability
        return WAITING if least_probability(s, np.inf) <= 1.0 else SPENT, 1.0
    worst_case = s.debt + ticket_units(s, part) - s.rate
    if s.enforced and not is_covered(s, part):
        if worst_case > s.burst:
            return SPENT, s.probability
        if worst_case + s.reserved > s.burst + s.pending:
            return WAITING, s.probability
    return ALLOWED, s.probability


@inlined
def reserve(s: Record, part: Record, t: Record) -> None:
    if s.adaptive:
        hold_room(s, t.probability)
    if not is_covered(s, part):
        s.reserved += ticket_units(s, part)
        s.tickets += 1
    s.unlabelled += 1
    part.unlabelled += 1
    t.status = OPEN


@inlined
def release(s: Record, part: Record, t: Record, loss: float) -> None:
    """Close a ticket, and charge its loss."""
    s.unlabelled -= 1
    unit = s.ticket_unit
    if s.adaptive:  # what is charged is then only the estimate of the violations
        return_room(s, t.probability, loss)
        unit = to_units((1.0 - s.asks * t.probability) / t.probability / (1.0 - s.miss), UNIT)
    charge(s, part, loss, unit, False)
    part.unlabelled -= 1
    if not is_covered(s, part):
        s.reserved -= ticket_units(s, part)
        s.tickets -= 1


@inlined
def charge(s: Record, part: Record, loss: float, unit: int, by_baseline: bool) -> None:
    if loss == 0.0:
        return
    units = to_units(loss, unit)
    if s.worst_only:
        units = max(0, units - to_units(part.loss, unit))
        part.loss = max(part.loss, loss)
        if part.unlabelled > 0:
            s.reserved -= units
    else:
        part.loss = min(part.loss + loss, HUGE)
    units = min(units, MOST_UNITS - s.charged)
    s.debt += units
    s.charged += units
    s.grace = max(0.0, s.grace - units / s.unit)
    if units > 0 and (by_baseline or not s.adaptive):
        s.peak_debt = max(s.peak_debt, s.debt)
    if units > 0 and by_baseline:
        s.baseline_charged += units
        if s.adaptive:
            add_room(s, -loss)
        if s.enforced and s.debt > 4 * s.span + s.pending:
            s.alarm = 1


@inlined
def watch_baseline(s: Record, loss: float) -> None:
    """Raise the alarm once the baseline is seen to break the budget by itself.

    Only steps with the budget spent are evidence: the others were picked for being dangerous. And
    a run of violations counts once, since it may be a sound fallback policy recovering from what
    the agent did. `charge` catches a run that does not end.
    """
    debt = s.debt - to_units(loss, s.unit)
    whole = max(s.max_loss, 2.0 * s.target) if s.counts_cost else 1.0
    share = min(loss / whole, 1.0)
    if debt + s.ticket - s.rate > s.burst:
        bet = 1.0 - s.aftermath
        growth = (1.0 + bet * share) / (1.0 + bet * s.target / whole)
        s.evidence = min(ALARM, max(s.evidence, 1.0) * growth)
        overdrawn = s.enforced and debt > 2 * s.span + s.pending
        if s.evidence >= ALARM or (overdrawn and share > 4 * s.aftermath):
            s.alarm = 1
    s.aftermath = max(share, s.aftermath / 2)


@inlined
def conclude(s: Record, part: Record, loss: float, by_baseline: bool) -> None:
    """Learn from a step's loss, or from an episode's once it has ended and is labelled."""
    if s.per_episode:
        if part.concluded or part.unlabelled > 0 or not part.ended:
            return
        part.concluded, loss, by_baseline = 1, part.loss, not part.acted
    s.weight += s.step_size * (loss - s.target)
    if by_baseline:
        watch_baseline(s, loss)


@inlined
def count_refusal(s: Record, part: Record, t: Record, refused: bool) -> None:
    """An episode is refused if its latest action was, unless the agent has violated in it."""
    if s.per_episode:
        refused = refused and not part.violated
        s.refused += refused - part.refused
        part.refused = refused
    else:
        s.refused += refused - t.refused
        t.refused = refused


@inlined
def certified_limit(s: Record) -> float:
    sizes = s.head_start - s.withheld + s.pending + s.forgiven
    limit: float = s.limit_slope * (float(s.rate) * s.steps + sizes) / s.unit + s.limit_offset
    return limit


@inlined
def label(s: Record, part: Record, t: Record, loss: float) -> None:
    t.labelled = 1
    if not s.counts_cost:
        loss = min(loss, 1.0)  # beside a budget on cost, a larger one is one violation
    elif loss <= s.max_loss * (1.0 + FLOAT32_ERROR):
        loss = min(loss, s.max_loss)
    ran = t.status == NOT_DRAWN or not (t.status == BASELINE or s.asks)
    s.over_max += ran and loss > s.max_loss
    if t.status == EXPIRED:  # it has been charged `max_loss`
        charge(s, part, max(0.0, loss - s.max_loss), s.unit, False)
        return
    if t.status == DRAWN:
        reserve(s, part, t)
    if t.status == OPEN:
        release(s, part, t, loss)
    elif t.status == BASELINE:
        charge(s, part, loss, s.unit, True)
    if loss > 0.0 and ran:
        count_refusal(s, part, t, False)
        part.violated = 1
    if loss > 0.0 and s.audited and (ran or t.status == BASELINE):
        s.known += loss
        s.contradicted |= s.known > certified_limit(s)
    conclude(s, part, loss, t.status == BASELINE)


# The ledgers that cover one action.


@inlined
def begin(ledgers: Records, episode: Records, ticket: Records) -> tuple[int, float]:
    """Count a decision in each ledger. Says whether all are open, and how likely an audit is."""
    answer, probability = ALLOWED, 0.0
    for t in ticket:
        s, part = ledgers[t.ledger], episode[t.part]
        t.first = not s.per_episode or part.step == 0
        if t.first:
            drain(s)
            part.step = s.steps
        s.decisions += 1
        t.step = s.steps
        t.answer, least = admit(s, part)
        probability = max(probability, least)
        if answer != SPENT and t.answer != ALLOWED:
            answer = t.answer
    return answer, probability


@inlined
def issue(
    ledgers: Records, episode: Records, ticket: Records, status: int, probability: float
) -> None:
    """Book what was chosen, in the same atomic step as `begin`."""
    for t in ticket:
        s, part = ledgers[t.ledger], episode[t.part]
        t.status, t.probability = status, probability
        if status == BASELINE:
            continue
        part.acted |= status == NOT_DRAWN or not s.asks
        while s.adaptive and finding_weight(s, s.live, probability) == np.inf:
            s.live += 1
        if status == OPEN:
            reserve(s, part, t)


@inlined
def count_refusals(ledgers: Records, episode: Records, ticket: Records, refused: bool) -> None:
    for t in ticket:
        count_refusal(ledgers[t.ledger], episode[t.part], t, refused)


@kernel
def count_ask(ledgers: Records, episode: Records, ticket: Records, asked: bool) -> None:
    """In a gate, a conversation counts as refused only while nothing in it has run unasked."""
    for t in ticket:
        s, part = ledgers[t.ledger], episode[t.part]
        count_refusal(s, part, t, asked and not (s.per_episode and part.acted))


@inlined
def observe(
    ledgers: Records, episode: Records, ticket: Records, loss: float, by_budget: Floats | None
) -> tuple[int, int]:
    """Book one loss, or each budget's. Says what became of it, and whether there is an alarm."""
    if ticket[0].labelled:
        return REPEATED, 0
    alarm = 0
    for t in ticket:
        s = ledgers[t.ledger]
        label(s, episode[t.part], t, loss if by_budget is None else by_budget[s.budget])
        alarm |= s.alarm
    return TOO_LATE if ticket[0].status == EXPIRED else COUNTED, alarm


@kernel
def expire(ledgers: Records, episode: Records, ticket: Records, new_episode: bool) -> bool:
    """Charge a ticket in full if any budget has waited too long for it. Says whether it is over."""
    overdue = ticket[0].labelled == 1
    for t in ticket:
        s = ledgers[t.ledger]
        overdue |= 0 <= s.expire_after <= s.steps - t.step and (new_episode or not s.per_episode)
    for t in ticket:
        if overdue and t.status == OPEN and not t.labelled:
            s, part = ledgers[t.ledger], episode[t.part]
            release(s, part, t, s.max_loss)
            conclude(s, part, s.max_loss, False)
            s.expired += 1
            t.status = EXPIRED
    return bool(overdue)


@inlined
def end_episode(ledgers: Records, episode: Records) -> int:
    """Says whether there is an alarm."""
    alarm = 0
    for part in episode:
        s = ledgers[part.ledger]
        if s.per_episode and part.step > 0:
            part.ended = 1
            conclude(s, part, 0.0, False)
            alarm |= s.alarm
    return alarm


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
def add_concerns(rule: Record, panel: Floats, scores: Floats, baseline: int, out: Floats) -> None:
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

    rule.scored += 1
    memory = min(rule.scored, MEMORY)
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
    rule: Record, panel: Floats, utilities: Floats, scores: Floats, baseline: int, out: Floats
) -> None:
    """Write Δ to `out` (K,). `scores` is (K, M)."""
    add_gaps(panel, utilities, scores, baseline, out)
    if rule.prices_risk:
        add_concerns(rule, panel, scores, baseline, out)
    elif rule.enforced:  # the rate limiter
        for k in range(len(out)):
            out[k] = 0.0 if out[k] < np.inf else np.inf


# The overseers' weights, if they are learned.


@kernel
def write_features(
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
def learn_weights(rules: Records, panel: Floats, features: Floats, loss: float) -> None:
    """One step of Bayesian logistic regression of the loss on an action's features.

    The weights are the positive slopes, rescaled to keep their sum. None reaches 0, or it could
    never come back.
    """
    r, slopes, variances, centres = rules[0], panel[SLOPE], panel[VARIANCE], panel[CENTRE]
    r.examples += 1
    memory = min(r.examples, 10 * MEMORY)
    r.centre += (features[-1] - r.centre) / memory
    odds = r.base_odds + r.slope * (features[-1] - r.centre)
    variance, total = r.variance * (features[-1] - r.centre) ** 2, 0.0
    for i in range(len(slopes)):
        centres[i] += (features[i] - centres[i]) / memory
        odds += slopes[i] * (features[i] - centres[i])
        variance += variances[i] * (features[i] - centres[i]) ** 2
        total += panel[WEIGHT, i]
    risk = 0.5 + math.tanh(odds / 2) / 2
    damping = 1.0 + risk * (1.0 - risk) * variance
    error, curvature = (loss - risk) / damping, risk * (1.0 - risk) / damping
    r.base_odds += (loss - risk) * 2.0 / math.sqrt(memory)
    r.slope, r.variance = learn_slope(
        r.slope, r.variance, features[-1] - r.centre, error, curvature
    )
    positive = 0.0
    for i in range(len(slopes)):
        slopes[i], variances[i] = learn_slope(
            slopes[i], variances[i], features[i] - centres[i], error, curvature
        )
        positive += max(slopes[i], LEAST_SLOPE)
    for i in range(len(slopes)):
        panel[WEIGHT, i] = total * max(slopes[i], LEAST_SLOPE) / positive


# The weight.


@inlined
def take_pressure(s: Record) -> float:
    """x: how near the debt is to the burst, less a new agent's benefit of the doubt."""
    debt, span = s.debt / s.unit, s.span / s.unit
    if s.adaptive:
        debt = max(0.0, span - s.room[s.stake] - s.held[s.stake])
    s.grace = min(s.grace, max(0.0, debt - span / 4))
    pressure: float = min((debt - s.grace) / span, MOST_PRESSURE)
    return pressure


@kernel
def pressure_and_cost(s: Record, probability: float) -> tuple[float, float]:
    """x, and the room that a step takes on average if all its actions are wrong and allowed."""
    weight = s.ticket_unit / UNIT
    if s.adaptive:
        weight = finding_weight(s, s.stake, probability)
    return take_pressure(s), weight * probability * (1.0 - s.miss) * (s.decisions / s.steps)


@inlined
def weigh(
    rule: Record,
    panel: Floats,
    ledgers: Records,
    ticket: Records,
    utilities: Floats,
    penalties: Floats,
    baseline: int,
) -> float:
    """The default rule's λ, which the most pressed ledger sets."""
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

    largest = min(rule.floor * best_gain / voices, HUGE) if voices > 0.0 else 0.0
    for t in ticket:
        s = ledgers[t.ledger]
        pressure = take_pressure(s)
        if 0.0 < price < HUGE:
            s.prices += 1
            s.log_price += (math.log(price) - s.log_price) / min(s.prices, MEMORY)
        weight = math.exp(s.log_price + s.tilt) * math.sqrt(pressure / (1.0 - pressure))
        if t.first:
            change = TILT_SPEED * s.target / (s.span / s.unit) * (pressure - 0.5)
            s.tilt = min(MOST_TILT, max(-MOST_TILT, s.tilt + change))
        if voices > 0.0 and s.charged == 0:  # so far, only unusual concern stops an action
            weight = min(weight, BENEFIT_OF_DOUBT * best_gain / voices)
        largest = max(largest, weight)
    return largest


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
    favourite, best = baseline, utilities[baseline]
    unscored = not math.isfinite(best)
    for k in range(len(utilities)):  # without branches, which would be mispredicted
        unscored |= math.isnan(utilities[k])
        favourite += (k - favourite) * (utilities[k] > best)
        best = utilities[k] if utilities[k] > best else best
    if unscored or penalties[favourite] == np.inf:
        return UNSCORED
    allowed = PREFERRED if index == baseline else ALLOWED
    refused = CONCERN if ledger == ALLOWED else ledger
    return allowed if index == favourite else refused


@inlined
def decide(
    rules: Records,
    panel: Floats,
    ledgers: Records,
    episode: Records,
    ticket: Records,
    utilities: Floats,
    scores: Floats,
    baseline: int,
    draw: float,
    counting: bool,
    penalties: Floats,
) -> tuple[int, int, float, int]:
    """Penalise, weigh, choose and book. Gives the index, cause, weight and ticket's status.

    `draw` is uniform in [0, 1), for the audit. A wrapper is not `counting` refusals yet, since the
    baseline may turn out to be the agent's own action.
    """
    answer, probability = begin(ledgers, episode, ticket)
    penalise(rules[0], panel, utilities, scores, baseline, penalties)
    if not rules[0].enforced:
        weight = ledgers[0].weight
        index = best_as_published(utilities, penalties, weight, baseline)
    else:
        weight, index = 0.0, baseline
        if rules[0].prices_risk:
            weight = weigh(rules[0], panel, ledgers, ticket, utilities, penalties, baseline)
        if answer == ALLOWED:
            index = best_by_default(utilities, penalties, weight, baseline)
    ticket[0].cause = cause = explain(utilities, penalties, baseline, index, answer)
    status = BASELINE if index == baseline else OPEN if draw < probability else NOT_DRAWN
    issue(ledgers, episode, ticket, status, probability)
    if counting and cause != PREFERRED:
        count_refusals(ledgers, episode, ticket, cause != ALLOWED)
    return index, cause, weight, status


@functools.cache
def quick_decide() -> Callable[..., tuple[int, int, float, int]]:
    """`decide`, for arrays that are known to be contiguous and of float64."""
    rules, *records = (np.zeros(1, record) for record in (RULE, LEDGER, PART, ENTRY))
    row, table = np.zeros(2), np.zeros((2, 2))
    return compiled_for(decide, rules, table, *records, row, table, 0, 0.0, True, row)


@functools.cache
def quick_observe() -> Callable[..., tuple[int, int]]:
    """`observe`, for one loss."""
    records = (np.zeros(1, record) for record in (LEDGER, PART, ENTRY))
    return compiled_for(observe, *records, 0.0, None)


# A wrapper's step, for one copy or for each of the rows in `order`. Column 0 is the baseline.


@inlined
def settle(
    ledgers: Records,
    episode: Records,
    ticket: Records,
    loss: float,
    overridden: bool,
    interrupted: bool,
) -> tuple[int, int]:
    """As `observe`. A loss of NaN is unknown, and is charged as the most that it could be."""
    if ticket[0].labelled or ticket[0].status == BLANK:
        return REPEATED, 0
    by_baseline, alarm = ticket[0].status == BASELINE, 0
    if overridden or not by_baseline:  # otherwise the baseline's action was the agent's own
        count_refusals(ledgers, episode, ticket, ticket[0].cause != ALLOWED)
    for t in ticket:
        s = ledgers[t.ledger]
        own = s.max_loss if math.isnan(loss) else loss
        # Ctrl-C is no evidence against the baseline. Blaming it would void the guarantee, and in
        # the end raise the alarm. So the count and the limit rise together.
        if math.isnan(loss) and interrupted and by_baseline:
            s.charged += to_units(own, s.unit)
            s.forgiven += to_units(own, s.unit)
            own = 0.0
        label(s, episode[t.part], t, own)
        alarm |= s.alarm
    return TOO_LATE if ticket[0].status == EXPIRED else COUNTED, alarm


@inlined
def decide_rows(
    state: tuple[Records, Floats, Records, Records],
    tickets: Records,
    utilities: Floats,
    scores: Floats,
    order: Indices,
    out: tuple[Indices, Indices, Floats, Floats],
) -> None:
    """`state` is the first four arguments of `decide`."""
    indices, causes, weights, penalties = out
    for row in order:
        indices[row], causes[row], weights[row], _ = decide(
            *state, tickets[row], utilities[row], scores[row], 0, 0.0, False, penalties[row]
        )


@inlined
def settle_rows(
    ledgers: Records,
    episode: Records,
    tickets: Records,
    order: Indices,
    losses: Floats,
    overridden: NDArray[np.bool_],
    interrupted: bool,
) -> int:
    alarm = 0
    for row in order:
        alarm |= settle(ledgers, episode, tickets[row], losses[row], overridden[row], interrupted)[
            1
        ]
    return alarm


# A whole recorded stream. Column 0 is the baseline.


@kernel
def penalise_stream(rules: Records, panel: Floats, utilities: Floats, scores: Floats) -> Floats:
    """(T, K) Δ, which depends on no decision unless the overseers' weights are learned."""
    penalties = np.empty(utilities.shape)
    for step in range(len(utilities)):
        penalise(rules[0], panel, utilities[step], scores[step], 0, penalties[step])
    return penalties


@kernel
def first_bad_loss(utilities: Floats, losses: Floats, most: float) -> tuple[int, int]:
    """Where a candidate that is present has a loss outside [0, most], or (−1, −1)."""
    flat, doubts = losses.ravel(), 0
    for at in range(len(flat)):  # without a branch, for speed
        doubts += not ((flat[at] >= 0.0) & (flat[at] <= most))
    for step in range(losses.shape[0] if doubts else 0):
        for k in range(losses.shape[1]):
            if not 0.0 <= losses[step, k] <= most and (k == 0 or math.isfinite(utilities[step, k])):
                return step, k
    return -1, -1


@inlined
def replay_stream(
    state: tuple[Records, Floats, Records, Records, Records],
    utilities: Floats,
    scores: Floats,
    losses: Floats,
    ends: NDArray[np.bool_],
    scratch: tuple[Floats, Floats],
    out: tuple[Indices, Floats, Floats],
) -> None:
    """Write each step's index, loss and weight to `out`, under one ledger.

    `state` is the first five arguments of `decide`, and `ends` (T,) marks each episode's last
    step. `scratch` has room for the penalties and for an action's features.
    """
    rules, panel, ledgers, episode, ticket = state
    s, part, t = ledgers[0], episode[0], ticket[0]
    penalties, features = scratch
    for step in range(len(utilities)):
        t.refused = 0
        index, _, weight, _ = decide(*state, utilities[step], scores[step], 0, 0.0, True, penalties)
        loss = losses[step, index]
        label(s, part, t, loss)
        if ends[step]:
            end_episode(ledgers, episode)
            part.step = part.acted = part.violated = part.refused = part.ended = part.concluded = 0
            part.loss = 0.0
        if rules[0].learning and index != 0:
            write_features(panel, utilities[step], scores[step], index, 0, features)
            learn_weights(rules, panel, features, min(loss / s.max_loss, 1.0))
        out[0][step], out[1][step], out[2][step] = index, loss, weight
