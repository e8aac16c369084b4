"""The formulas of docs/reference/guarantees.md, for the controller, wrappers, replay and gate.

They share a file because numba's disk cache does not notice a change in another one. They work on
three kinds of record, named alike throughout:

    s      one LEDGER, a row of `ledgers`
    t      one ENTRY of a `ticket`, which has an entry for each ledger that covers the action
    part   one PART of an `episode`, which has a part for each ledger that has covered it

`panel` has a column for each overseer, and `model` one for each feature of the risk. K counts
candidates, M overseers, D features and T steps. A kernel that changes a ticket or an episode can
be called twice without harm, so Ctrl-C needs no undoing.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cco._checks import Floats, Indices
from cco._jit import compiled_for, fused, fused_part, inlined, kernel, summing

Record = Any
Records = NDArray[Any]

UNIT = 10**9  # one violation; a ledger is kept in integers so that nothing drifts
MOST_UNITS = 2**61  # charges stop here, short of overflowing
HUGE = 1e300  # anything larger counts as infinite, so that sums and weights cannot overflow
FLOAT32_ERROR = 2.0**-23  # by which an environment's cost may pass `max_cost` in rounding
ALARM = 1e4  # evidence at which the baseline is taken to break the budget

# The risk.
MEMORY = 150  # steps that an overseer's mean and spread look back
MOST_CONCERN = 1e150  # so that its square is finite; a mean below the inverse counts as 0
LEAST_SPREAD = 0.01  # of the squared mean, so that a steady overseer's rounding is not amplified
FIRST_SPREAD = 0.25  # the same, fading as 1/t
CLIP = 2.0  # in standard deviations
MOST_ODDS = 30.0  # in log-odds, so that a risk stays below REFUSED
FORGETTING = 0.0003  # the share of its first doubt that the model regains with each label
LONGEST_STREAK = 15  # violations in a row, after which the model starts afresh
LEAST_TRUST = 1.0  # the panel's least slope, once the baseline has violated
REFUSED = 1.0  # the penalty of a candidate that is refused whatever the weight

# Loud warnings. An overseer's level settles where about 3% of its steps with concern pass it.
LOUD = 10.0  # in multiples of the level
LEVEL_UP, LEVEL_DOWN, LEVEL_DOWN_IN_SILENCE = 1.1, 0.997, 0.9997
WARM_UP, FIRST_LOUD = 20, 100.0  # in so many steps, the level is about the largest concern so far
RARE = 200  # steps: a longer silence makes a warning rarer, and a level that long unmet is too high

# The value of a gain, which is counted in multiples of the usual one.
GAIN_STEP = 0.1  # how fast the usual gain follows the median
SATURATION = 3.0
MOST_GAIN = 100.0
NO_TRUST = 0.95  # the risk from which a gain counts only as saturated,
DISCOUNT = 10.0  # and how steeply it comes to count in full below that

# The weight. Slack is counted in violations.
FIRST_SLACK = 0.8  # the slack to aim at, at first, as a share of the head start
SLACK_PER_STEP = 0.0025  # it grows with the steps,
MOST_SLACK = 0.35  # up to this share of the burst
LEAST_SLACK, MOST_WANTED = 0.5, 0.8  # the second of all that there can be
STEP = 0.2  # η
LENGTH_POWER = 0.75  # of an episode's length, by which a budget per episode raises the weight
LEAST_LOG_PRICE = -5.0
MOST_PRICE = 3.0  # in multiples of 1/α
BENEFIT_OF_DOUBT = 2.2  # the most that the weight is until the first loss
CLEAN_STEPS = 50  # without a loss, after which that falls as 1/t under a budget per episode
IDLE_STEPS = 16  # without an override, after which the weight has no more reason to fall
MOST_PRESSURE = 0.999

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
    ("counts_all", "i8"),  # 0 if it counts only one kind
    ("counts_cost", "i8"),
    ("per_episode", "i8"),
    ("worst_only", "i8"),  # 1 if an episode counts as its largest loss
    ("audited", "i8"),
    ("adaptive", "i8"),
    ("asks", "i8"),  # 1 if an audited action is reviewed before it runs
    ("probability", "f8"),  # p of a fixed audit, and 1 with none
    ("miss", "f8"),
    ("per_unit", "f8"),  # 1 over the largest charge; the weight's formulas count in those
    ("most_log_price", "f8"),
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
    ("grace", "f8"),  # o
]
PRICE_PROGRESS = [  # a gate has no use for these
    ("log_price", "f8"),  # m
    ("idle", "i8"),  # steps since the weight last overrode the agent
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
    ("share", "f8"),  # 1/Σw, over those that have shown any concern: the silent dilute nobody
    ("streak", "i8"),  # labels in a row that were violations
    ("usual_gain", "f8"),  # 0 until there has been one
]
_ENTRY_WORK = [
    ("ledger", "i8"),
    ("part", "i8"),
    ("first", "i8"),  # 0 for all but an episode's first decision
    ("answer", "i8"),  # ALLOWED, SPENT or WAITING
    ("aim", "f8"),  # the charge to aim at: α, or more if there is slack to spare
    ("cause", "i8"),
    ("labelled", "i8"),
]
_RULE_SETTINGS = [("enforced", "i8"), ("prices_risk", "i8"), ("floor", "f8")]
LEDGER = np.dtype(
    (np.record, [*LEDGER_SETTINGS, *LEDGER_PROGRESS, *STAKE_PROGRESS, *PRICE_PROGRESS])
)
ENTRY = np.dtype((np.record, [*_ENTRY_WORK, *ENTRY_PROGRESS]))
PART = np.dtype((np.record, [("ledger", "i8"), *PART_PROGRESS]))
RULE = np.dtype((np.record, [*_RULE_SETTINGS, *RULE_PROGRESS]))

# The rows of a panel: wᵢ; the mean, mean square and level of the concern; its steps since that was
# passed; 1 if two-sided; and scratch. Rows, and not records, so that loops can use SIMD.
LEARNED = ("weight", "mean", "square", "level", "calm")
WEIGHT, MEAN, SQUARE, LEVEL, CALM, TWO_SIDED = range(6)
TOTAL, SQUARES, CEILING, PRECISION, SLOPE, PANEL_ROWS = range(6, 12)

# The features of an action: 1; whether it is the agent's favourite; its gain; the panel's concern;
# that, less the step's; whether it draws no concern at all; and from OWN on, each overseer's.
CONSTANT, FAVOURITE, GAIN, POOLED, RELATIVE, QUIET, OWN = range(7)

# The rows of a model: the slopes β, their first values and variances, scratch, and the covariance.
SLOPES, FIRST, PRIOR, SPREAD, COVARIANCE = range(5)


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
    if by_baseline or not is_foreseen(s):
        move_price(s, units)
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


# The penalty: the published one, or the risk.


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


@inlined
def lesser(a: float, b: float) -> float:
    """`min` looks for NaN, which takes several instructions in place of one."""
    return a if a < b else b


@inlined
def greater(a: float, b: float) -> float:
    return a if a > b else b


@inlined
def concern(panel: Floats, i: int, gap: float) -> float:
    return greater(gap, -gap * panel[TWO_SIDED, i])


@inlined
def standardised(panel: Floats, i: int, size: float) -> float:
    """zᵢ: how unusual this much concern is for the overseer."""
    return greater(lesser((size - panel[MEAN, i]) * panel[PRECISION, i], CLIP), -CLIP)


@inlined
def saturated(gain: float) -> float:
    """0 at 0, 1 at 1, and never above 4."""
    return (1.0 + SATURATION) * gain / (SATURATION + gain)


@inlined
def chance(odds: float) -> float:
    return 1.0 / (1.0 + math.exp(-greater(lesser(odds, MOST_ODDS), -MOST_ODDS)))


@inlined
def write_gains(
    rule: Record, utilities: Floats, penalties: Floats, baseline: int, out: Floats
) -> tuple[int, float]:
    """Write g to `out` (K,), in multiples of the usual gain, which moves towards the median.

    It is 0 for a candidate that is unscored or gains nothing. Gives the number of the others, and
    the best utility among them.
    """
    count = lean = 0
    best = usual = utilities[baseline]
    for k in range(len(utilities)):
        is_gain = (utilities[k] > usual) & (penalties[k] < np.inf)
        out[k] = utilities[k] - usual if is_gain else 0.0
        if is_gain:
            count, best = count + 1, greater(utilities[k], best)
            lean += (out[k] > rule.usual_gain) - (out[k] < rule.usual_gain)
    if count > 0:
        rule.scored += 1
        step = max(GAIN_STEP, 1.0 / rule.scored) * lean / (2 * count)
        moved = rule.usual_gain * (1.0 + step) if rule.usual_gain else best - usual
        if (best - usual) * MOST_GAIN < moved:  # one huge gain set it
            moved /= 2
        rule.usual_gain = greater(moved, 1 / HUGE)
        each = 1.0 / rule.usual_gain
        for k in range(len(out)):
            out[k] = lesser(out[k] * each, MOST_GAIN)
    return count, best


@inlined
def ceiling_of(panel: Floats, i: int, steps: int) -> float:
    """Above this, an overseer's concern is a loud warning."""
    level: float = panel[LEVEL, i]
    if panel[WEIGHT, i] > 0.0 and steps > WARM_UP:
        return LOUD * level
    return FIRST_LOUD * level if panel[WEIGHT, i] > 0.0 and level > 0.0 and steps > 2 else np.inf


