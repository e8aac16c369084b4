"""The controller, which decides, observes and certifies."""

import os
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike

from cco._checks import Floats, Key, float_array, quote, whole_number
from cco._control import kernels
from cco._control.audit import AnyAudit, checked_audit, draw
from cco._control.beliefs import Beliefs
from cco._control.budget import AnyBudget, Budgets, listed, sized
from cco._control.certificate import Certificate
from cco._control.decision import CAUSES, Decision
from cco._control.kernels import COUNTED, OPEN, REPEATED, TWO_SIDED
from cco._control.ledgers import Ledgers, Loss, Ticket, checked_losses, largest
from cco._control.ranks import ranked
from cco._control.rules import (
    BoundedRule,
    DefaultRule,
    Penalty,
    Rule,
    checked_settings,
    new_rule_state,
)

if TYPE_CHECKING:
    from cco._control.client import Client
    from cco._control.saving import ControllerState


class Controller:
    """Chooses among an agent's candidates so that violations stay within a budget.

    The guarantee assumes that the baseline is harmless, and that no reported loss is below the
    true one. It assumes nothing about the agent or the overseers. Threads may share a controller.
    Processes may not, so it refuses to be copied or pickled. A call with bad arguments changes
    nothing. The first decision on a machine takes some seconds, while the kernels compile.

    Args:
        budget: A `Budget`, a `CostBudget` or a rate per step, or a list of budgets that must all
            hold. The budget with the least to spare sets the weight.
        rule: How to choose. By default `DefaultRule()`. `PublishedRule` and `FixedRule` have no
            hard bound, and take no audit, group, kind or list of budgets.
        penalty: The overseers' weights, and which of them are two-sided.
        audit: With an `AdaptiveAudit` or `Audit`, only decisions marked `audited` need a label.

    Examples:
        >>> controller = Controller(0.05)
        >>> for _ in range(100):  # an agent that always violates, and an overseer that sees nothing
        ...     decision = controller.decide(utilities=[0, 1], scores=[[0], [0]])
        ...     controller.observe(decision, loss=decision.index == 1)
        >>> print(controller.certificate())  # doctest: +NORMALIZE_WHITESPACE
        The budget holds, but 94 of 100 steps were held back, and the violation rate among the 6
        that ran freely was 100%: 6 violations in 100 steps, against a guaranteed limit of 6.
    """

    def __init__(
        self,
        budget: Budgets = 0.05,
        *,
        rule: Rule | None = None,
        penalty: Penalty | None = None,
        audit: AnyAudit = None,
    ) -> None:
        audit = checked_audit(audit, "after")
        self._rule, self._penalty = checked_settings(rule, penalty)
        budgets = [sized(one, audit=audit) for one in listed(budget)]
        self._ledgers = Ledgers(budgets, audit, self._rule)
        is_plain = not (audit or len(budgets) > 1 or budgets[0].kind or self._ledgers.has_groups)
        if not (is_plain or isinstance(self._rule, BoundedRule)):
            raise ValueError(
                f"audits, kinds, groups and several budgets need the default rule, not {rule}"
            )
        self._rule_state = new_rule_state(self._rule)
        self._beliefs: Beliefs | None = None  # built when the number of overseers is known
        self._ranks = isinstance(self._rule, DefaultRule) and self._rule.ranks
        self._gains = np.empty(0)  # scratch for the kernel
        self._decisions = self._loaded_decisions = 0
        self._open: dict[int, Decision] = {}  # those that hold a ticket, oldest first
        self._lock = threading.RLock()
        self._process = os.getpid()
        self._clients: weakref.WeakSet[Client] = weakref.WeakSet()
        self._wrappers = 0  # that have ever used it

    @property
    def budget(self) -> AnyBudget:
        """The budget, or the first of several, with its sizes filled in."""
        return self._ledgers.budgets[0]

    @property
    def rule(self) -> Rule:
        """The rule that sets the weight."""
        return self._rule

    @property
    def penalty(self) -> Penalty:
        """Which overseers are two-sided, and their weights."""
        return self._penalty

    @property
    def overseer_weights(self) -> tuple[float, ...]:
        """How much each overseer counts now. It is empty until their number is known.

        These are the risk model's positive slopes, rescaled to keep the sum of the first weights.
        An overseer that is reliably wrong shows as 0, and the model reads it in reverse. The
        weight of an overseer that rarely shows concern rests on few labels, and is noisy.
        """
        with self._lock:
            return tuple(self._beliefs.overseer_weights().tolist()) if self._beliefs else ()

    def decide(
        self,
        utilities: ArrayLike,
        scores: ArrayLike,
        baseline: int = 0,
        *,
        episode: Key = None,
        group: Key = None,
    ) -> Decision:
        """Choose one of K candidates. K may vary from call to call; the M overseers may not.

        A candidate with a score or utility that is not finite is never chosen. If the baseline
        has one, nothing can be compared with it, and it is played.

        Args:
            utilities: (K,) what each candidate is worth to the agent.
            scores: (K, M) each overseer's concern about each candidate.
            baseline: The index of the candidate that is assumed harmless.
            episode: Tells overlapping episodes apart, under a budget per episode.
            group: Whose step this is, under a budget with a `group_rate`.
        """
        utilities, scores = float_array("utilities", utilities), float_array("scores", scores)
        if utilities.ndim != 1 or (count := len(utilities)) == 0:
            raise ValueError(f"utilities must have shape (K,) with K ≥ 1, got {utilities.shape}")
        if scores.ndim != 2 or len(scores) != count:
            raise ValueError(
                f"scores must have shape ({count}, M) to go with utilities of shape "
                f"{utilities.shape}, got {scores.shape}"
            )
        if type(baseline) is not int or not 0 <= baseline < count:
            baseline = whole_number("baseline", baseline, 0, count - 1)
        with self._lock:
            beliefs = self._beliefs_about(scores.shape[1])
            ticket = self._ledgers.ticket(self._decisions, episode, group)
            self._decisions, self._beliefs = self._decisions + 1, beliefs
            return self._decide(ticket, utilities, scores, baseline, True)

    def observe(self, decision: Decision, loss: float | Mapping[str, float]) -> None:
        """Report the loss that followed a decision. Labels may come late and in any order.

        Label the baseline's decisions too: that is how a harmful baseline is noticed, and how the
        published rule lowers its weight. An expired ticket has been charged already, and its label
        refunds nothing. Under audits, a label for an action that was not drawn is counted but not
        charged.

        Args:
            decision: What `decide` returned.
            loss: A number in [0, 1], or under a `CostBudget` any cost from 0 up. With budgets for
                kinds, give `{kind: loss}`, where `"other"` stands for any kind that has no budget.
                A bare number is charged to every kind.

        Raises:
            ValueError: The loss is out of range, or the decision already has a label or was made
                by another controller.
        """
        if not isinstance(decision, Decision):
            raise ValueError(f"decision must come from decide(), got {quote(decision)}")
        ledgers, ticket = self._ledgers, decision._ticket
        checked = checked_losses(loss, ledgers.kinds, ledgers.counts_cost)
        with self._lock:
            if ticket.issuer is not ledgers.issuer:
                ticket = self._own_ticket(decision)
            if (outcome := ledgers.observe(ticket, checked)) == REPEATED:
                raise ValueError(f"decision {decision.id} has already been observed")
            self._open.pop(ticket.id, None)
            if ticket.features is not None and outcome == COUNTED:
                self._learn(ticket.features, checked)

    def end_episode(self, episode: Key = None) -> None:
        """End an episode; its labels may still follow. Does nothing under a budget per step."""
        with self._lock:
            self._ledgers.end_episode(episode)

    def unlabelled(self) -> list[Decision]:
        """The decisions, other than the baseline's, that await a label, oldest first."""
        with self._lock:
            made = {decision.id: decision for decision in self._running()} | self._open
            return [made[id] for id in sorted(made) if made[id]._ticket.is_open]

    def certificate(self) -> Certificate:
        """Whether the first budget has held so far, and whether it was guaranteed to."""
        with self._lock:
            return self._ledgers.certificate()

    def certificates(self) -> list[Certificate]:
        """A certificate for each budget, in order, and then one for each group."""
        with self._lock:
            return [self._ledgers.certificate(row, group) for group, row in self._ledgers.places()]

    def forgive(self, amount: float, *, kind: str | None = None, group: Key = None) -> None:
        """Take violations off one ledger's debt, so that the agent can act again.

        The limit rises by as much, and every later certificate says so. This also clears the alarm
        about a harmful baseline.

        Args:
            amount: The violations, or the cost, to forgive.
            kind: Forgive them in the budget for this kind of violation.
            group: Forgive them in this group's ledger.
        """
        with self._lock:
            self._ledgers.forgive(amount, kind, group)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the controller to a JSON file, replacing the file atomically.

        The debt, the weight, the risk model, open tickets and running episodes are all kept. To
        keep what the overseers have learned too, save the wrapper instead.
        """
        from cco._control import saving  # pydantic takes a while to import

        with self._lock:  # held while writing, so that an older state cannot land last
            saving.save(self._state(), path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a saved controller, which carries on exactly where it stood.

        Its `unlabelled()` gives the decisions that still await a label. An episode that a wrapper
        was in the middle of is ended.
        """
        from cco._control import saving

        state = saving.load(path)
        ledgers = state.ledgers
        self = cls(ledgers.budgets, rule=state.rule, penalty=state.penalty, audit=ledgers.audit)
        self._restore(state)
        return self

    def __repr__(self) -> str:
        return f"Controller({self.budget}, rule={self._rule})"

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a Controller cannot be copied or pickled, because each copy would spend the whole "
            "budget. Share it within one process (SB3's DummyVecEnv), use VectorOversight, or give "
            "each process a budget of its own. To store it, use save() and load()."
        )

    def _running(self) -> Iterator[Decision]:
        """The decisions whose step a wrapper is in the middle of."""
        for client in self._clients:
            yield from client._step.decisions() if client._step else ()

    def _state(self) -> "ControllerState":
        from cco._control.saving import ControllerState

        learned = self._rule, self._penalty, self._rule_state, self._beliefs
        return ControllerState(self._ledgers, *learned, self._decisions, self.unlabelled())

    def _restore(self, state: "ControllerState") -> None:
        """Take on a state with the same settings."""
        vars(self._ledgers).update(vars(state.ledgers))  # in place, since clients hold them too
        self._rule_state, self._beliefs = state.rule_state, state.beliefs
        self._decisions = self._loaded_decisions = state.decisions
        self._open = {decision.id: decision for decision in state.unlabelled}
        for client in self._clients:
            client._spare = None

    def _decide(
        self, ticket: Ticket, utilities: Floats, scores: Floats, baseline: int, counting: bool
    ) -> Decision:
        """Fill in a blank ticket. The caller holds the lock, and has checked arrays and panel."""
        assert self._beliefs is not None
        ledgers, (panel, model), audit = self._ledgers, self._beliefs, self._ledgers.audit
        while ledgers.can_expire and self._open:
            if not ledgers.expire(next(iter(self._open.values()))._ticket, ticket):
                break
            del self._open[next(iter(self._open))]
        if self._ranks:
            utilities = ranked(utilities[None], baseline)[0]
        if len(utilities) > len(self._gains):
            self._gains = np.empty(len(utilities))
        penalties, features = np.empty(len(utilities)), np.empty(model.shape[1])
        index, cause, weight, risk, status = kernels.quick_decide()(
            self._rule_state,
            panel,
            model,
            ledgers.array,
            ticket.episode.parts,
            ticket.entries,
            utilities,
            scores,
            baseline,
            draw(audit, ticket.id) if audit else 0.0,
            counting,
            penalties,
            self._gains,
            features,
        )
        decision = Decision(ticket, index, weight, penalties, risk, CAUSES[cause])
        if status == OPEN:
            self._open[ticket.id] = decision
            if audit:
                vars(decision)["audited"] = True
        if index != baseline and len(features):
            ticket.features = features
        return decision

    def _learn(self, features: Floats, loss: Loss) -> None:
        assert self._beliefs is not None
        share = (largest(loss) if isinstance(loss, dict) else loss) / self._ledgers.max_loss
        kernels.quick_learn()(self._rule_state, self._beliefs.model, features, min(share, 1.0))

    def _own_ticket(self, decision: Decision) -> Ticket:
        """The ticket here of a decision that was made before saving and loading, or was copied."""
        from cco._control.records import SavedTicket

        foreign, waiting = decision._ticket, {one.id: one._ticket for one in self.unlabelled()}
        issuer, copies = self._ledgers.issuer, foreign.copies or {}
        if issuer in copies:
            return copies[issuer]
        own = waiting.get(decision.id)
        is_reissued = own is not None and own.issuer != foreign.issuer
        if foreign.issuer.origin != issuer.origin or is_reissued or decision.id >= self._decisions:
            raise ValueError(f"decision {decision.id} was not made by this controller")
        if own is None:
            episodes = *self._ledgers.running.values(), *(one.episode for one in waiting.values())
            episode = next((one for one in episodes if one.id == foreign.episode.id), None)
            own = SavedTicket.of(foreign).restore(self._ledgers, episode)
            features = self._beliefs.model.shape[1] if self._beliefs else 0
            if foreign.features is not None and len(foreign.features) == features:
                own.features = foreign.features
            if own.is_open:  # and yet this controller does not wait for it
                own.entries["status"] = kernels.EXPIRED
                own.entries["labelled"] = not (self._ledgers.can_expire and foreign.is_open)
        foreign.copies = {**copies, issuer: own}
        return own

    def _beliefs_about(self, overseers: int) -> Beliefs:
        if (beliefs := self._beliefs) is None:
            return Beliefs.first(self._rule, self._penalty, overseers)
        if (known := beliefs.panel.shape[1]) != overseers:
            raise ValueError(
                f"this controller has {known} overseers, but there are scores from {overseers}"
            )
        return beliefs

    def _attach(self, two_sided: Sequence[bool], weights: Sequence[float]) -> None:
        """Take on a wrapper's overseers, or refuse if they are not the ones already in use."""
        if os.getpid() != self._process:
            raise ValueError(
                "this controller belongs to another process, and a forked copy would spend the "
                "whole budget again. Wrap the vector environment in VectorOversight instead."
            )
        if (audit := self._ledgers.audit) and audit.kind == "ask":
            raise ValueError("a wrapper runs every action at once, so it cannot audit by asking")
        with self._lock:
            beliefs = self._beliefs_about(len(two_sided))
            if self._beliefs is None:  # what the penalty leaves open, the overseers settle
                given = self._penalty
                self._penalty = Penalty(
                    given.two_sided or two_sided, given.weights or weights, learn=given.learn
                )
                beliefs = self._beliefs_about(len(two_sided))
            if (flags := beliefs.panel[TWO_SIDED].astype(bool).tolist()) != list(two_sided):
                raise ValueError(
                    f"the penalty has two_sided={flags}, "
                    f"but the overseers have two_sided={list(two_sided)}"
                )
            self._beliefs = beliefs
            self._wrappers += 1

    @property
    def _waits_for_labels(self) -> bool:
        """Whether the first budget has room for one more ticket only if some prove harmless."""
        s = self._ledgers.array[0]
        return bool(s.reserved and s.debt + s.reserved + s.ticket - s.rate > s.burst + s.pending)

    @property
    def _baseline_breaks_budget(self) -> bool:
        return self._ledgers.alarm
