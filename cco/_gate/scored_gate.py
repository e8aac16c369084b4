"""A gate that also takes calls with their scores, for replays, simulations and benchmarks."""

import uuid
from collections.abc import Iterable, Sequence

from cco._checks import Floats, Key
from cco._gate.call_panel import CallPanel
from cco._gate.calls import ToolCall
from cco._gate.decider import Case
from cco._gate.gate import Gate
from cco._gate.labels import book_answer
from cco._gate.messages.history import History
from cco._gate.tiers import Rule
from cco._gate.verdict import Answer, Verdict


class ScoredGate(Gate):
    @property
    def overseers(self) -> CallPanel:
        """Those whose scores it takes."""
        return self._trainer.panel

    def check_scored(
        self,
        call: ToolCall,
        history: History,
        episode: Key,
        scores: Floats,
        failures: Sequence[str] = (),
    ) -> Verdict:
        """As `check`, with what `overseers.score` gave for the call."""
        return self._check(call, history, episode, None, scores=scores, failures=failures)

    def fill(self, calls: Iterable[tuple[ToolCall, Key, Floats]]) -> None:
        """Decide about these writes and approve those that it asks about, in one transaction."""
        history = History()
        with self._store.transaction() as store:
            for call, episode, scores in calls:
                case = Case(uuid.uuid4().hex, call, history, episode, None, Rule("write"), scores)
                entry = self._decider.decide(store, case)
                if entry.verdict.action == "ask":
                    book_answer(store, entry, Answer(approved=True))
                    store.update(entry)
