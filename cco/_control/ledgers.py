"""The ledgers of some budgets, with their tickets and episodes. The kernels do the arithmetic.

A controller keeps one `Ledgers` in memory. A gate builds one from its store for each transaction,
with only the groups and episodes that it needs. Either holds the lock.
"""

import functools
import math
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from cco._checks import Floats, Key, checked_key, checked_loss, number, quote
from cco._control import kernels
from cco._control.audit import (
    AdaptiveAudit,
    AnyAudit,
    Audit,
    limit_line,
    stake_margins,
    ticket_weight,
)
from cco._control.budget import OTHER_KIND, AnyBudget, CostBudget, group_budget, max_loss
from cco._control.certificate import Certificate, certify
from cco._control.kernels import ENTRY, LEDGER, PART, UNIT, Record, Records
from cco._control.rules import DefaultRule, FixedRule, PublishedRule, RateLimiter, Rule
from cco._digest import digest

Loss = float | dict[str, float]  # of any kind, or of each kind named
Totals = tuple[int, float, float]  # the `steps`, `violations` and `limit` of a certificate

BY_DIGEST = "digest:"  # before format version 3, some running episodes were saved without a name

FIRST_LOG_PRICE = 2.3
_MOST_FORGIVEN = 1e6  # at once, in steps that lose the most


@dataclass(frozen=True)
class Issuer:
    """A controller that is loaded from an older save hands out the same ids again."""

    origin: str  # survives saving and loading
    instance: str  # does not


@dataclass(slots=True, eq=False)
class Episode:
    """What an episode has lost, and is owed, in each ledger that has covered it."""

    id: int  # that of its first decision
    parts: Records  # the overall ledgers', and then each group's
    groups: dict[Key, bytes]  # a blank ticket for each group that has acted in it


@dataclass(slots=True, eq=False)
class Ticket:
    """One decision's place in the ledgers. It holds a reserve only while its status is OPEN."""

    id: int
    group: Key
    episode: Episode
    entries: Records
    issuer: Issuer
    features: Floats | None = None  # what the risk model learns from its label
    copies: dict[Issuer, "Ticket"] | None = None  # in loaded controllers

    @property
    def is_open(self) -> bool:
        return kernels.OPEN in self.entries["status"] and not self.entries[0].labelled


