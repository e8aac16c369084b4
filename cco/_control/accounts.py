"""Audits, groups and several budgets at once: the bookkeeping that controller and gate share."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from cco._checks import checked_loss, number, quote, whole_number
from cco._control import kernels
from cco._control.audit import Audit, ticket_weight
from cco._control.budget import OTHER_KIND, Budget
from cco._control.certificate import Certificate
from cco._control.decision import EpisodeKey, Stake
from cco._control.kernels import ALLOWED
from cco._control.ledger import Ledger, Loss, Ticket
from cco._control.rules import DefaultRule, Penalty
from cco._control.shelf import Shelf, digest
from cco._control.state import forgive, new_state


class Standing(NamedTuple):
    """How one ledger stands towards the action in hand."""

    ledger: Ledger
    step: int
    first: bool  # false for all but an episode's first decision
    status: int  # ALLOWED, SPENT or WAITING
    units: int  # what a ticket would hold

    @property
    def stake(self) -> Stake:
        return self.ledger.key, self.step


class Accounts:
    """The ledgers of these sized budgets, on whichever shelf is given."""

    def __init__(
        self, name: str, budgets: Sequence[Budget], audit: Audit | None, floor: float = 0.0
    ) -> None:
        self.prefix, self.budgets, self.floor = f"ledger/{name}/", tuple(budgets), floor
        self.audit = audit and replace(audit, seed=None)  # a stored seed would foretell the draws
        self.by_episode = any(budget.per == "episode" for budget in budgets)

    def begin(self, shelf: Shelf, group: EpisodeKey, episode: EpisodeKey) -> list[Standing]:
        """Count a decision in every ledger that covers it, and say how each stands."""
        steps = (shelf.get(_episode_key(episode), dict) or {}) if self.by_episode else {}
        standings = []
        for ledger in self._covering(shelf, group):
            step = steps.get(ledger.key)
            if first := step is None:
                _expire(shelf, ledger)
                step = kernels.begin_step(ledger.state)
                if ledger.budget.per == "episode":
                    steps[ledger.key] = step
                    shelf.put(_episode_key(episode), steps)
            assert step is not None
            ledger.decisions += 1
            units = ledger.weight - ledger.units(_worst(shelf, ledger, step))
            reserved = ledger.by_episode and step in ledger.tickets
            status = ALLOWED if reserved else kernels.ledger_room(ledger.state, units)
            standings.append(Standing(ledger, step, first, status, units))
            shelf.put(ledger.key, ledger)
        return standings

    def certificates(self, shelf: Shelf) -> list[Certificate]:
        """Each budget's overall, in order, and then the groups'."""
        return [ledger.certificate() for ledger in self.ledgers(shelf)]

    def certificate(self, shelf: Shelf) -> Certificate:
        return self._covering(shelf, None)[0].certificate()

    def overall(self, shelf: Shelf) -> list[Ledger]:
        """Each budget's ledger, without the groups'."""
        return self._covering(shelf, None)

    def exists(self, shelf: Shelf) -> bool:
        return bool(shelf.under(self.prefix, Ledger.read))

    def has_begun(self, shelf: Shelf) -> bool:
        """If not, after a decision, a ledger was lost and would start with a new allowance."""
        return all(ledger.decisions for ledger in self._covering(shelf, None))

    def forgive(self, shelf: Shelf, amount: float, kind: str | None, group: EpisodeKey) -> None:
        scope = kind, group
        ledgers = [one for one in self.ledgers(shelf) if (one.budget.kind, one.group) == scope]
        if not ledgers:
            raise ValueError(f"there is no ledger for kind={quote(kind)} and group={quote(group)}")
        for ledger in ledgers:
            forgive(ledger.state, amount)
            shelf.put(ledger.key, ledger)

    def checked_loss(self, loss: Any) -> Loss:
        if not isinstance(loss, Mapping):
            return checked_loss(loss)
        kinds = [*dict.fromkeys(budget.kind for budget in self.budgets if budget.kind), OTHER_KIND]
        if unknown := [kind for kind in loss if kind not in kinds]:  # a slip must not dodge one
            raise ValueError(f"no budget has the kind {quote(unknown[0])}; the kinds are {kinds}")
        return {kind: checked_loss(value) for kind, value in loss.items()}

    def _covering(self, shelf: Shelf, group: EpisodeKey) -> list[Ledger]:
        ledgers = [self._ledger(shelf, index, None) for index in range(len(self.budgets))]
        if group is not None:
            indices = (index for index, budget in enumerate(self.budgets) if budget.group_rate)
            ledgers += [self._ledger(shelf, index, group) for index in indices]
        return ledgers

    def ledgers(self, shelf: Shelf) -> list[Ledger]:
        """In the order of `certificates`."""
        groups = [one for one in shelf.under(self.prefix, Ledger.read) if one.group is not None]
        groups.sort(key=lambda ledger: (str(ledger.group), ledger.key))
        return self._covering(shelf, None) + groups

    def _ledger(self, shelf: Shelf, index: int, group: EpisodeKey) -> Ledger:
        key = f"{self.prefix}{index}/{'' if group is None else digest(group)}"
        if ledger := shelf.get(key, Ledger.read):
            return ledger
        budget = self.budgets[index]
        if group is not None and budget.group_rate:
            budget = replace(budget, rate=budget.group_rate, group_rate=None)
        state = new_state(budget, DefaultRule(self.floor), Penalty(), ticket_weight(self.audit))
        return Ledger(key, budget, self.audit, group, state)


def open_tickets(standings: Sequence[Standing], decision: int) -> None:
    """Reserve for an action that will get a label, in the same atomic step as `begin`."""
    for ledger, step, _, _, units in standings:
        key = ledger.ticket_key(step, decision)
        if key not in ledger.tickets:
            ledger.tickets[key] = Ticket(step, int(ledger.state["steps"][0]), units, [])
            ledger.state["reserved"] += units
        ledger.tickets[key].decisions.append(decision)


def close_tickets(shelf: Shelf, stakes: Sequence[Stake], decision: int, loss: Loss) -> None:
    """Charge a ticketed action's loss, except where its ticket has expired."""
    for ledger, step in staked(shelf, stakes):
        if (ticket := ledger.ticket_of(step, decision)) is None:
            continue
        charged = _charge(shelf, ledger, step, ledger.loss_of_kind(loss))
        ticket.decisions.remove(decision)
        released = charged if ticket.decisions else ticket.units
        ticket.units -= released
        ledger.state["reserved"] -= released
        if not ticket.decisions:
            del ledger.tickets[ledger.ticket_key(step, decision)]


