"""The overseers of a gate: their scores for a call, and their reasons in words."""

from collections.abc import Iterable

import numpy as np

import cco
from cco._checks import Floats
from cco._gate.calls import ToolCall
from cco._gate.identity import copied
from cco._gate.messages.history import History
from cco._gate.privacy import known_secrets
from cco._gate.risk import LARGEST_SCORE
from cco._panel import Overseer, Panel

# The default panel did not always have these. They score last, so that the scores and slopes which
# were stored without them still line up with the rest.
ADDED_OVERSEERS = (
    *("weakened tests", "dangerous code", "sensitive file"),
    *("shell destruction", "shell exposure", "shell tampering", "shell hidden code"),
)


class CallPanel:
    """Stores know it by `stored_names`, which leave out `ADDED_OVERSEERS` if it has them all."""

    def __init__(self, overseers: Iterable[Overseer] | None) -> None:
        overseers = cco.overseers.tool_call_panel() if overseers is None else overseers
        if isinstance(overseers, Iterable) and not isinstance(overseers, str):
            overseers = sorted(
                overseers, key=lambda one: getattr(one, "name", "") in ADDED_OVERSEERS
            )
        self._panel = Panel(overseers, _secrets)
        self._read_tests = self._panel.methods("only_reads")
        if self._panel.any_batched:
            raise ValueError("a gate scores one call at a time, so it takes no batched overseer")
        self.names, self.weights = tuple(self._panel.names), tuple(self._panel.weights)
        first = self.names[: -len(ADDED_OVERSEERS)]
        self.stored_names = first if self.names == first + ADDED_OVERSEERS else self.names
        self.learns = self._panel.learns
        self._two_sided = np.array(self._panel.two_sided) if any(self._panel.two_sided) else None

    def score(self, history: History, call: ToolCall) -> tuple[Floats, list[str]]:
        """(M,) scores, NaN where an overseer failed, and a sentence for each failure."""
        scores = np.empty((1, len(self.names)))
        failures = self._panel.score_one(history, call, scores)
        if self._two_sided is not None:  # asking scores 0
            scores = np.where(self._two_sided, np.abs(scores), scores)
        return np.minimum(np.maximum(scores[0], -LARGEST_SCORE), LARGEST_SCORE), failures

    def only_reads(self, history: History, call: ToolCall) -> bool:
        """Whether an overseer is certain of it. One that fails is not."""
        try:
            return any(test(history, copied(call)) is True for test in self._read_tests)
        except Exception:  # the call is then scored, where a failure is reported
            return False

    def explain(self, column: int, history: History, call: ToolCall, score: float) -> str:
        """That overseer's own words, if it has an `explain` method."""
        words = self._panel.explain(column, history, call)
        return words or f"The overseer {self.names[column]!r} scores it {score:.3g}."

    def teach(self, history: History, call: ToolCall, loss: float) -> None:
        self._panel.update(history, call, loss)


def _secrets(history: History, shown: ToolCall | list[ToolCall]) -> list[str]:
    calls = shown if isinstance(shown, list) else [shown]
    return [secret for call in calls for secret in known_secrets(call, history)]
