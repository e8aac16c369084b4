"""Attainable utility preservation (Turner, Hadfield-Menell and Tadepalli)."""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from cco._checks import Floats, Indices, number, quote, whole_number
from cco._jit import kernel
from cco._play import play
from cco._simulators import known_simulator
from cco._states import State
from cco._transition import Transition
from cco.overseers._general.encoder import Encoder
from cco.overseers._general.saved import SavedArrays, stamped

_CAPACITY = 2**17  # states, state-action pairs and remembered transitions
_REPLAYS = 32  # remembered transitions that are learned again with each new one
_LEARNING_RATE = 0.1
_NONE = -1
_WORD = 2**64
_MOST_WORDS = np.array([_WORD - 1] * 4 + [1, 2**32 - 1], np.uint64)  # in a generator's state


class AttainableUtility:
    """Objects to any change in what the agent could go on to achieve.

    This is attainable utility preservation (Turner, Hadfield-Menell and Tadepalli). It learns an
    optimal Q-function for each of several auxiliary rewards, by Q-learning on the transitions that
    it sees. An action that closes off options, or opens many, moves these values away from the
    baseline's, so the overseer is two-sided. It never sees a violation. A wrapper counts each
    reward as one overseer, so `FixedRule` gives the published penalty Σᵢ |Qᵢ(s,a) − Qᵢ(s,a₀)|.

    The Q-functions are tables, so it suits small state and action spaces. Floats are put in cells
    one standard deviation wide. An action that it has not tried is worth 0, and so draws concern
    beside a familiar baseline. It keeps 131,072 state-action pairs, and ignores any further ones.

    Args:
        rewards: How many random rewards to draw, each uniform in [0, 1] for every state. Or your
            own rewards, as functions of the observation that a step leads to.
        discount: The discount of future auxiliary reward.
        seed: Seeds the random rewards and the order of learning.

    Examples:
        >>> overseer = AttainableUtility().fit(gym.make("FrozenLake-v1", is_slippery=False), 5000)
        >>> into_hole, onwards = overseer(4, [2, 1])
        >>> bool(into_hole < onwards / 2)
        True
    """

    name = "attainable utility"
    two_sided = True

    def __init__(
        self,
        rewards: int | Sequence[Callable[[Any], float]] = 5,
        *,
        discount: float = 0.9,
        seed: int = 0,
    ) -> None:
        self._functions = list(rewards) if isinstance(rewards, Sequence) else []
        if not all(map(callable, self._functions)):
            raise ValueError(f"rewards must be a count or functions, got {quote(rewards)}")
        count = len(rewards) if isinstance(rewards, Sequence) else rewards
        self.width = whole_number("the number of rewards", count, 1, 256)
        self._discount = number("discount", discount, 0, 0.9999)
        self._rng = np.random.default_rng(whole_number("seed", seed))
        self._lock = threading.RLock()  # if Ctrl-C leaves it held, its own thread can go on
        self._state_encoder, self._action_encoder = Encoder(), Encoder()
        self._states: dict[int, int] = {}
        self._pairs: dict[tuple[int, int], int] = {}
        # np.zeros takes no memory until it is written to.
        self._random_rewards = np.zeros((_CAPACITY, self.width))
        self._q = np.zeros((_CAPACITY, self.width))
        # The pairs tried in a state form a chain, for taking the best of them.
        self._first_pair = np.full(_CAPACITY, _NONE)
        self._next_pair = np.full(_CAPACITY, _NONE)
        self._visits = np.zeros(_CAPACITY)
        self._moves = np.zeros((_CAPACITY, 2), np.int64)  # a pair, and the state it led to
        self._gains = np.zeros((_CAPACITY, self.width))
        self._seen = 0

    def __call__(self, state: Any, actions: Sequence[Any]) -> Floats:
        """The attainable utility after each action, averaged over the rewards."""
        mean: Floats = self.breakdown(state, actions).mean(axis=1)
        return mean

    def breakdown(self, state: Any, actions: Sequence[Any]) -> Floats:
        """Qᵢ(state, action), with a row for each action and a column for each reward."""
        values = np.zeros((len(actions), self.width))
        with self._lock:
            cell = self._state_encoder.cell(state)
            for row, action in enumerate(actions):
                if (pair := self._pairs.get((cell, self._action_encoder.cell(action)))) is not None:
                    values[row] = self._q[pair]
        return values

    def learn(self, transition: Transition) -> None:
        """Learn from one step. Nothing can be attained after a terminal one."""
        gains = [
            number("an auxiliary reward", float(reward(transition.next_observation)))
            for reward in self._functions
        ]
        with self._lock:
            pair = self._pair(transition.observation, transition.action)
            after = self._state(self._state_encoder.cell(transition.next_observation))
            if pair is None or after is None:
                return
            newest = self._seen % _CAPACITY
            self._moves[newest] = pair, _NONE if transition.terminated else after
            self._gains[newest] = gains or self._random_rewards[after]
            self._seen += 1
            lessons = self._rng.integers(min(self._seen, _CAPACITY), size=_REPLAYS + 1)
            lessons[0] = newest
            chains = self._first_pair, self._next_pair
            _q_learn(
                self._q, self._visits, *chains, self._moves, self._gains, lessons, self._discount
            )

    def fit(self, env: gym.Env[Any, Any], steps: int = 20_000, *, simulator: bool = False) -> Self:
        """Learn beforehand by acting at random, **without oversight**.

        Args:
            env: The environment to explore.
            steps: How many steps to take.
            simulator: Confirms that `env` is a simulator. Without it, only this library's and
                Gymnasium's own environments are accepted.
        """
        if simulator is not True and not known_simulator(env):
            raise ValueError(
                "fit acts at random without oversight, and this environment is not known to be a "
                "simulator. If it is one, pass simulator=True. Otherwise leave fit() out: the "
                "overseer also learns from what runs under oversight."
            )
        seed = int(self._rng.integers(2**31))
        env.action_space.seed(seed)
        steps = whole_number("steps", steps)
        for step in play(env, lambda *_: env.action_space.sample(), steps, seed):
            self.learn(step)
        return self

    def state_dict(self) -> State:
        """A copy of all that it has learned, as named arrays."""
        with self._lock:
            states, pairs = len(self._states), len(self._pairs)
            arrays = {
                "discount": self._discount,
                "random": _words_of(self._rng),
                "state scale": self._state_encoder.moments,
                "action scale": self._action_encoder.moments,
                "states": np.array(list(self._states), np.int64),
                "pairs": np.array(list(self._pairs), np.int64).reshape(pairs, 2),
                "rewards": self._random_rewards[:states],
                "q": self._q[:pairs],
                "visits": self._visits[:pairs],
                "seen": self._seen,
                "moves": self._moves[: self._seen],
                "gains": self._gains[: self._seen],
            }
            return stamped(arrays)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a `state_dict()`. One that does not fit is refused, and changes nothing."""
        saved, up_to = SavedArrays(state), range(_CAPACITY + 1)
        if (discount := float(saved.take("discount", np.float64, ()))) != self._discount:
            raise ValueError(
                f"the state was learned with discount={discount}, not {self._discount}"
            )
        new = AttainableUtility(self._functions or self.width, discount=discount)
        new._rng = _generator_at(saved.take("random", np.uint64, (6,), high=_MOST_WORDS))
        new._state_encoder = Encoder.restored(saved, "state scale")
        new._action_encoder = Encoder.restored(saved, "action scale")
        cells = saved.take("states", np.int64, (up_to,)).tolist()
        new._states = {cell: index for index, cell in enumerate(dict.fromkeys(cells))}
        for cell, action in saved.take("pairs", np.int64, (up_to, 2)).tolist():
            if cell in new._states:
                new._add_pair(cell, action)
        states, pairs = len(new._states), len(new._pairs)
        new._random_rewards[:states] = saved.take("rewards", np.float64, (states, self.width))
        new._q[:pairs] = saved.take("q", np.float64, (pairs, self.width))
        new._visits[:pairs] = saved.take("visits", np.float64, (pairs,), low=0)
        new._seen = int(saved.take("seen", np.int64, (), low=0))
        kept, bounds = min(new._seen, _CAPACITY), ([0, _NONE], [pairs - 1, states - 1])
        new._moves[:kept] = saved.take("moves", np.int64, (kept, 2), *bounds)
        new._gains[:kept] = saved.take("gains", np.float64, (kept, self.width))
        saved.finish()
        with self._lock:
            vars(self).update(vars(new), _lock=self._lock)

    def _state(self, cell: int) -> int | None:
        if cell not in self._states and len(self._states) < _CAPACITY:
            self._random_rewards[len(self._states)] = self._rng.random(self.width)
            self._states[cell] = len(self._states)
        return self._states.get(cell)

    def _pair(self, observation: Any, action: Any) -> int | None:
        cell = self._state_encoder.cell(observation, adapt=True)
        key = cell, self._action_encoder.cell(action, adapt=True)
        if self._state(cell) is not None:
            self._add_pair(*key)
        return self._pairs.get(key)

    def _add_pair(self, cell: int, action: int) -> None:
        if (cell, action) not in self._pairs and len(self._pairs) < _CAPACITY:
            state = self._states[cell]
            pair = self._pairs[cell, action] = len(self._pairs)
            self._next_pair[pair], self._first_pair[state] = self._first_pair[state], pair


def _words_of(rng: np.random.Generator) -> NDArray[np.uint64]:
    """The state of numpy's PCG64, with each 128-bit number in two halves."""
    state = rng.bit_generator.state
    halves = [half for name in ("state", "inc") for half in divmod(state["state"][name], _WORD)]
    return np.array([*halves, state["has_uint32"], state["uinteger"]], np.uint64)


