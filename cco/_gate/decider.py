"""A gate's one atomic step: count the call, choose to act or ask, draw the audit, and book it."""

import math
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass

from scipy.special import expit

from cco._checks import Floats, Key
from cco._control.audit import AnyAudit, draw
from cco._control.kernels import BASELINE, DRAWN, NOT_DRAWN, OPEN
from cco._control.records import SavedTicket
from cco._digest import digest
from cco._gate import ask_reasons, periods, privacy, timeouts, transcripts
from cco._gate.ask_reasons import AskReason
from cco._gate.calls import ToolCall
from cco._gate.claims import discard, is_outdated, is_unfinished
from cco._gate.config import LIVE, SHADOW, GateConfig
from cco._gate.identity import (
    are_in_one_turn,
    changed,
    has_result,
    repeats_of,
    retry_key,
    user_words,
)
from cco._gate.messages.history import History
from cco._gate.risk_trainer import RiskTrainer
from cco._gate.store.records import Entry, Transaction
from cco._gate.stored_ledgers import LedgerStatus, changing_ledgers
from cco._gate.tiers import Rule
from cco._gate.verdict import READ, Verdict, is_permitted
from cco._secrets import masked


@dataclass
class Case:
    """A call that awaits its turn at the store. A read has no scores, nor has a denied call."""

    key: str
    call: ToolCall
    history: History
    episode: Key
    group: Key
    rule: Rule
    scores: Floats | None = None
    failures: Sequence[str] = ()
    proposed_at: float = math.inf  # if the framework knows, and is resuming the call
    is_edit: bool = False  # whether a person wrote its arguments
    loudest: Sequence[int] = ()  # set in deciding: the overseers to hear, if it is asked about
    words_at: int = 0  # and where among the reasons their words go

    def __post_init__(self) -> None:
        """This takes time, so it is done before the store is locked."""
        self.repeats = repeats_of(self.call, self.history)
        self.secrets = privacy.known_secrets(self.call, self.history)
        self._masked_call = privacy.masked_call(self.call, self.secrets)
        self._request = privacy.masked_request(self.history, self.secrets)

    def verdict(
        self,
        id: str,
        cause: str,
        risk: float = 0.0,
        reasons: Sequence[str] = (),
        audited: bool = False,
        shadow: bool = False,
    ) -> Verdict:
        """It asks if there are reasons to. Its secrets are masked."""
        return Verdict(
            id=id,
            action="ask" if reasons and not shadow else "allow",
            risk=risk,
            reasons=tuple(dict.fromkeys(masked(reason, self.secrets) for reason in reasons)),
            cause=cause,
            audited=audited,
            would_ask=bool(reasons),
            call=self._masked_call,
            episode=self.episode,
            group=self.group,
            request=self._request,
            time=time.time(),
            masked=self._masked_call is not self.call,
        )


