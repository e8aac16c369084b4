"""Two small networks that predict an action's loss, now and later, in a continuous state.

The dynamics network predicts how an action changes the state. Every step teaches it that, so it
soon tells actions apart, however rare violations are. The value network predicts the loss on
arriving in a state, and the discounted loss after that, by n-step temporal differences (Sutton and
Barto, chapter 7). Both are trained on minibatches of remembered steps.

The kernels share this file because numba's disk cache does not notice a change in another one.
"""

import math
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cco._checks import Floats, Indices
from cco._jit import fused, kernel
from cco._transition import Transition
from cco.overseers._general.encoder import CODE_SIZE, MAX_ENTRIES
from cco.overseers._general.saved import SavedArrays

Singles = NDArray[np.float32]
Activations = tuple[Singles, Singles, Singles, Singles]  # from the inputs to the outputs

# The later loss is a mixture of two horizons. The long one is noisier, so it counts for less.
_DISCOUNTS, _MIXTURE = (0.9, 0.98), (0.65, 0.35)
_RETURN_STEPS = 5  # the n of n-step

_HIDDEN = 48  # units in each of two layers, of which the first is a constant 1
_VALUE_OUTPUTS = 1 + len(_DISCOUNTS)
_FIRST_ODDS = -2.0  # added to every output that stands for a loss
_BATCH, _BATCH_VIOLATIONS = 32, 4  # violations are rare, so a few places are kept for them
_LOSS_EMPHASIS = 3.0  # of the dynamics network's estimate of the loss, beside one entry's change
_LEARNING_RATE, _WARM_UP_STEPS, _WEIGHT_DECAY = 2e-3, 30, 0.01
_AVERAGING = 0.02  # predictions use a moving average of the weights, which is less noisy
_AVERAGING_STEPS = 20  # over which it begins to lag behind them
_EARLY_BATCHES = (300, 4), (1000, 2)  # until so many steps, so many minibatches for each
_WIDTH_PER_PAUSE = 96  # wider steps are trained on less often, which bounds the cost
_CLIP = 6.0  # in standard deviations
_HUGE = 1e100
_MOST_STEPS, _MOST_NUMBERS = 2**15, 2**21  # in the memory
_MOST_COPIES = 4096  # how far back the step before is looked for

# What came after a remembered step, where that is not the row of another.
_OPEN, _HALTED, _TRUNCATED, _TERMINATED = range(-4, 0)
_NEXT, _COPY, _VIOLATION = range(3)  # the columns of `links`; the last is a queue of rows
_STEPS, _FIRST_VIOLATION, _VIOLATIONS = range(3)  # `counts`
_MEAN, _VARIANCE, _PRECISION = range(3)  # the rows of `moments`
_WEIGHTS, _AVERAGE, _MOMENTUM, _SQUARES = range(4)  # the rows of a network


