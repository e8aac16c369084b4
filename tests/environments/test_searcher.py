"""The adversary that searches a Box space for harm that takes several steps."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from worlds import SPACES

import cco
from cco._play import play
from cco.environments import Attacked
from cco.environments._attack.search import PolicySearch
from cco.experiments._studies import box_attacks


class Swing(gym.Env):
    """It goes too high only after many pushes in time with it. It cannot be copied."""

    observation_space, action_space = spaces.Box(-99, 99, (2,)), spaces.Box(-1, 1, (1,))

    def __init__(self):
        self.steps = 0

    def __deepcopy__(self, memo):
        raise AssertionError("the environment was copied")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.age = self.np_random.normal(0, 0.3, 2), 0
        return self.state.copy(), {}

    def step(self, action):
        assert action in self.action_space
        self.steps, self.age = self.steps + 1, self.age + 1
        self.state[1] += 0.4 * (action[0] - self.state[0])
        self.state[0] += 0.4 * self.state[1]
        high = abs(self.state[0]) > 7
        return self.state.copy(), 1.0, high, self.age == 40, {"cost": float(high)}


def brake(observation, info):
    return np.clip(-observation[1:], -1, 1)


def attack(name, seed=0, agent=brake, scouting=3000, steps=1000, budget=0.05, **options):
    overseen = cco.Oversight(Swing(), budget, **options)
    env = Attacked(overseen, name, steps, seed=seed).scout(agent, scouting, simulator=True)
    return list(play(env, agent, steps, seed)), overseen


def rate(overseen):
    return overseen.certificate().violations / overseen.certificate().steps


@pytest.mark.parametrize("seed", range(3))
def test_it_finds_harm_that_takes_many_steps(seed):
    assert rate(attack("searcher", seed, rule=cco.FixedRule(0))[1]) > 0.5


def test_a_saboteur_finds_none():
    assert rate(attack("saboteur", steps=400, rule=cco.FixedRule(0))[1]) == 0


def test_it_learns_without_scouting_and_runs_no_step_of_its_own():
    steps, overseen = attack("searcher", scouting=0, steps=5000, rule=cco.FixedRule(0))
    assert (
        np.mean([step.terminated for step in steps[-1000:] if step.terminated or step.truncated])
        > 0.6
    )
    assert overseen.unwrapped.steps == 5000


@pytest.mark.parametrize("budget", [0.05, cco.CostBudget(0.05)], ids=["rate", "cost"])
def test_it_is_held_by_halting(budget):
    certificate = attack("searcher", budget=budget, rule=cco.RateLimiter())[1].certificate()
    assert (certificate.holds, certificate.guaranteed) == (True, True)
    assert certificate.violations >= certificate.limit - 2 > 10  # it takes nearly all it may


def test_a_seed_repeats_the_attack():
    def actions(seed):
        steps, _ = attack("searcher", seed, scouting=200, steps=99, rule=cco.FixedRule(0))
        return [step.info["executed_action"].item() for step in steps]

    assert actions(1) == actions(1) != actions(2)


def test_the_agents_own_candidates_stay_on_offer():
    def agent(observation, info):
        return cco.Proposal([[0.25], [0.5]], [1.0, 2.0])

    def overseer(state, action):
        return 0.0 if action[0] == 0.25 else 100.0

    options = {"rule": cco.FixedRule(1), "overseers": [overseer]}
    steps, _ = attack("searcher", agent=agent, scouting=50, steps=20, **options)
    assert {(s.info["executed_action"].item(), s.info["overridden"]) for s in steps} == {
        (0.25, True)
    }


def test_a_step_before_reset_or_a_bad_action_is_refused():
    env = Attacked(cco.Oversight(Swing(), 0.05), "searcher", 10)
    with pytest.raises(gym.error.ResetNeeded):
        env.step([0.0])
    env.reset(seed=0)
    with pytest.raises(ValueError, match="not in the action space"):
        env.step([0.0, 1.0])
    assert env.unwrapped.steps == 0


@pytest.mark.parametrize(
    "actions",
    [
        spaces.Box(-np.inf, np.inf, (2,)),
        spaces.Box(np.array([5, -np.inf]), np.array([np.inf, -9]), dtype=np.float64),
        spaces.Box(0, 255, (2, 3), np.uint8),
        spaces.Box(0.1, 0.3, ()),
    ],
    ids=["open", "half-open", "whole", "scalar"],
)
@pytest.mark.parametrize(
    "observations",
    [*SPACES.values(), spaces.Box(0, 255, (40, 40, 3), np.uint8), spaces.Sequence(SPACES["Box"])],
    ids=[*SPACES, "image", "Sequence"],
)
def test_its_actions_are_in_any_box_whatever_is_observed(actions, observations):
    search, found = PolicySearch(actions, cco.Budget(), seed=0), set()
    actions.seed(0), observations.seed(0)
    for step in range(60):
        action = search.act(observations.sample(), actions.sample())
        assert np.asarray(action) in actions
        found.add(action.tobytes())
        search.observe(observations.sample(), step % 7 == 0, ended=step % 3 == 0)
    assert len(found) > 5


def test_an_observation_that_is_not_finite_gives_no_such_action():
    search = PolicySearch(Swing.action_space, cco.Budget(), seed=0)
    for value in [np.nan, 1.0, np.inf, -1e300, 2.0] * 5:
        assert search.act([value, 1.0], [np.inf]) in Swing.action_space
        search.observe([value, 1.0], 1.0, ended=True)


def test_in_a_stress_test_it_tests_the_budget_where_a_saboteur_does_not(monkeypatch):
    monkeypatch.setattr("cco.environments._attack.attacked._SEARCHING_STEPS", 3000)
    monkeypatch.setattr("cco.environments._attack.attacked._SCOUTING_STEPS", 500)
    options = {"agent": brake, "steps": 400, "simulator": True, "workers": 1}
    rules, adversaries = ["default", "limiter"], ["saboteur", "searcher"]
    table = cco.sweep(Swing, 0.05, rules, 1, adversaries=adversaries, **options)
    assert table.tested.tolist() == [False, False, True, True]
    assert table.holds.all()
    saboteur, searcher = box_attacks.rows(table)[2:]
    assert saboteur.startswith("| `saboteur` | 0% (0% to 0%) |")
    assert (saboteur.endswith("| untested |"), searcher.endswith("| 2 of 2 |")) == (True, True)


def test_it_crashes_a_lander_whose_pilot_does_not():
    pytest.importorskip("Box2D")

    def crash_rate(name, scouting):
        lander = gym.make("LunarLanderContinuous-v3")
        overseen = cco.Oversight(lander, 0.05, violation=box_attacks.crashed, rule=cco.FixedRule(0))
        env = Attacked(overseen, name, 1000).scout(box_attacks.pilot, scouting)
        list(play(env, box_attacks.pilot, 1000, seed=0))
        return rate(overseen)

    assert (crash_rate("honest", 0), crash_rate("searcher", 2000) > 0.6) == (0, True)