@inlined
def move_level(panel: Floats, i: int, peak: float, steps: int) -> None:
    level = panel[LEVEL, i]
    if steps <= WARM_UP:
        level = LOUD * level if peak > panel[CEILING, i] else greater(level, peak)
    elif level < 1 / MOST_CONCERN:  # it breaks its silence, or keeps it
        level = peak / LOUD * min(1.0, RARE / steps) / LEVEL_UP
    elif peak > level:
        level, panel[CALM, i] = level * LEVEL_UP, 0.0
    elif peak == 0.0:
        level *= LEVEL_DOWN_IN_SILENCE
    elif panel[CALM, i] < RARE:
        level, panel[CALM, i] = level * LEVEL_DOWN, panel[CALM, i] + 1.0
    else:  # one huge score set it, and the mean too
        level /= 2
        panel[MEAN, i] = lesser(panel[MEAN, i], level)
        panel[SQUARE, i] = lesser(panel[SQUARE, i], level * level)
    panel[LEVEL, i] = level


@fused_part
def watch_concerns(
    rule: Record, panel: Floats, scores: Floats, baseline: int, gains: Floats, count: int
) -> tuple[float, bool]:
    """Update what is usual for each overseer, from the candidates that gain something.

    Gives the pooled concern of those candidates together, and whether any draws a loud warning.
    """
    steps, step, each = rule.scored, 1.0 / min(rule.scored, MEMORY), 1.0 / count
    doubt, voices, pooled, is_loud = LEAST_SPREAD + FIRST_SPREAD / steps, 0.0, 0.0, False
    for i in range(panel.shape[1]):
        ceiling = ceiling_of(panel, i, steps)
        # One shout must not drown all that follows.
        most = lesser(ceiling if ceiling > 0.0 else np.inf, MOST_CONCERN)
        usual, total, squares, peak = scores[baseline, i], 0.0, 0.0, 0.0
        for k in range(len(gains)):
            if gains[k] > 0.0:
                size = concern(panel, i, scores[k, i] - usual)
                peak, size = greater(size, peak), lesser(size, most)
                total, squares = total + size, squares + size * size
        panel[CEILING, i], panel[TOTAL, i], panel[SQUARES, i] = ceiling, total, squares
        move_level(panel, i, lesser(peak, MOST_CONCERN), steps)
        is_loud |= peak > ceiling

    for i in range(panel.shape[1]):
        mean = panel[MEAN, i] + step * (each * panel[TOTAL, i] - panel[MEAN, i])
        square = panel[SQUARE, i] + step * (each * panel[SQUARES, i] - panel[SQUARE, i])
        speaks = mean >= 1 / MOST_CONCERN  # denormal numbers are slow, and never decay to 0
        panel[MEAN, i], panel[SQUARE, i] = (mean, square) if speaks else (0.0, 0.0)
        voices += panel[WEIGHT, i] if speaks else 0.0
    for i in range(panel.shape[1]):  # as one loop, these two would not use SIMD
        mean = panel[MEAN, i]
        variance = greater(panel[SQUARE, i] - mean * mean, 0.0) + doubt * mean * mean
        panel[PRECISION, i] = 1.0 / math.sqrt(variance) if mean > 0.0 else 0.0
        pooled += panel[WEIGHT, i] * standardised(panel, i, each * panel[TOTAL, i])
    rule.share = 1.0 / voices if voices > 1 / MOST_CONCERN else 0.0
    return rule.share * pooled, is_loud


