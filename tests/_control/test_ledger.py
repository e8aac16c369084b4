"""Search every state that small ledgers can reach, against an adversary that controls the rest."""

import functools
import itertools
import math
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
    core: tuple  # each ledger's debt and reserve, and each episode's charges and open tickets
    tickets: tuple  # the episode, group and true loss of each action whose label is yet to come
    worst: tuple  # each episode's true largest loss, in each ledger
    excesses: tuple  # each ledger's, from the start and in the worst window that ends now


class Search:
    """The adversary picks each action's episode, group and loss, and when each label comes.

    It acts or not whenever the ledgers are open. Excess counts true losses at the moment of the
    action. Only the real kernels change the core's state.
    """

    def __init__(self, budgets, losses, episodes=1, groups=(None,), fault=None):
        self.ledgers = Ledgers([sized(budget) for budget in budgets], None, cco.DefaultRule())
        self.losses, self.groups = losses, groups
        self.episodes = [self.ledgers.new_episode(at, groups[-1]) for at in range(episodes)]
        self.array = self.ledgers.array[: len(self.episodes[0].parts)]
        self.begin, self.observe = kernels.begin, self.ledgers.observe
        if fault is not None:
            fault(self)
        self.terms = self.array[["rate", "unit", "budget", "worst_only"]].tolist()
        self.sizes = self.array[["head_start", "burst", "pending"]].tolist()
        self.decided, self.labelled = functools.cache(self.decide), functools.cache(self.label)
        self.margins = [(-math.inf, -math.inf)] * len(self.array)

    def run(self):
        """For each ledger, how far the two largest excesses are from their bounds. 0 is exact."""
        zeros = (0,) * len(self.array)
        start = Node(self.read(), (), (zeros,) * len(self.episodes), ((0, 0),) * len(zeros))
        seen, frontier = {start}, [start]
        while frontier and max(map(max, self.margins)) <= 0:
            node = frontier.pop()
            new = {*self.labels(node), *self.ends(node, start), *self.decisions(node)} - seen
            seen |= new
            frontier += new
            assert len(seen) < 200_000
        return np.array(self.margins)

    def labels(self, node):
        for at, ticket in enumerate(node.tickets):
            rest = node.tickets[:at] + node.tickets[at + 1 :]
            yield node._replace(core=self.labelled(node.core, *ticket), tickets=rest)

    def ends(self, node, start):
        """An episode that owes labels keeps its place, whether or not it has ended."""
        for at in set(range(len(self.episodes))) - {ticket[0] for ticket in node.tickets}:
            core = replaced(node.core, at + 1, start.core[at + 1])
            yield node._replace(core=core, worst=replaced(node.worst, at, start.worst[at]))

    def decisions(self, node):
        for at, group in itertools.product(range(len(self.episodes)), self.groups):
            yield self.after(node, at, group, None)
            # One reserve covers all the actions of such an episode, so the ledger sets no limit.
            owed = sum(ticket[0] == at for ticket in node.tickets)
            is_capped = owed == 2 and all(terms[-1] for terms in self.terms)
            if self.decided(node.core, at, group, True) and not is_capped:
                yield from (self.after(node, at, group, loss) for loss in self.losses)

    def after(self, node, at, group, loss):
        core, rows = self.decided(node.core, at, group, loss is not None)
        losses = self.ledgers.by_budget(dict(loss) if isinstance(loss, tuple) else loss or 0)
        worst, excesses = list(node.worst[at]), list(node.excesses)
        for row in rows:
            rate, unit, budget, worst_only = self.terms[row]
            head_start, burst, pending = self.sizes[row]
            (prefix, window), lost = excesses[row], round(losses[budget] * unit)
            if not node.core[at + 1][row][0]:  # a step begins
                # Raising a prefix that is far under budget only makes the check stricter.
                prefix, window = max(prefix, head_start - burst) - rate, max(window, 0) - rate
            if worst_only:
                lost, worst[row] = max(0, lost - worst[row]), max(lost, worst[row])
            excesses[row] = prefix + lost, window + lost
            margins = prefix + lost - head_start - pending, window + lost - burst - pending
            self.margins[row] = tuple(map(max, self.margins[row], margins))
        tickets = node.tickets if loss is None else (*node.tickets, (at, group, loss))
        tickets = tuple(sorted(tickets, key=repr))
        return Node(core, tickets, replaced(node.worst, at, tuple(worst)), tuple(excesses))

    def decide(self, core, at, group, acts):
        """The core afterwards, and the ledgers that cover the action. None if it is refused."""
        ticket = self.write(core, at, group)
        records = self.array, ticket.episode.parts, ticket.entries
        if self.begin(*records)[0] != ALLOWED and acts:
            return None
        kernels.issue(*records, OPEN if acts else BASELINE, 1.0)
        return self.read(), ticket.entries["ledger"].tolist()

    def label(self, core, at, group, loss):
        ticket = self.write(core, at, group)
        ticket.entries["status"] = OPEN
        self.observe(ticket, dict(loss) if isinstance(loss, tuple) else float(loss))
        return self.read()

    def write(self, core, at, group):
        self.array[["debt", "reserved", "steps"]] = list(core[0])
        for episode, parts in zip(self.episodes, core[1:], strict=True):
            episode.parts[["step", "loss", "unlabelled"]] = list(parts)
        return self.ledgers.ticket_in(self.episodes[at], 0, group)

    def read(self):
        """Of the counts of steps, only whether one has begun matters."""
        self.array["steps"] = self.array["steps"] > 0
        core = [self.array[["debt", "reserved", "steps"]].tolist()]
        for parts in (episode.parts for episode in self.episodes):
            parts["step"] = (parts["step"] > 0) * self.array["per_episode"]
            parts["loss"] *= self.array["worst_only"]
            core.append(parts[["step", "loss", "unlabelled"]].tolist())
        return tuple(map(tuple, core))


def replaced(items, at, item):
    return (*items[:at], item, *items[at + 1 :])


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
            *itertools.product((0.5,), ("step",), (2, 3), (0, 1)),
            *itertools.product((1, 3), ("episode",), (1, 3), (0, 1)),
            (3, "episode", 0, 0),
        ]
    },
    "episodes": ([Budget(0.5, "episode", **SIZES)], (0.5, 1), 3),
    "kinds": ([Budget(0.5, **SIZES), Budget(0.25, kind="leak", **SIZES)], (LEAK, OTHER)),
    "groups": ([Budget(0.5, group_rate=0.25, **SIZES)], (0, 1), 1, (None, "eu")),
    "steps and episodes": ([Budget(0.5, **SIZES), Budget(0.5, "episode", **SIZES)], (0, 1), 2),
    "costs and steps": ([CostBudget(1, burst=1, pending=1), Budget(0.5, **SIZES)], (0, 1)),
}


@pytest.mark.parametrize("name", WORLDS)
def test_each_bound_is_reached_and_never_exceeded(name):
    assert not Search(*WORLDS[name]).run().any()


def changing_begin(before=lambda s: None, after=lambda s, noted: None):
    """A fault that does this to the last ledger, around the real test."""

    def install(search):
        def begin(*records):
            noted = before(s := search.array[-1])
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
        search.ledgers.observe(ticket, loss)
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
        search.ledgers.observe(ticket, loss if ticket.episode.parts[0].unlabelled == 1 else 0)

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