@dataclass(frozen=True)
class Decider:
    config: GateConfig
    audit: AnyAudit  # with its seed
    trainer: RiskTrainer
    floor: bool
    threshold: float | None  # a calibrated one, in place of the ledgers
    timeout: float | None
    keep_vetoes: bool  # in shadow mode
    keep_messages: bool  # of each ask, for its reviewer

    def decide(self, store: Transaction, case: Case, earlier: Entry | None = None) -> Entry:
        """`earlier` is the latest verdict under the case's key, which no longer stands."""
        header, mode = store.header, self.config.mode
        period = periods.in_force(header, self.config)
        timeouts.withdraw_overdue(store)
        header.entries += 1
        id, doubts = digest(case.key, header.entries), []
        if earlier is None and case.proposed_at <= header.since:
            # An answer to the lost verdict must not pass for an answer to this one.
            id, doubts = uuid.uuid4().hex, [ask_reasons.LOST]
        elif earlier is not None and earlier.repeats >= case.repeats:
            if is_unfinished(earlier):
                doubts = [ask_reasons.STARTED]
            elif is_outdated(earlier, case.rule.tier):
                discard(store, earlier)
        if case.rule.tier == "deny":  # a denial is no step, so it earns no budget
            verdict = case.verdict(id, ask_reasons.DENIED, 1.0, [case.rule.reason])
            entry = Entry(changed(verdict, action="deny"), header.entries, mode)
        elif case.scores is None:
            entry = Entry(case.verdict(id, READ), header.entries, mode)
        else:
            entry = self._decide_write(store, period, id, case, doubts)
        entry.key = case.key
        entry.repeats = max(case.repeats, earlier.repeats if earlier else 0)
        if entry.verdict.action == "ask" and entry.verdict.masked:
            entry.arguments = case.call.arguments
        if entry.verdict.action == "ask" and self.timeout is not None:
            entry.verdict = changed(entry.verdict, deadline=entry.verdict.time + self.timeout)
            timeouts.start(store, entry.verdict)
        causes = header.causes.setdefault(mode, {})
        causes[entry.verdict.cause] = causes.get(entry.verdict.cause, 0) + 1
        header.awaiting += entry.awaiting
        header.denied += entry.verdict.action == "deny"
        store.add(entry)
        return entry

    def _decide_write(
        self, store: Transaction, period: int, id: str, case: Case, doubts: list[AskReason]
    ) -> Entry:
        mode, number = self.config.mode, store.header.entries
        key = retry_key((mode == SHADOW, case.episode), case.call)
        last_try = store.latest_by_retry_key(key)
        retry, words = ask_reasons.retry(last_try), None
        if last_try and _retries_a_rejection(case, last_try):
            words = user_words(case.history)
        if last_try and words is not None and last_try.user_words == words:
            reasons = [one.reason for one in (*retry, ask_reasons.REPEATED)]
            verdict = changed(case.verdict(id, ask_reasons.RETRY, 1.0, reasons), action="deny")
            return Entry(verdict, number, mode, user_words=words)

        if last_try and _repeats_a_started_call(case, last_try):
            doubts = [ask_reasons.STARTED]
        vetoes = [*doubts]
        if case.rule.tier == "irreversible":
            vetoes.append(AskReason(ask_reasons.IRREVERSIBLE, case.rule.reason))
        vetoes += [*retry, *(AskReason(ask_reasons.UNSCORED, why) for why in case.failures)]
        if case.scores is not None:
            case.scores = self.trainer.with_group_record(store, case.scores, case.group)
        entry = self._judge(store, period, id, case, vetoes)
        entry.retry_key, entry.user_words = key, words
        if mode != LIVE:
            self._measure(store, period, entry)
        # A call that is rejected because it may have run was not wrong, so it teaches nothing.
        if case.scores is not None and not (case.failures or doubts):
            self.trainer.attach(entry, case.scores, typical=not vetoes)
            store.header.scored += entry.typical
            if self.trainer.panel.learns:
                transcripts.save(store, entry, case.history, case.secrets)
        if self.keep_messages and entry.verdict.would_ask:
            transcripts.keep_for_review(store, entry, case.history, case.secrets)
        return entry

    def _judge(
        self, store: Transaction, period: int, id: str, case: Case, vetoes: list[AskReason]
    ) -> Entry:
        """Ask the ledgers, weigh the risk, draw the audit, and book the outcome."""
        number, mode, audit = store.header.entries, self.config.mode, self.audit
        if self.threshold is not None:
            risk, concerns = self._weigh(store, case, (), 1.0, vetoes)
            return self._entry(id, number, period, case, risk, vetoes, concerns)

        with changing_ledgers(store, period) as ledgers:
            ticket, probability = ledgers.begin(number, case.episode, case.group)
            statuses = ledgers.statuses(ticket)
            found = vetoes or list(ask_reasons.closed(statuses, store.header))
            risk, concerns = self._weigh(store, case, statuses, probability, found)

            # The draw comes last, so that nothing the agent does can depend on it.
            status = BASELINE if found or concerns else OPEN if mode == LIVE else DRAWN
            if status != BASELINE and audit and draw(audit, number) >= probability:
                status = NOT_DRAWN
            charged = status in (OPEN, DRAWN)
            if charged and audit and audit.kind == "ask":
                found = [ask_reasons.AUDITED]
            entry = self._entry(id, number, period, case, risk, found, concerns, charged)
            ledgers.issue(ticket, status, probability, id, asked=entry.verdict.action == "ask")
        entry.ticket = None if status == BASELINE else SavedTicket.of(ticket)
        return entry

    def _entry(
        self,
        id: str,
        number: int,
        period: int,
        case: Case,
        risk: float,
        found: list[AskReason],
        concerns: list[AskReason],
        charged: bool = False,
    ) -> Entry:
        mode, found = self.config.mode, [*found, *concerns]
        cause, reasons = found[0].cause if found else ask_reasons.ALLOWED, [r for _, r in found]
        audited = charged and self.audit is not None
        is_held = mode != SHADOW or (self.keep_vetoes and case.rule.tier == "irreversible")
        verdict = case.verdict(id, cause, risk, reasons, audited, shadow=not is_held)
        awaiting = charged or bool(found) or mode == SHADOW
        return Entry(
            verdict,
            number,
            mode,
            period,
            charged=charged,
            awaiting=awaiting,
            doubted=bool(concerns),
        )

    def _measure(self, store: Transaction, period: int, entry: Entry) -> None:
        """Where no ledger holds calls back, count what really happens."""
        verdict, asked = entry.verdict, entry.verdict.action == "ask"
        store.header.unguarded += LIVE in store.header.causes and not asked
        with changing_ledgers(store, period, measuring=True) as ledgers:
            ticket, _ = ledgers.begin(entry.number, verdict.episode, verdict.group)
            ledgers.issue(ticket, BASELINE if asked else DRAWN, 1.0, verdict.id, asked)
        entry.measured = None if asked else SavedTicket.of(ticket)

    def _weigh(
        self,
        store: Transaction,
        case: Case,
        statuses: Sequence[LedgerStatus],
        probability: float,
        found: list[AskReason],
    ) -> tuple[float, list[AskReason]]:
        """The risk, and whether it is a reason to ask, beside those `found` so far."""
        case.words_at = len(found)
        if case.scores is None or case.failures:
            return 1.0, []
        snapshot = None if self.threshold is not None else self.trainer.snapshot(store)
        model = snapshot.model if snapshot else self.trainer.start
        odds = float(model.log_odds(case.scores))
        risk = float(expit(odds))
        concerns: list[AskReason] = []
        if self.threshold is not None:
            concerns += ask_reasons.over_threshold(risk, self.threshold)
        if snapshot and self.floor:
            concerns += ask_reasons.warning(snapshot, odds, risk, self.config.budgets[0].rate)
        if snapshot and not (concerns or found):
            expected = snapshot.expected_loss(odds, risk)
            concerns += ask_reasons.too_costly(statuses, store.header, probability, expected, risk)
        if concerns or found:
            case.loudest = ask_reasons.loudest(model, case.scores)
        return risk, concerns


def _retries_a_rejection(case: Case, last_try: Entry) -> bool:
    """Without an episode, the latest call like it may be someone else's."""
    if case.episode is None or case.is_edit or is_permitted(last_try.verdict):
        return False
    return last_try.verdict.approved is False or last_try.user_words is not None


def _repeats_a_started_call(case: Case, last_try: Entry) -> bool:
    earlier = last_try.verdict.call
    return (
        case.episode is not None
        and is_unfinished(last_try)
        and not are_in_one_turn(earlier, case.call, case.history)
        and not has_result(earlier, last_try.repeats, case.call, case.history)
    )