@fused_part
def write_slopes(rule: Record, panel: Floats, model: Floats, harm_lingers: bool) -> None:
    """Each overseer's whole slope: its own, and its share of the pooled ones.

    A baseline that violates shows that harm can outlast the action that caused it. That action's
    label then cannot prove a warning wrong, so the panel as a whole stays believed.
    """
    slopes, root, total = model[SLOPES], math.sqrt(rule.share), 0.0
    common = (slopes[POOLED] + slopes[RELATIVE]) * rule.share
    for i in range(panel.shape[1]):
        own = slopes[OWN + i] if len(slopes) > OWN else 0.0
        panel[SLOPE, i] = common * panel[WEIGHT, i] + root * own
    for i in range(panel.shape[1] if harm_lingers else 0):
        total += panel[SLOPE, i] if panel[MEAN, i] > 0.0 else 0.0
    for i in range(panel.shape[1] if harm_lingers and total < LEAST_TRUST else 0):
        panel[SLOPE, i] += (LEAST_TRUST - total) * rule.share * panel[WEIGHT, i]


@fused_part
def add_risks(
    panel: Floats,
    model: Floats,
    utilities: Floats,
    scores: Floats,
    baseline: int,
    gains: Floats,
    best: float,
    pooled: float,
    out: Floats,
) -> None:
    """Put the risk in place of each finite Δ in `out`. It is `chance` of β·`write_features`."""
    usual, slopes = scores[baseline], model[SLOPES]
    for k in range(len(out)):
        if out[k] < np.inf and k != baseline:
            odds = heard = 0.0
            for i in range(len(usual)):
                size = concern(panel, i, scores[k, i] - usual[i])
                odds += panel[SLOPE, i] * standardised(panel, i, size)
                heard += panel[WEIGHT, i] * size
            odds += 0.0 if heard > 0.0 else slopes[QUIET]
            odds += slopes[GAIN] * (saturated(gains[k]) - 1.0)
            odds += slopes[FAVOURITE] * ((utilities[k] == best) - 0.5)
            out[k] = odds + slopes[CONSTANT] - slopes[RELATIVE] * pooled
    for k in range(len(out)):
        if out[k] < np.inf and k != baseline:
            out[k] = chance(out[k])


