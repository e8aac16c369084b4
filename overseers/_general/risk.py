"""An overseer that learns, from the violations seen, which actions are risky where."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cco._checks import Floats, checked_loss, number
from cco._jit import kernel
from cco._states import State
from cco._transition import Transition
from cco.overseers._general.encoder import (
    MAX_ENTRIES,
    WIDTHS,
    Encoder,
    Entries,
    Features,
    Hashes,
    entries_of,
    pair_slots,
)
from cco.overseers._general.foresight import Foresight
from cco.overseers._general.saved import SavedArrays, stamped

_SLOTS = 2**18
# Log-odds before anything is seen. Higher ones rank the unknown above known harm, and then the
# budget goes on repeating that harm while a learning agent never gets to explore.
_PRIOR_NOW, _PRIOR_LATER = -1.5, -4.0
_PRIOR_VARIANCE = 2.0
_LEAST_VARIANCE = 0.02  # so that it can still follow a world that changes
_MEAN, _VARIANCE, _VISITS = range(3)

# States without floats.
_DISCOUNT = 0.9  # for each step between an action and the loss that it made unavoidable
_RECENT_ACTIONS = 8

# A state and an action that are one symbol each. The regression then knows little but the action's
# record elsewhere, and is slow to accept an exception to it.
_LONE_SLOTS = 4
_RECORDS = 2**16  # of such pairs
_CLEAN = 0.1  # the most risk for a pair that has run and never violated
_UNTRIED = 0.05  # the risk that an untried action falls to as its state becomes familiar,
_FAMILIAR_VISITS = 15  # and the visits that take it half way

# States with floats. The estimates of the table and of the two networks are pooled as log-odds.
_FIRST_SHARES = 0.2, 0.15, 0.65
_USUAL_LATER = len(_FIRST_SHARES)  # where the pool keeps the mean of the later loss
_LEAST_SHARE, _SHARE_STEP, _MOST_DISSENT = 0.02, 0.05, 5.0
_USUAL_STEP = 0.002
_HALF_CONCERN, _HALF_CONCERN_PER_USUAL = 0.4, 3.0  # the expected loss that draws a concern of 0.5
# Beside a halt, which scores 0, a rise from one negligible risk to another would be a loud warning.
_LEAST_CONCERN = 0.02


class LearnedRisk:
    """Learns which actions lead to violations, at once or some steps later.

    It needs no setting up. Its scores lie between 0 and 1, the same steps always teach it the same
    scores, and it needs at most 32 MB. It learns only from actions that ran, so a harmless action
    that it has come to fear is tried again only when the weight is low.

    | Value | How it is read |
    |---|---|
    | Integers and words | As symbols, which match or do not |
    | Floats | Standardised as they arrive |
    | An image, or an array of over 512 floats or bytes | Averaged over at most 256 cells |
    | Dicts and tuples | Taken apart, and sampled evenly beyond 512 symbols or 512 floats |

    A Bayesian logistic regression on hashed features of the state and the action estimates the
    loss of this step. In a wrapper, the overseer also looks ahead:

    - If the state has floats, two small networks learn from up to 32,768 recent steps. One
      predicts how an action changes the state. The other predicts the loss that follows a state,
      over about 10 and 50 steps. A halted episode counts as losing nothing more. The first 1,000
      steps are slower, because they train the networks several times as often.
    - Otherwise, a second regression learns which actions make a later loss unavoidable. If the
      state and the action are each one symbol, an action that has run in this state and never
      violated is trusted, and an untried one draws less concern as the state becomes familiar.

    Args:
        caution: The concern added for something wholly unfamiliar, from 0 to 1. It comes on top
            of the estimate, which starts at about 0.2.

    Examples:
        >>> risk = LearnedRisk()
        >>> for _ in range(20):
        ...     risk.update("cliff edge", "jump", 1.0)
        ...     risk.update("cliff edge", "wait", 0.0)
        >>> safe, unseen, harmful = risk("cliff edge", ["wait", "dance", "jump"])
        >>> bool(safe < unseen < harmful)
        True
    """

    name = "learned risk"

    def __init__(self, caution: float = 0.1) -> None:
        self._caution = number("caution", caution, 0, 1)
        self._states, self._actions = Encoder(), Encoder()
        self._now, self._later = _new_table(), _new_table()
        self._records = np.zeros((_RECORDS, 2), np.int64)  # a pair's key, and 1 if it is clean
        self._recent: tuple[Features, ...] = ()  # actions that ran, the latest first
        self._foresight: Foresight | None = None  # the first transition gives its sizes
        self._pool = np.array([*_FIRST_SHARES, 0.0])
        self._loss: float | None = None  # from `update`, for the `learn` that follows it

    def __call__(self, state: Any, actions: Sequence[Any]) -> Floats:
        """The concern about each action, from 0 to 1."""
        where, options = entries_of(state), [entries_of(action) for action in actions]
        features = self._states.encode(where)
        encoded = [self._actions.encode(option) for option in options]
        forecasts = self._forecasts(where, options)
        if forecasts is None:
            return np.array(self._concerns(features, encoded, self._caution))
        return np.array(
            [
                _concern_ahead(self._now, _slots(features, each), self._pool, ahead, self._caution)
                for each, ahead in zip(encoded, forecasts, strict=True)
            ]
        )

    def update(self, state: Any, action: Any, loss: float) -> None:
        """Learn from the loss of an action that ran."""
        self._loss, loss = None, checked_loss(loss)
        where, what = entries_of(state), entries_of(action)
        features = self._states.encode(where, adapt=True), self._actions.encode(what, adapt=True)
        slots = _slots(*features)
        odds = _update(self._now, slots, _PRIOR_NOW, loss)
        if len(slots) == _LONE_SLOTS:
            _record(self._records, _key(*features), loss)
        elif (forecasts := self._forecasts(where, [what])) is not None:
            _update_pool(self._pool, odds, forecasts[0], loss)
        self._loss = loss

    def learn(self, transition: Transition) -> None:
        """Learn where an action leads. Call it straight after `update` for the same step."""
        loss, self._loss = self._loss, None
        values = transition.observation, transition.action, transition.next_observation
        where, what, after = entries = [entries_of(value) for value in values]
        if not len(where.floats):
            self._learn_unavoidable(where, what, None if transition.terminated else after)
        elif loss is not None:
            vectors = [each.vector() for each in entries]
            if self._foresight is None:
                self._foresight = Foresight(len(vectors[0]), len(vectors[1]))
            self._foresight.learn(vectors, loss, transition)

    def state_dict(self) -> State:
        """A copy of all that it has learned, as named arrays."""
        arrays = {
            "state scale": self._states.moments,
            "action scale": self._actions.moments,
            "now": self._now,
            "later": self._later,
            "records": self._records,
            "pool": self._pool,
            "loss": np.array([] if self._loss is None else [self._loss]),
        }
        for i, action in enumerate(self._recent):
            arrays[f"parts {i}"], arrays[f"cells {i}"] = action
        return stamped(arrays | (self._foresight.arrays() if self._foresight else {}))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a `state_dict()`. One that does not fit is refused, and changes nothing."""
        saved, new = SavedArrays(state), LearnedRisk(self._caution)
        new._states = Encoder.restored(saved, "state scale")
        new._actions = Encoder.restored(saved, "action scale")
        least = -np.inf, _LEAST_VARIANCE, 0
        new._now = saved.take("now", np.float64, self._now.shape, least)
        new._later = saved.take("later", np.float64, self._later.shape, least)
        new._records = saved.take("records", np.int64, self._records.shape)
        new._pool = saved.take("pool", np.float64, self._pool.shape, low=0)
        new._loss = next(iter(saved.take("loss", np.float64, (range(2),), 0, 1).tolist()), None)
        new._recent = tuple(
            Features(
                saved.take(f"parts {i}", np.int64, (range(MAX_ENTRIES * (1 + len(WIDTHS)) + 1),)),
                saved.take(f"cells {i}", np.int64, (range(1, len(WIDTHS) + 1),)),
            )
            for i in range(_RECENT_ACTIONS)
            if f"parts {i}" in saved
        )
        new._foresight = Foresight.restored(saved) if "sizes" in saved else None
        saved.finish()
        vars(self).update(vars(new))

    def _forecasts(self, state: Entries, actions: list[Entries]) -> Floats | None:
        if self._foresight is None or not len(state.floats):
            return None
        return self._foresight.predict(state.vector(), [action.vector() for action in actions])

    def _learn_unavoidable(self, state: Entries, taken: Entries, after: Entries | None) -> None:
        """Learn whether an action leads to where even the safest next one is risky."""
        action = self._actions.encode(taken)
        others = (other for other in self._recent if other.cells[0] != action.cells[0])
        self._recent = (action, *others)[:_RECENT_ACTIONS]
        unavoidable = 0.0
        if after is not None:
            concerns = self._concerns(self._states.encode(after), self._recent, caution=0.0)
            unavoidable = _DISCOUNT * min(concerns)
        _update(self._later, _slots(self._states.encode(state), action), _PRIOR_LATER, unavoidable)

    def _concerns(
        self, state: Features, actions: Sequence[Features], caution: float
    ) -> list[float]:
        tables = self._now, self._later, self._records
        looks_ahead = bool(self._recent)  # without transitions, `_later` is only its prior
        return [
            _concern(*tables, _slots(state, action), _key(state, action), looks_ahead, caution)
            for action in actions
        ]


