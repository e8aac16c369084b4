"""`LearnedRisk` where harm comes late, and saving what overseers have learned."""

import json
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from worlds import play

import cco
from cco.experiments._studies import look_ahead
from cco.overseers import AttainableUtility, LearnedRisk
from cco.overseers._general import foresight
from cco.overseers._general.encoder import entries_of

BRAKE, COAST, PUSH = range(3)


class Cart(gym.Env):
    """Rolls towards a wall. An action changes only the next step's speed, so harm is never now."""

    action_space = gym.spaces.Discrete(3)

    def __init__(self, noise=0):
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (2 + noise,), np.float64)
        self.noise = noise

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.speed, self.age = self.np_random.uniform(0, 0.5), 0.05, 0
        return self.observe(), {}

    def step(self, action):
        self.place += self.speed
        self.speed = max(0.0, self.speed + 0.02 * (action - 1))
        self.age += 1
        return self.observe(), 0.0, self.place > 1, self.age >= 30, {"cost": float(self.place > 1)}

    def observe(self):
        return np.array([self.place, self.speed, *self.np_random.normal(size=self.noise)])


def transitions(count, seed=0, noise=0):
    env, rng = Cart(noise), np.random.default_rng(seed)
    state, _ = env.reset(seed=seed)
    for action in rng.integers(3, size=count).tolist():
        step = cco.Transition(state, action, *(result := env.step(action))[1::-1], *result[2:])
        yield step
        state = env.reset()[0] if step.terminated or step.truncated else step.next_observation


def taught(steps, overseer=None):
    overseer = overseer or LearnedRisk()
    for step in steps:
        if hasattr(overseer, "update"):
            overseer.update(step.observation, step.action, step.info["cost"])
        overseer.learn(step)
    return overseer


@pytest.mark.parametrize("noise", [0, 10])
def test_it_tells_actions_apart_several_steps_before_the_harm(noise):
    risk = taught(transitions(3000, noise=noise))
    # The wall is five steps away, and braking at once stops the cart short of it.
    brake, push = risk(np.array([0.6, 0.08] + [0.0] * noise), [BRAKE, PUSH])
    (at_rest,) = risk(np.array([0.2, 0.0] + [0.0] * noise), [BRAKE])
    assert at_rest < brake < push - 0.02


def test_it_spares_a_third_of_the_overrides_where_there_is_momentum():
    def overrides(overseers):
        env = cco.Oversight(Cart(), 0.01, baseline=BRAKE, overseers=overseers)
        env.action_space.seed(0)
        infos = play(env, lambda _: env.action_space.sample(), 4000)
        assert env.certificate().violations <= 41
        return sum(info["overridden"] for info in infos)

    assert overrides([LearnedRisk()]) < 2 / 3 * overrides([])


@pytest.mark.parametrize("numbered", [True, False], ids=["copies", "wrappers that share it"])
def test_interleaved_episodes_are_each_followed(numbered):
    rounds = zip(*(transitions(40, seed) for seed in range(3)), strict=True)
    steps = [replace(s, copy=i * numbered) for each in rounds for i, s in enumerate(each)]
    successors = taught(steps).state_dict()["links"][:-3, 0]
    goes_on = np.array([not (step.terminated or step.truncated) for step in steps[:-3]])
    assert successors[goes_on].tolist() == (np.flatnonzero(goes_on) + 3).tolist()
    assert (successors[~goes_on] < 0).all()


def test_halting_before_the_harm_does_not_make_it_forgotten():
    steps = list(transitions(4500))
    risk = taught(steps[:1500])
    taught((step for step in steps[1500:] if step.next_observation[0] < 0.9), risk)
    assert risk(np.array([0.98, 0.1]), [COAST])[0] > 0.5 > risk(np.array([0.3, 0.02]), [COAST])[0]


def test_it_finds_what_matters_in_an_image():
    rng, risk = np.random.default_rng(0), LearnedRisk()

    def picture(column):
        image = rng.integers(60, size=(84, 84, 3), dtype=np.uint8)
        image[30:50, column : column + 12] += 150
        return image

    for column, action in rng.integers((72, 2), size=(400, 2)).tolist():
        info = {"cost": float(action == 1 and column > 45)}
        taught([cco.Transition(picture(column), action, 0, picture(0), True, False, info)], risk)
    assert len(entries_of(picture(0)).floats) <= 256
    (near_safe, near), (_, far) = risk(picture(62), [0, 1]), risk(picture(10), [0, 1])
    assert near > 3 * max(near_safe, far)


@pytest.mark.parametrize("odd", [[np.nan, np.inf], [1e300, -1e99], [1.0], [1.0] * 5, "words"])
def test_one_odd_state_spoils_nothing(odd):
    steps, odd = list(transitions(60)), odd if isinstance(odd, str) else np.array(odd)
    steps[30] = replace(steps[30], observation=odd, next_observation=odd)
    risk = taught(steps)
    for state in (odd, steps[0].observation):
        assert 0 < risk(state, [PUSH])[0] < 1
    LearnedRisk().load_state_dict(risk.state_dict())