def charge_unticketed(
    shelf: Shelf, stakes: Sequence[Stake], loss: Loss, by_baseline: bool = False
) -> None:
    for ledger, step in staked(shelf, stakes):
        _charge(shelf, ledger, step, ledger.loss_of_kind(loss), by_baseline)


def note_known(shelf: Shelf, stakes: Sequence[Stake], loss: Loss) -> None:
    """Count a loss that ran unreviewed. It is not charged: the audits stand in for it."""
    for ledger, _ in staked(shelf, stakes):
        ledger.known += (found := ledger.loss_of_kind(loss))
        if found and ledger.audit:
            ledger.contradicted |= ledger.known > ledger.certificate().limit


def note_approved(shelf: Shelf, stakes: Sequence[Stake], loss: Loss, audited: bool) -> None:
    for ledger, _ in staked(shelf, stakes):
        ledger.approved += (found := ledger.loss_of_kind(loss))
        ledger.overlooked += audited and found > 0


def episode_stakes(shelf: Shelf, episode: EpisodeKey) -> list[Stake]:
    """Which step a running episode is, in each ledger that counts episodes."""
    return list((shelf.get(_episode_key(episode), dict) or {}).items())


def end_episode(shelf: Shelf, episode: EpisodeKey) -> None:
    shelf.drop(_episode_key(episode))


def read_item(key: str, saved: Any) -> Any:
    """Any of the things that accounts keep on a shelf, from its saved form."""
    if key.startswith("episode/"):
        return {ledger: whole_number("step", step, 1) for ledger, step in saved.items()}
    return number("worst", saved, 0, 1) if key.startswith("worst/") else Ledger.read(saved)


def staked(shelf: Shelf, stakes: Sequence[Stake]) -> list[tuple[Ledger, int]]:
    """These ledgers, which are taken to be changed, each with the step."""
    found = []
    for key, step in stakes:
        if (ledger := shelf.get(key, Ledger.read)) is None:
            raise ValueError(f"the ledger {key} is missing")
        shelf.put(key, ledger)
        found.append((ledger, step))
    return found


def _charge(shelf: Shelf, ledger: Ledger, step: int, loss: float, by_baseline: bool = False) -> int:
    worst = _worst(shelf, ledger, step)
    if ledger.by_episode and loss > worst:
        shelf.put(f"worst/{ledger.key}/{step}", loss)
    units_of = kernels.to_units if by_baseline else ledger.units
    units = max(0, units_of(loss) - units_of(worst))
    kernels.charge_ledger(ledger.state, units, by_baseline)
    return units


def _worst(shelf: Shelf, ledger: Ledger, step: int) -> float:
    """What this episode has been charged so far."""
    return (ledger.by_episode and shelf.get(f"worst/{ledger.key}/{step}", float)) or 0.0


def _expire(shelf: Shelf, ledger: Ledger) -> None:
    while ledger.budget.expire_after is not None and ledger.tickets:
        key, ticket = next(iter(ledger.tickets.items()))
        if ledger.state["steps"][0] - ticket.opened < ledger.budget.expire_after:
            return
        del ledger.tickets[key]
        _charge(shelf, ledger, ticket.step, 1.0)
        ledger.state["reserved"] -= ticket.units
        ledger.state["expired"] += 1


def _episode_key(episode: EpisodeKey) -> str:
    return f"episode/{digest(episode)}"
