"""Which tickets are open. The kernels do the arithmetic; the controller holds the lock."""

import uuid
from collections import OrderedDict
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from cco._checks import Floats
from cco._control import kernels
from cco._control.budget import Budget
from cco._control.certificate import Certificate, certify
from cco._control.decision import CAUSES, Batch, Decision, Episode, EpisodeKey, Receipt, checked_key
from cco._control.kernels import ALLOWED, WAITING, Records
from cco._control.refusals import ONLY_LEDGER, Refusals
from cco._control.state import charge_and_forgive, forgive

Checkpoint = tuple[Any, ...]  # plain, because a wrapper takes two at every step

_account = attrgetter("ledger", "worst", "unlabelled", "running")


class Book:
    """The tickets of a budget per step, and what a budget per episode shares with it."""

    def __init__(self, state: Records, budget: Budget) -> None:
        self.state = state
        self._state_bytes = state.view(np.uint8).data  # far quicker to copy than the record
        self.per, self.expire_after = budget.per, budget.expire_after
        self.origin = uuid.uuid4().hex  # survives saving and loading
        self.instance = uuid.uuid4().hex  # does not
        self.decisions = 0
        self.steps = 0
        self.unlabelled: OrderedDict[int, Decision] = OrderedDict()
        self.batches: dict[Batch, int] = {}  # those unlabelled, and the id that each began at
        self.refusals = Refusals()

    @property
    def tickets(self) -> int:
        return self.missing_labels

    @property
    def missing_labels(self) -> int:
        return len(self.unlabelled) + sum(int(np.count_nonzero(b.indices)) for b in self.batches)

    def awaiting(self) -> list[Decision]:
        """The decisions that await a label, those of batches too, oldest first."""
        decisions = list(self.unlabelled.values())
        for batch, start in self.batches.items():
            for id, row in enumerate(batch.order.tolist(), start):
                if batch.indices[row] == 0:
                    continue
                choice = int(batch.indices[row]), float(batch.weights[row]), batch.penalties[row]
                receipt = Receipt(self.origin, self.instance, id + 1, False)
                decisions.append(Decision(id, *choice, CAUSES[batch.causes[row]], receipt))
        return sorted(decisions, key=lambda decision: decision.id)

    def decide_rows(self, panel: Floats, utilities: Floats, scores: Floats, batch: Batch) -> None:
        """Many steps in one kernel. Their tickets cannot expire."""
        out = batch.indices, batch.causes, batch.weights, batch.penalties
        kernels.decide_rows(self.state, panel, utilities, scores, batch.order, out)
        self.batches[batch] = self.decisions
        self.decisions += len(batch.order)
        self.steps += len(batch.order)

    def observe_rows(self, batch: Batch, losses: Floats, refused: int) -> None:
        del self.batches[batch]
        self.refusals.count_steps(ONLY_LEDGER, refused)
        kernels.observe_rows(self.state, losses, batch.indices, batch.order)

    def decide(
        self,
        panel: Floats,
        utilities: Floats,
        scores: Floats,
        baseline: int,
        key: EpisodeKey,
        group: EpisodeKey = None,
    ) -> Decision:
        while self.expire_after is not None and self.unlabelled:
            if not self._overdue(next(iter(self.unlabelled.values()))._receipt.step):
                break
            self.unlabelled.popitem(last=False)
            kernels.observe_step(self.state, 1.0, False)
            self.state[0].expired += 1
        penalties = np.empty(len(utilities))
        choice = kernels.decide_step(self.state, panel, utilities, scores, baseline, penalties)
        self.steps += 1
        receipt = Receipt(self.origin, self.instance, self.steps, choice[0] == baseline)
        return self._issue(choice, penalties, receipt)

    def observe(self, decision: Decision, loss: float) -> Decision | None:
        """Book the label, and give the ticket that it closed, if any."""
        id, receipt = decision.id, decision._receipt
        chargeable = receipt.by_baseline or id in self.unlabelled
        self._check_unobserved(decision, chargeable or self._overdue(receipt.step))
        if chargeable:  # otherwise it expired, and was charged the most it could cost
            self._charge(receipt, loss)
            if loss and self.per == "step":
                self.refusals.note_violating_step(ONLY_LEDGER, decision)
        receipt.observed_by += (self.instance,)
        return self.unlabelled.pop(id, None)

    def count_refusal(self, receipt: Receipt, refused: bool) -> None:
        """Note whether something else took the place of the agent's first choice."""
        if refused:
            self.refusals.count_steps(ONLY_LEDGER, 1)

    def certificate(self) -> Certificate:
        charges = certify(self.state[0], self.per, self.tickets, self.missing_labels)
        return self.refusals.added_to(charges, ONLY_LEDGER)

    def certificates(self) -> list[Certificate]:
        return [self.certificate()]

    def forgive(self, amount: float, kind: str | None, group: EpisodeKey) -> None:
        if kind is not None or group is not None:
            raise ValueError("this budget has no kinds or groups, so leave those out")
        forgive(self.state, amount)

    def end_episode(self, key: EpisodeKey) -> None:
        """Episodes mean nothing to a budget per step."""

    def charge_and_forgive(self, count: int) -> None:
        """Count this many steps of unknown loss as violations, and raise the limit by as much."""
        charge_and_forgive(self.state, count)

    def checkpoint(self, episodes: Sequence[EpisodeKey]) -> Checkpoint:
        """All that deciding, labelling or ending can change in these episodes, with no group."""
        return (
            self._state_bytes.tobytes(),
            self.decisions,
            self.steps,
            [*self.unlabelled.items()] if self.unlabelled else (),
            self.batches.copy(),
            self.refusals.counts.copy(),
            self.refusals.episodes.copy(),
        )

    def restore(self, checkpoint: Checkpoint) -> None:
        """Undo whatever has been done since the last checkpoint, however far it got."""
        state, self.decisions, self.steps, unlabelled, self.batches, counts, episodes = checkpoint
        self._state_bytes[:] = state
        self.unlabelled = OrderedDict(unlabelled)
        self.refusals.counts, self.refusals.episodes = counts, episodes

    def _check_unobserved(self, decision: Decision, may_lack_ticket: bool) -> None:
        id, receipt = decision.id, decision._receipt
        ticket = self.unlabelled.get(id)
        reissued = ticket is not None and ticket._receipt.issuer != receipt.issuer
        if receipt.origin != self.origin or reissued or id >= self.decisions:
            raise ValueError(f"decision {id} was not made by this controller")
        if self.instance in receipt.observed_by or not (ticket or may_lack_ticket):
            raise ValueError(f"decision {id} has already been observed")

    def _charge(self, receipt: Receipt, loss: float) -> None:
        kernels.observe_step(self.state, loss, receipt.by_baseline)

    def _overdue(self, step: int) -> bool:
        return self.expire_after is not None and self.steps - step >= self.expire_after

    def _issue(
        self, choice: tuple[int, int, float], penalties: Floats, receipt: Receipt
    ) -> Decision:
        index, cause, weight = choice
        decision = Decision(self.decisions, index, weight, penalties, CAUSES[cause], receipt)
        self.decisions += 1
        if not receipt.by_baseline:
            self.unlabelled[decision.id] = decision
        return decision


