"""Where ledgers are kept: in a dictionary, or in a transaction of the gate's store."""

import hashlib
import json
from collections.abc import Callable
from typing import Any, Protocol, TypeVar, cast

Item = TypeVar("Item")

_canonical = json.JSONEncoder(sort_keys=True).encode


class Shelf(Protocol):
    def get(self, key: str, read: Callable[[Any], Item]) -> Item | None:
        """The item, which `read` makes from its saved form if need be."""

    def put(self, key: str, item: Any) -> None:
        """Keep a new or changed item: JSON, or something with a method `saved`."""

    def drop(self, key: str) -> None: ...

    def under(self, prefix: str, read: Callable[[Any], Item]) -> list[Item]: ...


class MemoryShelf:
    def __init__(self) -> None:
        self.items: dict[str, Any] = {}

    def get(self, key: str, read: Callable[[Any], Item]) -> Item | None:
        return cast(Item | None, self.items.get(key))

    def put(self, key: str, item: Any) -> None:
        self.items[key] = item

    def drop(self, key: str) -> None:
        self.items.pop(key, None)

    def under(self, prefix: str, read: Callable[[Any], Item]) -> list[Item]:
        return [item for key, item in self.items.items() if key.startswith(prefix)]


def saved_form(item: Any) -> Any:
    return item.saved() if hasattr(item, "saved") else item


def digest(*parts: Any) -> str:
    """A short key for JSON values of any length."""
    return hashlib.blake2b(_canonical(parts).encode(), digest_size=16).hexdigest()
