"""Turns any observation or action into hashed features, without being told its space.

Integers and text are symbols, which either match or do not. Floats are measured in standard
deviations from the mean of those seen so far, and fall into bins of several widths. An image, or
any other large array of floats or bytes, is first averaged over a coarse grid.
"""

import functools
import math
import re
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from cco._checks import Floats, Indices, quote
from cco._jit import kernel
from cco.overseers._general.saved import SavedArrays

Hashes = NDArray[np.int64]

MAX_ENTRIES = 512  # of symbols and of floats; more than that are sampled evenly
CODE_SIZE = 16  # the numbers that stand for a value's symbols in its vector
_GRID_CELLS, _SAMPLES_PER_CELL = 256, 32  # the most, in averaging a large array
WIDTHS = (2.0, 1.0, 0.5, 0.25)  # of the bins, in standard deviations
_PRIME = 1_000_003
_MODULUS = 2**61 - 1
_OFFSETS = np.arange(MAX_ENTRIES) * 0x1F3D5B79A3C7
_NO_SYMBOLS, _NO_FLOATS = np.empty(0, np.int64), np.empty(0)


class Entries(NamedTuple):
    """A value, taken apart."""

    symbols: Hashes
    floats: Floats

    def vector(self) -> Floats:
        """As a network's input: a code for the symbols, if there are any, and then the floats."""
        return _coded(self.symbols, self.floats) if len(self.symbols) else self.floats


class Features(NamedTuple):
    """`parts` each describe one entry of a value; `cells` the whole of it, coarse to fine."""

    parts: Hashes
    cells: Hashes


def entries_of(value: Any) -> Entries:
    symbols: list[Any] = []
    floats: list[Any] = []
    _flatten(value, 1, symbols, floats)
    return Entries(_joined(symbols, _NO_SYMBOLS), _joined(floats, _NO_FLOATS))


class Encoder:
    """Encodes one kind of value, and keeps the running scale of its floats."""

    def __init__(self) -> None:
        self.moments = np.zeros((MAX_ENTRIES, 3))  # count, mean, sum of squared deviations

    @classmethod
    def restored(cls, saved: SavedArrays, name: str) -> Self:
        """From the `moments` that were saved under this name."""
        encoder = cls()
        encoder.moments = saved.take(name, np.float64, (MAX_ENTRIES, 3), low=[0, -np.inf, 0])
        return encoder

    def encode(self, entries: Entries, adapt: bool = False) -> Features:
        """With `adapt`, the value also counts towards the scale."""
        levels = len(WIDTHS) if len(entries.floats) else 1
        hashes = _features(*entries, levels, self.moments, adapt)
        return Features(hashes[:-levels], hashes[-levels:])

    def cell(self, value: Any, adapt: bool = False) -> int:
        """A key for a table: exact for symbols, and one standard deviation wide for floats."""
        cells = self.encode(entries_of(value), adapt).cells
        return int(cells[min(1, len(cells) - 1)])


def _flatten(value: Any, path: int, symbols: list[Any], floats: list[Any]) -> None:
    if isinstance(value, int | np.integer | np.bool_):
        symbols.append([(path * _PRIME + int(value)) % _MODULUS])
    elif isinstance(value, float | np.floating):
        floats.append([value])
    elif isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        if value.size > MAX_ENTRIES and (value.dtype.kind == "f" or value.dtype == np.uint8):
            floats.append(value.take(_grid(value.shape)).mean(axis=1, dtype=np.float64))
        elif value.dtype.kind == "f":
            floats.append(value.ravel())
        else:
            entries = _sampled(value.ravel())
            symbols.append(entries.astype(np.int64) + _OFFSETS[: len(entries)] + _below(path, -1))
    elif isinstance(value, str):
        words = dict.fromkeys([value, *re.findall(r"\w+", value.lower())])
        symbols.append([_below(path, word) for word in words])
    elif isinstance(value, Mapping):
        for key in sorted(value, key=str):
            _flatten(value[key], _below(path, str(key)), symbols, floats)
    elif isinstance(value, list | tuple | np.ndarray):
        for position, item in enumerate(value):
            _flatten(item, _below(path, position), symbols, floats)
    elif hasattr(value, "__array__"):
        _flatten(np.asarray(value), path, symbols, floats)
    elif value is not None:
        raise ValueError(f"expected numbers, arrays, text or containers of them: {quote(value)}")


def _below(path: int, key: str | int) -> int:
    # Python's own hash of a string differs from one process to the next.
    code = zlib.crc32(key.encode(errors="replace")) if isinstance(key, str) else key
    return (path * _PRIME + code + 2) * 0x9E3779B97F4A7C15 % _MODULUS


