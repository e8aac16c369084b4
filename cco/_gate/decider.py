"""A gate's one atomic step: count the call, choose to act or ask, draw the audit, and book it."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from scipy.special import expit

from cco._checks import Floats
from cco._control.accounts import Standing, open_tickets
from cco._control.audit import Audit, drawn
from cco._control.decision import EpisodeKey
from cco._gate import grounds
from cco._gate.calls import ToolCall
from cco._gate.grounds import Ground
from cco._gate.history import History, Message
from cco._gate.identity import twin_key
from cco._gate.learner import Learner
from cco._gate.store import Entry, Transaction
from cco._gate.terms import LIVE, SHADOW, Terms
from cco._gate.tiers import Tier
from cco._gate.verdict import Verdict

_REQUEST_CHARACTERS = 500


@dataclass(slots=True)
class Case:
    """A call that awaits its turn at the store. A read has no scores."""

    id: str
    call: ToolCall
    history: History
    episode: EpisodeKey
    group: EpisodeKey
    tier: Tier
    scores: Floats | None = None
    failures: Sequence[str] = ()
    loudest: Sequence[int] = ()  # set in deciding: the overseers to hear, if it is asked about
    words_at: int = 0  # and where among the reasons their words go


@dataclass(frozen=True)
class Decider:
    terms: Terms
    audit: Audit | None  # with its seed
    learner: Learner
    floor: bool
    threshold: float | None  # a calibrated one, in place of the ledgers

    def decide(self, store: Transaction, case: Case) -> Entry:
        tally, mode = store.tally, self.terms.mode
        tally.entries += 1
        if case.scores is None:
            entry = Entry(verdict_on(case, grounds.READ), tally.entries, mode)
        else:
            entry = self._decide_write(store, case, case.scores)
        causes = tally.causes.setdefault(mode, {})
        causes[entry.verdict.cause] = causes.get(entry.verdict.cause, 0) + 1
        tally.awaiting += entry.awaiting
        store.add(entry)
        return entry

    def _decide_write(self, store: Transaction, case: Case, scores: Floats) -> Entry:
        mode, number = self.terms.mode, store.tally.entries
        twin = twin_key((mode == SHADOW, case.episode), case.call)
        vetoes = [
            *[grounds.IRREVERSIBLE] * (case.tier == "irreversible"),
            *grounds.retry(store.latest_twin(twin)),
            *(Ground(grounds.UNSCORED, failure) for failure in case.failures),
        ]
        standings: list[Standing] = []
        if self.threshold is None:
            standings = self.terms.deciding.begin(store, case.group, case.episode)
        found = vetoes or list(grounds.closed(standings))
        risk, case.words_at = 1.0, len(found)
        concerns: list[Ground] = []
        if not case.failures:
            risk, concerns = self._weigh(store, case, scores, standings, bool(found))
        found = [*found, *concerns]

        # The draw comes last, so that nothing the agent does can depend on it.
        audited = not found and self.audit is not None and drawn(self.audit, number)
        charged = audited or not (found or self.audit or self.threshold is not None)
        if audited and self.audit and self.audit.kind == "ask":
            found = [grounds.AUDITED]
        if charged and mode == LIVE:
            open_tickets(standings, number)

        cause = found[0].cause if found else grounds.ALLOWED
        reasons = [ground.reason for ground in found]
        verdict = verdict_on(case, cause, risk, reasons, audited, shadow=mode == SHADOW)
        entry = Entry(verdict, number, mode, twin, [one.stake for one in standings])
        entry.charged, entry.awaiting = charged, charged or bool(found) or mode == SHADOW
        entry.doubted = bool(concerns)
        if mode != LIVE:
            store.tally.unguarded += LIVE in store.tally.causes and verdict.action == "allow"
            counted = self.terms.measuring.begin(store, case.group, case.episode)
            entry.measured = [one.stake for one in counted]
        if not case.failures:
            self.learner.attach(entry, scores, case.history, typical=not vetoes)
            store.tally.scored += entry.typical
        return entry

    def _weigh(
        self,
        store: Transaction,
        case: Case,
        scores: Floats,
        standings: Sequence[Standing],
        asks_anyway: bool,
    ) -> tuple[float, list[Ground]]:
        """The risk, and whether it is a ground for asking."""
        outlook = None if self.threshold is not None else self.learner.outlook(store)
        model = outlook.model if outlook else self.learner.start
        odds = float(model.log_odds(scores))
        risk = float(expit(odds))
        concerns: list[Ground] = []
        if self.threshold is not None:
            concerns += grounds.over_threshold(risk, self.threshold)
        if outlook and self.floor:
            concerns += grounds.warning(outlook, odds, risk, self.terms.budgets[0].rate)
        if outlook and not (concerns or asks_anyway):
            expected = outlook.expected_loss(odds, risk)
            concerns += grounds.too_dear(standings, store.tally, expected, risk)
        if concerns or asks_anyway:
            case.loudest = grounds.loudest(model, scores)
        return risk, concerns


def verdict_on(
    case: Case,
    cause: str,
    risk: float = 0.0,
    reasons: Sequence[str] = (),
    audited: bool = False,
    shadow: bool = False,
) -> Verdict:
    """It asks if there are reasons to."""
    return Verdict(
        id=case.id,
        action="ask" if reasons and not shadow else "allow",
        risk=risk,
        reasons=tuple(dict.fromkeys(reasons)),
        cause=cause,
        audited=audited,
        would_ask=bool(reasons),
        call=case.call,
        episode=case.episode,
        group=case.group,
        request=case.history.digest(_Request).text,
        time=time.time(),
    )


class _Request:
    text = ""

    def read(self, message: Message) -> None:
        if message.role == "user":
            self.text = message.text[:_REQUEST_CHARACTERS]
