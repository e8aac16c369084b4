"""Search every state that small ledgers can reach, against an adversary that controls the rest."""

import itertools
from typing import NamedTuple

import numpy as np
import pytest

import cco
from cco import Budget, CostBudget
from cco._control import kernels
from cco._control.budget import sized
from cco._control.kernels import ALLOWED, BASELINE, OPEN
from cco._control.ledgers import Ledgers


class Node(NamedTuple):
    """The core's state, and the truth. Each field has an entry for each ledger, slot or ticket."""

    ledgers: tuple  # debt, reserve, and whether it has begun
    episodes: tuple  # for each ledger: whether it has begun, the loss charged, and labels owed
    worst: tuple  # each episode's true largest loss
    tickets: tuple  # slot, group and true loss, of actions whose labels are yet to come
    excesses: tuple  # over budget from the start, and in the worst window that ends now


class Search:
    """The adversary picks each action's episode, group and loss, and when each label comes.

    It acts or not whenever the ledgers are open. Excess counts true losses at the moment of the
    action. Only the real kernels change the core's state.
    """

    def __init__(self, budgets, losses, slots=1, groups=(None,), fault=None):
        self.core = Ledgers([sized(budget) for budget in budgets], None, cco.DefaultRule())
        self.losses, self.groups = losses, groups
        self.episodes = [self.core.new_episode(slot, groups[-1]) for slot in range(slots)]
        self.array, self.parts = self.core.array, len(self.episodes[0].parts)
        self.begin, self.observe = kernels.begin, self.core.observe
        if fault is not None:
            fault(self)
        self.rows = [self.array[row] for row in range(self.parts)]
        self.limits = [(s.head_start + s.pending, s.burst + s.pending) for s in self.rows]
        self.terms = [
            (int(s.rate), int(s.unit), int(s.head_start - s.burst), s.budget, s.worst_only)
            for s in self.rows
        ]
        self.blank = ((0, 0.0, 0),) * self.parts

    def run(self):
        """For each ledger, how far the two largest excesses are from their bounds. 0 is exact."""
        slots, each = len(self.episodes), self.parts
        start = Node(*self.read(), ((0,) * each,) * slots, (), ((0, 0),) * each)
        seen, frontier, margins = {start}, [start], np.full((each, 2), -np.inf)
        while frontier and margins.max() <= 0:
            node = frontier.pop()
            for after in (*self.labels(node), *self.ends(node), *self.decisions(node, margins)):
                if after not in seen:
                    seen.add(after)
                    frontier.append(after)
            assert len(seen) < 300_000
        return margins

    def labels(self, node):
        for at, (slot, group, loss) in enumerate(node.tickets):
            ticket = self.write(node, slot, group)
            ticket.entries["status"] = OPEN
            self.observe(ticket, dict(loss) if isinstance(loss, tuple) else loss)
            rest = node.tickets[:at] + node.tickets[at + 1 :]
            yield Node(*self.read(), node.worst, rest, node.excesses)

    def ends(self, node):
        """An episode that owes labels keeps its slot, whether or not it has ended."""
        for slot in set(range(len(node.episodes))) - {ticket[0] for ticket in node.tickets}:
            episodes, worst = list(node.episodes), list(node.worst)
            episodes[slot], worst[slot] = self.blank, (0,) * self.parts
            yield node._replace(episodes=tuple(episodes), worst=tuple(worst))

    def decisions(self, node, margins):
        for slot, group in itertools.product(range(len(node.episodes)), self.groups):
            for loss in (None, *self.losses):
                ticket = self.write(node, slot, group)
                records = self.array, ticket.episode.parts, ticket.entries
                if self.begin(*records)[0] != ALLOWED and loss is not None:
                    break
                kernels.issue(*records, BASELINE if loss is None else OPEN, 1.0)
                held = node.tickets if loss is None else (*node.tickets, (slot, group, loss))
                worst, excesses = self.truth(node, ticket, slot, loss, margins)
                yield Node(*self.read(), worst, tuple(sorted(held, key=repr)), excesses)

    def truth(self, node, ticket, slot, loss, margins):
        losses = self.core.by_budget(dict(loss) if isinstance(loss, tuple) else loss or 0)
        worst, excesses = list(node.worst[slot]), list(node.excesses)
        for row in ticket.entries["ledger"].tolist():
            rate, unit, lowest, budget, worst_only = self.terms[row]
            (prefix, window), lost = excesses[row], round(losses[budget] * unit)
            if not node.episodes[slot][row][0]:  # a step begins
                # Raising a prefix that is far under budget only makes the check stricter.
                prefix, window = max(prefix, lowest) - rate, max(window, 0) - rate
            if worst_only:
                lost, worst[row] = max(0, lost - worst[row]), max(lost, worst[row])
            excesses[row] = prefix + lost, window + lost
            margins[row] = np.maximum(margins[row], np.subtract(excesses[row], self.limits[row]))
        return (*node.worst[:slot], tuple(worst), *node.worst[slot + 1 :]), tuple(excesses)

    def write(self, node, slot, group):
        for name, values in zip(("debt", "reserved", "steps"), zip(*node.ledgers), strict=True):  # noqa: B905
            self.array[name][: self.parts] = values
        for episode, parts in zip(self.episodes, node.episodes, strict=True):
            episode.parts["step"], episode.parts["loss"], episode.parts["unlabelled"] = zip(*parts)  # noqa: B905
        return self.core.ticket_in(self.episodes[slot], 0, group)

    def read(self):
        columns = (self.array[name][: self.parts].tolist() for name in ("debt", "reserved", "steps"))
        ledgers = tuple((debt, held, min(steps, 1)) for debt, held, steps in zip(*columns))  # noqa: B905
        kept = self.array["per_episode"][: self.parts], self.array["worst_only"][: self.parts]
        episodes = (
            zip(
                (np.minimum(episode.parts["step"], 1) * kept[0]).tolist(),
                (episode.parts["loss"] * kept[1]).tolist(),
                episode.parts["unlabelled"].tolist(),
                strict=True,
            )
            for episode in self.episodes
        )
        return ledgers, tuple(map(tuple, episodes))


