"""A wrapper's record of its steps, in bounded memory."""

import struct
from array import array
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from cco._checks import Indices
from cco._control.certificate import Certificate
from cco._control.decision import CAUSES, SingleStep
from cco._control.kernels import Records
from cco._control.ledgers import Totals

if TYPE_CHECKING:
    import pandas as pd

LATEST = 2**20  # so many of the latest steps always have a row each
MOST_MERGED = 2**14  # rows for all the steps before those
BLOCK = 2**14  # steps that are merged at once
LEAST_MERGED = 64  # steps in a merged row, until there are too many such rows

_SUMS, _MEANS, _COUNTS = ("loss", "reward"), ("weight", "risk"), ("overridden", "halted", "ended")
_TOTALS = ("counted", "violations", "limit")
_FIELDS = {  # with their codes, which numpy and struct read alike
    "episode": "q",
    "copy": "i",
    **dict.fromkeys((*_SUMS, *_MEANS), "d"),
    "cause": "B",
    **dict.fromkeys(_COUNTS, "?"),
    **dict(zip(_TOTALS, "qdd", strict=True)),
}
ROW = np.dtype([(name, f"<{code}") for name, code in _FIELDS.items()])
MERGED_ROW = np.dtype(
    [(name, "<i8") for name in ("steps", *_COUNTS)]
    + [(name, ROW[name]) for name in (*_SUMS, *_MEANS, *_TOTALS)]
)

_pack = struct.Struct("<" + "".join(_FIELDS.values())).pack
_BYTES = np.dtype((np.void, ROW.itemsize))  # a row that numpy copies whole, and not by fields
_BLOCK_BYTES = BLOCK * ROW.itemsize
_GIVEN = {*_SUMS, *_MEANS, *_COUNTS, "cause"}
_NO_EPISODE = -1