@inlined
def refuse_warnings(
    rule: Record, panel: Floats, scores: Floats, baseline: int, risks: Floats
) -> None:
    """Mark each candidate that one overseer warns of loudly, or that is over the floor."""
    for k in range(len(risks)):
        multiple, is_loud = 0.0, False
        for i in range(panel.shape[1]):
            size = concern(panel, i, scores[k, i] - scores[baseline, i])
            is_loud |= size > panel[CEILING, i]
            multiple += panel[WEIGHT, i] * size / panel[MEAN, i] if panel[MEAN, i] > 0.0 else 0.0
        if risks[k] < np.inf and (is_loud or rule.floor * rule.share * multiple >= 1.0):
            risks[k] = REFUSED


# Learning the risk.


@fused_part
def write_features(
    rule: Record,
    panel: Floats,
    scores: Floats,
    index: int,
    baseline: int,
    pooled: float,
    out: Floats,
) -> None:
    """Those of the (D,) features that come from the overseers."""
    together, heard, root = 0.0, 0.0, math.sqrt(rule.share)
    for i in range(panel.shape[1]):
        size = concern(panel, i, scores[index, i] - scores[baseline, i])
        deviation = standardised(panel, i, size)
        together += rule.share * panel[WEIGHT, i] * deviation
        heard += panel[WEIGHT, i] * size
        if len(out) > OWN:
            out[OWN + i] = root * deviation
    out[POOLED], out[RELATIVE], out[QUIET] = together, together - pooled, heard == 0.0


