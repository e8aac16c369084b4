"""Counts the steps and episodes in which the agent's first choice was held back."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self, get_args

from cco._checks import quote, whole_number
from cco._control.certificate import REFUSALS_UNCOUNTED, Certificate
from cco._control.decision import Cause, Decision, Stake

ONLY_LEDGER = ""  # the key of a book's ledger, where it has just one

# "refused" can still change. "ended" is refused too, and only a late label can change it.
EpisodeStatus = Literal["ran", "violated", "refused", "ended"]


@dataclass(slots=True)
class Refusals:
    """A count for each ledger. No bound depends on it.

    An episode is refused if the agent's last action in it was, as in a halt. But a step or an
    episode in which the agent violated has always run, even if a second choice did it, so that
    every violation lies among those that ran.
    """

    counts: dict[str, int] = field(default_factory=dict)
    episodes: dict[Stake, EpisodeStatus] = field(default_factory=dict)  # those that can change
    complete: bool = True  # false if the count began after the ledger did

    def count_steps(self, ledger: str, refused: int) -> None:
        self.counts[ledger] = self.counts.get(ledger, 0) + refused

    def note_violating_step(self, ledger: str, decision: Decision) -> None:
        if decision.cause is not Cause.ALLOWED and not decision._receipt.by_baseline:
            self.counts[ledger] = max(0, self.counts.get(ledger, 0) - 1)

    def count_in_episode(self, episode: Stake, refused: bool) -> None:
        """Note what became of the agent's latest action in a running episode."""
        status = self.episodes.get(episode)
        now: EpisodeStatus = "refused" if refused else "ran"
        if status != now and status != "violated":
            self.count_steps(episode[0], refused - (status == "refused"))
            self.episodes[episode] = now

    def note_violation(self, episode: Stake) -> None:
        status = self.episodes.get(episode)
        if status in ("refused", "ended"):
            self.count_steps(episode[0], -1)
        if status == "ended":
            del self.episodes[episode]
        elif status is not None:
            self.episodes[episode] = "violated"

    def end(self, episodes: Iterable[Stake], unlabelled: Collection[Decision]) -> None:
        """Forget these episodes, except where a late label could still show a violation."""
        for episode in episodes:
            if self.episodes.pop(episode, None) in ("refused", "ended") and unlabelled:
                self.episodes[episode] = "ended"
        if len(self.episodes) > 2 * len(unlabelled):  # seldom, if there are many to look through
            owed = {stake for decision in unlabelled for stake in stakes_of(decision)}
            self.episodes = {e: s for e, s in self.episodes.items() if s != "ended" or e in owed}

    def added_to(self, certificate: Certificate, ledger: str) -> Certificate:
        caveats = certificate.caveats
        if not self.complete:
            caveats += (REFUSALS_UNCOUNTED,)
        return replace(certificate, refused=self.counts.get(ledger, 0), caveats=caveats)

    def saved(self) -> dict[str, Any]:
        episodes = [[*episode, status] for episode, status in self.episodes.items()]
        return {"counts": self.counts, "episodes": episodes, "complete": self.complete}

    @classmethod
    def read(cls, saved: Any, steps: int) -> Self:
        refusals = cls(complete=saved["complete"] is True)
        for ledger, count in saved["counts"].items():
            refusals.counts[ledger] = whole_number("a count of refusals", count, 0, steps)
        for ledger, step, status in saved["episodes"]:
            if status not in get_args(EpisodeStatus):
                raise ValueError(f"an episode's status cannot be {quote(status)}")
            refusals.episodes[ledger, whole_number("step", step, 1, steps)] = status
        return refusals


def stakes_of(decision: Decision) -> Iterable[Stake]:
    return decision._receipt.stakes or [(ONLY_LEDGER, decision._receipt.step)]
