"""A budget on the wrong tool calls that run without a person's approval."""

import logging
import os
from collections.abc import Callable, Iterable
from inspect import iscoroutinefunction
from typing import Any

from cco._checks import Key, checked_key, number, quote
from cco._control.audit import AdaptiveAudit, AnyAudit, checked_audit
from cco._control.budget import Budgets
from cco._gate import ask_reasons, claims, periods, timeouts
from cco._gate.calls import ToolCall
from cco._gate.config import FIXED, LIVE, SHADOW, GateConfig
from cco._gate.decider import Case, Decider
from cco._gate.fitted import FittedPanel
from cco._gate.identity import (
    Histories,
    call_key,
    changed,
    copied,
    own_copy,
    unnamed_conversation,
    user_words,
)
from cco._gate.label_queue import LabelQueue
from cco._gate.logs import Log
from cco._gate.messages.history import History
from cco._gate.privacy import masked_verdict
from cco._gate.risk_trainer import RiskTrainer
from cco._gate.store import open_store
from cco._gate.store.records import Entry, Transaction
from cco._gate.stored_vetoes import Vetoes
from cco._gate.tiers import Tier, Tiers, TierSettings
from cco._gate.verdict import Verdict
from cco._gate.warm_start import warm_start
from cco._panel import Overseer
from cco._secrets import masked

_DEFAULT_AUDIT = AdaptiveAudit()