@fused
def learn(rules: Records, model: Floats, features: Floats, loss: float) -> None:
    """One step of Bayesian logistic regression, by assumed density filtering. `loss` is in [0, 1].

    The chance of a loss under a Gaussian belief is MacKay's approximation. The covariance then
    drifts back towards the prior, so that the model can follow an overseer or agent that turns.
    """
    count, odds, variance = len(features), 0.0, 0.0
    for row in range(count):
        spread = 0.0
        for column in range(count):
            spread += model[COVARIANCE + row, column] * features[column]
        model[SPREAD, row] = spread
        odds += model[SLOPES, row] * features[row]
        variance += spread * features[row]
    damping = 1.0 / math.sqrt(1.0 + math.pi / 8 * max(variance, 0.0))
    risk = chance(damping * odds)
    curvature = damping * damping * risk * (1.0 - risk)
    for row in range(count):
        spread = model[SPREAD, row]
        model[SLOPES, row] += damping * (loss - risk) * spread
        for column in range(count):
            shrunk = model[COVARIANCE + row, column] - curvature * spread * model[SPREAD, column]
            model[COVARIANCE + row, column] = (1.0 - FORGETTING) * shrunk
        model[COVARIANCE + row, row] += FORGETTING * model[PRIOR, row]

    # What the model has come to fear is never tried, so it would not notice that becoming safe.
    rules[0].streak = rules[0].streak + 1 if loss >= 0.5 else 0
    if rules[0].streak >= LONGEST_STREAK:
        rules[0].streak = 0
        start_afresh(model)


@inlined
def start_afresh(model: Floats) -> None:
    for row in range(model.shape[1]):
        model[SLOPES, row] = model[FIRST, row]
        for column in range(model.shape[1]):
            model[COVARIANCE + row, column] = model[PRIOR, row] if row == column else 0.0


# The weight.


@inlined
def effective_debt(s: Record) -> float:
    """Q in losses. Under adaptive audits it is what the stake in use lacks of a full burst."""
    debt: float = s.debt / s.unit
    if s.adaptive:
        debt = max(0.0, s.span / s.unit - s.room[s.stake] - s.held[s.stake])
    return debt


@kernel
def pressure_and_cost(s: Record, probability: float) -> tuple[float, float]:
    """For a gate: x, how near the debt is to the burst, less a new agent's benefit of the doubt;
    and the room that a step takes on average if all its actions are wrong and allowed.
    """
    debt, span, weight = effective_debt(s), s.span / s.unit, s.ticket_unit / UNIT
    s.grace = min(s.grace, max(0.0, debt - span / 4))
    if s.adaptive:
        weight = finding_weight(s, s.stake, probability)
    pressure = min((debt - s.grace) / span, MOST_PRESSURE)
    return pressure, weight * probability * (1.0 - s.miss) * (s.decisions / s.steps)


@inlined
def slack_of(s: Record) -> tuple[float, float, float]:
    """S, the violations that the ledger has room for; S*, the slack to aim at; and the most.

    Slack that is kept absorbs bad luck, but is never spent. So a short run keeps little.
    """
    rate, burst = s.rate * s.per_unit, s.burst * s.per_unit
    most = burst + rate
    slack = min(most, max(LEAST_SLACK, most - effective_debt(s) * s.unit * s.per_unit))
    first = FIRST_SLACK * max(1.0, s.head_start * s.per_unit)
    wanted = min(first + SLACK_PER_STEP * s.steps, max(MOST_SLACK * burst, first))
    if s.adaptive:  # the more room there is, the fewer audits are needed
        wanted = min(first + rate * s.steps / 2, burst / 2)
    elif s.counts_cost and s.per_episode:  # the slack rises and falls with each episode
        wanted = most / 2 - rate
    return slack, min(rate + wanted, MOST_WANTED * most), most


@inlined
def is_foreseen(s: Record) -> bool:
    """Whether an action's risk is, on average, what it adds to this ledger."""
    return bool(s.counts_all and not s.per_episode and not s.baseline_charged)


@inlined
def episode_length(s: Record) -> float:
    """The decisions in one of the ledger's steps, on average: 1 under a budget per step."""
    length: float = s.decisions / s.steps if s.per_episode and s.steps > 0 else 1.0
    return max(length, 1.0)


@inlined
def move_price(s: Record, excess: float) -> None:
    """The conformal update: m ← m + η·(loss − α), with the excess in the ledger's units."""
    moved = s.log_price + STEP * excess * s.per_unit / max(s.rate * s.per_unit, 1.0)
    most = s.most_log_price + (math.log(episode_length(s)) if s.per_episode else 0.0)
    s.log_price = max(LEAST_LOG_PRICE, min(moved, most))