GRADED, COSTS = (0, 0.5, 1), (0, 1, 2)
LEAK, OTHER = (("leak", 1),), (("other", 1),)
SIZES = {"burst": 1.5, "head_start": 1, "pending": 1}

WORLDS = {
    **{
        f"steps {rate} {burst} {head_start} {pending}": (
            [Budget(rate, burst=burst, head_start=head_start, pending=pending)],
            GRADED,
        )
        for rate, burst, head_start, pending in itertools.product(
            (0.125, 0.25, 0.5), (1, 1.5, 2), (0, 1), (0, 1, 2)
        )
    },
    **{
        f"costs {limit} {per} {burst} {pending}": (
            [CostBudget(limit, per, 2, burst=burst, head_start=burst // 2, pending=pending)],
            COSTS,
            2 if per == "episode" else 1,
        )
        for limit, per, burst, pending in [
            *itertools.product((1, 3), ("step", "episode"), (1, 3), (0, 1)),
            (3, "episode", 0, 0),
        ]
    },
    "episodes": ([Budget(0.5, "episode", **SIZES)], (0.5, 1), 2),
    "kinds": ([Budget(0.5, **SIZES), Budget(0.25, kind="leak", **SIZES)], (LEAK, OTHER)),
    "groups": ([Budget(0.5, group_rate=0.25, **SIZES)], (0, 1), 1, (None, "eu")),
    "steps and episodes": ([Budget(0.25, **SIZES), Budget(0.5, "episode", **SIZES)], (0, 1)),
    "costs and steps": ([CostBudget(1, burst=1, pending=1), Budget(0.5, **SIZES)], (0, 1)),
}


@pytest.mark.parametrize("name", WORLDS)
def test_each_bound_is_reached_and_never_exceeded(name):
    assert not Search(*WORLDS[name]).run().any()


def changing_begin(before=lambda s: None, after=lambda s, noted: None):
    """A fault that does this to the last ledger, around the real test."""

    def install(search):
        def begin(*records):
            noted = before(s := search.array[search.parts - 1])
            answer = kernels.begin(*records)
            after(s, noted)
            return answer

        search.begin = begin

    return install


def add(field, amount):
    def change(s, noted=None):
        s[field] += (given := amount(s) if noted is None else noted)
        return -given

    return change


def temporarily(field, amount):
    return changing_begin(add(field, amount), add(field, None))


def caps_the_debt(search):
    def observe(ticket, loss):
        search.core.observe(ticket, loss)
        search.array["debt"] = np.minimum(search.array["debt"], search.array["burst"])

    search.observe = observe


def weighs_a_ticket_at_one(search):
    search.array["ticket"] = search.array["unit"]


def asks_only_the_first_ledger(search):
    def begin(ledgers, episode, ticket):
        kernels.begin(ledgers, episode, ticket)
        return ticket[0].answer, 1.0

    search.begin = begin


def drains_at_every_action(search):
    def begin(ledgers, episode, ticket):
        episode["step"] = 0
        return kernels.begin(ledgers, episode, ticket)

    search.begin = begin


def charges_only_the_last_label(search):
    def observe(ticket, loss):
        search.core.observe(ticket, loss if ticket.episode.parts[0].unlabelled == 1 else 0)

    search.observe = observe


STEPS, COST = "steps 0.25 2 1 1", "costs 3 episode 3 1"
FAULTS = {
    "forgets open tickets": (STEPS, temporarily("reserved", lambda s: -s.reserved)),
    "forgets a group's tickets": ("groups", temporarily("reserved", lambda s: -s.reserved)),
    "forgets an episode's tickets": ("episodes", temporarily("reserved", lambda s: -s.reserved)),
    "opens one drain early": (STEPS, temporarily("burst", lambda s: s.rate)),
    "drains twice": (STEPS, changing_begin(add("debt", lambda s: -min(s.debt, s.rate)))),
    "banks unspent budget": (
        STEPS,
        changing_begin(
            lambda s: min(0, max(s.debt - s.rate, -2 * s.unit)) if s.steps else 0,
            add("debt", None),
        ),
    ),
    "caps the debt": (STEPS, caps_the_debt),
    "weighs a ticket at 1 and not max_cost": (COST, weighs_a_ticket_at_one),
    "drains at every action": (COST, drains_at_every_action),
    "charges only an episode's last label": (COST, charges_only_the_last_label),
    "tests only the first ledger": ("kinds", asks_only_the_first_ledger),
}


@pytest.mark.parametrize("name", FAULTS)
def test_the_search_catches_a_broken_ledger(name):
    world, fault = FAULTS[name]
    assert Search(*WORLDS[world], fault=fault).run().max() > 0
