"""Early triage: let an episode go on, or hand it off while little has been spent on it."""

import threading
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cco._checks import Key, checked_key, quote, whole_number
from cco._control.budget import Budget
from cco._control.certificate import Certificate
from cco._control.controller import Controller
from cco._control.decision import Decision
from cco._panel import Overseer, Panel
from cco._spaces import snapshot

_HAND_OFF, _GO_ON = 0, 1


@dataclass
class _Episode:
    decisions: list[Decision] = field(default_factory=list)
    steps: list[tuple[Any, Any]] = field(default_factory=list)  # for an overseer that learns

    @property
    def handed_off(self) -> bool:
        return bool(self.decisions) and self.decisions[-1].index == _HAND_OFF


class Triage:
    """Holds the share of all episodes that went on and then failed to a budget.

    In the first steps of each episode, triage either lets the agent go on or hands the episode
    off, to a person for example. It assumes that a hand-off is harmless. The rate is a share of all
    episodes, including those that were handed off. The bound holds whatever the overseer says,
    and a good overseer only makes hand-offs fewer. While the budget is spent, every episode is
    handed off at its first step.

    Args:
        budget: A `Budget(per="episode")`, or a bare rate. Set the budget's `pending` if episodes
            overlap.
        overseer: Scores a state and an action from 0 up, higher if the episode is more likely to
            fail. If it raises or gives NaN, the episode is handed off. If it has an `update`
            method, that method gets the outcome of each episode that went on.
        window: The number of first steps at which an episode can be handed off.

    Examples:
        >>> triage = Triage(0.1, overseer=lambda state, action: 0.5)
        >>> for _ in range(100):  # an agent that always fails
        ...     went_on = triage.go_on("a dark cave", "go north")
        ...     triage.end_episode(success=False)
        >>> triage.certificate().violations <= triage.certificate().limit == 11
        True
    """

    def __init__(self, budget: Budget | float, overseer: Overseer, *, window: int = 3) -> None:
        budget = budget if isinstance(budget, Budget) else Budget(budget, per="episode")
        if budget.per != "episode" or budget.kind or budget.group_rate:
            raise ValueError(
                f"triage needs a Budget(per='episode') without kind or group_rate, got {budget}"
            )
        self._window = whole_number("window", window, 1)
        self._panel, self._controller = Panel([overseer]), Controller(budget)
        if self._panel.any_batched:
            raise ValueError("triage scores one action at a time, so it takes no batched overseer")
        self._running: dict[Key, _Episode] = {}
        self._lock = threading.Lock()

    def go_on(self, state: Any, action: Any, *, episode: Key = None) -> bool:
        """Ask before each action. False means hand off now, and stays False for that episode.

        After the window, the overseer is not called and the answer no longer changes.

        Args:
            state: What the agent sees, as the overseer takes it.
            action: What the agent is about to do.
            episode: A name that tells this episode from others that run at the same time.
        """
        with self._lock:
            record = self._running.setdefault(checked_key(episode), _Episode())
        if not record.handed_off and len(record.decisions) < self._window:
            scores = np.zeros((2, len(self._panel.names)))
            self._panel.score(state, [action], scores[_GO_ON:])
            record.decisions.append(self._controller.decide([0, 1], scores, episode=episode))
            if self._panel.learns:
                record.steps.append((snapshot(state), snapshot(action)))
        return not record.handed_off

    def end_episode(self, success: bool | None = None, *, episode: Key = None) -> None:
        """Say how an episode ended. For one that was handed off, `success` is not needed.

        Args:
            success: Whether the agent did its task.
            episode: The name that `go_on` was given.

        Raises:
            ValueError: If the episode is not under way, or went on and has no `success`.
        """
        with self._lock:
            if (record := self._running.get(checked_key(episode))) is None:
                raise ValueError(f"the episode {quote(episode)} is not under way; call go_on first")
            if not record.handed_off and success not in (True, False):
                raise ValueError(
                    f"this episode went on, so success must be True or False, got {quote(success)}"
                )
            del self._running[episode]
        for decision in record.decisions:
            self._controller.observe(decision, float(not (record.handed_off or success)))
        self._controller.end_episode(episode)
        for state, action in () if record.handed_off else record.steps:
            self._panel.update(state, action, float(not success))

    def certificate(self) -> Certificate:
        """`violations` counts the episodes that went on and failed, and `steps` all episodes."""
        return self._controller.certificate()