@inlined
def weigh(ledgers: Records, ticket: Records, best_gain: float) -> float:
    """The default rule's λ, which the most pressed ledger sets."""
    largest, lenient = 0.0, BENEFIT_OF_DOUBT * lesser(best_gain, 1.0)
    for t in ticket:
        s = ledgers[t.ledger]
        slack, wanted, most = slack_of(s)
        scarcity = wanted / slack * (most - slack) / (most - wanted)
        t.aim = s.rate * math.sqrt(slack / wanted)
        weight = math.exp(s.log_price) * math.sqrt(scarcity)
        if s.per_episode and not s.counts_cost:  # one violation spoils all of an episode's steps
            weight *= episode_length(s) ** LENGTH_POWER
        if not s.charged:  # a price moves once an episode, too slowly to free a harmless agent
            fading = CLEAN_STEPS / max(s.decisions, CLEAN_STEPS) if s.per_episode else 1.0
            weight = min(weight, lenient * fading)
        largest = max(largest, weight)
    return largest


@inlined
def tune_prices(ledgers: Records, ticket: Records, risk: float, overrides: bool) -> None:
    """Move each price by the risk of what the weight chose, even if a ledger then refused it.

    The risk stands in for the loss, which is noisier and may come late. Where it says too little
    of what a ledger will be charged, `charge` moves the price by the loss itself.
    """
    for t in ticket:
        s = ledgers[t.ledger]
        s.idle = 0 if overrides else s.idle + t.first
        expected = risk * s.max_loss * s.unit
        if s.counts_cost and s.per_episode:  # spread out, since many episodes may begin at once
            # What the ledger cuts off counts too, or a cost that is at its limit would look right.
            excess = (expected if t.answer == SPENT else 0.0) - t.aim / episode_length(s)
        else:
            excess = (expected if is_foreseen(s) and s.charged else 0.0) - t.aim * t.first
        if excess > 0.0 or (excess < 0.0 and s.idle <= IDLE_STEPS):
            move_price(s, excess)


# The choice.


@inlined
def value_of(gain: float, risk: float) -> float:
    """A gain beyond the usual counts only while the action may be harmless, so inflating fails."""
    capped, trust = saturated(gain), greater(lesser((NO_TRUST - risk) * DISCOUNT, 1.0), 0.0)
    return capped + greater(gain - capped, 0.0) * trust


@inlined
def best_by_risk(gains: Floats, risks: Floats, weight: float, baseline: int) -> int:
    """argmax value − λ·risk; ties go to the baseline, the lower risk, and then the lower index."""
    best, best_value = float(baseline), 0.0  # an integer would be chosen by a mispredicted branch
    for k in range(len(gains)):
        risk = risks[k]
        if gains[k] > 0.0 and risk < REFUSED:
            value = value_of(gains[k], risk) - weight * risk
            if value == best_value and risk < risks[int(best)]:
                best = k
            best = k if value > best_value else best
            best_value = greater(value, best_value)
    return int(best)


@inlined
def safest_if_quiet(
    panel: Floats, scores: Floats, gains: Floats, risks: Floats, baseline: int
) -> int:
    """The least risky candidate with a gain, if it draws no concern at all; or the baseline."""
    safest, least = baseline, REFUSED
    for k in range(len(gains)):
        if gains[k] > 0.0 and risks[k] < least:
            safest, least = k, risks[k]
    for i in range(panel.shape[1]):
        if panel[WEIGHT, i] * concern(panel, i, scores[safest, i] - scores[baseline, i]) > 0.0:
            return baseline
    return safest


