"""A controller's book under audits, groups or several budgets."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cco._checks import Floats
from cco._control import accounts, kernels
from cco._control.audit import Audit, drawn
from cco._control.books import Book, Checkpoint
from cco._control.budget import Budget
from cco._control.certificate import Certificate
from cco._control.decision import CAUSES, Decision, EpisodeKey, Receipt, checked_key
from cco._control.kernels import ALLOWED, Records
from cco._control.ledger import Ledger, Ticket
from cco._control.shelf import MemoryShelf
from cco._control.state import charge_and_forgive


class _JournalledShelf(MemoryShelf):
    """Notes what it replaces since the last checkpoint, as it can be too large to copy."""

    replaced: dict[str, Any] | None = None

    def put(self, key: str, item: Any) -> None:
        if self.replaced is not None:
            self.replaced.setdefault(key, self.items.get(key))
        self.items[key] = item

    def drop(self, key: str) -> None:
        self.put(key, None)
        del self.items[key]

    def undo(self) -> None:
        for key, item in (self.replaced or {}).items():
            self.items[key] = item
            if item is None:
                del self.items[key]


class AccountsBook(Book):
    """Its own `state` serves the penalty and the alarm. Each ledger has another."""

    def __init__(
        self, state: Records, budgets: Sequence[Budget], audit: Audit | None, floor: float
    ) -> None:
        super().__init__(state, budgets[0])
        self.audit, self.shelf = audit, _JournalledShelf()
        self.accounts = accounts.Accounts("live", budgets, audit, floor)
        self._expiring = any(budget.expire_after is not None for budget in budgets)

    def decide(
        self,
        panel: Floats,
        utilities: Floats,
        scores: Floats,
        baseline: int,
        key: EpisodeKey,
        group: EpisodeKey = None,
    ) -> Decision:
        standings = self.accounts.begin(self.shelf, checked_key(group, "group"), checked_key(key))
        self.steps = kernels.begin_step(self.state)
        self._forget_expired()
        penalties = np.empty(len(utilities))
        kernels.write_penalties(self.state, panel, utilities, scores, baseline, penalties)
        weight = max(
            kernels.weigh_ledger(one.ledger.state, panel, utilities, penalties, baseline, one.first)
            for one in standings
        )
        status = min((one.status for one in standings if one.status != ALLOWED), default=ALLOWED)
        index, cause = kernels.choose_at(utilities, penalties, weight, baseline, status)

        receipt = Receipt(self.origin, self.instance, self.steps, index == baseline)
        receipt.stakes = [one.stake for one in standings]
        decision = Decision(self.decisions, index, weight, penalties, CAUSES[cause], receipt)
        self.decisions += 1
        if index != baseline and (self.audit is None or drawn(self.audit, decision.id)):
            vars(decision)["audited"] = self.audit is not None
            accounts.open_tickets(standings, decision.id)
            self.unlabelled[decision.id] = decision
        return decision

    def observe(self, decision: Decision, loss: Any) -> Decision | None:
        loss, receipt = self.accounts.checked_loss(loss), decision._receipt
        ticketed = not receipt.by_baseline and (self.audit is None or decision.audited)
        self._check_unobserved(decision, may_lack_ticket=not ticketed or self._expiring)
        if ticketed:
            accounts.close_tickets(self.shelf, receipt.stakes, decision.id, loss)
        elif receipt.by_baseline:
            accounts.charge_unticketed(self.shelf, receipt.stakes, loss, by_baseline=True)
            for ledger, _ in accounts.staked(self.shelf, receipt.stakes):
                self.state["alarm"] |= ledger.state["alarm"]
        if self.audit and not (decision.audited and self.audit.kind == "ask"):
            accounts.note_known(self.shelf, receipt.stakes, loss)
        if loss and not receipt.by_baseline:
            for ledger, step in accounts.staked(self.shelf, receipt.stakes):
                if ledger.loss_of_kind(loss) and ledger.budget.per == "step":
                    self.refusals.note_violating_step(ledger.key, decision)
                elif ledger.loss_of_kind(loss):
                    self.refusals.note_violation((ledger.key, step))
        receipt.observed_by += (self.instance,)
        return self.unlabelled.pop(decision.id, decision)

    def count_refusal(self, receipt: Receipt, refused: bool) -> None:
        for key, step in receipt.stakes:
            if self.shelf.items[key].budget.per == "episode":
                self.refusals.count_in_episode((key, step), refused)
            else:
                self.refusals.count_steps(key, refused)

    def end_episode(self, key: EpisodeKey) -> None:
        key = checked_key(key)
        self.refusals.end(accounts.episode_stakes(self.shelf, key), self.unlabelled.values())
        accounts.end_episode(self.shelf, key)

    def certificate(self) -> Certificate:
        first = self.accounts.overall(self.shelf)[0]
        return self.refusals.added_to(first.certificate(), first.key)

    def certificates(self) -> list[Certificate]:
        ledgers = self.accounts.ledgers(self.shelf)
        return [self.refusals.added_to(one.certificate(), one.key) for one in ledgers]

    def forgive(self, amount: float, kind: str | None, group: EpisodeKey) -> None:
        self.accounts.forgive(self.shelf, amount, kind, group)
        ledgers = self.shelf.under(self.accounts.prefix, Ledger.read)
        self.state["alarm"] = any(ledger.state["alarm"][0] for ledger in ledgers)

    def charge_and_forgive(self, count: int) -> None:
        for ledger in self.accounts.overall(self.shelf):
            charge_and_forgive(ledger.state, count)

    def checkpoint(self, episodes: Sequence[EpisodeKey]) -> Checkpoint:
        self.shelf.replaced, ledgers = {}, []
        for ledger in self.accounts.overall(self.shelf):
            tickets = {
                key: Ticket(ticket.step, ticket.opened, ticket.units, ticket.decisions.copy())
                for key, ticket in ledger.tickets.items()
            }
            counts = ledger.decisions, ledger.known, ledger.contradicted
            ledgers.append((ledger, ledger.state.tobytes(), tickets, counts))
        return super().checkpoint(episodes), ledgers

    def restore(self, checkpoint: Checkpoint) -> None:
        common, ledgers = checkpoint
        super().restore(common)
        self.shelf.undo()
        for ledger, state, tickets, counts in ledgers:
            ledger.tickets, (ledger.decisions, ledger.known, ledger.contradicted) = tickets, counts
            ledger.state[:] = np.frombuffer(state, ledger.state.dtype)

    def awaiting(self) -> list[Decision]:
        return list(filter(self._holds_ticket, self.unlabelled.values()))

    def _forget_expired(self) -> None:
        while self._expiring and self.unlabelled:
            if self._holds_ticket(next(iter(self.unlabelled.values()))):
                return
            self.unlabelled.popitem(last=False)

    def _holds_ticket(self, decision: Decision) -> bool:
        ledgers = accounts.staked(self.shelf, decision._receipt.stakes)
        return any(ledger.ticket_of(step, decision.id) for ledger, step in ledgers)
