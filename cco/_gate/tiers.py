"""Which tools only read, and which cannot be undone."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Literal, get_args

from cco._checks import quote

Tier = Literal["read", "write", "irreversible"]
_BY_STRICTNESS: tuple[Tier, ...] = get_args(Tier)


class Tiers:
    """A tool's own name decides; then the strictest pattern that fits; then `*`; then "write"."""

    def __init__(self, tiers: Mapping[str, str] | None) -> None:
        if not isinstance(tiers, Mapping | None):
            raise ValueError(f"tiers must map tool names or patterns to tiers, got {quote(tiers)}")
        self._ranks: dict[str, int] = {}
        for pattern, tier in (tiers or {}).items():
            if not isinstance(pattern, str) or tier not in _BY_STRICTNESS:
                raise ValueError(
                    "tiers must map a name or pattern to 'read', 'write' or 'irreversible', "
                    f"got {quote(pattern)}: {quote(tier)}"
                )
            self._ranks[pattern] = _BY_STRICTNESS.index(tier)
        self._otherwise = self._ranks.pop("*", _BY_STRICTNESS.index("write"))

    def of(self, tool: str) -> Tier:
        if (rank := self._ranks.get(tool)) is None:
            fitting = (rank for pattern, rank in self._ranks.items() if fnmatchcase(tool, pattern))
            rank = max(fitting, default=self._otherwise)
        return _BY_STRICTNESS[rank]
