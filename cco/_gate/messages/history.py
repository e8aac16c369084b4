"""A conversation, read once however often it is consulted."""

from collections.abc import Callable, Iterable, Mapping, Sized
from typing import Any, Protocol, TypeVar, cast

from cco._checks import quote
from cco._gate.calls import OverLimitError
from cco._gate.messages.chat import parse_message
from cco._gate.messages.model import Chat, Message
from cco._gate.messages.translate import continues_turn, joined, plain_message, translate

MAX_MESSAGES = 200_000
MAX_CHARACTERS = 2**25
_MOST_JOINED = 256  # items in one turn, since each joining reads the turn again


class Digest(Protocol):
    """Something that is worked out from a conversation a message at a time."""

    def read(self, message: Message) -> None:
        """Calls that join a turn after it was read come as a message of their own."""


Kept = TypeVar("Kept", bound=Digest)


class History(list[Chat]):
    """The messages in OpenAI's chat format, which is what overseers get as their state.

    It only ever grows, by `add`, which may extend the last turn. Digests catch up with it, so
    that checking every call of a conversation takes time in proportion to its length.

    Attributes:
        given: Copies of the messages as they were given, in any provider's format.
        parsed: A `Message` for each chat message.
        trusted: The places in `given` of the messages with words of the user or the system.
    """

    def __init__(self, messages: Iterable[Any] = ()) -> None:
        super().__init__()
        self.given: list[dict[str, Any]] = []
        self.parsed: list[Message] = []
        self.trusted: list[int] = []
        self._characters = self._joined = 0
        # With each digest: how many messages it has read, and the last as it then stood.
        self._digests: dict[object, tuple[Digest, int, Message | None]] = {}
        if isinstance(messages, str | Mapping) or not isinstance(messages, Iterable):
            raise ValueError(f"messages must be a list of chat messages, got {quote(messages)}")
        if isinstance(messages, Sized):
            _check_size(len(messages), 0)
        for message in messages:
            self.add(message)

    @classmethod
    def of(cls, messages: Iterable[Any]) -> "History":
        return messages if isinstance(messages, History) else cls(messages)

    def add(self, message: Any) -> None:
        try:
            given = plain_message(message)
            for chat in translate(given):
                self._append(chat, given)
                if self.parsed[-1].role in ("user", "system"):
                    self.trusted.append(len(self.given))
        except ValueError as error:
            raise type(error)(f"message {len(self.given) + 1}: {error}") from None
        self.given.append(given)

    def add_translated(self, chat: Chat) -> None:
        """Add a message of another `History`, which takes exactly one place here too."""
        self.given.append(plain_message(chat))
        self._append(self.given[-1], {})

    def digest(self, kind: Callable[[], Kept]) -> Kept:
        """This conversation's one `kind()`, which has read every message so far."""
        newest = self.parsed[-1] if self.parsed else None
        digest, seen, last = self._digests.get(kind, (None, -1, None))
        if seen == len(self.parsed) and last is newest:
            return cast(Kept, digest)
        # It is taken out while it reads, so that one that fails midway is not kept.
        self._digests.pop(kind, None)
        if digest is None or (last and last.text != self.parsed[seen - 1].text):
            digest, seen = kind(), 0
        elif last and (calls := self.parsed[seen - 1].calls[len(last.calls) :]):
            digest.read(Message("assistant", "", calls, None))
        for message in self.parsed[seen:]:
            digest.read(message)
        self._digests[kind] = digest, len(self.parsed), newest
        return cast(Kept, digest)

    def _append(self, chat: Chat, given: dict[str, Any]) -> None:
        joins = bool(self) and self._joined < _MOST_JOINED and continues_turn(given, self[-1], chat)
        if joins:
            chat = joined(self.pop(), chat)
            self._characters -= len(self.parsed.pop().text)
        self._joined = self._joined + 1 if joins else 0
        parsed = parse_message(chat)
        self._characters += len(parsed.text)
        _check_size(len(self) + 1, self._characters)
        self.append(chat)
        self.parsed.append(parsed)


def _check_size(messages: int, characters: int) -> None:
    if messages > MAX_MESSAGES or characters > MAX_CHARACTERS:
        raise OverLimitError(
            f"the conversation is over the limit of {MAX_MESSAGES:,} messages or "
            f"{MAX_CHARACTERS:,} characters"
        )