class History:
    """The steps of one wrapper. `Oversight.history` describes the columns.

    A wrapper of one environment calls `append` after each step. One of several calls `extend` once
    the client has settled a batch, with an entry for every copy in each array:

        supervisor.history.extend(
            copies, supervisor.client.totals(), loss=losses, reward=rewards, weight=batch.weights,
            risk=batch.risks, cause=batch.causes, overridden=overridden, halted=False, ended=ended,
        )

    Either calls `supervisor.end_episodes(copies)` on a reset, and `supervisor.table()` for the
    DataFrame. `supervisor.save` and `supervisor.load` include it.
    """

    def __init__(self, copies: int = 1) -> None:
        self._merged: Records = np.zeros(0, MERGED_ROW)
        self._blocks: list[bytes] = []  # of BLOCK rows each, oldest first
        self._newest = bytearray()  # the rows since the last block
        self._episodes = 0  # how many have begun
        self._running = array("q", [_NO_EPISODE] * copies)  # quick for Python and numpy alike
        self._batch = np.zeros(copies, ROW)  # where `extend` puts its rows together
        self._batch["copy"] = np.arange(copies)

    def append(self, step: SingleStep, loss: float, totals: Totals) -> None:
        """Add a step of the only copy, with the loss that it was charged."""
        if (episode := self._running[0]) == _NO_EPISODE:
            episode, self._episodes = self._episodes, self._episodes + 1
            self._running[0] = episode
        halted, (counted, violations, limit) = step.halts and not step.index, totals
        self._newest += _pack(
            episode, 0, loss, step.reward, step.weight, step.risk, step.cause,
            step.overridden, halted, step.ended, counted, violations, limit,
        )  # fmt: skip
        if step.ended:
            self._running[0] = _NO_EPISODE
        if len(self._newest) >= _BLOCK_BYTES:
            self._make_room()

    def extend(self, copies: Indices, totals: Totals, **columns: ArrayLike) -> None:
        """Add a step for each of `copies`, which leaves out those that only reset.

        Each of `columns` has one value, or one for every copy. A cause is a place in `CAUSES`.
        """
        if columns.keys() != _GIVEN:
            raise TypeError(f"these are not the columns of a step: {sorted(columns)}")
        rows, running = self._batch, np.frombuffer(self._running, np.int64)
        beginning = copies[running[copies] == _NO_EPISODE]
        first, self._episodes = self._episodes, self._episodes + len(beginning)
        running[beginning] = np.arange(first, self._episodes)
        for name, values in (*columns.items(), *zip(_TOTALS, totals, strict=True)):
            rows[name] = values
        rows["episode"] = running
        self._newest += rows.view(_BYTES).take(copies).tobytes()
        running[copies[rows["ended"][copies]]] = _NO_EPISODE
        self._make_room()

    def end_episodes(self, copies: Iterable[int]) -> None:
        """The next step of each of these copies begins an episode."""
        for copy in copies:
            self._running[copy] = _NO_EPISODE

    def table(self, rate: float, certificate: Certificate) -> "pd.DataFrame":
        """The rows, with the budget's rate and what its certificate says of it in `attrs`."""
        import pandas as pd  # it takes a while to import

        merged, rows = self._merged, self._rows()
        steps = np.concatenate((merged["steps"], np.ones(len(rows), np.int64)))
        is_merged = np.arange(len(steps)) < len(merged)
        columns: dict[str, Any] = {"step": steps.cumsum(), "steps": steps}
        for name in _FIELDS:
            values: Any = rows[name]
            if name in MERGED_ROW.fields:  # type: ignore[operator]
                values = np.concatenate((merged[name], values)) if len(merged) else values.copy()
            else:
                values = np.concatenate((np.full(len(merged), -1, np.int64), values))
                if name == "cause":
                    values = pd.Categorical.from_codes(values, [cause.value for cause in CAUSES])
                elif len(merged):
                    values = pd.arrays.IntegerArray(values, is_merged.copy())
            columns[name] = values
        table = pd.DataFrame(columns, copy=False)
        # Plain values, since pandas writes them to Parquet as JSON.
        described = ("per", "max_cost", "holds", "guaranteed")
        table.attrs = {"budget": rate} | {name: getattr(certificate, name) for name in described}
        return table

    def state(self) -> tuple[Records, Records, int]:
        """The merged rows, the others, and how many episodes have begun."""
        return self._merged, self._rows(), self._episodes

    @classmethod
    def restored(cls, copies: int, merged: Records, rows: Records, episodes: int) -> Self:
        """From a `state` that was stored, with no episode running."""
        if (merged.dtype, rows.dtype, merged.ndim, rows.ndim) != (MERGED_ROW, ROW, 1, 1):
            raise ValueError("its history does not have the columns of one")
        if len(merged) > MOST_MERGED or len(rows) > 2 * LATEST:
            raise ValueError("its history has too many rows")
        known = (
            (rows["cause"] < len(CAUSES)) & (rows["episode"] >= 0) & (rows["episode"] < episodes)
        )
        if not (known.all() and ((merged["steps"] > 1) & (merged["steps"] < 2**48)).all()):
            raise ValueError("its history has a cause, an episode or a length that cannot be")
        self = cls(copies)
        self._merged, self._newest, self._episodes = merged, bytearray(rows.tobytes()), episodes
        self._make_room()
        return self

    def _rows(self) -> Records:
        return np.frombuffer(b"".join([*self._blocks, self._newest]), ROW)

    def _make_room(self) -> None:
        """Each change is one assignment, so that Ctrl-C neither loses a row nor repeats one."""
        if whole := len(newest := self._newest) // _BLOCK_BYTES * _BLOCK_BYTES:
            full = [bytes(newest[at : at + _BLOCK_BYTES]) for at in range(0, whole, _BLOCK_BYTES)]
            self._blocks, self._newest = self._blocks + full, newest[whole:]
        while (len(self._blocks) - 1) * BLOCK >= LATEST:
            merged = _with_block(self._merged, np.frombuffer(self._blocks[0], ROW))
            self._merged, self._blocks = merged, self._blocks[1:]


def _with_block(merged: Records, block: Records) -> Records:
    """The merged rows and these steps, in rows of equal length but for the last."""
    single = np.ones(len(block), MERGED_ROW)
    for name in (*_SUMS, *_MEANS, *_COUNTS, *_TOTALS):
        single[name] = block[name]
    single["reward"][np.isnan(single["reward"])] = 0.0  # as pandas' sum skips it
    length, steps = LEAST_MERGED, int(merged["steps"].sum()) + len(block)
    while length * MOST_MERGED < steps:
        length *= 2
    added = _merge(single, min(length, BLOCK))
    # As bytes, which are joined several times as fast as records.
    rows = np.frombuffer(merged.tobytes() + added.tobytes(), MERGED_ROW)
    return rows if (rows["steps"][:-1] == length).all() else _merge(rows, length)


def _merge(rows: Records, length: int) -> Records:
    """Join the rows that end in the same stretch of `length` steps."""
    stretches = (rows["steps"].cumsum() - 1) // length
    starts = np.flatnonzero(np.diff(stretches, prepend=-1))
    merged: Records = rows.take(np.append(starts[1:], len(rows)) - 1)  # the last totals
    for name in ("steps", *_SUMS, *_COUNTS):
        merged[name] = np.add.reduceat(rows[name], starts)
    for name in _MEANS:
        merged[name] = np.add.reduceat(rows[name] * rows["steps"], starts) / merged["steps"]
    return merged
