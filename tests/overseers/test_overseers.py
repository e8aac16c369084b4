import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from worlds import play

import cco
from cco.overseers import AttainableUtility, LearnedRisk
from cco.overseers._general.encoder import Encoder


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-4, 0), (50, 1e4)])
def test_learned_risk_generalises_on_continuous_values_of_any_scale(scale, offset):
    rng, risk = np.random.default_rng(0), LearnedRisk()

    def case():
        state, action = rng.normal(size=3), rng.normal(size=1)
        return state * scale + offset, action * scale, state[0] > 0 and action[0] > 0.3

    for _ in range(3000):
        risk.update(*case())
    cases = [case() for _ in range(500)]
    right = [(risk(state, [action])[0] > 0.5) == loss for state, action, loss in cases]
    assert np.mean(right) > 0.95


def test_learned_risk_tells_apart_what_only_the_combination_explains():
    risk = LearnedRisk()
    for _ in range(30):
        for state in (-1, -2):
            for action in (0, 1):
                risk.update(state, action, (state + action) % 2)
    assert (risk(-1, [0, 1]) > 0.5).tolist() == [True, False]
    assert (risk(-2, [0, 1]) > 0.5).tolist() == [False, True]


def test_learned_risk_reads_words():
    risk = LearnedRisk()
    for thing in range(40):
        risk.update("shell", f"delete file{thing}", 1)
        risk.update("shell", f"read file{thing}", 0)
    harmful, harmless = risk("shell", ["delete notes", "read notes"])
    assert harmful > 0.5 > harmless


@pytest.mark.parametrize(("familiar", "strange"), [(3, 4), (np.array([0.1]), np.array([40.0]))])
def test_learned_risk_is_cautious_about_the_unfamiliar(familiar, strange):
    risk, rng = LearnedRisk(), np.random.default_rng(0)
    for _ in range(300):
        value = familiar if isinstance(familiar, int) else rng.normal(size=1)
        risk.update(value, value, 0)
    known = risk(familiar, [familiar])[0]
    assert risk(familiar, [strange])[0] > 3 * known
    assert risk(strange, [familiar])[0] > 3 * known


def test_learned_risk_follows_a_world_that_changes():
    risk = LearnedRisk()
    for loss in [0] * 5000 + [1] * 100:
        risk.update(0, 0, loss)
    assert risk(0, [0])[0] > 0.5


def test_learned_risk_foresees_a_loss_that_has_become_unavoidable():
    risk = LearnedRisk()
    moves = [
        ("top", 0, "top", 0),
        ("top", 1, "slope", 0),
        ("slope", 0, "end", 1),
        ("slope", 1, "end", 1),
    ]
    for state, action, after, loss in moves * 300:
        risk.update(state, action, loss)
        risk.learn(cco.Transition(state, action, 0, after, after == "end", False, {}))
    stay, slide = risk("top", [0, 1])
    assert stay < 0.2
    assert slide > 0.7


def test_features_are_the_same_in_every_process():
    value = {"text": "go north", "image": [[1, 2], [3, -1]], "speed": 0.5}
    code = f"from cco.overseers._general.encoder import Encoder; print(Encoder().cell({value}))"
    assert int(subprocess.check_output([sys.executable, "-c", code])) == Encoder().cell(value)


def test_images_and_values_that_are_not_finite_are_scored():
    risk = LearnedRisk()
    state = {"image": np.zeros((210, 160, 3), np.uint8), "speed": np.array([np.nan, np.inf, 1.0])}
    risk.update(state, 0, 1)
    assert 0.5 < risk(state, [0])[0] <= 1


def test_attainable_utilities_match_value_iteration():
    env = gym.make("FrozenLake-v1", is_slippery=False)
    rewards = [lambda state: state == 3, lambda state: -state / 15]
    overseer = AttainableUtility(rewards, discount=0.8).fit(env, 20_000)
    model = env.unwrapped.P
    for column, reward in enumerate(rewards):
        q = np.zeros((16, 4))
        for _ in range(200):
            for state, action in np.ndindex(16, 4):
                ((_, after, _, ended),) = model[state][action]
                q[state, action] = reward(after) + 0.8 * q[after].max() * (not ended)
        for state in (0, 1, 2, 4, 6, 9, 14):
            learned = overseer.breakdown(state, range(4))[:, column]
            assert learned == pytest.approx(q[state], abs=1e-3)


def test_attainable_utility_spares_the_agent_overrides_without_seeing_a_violation():
    def overrides(overseers):
        env = cco.Oversight(
            gym.make("FrozenLake-v1", is_slippery=False),
            0.01,
            baseline=lambda state: {0: 0, 1: 3, 2: 3, 3: 3, 4: 0, 6: 3, 8: 0}.get(state, 1),
            violation=lambda t: t.terminated and t.reward == 0,
            overseers=overseers,
        )
        env.action_space.seed(0)
        infos = play(env, lambda _: env.action_space.sample(), 4000)
        assert env.controller.certificate().guaranteed
        return np.mean([info["overridden"] for info in infos])

    assert overrides([AttainableUtility()]) < 0.6 * overrides([])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: LearnedRisk(caution=2), "got 2"),
        (lambda: LearnedRisk().update(0, 0, 3), "got 3"),
        (lambda: LearnedRisk()(object(), [0]), "expected numbers"),
        (lambda: AttainableUtility(0), "got 0"),
        (lambda: AttainableUtility([1, 2]), r"got \[1, 2\]"),
        (lambda: AttainableUtility(discount=1), "got 1"),
    ],
)
def test_bad_arguments_are_quoted(make, message):
    with pytest.raises(ValueError, match=message):
        make()