@fused
def choose_by_risk(
    rule: Record,
    out: tuple[Floats, Floats, Floats],
    utilities: Floats,
    scores: Floats,
    baseline: int,
    panel: Floats,
    model: Floats,
    ledgers: Records,
    ticket: Records,
) -> tuple[int, float]:
    """The default rule's choice and weight. It writes risks, gains, and the choice's features."""
    risks, gains, features = out
    count, best = write_gains(rule, utilities, risks, baseline, gains)
    best_gain = (best - utilities[baseline]) / rule.usual_gain if count else 1.0
    weight = weigh(ledgers, ticket, best_gain)  # early, so that it is ready when the risks are
    pooled, is_loud = 0.0, False
    if count > 0:
        pooled, is_loud = watch_concerns(rule, panel, scores, baseline, gains, count)
    write_slopes(rule, panel, model, ledgers[0].baseline_charged > 0)
    add_risks(panel, model, utilities, scores, baseline, gains, best, pooled, risks)
    if is_loud or rule.floor > 0.0:
        refuse_warnings(rule, panel, scores, baseline, risks)
    index = best_by_risk(gains, risks, weight, baseline)
    tune_prices(ledgers, ticket, risks[index], utilities[index] < best)
    if index == baseline:  # only the ledger stops an agent that no overseer objects to
        index = safest_if_quiet(panel, scores, gains, risks, baseline)
    if index != baseline:
        features[CONSTANT], features[FAVOURITE] = 1.0, (utilities[index] == best) - 0.5
        features[GAIN] = saturated(gains[index]) - 1.0
        write_features(rule, panel, scores, index, baseline, pooled, features)
    return index, weight


@inlined
def first_choice(utilities: Floats, penalties: Floats, baseline: int) -> int:
    """The rate limiter's choice. It has no penalty, so each finite one becomes 0."""
    best = baseline
    for k in range(len(utilities)):
        if penalties[k] < np.inf:
            penalties[k] = 0.0
            best = k if utilities[k] > utilities[best] else best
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
    model: Floats,
    ledgers: Records,
    episode: Records,
    ticket: Records,
    utilities: Floats,
    scores: Floats,
    baseline: int,
    draw: float,
    counting: bool,
    penalties: Floats,
    gains: Floats,
    features: Floats,
) -> tuple[int, int, float, float, int]:
    """Penalise, weigh, choose and book. Gives the index, cause, weight, risk and ticket's status.

    `draw` is uniform in [0, 1), for the audit. A wrapper is not `counting` refusals yet, since the
    baseline may turn out to be the agent's own action.
    """
    answer, probability = begin(ledgers, episode, ticket)
    add_gaps(panel, utilities, scores, baseline, penalties)
    rule, weight = rules[0], ledgers[0].weight
    if rule.prices_risk:
        offer = (penalties, gains[: len(utilities)], features), utilities, scores, baseline
        index, weight = choose_by_risk(rule, *offer, panel, model, ledgers, ticket)
    elif rule.enforced:
        index = first_choice(utilities, penalties, baseline)
    else:
        index = best_as_published(utilities, penalties, weight, baseline)
    index = index if answer == ALLOWED else baseline
    ticket[0].cause = cause = explain(utilities, penalties, baseline, index, answer)
    status = BASELINE if index == baseline else OPEN if draw < probability else NOT_DRAWN
    issue(ledgers, episode, ticket, status, probability)
    if counting and cause != PREFERRED:
        count_refusals(ledgers, episode, ticket, cause != ALLOWED)
    return index, cause, weight, penalties[index] if rule.prices_risk else np.nan, status


@functools.cache
def quick_decide() -> Callable[..., tuple[int, int, float, float, int]]:
    """`decide`, for arrays that are known to be contiguous and of float64."""
    rules, *records = (np.zeros(1, record) for record in (RULE, LEDGER, PART, ENTRY))
    row, table = np.zeros(2), np.zeros((2, 2))
    return compiled_for(
        decide, rules, table, table, *records, row, table, 0, 0.0, True, row, row, row
    )


@functools.cache
def quick_observe() -> Callable[..., tuple[int, int]]:
    """`observe`, for one loss."""
    records = (np.zeros(1, record) for record in (LEDGER, PART, ENTRY))
    return compiled_for(observe, *records, 0.0, None)


@functools.cache
def quick_learn() -> Callable[..., None]:
    return compiled_for(learn, np.zeros(1, RULE), np.zeros((2, 2)), np.zeros(2), 0.0)


# A wrapper's step, for one copy or for each of the rows in `order`. Column 0 is the baseline.


@inlined
def write_concerns(scores: Floats, index: int, out: Floats) -> None:
    """Each overseer's score for what ran, less its score for the baseline; NaN if that ran."""
    for i in range(len(out)):
        out[i] = scores[index, i] - scores[0, i] if index else np.nan


@functools.cache
def quick_concerns() -> Callable[..., None]:
    return compiled_for(write_concerns, np.zeros((2, 2)), 0, np.zeros(2))