class Gate(LabelQueue):
    """Allows a tool call or asks a person, so that few wrong calls run unasked.

    The budget counts *writes*, the calls that change something. The guarantee assumes that labels
    are right, and that the agent cannot foresee the audits. It assumes nothing about the
    overseers: poor ones only mean more asking. Threads may share a gate, and processes or machines
    may share a store.

    Opening a store with another budget or audit begins a new *period*, in which audits start
    frequent again. If you do that by mistake and check no call, reopening with the right settings
    resumes the old period. A late label goes to the period of its call. If you drop a budget for a
    kind or for groups, what it had spent is forgotten.

    A gate has its own defaults for a `Budget`'s sizes. Under `Audit(0.1)`, w is 9: what one wrong
    call that an audit finds is charged.

    | Size | `AdaptiveAudit` | `Audit` | `audit=None` |
    |---|---|---|---|
    | `burst` | 80 | 20·w | 20 |
    | `head_start` | 11 | 10·w | 4 |
    | `pending` | 0 | The audits among 16 calls | 16 |

    Args:
        budget: The share of writes that may be wrong and run unasked, a `Budget`, or a list of
            budgets.
        overseers: Functions that score `(messages, calls)`. The default is
            `cco.overseers.tool_call_panel()`.
        store: A SQLite file or a `postgresql://` URL. With `None`, the state lives in this
            process's memory, which keeps only the latest 1,000 reads.
        tiers: Maps tool names or patterns, such as `"drop_*"` or `"bash(git push*)"`, to `"read"`
            (runs uncounted), `"write"` (the default), `"irreversible"` (always asks), `"deny"`
            (refuses, and names the rule), or a function that returns a call's tier. Give them at
            every start: the store remembers the latest deny and irreversible rules only for
            `cco serve` and `cco mcp`. With `None`, that record is left as it is.
        audit: How allowed calls get labels. By default the gate asks about a random share, and
            with 95% confidence at most `rate·writes + 30` wrong calls run unasked. Under a fixed
            `Audit`, the true rate can be well over the budget while the certificate says "not yet
            certified". With `None`, you must `observe` every allowed write.
        shadow: Allow every call that no rule denies, and only record `would_ask`. A live gate on
            the same store keeps what was learned, and starts with its whole budget.
        keep_vetoes: In shadow mode, still ask about irreversible calls.
        floor: Even with budget to spare, ask about a risk of 33% or more, and about the most
            concerning 3% of recent calls.
        fitted: A `FittedPanel` or its file, which says how far to trust each overseer at first.
        fixed: Use the threshold that `calibrate` put in `fitted`. The gate then needs no labels,
            and nothing enforces the budget.
        timeout: The seconds after which an unanswered ask is withdrawn.
        on_ask: Called with each new ask once it is stored, with its secrets masked. If it raises,
            the error is logged and the ask still waits.
        keep_messages: Store each ask's conversation, masked, for its reviewer.

    Examples:
        >>> gate = Gate(0.02, tiers={"get_*": "read", "cancel_*": "irreversible"})
        >>> messages = [{"role": "user", "content": "Cancel order 17."}]
        >>> verdict = gate.check(ToolCall("call_1", "cancel_order", {"order": 17}), messages)
        >>> verdict.action, verdict.reasons[0]
        ('ask', 'This tool cannot be undone, so every call is asked about.')
        >>> gate.resolve(verdict.id, approved=True).may_run
        True
        >>> gate.claim(verdict.id), gate.claim(verdict.id)
        (True, False)
    """

    def __init__(
        self,
        budget: Budgets = 0.05,
        overseers: Iterable[Overseer] | None = None,
        *,
        store: str | os.PathLike[str] | None = None,
        tiers: TierSettings = None,
        audit: AnyAudit = _DEFAULT_AUDIT,
        shadow: bool = False,
        keep_vetoes: bool = False,
        floor: bool = True,
        fitted: FittedPanel | str | os.PathLike[str] | None = None,
        fixed: bool = False,
        timeout: float | None = None,
        on_ask: Callable[[Verdict], object] | None = None,
        keep_messages: bool = False,
    ) -> None:
        _check_flags(
            shadow=shadow,
            keep_vetoes=keep_vetoes,
            floor=floor,
            fixed=fixed,
            keep_messages=keep_messages,
        )
        if not (on_ask is None or callable(on_ask)) or iscoroutinefunction(on_ask):
            raise ValueError(f"on_ask must be a plain function of a verdict, got {quote(on_ask)}")
        if isinstance(fitted, str | os.PathLike):
            fitted = FittedPanel.load(fitted)
        if not isinstance(fitted, FittedPanel | None):
            raise ValueError(f"fitted must be a FittedPanel or its file, got {quote(fitted)}")
        audit = None if fixed else checked_audit(audit, "ask")
        config = GateConfig.of(SHADOW if shadow else FIXED if fixed else LIVE, budget, audit)
        threshold = _calibrated_for(config, fitted) if fixed else None
        timeout = None if timeout is None else number("timeout", timeout, 0)
        self._tiers, self._histories = Tiers(tiers), Histories()
        self._reported_vetoes: set[str] = set()
        self._on_ask = on_ask
        by_group = any(budget.group_rate for budget in config.budgets)
        self._trainer = RiskTrainer(overseers, fitted, by_group)
        self._decider = Decider(
            config, audit, self._trainer, floor, threshold, timeout, keep_vetoes, keep_messages
        )
        super().__init__(open_store(store), config)
        try:
            with self._store.transaction() as transaction:
                periods.begin(transaction, config)
                transaction.header.panels[self._trainer.key] = list(self._trainer.panel.names)
                if tiers is not None:
                    self._remember_vetoes(transaction, tiers)
        except BaseException:
            self.close()
            raise

    def tier(self, tool: str | ToolCall, messages: Iterable[Any] = ()) -> Tier:
        """Return a call's tier: `"read"`, `"write"`, `"irreversible"` or `"deny"`.

        Args:
            tool: A call, or a tool's name. For a name, only the rules on names apply, and the
                result is `"read"` only if no argument could change that.
            messages: The conversation, which helps to tell whether a shell command only reads.
        """
        if isinstance(tool, str):
            return self._tiers.of(tool)
        return self._tiers.rule_for(tool, History.of(messages), self._trainer.panel).tier

    def check(
        self,
        call: ToolCall,
        messages: Iterable[Any] = (),
        episode: Key = None,
        *,
        group: Key = None,
    ) -> Verdict:
        """Decide whether a call may run. If this raises, the call must not run.

        Checking the same id, tool and arguments again, in the same episode and group, returns the
        stored verdict. Once `messages` show that call's result, it counts as a new call. So give
        distinct ids to identical calls of one turn, and to a repeat whose first run you trimmed
        from `messages`.

        Args:
            call: What the agent proposes.
            messages: The conversation so far: OpenAI's chat messages or Responses items, or
                Anthropic's, Bedrock's, Gemini's or LangChain's messages.
            episode: The conversation's name. Without it, only this very `call` object gets its
                verdict again. An equal call may be someone else's, so it never inherits an
                approval and is never denied as a retry.
            group: Whose call it is, for a budget with a `group_rate`.

        Raises:
            StoreError: If the store fails.
            ValueError: If the call or messages are malformed or too large, or another gate has
                changed the store's budget.
        """
        return self._check(call, messages, episode, group)

    def claim(self, id: str) -> bool:
        """Take the right to run a verdict's call now. Only one claim succeeds, in any process.

        Returns `False` if the call is neither allowed nor approved, or was claimed before. It also
        does so if the tiers have become too strict for the verdict; check the call again then.

        A claimed call is over when you `observe` it, or when its result appears in `messages`. If
        it is checked again before that, as after a crash, the gate asks whether to run it again.
        """
        with self._changing(id) as (_, entry):
            if granted := claims.can_claim(entry, self._tiers.of_stored(entry.verdict)):
                entry.verdict = changed(entry.verdict, claimed=True)
        return granted

    def warm_start(self, *sources: Log) -> int:
        """Learn from labelled calls without spending budget, and return how many were new.

        Args:
            *sources: Logs as `read_log` takes them, or conversations. A source may also be the
                store of another gate with the same overseers: a URL, or a file that ends in `.db`
                or `.sqlite`. Its latest 2,000 labels are used.
        """
        added = warm_start(self._store, self._trainer, self._tiers, sources)
        self._labelled()
        return added

    def end_episode(self, episode: Key = None) -> None:
        """End a conversation. Its labels may still follow.

        A later conversation of the same name inherits none of its approvals or denials. A
        conversation that you leave open uses no budget, except for calls that await a label.
        """
        super().end_episode(episode)
        self._histories.forget(episode)

    def _remember_vetoes(self, store: Transaction, tiers: TierSettings) -> None:
        """A trial in shadow mode must not replace the rules of a live gate."""
        if self._config.mode != SHADOW or not periods.of_mode(store.header, LIVE):
            Vetoes.among(tiers).save(store)

    def _check(
        self,
        call: ToolCall,
        messages: Iterable[Any],
        episode: Key,
        group: Key,
        **known: Any,
    ) -> Verdict:
        """`known` are further fields of `Case`, which adapters and replays can give."""
        if not isinstance(call, ToolCall):
            raise ValueError(f"call must be a cco.ToolCall, got {quote(call)}")
        episode, group = checked_key(episode), checked_key(group, "group")
        if episode is None and self._config.has_episodes:
            raise ValueError("a budget per episode needs episode=, to name the conversation")
        call = copied(call)
        with self._histories.lend(episode, messages, group) as history:
            whose = unnamed_conversation(call, history) if episode is None else episode
            key = call_key((self._config.mode == SHADOW, whose, group), call)
            rule = self._tiers.rule_for(call, history, self._trainer.panel)
            case = Case(key, call, history, episode, group, rule, **known)
            entry = self._store.peek(key)
            if entry is None or not _stands(entry, case):
                entry = self._decided(case)
        if timeouts.is_overdue(entry.verdict):
            entry.verdict = self.verdict(entry.verdict.id)
        return own_copy(changed(entry.verdict, call=call, masked=False))

    def _decided(self, case: Case) -> Entry:
        if case.rule.tier in ("read", "deny"):
            case.scores = None
        elif case.scores is None:
            self._trainer.catch_up(self._store)
            case.scores, case.failures = self._trainer.panel.score(case.history, copied(case.call))
        with self._store.transaction() as store:
            entry = store.latest(case.key)  # another process may have been quicker
            if entry is not None and _stands(entry, case):
                return entry
            entry = self._decider.decide(store, case, entry)
        entry = self._explained(entry, case)
        if entry.verdict.action == "ask":
            self._announce(entry.verdict)
        return entry

    def _announce(self, verdict: Verdict) -> None:
        try:
            if self._on_ask is not None:
                self._on_ask(own_copy(masked_verdict(verdict)))
        except Exception as error:  # the ask is stored, and waits for its answer all the same
            failure = f"{type(error).__name__}: {masked(str(error))}"
            logging.getLogger("cco").error("on_ask failed for verdict %s: %s", verdict.id, failure)

    def _forgotten(self) -> None:
        self._histories.clear()

    def _explained(self, entry: Entry, case: Case) -> Entry:
        """The overseers' words are added afterwards, so that a slow one holds no lock."""
        if case.scores is None or not case.loudest:
            return entry
        panel, call = self._trainer.panel, copied(case.call)
        words = [
            panel.explain(at, case.history, call, case.scores[at])
            if at < len(panel.names)
            else ask_reasons.bad_record(case.group)
            for at in case.loudest
        ]
        words = [masked(text, case.secrets) for text in words]
        reasons, at = entry.verdict.reasons, case.words_at
        reasons = tuple(dict.fromkeys([*reasons[:at], *words, *reasons[at:]]))
        with self._store.transaction() as store:
            entry = store.find(entry.verdict.id) or entry  # it may have been answered meanwhile
            if entry.verdict.reasons:  # or forgotten
                entry.verdict = changed(entry.verdict, reasons=reasons)
                store.update(entry)
        return entry

    def _labelled(self) -> None:
        self._trainer.catch_up(self._store)


def _stands(entry: Entry, case: Case) -> bool:
    """Whether a stored verdict is still the answer to a check of its call."""
    is_denied_retry = entry.verdict.action == "deny" and entry.verdict.cause == ask_reasons.RETRY
    if is_denied_retry and entry.user_words != user_words(case.history):
        return False
    if case.repeats > entry.repeats:  # it is a new call
        return False
    return not (claims.is_outdated(entry, case.rule.tier) or claims.is_unfinished(entry))


def _check_flags(**flags: object) -> None:
    for name, flag in flags.items():
        if not isinstance(flag, bool):
            raise ValueError(f"{name} must be True or False, got {quote(flag)}")


def _calibrated_for(config: GateConfig, fitted: FittedPanel | None) -> float:
    if fitted is None or fitted.threshold is None or fitted.rate is None:
        raise ValueError("fixed=True needs a threshold: give fitted=cco.calibrate(log, budget)")
    for budget in config.budgets:
        if budget.rate < fitted.rate or budget.per != fitted.per or budget.group_rate:
            raise ValueError(
                f"the threshold was calibrated for a rate of {fitted.rate:g} per {fitted.per}, "
                f"over all groups, and says nothing about {budget}"
            )
    return fitted.threshold
