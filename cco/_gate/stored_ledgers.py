"""The ledgers of one period, read from a store as far as a transaction needs them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from cco._checks import Key
from cco._control import kernels
from cco._control.kernels import Record
from cco._control.ledgers import Episode, Ledgers, Loss, Ticket
from cco._control.records import SavedEpisode, SavedGroup, SavedTicket
from cco._control.rules import DefaultRule
from cco._digest import digest
from cco._gate import corrections, tracking
from cco._gate.config import LIVE, GateConfig, read_config
from cco._gate.store.records import Transaction, reporting_damage

_RULE = DefaultRule()


class LedgerStatus(NamedTuple):
    """How one ledger stands towards the call in hand."""

    ledger: Record
    kind: str | None
    group: Key
    answer: int  # ALLOWED, SPENT or WAITING


class StoredLedgers:
    """In shadow and fixed mode, a second set that is `measuring` counts what really happens."""

    def __init__(self, store: Transaction, period: int, measuring: bool = False) -> None:
        self._store, self.name = store, f"{period}-measured" if measuring else str(period)
        with reporting_damage(store.name):
            self.config: GateConfig = read_config(store.header.periods[period])
        audit = None if measuring else self.config.audit
        self.ledgers = Ledgers(self.config.budgets, audit, _RULE)
        self.episodes: dict[int, Episode] = {}
        self._period, self._is_certified = period, measuring == (self.config.mode != LIVE)

    def begin(self, number: int, episode: Key, group: Key) -> tuple[Ticket, float]:
        """Count a call in every ledger that covers it. Gives the chance of an audit too."""
        ledgers = self.ledgers
        if self._is_certified:
            tracking.note(self._store, self._period, ledgers)
        self.read_group(group)
        if ledgers.has_episodes:
            self._read_running(episode)
        ticket = ledgers.ticket(number, episode, group)
        if ledgers.has_episodes:
            self.episodes[ticket.episode.id] = ticket.episode
            self._store.put(self.running_key(digest(episode)), ticket.episode.id)
        if ledgers.can_expire:
            self._expire(ticket)
        return ticket, kernels.begin(ledgers.array, ticket.episode.parts, ticket.entries)[1]

    def statuses(self, ticket: Ticket) -> list[LedgerStatus]:
        ledgers, found = self.ledgers, []
        rows, answers = ticket.entries["ledger"].tolist(), ticket.entries["answer"].tolist()
        for row, answer in zip(rows, answers, strict=True):
            group = None if row in ledgers.rows[None] else ticket.group
            kind = ledgers.kinds[ledgers.array["budget"][row]]
            found.append(LedgerStatus(ledgers.array[row], kind, group, answer))
        return found

    def issue(self, ticket: Ticket, status: int, probability: float, id: str, asked: bool) -> None:
        """Book the verdict with this id."""
        records = self.ledgers.array, ticket.episode.parts, ticket.entries
        kernels.issue(*records, status, probability)
        kernels.count_ask(*records, asked)
        if status == kernels.OPEN:
            self.wait_for(id)

    def wait_for(self, id: str) -> None:
        """Note an open ticket, if it can expire."""
        if self.ledgers.can_expire:
            self._store.put(f"open/{self.name}", [*self._open(), id])

    def observe(self, saved: SavedTicket, id: str, loss: Loss) -> SavedTicket:
        """Gives the closed ticket, which `amend` takes."""
        self.ledgers.observe(ticket := self._ticket(saved), loss)
        if self.ledgers.can_expire:
            self._store.put(f"open/{self.name}", [one for one in self._open() if one != id])
        corrections.note_steps(self.ledgers, ticket)
        return SavedTicket.of(ticket)

    def amend(self, closed: SavedTicket, before: Loss, after: Loss) -> SavedTicket:
        corrections.amend(self.ledgers, ticket := self._ticket(closed), before, after)
        return SavedTicket.of(ticket)

    def note_approved(self, group: Key, loss: Loss, audited: bool) -> None:
        """Count the loss of a call that a person approved, which is never charged."""
        ledgers, losses = self.ledgers, self.ledgers.by_budget(loss)
        for row in {*ledgers.rows[None], *self.read_group(group)}:
            ledger = ledgers.array[row]
            ledger.approved += losses[ledger.budget]
            ledger.overlooked += audited and losses[ledger.budget] > 0

    def end_episode(self, episode: Key) -> None:
        self._read_running(episode)
        self.ledgers.end_episode(episode)
        self._store.drop(self.running_key(digest(episode)))

    def read_group(self, group: Key) -> range:
        """The rows of its ledgers, which are new if it has none."""
        if group is None or not self.ledgers.has_groups:
            return range(0)
        if group not in self.ledgers.rows:
            self._restore(self._store.get(self._group_key(group), SavedGroup.model_validate))
        return self.ledgers.rows_of(group)

    def read_overall(self) -> None:
        saved = self._store.get(self._group_key(None), SavedGroup.model_validate)
        with reporting_damage(self._store.name):
            if saved is None:  # a new one would come with a new allowance
                raise ValueError("its ledger is missing")
        self._restore(saved)

    def read_every_group(self) -> None:
        for saved in self._store.under(f"ledgers/{self.name}/", SavedGroup.model_validate):
            self._restore(saved)

    def save(self) -> None:
        for group in self.ledgers.rows:
            self._store.put(self._group_key(group), SavedGroup.of(self.ledgers, group))
        for id, episode in self.episodes.items():
            parts, key = episode.parts, f"episode/{self.name}/{id}"
            # One that violated stays, so that a late label cannot charge it twice.
            if parts["ended"].any() and not (parts["unlabelled"].any() or parts["loss"].any()):
                self._store.drop(key)
            else:
                self._store.put(key, SavedEpisode.of(episode))

    def drop(self) -> None:
        for group in self.ledgers.rows:
            self._store.drop(self._group_key(group))

    def running_key(self, episode_digest: str) -> str:
        return f"running/{self.name}/{episode_digest}"

    def _group_key(self, group: Key) -> str:
        return f"ledgers/{self.name}/{'' if group is None else digest(group)}"

    def _restore(self, saved: SavedGroup | None) -> None:
        if saved is not None:
            with reporting_damage(self._store.name):
                saved.restore(self.ledgers)

    def _read_running(self, episode: Key) -> None:
        id = self._store.get(self.running_key(digest(episode)), int)
        if id is not None and (found := self._episode(id)):
            self.ledgers.running[episode] = found

    def _episode(self, id: int) -> Episode | None:
        key = f"episode/{self.name}/{id}"
        if id not in self.episodes and (saved := self._store.get(key, SavedEpisode.model_validate)):
            for group in saved.groups:
                self.read_group(group)
            with reporting_damage(self._store.name):
                self.episodes[id] = saved.restore(self.ledgers)
        return self.episodes.get(id)

    def _ticket(self, saved: SavedTicket) -> Ticket:
        self.read_group(saved.group)
        episode = self._episode(saved.episode) if self.ledgers.has_episodes else None
        with reporting_damage(self._store.name):
            ticket = saved.restore(self.ledgers, episode)
        if self.ledgers.has_episodes:
            self.episodes[saved.episode] = ticket.episode
        return ticket

    def _open(self) -> list[str]:
        """The ids of the verdicts whose tickets can expire, oldest first."""
        return self._store.get(f"open/{self.name}", list) or []

    def _expire(self, following: Ticket) -> None:
        while ids := self._open():
            entry = self._store.find(ids[0])
            if entry is not None and entry.ticket is not None:
                if not self.ledgers.expire(ticket := self._ticket(entry.ticket), following):
                    return
                entry.ticket = SavedTicket.of(ticket)
                self._store.update(entry)
            self._store.put(f"open/{self.name}", ids[1:])


@contextmanager
def changing_ledgers(
    store: Transaction, period: int, measuring: bool = False
) -> Iterator[StoredLedgers]:
    """They are saved at the end."""
    stored = StoredLedgers(store, period, measuring)
    stored.read_overall()
    yield stored
    stored.save()