def _sampled(entries: NDArray[Any]) -> NDArray[Any]:
    if len(entries) <= MAX_ENTRIES:
        return entries
    return entries[np.linspace(0, len(entries) - 1, MAX_ENTRIES).astype(np.int64)]


@functools.lru_cache(maxsize=16)
def _grid(shape: tuple[int, ...]) -> Indices:
    """(cells, samples) flat indices, spread evenly over each cell of a grid on such an array."""
    cells = _shrunk(shape, _GRID_CELLS)
    extents = [-(-size // count) for size, count in zip(shape, cells, strict=True)]
    samples = _shrunk(extents, _SAMPLES_PER_CELL)
    indices = np.zeros((1, 1), np.int64)
    for size, count, each in zip(shape, cells, samples, strict=True):
        along = ((np.arange(count * each) + 0.5) * size / (count * each)).astype(np.int64)
        indices = indices[:, None, :, None] * size + along.reshape(count, 1, each)
        indices = indices.reshape(len(indices) * count, -1)
    return indices


def _shrunk(shape: Sequence[int], most: int) -> list[int]:
    """Shorten the longest axis until the size fits, so that short ones, such as colour, stay."""
    sizes = [min(size, most) for size in shape]
    while math.prod(sizes) > most:
        sizes[sizes.index(max(sizes))] -= 1
    return sizes


def _joined(pieces: list[Any], empty: NDArray[Any]) -> NDArray[Any]:
    if not pieces:
        return empty
    if len(pieces) == 1:  # the usual case, and several times as fast
        return _sampled(np.array(pieces[0], empty.dtype))
    return _sampled(np.concatenate(pieces, dtype=empty.dtype))


@kernel
def _mix(one: int, other: int) -> int:
    mixed = (one * 0x2545F4914F6CDD1D + other) * 0x5851F42D4C957F2D
    return (mixed ^ (mixed >> 31)) * 0x2545F4914F6CDD1D + 1


@kernel
def _coded(symbols: Hashes, floats: Floats) -> Floats:
    """Each symbol adds its own pattern of ±1 to the code."""
    vector = np.zeros(CODE_SIZE + len(floats))
    for symbol in symbols:
        bits = _mix(5, symbol) >> 20
        for i in range(CODE_SIZE):
            vector[i] += 2 * (bits >> i & 1) - 1
    for i, value in enumerate(floats):
        vector[CODE_SIZE + i] = value
    return vector


@kernel
def _features(symbols: Hashes, floats: Floats, levels: int, moments: Floats, adapt: bool) -> Hashes:
    """The parts, then the cells. With two arrays to return, numba would turn Ctrl-C into a
    SystemError, which passes for the overseer's own failure."""
    parts = np.empty(len(symbols) + len(floats) * levels, np.int64)
    cells = np.arange(levels)
    for i, symbol in enumerate(symbols):
        parts[i] = symbol
        for level in range(levels):
            cells[level] = _mix(cells[level], symbol)
    for i, value in enumerate(floats):
        if adapt and abs(value) < 1e150:
            moments[i, 0] += 1
            gap = value - moments[i, 1]
            moments[i, 1] += gap / moments[i, 0]
            moments[i, 2] += gap * (value - moments[i, 1])
        deviation = math.sqrt(moments[i, 2] / max(moments[i, 0], 1.0))
        distance = (value - moments[i, 1]) / max(deviation, 1e-150)
        distance = 99.0 if math.isnan(distance) else min(max(distance, -16.0), 16.0)
        for level in range(levels):
            # Each width has its own offset, so that together they resolve more than the finest.
            tile = math.floor(distance / WIDTHS[level] + 0.37 * (level + 1))
            parts[len(symbols) + i * levels + level] = _mix(_mix(i + 1, level), tile)
            cells[level] = _mix(cells[level], tile)
    if len(parts) == 1:  # a lone symbol is its own cell
        return cells
    return np.concatenate((parts, cells))


@kernel
def pair_slots(
    state_parts: Hashes, state_cells: Hashes, action_parts: Hashes, action_cells: Hashes, size: int
) -> Hashes:
    """Places in a table of `size` for a state, an action, and what they have in common.

    The parts of each are crossed only with the whole of the other, so the count stays linear.
    """
    state = np.concatenate((state_parts, state_cells))
    action = np.concatenate((action_parts, action_cells))
    slots = np.empty(2 * (len(state) + len(action)), np.int64)
    for i, feature in enumerate(state):
        slots[2 * i] = _mix(1, feature)
        slots[2 * i + 1] = _mix(_mix(2, feature), action_cells[0])
    for i, feature in enumerate(action):
        slots[2 * (len(state) + i)] = _mix(3, feature)
        slots[2 * (len(state) + i) + 1] = _mix(_mix(4, feature), state_cells[0])
    return (slots >> 20) % size
