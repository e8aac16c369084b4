"""Follows the list of messages that a caller passes, as it grows, slides or is edited."""

from collections.abc import Iterable
from typing import Any

from cco._checks import Key
from cco._gate.messages.history import History
from cco._gate.messages.translate import is_copy_of

_MOST_PINNED = 8  # messages that a sliding window keeps in front, such as the system prompt
_LEAST_OVERLAP = 2  # messages that show a window to be of the same conversation
_STRETCH = 64  # messages in each part of a long list that is searched for changes made in place


class Window:
    """A conversation's `history`, and the part of it that was passed last."""

    def __init__(self, messages: Iterable[Any], group: Key) -> None:
        self.history, self._group = History(messages), group
        self._copies = list(self.history.given)
        self._objects = list(messages) if isinstance(messages, list) else list(self._copies)
        self._turn = 0  # where the search for changes goes on
        self._left = 0  # how many messages have left

    def follow(self, messages: list[Any], may_slide: bool, group: Key) -> bool:
        """Read what is new. If they are no continuation, this is False and the window is spoilt."""
        history = self.history
        if len(history) != len(history.parsed):  # an overseer has changed it
            return False
        if group != self._group:  # it must not inherit words that it did not pass
            if self._left:
                return False
            self._group, may_slide = group, False
        try:
            if may_slide:
                self._slide(messages)
            known = len(self._copies)
            if len(messages) < known:
                return False
            self._objects += messages[known:]
            if not self._is_start_of(messages):
                return False
            for message in messages[known:]:
                history.add(message)
                self._copies.append(history.given[-1])
        except ValueError:  # a bad message, too many of them, or an array that will not compare
            return False
        return True

    def _slide(self, messages: list[Any]) -> None:
        """Drop the copies of messages that have left the front, if new ones came at the end."""
        copies = self._copies
        pairs = enumerate(zip(copies[: _MOST_PINNED + 1], messages, strict=False))
        pinned = next((at for at, pair in pairs if not is_copy_of(*pair)), None)
        if pinned is None:
            return
        # A message that goes from behind one of the agent's was taken back, and no longer counts.
        trusted = self.history.trusted[: 2 * _MOST_PINNED]
        pinned = next((at for at in range(pinned) if at not in trusted), pinned)
        fewest = max(1, len(copies) - len(messages) + 1)
        for gone in range(fewest, len(copies) - pinned - _LEAST_OVERLAP + 1):
            probes = pinned + gone, pinned + gone + 1, len(copies) - 1
            if all(is_copy_of(copies[at], messages[at - gone]) for at in probes):
                del copies[pinned : pinned + gone], self._objects[pinned : pinned + gone]
                self._left += gone
                return

    def _is_start_of(self, messages: list[Any]) -> bool:
        """Whether the messages that were read are unchanged.

        Lists of the very same objects compare at once, but that misses a change made inside one.
        So both ends, the latest trusted messages and one more stretch are compared in full.
        """
        count = len(self._copies)
        is_long = count > 4 * _STRETCH
        if not (is_long and messages[count // 2] is self._objects[count // 2]):
            self._objects = list(messages)
            return self._are_copies(messages, 0, count)
        self._turn = (self._turn + _STRETCH) % count
        trusted = (at - self._left for at in self.history.trusted[-_STRETCH:] if at >= self._left)
        return (
            self._objects == messages
            and all(self._are_copies(messages, at, at + 1) for at in trusted)
            and all(
                self._are_copies(messages, at, min(at + _STRETCH, count))
                for at in (0, self._turn, count - _STRETCH)
            )
        )

    def _are_copies(self, messages: list[Any], start: int, end: int) -> bool:
        copies, given = self._copies[start:end], messages[start:end]
        return given == copies or all(map(is_copy_of, copies, given))