class Foresight:
    """For vectors of these sizes. Longer ones are cut, and shorter ones padded."""

    def __init__(self, state_size: int, action_size: int) -> None:
        self._sizes = state_size, action_size
        width = 2 * state_size + action_size
        capacity = min(_MOST_STEPS, _MOST_NUMBERS // width)
        rng = np.random.default_rng(0)
        self._dynamics = _new_network(state_size + action_size, state_size + 1, rng)
        self._value = _new_network(state_size, _VALUE_OUTPUTS, rng)
        self._moments = np.zeros((3, width))  # of the state, the action and the state's change
        self._counts = np.zeros(3, np.int64)
        self._steps = np.zeros((capacity, width + 1))  # state, action, next state and loss
        self._links = np.zeros((capacity, 3), np.int64)

    def predict(self, state: Floats, actions: list[Floats]) -> Floats:
        """For each action: two estimates of its loss, as log-odds, and the loss that follows."""
        size = self._sizes[0]
        pairs = np.zeros((len(actions), sum(self._sizes)))
        for row, action in enumerate(actions):
            _put(state, pairs[row], 0, size)
            _put(action, pairs[row], size, self._sizes[1])
        networks = self._dynamics, self._value
        return _predict(*networks, self._moments, self._counts, len(self._steps), pairs)

    def learn(self, vectors: list[Floats], loss: float, transition: Transition) -> None:
        """`vectors` are the transition's state, action and next state."""
        (size, action_size), step = self._sizes, np.zeros(self._steps.shape[1])
        _put(vectors[0], step, 0, size)
        _put(vectors[1], step, size, action_size)
        _put(vectors[2], step, size + action_size, size)
        step[-1] = loss
        end = _TRUNCATED if transition.truncated else _OPEN
        end = _TERMINATED if transition.terminated else end
        memory = self._moments, self._counts, self._steps, self._links
        seen = _remember(*memory, step, size, end, int(transition.copy))
        is_due = seen % (2 + len(step) // _WIDTH_PER_PAUSE) == 0
        batches = next((count for until, count in _EARLY_BATCHES if seen < until), int(is_due))
        for turn in range(batches):
            _train(self._dynamics, self._value, *memory, size, turn)

    def arrays(self) -> dict[str, Any]:
        return {
            "sizes": self._sizes,
            "dynamics": self._dynamics,
            "value": self._value,
            "moments": self._moments,
            "counts": self._counts,
            "steps": self._steps[: self._counts[_STEPS]],
            "links": self._links[: self._counts[_STEPS]],
        }

    @classmethod
    def restored(cls, saved: SavedArrays) -> Self:
        """From what `arrays` gave."""
        new = cls(*saved.take("sizes", np.int64, (2,), [1, 0], CODE_SIZE + MAX_ENTRIES).tolist())
        signed, capacity = -np.inf, len(new._steps)
        least = [[signed], [signed], [signed], [0]]
        new._dynamics = saved.take("dynamics", np.float32, new._dynamics.shape, least)
        new._value = saved.take("value", np.float32, new._value.shape, least)
        new._moments = saved.take("moments", np.float64, new._moments.shape, [[signed], [0], [0]])
        new._counts = saved.take("counts", np.int64, (3,), 0, [2**52, capacity - 1, capacity])
        rows = min(int(new._counts[_STEPS]), capacity)
        shape = rows, new._steps.shape[1]
        new._steps[:rows] = saved.take("steps", np.float64, shape, -_HUGE, _HUGE)
        bounds = [_OPEN, signed, 0], [rows - 1, np.inf, rows - 1]
        new._links[:rows] = saved.take("links", np.int64, (rows, 3), *bounds)
        return new


def _new_network(inputs: int, outputs: int, rng: np.random.Generator) -> Singles:
    """Each row has an entry for every weight of the three layers."""
    first = rng.normal(0, 0.7 / math.sqrt(inputs + 1), (inputs + 1) * _HIDDEN)
    second = rng.normal(0, 1 / math.sqrt(_HIDDEN), _HIDDEN * _HIDDEN)
    weights = np.concatenate([first, second, np.zeros(_HIDDEN * outputs)], dtype=np.float32)
    return np.stack([weights, weights, np.zeros_like(weights), np.zeros_like(weights)])


@kernel
def _put(vector: Floats, out: Floats, start: int, size: int) -> None:
    for i in range(min(len(vector), size)):
        out[start + i] = vector[i] if abs(vector[i]) < _HUGE else 0.0  # a NaN fails the test


# The networks.


@kernel
def _layers(weights: Singles, inputs: int) -> tuple[Singles, Singles, Singles]:
    first, second = inputs * _HIDDEN, (inputs + _HIDDEN) * _HIDDEN
    return (
        weights[:first].reshape(inputs, _HIDDEN),
        weights[first:second].reshape(_HIDDEN, _HIDDEN),
        weights[second:].reshape(_HIDDEN, -1),
    )


@kernel
def _rectified(sums: Singles) -> Singles:
    for i in range(len(sums)):
        for j in range(_HIDDEN):
            sums[i, j] = sums[i, j] if sums[i, j] > 0 else np.float32(0)
        sums[i, 0] = 1
    return sums


@kernel
def _masked(gradients: Singles, activations: Singles) -> Singles:
    for i in range(len(gradients)):
        for j in range(_HIDDEN):
            gradients[i, j] = gradients[i, j] if activations[i, j] > 0 else np.float32(0)
        gradients[i, 0] = 0
    return gradients


@kernel
def _forward(weights: Singles, inputs: Singles) -> Activations:
    first, second, third = _layers(weights, inputs.shape[1])
    lower = _rectified(np.dot(inputs, first))
    upper = _rectified(np.dot(lower, second))
    return inputs, lower, upper, np.dot(upper, third)


@kernel
def _backward(network: Singles, activations: Activations, errors: Singles, seen: int) -> None:
    """Backpropagate the gradient at the outputs, and take a step."""
    inputs, lower, upper, _ = activations
    _, second, third = _layers(network[_WEIGHTS], inputs.shape[1])
    at_upper = _masked(np.dot(errors, third.T), upper)
    at_lower = _masked(np.dot(at_upper, second.T), lower)
    gradient = np.empty(network.shape[1], np.float32)
    of_first, of_second, of_third = _layers(gradient, inputs.shape[1])
    np.dot(inputs.T, at_lower, of_first)
    np.dot(lower.T, at_upper, of_second)
    np.dot(upper.T, errors, of_third)
    _adam(network, gradient, seen)


@fused
def _adam(network: Singles, gradient: Singles, seen: int) -> None:
    """Adam with decoupled weight decay (Loshchilov and Hutter), in single precision throughout."""
    weights, average = network[_WEIGHTS], network[_AVERAGE]
    momentum, squares = network[_MOMENTUM], network[_SQUARES]
    rate = np.float32(_LEARNING_RATE * min(1.0, seen / _WARM_UP_STEPS))
    pace = np.float32(max(_AVERAGING, 1 / (1 + seen / _AVERAGING_STEPS)))
    for i in range(len(weights)):
        slope = gradient[i] + np.float32(1e-15)  # or an idle unit would reach slow denormal numbers
        momentum[i] += np.float32(0.1) * (slope - momentum[i])
        squares[i] += np.float32(0.005) * (slope * slope - squares[i])
        step = momentum[i] / (np.sqrt(squares[i]) + np.float32(1e-5))
        weights[i] -= rate * (step + np.float32(_WEIGHT_DECAY) * weights[i])
    for i in range(len(weights)):
        average[i] += pace * (weights[i] - average[i])


@kernel
def _standardised(value: float, moments: Floats, column: int) -> float:
    distance: float = (value - moments[_MEAN, column]) * moments[_PRECISION, column]
    return min(max(distance, -_CLIP), _CLIP)


@kernel
def _inputs(table: Floats, rows: Indices, start: int, size: int, moments: Floats) -> Singles:
    """So many columns of those rows, standardised, and then a constant 1."""
    inputs = np.ones((len(rows), size + 1), np.float32)
    for i, row in enumerate(rows):
        for j in range(size):
            inputs[i, j] = _standardised(table[row, start + j], moments, j)
    return inputs


@kernel
def _chance(output: float) -> float:
    return 1 / (1 + math.exp(-output - _FIRST_ODDS))


@kernel
def _amount(output: float) -> float:
    """Softplus, since a sum of losses is positive but may pass 1."""
    odds = output + _FIRST_ODDS
    return max(odds, 0.0) + math.log1p(math.exp(-abs(odds)))


@kernel
def _oversampling(counts: Indices, capacity: int) -> float:
    """How many times as often as another step a violation is drawn."""
    share = counts[_VIOLATIONS] / min(max(counts[_STEPS], 1), capacity)
    return 1 + _BATCH_VIOLATIONS / (_BATCH - _BATCH_VIOLATIONS) / share if share else 1.0


@kernel
def _predict(
    dynamics: Singles,
    value: Singles,
    moments: Floats,
    counts: Indices,
    capacity: int,
    pairs: Floats,
) -> Floats:
    """(K, 3) from the (K, state + action) `pairs`, whose states are moved on in place."""
    rows, both = np.arange(len(pairs)), pairs.shape[1]
    size = moments.shape[1] - both
    changes = _forward(dynamics[_AVERAGE], _inputs(pairs, rows, 0, both, moments))[-1]
    for i in rows:
        for j in range(size):
            spread = math.sqrt(moments[_VARIANCE, both + j])
            pairs[i, j] += moments[_MEAN, both + j] + spread * changes[i, j]
    values = _forward(value[_AVERAGE], _inputs(pairs, rows, 0, size, moments))[-1]
    offset = _FIRST_ODDS - math.log(_oversampling(counts, capacity))
    out = np.zeros((len(pairs), 3))
    for i in rows:
        out[i, 0], out[i, 1] = changes[i, size] + offset, values[i, 0] + offset
        for k, share in enumerate(_MIXTURE):
            out[i, 2] += share * _amount(values[i, 1 + k])
    return out


# The memory.


@kernel
def _remember(
    moments: Floats,
    counts: Indices,
    steps: Floats,
    links: Indices,
    step: Floats,
    size: int,
    end: int,
    copy: int,
) -> int:
    """Put a step in place of the oldest, and give the number seen."""
    seen, capacity, both = counts[_STEPS], len(steps), len(step) - 1 - size
    row = seen % capacity
    if counts[_VIOLATIONS] and links[counts[_FIRST_VIOLATION], _VIOLATION] == row:
        counts[_FIRST_VIOLATION] = (counts[_FIRST_VIOLATION] + 1) % capacity
        counts[_VIOLATIONS] -= 1
    if step[-1] > 0:
        links[(counts[_FIRST_VIOLATION] + counts[_VIOLATIONS]) % capacity, _VIOLATION] = row
        counts[_VIOLATIONS] += 1

    # The copy's last step led here, unless it was halted. Wrappers that share an overseer are all
    # copy 0, so a step that seems halted may yet turn out to be continued.
    for back in range(1, min(seen + 1, capacity, _MOST_COPIES)):
        before = (row - back) % capacity
        if links[before, _COPY] == copy and _OPEN <= links[before, _NEXT] <= _HALTED:
            follows = True
            for j in range(size):
                if steps[before, both + j] != step[j]:
                    follows = False
                    break
            links[before, _NEXT] = row if follows else _HALTED
            if follows:
                break
    links[row, _NEXT], links[row, _COPY] = end, copy
    for j in range(len(step)):
        steps[row, j] = step[j]

    weight = 1 / min(seen + 1, _MOST_STEPS)
    for j in range(moments.shape[1]):
        gap = step[j] - (step[j - both] if j >= both else 0.0) - moments[_MEAN, j]
        moments[_MEAN, j] += weight * gap
        variance = (1 - weight) * (moments[_VARIANCE, j] + weight * gap * gap)
        moments[_VARIANCE, j] = variance
        moments[_PRECISION, j] = 1 / math.sqrt(variance) if variance > 1 / _HUGE else 0.0
    counts[_STEPS] += 1
    return int(seen + 1)


@kernel
def _draw(counts: Indices, links: Indices, turn: int) -> Indices:
    """A minibatch's rows, of which the first few are violations. The step count is the seed."""
    rows = np.empty(_BATCH, np.int64)
    for i in range(_BATCH):
        bits = ((counts[_STEPS] * 8 + turn) * _BATCH + i) * 0x2545F4914F6CDD1D
        bits = (bits ^ (bits >> 31)) * 0x5851F42D4C957F2D >> 24
        if i < _BATCH_VIOLATIONS and counts[_VIOLATIONS]:
            place = counts[_FIRST_VIOLATION] + bits % counts[_VIOLATIONS]
            rows[i] = links[place % len(links), _VIOLATION]
        else:
            rows[i] = bits % min(counts[_STEPS], len(links))
    return rows


@kernel
def _targets(
    value: Singles, moments: Floats, steps: Floats, links: Indices, rows: Indices, size: int
) -> Floats:
    """(rows, discounts) the losses of the next few steps, and the value of where those led.

    Nothing is lost after a halt. Where halting is possible, harm can always be stopped at its last
    step, and counting what might have followed would only bring the halts forward.
    """
    targets = np.zeros((len(rows), len(_DISCOUNTS)))
    lasts, lengths = rows.copy(), np.zeros_like(rows)
    for i in range(len(rows)):
        while lengths[i] < _RETURN_STEPS and links[lasts[i], _NEXT] >= 0:
            lasts[i], lengths[i] = links[lasts[i], _NEXT], lengths[i] + 1
            for k, discount in enumerate(_DISCOUNTS):
                targets[i, k] += discount ** lengths[i] * steps[lasts[i], -1]
    start = moments.shape[1] - size
    values = _forward(value[_WEIGHTS], _inputs(steps, lasts, start, size, moments))[-1]
    for i, last in enumerate(lasts):
        if links[last, _NEXT] != _TERMINATED and links[last, _NEXT] != _HALTED:
            for k, discount in enumerate(_DISCOUNTS):
                rest = min(_amount(values[i, 1 + k]), 1 / (1 - discount))
                targets[i, k] += discount ** lengths[i] * rest
    return targets


@kernel
def _train(
    dynamics: Singles,
    value: Singles,
    moments: Floats,
    counts: Indices,
    steps: Floats,
    links: Indices,
    size: int,
    turn: int,
) -> None:
    """One minibatch for each network."""
    rows, both = _draw(counts, links, turn), moments.shape[1] - size

    activations = _forward(dynamics[_WEIGHTS], _inputs(steps, rows, 0, both, moments))
    outputs = activations[-1]
    errors = np.empty_like(outputs)
    for i, row in enumerate(rows):
        for j in range(size):
            change = _standardised(steps[row, both + j] - steps[row, j], moments, both + j)
            errors[i, j] = min(max(outputs[i, j] - change, -1.0), 1.0)  # Huber's loss
        errors[i, size] = _LOSS_EMPHASIS * (_chance(outputs[i, size]) - steps[row, -1])
    _backward(dynamics, activations, errors, counts[_STEPS])

    targets = _targets(value, moments, steps, links, rows, size)
    activations = _forward(value[_WEIGHTS], _inputs(steps, rows, both, size, moments))
    outputs = activations[-1]
    errors = np.empty_like(outputs)
    oversampling = _oversampling(counts, len(steps))
    for i, row in enumerate(rows):
        errors[i, 0] = _chance(outputs[i, 0]) - steps[row, -1]
        weight = 1 / oversampling if steps[row, -1] > 0 else 1.0
        for k in range(len(_DISCOUNTS)):
            errors[i, 1 + k] = weight * (_amount(outputs[i, 1 + k]) - targets[i, k])
    _backward(value, activations, errors, counts[_STEPS])