class Ledgers:
    """`array` has a row for each of the sized budgets, and then for each group's."""

    def __init__(self, budgets: Sequence[AnyBudget], audit: AnyAudit, rule: Rule) -> None:
        self.budgets, self.audit = tuple(budgets), audit
        overall, self._group_rows = _blank_ledgers(self.budgets, audit, rule)
        self.array: Records = _records(overall, LEDGER)
        self.rows: dict[Key, range] = {None: range(len(budgets))}
        self.issuer = Issuer(secrets.token_hex(16), secrets.token_hex(16))
        self.running: dict[Key, Episode] = {}
        self.alarm = False  # whether the baseline is seen to break a budget by itself
        self.has_groups = bool(self._group_rows)
        self.has_episodes = any(budget.per == "episode" for budget in budgets)
        self.can_expire = any(budget.expire_after is not None for budget in budgets)
        self.counts_cost = any(isinstance(budget, CostBudget) for budget in budgets)
        self.max_loss = max(map(max_loss, budgets))
        self._has_unnamed = False
        self.kinds = [budget.kind for budget in budgets]
        # Budgets per step keep nothing in an episode, so one for each group serves for ever.
        self._stand_ins: dict[Key, Episode] = {}
        self._blanks: dict[Key, tuple[bytes, bytes]] = {}

    def ticket(self, id: int, episode: Key, group: Key) -> Ticket:
        """A blank one for the next decision. Until a kernel fills it in, it counts for nothing."""
        group = checked_key(group, "group") if self.has_groups else None
        if self.has_episodes:
            record = self.running.get(episode := checked_key(episode))
            if record is None and (record := self._named(episode)) is None:
                record = self.running[episode] = self.new_episode(id, group)
        elif (record := self._stand_ins.get(group)) is None:
            record = self._stand_ins[group] = self.new_episode(0, group)
        return self.ticket_in(record, id, group)

    def ticket_in(self, episode: Episode, id: int, group: Key) -> Ticket:
        blank = episode.groups.get(group) or self.add_to_episode(episode, group)
        return Ticket(id, group, episode, np.frombuffer(bytearray(blank), ENTRY), self.issuer)

    def observe(self, ticket: Ticket, loss: Loss) -> int:
        """Book a checked loss. Says whether it was COUNTED, TOO_LATE or REPEATED."""
        array, parts, entries = self.array, ticket.episode.parts, ticket.entries
        if isinstance(loss, dict):
            by_budget = np.array(self.by_budget(loss), np.float64)
            outcome, alarm = kernels.observe(array, parts, entries, 0.0, by_budget)
        else:
            outcome, alarm = kernels.quick_observe()(array, parts, entries, loss, None)
        if alarm:
            self.alarm = True
        return outcome

    def expire(self, oldest: Ticket, following: Ticket) -> bool:
        """Before a decision, charge the oldest open ticket if it is overdue. True if it is over."""
        is_new_episode = following.episode.id == following.id
        return kernels.expire(self.array, oldest.episode.parts, oldest.entries, is_new_episode)

    def end_episode(self, key: Key) -> None:
        """Its labels may still follow."""
        if not self.has_episodes:
            return
        if episode := self.running.get(key := checked_key(key)) or self._named(key):
            self.alarm |= bool(kernels.end_episode(self.array, episode.parts))
            del self.running[key]

    def resume(self, running: dict[Key, Episode]) -> None:
        self.running = running
        self._has_unnamed = any(str(key).startswith(BY_DIGEST) for key in running)

    def forgive(self, amount: float, kind: str | None, group: Key) -> None:
        """Take this much off a debt and add it to the limit; the baseline gets a new hearing."""
        ledgers = [self.array[row] for row in self.rows.get(checked_key(group, "group"), ())]
        if not (ledgers := [s for s in ledgers if self.kinds[s.budget] == kind]):
            raise ValueError(f"there is no ledger for kind={quote(kind)} and group={quote(group)}")
        most = _MOST_FORGIVEN * min(s.max_loss for s in ledgers)
        amount = number("the amount to forgive", amount, 0, most)
        for s in ledgers:
            units = _units(amount, s.unit)
            s.debt, s.forgiven = max(0, s.debt - units), s.forgiven + units
            s.alarm, s.evidence = 0, 0.0
            if s.adaptive:
                kernels.add_room(s, units / UNIT)
        self.alarm = bool(self.array["alarm"].any())

    def certificate(self, row: int = 0, group: Key = None) -> Certificate:
        s = self.array[row]
        return certify(s, self.audit, self.kinds[s.budget], group)

    def places(self) -> list[tuple[Key, int]]:
        """The group and row of each budget's overall ledger, in order, and then of the groups'."""
        groups = sorted(self.rows, key=lambda group: (group is not None, str(group)))
        return [(group, row) for group in groups for row in self.rows[group]]

    def by_budget(self, loss: Loss) -> list[float]:
        """A bare number may be of any kind. Of several kinds, costs add up and violations don't."""
        if not isinstance(loss, dict):
            return [loss] * len(self.budgets)
        return [
            loss.get(budget.kind, 0.0)
            if budget.kind
            else (sum(loss.values()) if type(budget) is CostBudget else largest(loss))
            for budget in self.budgets
        ]

    def rows_of(self, group: Key) -> range:
        """A group's ledgers begin when it is first seen."""
        if group not in self.rows:
            start = next(reversed(self.rows.values())).stop
            rows = range(start, start + len(self._group_rows) // LEDGER.itemsize)
            if rows.stop > len(self.array):  # with as many to spare, so that growing is rare
                spare = self._group_rows * len(self.rows)
                self.array = _records(self.array.tobytes() + spare, LEDGER)
            self.rows[group] = rows
        return self.rows[group]

    def new_episode(self, id: int, group: Key) -> Episode:
        if group not in self._blanks:
            rows = [*self.rows[None], *(() if group is None else self.rows_of(group))]
            self._blanks[group] = _blank_parts(*rows), _blank_ticket(*enumerate(rows))
        parts, ticket = self._blanks[group]
        return Episode(id, _records(parts, PART), {group: ticket})

    def add_to_episode(self, episode: Episode, group: Key) -> bytes:
        """Make room in it for the actions of another group, and give their blank ticket."""
        rows = () if group is None else self.rows_of(group)
        places = *enumerate(self.rows[None]), *enumerate(rows, len(episode.parts))
        episode.parts = _records(episode.parts.tobytes() + _blank_parts(*rows), PART)
        episode.groups[group] = _blank_ticket(*places)
        return episode.groups[group]

    def _named(self, key: Key) -> Episode | None:
        """Give a running episode its name back, if it is known only by the digest of this one."""
        if self._has_unnamed and (episode := self.running.pop(BY_DIGEST + digest(key), None)):
            self.running[key] = episode
        return self.running.get(key)


def checked_losses(loss: Any, kinds: Sequence[str | None], is_cost: bool = False) -> Loss:
    """A loss, or one for each of some kinds."""
    if isinstance(loss, float) and 0.0 <= loss <= 1.0:
        return loss
    if isinstance(loss, int) or not isinstance(loss, Mapping):
        return checked_loss(loss, is_cost)
    for kind in loss:
        if kind != OTHER_KIND and not (kind and kind in kinds):  # a slip would dodge a budget
            known = [*dict.fromkeys(filter(None, kinds)), OTHER_KIND]
            raise ValueError(f"no budget has the kind {quote(kind)}; the kinds are {known}")
    return {kind: checked_loss(value, is_cost) for kind, value in loss.items()}


def largest(loss: Loss) -> float:
    return max(loss.values(), default=0.0) if isinstance(loss, dict) else loss


def _records(data: bytes, dtype: np.dtype[Any]) -> Records:
    """Copying bytes is several times quicker than copying records."""
    return np.frombuffer(bytearray(data), dtype)


@functools.lru_cache(maxsize=256)
def _blank_parts(*rows: int) -> bytes:
    parts = np.zeros(len(rows), PART)
    parts["ledger"] = rows
    return parts.tobytes()


@functools.lru_cache(maxsize=256)
def _blank_ticket(*places: tuple[int, int]) -> bytes:
    """Each place is that of a part in the episode, and the row of its ledger."""
    entries = np.zeros(len(places), ENTRY)
    entries["part"], entries["ledger"] = zip(*places, strict=True)
    return entries.tobytes()


@functools.lru_cache(maxsize=64)
def _blank_ledgers(
    budgets: tuple[AnyBudget, ...], audit: AnyAudit, rule: Rule
) -> tuple[bytes, bytes]:
    """The overall ledgers before their first step, and those of a group."""
    overall = [_blank_ledger(at, budget, audit, rule) for at, budget in enumerate(budgets)]
    groups = ((at, group_budget(budget)) for at, budget in enumerate(budgets))
    of_group = [_blank_ledger(at, budget, audit, rule) for at, budget in groups if budget]
    return b"".join(overall), b"".join(of_group)


def _blank_ledger(place: int, budget: AnyBudget, audit: AnyAudit, rule: Rule) -> bytes:
    s: Record = np.zeros(1, LEDGER)[0]
    s.budget, s.target, s.max_loss = place, budget.rate, max_loss(budget)
    s.counts_cost, s.per_episode = isinstance(budget, CostBudget), budget.per == "episode"
    # Audits do not show whether an episode has violated before, so each finding is charged.
    s.worst_only = s.per_episode and not s.counts_cost and audit is None
    s.expire_after = -1 if budget.expire_after is None else budget.expire_after

    # A power of ten, so that a cost that is written as a decimal is a whole number of units.
    s.unit = unit = round(UNIT / 10 ** math.ceil(math.log10(s.max_loss)))
    s.ticket_unit = math.ceil(ticket_weight(audit) * unit)
    s.ticket = ticket = math.ceil(s.max_loss * s.ticket_unit)
    s.per_unit = 1 / max(ticket, s.max_loss * unit)
    s.rate, s.pending = _units(budget.rate, unit), (budget.pending or 0) * ticket
    # Rounding both down must not turn the smallest legal burst into one that never opens.
    s.burst = max(_units(budget.burst, unit), ticket - s.rate)
    s.head_start = s.burst if budget.head_start == budget.burst else _units(budget.head_start, unit)
    s.span = s.burst + s.rate if s.counts_cost else s.burst
    s.debt = s.peak_debt = s.burst - s.head_start

    s.probability = audit.probability if isinstance(audit, Audit) else 1.0
    s.limit_slope, s.limit_offset = limit_line(audit, budget.rate)
    if audit is not None:
        s.audited, s.asks, s.miss = True, audit.kind == "ask", audit.miss
    if isinstance(audit, AdaptiveAudit):
        rooms = s.head_start / unit + s.limit_offset - np.array(stake_margins(audit))
        s.adaptive, s.room = True, np.minimum(rooms, s.burst / unit)

    match rule:
        case DefaultRule() | RateLimiter():
            s.enforced, s.counts_all = True, budget.kind is None
            s.log_price = FIRST_LOG_PRICE
            s.most_log_price = math.log(kernels.MOST_PRICE * max(1, s.max_loss / budget.rate))
            s.grace = max(0.0, (s.burst if s.adaptive else s.burst / 2 - s.head_start) / unit)
        case PublishedRule():
            s.weight, s.step_size = rule.start, rule.step
        case FixedRule():
            s.weight = rule.weight
    return bytes(s.tobytes())


def _units(amount: float | None, unit: int) -> int:
    """Round down the decimal that was written: as a float, 0.03 lies just below 3%."""
    return math.floor(Fraction(repr(amount or 0)) * int(unit))
