"""What can be read from a gate's store: verdicts, certificates and health."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from cco._checks import Key, checked_key, number, quote, whole_number
from cco._control.certificate import Certificate
from cco._gate import periods, privacy, timeouts, tracking, transcripts
from cco._gate.config import GateConfig
from cco._gate.health import MAX_WAIT, Health, examine
from cco._gate.identity import changed, own_copy
from cco._gate.store.records import FILTERS, Entry, Filter, Store, Transaction
from cco._gate.tracking import Point
from cco._gate.verdict import UnknownVerdict, Verdict

_FIRST_PAUSE, _LONGEST_PAUSE = 0.01, 0.2  # seconds between looks at an ask that waits


class StoreReader:
    def __init__(self, store: Store, config: GateConfig) -> None:
        self._store, self._config = store, config

    def verdict(self, id: str, *, masked: bool = False) -> Verdict:
        """Return a stored verdict as it stands now.

        An ask includes its call's secrets, unless you pass `masked=True`. They are erased when the
        call is claimed, rejected, observed, withdrawn or forgotten, or when its episode ends after
        an approval.
        """
        with self._reading() as store:
            entry = find_entry(store, id)
        shown = privacy.masked_verdict(entry.verdict) if masked else privacy.with_secrets(entry)
        return own_copy(shown)

    def wait(self, id: str, timeout: float | None = None) -> Verdict:
        """Wait until an ask is answered or withdrawn, and return its verdict.

        The answer may come from any process. After `timeout` seconds this returns the verdict with
        `waiting` still true, and the ask stays open.
        """
        end = time.monotonic() + (math.inf if timeout is None else number("timeout", timeout, 0))
        pause = _FIRST_PAUSE
        while (verdict := self.verdict(id)).waiting and (left := end - time.monotonic()) > 0:
            time.sleep(min(pause, left))
            pause = min(2 * pause, _LONGEST_PAUSE)
        return verdict

    def conversation(self, id: str) -> list[dict[str, Any]] | None:
        """Return the messages before a verdict's call, masked and in OpenAI's chat format.

        With `keep_messages=True`, an ask keeps its latest 4 MiB of messages. They are erased once
        the ask needs no label, and either its call is claimed or withdrawn or its episode has
        ended. Returns `None` if the store has no messages for the verdict.
        """
        with self._reading() as store:
            entry = find_entry(store, id)
            messages = transcripts.for_review(store, entry)
        if messages is None or entry.has_copy:
            return messages
        return privacy.masked_messages(entry.verdict.call, messages)

    def verdicts(
        self,
        count: int = 100,
        *,
        group: Key = None,
        tool: str | None = None,
        episode: Key = None,
        before: str | None = None,
    ) -> list[Verdict]:
        """List the latest verdicts, oldest first, with their secrets masked.

        Args:
            count: The most to return.
            group: List only this group's verdicts. Names are compared as text, so 7 finds "7".
            tool: List only the verdicts on the tool with exactly this name.
            episode: List only this conversation's verdicts.
            before: A verdict's id. List only older verdicts, to get the previous page.
        """
        return self._listed(count, False, _filter(group, tool, episode), before)

    def unlabelled(
        self,
        count: int = 100,
        *,
        group: Key = None,
        tool: str | None = None,
        episode: Key = None,
        after: str | None = None,
    ) -> list[Verdict]:
        """List the verdicts that await `resolve` or `observe`. The filters are as in `verdicts`.

        Audits that timed out or were withdrawn come first, then the oldest verdicts, and then those
        from shadow mode. For the next page, pass the id of a page's last verdict as `after`.
        """
        return self._listed(count, True, _filter(group, tool, episode), after)

    def count_unlabelled(
        self, *, group: Key = None, tool: str | None = None, episode: Key = None
    ) -> int:
        """Count the verdicts that await a label. The filters are as in `verdicts`."""
        names = _filter(group, tool, episode)
        with self._reading() as store:
            return store.count_queued(names) if names else store.header.awaiting

    def answered(
        self, count: int = 100, *, group: Key = None, tool: str | None = None, episode: Key = None
    ) -> list[Verdict]:
        """List the answered asks, latest answer first. The arguments are as in `verdicts`."""
        count, names = whole_number("count", count), _filter(group, tool, episode)
        with self._reading() as store:
            entries = store.answered(count, names)
        return [own_copy(privacy.masked_verdict(entry.verdict)) for entry in entries]

    def certificate(self, period: int | None = None) -> Certificate:
        """Report whether the budget, or the first of several, has held and is guaranteed.

        Args:
            period: An earlier period of the store, counted from 1, in place of the present one.
        """
        return self._certificates(period, groups=False)[0]

    def certificates(self, period: int | None = None) -> list[Certificate]:
        """Return a certificate for each budget, in order, and then for each group."""
        return self._certificates(period, groups=True)

    def tracking(self, period: int | None = None) -> list[Point]:
        """Return the first budget's `steps`, `violations` and `limit` over time, for a plot.

        There are at most 128 evenly spaced points, and then one for the present certificate.
        """
        with self._reading() as store:
            at = self._period(store, period)
            return tracking.points(store, at, periods.certificates(store, at, groups=False)[0])

    def health(self, max_wait: float = MAX_WAIT) -> Health:
        """Report whether a budget is broken or the gate is stalled. Keep this from the agent.

        The result has `broken`, `stalled`, and the `problems` in sentences. It counts the asks that
        are `waiting`, the `unlabelled` verdicts and the `abandoned` audits, and gives the
        `longest_wait` in seconds. Its `verdicts` and `asks` are counts by cause.

        Args:
            max_wait: The seconds that asks may go unanswered before the gate counts as stalled.
        """
        max_wait = number("max_wait", max_wait, 0)
        with self._reading() as store:
            return examine(store, self._period(store), max_wait)

    def _period(self, store: Transaction, number: int | None = None) -> int:
        if number is None:
            return periods.latest(store.header, self._config)
        return periods.numbered(store.header, self._config.mode, number)

    def _certificates(self, number: int | None, groups: bool) -> list[Certificate]:
        with self._reading() as store:
            since = None if self._store.lasts else store.header.since
            found = periods.certificates(store, self._period(store, number), groups)
        return [changed(certificate, since=since) for certificate in found]

    def _listed(self, count: int, awaiting: bool, names: Filter, past: str | None) -> list[Verdict]:
        count = whole_number("count", count)
        with self._reading() as store:
            last = None if past is None else find_entry(store, past)
            verdicts = [entry.verdict for entry in store.entries(count, awaiting, names, last)]
        return [own_copy(privacy.masked_verdict(verdict)) for verdict in verdicts]

    @contextmanager
    def _reading(self) -> Iterator[Transaction]:
        """It writes only if an ask has timed out."""
        with self._store.transaction(write=False) as store:
            if not timeouts.any_overdue(store.header):
                yield store
                return
        with self._store.transaction() as store:
            timeouts.withdraw_overdue(store)
        with self._store.transaction(write=False) as store:
            yield store


def find_entry(store: Transaction, id: object) -> Entry:
    if not isinstance(id, str):
        raise ValueError(f"give the verdict's id, which is a string; got {quote(id)}")
    if not (id.isascii() and id.isalnum()) or (entry := store.find(id)) is None:
        raise UnknownVerdict(f"there is no verdict with the id {quote(id)}")
    return entry


def _filter(group: object, tool: object, episode: object) -> Filter:
    if not isinstance(tool, str | None):
        raise ValueError(f"tool must be a string, got {quote(tool)}")
    names = checked_key(episode), checked_key(group, "group"), tool
    return {what: str(name) for what, name in zip(FILTERS, names, strict=True) if name is not None}