class EpisodeBook(Book):
    """An admitted episode holds one ticket until it has ended and its actions are labelled."""

    def __init__(self, state: Records, budget: Budget) -> None:
        super().__init__(state, budget)
        self.running: dict[EpisodeKey, Episode] = {}
        self.open: dict[int, Episode] = {}  # by step, oldest first

    @property
    def tickets(self) -> int:
        return sum(episode.ledger == ALLOWED for episode in self.open.values())

    def decide(
        self,
        panel: Floats,
        utilities: Floats,
        scores: Floats,
        baseline: int,
        key: EpisodeKey,
        group: EpisodeKey = None,
    ) -> Decision:
        key = checked_key(key)
        first = key not in self.running
        if first:
            while self.open and self._overdue(next(iter(self.open))):
                self._expire(next(iter(self.open.values())))
            ledger = kernels.open_episode(self.state)
            self.steps += 1
            self.running[key] = self.open[self.steps] = Episode(self.steps, ledger)
        episode = self.running[key]
        penalties = np.empty(len(utilities))
        choice = kernels.choose(
            self.state, panel, utilities, scores, baseline, penalties, episode.ledger, first
        )
        episode.unlabelled += choice[0] != baseline
        receipt = Receipt(self.origin, self.instance, episode.step, choice[0] == baseline, episode)
        return self._issue(choice, penalties, receipt)

    def end_episode(self, key: EpisodeKey) -> None:
        episode = self.running.pop(checked_key(key), None)
        if episode is not None:
            episode.running = False
            self.close_if_done(episode)
            self.refusals.end([(ONLY_LEDGER, episode.step)], self.unlabelled.values())

    def count_refusal(self, receipt: Receipt, refused: bool) -> None:
        self.refusals.count_in_episode((ONLY_LEDGER, receipt.step), refused)

    def checkpoint(self, episodes: Sequence[EpisodeKey]) -> Checkpoint:
        accounts = []
        for key in episodes:
            if episode := self.running.get(key):
                accounts.append((episode, _account(episode)))
        if self.expire_after is not None:
            accounts += [(episode, _account(episode)) for episode in self.open.values()]
        return Book.checkpoint(self, episodes), self.running.copy(), self.open.copy(), accounts

    def restore(self, checkpoint: Checkpoint) -> None:
        common, self.running, self.open, accounts = checkpoint
        super().restore(common)
        for episode, account in accounts:
            episode.ledger, episode.worst, episode.unlabelled, episode.running = account

    def _charge(self, receipt: Receipt, loss: float) -> None:
        # After loading, this book's account of the episode is not the one on the receipt.
        episode = self.open.get(receipt.step) or receipt.episode
        assert episode is not None
        if loss > episode.worst:
            ticketed = episode.step in self.open and episode.ledger == ALLOWED
            episode.worst = kernels.observe_episode(
                self.state, episode.worst, loss, ticketed, receipt.by_baseline
            )
        episode.unlabelled -= not receipt.by_baseline
        if loss and not receipt.by_baseline:
            self.refusals.note_violation((ONLY_LEDGER, episode.step))
        self.close_if_done(episode)

    def _expire(self, episode: Episode) -> None:
        if episode.ledger == ALLOWED:
            episode.worst = kernels.observe_episode(self.state, episode.worst, 1.0, True, False)
            self.state[0].expired += 1
            self.refusals.note_violation((ONLY_LEDGER, episode.step))
            for decision in list(self.unlabelled.values()):
                if decision._receipt.step == episode.step:
                    del self.unlabelled[decision.id]
        self._close(episode)
        if episode.ledger == ALLOWED:
            episode.ledger, episode.unlabelled = WAITING, 0  # if it goes on, it is the baseline

    def close_if_done(self, episode: Episode) -> None:
        if episode.step in self.open and not (episode.running or episode.unlabelled):
            self._close(episode)

    def _close(self, episode: Episode) -> None:
        kernels.close_episode(self.state, episode.worst, episode.ledger == ALLOWED)
        del self.open[episode.step]