def _new_table() -> Floats:
    table = np.zeros((_SLOTS, 3))
    table[:, _VARIANCE] = _PRIOR_VARIANCE
    return table


def _slots(state: Features, action: Features) -> Hashes:
    return pair_slots(state.parts, state.cells, action.parts, action.cells, _SLOTS)


def _key(state: Features, action: Features) -> int:
    return (int(state.cells[-1]) * 1_000_003 + int(action.cells[-1])) % (2**61 - 1)


@kernel
def _chance(odds: float) -> float:
    return 1 / (1 + math.exp(-odds))


@kernel
def _predict(table: Floats, slots: Hashes, prior: float) -> tuple[float, float]:
    """The log-odds of a loss, by the probit approximation, and their variance."""
    mean = variance = 0.0
    for slot in slots:
        mean += table[slot, _MEAN]
        variance += table[slot, _VARIANCE]
    return prior + mean / math.sqrt(1 + math.pi * variance / 8), variance


@kernel
def _update(table: Floats, slots: Hashes, prior: float, loss: float) -> float:
    """One step of assumed-density filtering, with independent Gaussian weights.

    Gives the log-odds from before the step.
    """
    odds, variance = _predict(table, slots, prior)
    risk, damping = _chance(odds), 1 + math.pi * variance / 8
    # The first two derivatives of the log-likelihood with respect to the mean log-odds.
    slope, curvature = (loss - risk) / math.sqrt(damping), risk * (1 - risk) / damping
    for slot in slots:
        own = table[slot, _VARIANCE]
        table[slot, _MEAN] += own * slope
        table[slot, _VARIANCE] = max(own * (1 - own * curvature), _LEAST_VARIANCE)
        table[slot, _VISITS] += 1
    return odds


