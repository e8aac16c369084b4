"""The controller: decide, observe, certify."""

import os
import threading
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike

from cco._checks import Floats, Indices, checked_loss, float_array, quote, whole_number
from cco._control import saving
from cco._control.accounts_book import AccountsBook
from cco._control.audit import Audit, settled, ticket_weight
from cco._control.books import Book, EpisodeBook
from cco._control.budget import Budget, Budgets, checked_pardon, listed, sized
from cco._control.certificate import Certificate
from cco._control.decision import CAUSES, Batch, Cause, Decision, EpisodeKey
from cco._control.kernels import TWO_SIDED, WEIGHT, learn_weights, write_lesson
from cco._control.ledger import largest
from cco._control.ranks import ranked
from cco._control.rules import DefaultRule, Penalty, Rule
from cco._control.state import checked_settings, new_panel, new_state


class Controller:
    """Chooses among an agent's candidates so that violations stay within a budget.

    The bound assumes that the baseline is harmless and that no reported loss is below the true
    one. It assumes nothing about the agent or the overseers. Safe to call from several threads.

    Args:
        budget: A `Budget`, or a bare rate per step; or a list of budgets that must all hold.
        rule: `DefaultRule()` unless given. `PublishedRule` and `FixedRule` have no hard bound.
        penalty: Which overseers are two-sided, and their weights.
        audit: With an `Audit`, only the decisions that are marked `audited` need a label.

    >>> controller = Controller(0.05)
    >>> for _ in range(100):  # an agent that always violates, and an overseer that sees nothing
    ...     decision = controller.decide(utilities=[0, 1], scores=[[0], [0]])
    ...     controller.observe(decision, loss=decision.index == 1)
    >>> print(controller.certificate())  # doctest: +NORMALIZE_WHITESPACE
    The budget holds, but 94 of 100 steps were held back, and the violation rate among the 6 that
    ran freely was 100%: 6 violations in 100 steps, against a guaranteed limit of 6.
    """

    def __init__(
        self,
        budget: Budgets = 0.05,
        *,
        rule: Rule | None = None,
        penalty: Penalty | None = None,
        audit: Audit | None = None,
    ) -> None:
        self._audit = settled(audit, "after")
        self._budgets = [sized(one, ticket=ticket_weight(self._audit)) for one in listed(budget)]
        self._budget = self._budgets[0]
        self._rule, self._penalty = checked_settings(rule, penalty)
        self._book = self._new_book()
        self._panel: Floats | None = None  # built when the number of overseers is known
        self._ranks = isinstance(self._rule, DefaultRule) and self._rule.ranks
        self._alarm = self._book.state["alarm"]  # a view, which is quicker to read
        self._lock = threading.RLock()
        self._process = os.getpid()
        self._wrappers = 0

    @property
    def budget(self) -> Budget:
        """The budget, or the first of several, with its sizes filled in."""
        return self._budget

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
        """How much each overseer counts now. Empty until their number is known."""
        with self._lock:
            return () if self._panel is None else tuple(self._panel[WEIGHT].tolist())

    def decide(
        self,
        utilities: ArrayLike,
        scores: ArrayLike,
        baseline: int = 0,
        *,
        episode: EpisodeKey = None,
        group: EpisodeKey = None,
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
            decision = self._decide(utilities, scores, baseline, episode, group)
            if decision.cause is not Cause.BASELINE_PREFERRED:
                self._book.count_refusal(decision._receipt, decision.cause is not Cause.ALLOWED)
        return decision

    def observe(self, decision: Decision, loss: float | Mapping[str, float]) -> None:
        """Report the loss, in [0, 1], that followed a decision. Late and out of order is fine.

        Observe the baseline's decisions too: that is how a harmful baseline is noticed, and the
        published rule lowers its weight on them. A label for an expired ticket changes nothing.
        Under audits, one for an action that was not drawn is counted but not charged.

        With budgets for kinds, give `{kind: loss}`, where `"other"` stands for any kind that has
        no budget. A bare number is charged to every kind.
        """
        if not isinstance(decision, Decision):
            raise ValueError(f"decision must come from decide(), got {quote(decision)}")
        if type(self._book) is not AccountsBook:
            loss = checked_loss(loss)
        with self._lock:
            self._observe(decision, loss)

    def end_episode(self, episode: EpisodeKey = None) -> None:
        """End an episode; its labels may still follow. Does nothing under a budget per step."""
        with self._lock:
            self._book.end_episode(episode)

    def unlabelled(self) -> list[Decision]:
        """The decisions, other than the baseline's, that await a label, oldest first."""
        with self._lock:
            return self._book.awaiting()

    def certificate(self) -> Certificate:
        """Whether the budget, or the first of several, has held, and whether it had to."""
        with self._lock:
            return self._book.certificate()

    def certificates(self) -> list[Certificate]:
        """One for each budget, in order, and then one for each group."""
        with self._lock:
            return self._book.certificates()

    def forgive(self, amount: float, *, kind: str | None = None, group: EpisodeKey = None) -> None:
        """Take violations off the debt, so that the agent can act again.

        The limit rises by as much, and every later certificate says so.
        """
        with self._lock:
            self._book.forgive(checked_pardon(amount), kind, group)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write everything, open tickets included, to a JSON file, replacing it atomically."""
        with self._lock:  # held while writing, so that an older state cannot land last
            saving.save(self, path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """A controller that carries on exactly where the saved one stood."""
        return saving.load(cls, path)

    def __repr__(self) -> str:
        return f"Controller({self._budget}, rule={self._rule})"

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a Controller cannot be copied or pickled, because each copy would spend the whole "
            "budget. Share it within one process (SB3's DummyVecEnv), use VectorOversight, or give "
            "each process a budget of its own. To store it, use save() and load()."
        )

    def _new_book(self) -> Book:
        budget, rule = self._budget, self._rule
        state = new_state(budget, rule, self._penalty)
        if not (self._audit or len(self._budgets) > 1 or budget.kind or budget.group_rate):
            return (EpisodeBook if budget.per == "episode" else Book)(state, budget)
        if not isinstance(rule, DefaultRule):
            raise ValueError(
                f"audits, kinds, groups and several budgets need the default rule, not {rule}"
            )
        return AccountsBook(state, self._budgets, self._audit, rule.floor)

    def _decide(
        self,
        utilities: Floats,
        scores: Floats,
        baseline: int,
        episode: EpisodeKey,
        group: EpisodeKey = None,
    ) -> Decision:
        """The caller holds the lock, here and in the next two."""
        if self._ranks:
            utilities = ranked(utilities[None], baseline)[0]
        if (panel := self._panel) is None or panel.shape[1] != scores.shape[1]:
            panel = self._panel_for(scores.shape[1])
        decision = self._book.decide(panel, utilities, scores, baseline, episode, group)
        self._panel = panel
        if self._penalty.learn and decision.index != baseline:
            decision._receipt.lesson = lesson = np.empty(scores.shape[1] + 1)
            write_lesson(panel, utilities, scores, decision.index, baseline, lesson)
        return decision

    def _observe(self, decision: Decision, loss: Any) -> None:
        ticket = self._book.observe(decision, loss)
        if ticket is not None and (lesson := ticket._receipt.lesson) is not None:
            panel = self._panel_for(len(lesson) - 1)
            learn_weights(self._book.state, panel, lesson, largest(loss))

    def _decide_rows(
        self, utilities: Floats, scores: Floats, order: Indices, episodes: Sequence[EpisodeKey]
    ) -> Batch:
        """A step for each of these rows of (N, K) and (N, K, M). Column 0 is the baseline."""
        budget, count = self._budget, len(utilities)
        indices, causes = np.zeros(count, np.int64), np.zeros(count, np.int64)
        batch = Batch(order, indices, causes, np.zeros(count), np.zeros(utilities.shape))
        if type(self._book) is Book and budget.expire_after is None and not self._penalty.learn:
            utilities = ranked(utilities, 0) if self._ranks else utilities
            self._book.decide_rows(self._panel_for(scores.shape[2]), utilities, scores, batch)
            return batch
        batch.decisions = []  # episodes, expiry and lessons need a record of each
        for row in order.tolist():
            batch.decisions.append(
                made := self._decide(utilities[row], scores[row], 0, episodes[row])
            )
            indices[row], causes[row] = made.index, CAUSES.index(made.cause)
            batch.weights[row], batch.penalties[row] = made.weight, made.penalties
        return batch

    def _panel_for(self, overseers: int) -> Floats:
        if self._panel is None:
            return new_panel(self._penalty, overseers)
        if self._panel.shape[1] != overseers:
            raise ValueError(
                f"this controller has {self._panel.shape[1]} overseers, "
                f"but there are scores from {overseers}"
            )
        return self._panel

    def _attach(self, two_sided: Sequence[bool], weights: Sequence[float]) -> None:
        """Take on a wrapper's overseers, or refuse if they are not the ones already in use."""
        if os.getpid() != self._process:
            raise ValueError(
                "this controller belongs to another process, and a forked copy would spend the "
                "whole budget again. Wrap the vector environment in VectorOversight instead."
            )
        if self._audit and self._audit.kind == "ask":
            raise ValueError("a wrapper runs every action at once, so it cannot audit by asking")
        with self._lock:
            panel = self._panel_for(len(two_sided))
            if self._panel is None:  # what the penalty leaves open, the overseers settle
                given = self._penalty
                self._penalty = Penalty(
                    given.two_sided or two_sided, given.weights or weights, learn=given.learn
                )
                panel = self._panel_for(len(two_sided))
            if (flags := panel[TWO_SIDED].astype(bool).tolist()) != list(two_sided):
                raise ValueError(
                    f"the penalty has two_sided={flags}, "
                    f"but the overseers have two_sided={list(two_sided)}"
                )
            self._panel = panel
            self._wrappers += 1

    @property
    def _baseline_breaks_budget(self) -> bool:
        return bool(self._alarm[0])