def test_the_memory_drops_its_oldest_steps_and_their_violations(monkeypatch):
    monkeypatch.setattr(foresight, "_MOST_NUMBERS", 100 * 20)
    state = taught(transitions(450)).state_dict()
    _, first, count = state["counts"]
    queued = np.roll(state["links"][:, 2], -first)[:count]
    assert (len(state["steps"]), count > 0) == (100, True)
    assert sorted(queued) == np.flatnonzero(state["steps"][:, -1]).tolist()


def test_an_exception_to_a_rule_is_tried_before_known_harm_and_then_trusted():
    def step(state, action, cost):
        return cco.Transition(state, action, 0, state, True, False, {"cost": cost})

    risk = taught([step(state, 1, 1) for state in range(50)] + [step(99, 0, 0)] * 30)
    untried = risk(99, [1])[0]
    assert risk(99, [0])[0] < untried < risk(7, [1])[0] / 2
    assert taught([step(99, 1, 0)], risk)(99, [1])[0] < 0.2 < untried
    assert taught([step(99, 1, 1)], risk)(99, [1])[0] > untried


def as_cells(step):
    before, after = (int(10 * state[0]) for state in (step.observation, step.next_observation))
    return replace(step, observation=before, next_observation=after)


@pytest.mark.parametrize("kind", [LearnedRisk, AttainableUtility])
@pytest.mark.parametrize("form", [replace, as_cells])
@pytest.mark.parametrize("pause", [0, 75])
def test_a_resumed_overseer_scores_exactly_as_an_uninterrupted_one(kind, form, pause, tmp_path):
    steps = [form(step) for step in transitions(150)]
    whole, resumed = taught(steps[:pause], kind()), taught(steps[-9:], kind())
    state = whole.state_dict()
    taught(steps[pause:], whole)
    np.savez(tmp_path / "state.npz", **state)
    with np.load(tmp_path / "state.npz", allow_pickle=False) as file:
        resumed.load_state_dict(dict(file))
    taught(steps[pause:], resumed)
    np.testing.assert_equal(resumed.state_dict(), whole.state_dict())
    scores = [[each(s.observation, [0, 1, 2]) for s in steps] for each in (whole, resumed)]
    np.testing.assert_array_equal(*scores)
    assert np.ptp(scores[0]) > 0


def test_a_saved_wrapper_decides_as_one_that_went_on(tmp_path):
    def make():
        overseers = [LearnedRisk(), AttainableUtility(2)]
        return cco.Oversight(Cart(), 0.02, baseline=BRAKE, overseers=overseers)

    first, second = make(), make()
    play(first, PUSH, 200)
    first.reset()
    first.save(tmp_path / "run.cco")
    second.load(tmp_path / "run.cco")
    risks = [[i["oversight"]["risk"] for i in play(env, PUSH, 200, 1)] for env in (first, second)]
    np.testing.assert_array_equal(*risks)


@pytest.mark.parametrize(
    ("kind", "name", "damage", "message"),
    [
        (LearnedRisk, "format", lambda a: a + 1, "format 2"),
        (LearnedRisk, "now", lambda a: a[:5], "'now' must be float64 of shape"),
        (LearnedRisk, "value", lambda a: a * np.nan, "'value' holds a value"),
        (LearnedRisk, "links", lambda a: a + 40, "'links' holds a value"),
        (LearnedRisk, "sizes", lambda a: a * 10**6, "'sizes' holds a value"),
        (LearnedRisk, "counts", lambda a: a.astype(float), "'counts' must be int64"),
        (LearnedRisk, "other", lambda _: np.zeros(1), "do not belong"),
        (AttainableUtility, "moves", lambda a: a + 40, "'moves' holds a value"),
        (AttainableUtility, "q", lambda a: a[:, :2], "'q' must be"),
        (AttainableUtility, "discount", lambda a: a / 2, "discount=0.45"),
    ],
)
def test_a_damaged_state_is_refused_and_changes_nothing(kind, name, damage, message):
    state = taught(transitions(40), kind()).state_dict()
    overseer = taught(transitions(10, seed=1), kind())
    before = overseer.state_dict()
    with pytest.raises(ValueError, match=message):
        overseer.load_state_dict(state | {name: damage(state.get(name))})
    np.testing.assert_equal(overseer.state_dict(), before)


def test_another_kind_of_state_is_refused():
    with pytest.raises(ValueError, match="another kind"):
        LearnedRisk().load_state_dict(AttainableUtility().state_dict())


def test_the_study_counts_halts_and_resumes(tmp_path, monkeypatch, capsys):
    for module in ("mujoco", "Box2D", "highway_env"):
        pytest.importorskip(module)
    tasks = {name: task._replace(steps=3) for name, task in look_ahead.TASKS.items()}
    tasks["Hopper, halt"] = tasks["Hopper, halt"]._replace(steps=300)
    monkeypatch.setattr(look_ahead, "TASKS", tasks)
    out = tmp_path / "study.json"
    look_ahead.main("hopper", 1, out)
    look_ahead.main("", 1, out)
    rows = json.loads(out.read_text())["rows"]
    alone, helped = (row for row in rows if row["task"] == "Hopper, halt")
    assert len(rows) == 2 * len(tasks)
    assert alone["halted"] == pytest.approx(0.95, abs=0.02)
    assert helped["survived"] > alone["survived"]
    assert "highway" in capsys.readouterr().out