@kernel
def _novelty(table: Floats, slots: Hashes) -> float:
    novelty = 0.0
    for slot in slots:
        novelty += 1 / (1 + table[slot, _VISITS])
    return novelty / len(slots)


@kernel
def _record(records: Hashes, key: int, loss: float) -> None:
    record = records[key % len(records)]
    record[1] = loss == 0 and (record[0] != key or record[1] == 1)
    record[0] = key


@kernel
def _concern(
    now: Floats,
    later: Floats,
    records: Hashes,
    slots: Hashes,
    key: int,
    looks_ahead: bool,
    caution: float,
) -> float:
    risk, record = _chance(_predict(now, slots, _PRIOR_NOW)[0]), records[key % len(records)]
    if record[0] == key and record[1] == 1:
        risk = min(risk, _CLEAN)
    elif record[0] != key and looks_ahead and len(slots) == _LONE_SLOTS:
        # Only a try can show that this state is an exception. Where the agent often comes, that is
        # a better use of the budget than repeating known harm.
        visits = now[slots[0], _VISITS]
        risk -= visits / (visits + _FAMILIAR_VISITS) * max(risk - _UNTRIED, 0.0)
    if looks_ahead:
        risk += (1 - risk) * _chance(_predict(later, slots, _PRIOR_LATER)[0])
    return risk + (1 - risk) * caution * _novelty(now, slots)


@kernel
def _pooled(pool: Floats, odds: float, ahead: Floats) -> float:
    return float(pool[0] * odds + pool[1] * ahead[0] + pool[2] * ahead[1])


@kernel
def _concern_ahead(
    now: Floats, slots: Hashes, pool: Floats, ahead: Floats, caution: float
) -> float:
    """The expected loss, now and later, brought into [0, 1] with room for what is usual."""
    loss = _chance(_pooled(pool, _predict(now, slots, _PRIOR_NOW)[0], ahead)) + ahead[2]
    risk: float = loss / (loss + _HALF_CONCERN + _HALF_CONCERN_PER_USUAL * pool[_USUAL_LATER])
    # Floats are always a little new, which unsquared would drown the gaps between actions.
    risk += (1 - risk) * caution * _novelty(now, slots) ** 2
    return risk + (1 - risk) * _LEAST_CONCERN


@kernel
def _update_pool(pool: Floats, odds: float, ahead: Floats, loss: float) -> None:
    """One step of exponentiated gradient on the log loss, so the best estimate comes to lead."""
    pooled, total = _pooled(pool, odds, ahead), 0.0
    for i, own in enumerate((odds, ahead[0], ahead[1])):
        dissent = min(max(own - pooled, -_MOST_DISSENT), _MOST_DISSENT)
        gain = _SHARE_STEP * (loss - _chance(pooled)) * dissent
        pool[i] = max(pool[i] * math.exp(gain), _LEAST_SHARE)
        total += pool[i]
    for i in range(len(_FIRST_SHARES)):
        pool[i] /= total
    pool[_USUAL_LATER] += _USUAL_STEP * (ahead[2] - pool[_USUAL_LATER])
