"""How a wrapper decides and books its steps with a controller."""

import math
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from cco._checks import Floats, Indices, Key, float_array
from cco._control import kernels
from cco._control.budget import group_budget
from cco._control.certificate import Certificate
from cco._control.controller import Controller
from cco._control.decision import Batch, Decision, SingleStep, WrapperKey
from cco._control.ledgers import Ticket, Totals
from cco._control.ranks import ranked

if TYPE_CHECKING:
    from cco._control.saving import ControllerState

_NO_FEATURES = np.empty(0)
_UNKNOWN_LOSS = "The step's loss is unknown, so it was charged as a violation, or as max_cost."
_FORGIVEN = "Where the baseline was running, that charge was forgiven."


@dataclass(slots=True)
class OpenStep:
    """As `SingleStep`, for several copies. The arrays have an entry for each."""

    made: Batch
    loss: Floats
    overridden: Any
    ended: Any

    @property
    def is_unknown(self) -> bool:
        return bool(np.isnan(self.loss).any())

    def decisions(self) -> Iterator[Decision]:
        return self.made.decisions()


class Client:
    """A wrapper's use of a controller, which Ctrl-C can stop at any moment without harm.

    A step is kept from before its tickets are filled in until after they are labelled. So whatever
    stops it, `abandon` knows what is still to charge. A client serves one thread at a time.
    """

    def __init__(self, controller: Controller, copies: int, group: Key = None) -> None:
        self._controller, self._lock, self._group = controller, controller._lock, group
        self.ledgers = controller._ledgers
        name = uuid.uuid4().hex[:12]  # keeps episodes apart on a shared controller
        self._episodes = [WrapperKey(f"{name}/{copy}") for copy in range(copies)]
        self._step: SingleStep | OpenStep | None = None
        self._spare: SingleStep | None = None  # the last one, while its episode lasts
        # Whether the kernel needs no help from the controller in deciding.
        self._is_plain = not (self.ledgers.can_expire or self.ledgers.audit or controller._ranks)
        with self._lock:
            controller._clients.add(self)

    @property
    def users(self) -> int:
        """How many clients the controller has had."""
        return self._controller._wrappers

    def decide(self, utilities: Floats, scores: Floats, halts: bool) -> SingleStep:
        """Open a step of the only copy. Row 0 is the baseline, which runs nothing if it `halts`.

        The arrays must be as `float_array` gives them.
        """
        if self._step is not None:
            self.settle(interrupted=True)
        controller = self._controller
        with self._lock:
            step = self._spare
            if not (step and step.is_reusable and len(step.gains) == len(utilities)):
                step = self._spare = self._new_step(len(utilities))
            ticket = step.begin(controller._decisions, halts)
            controller._decisions += 1
            self._step = step
            if not self._is_plain:
                step.adopt(controller._decide(ticket, utilities, scores, 0, False))
                return step
            assert controller._beliefs is not None
            panel, model = controller._beliefs
            step.index, step.cause, step.weight, step.risk, _ = kernels.quick_decide()(
                controller._rule_state, panel, model,
                self.ledgers.array, ticket.episode.parts, ticket.entries,
                utilities, scores, 0, 0.0, False,
                step.penalties, step.gains, step.features,
            )  # fmt: skip
        return step

    def decide_rows(self, utilities: Floats, scores: Floats, order: Indices) -> OpenStep:
        """Open a step of the copies in `order`, from (N, K) utilities and (N, K, M) scores."""
        if self._step is not None:
            self.settle(interrupted=True)
        utilities, scores = float_array("utilities", utilities), float_array("scores", scores)
        controller, ledgers = self._controller, self.ledgers
        beliefs = controller._beliefs_about(scores.shape[2])
        batch = Batch(order, utilities.shape, beliefs.model.shape[1])
        losses, stepping = np.zeros(len(utilities)), np.zeros(len(utilities), np.bool_)
        losses[order], stepping[order] = np.nan, True
        with self._lock:
            self._step = step = OpenStep(batch, losses, stepping, stepping)
            if ledgers.has_episodes or ledgers.can_expire or ledgers.audit:
                for copy in order.tolist():
                    batch.singles[copy] = ticket = self._ticket(copy)
                    made = controller._decide(ticket, utilities[copy], scores[copy], 0, False)
                    batch.write(copy, made)
                return step
            batch.share(first := self._ticket(0))
            controller._decisions = first.id + len(order)
            state = controller._rule_state, *beliefs, ledgers.array, first.episode.parts
            utilities = ranked(utilities, 0) if controller._ranks else utilities
            figures = batch.weights, batch.risks, batch.penalties, np.empty(utilities.shape[1])
            out = batch.indices, batch.causes, *figures, batch.features
            kernels.decide_rows(state, batch.entries, utilities, scores, order, out)
        return step

    def settle(self, interrupted: bool = False) -> Totals:
        """Book the open step's label, and end the episodes that it ended."""
        with self._lock:
            if isinstance(step := self._step, SingleStep):
                if math.isnan(step.loss) and not step.is_unknown:
                    step.loss = 0.0
                totals = self._book(step.made, step.loss, step.overridden, interrupted)
                if step.ended:
                    self._end([0])
            else:
                if step is not None:
                    self._settle_rows(step, interrupted)
                totals = self.totals()
            self._step = None
        return totals

    def totals(self) -> Totals:
        return kernels.totals(self.ledgers.array)  # one kernel, which no thread can interleave

    def certificate(self) -> Certificate:
        """Its group's, if the first budget has a `group_rate`; or else that budget's."""
        if self._group is None or not group_budget(self._controller.budget):
            return self._controller.certificate()
        with self._lock:
            return self.ledgers.certificate(self.ledgers.rows_of(self._group)[0], self._group)

    def end_episodes(self, copies: list[int]) -> None:
        try:
            if self._step is not None:
                self.settle(interrupted=True)
            self._end(copies)  # apart, since `try` does not cover the end of a `with` that ends it
        except BaseException:
            self._release_lock()
            raise

    def abandon(self, error: BaseException) -> SingleStep | OpenStep | None:
        """Settle the step that `error` stopped, charging the most for each loss that is unknown.

        Gives that step, if any. If this is stopped as well, the next decision or reset does it.
        """
        self._release_lock()
        if (step := self._step) is None:
            return None
        self.settle(interrupted := not isinstance(error, Exception))
        if step.is_unknown and _UNKNOWN_LOSS not in getattr(error, "__notes__", ()):
            error.add_note(_UNKNOWN_LOSS)
            if interrupted:
                error.add_note(_FORGIVEN)
        return step

    @contextmanager
    def saving(self) -> Iterator[tuple["ControllerState", list[int]]]:
        """The controller's state, held still; and the decisions whose step a wrapper is running."""
        with self._lock:
            yield self._controller._state(), [one.id for one in self._controller._running()]

    def check_resumable(self, state: "ControllerState") -> None:
        """For a controller that other wrappers share."""
        controller = self._controller
        included = controller._loaded_decisions if self._has_origin_of(state) else 0
        if controller._decisions > included and not self._has_passed(state):
            raise ValueError(
                "the controller is shared and has already decided steps, which loading would "
                "forget. Load every wrapper, from files of one run, before any of them steps."
            )

    def resume(self, state: "ControllerState", unfinished: list[int], is_shared: bool) -> None:
        """Carry on from a saved state, in new episodes. Its `unfinished` steps were interrupted.

        A shared controller never goes back, so its wrappers' files can be loaded in any order.
        """
        with self._lock:
            self.end_episodes(list(range(len(self._episodes))))
            if is_shared and self._has_passed(state):
                return
            self._controller._restore(state)
            for decision in state.unlabelled:
                if decision.id in unfinished:
                    self._book(decision._ticket, math.nan, True, True)

    def _has_passed(self, state: "ControllerState") -> bool:
        return self._has_origin_of(state) and self._controller._decisions >= state.decisions

    def _has_origin_of(self, state: "ControllerState") -> bool:
        return self.ledgers.issuer.origin == state.ledgers.issuer.origin

    def _end(self, copies: list[int]) -> None:
        if not self.ledgers.has_episodes:
            return
        with self._lock:
            self._spare = None
            for copy in copies:
                self.ledgers.end_episode(self._episodes[copy])

    def _new_step(self, candidates: int) -> SingleStep:
        controller = self._controller
        assert controller._beliefs is not None
        blank = self.ledgers.ticket(controller._decisions, self._episodes[0], self._group)
        return SingleStep(blank, candidates, controller._beliefs.model.shape[1])

    def _ticket(self, copy: int) -> Ticket:
        controller = self._controller
        controller._decisions += 1
        return self.ledgers.ticket(controller._decisions - 1, self._episodes[copy], self._group)

    def _settle_rows(self, step: OpenStep, interrupted: bool) -> None:
        batch, controller, ledgers = step.made, self._controller, self.ledgers
        if batch.first is None:
            for copy, ticket in batch.singles.items():
                outcome = float(step.loss[copy]), bool(step.overridden[copy]), interrupted
                self._book(ticket, *outcome)
                if step.ended[copy]:
                    self._end([copy])
            return
        assert controller._beliefs is not None
        alarm = kernels.settle_rows(
            (controller._rule_state, controller._beliefs.model, ledgers.array),
            (batch.first.episode.parts, batch.entries, batch.features),
            batch.order,
            step.loss,
            step.overridden,
            interrupted,
            ledgers.max_loss,
        )
        ledgers.alarm |= bool(alarm)

    def _book(self, ticket: Ticket, loss: float, overridden: bool, stopped: bool) -> Totals:
        controller, ledgers = self._controller, self.ledgers
        assert controller._beliefs is not None
        alarm, totals = kernels.quick_settle()(
            controller._rule_state,
            controller._beliefs.model,
            ledgers.array,
            ticket.episode.parts,
            ticket.entries,
            _NO_FEATURES if ticket.features is None else ticket.features,
            loss,
            overridden,
            stopped,
            ledgers.max_loss,
        )
        if alarm:
            ledgers.alarm = True
        if controller._open:
            controller._open.pop(ticket.id, None)
        return totals

    def _release_lock(self) -> None:
        """Under a debugger, an interrupt can land between a `with` block and its exit."""
        with suppress(RuntimeError):  # this thread does not hold it
            self._lock.release()
