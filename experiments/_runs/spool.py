"""Arrays too long for memory, and the few things that are computed over their chunks."""

import tempfile
import weakref
from collections.abc import Iterable, Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from cco._checks import Floats, Indices

Chunks = Iterable[NDArray[Any]]  # one array, in consecutive pieces that are not empty

CHUNK_BYTES = 4 * 2**20


class Spool:
    """Rows of one dtype and shape, which move to a temporary file once they outgrow a chunk.

    >>> spool = Spool.of(np.array([1.0, 2.0]))
    >>> spool.append(3)
    >>> len(spool), list(spool.chunks())
    (3, [array([1., 2., 3.])])
    """

    def __init__(self, dtype: DTypeLike, row_shape: tuple[int, ...] = ()) -> None:
        self._row = np.zeros((1, *row_shape), dtype)
        self.dtype, self.row_shape, self._length = self._row.dtype, row_shape, 0
        self._file = tempfile.SpooledTemporaryFile(CHUNK_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    @classmethod
    def of(cls, rows: NDArray[Any]) -> Self:
        spool = cls(rows.dtype, rows.shape[1:])
        spool.extend(rows)
        return spool

    def __len__(self) -> int:
        return self._length

    def __reduce__(self) -> tuple[Any, ...]:
        return Spool.of, (np.concatenate([self._row[:0], *self.chunks()]),)

    def append(self, row: Any) -> None:
        self._row[0] = row
        self.extend(self._row)

    def extend(self, rows: NDArray[Any]) -> None:
        self._file.seek(self._length * self._row.nbytes)
        self._file.write(np.asarray(rows, self.dtype).tobytes())
        self._length += len(rows)

    def truncate(self, length: int) -> None:
        self._length = min(self._length, length)

    def chunks(self) -> Iterator[NDArray[Any]]:
        """The rows in order, read-only. Several readers may be under way at once."""
        size = self._row.nbytes
        for start, count in spans(len(self), size):
            self._file.seek(start * size)
            yield np.ndarray((count, *self.row_shape), self.dtype, self._file.read(count * size))

    def column(self, name: str) -> Chunks:
        return (chunk[name] for chunk in self.chunks())


def spans(length: int, row_bytes: int) -> Iterator[tuple[int, int]]:
    """The first row and the number of rows of each chunk."""
    most = max(CHUNK_BYTES // max(row_bytes, 1), 1)
    return ((start, min(most, length - start)) for start in range(0, length, most))


def placed(chunks: Chunks) -> Iterator[tuple[int, NDArray[Any]]]:
    """Each chunk, after the position of its first row."""
    start = 0
    for chunk in chunks:
        yield start, chunk
        start += len(chunk)


def running_totals(chunks: Chunks) -> Iterator[Floats]:
    """`np.cumsum(whole)`, in chunks."""
    totals = np.zeros(1)
    for chunk in chunks:
        totals = np.cumsum(np.append(totals[-1], chunk))
        yield totals[1:]


def take(chunks: Chunks, at: Indices) -> NDArray[Any]:
    """`whole[at]`, for positions that ascend."""
    return np.concatenate(
        [chunk[_within(at, start, start + len(chunk)) - start] for start, chunk in placed(chunks)]
    )


def reduceat(ufunc: np.ufunc, chunks: Chunks, starts: Indices) -> NDArray[Any]:
    """`ufunc.reduceat(whole, starts)`, for starts that strictly ascend."""
    cuts, parts = [], []
    for start, chunk in placed(chunks):
        cuts.append(np.append(start, _within(starts, start + 1, start + len(chunk))))
        parts.append(ufunc.reduceat(chunk, cuts[-1] - start))
    return ufunc.reduceat(np.concatenate(parts), np.searchsorted(np.concatenate(cuts), starts))


def _within(at: Indices, start: int, stop: int) -> Indices:
    return at[np.searchsorted(at, start) : np.searchsorted(at, stop)]
