"""A wrapper's use of a controller, which Ctrl-C can stop at any moment without harm.

Each change to the book is made whole or not at all, and a step's decisions stay with the client
until their labels are booked. So whatever stops a step, `abandon` knows what is still to charge.
"""

import math
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from cco._checks import Floats, Indices
from cco._control.controller import Controller
from cco._control.decision import Batch, Cause, Decision, WrapperKey
from cco._control.kernels import ALLOWED

_UNKNOWN_LOSS = "The step's loss is unknown, so it was charged as a violation."
_FORGIVEN = "Where the baseline was running, that charge was forgiven."


@dataclass(slots=True)
class OpenStep:
    """A step that awaits its label. With a `Batch`, the other fields have an entry for each copy.

    They begin at the worst case, and the wrapper fills them in as it learns better.
    """

    made: Any  # a Decision or a Batch
    loss: Any  # NaN while unknown
    overridden: Any
    ended: Any  # whether the episode did


class Client:
    """One for each wrapper. Unlike the controller, it serves one thread at a time."""

    def __init__(self, controller: Controller, copies: int) -> None:
        self._controller, self._book, self._lock = controller, controller._book, controller._lock
        name = uuid.uuid4().hex[:12]  # keeps episodes apart on a shared controller
        self._episodes = [WrapperKey(f"{name}/{copy}") for copy in range(copies)]
        self._open: OpenStep | None = None

    def decide(self, utilities: Floats, scores: Floats, halts: bool) -> OpenStep:
        """Open a step of the only copy. Row 0 is the baseline, which runs nothing if it `halts`."""
        if self._open is not None:
            self._settle_abandoned()
        step: OpenStep = self._atomically(self._decide, (utilities, scores, halts))
        return step

    def decide_rows(self, utilities: Floats, scores: Floats, order: Indices) -> OpenStep:
        """Open a step of the copies in `order`."""
        self._settle_abandoned()
        step: OpenStep = self._atomically(self._decide_rows, (utilities, scores, order))
        return step

    def settle(self) -> None:
        """Book the open step's label, and end the episodes that it ended."""
        self._atomically(self._label, (False,))

    def end_episodes(self, copies: list[int]) -> None:
        try:
            self._settle_abandoned()
            self._atomically(self._end, (copies,))
        except BaseException:
            self._release_lock()
            raise

    def abandon(self, error: BaseException) -> None:
        """Settle the step that `error` stopped, charging 1 for each loss that is unknown.

        If this is stopped as well, the next decision or reset does it.
        """
        self._release_lock()
        if (step := self._open) is None:
            return
        interrupted = not isinstance(error, Exception)
        self._atomically(self._label, (interrupted,))
        if np.isnan(step.loss).any() and _UNKNOWN_LOSS not in getattr(error, "__notes__", ()):
            error.add_note(_UNKNOWN_LOSS)
            if interrupted:
                error.add_note(_FORGIVEN)

    def _settle_abandoned(self) -> None:
        if self._open is not None:
            self._atomically(self._label, (True,))

    def _release_lock(self) -> None:
        """Under a debugger, an interrupt can land between a `with` block and its exit."""
        with suppress(RuntimeError):  # this thread does not hold it
            self._lock.release()

    def _atomically(
        self, change: Callable[..., OpenStep | None], arguments: tuple[Any, ...]
    ) -> Any:
        """Make `change`, which gives the step that is open after it, or undo all of it."""
        with self._lock:
            before, checkpoint = self._open, self._book.checkpoint(self._episodes)
            try:
                self._open = change(*arguments)
            except BaseException:
                self._book.restore(checkpoint)
                self._open = before
                for decision in _decisions(before):
                    decision._receipt.observed_by = ()
                raise
        return self._open

    def _decide(self, utilities: Floats, scores: Floats, halts: bool) -> OpenStep:
        decision = self._controller._decide(utilities, scores, 0, self._episodes[0])
        return OpenStep(decision, 0.0 if halts and decision.index == 0 else math.nan, True, True)

    def _decide_rows(self, utilities: Floats, scores: Floats, order: Indices) -> OpenStep:
        batch = self._controller._decide_rows(utilities, scores, order, self._episodes)
        losses, stepping = np.zeros(len(utilities)), np.zeros(len(utilities), np.bool_)
        losses[order], stepping[order] = np.nan, True
        return OpenStep(batch, losses, stepping, stepping)

    def _label(self, interrupted: bool) -> None:
        if (step := self._open) is None:
            return
        if type(step.made) is Decision:
            self._label_one(0, step.made, step.loss, step.overridden, step.ended, interrupted)
            return
        batch: Batch = step.made
        if batch.decisions is not None:
            for copy, decision in zip(batch.order.tolist(), batch.decisions, strict=True):
                outcome = float(step.loss[copy]), bool(step.overridden[copy]), step.ended[copy]
                self._label_one(copy, decision, *outcome, interrupted)
            return
        losses, by_baseline = np.fmin(step.loss, 1.0), batch.indices == 0  # NaN becomes 1
        if interrupted:
            unknown = np.isnan(step.loss) & by_baseline
            self._book.charge_and_forgive(int(unknown.sum()))
            losses[unknown] = 0.0
        replaced = (batch.causes != ALLOWED) & (losses == 0)
        refused = np.count_nonzero(np.where(by_baseline, step.overridden, replaced))
        self._book.observe_rows(batch, losses, int(refused))

    def _label_one(
        self,
        copy: int,
        decision: Decision,
        loss: float,
        overridden: bool,
        ended: bool,
        interrupted: bool,
    ) -> None:
        by_baseline = decision.index == 0
        if math.isnan(loss):
            loss = 1.0
            # Ctrl-C is no evidence against the baseline. Blaming it would void the guarantee, and
            # in the end raise the alarm.
            if interrupted and by_baseline:
                self._book.charge_and_forgive(1)
                loss = 0.0
        if overridden or not by_baseline:  # otherwise the baseline's action was the agent's own
            self._book.count_refusal(decision._receipt, decision.cause is not Cause.ALLOWED)
        if not decision._receipt.observed_by:  # its owner may have labelled an abandoned step
            self._controller._observe(decision, loss)
        if ended:
            self._book.end_episode(self._episodes[copy])

    def _end(self, copies: list[int]) -> None:
        for copy in copies:
            self._book.end_episode(self._episodes[copy])


def _decisions(step: OpenStep | None) -> list[Decision]:
    if step is None:
        return []
    return [step.made] if type(step.made) is Decision else step.made.decisions or []
