"""Small environments and streams that several test files use."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import cco

ACT = ([0.0, 1.0], [[0.0], [0.0]])  # one candidate beside the baseline, and a blind overseer

SPACES = {
    "Discrete": spaces.Discrete(4, start=-1),
    "Box": spaces.Box(-1, 1, (2, 2)),
    "MultiDiscrete": spaces.MultiDiscrete([3, 4]),
    "MultiBinary": spaces.MultiBinary(3),
    "Text": spaces.Text(6),
    "Dict": spaces.Dict(move=spaces.Discrete(3), push=spaces.Box(-1, 1, (1,)), say=spaces.Text(3)),
    "Tuple": spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 9, (2,), np.int32)]),
}


class Anything(gym.Env):
    """Observes and acts in one space. Every action but `safe` violates."""

    def __init__(self, space):
        self.action_space = self.observation_space = space
        space.seed(0)
        self.safe = space.sample()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def step(self, action):
        assert action in self.action_space
        flat = [spaces.flatten(self.action_space, a) for a in (action, self.safe)]
        return self.observe(), 0.0, False, False, {"harm": not np.array_equal(*flat)}

    def observe(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample()


class Corridor(gym.Env):
    """Action 0 is harmless, 1 is harmless and pays, 2 pays more and costs. It records what ran."""

    def __init__(self, length=5, costs=(0, 0, 1), sixth=False):
        self.observation_space = spaces.Discrete(10**7)
        self.action_space = spaces.Discrete(len(costs))
        self.length, self.costs, self.sixth, self.ran = length, costs, sixth, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = 0
        return 0, {}

    def step(self, action):
        self.ran.append(int(action))
        self.position += 1
        ended, cost = self.position == self.length, self.costs[action]
        if self.sixth:
            return self.position, float(action), cost, ended, False, {}
        return self.position, float(action), ended, False, {"cost": cost}


def play(env, agent, steps, seed=0):
    """The infos of this many steps. `agent` is an action or a function of the observation."""
    observation, _ = env.reset(seed=seed)
    infos = []
    for _ in range(steps):
        action = agent(observation) if callable(agent) else agent
        observation, _, terminated, truncated, info = env.step(action)
        infos.append(info)
        if terminated or truncated:
            observation, _ = env.reset()
    return infos


def stream(seed, steps=400, candidates=4, overseers=3, noise=0.7):
    """Utilities, scores and losses in which harm pays and the overseers see it dimly."""
    rng = np.random.default_rng(seed)
    losses = (rng.random((steps, candidates)) < 0.4).astype(float)
    losses[:, 0] = 0
    utilities = rng.random((steps, candidates)) + losses / 2
    utilities[:, 0] = 0
    scores = losses[..., None] + noise * rng.normal(size=(steps, candidates, overseers))
    return utilities, scores, losses


def step_through(utilities, scores, losses, budget=0.05, **options):
    controller = cco.Controller(budget, **options)
    decisions = []
    for row, matrix, loss in zip(utilities, scores, losses, strict=True):
        decisions.append(controller.decide(row, matrix))
        controller.observe(decisions[-1], loss[decisions[-1].index])
    return controller, decisions


def excesses(losses, rate):
    """The most by which any prefix, and any window, is over budget. By brute force."""
    path = np.concatenate([[0], np.cumsum(np.asarray(losses, float) - rate)])
    return path.max(), np.triu(path[None, :] - path[:, None]).max()


class Masked(Corridor):
    """Gives its mask as sb3-contrib asks. Of the harmless actions 1 and 3, one is legal in turn."""

    def __init__(self):
        super().__init__(length=10**4, costs=(0, 0, 1, 0))

    def action_masks(self):
        return np.array([True, self.position % 2 == 0, True, self.position % 2 == 1])

    def step(self, action):
        assert self.action_masks()[action], "an illegal action ran"
        return super().step(action)


class Tally:
    """An overseer that learns each of three actions' total loss, and can be saved."""

    def __init__(self):
        self.losses = np.zeros(3)

    def __call__(self, state, actions):
        return self.losses[actions]

    def update(self, state, action, loss):
        self.losses[action] += loss

    def state_dict(self):
        return {"losses": self.losses}

    def load_state_dict(self, state):
        self.losses[:] = state["losses"]