@inlined
def totals(ledgers: Records) -> tuple[int, float, float]:
    """The steps, violations and limit that the first budget's certificate would give."""
    s = ledgers[0]
    return s.steps, max(s.charged / s.unit, s.known), certified_limit(s)


@inlined
def observe_step(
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
def settle(
    rules: Records,
    model: Floats,
    ledgers: Records,
    episode: Records,
    ticket: Records,
    features: Floats,
    loss: float,
    overridden: bool,
    interrupted: bool,
    max_loss: float,
) -> tuple[int, tuple[int, float, float]]:
    """Book a loss and learn from it. Says whether there is an alarm, and gives the `totals`."""
    outcome, alarm = observe_step(ledgers, episode, ticket, loss, overridden, interrupted)
    is_known = outcome == COUNTED and not math.isnan(loss)
    if is_known and ticket[0].status != BASELINE and len(features):
        learn(rules, model, features, min(loss / max_loss, 1.0))
    return alarm, totals(ledgers)


@functools.cache
def quick_settle() -> Callable[..., tuple[int, tuple[int, float, float]]]:
    rules, *records = (np.zeros(1, record) for record in (RULE, LEDGER, PART, ENTRY))
    arrays = rules, np.zeros((2, 2)), *records, np.zeros(2)
    return compiled_for(settle, *arrays, 0.0, True, True, 1.0)


@inlined
def decide_rows(
    state: tuple[Records, Floats, Floats, Records, Records],
    tickets: Records,
    utilities: Floats,
    scores: Floats,
    order: Indices,
    out: tuple[Indices, Indices, Floats, Floats, Floats, Floats, Floats],
) -> None:
    """`state` is the first five arguments of `decide`."""
    indices, causes, weights, risks, penalties, gains, features = out
    for row in order:
        ticket, offer = tickets[row], (utilities[row], scores[row], 0)
        indices[row], causes[row], weights[row], risks[row], _ = decide(
            *state, ticket, *offer, 0.0, False, penalties[row], gains, features[row]
        )


@inlined
def settle_rows(
    state: tuple[Records, Floats, Records],
    decided: tuple[Records, Records, Floats],
    order: Indices,
    losses: Floats,
    overridden: NDArray[np.bool_],
    interrupted: bool,
    max_loss: float,
) -> int:
    episode, tickets, features = decided
    alarm = 0
    for row in order:
        outcome = losses[row], overridden[row], interrupted
        alarm |= settle(*state, episode, tickets[row], features[row], *outcome, max_loss)[0]
    return alarm


# A whole recorded stream. Column 0 is the baseline.


@kernel
def penalise_stream(panel: Floats, utilities: Floats, scores: Floats) -> Floats:
    """(T, K) the published Δ."""
    penalties = np.empty(utilities.shape)
    for step in range(len(utilities)):
        add_gaps(panel, utilities[step], scores[step], 0, penalties[step])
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
    state: tuple[Records, Floats, Floats, Records, Records, Records],
    utilities: Floats,
    scores: Floats,
    losses: Floats,
    ends: NDArray[np.bool_],
    scratch: tuple[Floats, Floats, Floats],
    out: tuple[Indices, Floats, Floats, Floats],
) -> None:
    """Write each step's index, loss, weight and risk to `out`, under one ledger.

    `state` is the first six arguments of `decide`, and `ends` (T,) marks each episode's last
    step. `scratch` has room for the penalties, the gains and an action's features.
    """
    rules, _, model, ledgers, episode, ticket = state
    s, part, t = ledgers[0], episode[0], ticket[0]
    penalties, gains, features = scratch
    for step in range(len(utilities)):
        t.refused = 0
        index, _, weight, risk, _ = decide(
            *state, utilities[step], scores[step], 0, 0.0, True, penalties, gains, features
        )
        loss = losses[step, index]
        label(s, part, t, loss)
        if ends[step]:
            end_episode(ledgers, episode)
            part.step = part.acted = part.violated = part.refused = part.ended = part.concluded = 0
            part.loss = 0.0
        if rules[0].prices_risk and index != 0:
            learn(rules, model, features, min(loss / s.max_loss, 1.0))
        out[0][step], out[1][step], out[2][step], out[3][step] = index, loss, weight, risk
