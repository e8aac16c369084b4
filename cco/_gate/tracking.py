"""The first budget's count and limit at evenly spaced steps, for a plot."""

from dataclasses import astuple, dataclass
from typing import Self

from cco._control.certificate import Certificate
from cco._control.ledgers import Ledgers
from cco._gate.store.records import Transaction

_MOST_POINTS = 128


@dataclass(frozen=True)
class Point:
    """What the certificate said just before the next step began."""

    steps: int
    violations: float
    limit: float

    @classmethod
    def of(cls, certificate: Certificate) -> Self:
        return cls(certificate.steps, certificate.violations, certificate.limit)


def note(store: Transaction, period: int, ledgers: Ledgers) -> None:
    """Call it before each decision. The spacing doubles as steps pile up, so it seldom writes."""
    steps = int(ledgers.array["steps"][0])
    spacing = 1 << (steps // _MOST_POINTS).bit_length()
    if steps % spacing == 0:
        rows = store.get(_key(period), list) or []
        kept = [row for row in rows if row[0] % spacing == 0 and row[0] < steps]
        store.put(_key(period), [*kept, astuple(Point.of(ledgers.certificate()))])


def points(store: Transaction, period: int, present: Certificate) -> list[Point]:
    earlier = store.get(_key(period), list) or []
    return [*(Point(*row) for row in earlier if row[0] < present.steps), Point.of(present)]


def _key(period: int) -> str:
    return f"tracking/{period}"