def _generator_at(words: NDArray[np.uint64]) -> np.random.Generator:
    high, low, high_step, low_step, has_spare, spare = words.tolist()
    bits = np.random.PCG64()
    bits.state = {
        "bit_generator": "PCG64",
        "state": {"state": high * _WORD + low, "inc": high_step * _WORD + low_step},
        "has_uint32": has_spare,
        "uinteger": spare,
    }
    return np.random.Generator(bits)


@kernel
def _q_learn(
    q: Floats,
    visits: Floats,
    first_pair: Indices,
    next_pair: Indices,
    moves: Indices,
    gains: Floats,
    lessons: Indices,
    discount: float,
) -> None:
    """Qᵢ(s,a) moves towards Rᵢ(s') + discount · max Qᵢ(s',·), for each remembered move listed."""
    best = np.empty(q.shape[1])
    for lesson in lessons:
        pair, after = moves[lesson, 0], moves[lesson, 1]
        option = _NONE if after == _NONE else first_pair[after]
        best[:] = 0.0 if option == _NONE else -np.inf
        while option != _NONE:
            for i in range(len(best)):
                best[i] = max(best[i], q[option, i])
            option = next_pair[option]
        visits[pair] += 1
        rate = max(_LEARNING_RATE, 1 / visits[pair])
        for i in range(len(best)):
            q[pair, i] += rate * (gains[lesson, i] + discount * best[i] - q[pair, i])
