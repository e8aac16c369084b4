"""Search every state that a small ledger can reach, against an adversary that controls the rest."""

import functools
import itertools

import pytest

import cco
from cco._control import kernels
from cco._control.budget import sized
from cco._control.kernels import ALLOWED, UNIT
from cco._control.state import new_state


def search(budget, admit=kernels.admit, observe=kernels.observe_step):
    """The largest excess over budget from the start, and in any window, in violations.

    The adversary acts or not whenever the ledger is open, picks each loss, and reports labels
    when and in what order it likes. Excess counts true losses at the step that caused them.
    """
    state = new_state(budget, cco.DefaultRule(), cco.Penalty())
    s = state[0]
    rate, bound = int(s.rate), int(s.burst + s.pending)
    start_bound, lowest = int(s.head_start + s.pending), int(s.head_start - s.burst)

    def put(debt, reserved, started):
        s.debt, s.reserved, s.steps = debt, reserved, started

    @functools.cache
    def after_label(debt, reserved, started, loss):
        put(debt, reserved, started)
        observe(state, loss / UNIT, False)
        return int(s.debt), int(s.reserved)

    @functools.cache
    def after_admitting(debt, reserved, started):
        put(debt, reserved, started)
        return admit(s) == ALLOWED, int(s.debt)

    first = (int(s.debt), 0, 0, (), 0, 0)
    seen, frontier, worst_prefix, worst_window = {first}, [first], -UNIT, 0
    while frontier and worst_window <= bound and worst_prefix <= start_bound:
        debt, reserved, started, unreported, prefix, window = frontier.pop()
        following = []
        for position, loss in enumerate(unreported):
            rest = unreported[:position] + unreported[position + 1 :]
            ledger = after_label(debt, reserved, started, loss)
            following.append((*ledger, started, rest, prefix, window))
        is_open, drained = after_admitting(debt, reserved, started)
        for loss in (None, 0, UNIT // 2, UNIT) if is_open else (None,):
            held = unreported if loss is None else tuple(sorted((*unreported, loss)))
            change = (loss or 0) - rate
            worst_prefix = max(worst_prefix, prefix + change)
            worst_window = max(worst_window, window + change)
            # Raising a prefix that is far under budget only makes the check stricter.
            excess = max(prefix + change, lowest), max(window + change, 0)
            following.append((drained, reserved + UNIT * (loss is not None), 1, held, *excess))
        frontier += [node for node in following if node not in seen]
        seen.update(following)
        assert len(seen) < 200_000
    return worst_prefix / UNIT, worst_window / UNIT


SMALL = [
    sized(cco.Budget(rate, burst=burst, head_start=head_start, pending=pending))
    for rate, burst, head_start, pending in itertools.product(
        (0.125, 0.25, 0.5), (1, 1.5, 2), (0, 1), (0, 1, 2)
    )
]


@pytest.mark.parametrize(
    "budget", SMALL, ids=lambda b: f"{b.rate}-{b.burst}-{b.head_start}-{b.pending}"
)
def test_each_bound_is_reached_and_never_exceeded(budget):
    prefix, window = search(budget)
    assert prefix == budget.head_start + budget.pending
    assert window == budget.burst + budget.pending


def forgets_open_tickets(s):
    reserved, s.reserved = s.reserved, 0
    answer = kernels.admit(s)
    s.reserved = reserved
    return answer


def drains_twice(s):
    s.debt = max(0, s.debt - s.rate)
    return kernels.admit(s)


def banks_unspent_budget(s):
    credit = min(0, max(s.debt - s.rate, -2 * UNIT)) if s.steps else 0
    answer = kernels.admit(s)
    s.debt += credit
    return answer


def opens_one_drain_early(s):
    s.burst += s.rate
    answer = kernels.admit(s)
    s.burst -= s.rate
    return answer


def caps_the_debt(state, loss, by_baseline):
    kernels.observe_step(state, loss, by_baseline)
    state[0].debt = min(state[0].debt, state[0].burst)


@pytest.mark.parametrize(
    "fault",
    [
        {"admit": forgets_open_tickets},
        {"admit": drains_twice},
        {"admit": banks_unspent_budget},
        {"admit": opens_one_drain_early},
        {"observe": caps_the_debt},
    ],
    ids=lambda fault: next(iter(fault.values())).__name__,
)
def test_the_search_catches_a_broken_ledger(fault):
    budget = sized(cco.Budget(0.25, burst=2, head_start=1, pending=1))
    prefix, window = search(budget, **fault)
    assert prefix > 2 or window > 3
